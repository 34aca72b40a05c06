package source_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/seawall-go/seawall/internal/source"
	"github.com/seawall-go/seawall/rules"
)

func startServer(t *testing.T, h http.HandlerFunc) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestURLUsesConditionalRequests(t *testing.T) {
	var version, downloads atomic.Int32
	s := source.NewURL(startServer(t, func(w http.ResponseWriter, r *http.Request) {
		etag := fmt.Sprintf(`"%d"`, version.Load())
		if r.Header.Get("If-None-Match") == etag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		downloads.Add(1)
		w.Header().Set("ETag", etag)
		fmt.Fprint(w, version.Load())
	}), nil)
	for _, v := range []int32{1, 1, 1, 2, 2} {
		version.Store(v)
		data, err := s.Read(t.Context())
		if err != nil || string(data) != fmt.Sprint(v) || downloads.Load() != v {
			t.Fatalf("version %d: got %q, %v after %d downloads", v, data, err, downloads.Load())
		}
		clear(data)
	}
}

func TestURLRejectsFailedTruncatedOrOversizedResponse(t *testing.T) {
	respondWithStatus := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	for expected, handler := range map[string]http.HandlerFunc{
		"status 204": respondWithStatus(http.StatusNoContent),
		"status 304": respondWithStatus(http.StatusNotModified),
		"status 500": respondWithStatus(http.StatusInternalServerError),
		"unexpected EOF": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "a: 1\n")
		},
		"4 MiB": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, strings.Repeat("a", rules.MaxFileSize+1))
		},
	} {
		if data, err := source.NewURL(startServer(t, handler), nil).Read(t.Context()); data != nil || err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %.20q, %v; expected %q", data, err, expected)
		}
	}
}

func TestURLTimesOutOnUnresponsiveServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Transport: transportFunc(func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			return nil, r.Context().Err()
		})}
		if _, err := source.NewURL("http://config.test/rules", client).Read(t.Context()); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCredentialsAreSentButNeverAppearInErrors(t *testing.T) {
	check := func(rawURL string, client *http.Client, expected string) {
		t.Helper()
		_, err := source.NewURL(rawURL, client).Read(t.Context())
		if err == nil || strings.Contains(err.Error(), "secret") || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q and no secret", rawURL, err, expected)
		}
	}
	withSecrets := func(base string) string {
		return strings.Replace(base, "//", "//secret1:secret2@", 1) + "/secret3?token=secret4"
	}
	check(withSecrets(startServer(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "secret2" {
			http.Error(w, r.RequestURI, http.StatusForbidden)
		}
	})), nil, "status 403")
	check(withSecrets(startServer(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.RequestURI, http.StatusFound)
	})), nil, "redirects")

	leakingClient := &http.Client{Transport: transportFunc(func(r *http.Request) (*http.Response, error) {
		return nil, fmt.Errorf("cannot reach %s", r.URL)
	})}
	check(withSecrets("http://config.test"), leakingClient, "GET http://config.test: cannot reach")
	for _, bad := range []string{"http://user:secret/x@config.test", "secret:secret@config.test", "http://config.test/%zz?secret", ""} {
		check(bad, leakingClient, "not a valid")
	}
}

func TestRedirectDoesNotLeakURL(t *testing.T) {
	mirror := startServer(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header) })
	configServer := startServer(t, http.RedirectHandler(mirror, http.StatusFound).ServeHTTP)
	seen, err := source.NewURL(configServer+"/s3cret/rules?token=s3cret", nil).Read(t.Context())
	if err != nil || strings.Contains(string(seen), "s3cret") {
		t.Errorf("the second server saw %s; error %v", seen, err)
	}
}
