// Package heaptest_test measures the heap that the last-good cache uses through
// each adapter. It is a package of its own so that no other test adds to that heap.
package heaptest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
)

const (
	mebibyte     = 1 << 20
	maxHeap      = 48 * mebibyte // with max_bytes: 16MiB
	sharedPolicy = "read_only: true, last_good: {shared: true}"
)

var (
	payload = strings.Repeat("0123456789abcdef", mebibyte/16)
	errDown = errors.New("down")
)

// measureHeap collects once, which leaves the contents of each sync.Pool on the heap.
func measureHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// fixture is a guard with max_bytes: 16MiB, on a fake clock.
type fixture struct {
	*testing.T
	guard       *seawall.Guard
	initialHeap int64
}

func runWithGuard(t *testing.T, policy string, test func(*fixture), opts ...seawall.Option) {
	synctest.Test(t, func(t *testing.T) {
		set, err := rules.Parse([]byte("store: {max_bytes: 16MiB}\npolicies: {p: {inbound: /, outbound: /, " + policy + "}}"))
		if err != nil {
			t.Fatal(err)
		}
		guard, err := seawall.New(set, append(opts, seawall.WithLogger(slog.New(slog.DiscardHandler)))...)
		if err != nil {
			t.Fatal(err)
		}
		defer guard.Close()
		runtime.GC() // so that measureHeap empties the pools of earlier tests
		test(&fixture{t, guard, measureHeap()})
	})
}

func (f *fixture) assertHeapBelow(limit int64) {
	f.Helper()
	synctest.Wait()
	growth := measureHeap() - f.initialHeap
	f.Logf("heap growth: %.1f MiB", float64(growth)/mebibyte)
	if growth >= limit {
		f.Errorf("the heap grew by %d bytes, expected less than %d", growth, limit)
	}
}

// payloadVerifier counts the bytes written to it that continue payload.
type payloadVerifier struct {
	http.ResponseWriter
	count int
}

func (v *payloadVerifier) Write(p []byte) (int, error) {
	if end := v.count + len(p); end > len(payload) || payload[v.count:end] != string(p) {
		return 0, fmt.Errorf("unexpected bytes at offset %d", v.count)
	}
	v.count += len(p)
	return len(p), nil
}

func (f *fixture) assertPayload(r io.Reader) {
	var verifier payloadVerifier
	if _, err := io.Copy(&verifier, r); err != nil || verifier.count != len(payload) {
		f.Errorf("read %d bytes with error %v, expected %d", verifier.count, err, len(payload))
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (fn roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return fn(r) }

// httpAdapter guards backend. The function that it returns sends a GET, and
// copies the response body to w.
type httpAdapter func(g *seawall.Guard, backend roundTripFunc) func(target string, body io.Reader, w io.Writer)

type bodyWriter struct {
	http.ResponseWriter
	body io.Writer
}

func (w bodyWriter) Write(p []byte) (int, error) { return w.body.Write(p) }

var httpAdapters = map[string]httpAdapter{
	"middleware": func(g *seawall.Guard, backend roundTripFunc) func(string, io.Reader, io.Writer) {
		handler := httpmw.Middleware(g)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			resp, err := backend(r)
			if err != nil {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			for name, values := range resp.Header {
				w.Header()[name] = values
			}
			_, _ = io.Copy(w, resp.Body) // the client checks the body
			for name, values := range resp.Trailer {
				w.Header()[http.TrailerPrefix+name] = values
			}
		}))
		return func(target string, body io.Reader, w io.Writer) {
			handler.ServeHTTP(bodyWriter{httptest.NewRecorder(), w}, newRequest(target, body))
		}
	},
	"transport": func(g *seawall.Guard, backend roundTripFunc) func(string, io.Reader, io.Writer) {
		transport := httpmw.Transport(g, backend)
		return func(target string, body io.Reader, w io.Writer) {
			if resp, err := transport.RoundTrip(newRequest(target, body)); err == nil {
				defer resp.Body.Close()
				_, _ = io.Copy(w, resp.Body) // the caller checks w
			}
		}
	},
}

func newRequest(target string, body io.Reader) *http.Request {
	return httptest.NewRequestWithContext(context.Background(), http.MethodGet, "http://shop.test"+target, body)
}

// newResponse hides body's WriteTo, so that it is copied in chunks.
func newResponse(body io.Reader) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(struct{ io.Reader }{body})}
}

func forEachHTTPAdapter(t *testing.T, policy string, test func(*fixture, httpAdapter), opts ...seawall.Option) {
	for name, adapter := range httpAdapters {
		t.Run(name, func(t *testing.T) { runWithGuard(t, policy, func(f *fixture) { test(f, adapter) }, opts...) })
	}
}

// assertCachesLargeBodies checks that both budgets have room for a 1 MiB body.
func (f *fixture) assertCachesLargeBodies(adapter httpAdapter) {
	f.Helper()
	var err error
	send := adapter(f.guard, func(*http.Request) (*http.Response, error) { return newResponse(strings.NewReader(payload)), err })
	send("/probe", strings.NewReader(payload), io.Discard)
	err = errDown
	var verifier payloadVerifier
	send("/probe", strings.NewReader(payload), &verifier)
	if verifier.count != len(payload) {
		f.Errorf("the cached response has %d bytes, expected %d", verifier.count, len(payload))
	}
}
