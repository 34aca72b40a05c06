package httpmw_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
)

// wrapInMiddleware returns h behind a second middleware, with a policy of these keys.
func (s *fixture) wrapInMiddleware(policy string, h http.HandlerFunc) http.HandlerFunc {
	g := newGuard(s.T, "features: {f: {enabled: false}}\npolicies: {inner: {"+policy+"}}")
	return httpmw.Middleware(g, httpmw.Only("inner"))(h).ServeHTTP
}

// assertFallbackWithin fails unless a complete last-good response arrives within limit, although h takes an hour.
func (s *fixture) assertFallbackWithin(limit time.Duration, h http.HandlerFunc) {
	s.Helper()
	start := time.Now()
	s.get(h, "/").assertLastGood("good")
	if duration := time.Since(start); duration > limit {
		s.Errorf("the response took %s", duration)
	}
	time.Sleep(time.Hour)
	s.get(respondOK("fresh"), "/").assertResponse(200, "fresh")
}

func TestFlushedFailureIsReplacedBeforeHandlerReturns(t *testing.T) {
	for _, policy := range []string{`last_good: {}`, `last_good: {}, timeout: 1s`} {
		runWithFakeClock(t, middlewareOnly, restrictToHTTP1(func(s *fixture) {
			s.start(policy)
			s.get(respondOK("good"), "/")
			s.assertFallbackWithin(0, func(w http.ResponseWriter, r *http.Request) {
				failingHandler(w, r)
				flush(w)
				time.Sleep(time.Hour)
			})
		}))
	}
}

func TestInnerTimeoutIsReplacedImmediately(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, restrictToHTTP1(func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("good"), "/")
		s.assertFallbackWithin(time.Second, s.wrapInMiddleware(`timeout: 1s`, func(http.ResponseWriter, *http.Request) { time.Sleep(time.Hour) }))
	}))
}

// wrappingWriter is the writer of a middleware between two instances of Middleware.
type wrappingWriter struct{ http.ResponseWriter }

func (w wrappingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestInnerMiddlewareRejectionIsNeutral(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`breaker: {}`)
		off := s.wrapInMiddleware(`feature: f`, respondOK("on"))
		s.get(off, "/").assertStatus(503)
		s.get(func(w http.ResponseWriter, r *http.Request) { off(wrappingWriter{w}, r) }, "/").assertStatus(503)
		s.assertBreakerCounts(0, 0)

		s.get(respond(503, "the handler's own"), "/")
		s.get(s.wrapInMiddleware(`timeout: 1s`, failingHandler), "/").assertStatus(500)
		s.assertBreakerCounts(2, 2)
	})
}

func TestInnerTransportRejectionIsNeitherCountedNorRetried(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		inner := newGuard(s.T, `policies: {inner: {limits: {quota: 1/h}}}`)
		s.innerTransport = func(base http.RoundTripper) http.RoundTripper {
			return httpmw.Transport(inner, base, httpmw.Only("inner"))
		}
		s.start(`breaker: {}, retry: {}`)
		retries := 0
		s.guard.Subscribe(func(e observe.Event) {
			if e.Kind == observe.Retry {
				retries++
			}
		})
		s.get(respondOK("good"), "/").assertResponse(200, "good")
		if err := s.get(respondOK("good"), "/").err; !errors.Is(err, seawall.ErrLimited) {
			s.Errorf("got %v, expected the inner rejection", err)
		}
		s.assertBreakerCounts(1, 0)
		assertEqual(s, "retries", retries, 0)
	})
}

func TestDegradedWriteInvalidatesEntries(t *testing.T) {
	runWithFakeClock(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("old"), "/")
		s.setHandler(respondOK("deleted", "Seawall-Degraded: default; cause=timeout"))
		s.do(s.newRequest(http.MethodDelete, "/", nil)).assertMarked(200, "deleted", "default; cause=timeout")
		s.get(failingHandler, "/").assertNoFallback()
	})
}

func TestInnerDegradeNeverAppliesToOuterMiddleware(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies:
  all: {inbound: ["/"], timeout: 1s, last_good: {shared: true}}
  quote: {degrade: never}`)
		quote := httpmw.Middleware(s.guard, httpmw.Only("quote"))
		wrapInQuote := func(h http.HandlerFunc) http.HandlerFunc { return quote(h).ServeHTTP }

		s.get(respondOK("from before the route had its policy"), "/quote")
		s.get(wrapInQuote(failingHandler), "/quote").assertNoFallback()
		s.get(wrapInQuote(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), "/quote").assertStatus(504)

		// The outer middleware may respond without calling the inner one, so it must have no entry.
		s.get(wrapInQuote(respondOK("12.50")), "/quote").assertResponse(200, "12.50")
		s.get(failingHandler, "/quote").assertNoFallback()

		s.get(respondOK("good"), "/other")
		s.get(failingHandler, "/other").assertLastGood("good")
	})
}

func TestDegradeNeverDoesNotAffectSiblingRequests(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies:
  page: {inbound: ["/"], last_good: {}}
  quote: {degrade: never}
  tips: {default: {body: no tips}}`)
		quote := httpmw.Middleware(s.guard, httpmw.Only("quote"))(respondOK("12.50"))
		tips := httpmw.Middleware(s.guard, httpmw.Only("tips"))(failingHandler)
		s.get(func(w http.ResponseWriter, r *http.Request) {
			quote.ServeHTTP(httptest.NewRecorder(), r)
			part := httptest.NewRecorder()
			tips.ServeHTTP(part, r)
			_, _ = part.Body.WriteTo(w)
		}, "/").assertMarked(200, "no tips", "default; cause=failure")
	})
}

func TestDegradeNeverRejectsDegradedResponse(t *testing.T) {
	runOnSockets(t, []layout{asMiddleware, beforeProxy}, func(s *fixture) {
		for _, policy := range []string{`degrade: never`, `degrade: never, timeout: 1m`} {
			s.start(policy)
			s.get(respondOK("real"), "/").assertResponse(200, "real")
			s.get(respondOK("placeholder", "Seawall-Degraded: default; cause=timeout", "X-Own: 1"), "/").
				assertProblem(503, "").assertField("Seawall-Degraded").assertField("X-Own")
			assertEqual(s, "blocked", s.getPolicyState().Traffic.Blocked, 1)
		}
	})
}

func TestDegradeNeverEndsDegradedEventStream(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`degrade: never`)
		start := time.Now()
		s.get(func(w http.ResponseWriter, _ *http.Request) {
			addFields(w.Header(), []string{"Content-Type: text/event-stream", "Seawall-Degraded: default; cause=timeout"})
			for range 3 {
				if _, err := io.WriteString(w, "data: old\n\n"); err != nil {
					return
				}
				time.Sleep(time.Minute)
			}
		}, "/").assertProblem(503, "")
		assertEqual(s, "duration", time.Since(start), 0)
	})
}
