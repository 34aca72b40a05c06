//go:build !race

// The race detector makes sync.Pool drop values, so this file is not built with it.

package httpmw_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/seawall-go/seawall/httpmw"
)

const nonRejectingPolicy = `limits: [{quota: 1000000/h, by: ip}], breaker: {}`

// statusRecorder is a ResponseWriter that allocates nothing.
type statusRecorder struct {
	header http.Header
	status int
}

func (w *statusRecorder) Header() http.Header         { return w.header }
func (w *statusRecorder) WriteHeader(status int)      { w.status = status }
func (w *statusRecorder) Write(p []byte) (int, error) { return len(p), nil }

// The counts are averages rounded down, so they exclude the engine's batched allocations.
func TestMiddlewareAllocations(t *testing.T) {
	page := make([]byte, 64<<10)
	for name, c := range map[string]struct {
		policy         string
		status         int
		maxAllocations float64
	}{
		"no rule":       {`inbound: [/elsewhere]`, http.StatusOK, 2},
		"allowed":       {`inbound: [/], ` + nonRejectingPolicy, http.StatusOK, 3},
		"rejected":      {`inbound: [/], limits: [{quota: 1/h, by: ip}]`, http.StatusTooManyRequests, 7},
		"shared entry":  {`inbound: [/], last_good: {shared: true}, ` + nonRejectingPolicy, http.StatusOK, 3},
		"private entry": {`inbound: [/], last_good: {}, ` + nonRejectingPolicy, http.StatusOK, 3},
		"timeout":       {`inbound: [/], timeout: 1m, ` + nonRejectingPolicy, http.StatusOK, 7},
	} {
		t.Run(name, func(t *testing.T) {
			handler := httpmw.Middleware(newGuard(t, "policies: {p: {"+c.policy+"}}"))(
				http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) }))
			r := httptest.NewRequest(http.MethodGet, "/products/1", nil)
			r.Header.Set("Authorization", "Bearer ann")
			w := &statusRecorder{header: make(http.Header)}
			allocs := testing.AllocsPerRun(2000, func() {
				clear(w.header)
				w.status = http.StatusOK
				handler.ServeHTTP(w, r)
			})
			if w.status != c.status || allocs > c.maxAllocations {
				t.Errorf("status %d with %v allocations, expected %d with at most %v", w.status, allocs, c.status, c.maxAllocations)
			}
		})
	}
}

// reusingTransport responds without allocating.
type reusingTransport struct {
	resp http.Response
	body bytes.Reader
	page []byte
}

func (s *reusingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	s.body.Reset(s.page)
	s.resp = http.Response{StatusCode: http.StatusOK, Body: s, Request: r}
	return &s.resp, nil
}

func (s *reusingTransport) Read(p []byte) (int, error) { return s.body.Read(p) }
func (s *reusingTransport) Close() error               { return nil }

func TestTransportAllocations(t *testing.T) {
	for policy, maxAllocations := range map[string]float64{
		nonRejectingPolicy: 3,
		nonRejectingPolicy + `, last_good: {shared: true}`: 3,
		nonRejectingPolicy + `, timeout: 1m, retry: {}`:    7,
	} {
		transport := httpmw.Transport(newGuard(t, "policies: {p: {outbound: [/], "+policy+"}}"), &reusingTransport{page: make([]byte, 2048)})
		r, err := http.NewRequest(http.MethodGet, "http://stock.test/products/1", nil)
		if err != nil {
			t.Fatal(err)
		}
		allocs := testing.AllocsPerRun(2000, func() {
			resp, err := transport.RoundTrip(r)
			if err != nil {
				t.Fatal(err)
			}
			_, _ = io.Copy(io.Discard, resp.Body)
			_ = resp.Body.Close()
		})
		if allocs > maxAllocations {
			t.Errorf("%s: %v allocations, expected at most %v", policy, allocs, maxAllocations)
		}
	}
}
