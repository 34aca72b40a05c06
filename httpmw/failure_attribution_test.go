package httpmw_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
)

func TestSlowProxyClientIsNeutralForDependency(t *testing.T) {
	runWithFakeClock(t, []layout{behindProxy}, func(s *fixture) {
		frontend := newGuard(s.T, `policies: {front: {inbound: /, timeout: 2s}}`)
		s.outer = httpmw.Middleware(frontend)
		s.start(`breaker: {}`)
		// Without a length the proxy's flush timer waits on a mutex, which stops a fake clock.
		s.setHandler(respondOK(strings.Repeat("x", 16_000_000), "Content-Length: 16000000"))
		resp := s.open(s.newRequest(http.MethodGet, "/", nil))
		time.Sleep(3 * time.Second)
		if _, err := io.Copy(io.Discard, resp.Body); err == nil {
			s.Error("the download outlived the timeout")
		}
		resp.Body.Close()
		s.assertBreakerCounts(0, 0)
	})
}

func TestInvalidRequestHeaderIsNeutral(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(`breaker: {}, retry: {}`)
		for _, header := range []string{"X-Search: two\nlines", "X Search: one"} {
			if s.get(respondOK("good"), "/", header).err == nil {
				s.Errorf("%q was sent", header)
			}
		}
		s.assertBreakerCounts(0, 0)
	})
}

func TestProxyErrorAfterOutboundRejectionIsNeutral(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies: {back: {outbound: /, limits: {quota: 1/h}}, site: {inbound: /, breaker: {}}}`)
		proxy := newReverseProxy(s.guardTransport(s.listen(respond(502, "")).transport))
		s.get(proxy.ServeHTTP, "/").assertStatus(502)
		s.assertBreakerCounts(1, 1)
		s.get(proxy.ServeHTTP, "/").assertStatus(502)
		s.assertBreakerCounts(1, 1)

		rejectThen := func(h http.HandlerFunc) http.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request) {
				proxy.ServeHTTP(httptest.NewRecorder(), r)
				h(w, r)
			}
		}
		s.get(rejectThen(failingHandler), "/").assertStatus(500)
		s.assertBreakerCounts(2, 2)

		requireNoError(s.T, s.guard.Apply(parseRules(s.T,
			`policies: {back: {outbound: /, limits: {quota: 1/h}}, site: {inbound: /, breaker: {}, default: {body: spare}}}`)))
		s.get(proxy.ServeHTTP, "/").assertMarked(200, "spare", "default; cause=failure")
		s.assertBreakerCounts(2, 2)
	})
}

func TestFailureAfterRejectionIsCounted(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`{features: {f: {enabled: false}}, policies: {back: {outbound: /}, extra: {feature: f}, site: {inbound: /, breaker: {}}}}`)
		proxy := newReverseProxy(s.guardTransport(s.listen(respond(503, "")).transport))
		s.get(func(w http.ResponseWriter, r *http.Request) {
			_, _ = seawall.Do(r.Context(), s.guard, "extra", "", func(context.Context) (int, error) { return 0, nil })
			proxy.ServeHTTP(w, r)
		}, "/").assertStatus(503)
		s.assertBreakerCounts(1, 1)
	})
}

func TestSlowUploadThroughProxyIsNeutralInbound(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies: {back: {outbound: /, timeout: 2500ms}, site: {inbound: /, breaker: {}}}`)
		s.setHandler(newReverseProxy(s.guardTransport(s.listen(http.HandlerFunc(echo)).transport)).ServeHTTP)
		s.do(s.newRequest("POST", "/", &slowReader{5})).assertStatus(http.StatusBadGateway)
		time.Sleep(time.Minute)
		s.assertBreakerCounts(0, 0)
	})
}

func TestStatus503AfterRejectedFunctionIsNeutral(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies: {db: {limits: {quota: 1/h}}, site: {inbound: /, breaker: {}}}`)
		query := func(w http.ResponseWriter, r *http.Request) {
			if _, err := seawall.Do(r.Context(), s.guard, "db", "", func(context.Context) (int, error) { return 1, nil }); err != nil {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}
		s.get(query, "/").assertStatus(http.StatusOK)
		s.get(query, "/").assertStatus(http.StatusServiceUnavailable)
		s.assertBreakerCounts(1, 0)
	})
}

func TestFailureIsCountedDespiteUnreadOutboundBody(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies: {back: {outbound: /, timeout: 1s}, site: {inbound: /, breaker: {}}}`)
		backend := s.guardTransport(s.listen(respondOK("allowed")).transport)
		s.get(func(w http.ResponseWriter, r *http.Request) {
			if resp, err := backend.RoundTrip(s.newRequest("GET", "/", nil).WithContext(r.Context())); err == nil {
				defer resp.Body.Close()
				time.Sleep(2 * time.Second)
				failingHandler(w, r)
			}
		}, "/").assertStatus(http.StatusInternalServerError)
		s.assertBreakerCounts(1, 1)
	})
}

func TestSlowDownloadThroughProxyIsNeutralInbound(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies: {back: {outbound: /, timeout: 1s}, site: {inbound: /, breaker: {}}}`)
		large := respondOK(strings.Repeat("x", 16_000_000), "Content-Length: 16000000")
		s.setHandler(newReverseProxy(s.guardTransport(s.listen(large).transport)).ServeHTTP)
		resp := s.open(s.newRequest(http.MethodGet, "/", nil))
		time.Sleep(2 * time.Second)
		if _, err := io.Copy(io.Discard, resp.Body); err == nil {
			s.Error("the download outlived the timeout")
		}
		resp.Body.Close()
		s.assertBreakerCounts(0, 0)
	})
}
