package httpmw_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/verdict"
)

func TestTimeoutRespondsWhileHandlerRuns(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.outer = addPerRequestFields
		s.start(`timeout: 10ms, concurrency: {max: 9}, message: Too slow.`)
		release := make(chan struct{})
		s.setHandler(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Debug", "early")
			<-release
			assertEqual(s, "the context's error", r.Context().Err(), context.DeadlineExceeded)
			_, err := fmt.Fprint(w, "late")
			assertEqual(s, "a late write's error", err, http.ErrHandlerTimeout)
		})
		for range 2 { // the first does not delay the second
			resp := s.open(s.newRequest("GET", "/slow", nil, "X-Request-Id: 7"))
			body, err := io.ReadAll(io.LimitReader(resp.Body, resp.ContentLength))
			response{resp, s, string(body), err}.assertProblem(504, "Too slow.").assertField("X-Debug").assertField("X-Stamp", "7")
			assertEqual(s, "Connection: close", resp.Close, !s.http2)
		}
		s.waitForPermitsInUse(2)
		close(release)
		s.waitForPermitsInUse(0)
	})
}

func TestTimeoutRespondsWhileUploadIsBlocked(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.start(`timeout: 10ms, concurrency: {max: 1}`)
		s.setHandler(echo)
		resp := s.open(s.newRequest("POST", "/", s.newStalledUpload()))
		assertEqual(s, "status", resp.StatusCode, 504)
		resp.Body.Close()
		s.waitForPermitsInUse(0)
	})
}

func TestTimeoutReplacesBufferedFailure(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`timeout: 1s, last_good: {}`)
		s.get(respondOK("good", "X-Tag: a"), "/")
		s.get(func(w http.ResponseWriter, r *http.Request) { failingHandler(w, r); blockUntilCancelled(w, r) }, "/").
			assertMarked(200, "good", "last-good; cause=timeout").assertField("X-Tag", "a").assertField("Content-Length", "4")
	})
}

func TestCommittedResponseIsCountedButNotReplaced(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`timeout: 1s, last_good: {}, breaker: {}, retry: {}`)
		s.get(respondOK("good"), "/")
		actual := s.get(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "par")
			flush(w)
			blockUntilCancelled(w, r)
		}, "/")
		assertEqual(s, "body", actual.assertField(verdict.Header).body, "par")
		assertEqual(s, "the read timed out", errors.Is(actual.err, seawall.ErrTimeout), s.layout == asTransport)
		s.assertBreakerCounts(2, 1)
		s.get(failingHandler, "/").assertLastGood("good")
	})
}

func TestBodyTruncatedByTimeoutIsAborted(t *testing.T) {
	for name, c := range map[string]struct {
		rest       http.HandlerFunc
		body       string
		isComplete bool
	}{
		"waits": {blockUntilCancelled, "start", false},
		"polls": {func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				time.Sleep(700 * time.Millisecond)
				fmt.Fprint(w, ".")
			}
		}, "start..", false},
		"has its query cancelled": {func(w http.ResponseWriter, r *http.Request) {
			query, cancel := context.WithCancel(r.Context())
			defer cancel()
			<-query.Done()
			fmt.Fprint(w, "]")
		}, "start]", false},
		"ignores its context": {func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) }, "start", true},
		"continues":           {func(w http.ResponseWriter, r *http.Request) { blockUntilCancelled(w, r); fmt.Fprint(w, ", end") }, "start, end", true},
		"has a slow reader after its query": {func(w http.ResponseWriter, r *http.Request) {
			_, cancel := context.WithCancel(r.Context())
			cancel()
			time.Sleep(time.Minute)
			fmt.Fprint(w, ", end")
		}, "start, end", true},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFakeClock(t, middlewareOnly, func(s *fixture) {
				s.start(`timeout: 1s`)
				actual := s.get(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "start"); c.rest(w, r) }, "/")
				assertEqual(s, "status", actual.StatusCode, http.StatusOK)
				assertEqual(s, "body", actual.body, c.body)
				assertEqual(s, "ended cleanly", actual.err == nil, c.isComplete)
				s.get(respondOK("next"), "/").assertResponse(http.StatusOK, "next")
			})
		})
	}
}

func TestTransportTimeoutMatchesStandardErrors(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(`timeout: 1s`)
		err := s.get(blockUntilCancelled, "/").err
		if !errors.Is(err, seawall.ErrTimeout) || !errors.Is(err, context.DeadlineExceeded) || !os.IsTimeout(err) {
			s.Errorf("got %v, expected an error that matches ErrTimeout, DeadlineExceeded and os.IsTimeout", err)
		}
	})
}

func TestClientTimeoutCountsAsCallerDeadline(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(`breaker: {}`)
		for failures, timeout := range []time.Duration{5 * time.Millisecond, 2 * time.Second} {
			s.client.Timeout = timeout
			assertEqual(s, "timed out", os.IsTimeout(s.get(blockUntilCancelled, "/").err), true)
			s.assertBreakerCounts(failures, failures)
		}
	})
}

func TestSlowBodyReleasesPermitAtEOFOrClose(t *testing.T) {
	chunk := strings.Repeat("x", 64<<10)
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		var attempt context.Context
		s.innerTransport = modifyRequests(func(r *http.Request) { attempt = r.Context() })
		s.start(`timeout: 10s, concurrency: {max: 1}, breaker: {}`)
		s.setHandler(func(w http.ResponseWriter, r *http.Request) {
			for i := 0; i < 9 && r.Context().Err() == nil; i++ {
				fmt.Fprint(w, chunk)
				time.Sleep(time.Second)
			}
		})
		for _, finish := range []func(io.ReadCloser){
			func(body io.ReadCloser) {
				n, err := io.Copy(io.Discard, body)
				requireNoError(s.T, err)
				assertEqual(s, "length", n, int64(9*len(chunk)))
			},
			func(body io.ReadCloser) { body.Close() },
		} {
			resp := s.open(s.newRequest("GET", "/", nil))
			assertEqual(s, "permits in use", s.getPolicyState().Slots.InUse, 1)
			finish(resp.Body)
			assertEqual(s, "permits in use", s.getPolicyState().Slots.InUse, 0)
			assertEqual(s, "context released", attempt.Err() != nil, true)
		}
		time.Sleep(time.Minute)
		s.assertBreakerCounts(2, 0)
	})
}

func TestUnreadBodyReleasesPermitAtTimeoutOrCancellation(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(`timeout: 1s, concurrency: {max: 1}, breaker: {}`)
		s.open(s.newRequest("GET", "/", nil))
		s.waitForPermitsInUse(0)

		s.apply(`concurrency: {max: 1}, breaker: {}`)
		ctx, cancel := context.WithCancel(s.Context())
		s.open(s.newRequest("GET", "/", nil).WithContext(ctx))
		cancel()
		s.waitForPermitsInUse(0)
		s.assertBreakerCounts(0, 0)
	})
}

// Each caller must get one complete response to its own request, from the handler or from the guard.
func TestTimeoutRacingHandlerSendsOneResponse(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.outer = addPerRequestFields
		s.start(`timeout: 2ms, limits: {quota: 9999/m}, concurrency: {max: 99}, last_good: {}, default: {body: default}`)
		s.setHandler(func(w http.ResponseWriter, r *http.Request) {
			var n int
			_, _ = fmt.Sscan(r.Header.Get("X-Request-Id"), &n)
			for startTime := time.Now(); time.Since(startTime) < time.Duration(n)*100*time.Microsecond; time.Sleep(50 * time.Microsecond) {
				w.Header().Set("X-Owner", r.URL.Path)
			}
			if n%5 == 0 {
				w.WriteHeader(http.StatusEarlyHints)
			}
			respond([]int{200, 200, 500}[n%3], r.URL.Path)(w, r)
		})
		var callers sync.WaitGroup
		for caller := range 4 {
			callers.Go(func() {
				path := fmt.Sprint("/", caller)
				for n := range 30 {
					actual := s.fetch(s.newRequest("GET", path, nil, fmt.Sprint("X-Request-Id: ", n))).assertField("X-Stamp", fmt.Sprint(n))
					expected := path
					if strings.HasPrefix(actual.Header.Get(verdict.Header), "default") {
						expected = "default"
						actual.assertField("X-Owner")
					}
					if actual.err != nil || actual.StatusCode != http.StatusOK || actual.body != expected || len(actual.Header["Ratelimit"]) != 1 {
						s.Errorf("got %d %q with %v and error %v, expected %q", actual.StatusCode, actual.body, actual.Header, actual.err, expected)
					}
				}
			})
		}
		callers.Wait()
		s.waitForPermitsInUse(0)
	})
}

func TestStalledInboundUploadReleasesPermitAtTimeout(t *testing.T) {
	runOnSockets(t, middlewareOnly, restrictToHTTP1(func(s *fixture) {
		s.start(`timeout: 10ms, concurrency: {max: 1}`)
		s.setHandler(echo)
		conn, err := s.frontend.dial(s.Context(), "tcp", "")
		requireNoError(s.T, err)
		defer conn.Close()
		fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: site.test\r\nContent-Length: 100\r\n\r\nx")
		received, _ := io.ReadAll(conn) // until the server closes the connection
		assertEqual(s, "response is a 504", strings.HasPrefix(string(received), "HTTP/1.1 504"), true)
		s.waitForPermitsInUse(0)
	}))
}
