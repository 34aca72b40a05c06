package httpmw_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/verdict"
)

const baseURL = "http://site.test"

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T comparable](s *fixture, description string, actual, expected T) {
	s.Helper()
	if actual != expected {
		s.Errorf("%s = %v, expected %v", description, actual, expected)
	}
}

// addFields takes lines such as "Vary: Accept", and does not canonicalise their names.
func addFields(h http.Header, lines []string) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h[name] = append(h[name], value)
	}
}

func respond(status int, body string, fields ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		addFields(w.Header(), fields)
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func respondOK(body string, fields ...string) http.HandlerFunc {
	return respond(http.StatusOK, body, fields...)
}

var failingHandler = respond(http.StatusInternalServerError, "outage")

func flush(w http.ResponseWriter) { w.(http.Flusher).Flush() }

// blockUntilCancelled returns when the request's context ends.
func blockUntilCancelled(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// newRequest returns a request with a session cookie, unless s.anonymous is set, and a header that is no credential.
func (s *fixture) newRequest(method, target string, body io.Reader, fields ...string) *http.Request {
	s.Helper()
	req, err := http.NewRequestWithContext(s.Context(), method, baseURL+target, body)
	requireNoError(s.T, err)
	req.Header.Set("X-Visitor", "1")
	if !s.anonymous {
		req.Header.Set("Cookie", "session=1")
	}
	addFields(req.Header, fields)
	return req
}

// open returns as soon as the response's header has arrived.
func (s *fixture) open(req *http.Request) *http.Response {
	s.Helper()
	resp, err := s.client.Do(req)
	requireNoError(s.T, err)
	s.Cleanup(func() { resp.Body.Close() })
	return resp
}

// response is an http.Response that was read to EOF, or until err.
type response struct {
	*http.Response
	fixture *fixture
	body    string
	err     error
}

// fetch does not wait for handlers, and may be called from any goroutine.
func (s *fixture) fetch(req *http.Request) response {
	resp, err := s.client.Do(req)
	if err != nil {
		return response{Response: new(http.Response), fixture: s, err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return response{resp, s, string(body), err}
}

func (s *fixture) do(req *http.Request) response {
	s.Helper()
	defer s.waitForHandlers()
	return s.fetch(req)
}

// get sends a GET that h handles.
func (s *fixture) get(h http.HandlerFunc, target string, fields ...string) response {
	s.Helper()
	s.setHandler(h)
	return s.do(s.newRequest(http.MethodGet, target, nil, fields...))
}

func (r response) assertMarked(status int, body, mark string) response {
	r.fixture.Helper()
	if r.err != nil || r.StatusCode != status || r.body != body || r.Header.Get(verdict.Header) != mark {
		r.fixture.Fatalf("got %d %.80q (%d bytes) with %v and error %v, expected %d %.80q marked %q",
			r.StatusCode, r.body, len(r.body), r.Header, r.err, status, body, mark)
	}
	return r
}

func (r response) assertResponse(status int, body string) response {
	r.fixture.Helper()
	return r.assertMarked(status, body, "")
}

func (r response) assertLastGood(body string) response {
	r.fixture.Helper()
	return r.assertMarked(http.StatusOK, body, "last-good; cause=failure")
}

func (r response) assertNoFallback() response {
	r.fixture.Helper()
	return r.assertResponse(http.StatusInternalServerError, "outage")
}

func (r response) assertStatus(status int) response {
	r.fixture.Helper()
	return r.assertResponse(status, r.body)
}

// assertField expects exactly these values, and with none, no such field.
func (r response) assertField(name string, values ...string) response {
	r.fixture.Helper()
	if actual := r.Header.Values(name); !slices.Equal(actual, values) {
		r.fixture.Errorf("%s = %q, expected %q", name, actual, values)
	}
	return r
}
