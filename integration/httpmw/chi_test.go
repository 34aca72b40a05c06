package httpmw_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/seawall-go/seawall/httpmw"
)

const lastGoodMarker = "last-good; cause=failure"

// switchableHandler delegates to the handler that was last passed to set.
type switchableHandler struct {
	current atomic.Pointer[http.HandlerFunc]
}

func (h *switchableHandler) set(handler http.HandlerFunc) { h.current.Store(&handler) }

func (h *switchableHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(*h.current.Load())(w, r)
}

func respondGood(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	fmt.Fprint(w, "good")
}

func respondWithFailure(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusInternalServerError)
	fmt.Fprint(w, "outage")
}

func blockUntilCancelled(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func (f *fixture) newRouter(handler http.Handler) http.Handler {
	router := chi.NewRouter()
	router.Use(httpmw.Middleware(f.guard))
	router.Handle("/*", handler)
	return router
}

// chi returns its route context to a pool when ServeHTTP returns, so the middleware must not return before the handler.
func TestURLParamIsValidAfterTimeoutResponse(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, http2 bool) {
		f := newFixture(t, `timeout: 10ms, concurrency: {max: 9}`)
		f.http2 = http2
		release := make(chan struct{})
		transport := f.startServer(f.newRouter(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			<-release
			assertEqual(f, "context error", r.Context().Err(), context.DeadlineExceeded)
			assertEqual(f, "URL parameter", "/"+chi.URLParam(r, "*"), r.URL.Path)
			_, err := fmt.Fprint(w, "late")
			assertEqual(f, "error of a late write", err, http.ErrHandlerTimeout)
		})))
		defer f.waitForPermitsInUse(0)
		defer close(release)
		for _, path := range []string{"/first", "/second"} {
			resp, err := (&http.Client{Transport: transport}).Get("http://site.test" + path)
			requireNoError(t, err)
			t.Cleanup(func() { resp.Body.Close() })
			assertEqual(f, "status", resp.StatusCode, http.StatusGatewayTimeout)
		}
		f.waitForPermitsInUse(2)
	})
}

func TestFallbackDecodesWithCompress(t *testing.T) {
	compress := middleware.Compress(1)
	for name, c := range map[string]struct {
		connect func(*fixture, http.Handler) http.RoundTripper
		isOuter bool
	}{
		"inside the middleware": {connect: func(f *fixture, h http.Handler) http.RoundTripper {
			return f.startServer(httpmw.Middleware(f.guard)(compress(h)))
		}},
		"behind the transport": {connect: func(f *fixture, h http.Handler) http.RoundTripper {
			return httpmw.Transport(f.guard, f.startServer(compress(h)))
		}},
		"outside the middleware": {isOuter: true, connect: func(f *fixture, h http.Handler) http.RoundTripper {
			return f.startServer(compress(httpmw.Middleware(f.guard)(h)))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachProtocol(t, func(t *testing.T, http2 bool) {
				policyKeys := `last_good: {shared: true}`
				if c.isOuter {
					policyKeys += `, timeout: 1m`
				}
				runWithFakeClock(t, policyKeys, func(f *fixture) {
					f.http2 = http2
					handler := new(switchableHandler)
					transport := c.connect(f, handler)
					f.assertEntriesDecode(transport, handler)

					requireNoError(f.T, f.guard.Apply(parseRules(f.T, `default: {body: default}`)))
					f.sendGet(transport, "/", "gzip").assertResponse(200, "default", "default; cause=failure")
					if c.isOuter {
						requireNoError(f.T, f.guard.Apply(parseRules(f.T, `timeout: 5ms, default: {body: default}`)))
						handler.set(blockUntilCancelled)
						f.sendGet(transport, "/", "gzip").assertResponse(200, "default", "default; cause=timeout")
					}
				})
			})
		})
	}
}

// assertEntriesDecode stores an entry in one encoding, and requests it in both. It leaves handler failing.
func (f *fixture) assertEntriesDecode(transport http.RoundTripper, handler *switchableHandler) {
	for stored, other := range map[string]string{"gzip": "identity", "identity": "gzip"} {
		handler.set(respondGood)
		f.sendGet(transport, "/"+stored, stored).assertResponse(200, "good", "")
		handler.set(respondWithFailure)
		f.sendGet(transport, "/"+stored, stored).assertResponse(200, "good", lastGoodMarker)
		if actual := f.sendGet(transport, "/"+stored, other); actual.StatusCode == http.StatusOK {
			actual.assertResponse(200, "good", lastGoodMarker)
		} else {
			actual.assertResponse(500, "outage", "")
		}
	}
}

func TestOuterCompressDoesNotDelayTimeoutResponse(t *testing.T) {
	runWithFakeClock(t, `timeout: 1s, default: {body: '{}'}`, func(f *fixture) {
		slow := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Hour) })
		transport := f.startServer(middleware.Compress(1)(httpmw.Middleware(f.guard)(slow)))
		start := time.Now()
		resp := f.sendGet(transport, "/", "gzip")
		resp.assertResponse(200, "{}", "default; cause=timeout")
		assertEqual(f, "is compressed", resp.Header.Get("Content-Encoding") == "gzip", false)
		assertEqual(f, "duration", time.Since(start), time.Second)
		time.Sleep(time.Hour)
	})
}

func TestInnerTimeoutMidBodyIsFailureAndPreservesEntry(t *testing.T) {
	truncated := middleware.Timeout(time.Second)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusOK)
		fmt.Fprint(w, "half")
		blockUntilCancelled(w, r)
	}))
	runForEachProtocol(t, func(t *testing.T, http2 bool) {
		for _, policyKeys := range []string{`breaker: {}, last_good: {}`, allFeatures} {
			for _, usesRouter := range []bool{false, true} {
				runWithFakeClock(t, policyKeys, func(f *fixture) {
					f.http2 = http2
					handler := new(switchableHandler)
					guarded := httpmw.Middleware(f.guard)(handler)
					if usesRouter {
						guarded = f.newRouter(handler)
					}
					transport := f.startServer(guarded)
					handler.set(respondGood)
					f.sendGet(transport, "/", "identity")
					handler.set(truncated.ServeHTTP)
					f.sendGet(transport, "/", "identity").assertResponse(200, "half", "")
					f.assertBreakerCounts(2, 1)
					handler.set(respondWithFailure)
					f.sendGet(transport, "/", "identity").assertResponse(200, "good", lastGoodMarker)
				})
			}
		}
	})
}

func TestStreamEndedByInnerTimeoutIsSuccess(t *testing.T) {
	events := middleware.Timeout(time.Minute)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.WriteHeader(http.StatusOK)
		fmt.Fprint(w, "data: 1\n\n")
		blockUntilCancelled(w, r)
	}))
	runForEachProtocol(t, func(t *testing.T, http2 bool) {
		runWithFakeClock(t, `breaker: {}`, func(f *fixture) {
			f.http2 = http2
			f.sendGet(f.startServer(httpmw.Middleware(f.guard)(events)), "/", "identity").assertResponse(200, "data: 1\n\n", "")
			f.assertBreakerCounts(1, 0)
		})
	})
}

func TestOuterMiddlewareReadsPatternAndStatus(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /items/{id}", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "made")
	})
	r := httptest.NewRequest(http.MethodGet, "/items/1", nil)
	w := middleware.NewWrapResponseWriter(httptest.NewRecorder(), 1)
	httpmw.Middleware(newFixture(t, allFeatures).guard)(mux).ServeHTTP(w, r)
	if r.Pattern != "GET /items/{id}" || w.Status() != 201 || w.BytesWritten() != 4 {
		t.Errorf("got pattern %q, status %d and %d bytes", r.Pattern, w.Status(), w.BytesWritten())
	}
}
