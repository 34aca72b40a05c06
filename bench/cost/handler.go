package main

import (
	"net/http"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
)

type middleware = func(http.Handler) http.Handler

func buildHandlers(s *fixture, w workload) []implementation {
	implementations := []implementation{newHandlerImplementation("seawall", w, s.middleware(w))}
	if w.isSupportedByBaseline() {
		implementations = append(implementations, newHandlerImplementation("httprate+gobreaker", w, newBaselineMiddleware(w, s.telemetry(w))))
	}
	name := "failsafe-go"
	if w.state == rejected { // the headers are most of the cost of a rejection
		name += noHeadersSuffix
	}
	implementations = append(implementations, newHandlerImplementation(name, w, failsafeMiddleware(w, s.telemetry(w))))
	if w.state == allowed {
		implementations = append(implementations, newHandlerImplementation(bare, w, func(h http.Handler) http.Handler { return h }))
	}
	return implementations
}

// buildMatchingHandlers compares a policy matched by pattern with the same policy selected by name.
func buildMatchingHandlers(s *fixture, w workload) []implementation {
	named := w
	named.policies = 0
	return []implementation{newHandlerImplementation("seawall", w, s.middleware(w)), newHandlerImplementation("seawall with Only", w, s.middleware(named))}
}

func (s *fixture) middleware(w workload, opts ...seawall.Option) middleware {
	g := s.guard(w, w.policy(), w.httpPatterns(), func(p rules.Policy, pattern string) rules.Policy {
		p.Inbound = []string{pattern}
		return p
	}, opts...)
	if w.admin {
		s.pollAdminPage(g)
	}
	return httpmw.Middleware(g, w.httpOptions()...)
}

func (w workload) httpOptions() []httpmw.Option {
	opts := []httpmw.Option{httpmw.Key("user", func(r *http.Request) string { return r.RemoteAddr })}
	if w.policies == 0 {
		opts = append(opts, httpmw.Only(policyName))
	}
	return opts
}

// sink is a ResponseWriter with negligible cost, so that only the middleware is measured.
type sink struct {
	header http.Header
	status int
	call   int
}

func (s *sink) Header() http.Header { return s.header }

func (s *sink) WriteHeader(status int) { s.status = status }

func (s *sink) Write(p []byte) (int, error) { return len(p), nil }

// unwrapSink finds the sink beneath a stack's wrappers.
func unwrapSink(w http.ResponseWriter) *sink {
	for {
		if s, ok := w.(*sink); ok {
			return s
		}
		w = w.(interface{ Unwrap() http.ResponseWriter }).Unwrap()
	}
}

var jsonType = []string{"application/json"}

func newHandlerImplementation(name string, w workload, guard middleware) implementation {
	b, requests := newBackend(w), w.requests(true)
	handler := guard(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
		i := 0
		if w.changing || w.state == failing {
			i = unwrapSink(rw).call
		}
		body, ok := b.respond(i)
		if !ok {
			rw.WriteHeader(http.StatusInternalServerError)
			return
		}
		if w.cacheMode != noCache {
			rw.Header()["Content-Type"] = jsonType
		}
		_, _ = rw.Write(body)
	}))
	caller := func() func(int) bool {
		out := &sink{header: make(http.Header)}
		return func(i int) bool {
			clear(out.header)
			out.status, out.call = http.StatusOK, i
			handler.ServeHTTP(out, requests[w.mix.client(i)%len(requests)])
			if w.state == allowed && w.cacheMode == noCache {
				return out.status == http.StatusOK
			}
			return w.isExpectedState(i, classifyResponse(out.status, out.header))
		}
	}
	// Give the clients different call counts, so that consecutive responses have different RateLimit
	// fields.
	for call, i := caller(), 0; w.state == allowed && !w.useRedis && i < min(w.clients, 1024); i++ {
		for range i % 7 {
			call(i)
		}
	}
	b.prepare(caller())
	return implementation{name, caller}
}
