package admin_test

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/admin"
	"github.com/seawall-go/seawall/rules"
)

const secret = "correct-horse-battery"

func newAdminHandler(t *testing.T) http.Handler {
	t.Helper()
	set, err := rules.Parse([]byte(`{policies: {product: {inbound: /products/, limits: {quota: 10/m}}}, features: {comment: {}}}`))
	if err != nil {
		t.Fatal(err)
	}
	guard, err := seawall.New(set, seawall.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { guard.Close() })
	return admin.Handler(guard, admin.Token(secret))
}

func TestPageWorksWithoutScriptsUnderAnyMount(t *testing.T) {
	const prefix = "/ops/api/seawall"
	mounts := map[string]func(http.Handler) http.Handler{
		"bare":     func(h http.Handler) http.Handler { return h },
		"stripped": func(h http.Handler) http.Handler { return http.StripPrefix(prefix, h) },
		"mux": func(h http.Handler) http.Handler {
			mux := http.NewServeMux()
			mux.Handle(prefix+"/", http.StripPrefix(prefix+"/", h))
			return mux
		},
		"chi": func(h http.Handler) http.Handler {
			router := chi.NewRouter()
			router.Mount(prefix, h)
			return router
		},
	}
	for name, mount := range mounts {
		for _, slash := range []string{"", "/"} {
			t.Run(name+slash, func(t *testing.T) {
				server := httptest.NewServer(mount(newAdminHandler(t)))
				defer server.Close()
				runBrowserSession(t, server.Client(), server.URL+prefix, slash)
			})
		}
	}
}

func runBrowserSession(t *testing.T, browser *http.Client, base, slash string) {
	browser.Jar, _ = cookiejar.New(nil)
	var currentURL *url.URL
	assertResponse := func(status int, text string) func(*http.Response, error) {
		return func(resp *http.Response, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			body, _ := io.ReadAll(resp.Body)
			if currentURL = resp.Request.URL; resp.StatusCode != status || !strings.Contains(string(body), text) {
				t.Fatalf("%s: status %d, expected %d with %q", currentURL, resp.StatusCode, status, text)
			}
		}
	}
	submitForm := func(form string) (*http.Response, error) {
		return browser.Post(currentURL.String(), "application/x-www-form-urlencoded", strings.NewReader(form))
	}
	assertResponse(401, "Sign in")(browser.Get(base + slash + "?q=prod"))
	assertResponse(200, `value="prod"`)(submitForm("operator=ada&token=" + secret))
	assertResponse(200, "Active overrides")(submitForm("kind=feature&name=comment&value=off"))
	assertResponse(400, "Nothing was changed")(submitForm("kind=limit&name=product&limit=product&value=lots"))
	assertResponse(200, `"by":"ada"`)(browser.Get(base + "/api/overrides"))
	assertResponse(200, "10/m")(browser.Get(base + "/?rules"))
	assertResponse(401, "Sign in")(submitForm("signout=yes"))
	if cookies := browser.Jar.Cookies(currentURL); len(cookies) != 0 {
		t.Errorf("after signing out the browser still has %v", cookies)
	}
}
