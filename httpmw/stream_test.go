package httpmw_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
)

const eventStream = "text/event-stream"

// sendRecords sends "x" after each interval, and then calls next unless that is nil.
func sendRecords(contentType string, count int, interval time.Duration, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType)
		flush(w)
		for range count {
			time.Sleep(interval)
			if _, err := fmt.Fprint(w, "x"); err != nil || r.Context().Err() != nil {
				return
			}
			flush(w)
		}
		if next != nil {
			next(w, r)
		}
	}
}

func TestStreamOutlivesTimeoutAndIsNotCached(t *testing.T) {
	for contentType, policy := range map[string]string{
		"application/x-ndjson": "", "Application/JSONL; charset=utf-8": "", "application/json-seq": "",
		"multipart/x-mixed-replace; boundary=a": "", "application/json;stream=watch": "", "application/json; a=b; Stream=1": "",
		"text/plain": "stream: true, ",
	} {
		runWithFakeClock(t, everyLayout, func(s *fixture) {
			s.start(policy + `timeout: 1s, idle_timeout: 500ms, breaker: {}, last_good: {}`)
			s.get(sendRecords(contentType, 30, 100*time.Millisecond, nil), "/").assertResponse(200, strings.Repeat("x", 30))
			s.assertBreakerCounts(1, 0)
			s.get(failingHandler, "/").assertNoFallback()
		})
	}
}

func TestSimilarContentTypeIsNotStream(t *testing.T) {
	for _, contentType := range []string{"application/octet-stream", "application/json; upstream=a", "text/plain; a=stream"} {
		runWithFakeClock(t, bothAdapters, func(s *fixture) {
			s.start(`timeout: 1s`)
			resp := s.get(sendRecords(contentType, 30, 110*time.Millisecond, nil), "/")
			assertEqual(s, "truncated "+contentType, resp.err != nil, true)
			time.Sleep(time.Second)
		})
	}
}

func TestDeclaredStreamHasTimeoutAndFallbackUntilItsHeader(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`stream: true, timeout: 1s, default: {body: spare}`)
		s.get(blockUntilCancelled, "/").assertMarked(200, "spare", "default; cause=timeout")
		s.get(failingHandler, "/").assertMarked(200, "spare", "default; cause=failure")
	})
}

func TestIdleTimeoutAbortsStream(t *testing.T) {
	for contentType, policy := range map[string]string{eventStream: "", "text/plain": "stream: true, "} {
		runWithFakeClock(t, everyLayout, func(s *fixture) {
			s.start(policy + `idle_timeout: 1s, breaker: {}, concurrency: {max: 1}`)
			start := time.Now()
			resp := s.get(sendRecords(contentType, 3, 900*time.Millisecond, blockUntilCancelled), "/")
			assertEqual(s, "body", resp.body, "xxx")
			assertEqual(s, "read failed", resp.err != nil, true)
			assertEqual(s, "error is ErrTimeout", errors.Is(resp.err, seawall.ErrTimeout), s.layout == asTransport)
			assertEqual(s, "duration", time.Since(start), 3700*time.Millisecond)
			s.assertBreakerCounts(1, 1)
			s.waitForPermitsInUse(0)
		})
	}
}

func TestIdleTimeoutFailsWritesOfHandlerThatIgnoresContext(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`idle_timeout: 1s`)
		resp := s.get(sendRecords(eventStream, 1, 0, func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(2 * time.Second)
			_, err := fmt.Fprint(w, "late")
			assertEqual(s, "write error", err, http.ErrHandlerTimeout)
		}), "/")
		assertEqual(s, "body", resp.body, "x")
		assertEqual(s, "read failed", resp.err != nil, true)
	})
}

func TestIdleTimeoutDryRunLeavesStreamIntact(t *testing.T) {
	runWithFakeClock(t, everyLayout, func(s *fixture) {
		s.start(`idle_timeout: 1s, enforce: 0%`)
		s.get(sendRecords(eventStream, 3, 5*time.Second, nil), "/").assertResponse(200, "xxx")
	})
}

func TestIdleTimeoutIgnoresResponsesThatAreNotStreams(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`idle_timeout: 1s`)
		s.get(sendRecords("text/plain", 3, 5*time.Second, nil), "/").assertResponse(200, "xxx")
	})
}

func TestIdleTimeoutExcludesSlowReader(t *testing.T) {
	// ReverseProxy holds a mutex during a blocked write, which can stop the fake clock.
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`idle_timeout: 1s, breaker: {}`)
		const size = 16 << 20 // more than all buffers and flow-control windows
		s.setHandler(respondOK(strings.Repeat("x", size), "Content-Type: "+eventStream))
		resp := s.open(s.newRequest(http.MethodGet, "/", nil))
		time.Sleep(time.Minute)
		byteCount, err := io.Copy(io.Discard, resp.Body)
		requireNoError(s.T, err)
		assertEqual(s, "bytes read", byteCount, size)
		s.assertBreakerCounts(1, 0)
	})
}

func TestIdleTimeoutIgnoresUpgradedConnection(t *testing.T) {
	runWithFakeClock(t, everyLayout, restrictToHTTP1(func(s *fixture) {
		s.start(`idle_timeout: 1s, breaker: {}`)
		s.setHandler(rawEcho)
		conn := s.open(s.newRequest("GET", "/", nil, "Connection: Upgrade", "Upgrade: echo")).Body.(io.ReadWriteCloser)
		time.AfterFunc(time.Minute, func() { fmt.Fprint(conn, "ping") })
		actual, err := io.ReadAll(io.LimitReader(conn, 4))
		requireNoError(s.T, err)
		assertEqual(s, "echo", string(actual), "ping")
		s.assertBreakerCounts(0, 0)
		conn.Close()
	}))
}

func TestBidirectionalGRPCStreamIsNotBlockedByCacheKey(t *testing.T) {
	for _, initial := range []string{"", "hello"} {
		runWithFakeClock(t, bothAdapters, func(s *fixture) {
			if !s.http2 {
				return
			}
			s.start(`read_only: true, last_good: {}`)
			s.setHandler(func(w http.ResponseWriter, r *http.Request) {
				respondOK("", "Content-Type: application/grpc", "Trailer: Grpc-Status")(w, r)
				flush(w)
				_, _ = io.Copy(w, r.Body) // the client checks the echo
				w.Header().Set("Grpc-Status", "0")
			})
			reader, writer := io.Pipe()
			start := time.Now()
			resp := s.open(s.newRequest(http.MethodPost, "/a.B/C", io.MultiReader(strings.NewReader(initial), reader), "Content-Type: application/grpc"))
			assertEqual(s, "delay", time.Since(start), 50*time.Millisecond)
			message := strings.Repeat("0123456789", 1000)
			fmt.Fprint(writer, message)
			writer.Close()
			echo, err := io.ReadAll(resp.Body)
			requireNoError(s.T, err)
			assertEqual(s, "echo", string(echo), initial+message)
		})
	}
}

func TestUnaryGRPCCallWithoutLengthIsCachedByMessage(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`read_only: true, last_good: {}`)
		call := func(h http.HandlerFunc, message string) response {
			s.setHandler(h)
			return s.do(s.newRequest(http.MethodPost, "/a.B/C", io.MultiReader(strings.NewReader(message)), "Content-Type: application/grpc"))
		}
		call(respondOK("good"), "a")
		call(failingHandler, "a").assertLastGood("good")
		call(failingHandler, "b").assertNoFallback()
	})
}
