package httpmw_test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
)

type refusalFunc = func(http.ResponseWriter, *http.Request, *seawall.Refusal)

func (s *fixture) startWithOnRefusal(policy string, fn refusalFunc) {
	s.options = append(s.options, httpmw.OnRefusal(fn))
	s.start(policy)
}

func writeCustomRejection(w http.ResponseWriter, r *http.Request, refusal *seawall.Refusal) {
	w.Header().Set("Content-Type", "text/x-error")
	w.Header().Set("X-Wait", w.Header().Get("Retry-After"))
	w.Header().Set("X-Policy", w.Header().Get("Ratelimit-Policy"))
	w.WriteHeader(http.StatusTeapot)
	fmt.Fprintf(w, "%s for %s", refusal.Cause, r.Header.Get("X-Visitor"))
}

func TestOnRefusalWritesRejection(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithOnRefusal(`limits: {name: calls, quota: 1/m}`, writeCustomRejection)
		s.get(respondOK("fresh"), "/").assertResponse(200, "fresh")
		s.get(respondOK("fresh"), "/").assertResponse(418, "limit for 1").assertField("Content-Type", "text/x-error").
			assertField("Cache-Control", "no-store").assertField("Retry-After", "60").assertField("X-Wait", "60").
			assertField("X-Policy", `"calls";q=1;w=60`)
	})
}

func TestOnRefusalKeepsDefaultsThatItDoesNotWrite(t *testing.T) {
	const problem = `{"title":"Too Many Requests","status":429,"cause":"limit"}` + "\n"
	for name, c := range map[string]struct {
		write        func(http.ResponseWriter)
		expectedBody string
		expectedTag  []string
	}{
		"header only":    {func(w http.ResponseWriter) { w.Header().Set("X-Tag", "a") }, problem, []string{"a"}},
		"body only":      {func(w http.ResponseWriter) { fmt.Fprint(w, "wait") }, "wait", nil},
		"invalid status": {func(w http.ResponseWriter) { w.WriteHeader(7); fmt.Fprint(w, "wait") }, "wait", nil},
		"panic":          {func(w http.ResponseWriter) { w.Header().Set("X-Tag", "a"); fmt.Fprint(w, "wait"); panic("bug") }, problem, nil},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFakeClock(t, middlewareOnly, func(s *fixture) {
				s.startWithOnRefusal(`limits: {quota: 1/m}`, func(w http.ResponseWriter, _ *http.Request, _ *seawall.Refusal) { c.write(w) })
				s.get(respondOK("fresh"), "/")
				s.get(respondOK("fresh"), "/").assertResponse(429, c.expectedBody).assertField("X-Tag", c.expectedTag...)
			})
		})
	}
}

func TestOnRefusalRespondsAtTimeoutWhileHandlerModifiesRequest(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithOnRefusal(`timeout: 1s`, writeCustomRejection)
		s.setHandler(func(_ http.ResponseWriter, r *http.Request) {
			for i := range 10 {
				r.Header.Set("X-Visitor", "modified "+strconv.Itoa(i))
				time.Sleep(500 * time.Millisecond)
			}
		})
		start := time.Now()
		resp := s.open(s.newRequest(http.MethodGet, "/", nil))
		body := make([]byte, resp.ContentLength)
		_, err := io.ReadFull(resp.Body, body)
		requireNoError(s.T, err)
		assertEqual(s, "response", fmt.Sprint(resp.StatusCode, " ", string(body)), "418 timeout for 1")
		assertEqual(s, "duration", time.Since(start), time.Second)
		time.Sleep(5 * time.Second)
	})
}

func TestOnRefusalPanicAtTimeoutSendsDefaultRejection(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithOnRefusal(`timeout: 1s`, func(http.ResponseWriter, *http.Request, *seawall.Refusal) { panic("bug") })
		s.get(blockUntilCancelled, "/").assertStatus(504).assertField("Content-Type", "application/problem+json")
	})
}

func TestOnRefusalDoesNotApplyToRPC(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithOnRefusal(`limits: {quota: 1/m}`, writeCustomRejection)
		s.get(respondOK("fresh"), "/")
		s.do(s.newRequest(http.MethodPost, "/a.B/C", nil, "Content-Type: application/grpc")).assertField("Grpc-Status", "8")
	})
}

func TestOnRefusalOfInnerMiddlewareIsNeutralToOuter(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusInternalServerError} {
		runWithFakeClock(t, middlewareOnly, func(s *fixture) {
			s.start(`breaker: {}`)
			inner := httpmw.Middleware(newGuard(s.T, `policies: {inner: {inbound: /, limits: {quota: 1/m}}}`),
				httpmw.OnRefusal(func(w http.ResponseWriter, _ *http.Request, _ *seawall.Refusal) { w.WriteHeader(status) }))(respondOK("fresh"))
			s.get(inner.ServeHTTP, "/").assertResponse(200, "fresh")
			s.get(inner.ServeHTTP, "/").assertResponse(status, "")
			s.assertBreakerCounts(1, 0)
		})
	}
}

type panickingFlusher struct{ http.ResponseWriter }

func (panickingFlusher) Flush() { panic("flush is not supported") }

func TestOuterWriterPanicAtTimeoutIsRecovered(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next.ServeHTTP(panickingFlusher{w}, r) })
		}
		s.start(`timeout: 1s`)
		s.get(blockUntilCancelled, "/").assertStatus(504)
	})
}
