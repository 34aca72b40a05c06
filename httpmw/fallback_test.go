package httpmw_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/httpmw"
)

// addPerRequestFields is outer middleware that sets headers for this one request.
func addPerRequestFields(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get("X-Request-Id")
		addFields(w.Header(), []string{
			"X-Request-Id: " + id, "X-Stamp: " + id, "Access-Control-Allow-Origin: " + id, "X-Ratelimit-Remaining: " + id, "Vary: Origin",
		})
		next.ServeHTTP(w, r)
	})
}

func TestFallbackHasOuterHeadersAndNoneOfFailure(t *testing.T) {
	setFailureFields := func(w http.ResponseWriter) {
		w.Header().Set("X-Stamp", "spoiled")
		addFields(w.Header(), []string{"X-Debug: stack", "Content-Encoding: br", "Retry-After: 9", "Trailer: X-Sum", "Vary: X-Debug"})
	}
	failures := map[string]http.HandlerFunc{
		"short": func(w http.ResponseWriter, _ *http.Request) {
			setFailureFields(w)
			http.Error(w, "stack", http.StatusInternalServerError)
		},
		"long": func(w http.ResponseWriter, r *http.Request) {
			setFailureFields(w)
			respond(502, strings.Repeat("x", 200<<10))(w, r)
		},
		"flushed": func(w http.ResponseWriter, r *http.Request) {
			setFailureFields(w)
			failingHandler(w, r)
			flush(w)
			fmt.Fprint(w, "more")
		},
		"trailed": func(w http.ResponseWriter, r *http.Request) {
			h := w.Header()
			failingHandler(w, r)
			flush(w)
			h.Set(http.TrailerPrefix+"X-Debug", "stack")
		},
	}
	runOnSockets(t, []layout{asMiddleware, beforeProxy}, func(s *fixture) {
		s.outer = addPerRequestFields
		s.start(``)
		for _, policy := range []string{`last_good: {}`, `last_good: {}, timeout: 1m`} {
			s.apply(policy)
			s.get(respondOK("good", "Vary: Accept"), "/", "X-Request-Id: first")
			for id, failure := range failures {
				actual := s.get(failure, "/", "X-Request-Id: "+id).assertLastGood("good").assertField("Vary", "Origin", "Accept")
				for _, name := range []string{"X-Request-Id", "X-Stamp", "Access-Control-Allow-Origin", "X-Ratelimit-Remaining"} {
					actual.assertField(name, id)
				}
				actual.assertField("X-Debug").assertField("Content-Encoding").assertField("Retry-After")
				assertEqual(s, id+": trailers", len(actual.Trailer), 0)
			}
		}
	})
}

func TestEntryOmitsPerRequestFields(t *testing.T) {
	fields := []string{"X-Request-Id: 1", `Ratelimit: "a";r=1;t=1`, "X-Ratelimit-Remaining: 1", "Server-Timing: db;dur=1"}
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("good", fields...), "/")
		actual := s.get(failingHandler, "/").assertLastGood("good")
		for _, field := range fields {
			name, _, _ := strings.Cut(field, ":")
			actual.assertField(name)
		}
	})
}

func TestFailureWithoutFallbackIsUnchanged(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(allFeatures)
		for _, body := range []string{"", "<html>down", strings.Repeat("x", 200<<10)} {
			actual := s.get(func(w http.ResponseWriter, r *http.Request) {
				respond(503, body, "Retry-After: 9", "Set-Cookie: a=1", "Trailer: X-Sum")(w, r)
				w.Header().Set("X-Late", "too late")
				w.Header().Set("X-Sum", "1")
			}, "/").assertResponse(503, body).assertField("Retry-After", "9").assertField("Set-Cookie", "a=1").assertField("X-Late").assertField("X-Sum")
			assertEqual(s, "trailer", actual.Trailer.Get("X-Sum"), "1")
		}
	})
}

func TestDefaultHasContentTypeAndNoStore(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(``)
		for _, c := range []struct {
			rule        string
			status      int
			body        string
			contentType []string
		}{
			{`{body: '{"a":1}'}`, 200, `{"a":1}`, []string{"application/json"}},
			{`{body: '<html>'}`, 200, `<html>`, []string{"text/plain; charset=utf-8"}},
			{`{status: 503, content_type: text/html, body: sorry}`, 503, `sorry`, []string{"text/html"}},
			{`{status: 204}`, 204, ``, nil},
		} {
			s.apply(`default: ` + c.rule)
			s.get(failingHandler, "/").assertMarked(c.status, c.body, "default; cause=failure").
				assertField("Content-Type", c.contentType...).assertField("Cache-Control", "no-store").assertField("Age")
			s.do(s.newRequest("HEAD", "/", nil)).assertMarked(c.status, "", "default; cause=failure")
		}
	})
}

func TestPresetMatchesPathOrPathAndQuery(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`presets: {/a: {body: path}, "/a?v=2": {body: query}}`)
		for target, body := range map[string]string{"/a": "path", "/%61?v=1": "path", "/a?v=2": "query"} {
			s.get(failingHandler, target).assertMarked(200, body, "preset; cause=failure").assertField("Cache-Control", "no-store")
		}
		s.get(failingHandler, "/a/b").assertNoFallback()
	})
}

func TestOnlyFailuresAndThrottlingAreReplaced(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`default: {body: default}`)
		for _, status := range []int{302, 400, 408, 499, 501, 505} {
			s.get(respond(status, "own"), "/").assertResponse(status, "own")
		}
		for _, status := range []int{429, 500, 502, 503, 504, 511, 599} {
			s.get(respond(status, "own"), "/").assertMarked(200, "default", "default; cause=failure")
		}
	})
}

func TestConnectionErrorIsFailure(t *testing.T) {
	errUnreachable := errors.New("unreachable")
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.start(`last_good: {}, breaker: {}`)
		s.get(respondOK("good"), "/")
		s.get(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "/").assertLastGood("good")
		s.client.Transport = s.guardTransport(transportFunc(func(*http.Request) (*http.Response, error) { return nil, errUnreachable }))
		assertEqual(s, "the transport's own error", errors.Is(s.get(failingHandler, "/b").err, errUnreachable), true)
		s.assertBreakerCounts(3, 2)
	})
}

func TestModifyingResponsePreservesEntry(t *testing.T) {
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("good", "X-Tag: a"), "/").Header["X-Tag"][0] = "changed"
		s.get(failingHandler, "/").assertField("X-Tag", "a").Header["X-Tag"][0] = "changed"
		s.get(failingHandler, "/").assertField("X-Tag", "a")
	})
}

func TestNestedMiddlewareAppliesBothPolicies(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies:
  inner: {limits: {quota: 2/m}, timeout: 1s, default: {body: default}}
  site: {inbound: /, limits: {quota: 9/m}, timeout: 2s, last_good: {}}`)
		inner := httpmw.Middleware(s.guard, httpmw.Only("inner"))
		s.get(inner(respondOK("good")).ServeHTTP, "/").assertResponse(200, "good").assertField("RateLimit", `"inner";r=1;t=60;a=1;w=60`, `"site";r=8;t=60;a=8;w=60`)
		s.get(inner(http.HandlerFunc(blockUntilCancelled)).ServeHTTP, "/").assertMarked(200, "default", "default; cause=timeout")
		s.get(failingHandler, "/").assertLastGood("good")
	})
}
