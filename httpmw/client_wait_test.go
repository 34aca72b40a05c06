package httpmw_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"
)

// slowReader yields one byte a second.
type slowReader struct{ remaining int }

func (t *slowReader) Read(p []byte) (int, error) {
	if t.remaining--; t.remaining < 0 {
		return 0, io.EOF
	}
	time.Sleep(time.Second)
	return copy(p, "x"), nil
}

// writeLargeBody writes more than the connection's buffers and flow-control windows hold.
func writeLargeBody(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(w, strings.Repeat("x", 256<<10))
}

func (s *fixture) startWithSmallWindow(policy string) {
	s.Helper()
	s.start(policy)
	s.frontend.transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
}

func TestSlowUploadIsNotSlowCall(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`breaker: {slow_after: 1s}`)
		s.setHandler(echo)
		s.do(s.newRequest("POST", "/", &slowReader{5})).assertResponse(200, "xxxxx")
		s.assertBreakerCounts(1, 0)
	})
}

func TestUploadExceedingTimeoutIsNeutral(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`timeout: 2500ms, breaker: {}`)
		s.setHandler(echo)
		actual := s.do(s.newRequest("POST", "/", &slowReader{5}))
		assertEqual(s, "timed out", actual.StatusCode == http.StatusGatewayTimeout || actual.err != nil, true)
		time.Sleep(time.Minute)
		s.assertBreakerCounts(0, 0)
	})
}

func TestFailedUploadIsNeutral(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`breaker: {}`)
		s.setHandler(echo)
		actual := s.do(s.newRequest("POST", "/", io.MultiReader(&slowReader{2}, iotest.ErrReader(errors.New("disk failed")))))
		assertEqual(s, "failed", actual.err != nil, true)
		s.assertBreakerCounts(0, 0)
	})
}

func TestTimeoutAfterFastUploadIsFailure(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`timeout: 10s, breaker: {}`)
		s.setHandler(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			blockUntilCancelled(w, r)
		})
		s.do(s.newRequest("POST", "/", &slowReader{1}))
		s.assertBreakerCounts(1, 1)
	})
}

func TestSlowDownloadIsNotSlowCall(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.startWithSmallWindow(`breaker: {slow_after: 1s}`)
		s.setHandler(writeLargeBody)
		resp := s.open(s.newRequest("GET", "/", nil))
		time.Sleep(time.Minute)
		_, err := io.Copy(io.Discard, resp.Body)
		requireNoError(s.T, err)
		s.assertBreakerCounts(1, 0)
	})
}

func TestDownloadExceedingTimeoutOrDeadlineIsNeutral(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.startWithSmallWindow(``)
		s.setHandler(writeLargeBody)
		for _, policy := range []string{`breaker: {}, timeout: 1s`, `breaker: {}`} {
			s.apply(policy)
			ctx, cancel := context.WithTimeout(s.Context(), 30*time.Second)
			resp := s.open(s.newRequest("GET", "/", nil).WithContext(ctx))
			time.Sleep(time.Minute)
			_, _ = io.Copy(io.Discard, resp.Body) // either result ends the call
			cancel()
			s.assertBreakerCounts(0, 0)
		}
	})
}

func TestCloseDuringReadIsNotFailure(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(allFeatures)
		for _, contentType := range []string{"text/event-stream", "text/plain"} {
			s.setHandler(func(w http.ResponseWriter, r *http.Request) {
				respondOK("", "Content-Type: "+contentType)(w, r)
				flush(w)
				blockUntilCancelled(w, r)
			})
			for range 20 {
				resp := s.open(s.newRequest("GET", "/", nil))
				go func() { _, _ = io.Copy(io.Discard, resp.Body) }() // until Close
				s.waitForHandlers()
				resp.Body.Close()
				s.waitForHandlers()
			}
		}
		assertEqual(s, "failures", s.getPolicyState().Traffic.Failed, 0)
		s.get(failingHandler, "/").assertNoFallback()
	})
}

func TestCancelledProxyRequestsAreNotCounted(t *testing.T) {
	runOnSockets(t, []layout{beforeProxy, behindProxy}, func(s *fixture) {
		s.start(`breaker: {}, timeout: 1m`)
		for range 10 {
			ctx, cancel := context.WithCancel(s.Context())
			s.setHandler(func(w http.ResponseWriter, r *http.Request) { cancel(); blockUntilCancelled(w, r) })
			s.do(s.newRequest("GET", "/", nil).WithContext(ctx))
		}
		s.assertBreakerCounts(0, 0)
	})
}

func TestUploadExceedingReadDeadlineIsNeutral(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`breaker: {}`)
		s.setHandler(func(w http.ResponseWriter, r *http.Request) {
			requireNoError(s.T, http.NewResponseController(w).SetReadDeadline(time.Now().Add(1500*time.Millisecond)))
			if _, err := io.ReadAll(r.Body); err != nil {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
		s.do(s.newRequest("POST", "/", &slowReader{5}))
		time.Sleep(time.Minute)
		s.assertBreakerCounts(0, 0)
	})
}

func TestStalledOutboundUploadReleasesPermitAtTimeout(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(`timeout: 1s, concurrency: {max: 1}`)
		s.setHandler(echo)
		stalled, upload := io.Pipe()
		var uploading sync.WaitGroup
		defer uploading.Wait()
		defer upload.Close()
		uploading.Go(func() { s.do(s.newRequest("POST", "/", io.NopCloser(stalled))) })
		time.Sleep(2 * time.Second)
		s.get(respondOK("served"), "/").assertResponse(http.StatusOK, "served")
	})
}
