package interop

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/trace"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
)

// newProxyToFailingBackend returns a proxy to a backend that succeeds once, then returns 500.
func newProxyToFailingBackend(t *testing.T) (*httputil.ReverseProxy, *httptest.Server) {
	var down atomic.Bool
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Swap(true) {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, "a kettle")
	}))
	t.Cleanup(backend.Close)
	target, err := url.Parse(backend.URL)
	if err != nil {
		t.Fatal(err)
	}
	return &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}, backend
}

func TestMiddlewareServesCacheEntryWhenProxyBackendIsDown(t *testing.T) {
	proxy, backend := newProxyToFailingBackend(t)
	h := httpmw.Middleware(newGuard(t, `policies: {p: {inbound: ["/"], last_good: {shared: true}}}`))(proxy)

	assertResponse(t, h, "/7", "200 a kettle []")
	backend.Close()
	assertResponse(t, h, "/7", "200 a kettle [last-good; cause=failure]")
	assertResponse(t, h, "/8", "502  []")
}

func TestProxyAttemptsAndEventsAreChildrenOfRequestSpan(t *testing.T) {
	recorder, provider := newSpanRecorder()
	traced := otelhttp.WithTracerProvider(provider)
	g := newGuard(t, `policies: {p: {outbound: ["/"], retry: {attempts: 3, backoff: 1ms}, last_good: {shared: true}}}`,
		seawall.WithTracerProvider(provider))
	proxy, _ := newProxyToFailingBackend(t)
	proxy.Transport = httpmw.Transport(g, otelhttp.NewTransport(nil, traced))
	h := otelhttp.NewHandler(httpmw.Middleware(g)(proxy), "proxy", traced)

	assertResponse(t, h, "/7", "200 a kettle []")
	recorder.Reset()
	assertResponse(t, h, "/7", "200 a kettle [last-good; cause=failure]")

	assertChildSpanAndEvent(t, recorder.Ended(), trace.SpanKindServer, "seawall.retry")
	assertChildSpanAndEvent(t, recorder.Ended(), trace.SpanKindServer, "seawall.degrade")
	attempts := 0
	for _, span := range recorder.Ended() {
		if span.SpanKind() == trace.SpanKindClient {
			attempts++
		}
	}
	if attempts != 3 {
		t.Errorf("%d client spans, expected one for each of 3 attempts", attempts)
	}
}

func TestTransportRejectionReachesProxyErrorHandler(t *testing.T) {
	proxy, _ := newProxyToFailingBackend(t)
	proxy.Transport = httpmw.Transport(newGuard(t, `policies: {p: {outbound: ["/"], limits: [{quota: 1/h}]}}`), nil)

	assertResponse(t, proxy, "/7", "200 a kettle []")
	assertResponse(t, proxy, "/7", "502  []")

	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		if errors.Is(err, seawall.ErrLimited) {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
	assertResponse(t, proxy, "/7", "429  []")
}
