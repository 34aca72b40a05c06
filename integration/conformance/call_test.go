package conformance

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// kind is the type of operation that a call performs.
type kind uint8

const (
	read kind = iota
	idempotentWrite
	write
	stream
	healthCheck
)

const (
	// idHeader identifies the exchange to the server. A request id is not part of the caller's identity.
	idHeader = "X-Request-Id"
	// anonymous is the value of call.user that sends no credentials.
	anonymous = "-"
)

type header = map[string]string

// call is an adapter-independent request. The zero value is a read of item 1 by
// the user ann, to which the backend responds "fresh".
type call struct {
	ctx         context.Context
	kind        kind
	item, user  string
	header      header
	plan        string // the value of the key function named plan
	addr        string
	certificate string
	timeout     time.Duration // sets the deadline of the caller's context

	// backend applies to the first attempt, and laterAttempts to the others. The last one repeats.
	backend
	laterAttempts []backend
}

// backend scripts the backend for one attempt. Drivers convert status, an HTTP
// status, to a gRPC code or to a function's error.
type backend struct {
	latency        time.Duration
	ignoresContext bool // latency elapses even if the context is cancelled
	status         int
	body           string
	retryAfter     time.Duration
	panics         bool
	messageCount   int // a stream sends one message per second, then status
	onAttempt      func(ctx context.Context)
}

var (
	failure = backend{status: http.StatusServiceUnavailable}
	hang    = backend{latency: 24 * time.Hour}
)

func respondWith(body string) backend { return backend{body: body} }

// exchange is a call in progress and, once done is closed, its response.
type exchange struct {
	call
	response
	fixture   *fixture
	id        string
	cancel    context.CancelFunc
	done      chan struct{}
	startTime time.Time

	mu           sync.Mutex
	attemptTimes []time.Duration // when each attempt reached the backend, relative to startTime
	panicked     bool            // the adapter propagated the backend's panic
}

// startCall sends c, and returns when all goroutines are blocked. It does not advance the clock.
func (f *fixture) startCall(c call) *exchange {
	x := f.launchCall(c)
	synctest.Wait()
	return x
}

func (f *fixture) launchCall(c call) *exchange {
	c.ctx, c.item, c.user, c.addr = cmp.Or(c.ctx, f.Context()), cmp.Or(c.item, "1"), cmp.Or(c.user, "ann"), cmp.Or(c.addr, "192.0.2.1")
	f.lastID++
	x := &exchange{call: c, fixture: f, id: strconv.Itoa(f.lastID), done: make(chan struct{}), startTime: time.Now()}
	x.ctx, x.cancel = x.withDeadline(c.ctx)
	f.exchanges.Store(x.id, x)
	go func() {
		defer close(x.done)
		defer x.recoverPanic()
		f.send(x)
		x.duration = time.Since(x.startTime)
	}()
	return x
}

func (x *exchange) wait() *exchange {
	<-x.done
	synctest.Wait()
	x.cancel()
	return x
}

func (x *exchange) cancelAndWait() *exchange {
	x.cancel()
	return x.wait()
}

func (f *fixture) doCall(c call) *exchange { return f.launchCall(c).wait() }

func (f *fixture) repeatCall(n int, c call) {
	for range n {
		f.doCall(c)
	}
}

// countAdmitted sends c n times, and returns the number of attempts that reached the backend.
func (f *fixture) countAdmitted(n int, c call) (count int) {
	for range n {
		count += f.doCall(c).countAttempts()
	}
	return count
}

func (f *fixture) findExchange(id string) *exchange {
	x, _ := f.exchanges.Load(id)
	return x.(*exchange)
}

func (x *exchange) withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if x.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, x.startTime.Add(x.timeout))
}

// withSpan adds the caller's span to ctx, as a server's tracing middleware would.
func (x *exchange) withSpan(ctx context.Context) context.Context {
	return trace.ContextWithSpan(ctx, trace.SpanFromContext(x.ctx))
}

func (x *exchange) buildHeader() http.Header {
	h := http.Header{idHeader: {x.id}}
	if x.user != anonymous {
		h.Set("X-User", x.user)
	}
	for name, value := range x.header {
		h.Set(name, value)
	}
	return h
}

// getPeerAddr returns a different port for each call, as if each had its own connection.
func (x *exchange) getPeerAddr() netip.AddrPort {
	port, _ := strconv.Atoi(x.id)
	return netip.AddrPortFrom(netip.MustParseAddr(x.addr), uint16(1024+port))
}

func (x *exchange) buildTLSState() tls.ConnectionState {
	return tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(x.certificate)}}}
}

// getCallerID returns the result of the adapter's Caller function.
func (x *exchange) getCallerID() string {
	if x.user == anonymous {
		return ""
	}
	return x.user
}

const backendPanic = "the backend panicked"

// runBackend runs the script for the next attempt. Like a proxy, it returns status 502 if ctx is done first.
func (x *exchange) runBackend(ctx context.Context, send func(message string)) backend {
	x.mu.Lock()
	a := append([]backend{x.backend}, x.laterAttempts...)[min(len(x.attemptTimes), len(x.laterAttempts))]
	x.attemptTimes = append(x.attemptTimes, time.Since(x.startTime))
	x.mu.Unlock()

	if a.ignoresContext {
		ctx = context.WithoutCancel(ctx)
	}
	if a.onAttempt != nil {
		a.onAttempt(ctx)
	}
	for i := range a.messageCount {
		if send(strconv.Itoa(i)); !sleep(ctx, time.Second) {
			break
		}
	}
	if !sleep(ctx, a.latency) {
		a.status = http.StatusBadGateway
	}
	if a.panics && !x.fixture.is(clients) {
		panic(backendPanic)
	}
	if a.status = cmp.Or(a.status, http.StatusOK); a.status != http.StatusOK {
		a.body = backendError
	}
	a.body = cmp.Or(a.body, "fresh")
	return a
}

// panicInClient panics in a client's inner transport, since a server's panic does not reach the client.
func (x *exchange) panicInClient() {
	if x.panics {
		panic(backendPanic)
	}
}

func (x *exchange) recoverPanic() {
	if v := recover(); v != nil {
		if v != backendPanic {
			panic(v)
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		x.panicked = true
	}
}

func (x *exchange) getAttemptTimes() []time.Duration {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.attemptTimes
}

func (x *exchange) countAttempts() int { return len(x.getAttemptTimes()) }

func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
