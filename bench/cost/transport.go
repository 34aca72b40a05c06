package main

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/patrickmn/go-cache"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type transportGuard = func(base http.RoundTripper) http.RoundTripper

func buildTransports(s *fixture, w workload) []implementation {
	g := s.guard(w, w.policy(), w.httpPatterns(), func(p rules.Policy, pattern string) rules.Policy {
		p.Outbound = []string{pattern}
		return p
	})
	implementations := []implementation{newTransportImplementation("seawall", w, func(base http.RoundTripper) http.RoundTripper {
		return httpmw.Transport(g, base, w.httpOptions()...)
	})}
	if w.isSupportedByBaseline() {
		implementations = append(implementations, newTransportImplementation("ulule+gobreaker", w, newBaselineTransport(w, s.telemetry(w))))
	}
	implementations = append(implementations, newTransportImplementation("failsafe-go", w, failsafeTransport(w, s.telemetry(w))))
	if w.state == allowed {
		implementations = append(implementations, newTransportImplementation(bare, w, func(base http.RoundTripper) http.RoundTripper { return base }))
	}
	return implementations
}

// fakeResponse is a response and its body in one allocation.
type fakeResponse struct {
	http.Response
	body bytes.Reader
}

func (c *fakeResponse) Read(p []byte) (int, error) { return c.body.Read(p) }

func (c *fakeResponse) Close() error { return nil }

func newTransportImplementation(name string, w workload, guard transportGuard) implementation {
	b, requests, header := newBackend(w), w.requests(false), http.Header{"Content-Type": jsonType}
	var call int // only rows with one caller depend on it
	transport := guard(roundTripper(func(r *http.Request) (*http.Response, error) {
		body, ok := b.respond(call)
		c := &fakeResponse{Response: http.Response{StatusCode: http.StatusOK, Header: header, Request: r}}
		if !ok {
			c.StatusCode, body = http.StatusInternalServerError, nil
		}
		c.body.Reset(body)
		c.Body, c.ContentLength = c, int64(len(body))
		return &c.Response, nil
	}))
	caller := func() func(int) bool {
		buf := make([]byte, 32<<10)
		return func(i int) bool {
			if w.callers == 1 {
				call = i
			}
			resp, err := transport.RoundTrip(requests[w.mix.client(i)%len(requests)])
			if err != nil {
				return w.state == rejected && isLimited(err)
			}
			var size, n int
			for err == nil {
				n, err = resp.Body.Read(buf)
				size += n
			}
			_ = resp.Body.Close()
			got := classifyResponse(resp.StatusCode, resp.Header)
			return w.isExpectedState(i, got) && (got == failing || size == b.size(i))
		}
	}
	b.prepare(caller())
	return implementation{name, caller}
}

func isLimited(err error) bool {
	return err == errRejected || errors.Is(err, seawall.ErrLimited) || errors.Is(err, ratelimiter.ErrExceeded) //nolint:errorlint // ours is never wrapped
}

// withLastGoodResponse adds a last-good cache to a peer's transport.
func withLastGoodResponse(w workload, tel *telemetry, next roundTripper) roundTripper {
	entries := newCache(w)
	return func(r *http.Request) (*http.Response, error) {
		resp, err := next(r)
		if err == nil && resp.StatusCode < 500 {
			tel.count(r.Context(), allowed)
			if entries == nil {
				return resp, nil
			}
			body := make([]byte, resp.ContentLength)
			_, err = io.ReadFull(resp.Body, body)
			_ = resp.Body.Close()
			entries.Set(w.buildCacheKey(r), &cachedResponse{resp.Header.Clone(), body}, cache.DefaultExpiration)
			resp.Body = io.NopCloser(bytes.NewReader(body))
			return resp, err
		}
		if entries != nil {
			if v, ok := entries.Get(w.buildCacheKey(r)); ok {
				if resp != nil {
					_ = resp.Body.Close()
				}
				old := v.(*cachedResponse)
				resp = &http.Response{StatusCode: http.StatusOK, Header: old.header.Clone(), Body: io.NopCloser(bytes.NewReader(old.body)), Request: r}
				resp.Header.Set("Age", "0")
				resp.Header.Set("X-Degraded", "last-good")
				tel.count(r.Context(), degraded)
				return resp, nil
			}
		}
		tel.count(r.Context(), failing)
		if resp != nil {
			return resp, nil
		}
		return nil, err
	}
}

// transportKey returns the peers' key of the limit.
func (w workload) transportKey() func(*http.Request) string {
	return keyedBy(w, func(r *http.Request) string { return must(w.limitKey(r)) })
}

func newBaselineTransport(w workload, tel *telemetry) transportGuard {
	stack, key := newBaseline[*http.Response](w), w.transportKey()
	return func(base http.RoundTripper) http.RoundTripper {
		return withLastGoodResponse(w, tel, func(r *http.Request) (*http.Response, error) {
			return stack.run(r.Context(), key(r), func() (*http.Response, error) {
				resp, err := base.RoundTrip(r)
				if err == nil && resp.StatusCode >= 500 {
					err = errFailed
				}
				return resp, err
			})
		})
	}
}

func failsafeTransport(w workload, tel *telemetry) transportGuard {
	failed, key := func(resp *http.Response, err error) bool { return err != nil || resp.StatusCode >= 500 }, w.transportKey()
	return func(base http.RoundTripper) http.RoundTripper {
		transportFor := failsafeByKey(w, failed, func(policies ...failsafe.Policy[*http.Response]) http.RoundTripper {
			return failsafehttp.NewRoundTripper(base, policies...)
		})
		return withLastGoodResponse(w, tel, func(r *http.Request) (*http.Response, error) { return transportFor(key(r)).RoundTrip(r) })
	}
}
