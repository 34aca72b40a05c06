package httpmw_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/seawall-go/seawall/httpmw"
)

func TestFallbackWithRejectionStatusHasRetryAfter(t *testing.T) {
	for status, expected := range map[int][]string{429: {"60"}, 503: {"60"}, 200: nil} {
		runWithFakeClock(t, bothAdapters, func(s *fixture) {
			s.start(fmt.Sprintf(`limits: {quota: 1/m}, degrade_on_limit: true, default: {status: %d, body: wait}`, status))
			s.get(failingHandler, "/").assertMarked(status, "wait", "default; cause=failure").assertField("Retry-After")
			s.get(failingHandler, "/").assertMarked(status, "wait", "default; cause=limit").assertField("Retry-After", expected...)
		})
	}
}

func TestResponseWithOtherMarkerHasAgeOfItsLastGoodValue(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies: {site: {inbound: /, last_good: {}}, backend: {outbound: /, last_good: {}}}`)
		backend := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Seawall-Degraded", r.URL.Query().Get("step")+"; cause=failure")
			w.Header().Set("Age", r.URL.Query().Get("age"))
		}))
		client := &http.Client{Transport: httpmw.Transport(s.guard, backend.transport)}
		s.get(func(w http.ResponseWriter, r *http.Request) {
			for _, query := range []string{"step=last-good&age=42", "step=tier&age=0"} {
				req, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, baseURL+"/?"+query, nil)
				if resp, err := client.Do(req); err == nil {
					resp.Body.Close()
				}
			}
			fmt.Fprint(w, "page")
		}, "/").assertMarked(200, "page", "tier; cause=failure").assertField("Age", "42")
	})
}

func TestRateLimitFieldsFollowReloadedRate(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, restrictToHTTP1(func(s *fixture) {
		s.start(`limits: {quota: 1/m}`)
		for count := 1; count <= 300; count++ {
			s.apply(fmt.Sprintf(`limits: {quota: %d/m}`, count))
			s.get(respondOK(""), "/").assertField("RateLimit-Policy", fmt.Sprintf(`"site";q=%d;w=60`, count))
			time.Sleep(time.Minute)
		}
	}))
}

func TestFieldsSetThroughOuterWriterAreSent(t *testing.T) {
	type writerKey struct{}
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				addFields(w.Header(), []string{"Set-Cookie: outer=1", "X-Deleted: 1"})
				next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), writerKey{}, w)))
			})
		}
		s.start(`timeout: 1s, last_good: {}`)
		for _, status := range []int{200, 500} {
			s.get(func(w http.ResponseWriter, r *http.Request) {
				addFields(r.Context().Value(writerKey{}).(http.ResponseWriter).Header(), []string{"Set-Cookie: session=1", "X-Added: 1"})
				w.Header().Del("X-Deleted")
				respond(status, "page", "Set-Cookie: own=1")(w, r)
			}, "/").assertResponse(status, "page").assertField("Set-Cookie", "outer=1", "own=1", "session=1").assertField("X-Added", "1").assertField("X-Deleted")
		}
	})
}
