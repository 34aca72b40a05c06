package httpmw_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
)

const shortBackoff = `retry: {backoff: 1ms}`

// recordBodies sets the handler h, and returns a function that returns the bodies received since it was last called.
func (s *fixture) recordBodies(h http.HandlerFunc) func() []string {
	var mu sync.Mutex
	var bodies []string
	s.setHandler(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short one fails the comparison
		mu.Lock()
		bodies = append(bodies, string(body))
		mu.Unlock()
		h(w, r)
	})
	return func() (received []string) {
		mu.Lock()
		defer mu.Unlock()
		received, bodies = bodies, nil
		return received
	}
}

func TestRetrySendsIdenticalBytes(t *testing.T) {
	payload := strings.Repeat(rand.Text(), 4<<10)
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.start(``)
		received := s.recordBodies(failingHandler)
		for _, policy := range []string{shortBackoff, shortBackoff + `, timeout: 1m`, shortBackoff + `, read_only: true, last_good: {}`} {
			s.apply(policy)
			s.do(s.newRequest("PUT", "/", strings.NewReader(payload))).assertNoFallback()
			assertEqual(s, "three complete bodies", slices.Equal(received(), []string{payload, payload, payload}), true)
		}
	})
}

func TestOnlyIdempotentRequestsAreRetried(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(`retry: {attempts: 2}`)
		received := s.recordBodies(failingHandler)
		for method, attempts := range map[string]int{"GET": 2, "HEAD": 2, "PUT": 2, "DELETE": 2, "POST": 1, "PATCH": 1, "LOCK": 1} {
			s.do(s.newRequest(method, "/", strings.NewReader("a")))
			assertEqual(s, method+" attempts", len(received()), attempts)
		}
		for field, attempts := range map[string]int{"Idempotency-Key: k": 2, "Idempotency-Key: ": 1} {
			s.do(s.newRequest("POST", "/", strings.NewReader("a"), field))
			assertEqual(s, "attempts with "+field, len(received()), attempts)
		}
	})
}

func TestUnreplayableUploadIsSentOnceUnbuffered(t *testing.T) {
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.start(allFeatures + `, ` + shortBackoff)
		upload, rest := io.Pipe()
		var attempts atomic.Int32
		s.setHandler(func(w http.ResponseWriter, r *http.Request) {
			attempts.Add(1)
			_, _ = io.CopyN(io.Discard, r.Body, 1)
			rest.Close() // the upload ends only when its start has arrived
			_, _ = io.Copy(io.Discard, r.Body)
			failingHandler(w, r)
		})
		s.do(s.newRequest("PUT", "/", io.MultiReader(strings.NewReader("x"), upload))).assertNoFallback()
		assertEqual(s, "attempts", attempts.Load(), 1)
	})
}

func TestRetriesNeedOnlyOneConnection(t *testing.T) {
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.start(shortBackoff + `, concurrency: {max: 1}`)
		s.frontend.transport.MaxConnsPerHost = 1
		for _, body := range []string{"", "busy", strings.Repeat("x", 300<<10)} {
			received := s.recordBodies(respond(503, body))
			s.do(s.newRequest("GET", "/", nil)).assertResponse(503, body)
			assertEqual(s, "attempts", len(received()), 3)
		}
	})
}

func TestEndlessFailureBodyDoesNotDelayRetry(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(shortBackoff)
		s.frontend.transport.MaxConnsPerHost = 1
		s.get(func(w http.ResponseWriter, r *http.Request) {
			s.setHandler(respondOK("good"))
			failingHandler(w, r)
			flush(w)
			blockUntilCancelled(w, r)
		}, "/").assertResponse(200, "good")
	})
}

func TestRetryAfterAcceptsSecondsAndDate(t *testing.T) {
	runWithFakeClock(t, transportOnly, restrictToHTTP1(func(s *fixture) {
		s.start(`retry: {attempts: 2, max_backoff: 5s}`)
		const never = -1
		date := func(d time.Duration) string { return time.Now().Add(d).UTC().Format(http.TimeFormat) }
		for _, c := range []struct {
			value func() string
			delay time.Duration
		}{
			{func() string { return date(3 * time.Second) }, 3 * time.Second},
			{func() string { return date(time.Hour) }, never},
			{func() string { return date(-time.Hour) }, 0},
			{func() string { return "0" }, 0},
			{func() string { return "5" }, 5 * time.Second},
			{func() string { return "6" }, never},
			{func() string { return "2.9" }, 3 * time.Second},
			{func() string { return "120.5" }, never},
			{func() string { return "1e0" }, never},
			{func() string { return "99999999999999999999" }, never},
			{func() string { return "-1" }, never},
			{func() string { return "soon" }, never},
		} {
			received, startTime := s.recordBodies(respond(429, "", "Retry-After: "+c.value())), time.Now()
			s.do(s.newRequest("GET", "/", nil)).assertResponse(429, "")
			assertEqual(s, "retried after "+c.value(), len(received()) == 2, c.delay != never)
			assertEqual(s, "delay", time.Since(startTime).Round(time.Second), max(c.delay, 0))
		}
	}))
}

// openBodyCounter counts the request bodies that are open.
type openBodyCounter struct{ open atomic.Int32 }

func (l *openBodyCounter) body() (io.ReadCloser, error) {
	l.open.Add(1)
	return countedBody{strings.NewReader("a"), sync.OnceFunc(func() { l.open.Add(-1) })}, nil
}

type countedBody struct {
	io.Reader
	close func()
}

func (b countedBody) Close() error {
	b.close()
	return nil
}

func TestEveryRequestBodyIsClosed(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(shortBackoff + `, limits: {quota: 1/m}`)
		s.setHandler(failingHandler)
		var bodies openBodyCounter
		for range 2 { // rejected at the second attempt, then at the first
			body, _ := bodies.body()
			req := s.newRequest("PUT", "/", body)
			req.GetBody = bodies.body
			assertEqual(s, "rejected", errors.Is(s.do(req).err, seawall.ErrLimited), true)
			assertEqual(s, "open bodies", bodies.open.Load(), 0)
		}
	})
}

func TestBackoffRespectsInboundTimeoutUnderClientTimeout(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`policies: {back: {outbound: /, retry: {}}, step: {timeout: 5s}, site: {inbound: /, timeout: 300ms}}`)
		backend := s.listen(respond(http.StatusTooManyRequests, "", "Retry-After: 1"))
		client := &http.Client{Transport: s.guardTransport(backend.transport), Timeout: time.Minute}
		s.get(func(w http.ResponseWriter, r *http.Request) {
			status, _ := seawall.Do(r.Context(), s.guard, "step", "", func(ctx context.Context) (string, error) {
				resp, err := client.Do(s.newRequest("GET", "/", nil).WithContext(ctx))
				if err != nil {
					return "", err
				}
				return resp.Status, resp.Body.Close()
			})
			respondOK(status)(w, r)
		}, "/").assertResponse(http.StatusOK, "429 Too Many Requests")
	})
}
