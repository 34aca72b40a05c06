package interop

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
)

type middleware = func(http.Handler) http.Handler

// The timeout makes the middleware pass a clone of the request to the handler, which could lose
// the route name.
const secondIsDegraded = `policies: {p: {inbound: ["GET /products/{id}"], timeout: 1m,
  limits: [{quota: 1/h, by: "path:id"}], degrade_on_limit: true, last_good: {shared: true}}}`

func serveProduct(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, "product ", r.PathValue("id"))
}

// routers has each way in which docs/http.md wires a router. Each wraps the
// result in tracing, and puts guard inside it.
var routers = map[string]func(tracing, guard middleware) http.Handler{
	"around ServeMux": func(tracing, guard middleware) http.Handler {
		mux := http.NewServeMux()
		mux.HandleFunc("GET /products/{id}", serveProduct)
		return tracing(guard(mux))
	},
	"on a route of ServeMux": func(tracing, guard middleware) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("GET /products/{id}", guard(http.HandlerFunc(serveProduct)))
		return tracing(mux)
	},
	"used by chi": func(tracing, guard middleware) http.Handler {
		r := chi.NewRouter()
		r.Use(tracing, guard)
		r.Route("/products", func(r chi.Router) { r.Get("/{id}", serveProduct) })
		return r
	},
	"on a route of chi": func(tracing, guard middleware) http.Handler {
		r := chi.NewRouter()
		r.Use(tracing)
		r.With(guard).Get("/products/{id}", serveProduct)
		return r
	},
}

func newSpanRecorder() (*tracetest.SpanRecorder, trace.TracerProvider) {
	recorder := tracetest.NewSpanRecorder()
	return recorder, sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
}

// assertResponse requests path from h, and checks the status, body and degradation marker.
func assertResponse(t *testing.T, h http.Handler, path, expected string) {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	if got := fmt.Sprintf("%d %s [%s]", w.Code, w.Body, w.Header().Get("Seawall-Degraded")); got != expected {
		t.Errorf("GET %s: got %q, expected %q", path, got, expected)
	}
}

func TestRouterSpansHaveRouteNameAndSeawallChildren(t *testing.T) {
	for name, buildRouter := range routers {
		t.Run(name, func(t *testing.T) {
			recorder, provider := newSpanRecorder()
			g := newGuard(t, secondIsDegraded, seawall.WithTracerProvider(provider))
			h := buildRouter(otelhttp.NewMiddleware("shop", otelhttp.WithTracerProvider(provider)), httpmw.Middleware(g))

			assertResponse(t, h, "/products/7", "200 product 7 []")
			if got, expected := getSpanNames(recorder), []string{"GET /products/{id}"}; !slices.Equal(got, expected) {
				t.Errorf("a healthy request has the spans %q, expected %q", got, expected)
			}

			recorder.Reset()
			assertResponse(t, h, "/products/7", "200 product 7 [last-good; cause=limit]")
			if strings.HasPrefix(name, "on a route") && !slices.Contains(getSpanNames(recorder), "GET /products/{id}") {
				t.Errorf("a rejected request's spans %q lack the route", getSpanNames(recorder))
			}
			assertChildSpanAndEvent(t, recorder.Ended(), trace.SpanKindServer, "seawall.block")
			assertChildSpanAndEvent(t, recorder.Ended(), trace.SpanKindServer, "seawall.degrade")

			assertResponse(t, h, "/products/8", "200 product 8 []")
		})
	}
}

func getSpanNames(recorder *tracetest.SpanRecorder) []string {
	var names []string
	for _, span := range recorder.Ended() {
		names = append(names, span.Name())
	}
	return names
}
