package httpmw_test

import (
	"context"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

// layout is the position of the guard between a client and a handler.
type layout string

const (
	asMiddleware layout = "middleware"
	beforeProxy  layout = "before-proxy" // middleware around a ReverseProxy
	asTransport  layout = "transport"
	behindProxy  layout = "behind-proxy" // a ReverseProxy's transport
)

var (
	middlewareOnly = []layout{asMiddleware}
	transportOnly  = []layout{asTransport}
	bothAdapters   = []layout{asMiddleware, asTransport}
	everyLayout    = []layout{asMiddleware, beforeProxy, asTransport, behindProxy}
)

// fixture is a client, a guard and a handler, connected by real servers.
type fixture struct {
	*testing.T
	layout       layout
	http2        bool
	hasFakeClock bool // connections are then in memory

	// These are set before start.
	sections       string                                    // the rules' other top-level sections
	outer          func(http.Handler) http.Handler           // wraps Middleware
	innerTransport func(http.RoundTripper) http.RoundTripper // wraps the base of Transport
	options        []httpmw.Option
	anonymous      bool // requests have no session cookie

	guard          *seawall.Guard
	frontend       *testServer
	client         *http.Client
	handler        atomic.Pointer[http.HandlerFunc]
	activeHandlers atomic.Int32
}

// runOnSockets runs check in each layout, over HTTP/1.1 and HTTP/2 on loopback.
func runOnSockets(t *testing.T, layouts []layout, check func(*fixture)) {
	runInEachLayout(t, layouts, func(t *testing.T, s *fixture) {
		s.T = t
		check(s)
	})
}

// runWithFakeClock is like runOnSockets, for checks that depend on time.
func runWithFakeClock(t *testing.T, layouts []layout, check func(*fixture)) {
	runInEachLayout(t, layouts, func(t *testing.T, s *fixture) {
		synctest.Test(t, func(t *testing.T) {
			s.T, s.hasFakeClock = t, true
			// net/http's server sleeps for 500ms before it closes a connection with an
			// unread upload, and the fake clock stops after the last cleanup.
			t.Cleanup(func() { time.Sleep(time.Second) })
			check(s)
		})
	})
}

func runInEachLayout(t *testing.T, layouts []layout, run func(*testing.T, *fixture)) {
	for _, l := range layouts {
		t.Run(string(l)+"/HTTP1", func(t *testing.T) { run(t, &fixture{layout: l}) })
		t.Run(string(l)+"/HTTP2", func(t *testing.T) { run(t, &fixture{layout: l, http2: true}) })
	}
}

// restrictToHTTP1 limits a check to HTTP/1.1.
func restrictToHTTP1(check func(*fixture)) func(*fixture) {
	return func(s *fixture) {
		if !s.http2 {
			check(s)
		}
	}
}

// allFeatures enables every feature that could affect a healthy response.
const allFeatures = `limits: {quota: 1000/m}, concurrency: {max: 9}, breaker: {slow_after: 1m}, timeout: 1m, last_good: {}`

// start gives every request a policy with these keys, in YAML's flow style.
func (s *fixture) start(policy string) {
	s.Helper()
	s.startWithRules(s.formatRules(policy))
}

func (s *fixture) formatRules(policy string) string {
	return s.sections + "\npolicies: {site: {inbound: /, outbound: /, " + policy + "}}"
}

func (s *fixture) startWithRules(yaml string) {
	s.Helper()
	s.guard = newGuard(s.T, yaml)
	s.setHandler(respondOK("fresh"))
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.handler.Load())(w, r) })
	guarded := httpmw.Middleware(s.guard, s.options...)
	switch s.layout {
	case asMiddleware:
		handler = guarded(handler)
	case beforeProxy:
		handler = guarded(newReverseProxy(s.listen(handler).transport))
	case behindProxy:
		handler = newReverseProxy(s.guardTransport(s.listen(handler).transport))
	}
	if s.outer != nil {
		handler = s.outer(handler)
	}
	s.frontend = s.listen(handler)
	s.client = &http.Client{Transport: s.frontend.transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	if s.layout == asTransport {
		s.client.Transport = s.guardTransport(s.frontend.transport)
	}
}

func (s *fixture) guardTransport(base http.RoundTripper) http.RoundTripper {
	if s.innerTransport != nil {
		base = s.innerTransport(base)
	}
	return httpmw.Transport(s.guard, base, s.options...)
}

func parseRules(t *testing.T, yaml string) rules.Set {
	t.Helper()
	set, err := rules.Parse([]byte(yaml))
	requireNoError(t, err)
	return set
}

func newGuard(t *testing.T, yaml string) *seawall.Guard {
	t.Helper()
	g, err := seawall.New(parseRules(t, yaml), seawall.WithLogger(slog.New(slog.DiscardHandler)))
	requireNoError(t, err)
	t.Cleanup(func() { g.Close() })
	return g
}

func (s *fixture) apply(policy string) {
	s.Helper()
	requireNoError(s.T, s.guard.Apply(parseRules(s.T, s.formatRules(policy))))
}

func (s *fixture) setHandler(h http.HandlerFunc) { s.handler.Store(&h) }

func newReverseProxy(transport http.RoundTripper) http.Handler {
	return &httputil.ReverseProxy{
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "backend.test"}) },
	}
}

// testServer is one server. Its transport reaches that server whatever the URL's host.
type testServer struct {
	dial      func(ctx context.Context, network, addr string) (net.Conn, error)
	transport *http.Transport
}

func (s *fixture) listen(handler http.Handler) *testServer {
	e := new(testServer)
	var listener net.Listener
	if s.hasFakeClock {
		memory := bufconn.Listen(32 << 10)
		listener, e.dial = strictListener{memory}, func(ctx context.Context, _, _ string) (net.Conn, error) { return memory.DialContext(ctx) }
	} else {
		socket, err := net.Listen("tcp", "127.0.0.1:0")
		requireNoError(s.T, err)
		listener, e.dial = socket, func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", socket.Addr().String())
		}
	}
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!s.http2)
	protocols.SetUnencryptedHTTP2(s.http2)
	server := &http.Server{Protocols: protocols, ErrorLog: log.New(io.Discard, "", 0)}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.activeHandlers.Add(1)
		defer s.activeHandlers.Add(-1)
		handler.ServeHTTP(w, r)
	})
	go func() { _ = server.Serve(listener) }() // until Close
	e.transport = &http.Transport{DialContext: e.dial, Protocols: protocols, DisableCompression: true}
	s.Cleanup(func() {
		e.transport.CloseIdleConnections()
		server.Close()
	})
	return e
}

// strictListener's connections fail a write whose deadline has passed, as sockets
// do. bufconn's fail only one that has to wait.
type strictListener struct{ net.Listener }

func (l strictListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &strictConn{Conn: conn}, err
}

type strictConn struct {
	net.Conn
	late atomic.Bool
}

func (c *strictConn) SetWriteDeadline(t time.Time) error {
	c.late.Store(!t.IsZero() && time.Until(t) <= 0)
	return c.Conn.SetWriteDeadline(t)
}

func (c *strictConn) Write(p []byte) (int, error) {
	if c.late.Load() {
		return 0, os.ErrDeadlineExceeded
	}
	return c.Conn.Write(p)
}

// waitForHandlers waits until all handlers have returned, which may be after their responses arrive.
func (s *fixture) waitForHandlers() {
	s.Helper()
	if s.hasFakeClock {
		synctest.Wait()
		return
	}
	s.waitUntil("the handlers to return", func() bool { return s.activeHandlers.Load() == 0 })
}

func (s *fixture) waitUntil(description string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("timed out waiting for %s", description)
		}
	}
}

func (s *fixture) getPolicyState() observe.Policy {
	policies := s.guard.Snapshot().Policies
	return policies[len(policies)-1]
}

func (s *fixture) assertBreakerCounts(calls, failures int) {
	s.Helper()
	s.waitForHandlers()
	var actual observe.Breaker
	for _, b := range s.getPolicyState().Breakers {
		actual.Calls, actual.Failures, actual.Slow = actual.Calls+b.Calls, actual.Failures+b.Failures, actual.Slow+b.Slow
	}
	if actual.Calls != calls || actual.Failures != failures || actual.Slow != 0 {
		s.Errorf("counted %d calls, %d failed and %d slow, expected %d, %d and 0", actual.Calls, actual.Failures, actual.Slow, calls, failures)
	}
}

func (s *fixture) waitForPermitsInUse(inUse int) {
	s.Helper()
	s.waitUntil("the expected number of permits in use", func() bool { return s.getPolicyState().Slots.InUse == inUse })
}
