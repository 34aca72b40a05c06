package httpmw_test

import (
	"io"
	"net/http"
	"testing"
	"time"
)

// stalledBody ignores its request's context, and its Close waits for a Read in progress.
type stalledBody struct {
	lock, release chan struct{}
}

func (b stalledBody) Read([]byte) (int, error) {
	b.lock <- struct{}{}
	<-b.release
	<-b.lock
	return 0, io.ErrUnexpectedEOF
}

func (b stalledBody) Close() error {
	b.lock <- struct{}{}
	return nil
}

func TestCloseDoesNotBlockOnStalledBody(t *testing.T) {
	runWithFakeClock(t, transportOnly, restrictToHTTP1(func(s *fixture) {
		body := stalledBody{make(chan struct{}, 1), make(chan struct{})}
		s.innerTransport = func(http.RoundTripper) http.RoundTripper {
			return transportFunc(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
			})
		}
		s.start(`last_good: {}, concurrency: {max: 1}`)
		resp := s.open(s.newRequest("GET", "/", nil))
		start := time.Now()
		requireNoError(s.T, resp.Body.Close())
		assertEqual(s, "Close returned within 100ms", time.Since(start) < 100*time.Millisecond, true)
		s.waitForPermitsInUse(0)
		close(body.release)
		s.waitForHandlers()
		assertEqual(s, "Close calls on the source", len(body.lock), 1)
	}))
}
