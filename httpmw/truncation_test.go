package httpmw_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/seawall-go/seawall/httpmw"
)

// copyFromFailingSource copies from a source that fails after start, and ignores the error.
func copyFromFailingSource(start string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.Copy(w, struct{ io.Reader }{io.MultiReader(strings.NewReader(start), iotest.ErrReader(errors.New("reset")))})
	}
}

func callInSequence(handlers ...http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, h := range handlers {
			h(w, r)
		}
	}
}

func TestHandlerErrorMidBodyPreservesEntry(t *testing.T) {
	for name, c := range map[string]struct {
		handler  http.HandlerFunc
		body     string
		failures int
	}{
		"reports an error":         {callInSequence(respondOK("half"), failingHandler), "halfoutage", 1},
		"reports a missing record": {callInSequence(respondOK("half"), respond(404, "")), "half", 0},
		"source fails":             {copyFromFailingSource("half"), "half", 1},
		"source fails immediately": {copyFromFailingSource(""), "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			for _, policy := range []string{`breaker: {}, last_good: {}`, allFeatures} {
				runWithFakeClock(t, middlewareOnly, func(s *fixture) {
					s.start(policy)
					s.get(respondOK("good"), "/")
					s.get(c.handler, "/").assertResponse(200, c.body)
					s.assertBreakerCounts(2, c.failures)
					s.get(failingHandler, "/").assertLastGood("good")
				})
			}
		})
	}
}

func TestCompleteBodyIsCachedDespiteOtherErrors(t *testing.T) {
	for name, h := range map[string]http.HandlerFunc{
		"the same status twice":    callInSequence(respondOK("wh"), respondOK("ole")),
		"an error past its length": callInSequence(respondOK("whole", "Content-Length: 5"), respond(500, "")),
		"a second source":          callInSequence(copyFromFailingSource(""), respondOK("whole")),
	} {
		t.Run(name, func(t *testing.T) {
			runWithFakeClock(t, middlewareOnly, func(s *fixture) {
				s.start(`breaker: {}, last_good: {}`)
				s.get(h, "/").assertResponse(200, "whole")
				s.assertBreakerCounts(1, 0)
				s.get(failingHandler, "/").assertLastGood("whole")
			})
		})
	}
}

func TestBodyTruncatedInInnerMiddlewareIsNotCached(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("good"), "/")
		for _, h := range []http.HandlerFunc{callInSequence(respondOK("half"), blockUntilCancelled), copyFromFailingSource("half")} {
			s.get(s.wrapInMiddleware(`timeout: 1s`, s.wrapInMiddleware(`breaker: {}`, h)), "/")
			s.get(failingHandler, "/").assertLastGood("good")
		}
	})
}

func TestResponseIsAbortedWithoutWriteDeadline(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(struct{ http.ResponseWriter }{w}, r) })
		}
		s.start(`timeout: 1s, concurrency: {max: 1}`)
		if actual := s.get(callInSequence(respondOK("half"), blockUntilCancelled), "/"); actual.err == nil {
			s.Errorf("the truncated body %q ended without an error", actual.body)
		}
		s.get(respondOK("next"), "/").assertResponse(200, "next")
	})
}

func TestAbortDoesNotPanicWithoutServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guarded := httpmw.Middleware(newGuard(t, `policies: {p: {inbound: /, timeout: 1s}}`))
		w := httptest.NewRecorder()
		guarded(callInSequence(respondOK("half"), blockUntilCancelled)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		if actual := fmt.Sprint(w.Code, " ", w.Body); actual != "200 half" {
			t.Errorf("got %s, expected 200 half", actual)
		}
	})
}
