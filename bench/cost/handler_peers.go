package main

import (
	"bytes"
	"errors"
	"maps"
	"net"
	"net/http"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/go-chi/httprate"
	"github.com/patrickmn/go-cache"
)

// limitKey is the peers' key of the limit.
func (w workload) limitKey(r *http.Request) (string, error) {
	switch kind, name := w.by.Split(); kind {
	case "ip":
		host, _, err := net.SplitHostPort(r.RemoteAddr)
		return httprate.CanonicalizeIP(host), err
	case "header":
		return r.Header.Get(name), nil
	case "query":
		return r.URL.Query().Get(name), nil
	case "path":
		return r.PathValue(name), nil
	case "cookie":
		cookie, err := r.Cookie(name)
		if err != nil {
			return "", err
		}
		return cookie.Value, nil
	case "key":
		return r.RemoteAddr, nil
	case "host":
		return r.Host, nil
	}
	return r.Pattern, nil
}

// tee records a response's status, and its body if bufferBody is set.
type tee struct {
	http.ResponseWriter
	status     int
	bufferBody bool
	body       bytes.Buffer
}

func (t *tee) WriteHeader(status int) {
	if t.status = status; status < 500 || !t.bufferBody { // a failure may yet be replaced
		t.ResponseWriter.WriteHeader(status)
	}
}

func (t *tee) Write(p []byte) (int, error) {
	if t.bufferBody {
		t.body.Write(p)
	}
	return t.ResponseWriter.Write(p)
}

// serve runs the handler, and returns an error if it failed.
func (t *tee) serve(next http.Handler, r *http.Request) error {
	if next.ServeHTTP(t, r); t.status >= 500 {
		return errFailed
	}
	return nil
}

func (t *tee) Unwrap() http.ResponseWriter { return t.ResponseWriter }

// withLastGood runs a handler through a peer's breaker, and stores and serves cache entries.
func withLastGood(w workload, tel *telemetry, run func(*tee, *http.Request) error) http.Handler {
	entries, reject := newCache(w), newRejectionHandler(tel)
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		t := &tee{ResponseWriter: rw, status: http.StatusOK, bufferBody: entries != nil}
		err := run(t, r)
		if err == nil {
			if entries != nil {
				entries.Set(w.buildCacheKey(r), &cachedResponse{rw.Header().Clone(), t.body.Bytes()}, cache.DefaultExpiration)
			}
			tel.count(r.Context(), allowed)
			return
		}
		if errors.Is(err, ratelimiter.ErrExceeded) {
			reject(rw, r)
			return
		}
		if entries != nil {
			if v, ok := entries.Get(w.buildCacheKey(r)); ok {
				maps.Copy(rw.Header(), v.(*cachedResponse).header)
				rw.Header().Set("Age", "0")
				rw.Header().Set("X-Degraded", "last-good")
				_, _ = rw.Write(v.(*cachedResponse).body)
				tel.count(r.Context(), degraded)
				return
			}
		}
		tel.count(r.Context(), failing)
		if entries != nil || !errors.Is(err, errFailed) {
			http.Error(rw, "unavailable", http.StatusServiceUnavailable)
		}
	})
}

// wrapWithMux puts a ServeMux with as many patterns in front of a peer, if Seawall must match too.
func wrapWithMux(w workload, h http.Handler) http.Handler {
	if w.policies == 0 {
		return h
	}
	mux := http.NewServeMux()
	for _, pattern := range w.httpPatterns() {
		mux.Handle(pattern, h)
	}
	return mux
}

func newRejectionHandler(tel *telemetry) http.HandlerFunc {
	return func(rw http.ResponseWriter, r *http.Request) {
		tel.count(r.Context(), rejected)
		http.Error(rw, http.StatusText(http.StatusTooManyRequests), http.StatusTooManyRequests)
	}
}

func newBaselineMiddleware(w workload, tel *telemetry) middleware {
	limit := httprate.LimitBy(w.getLimitCount(), period, w.limitKey, httprate.WithLimitHandler(newRejectionHandler(tel)))
	breaker := newGobreaker[struct{}]()
	return func(next http.Handler) http.Handler {
		return wrapWithMux(w, limit(withLastGood(w, tel, func(t *tee, r *http.Request) error {
			_, err := breaker.Execute(func() (struct{}, error) { return struct{}{}, t.serve(next, r) })
			return err
		})))
	}
}

// failsafeMiddleware sends no rate-limit headers, because failsafe-go's limiters do not report the
// remaining quota or the reset time.
func failsafeMiddleware(w workload, tel *telemetry) middleware {
	executorFor := failsafeByKey(w, failedByError[struct{}], failsafe.With[struct{}])
	return func(next http.Handler) http.Handler {
		return wrapWithMux(w, withLastGood(w, tel, func(t *tee, r *http.Request) error {
			key, _ := w.limitKey(r)
			return executorFor(key).WithContext(r.Context()).RunWithExecution(func(e failsafe.Execution[struct{}]) error {
				if w.timeout {
					return t.serve(next, r.WithContext(e.Context()))
				}
				return t.serve(next, r)
			})
		}))
	}
}
