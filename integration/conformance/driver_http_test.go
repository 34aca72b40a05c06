package conformance

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/verdict"
)

var middlewareDriver = driver{
	name: "middleware", behavesLike: middleware,
	binding: `inbound: "/items/{id}"`, itemKey: "path:id", target: "/items/1",
	connect: func(f *fixture) func(*exchange) {
		return f.newInboundSender(httpmw.Middleware(f.guard, f.buildHTTPOptions()...)(http.HandlerFunc(f.serveHTTPBackend)))
	},
}

// newInboundSender starts a server for guarded, and returns the function that sends a call to it.
func (f *fixture) newInboundSender(guarded http.Handler) func(*exchange) {
	return newHTTPSender(f.startPipeServer(func(w http.ResponseWriter, req *http.Request) {
		// HTTP does not transmit the deadline, and a pipe has no address or certificate.
		x := f.findExchange(req.Header.Get(idHeader))
		defer x.recoverPanic()
		ctx, cancel := x.withDeadline(x.withSpan(req.Context()))
		defer cancel()
		req = req.WithContext(ctx)
		req.RemoteAddr = x.getPeerAddr().String()
		if x.certificate != "" {
			req.TLS = new(x.buildTLSState())
		}
		guarded.ServeHTTP(w, req)
	}))
}

var transportDriver = driver{
	name: "transport", behavesLike: transport,
	binding: `outbound: "shop.test/items/{id}"`, itemKey: "path:id", target: "/items/1",
	connect: func(f *fixture) func(*exchange) {
		base := f.startPipeServer(f.serveHTTPBackend)
		return newHTTPSender(httpmw.Transport(f.guard, roundTripper(func(req *http.Request) (*http.Response, error) {
			f.findExchange(req.Header.Get(idHeader)).panicInClient()
			return base.RoundTrip(req)
		}), f.buildHTTPOptions()...))
	},
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (f *fixture) buildHTTPOptions() []httpmw.Option {
	find := func(req *http.Request) *exchange { return f.findExchange(req.Header.Get(idHeader)) }
	opts := []httpmw.Option{httpmw.Key("plan", func(req *http.Request) string { return find(req).plan })}
	if f.hasCallerFunc {
		opts = append(opts, httpmw.Caller(func(req *http.Request) string { return find(req).getCallerID() }))
	}
	if f.classify != nil {
		opts = append(opts, httpmw.Classify(func(_ *http.Request, status int, _ error) verdict.Outcome { return f.classify(status) }))
	}
	return opts
}

func (f *fixture) serveHTTPBackend(w http.ResponseWriter, req *http.Request) {
	var streaming bool
	a := f.findExchange(req.Header.Get(idHeader)).runBackend(req.Context(), func(message string) {
		streaming = true
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "%s\n\n", message)
		w.(http.Flusher).Flush()
	})
	if streaming {
		return
	}
	if a.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(a.retryAfter.Seconds())))
	}
	w.WriteHeader(a.status)
	_ = json.NewEncoder(w).Encode(a.body) // fails if the caller has cancelled
}

func newHTTPSender(rt http.RoundTripper) func(*exchange) {
	return func(x *exchange) {
		method := cmp.Or(map[kind]string{idempotentWrite: http.MethodPut, write: http.MethodPost}[x.kind], http.MethodGet)
		path := "/items/" + x.item
		if x.kind == healthCheck {
			path = "/items/health"
		}
		req, _ := http.NewRequestWithContext(x.ctx, method, "http://shop.test"+path, nil)
		req.Header = x.buildHeader()
		resp, err := rt.RoundTrip(req)
		if err != nil {
			x.recordError(err)
			return
		}
		defer resp.Body.Close()
		x.readResponse(resp)
	}
}

func (x *exchange) readResponse(resp *http.Response) {
	seconds := func(name string) time.Duration {
		n, _ := strconv.Atoi(resp.Header.Get(name))
		return time.Duration(n) * time.Second
	}
	x.code, x.marker, x.age, x.retryDelay = resp.StatusCode, resp.Header.Get(verdict.Header), seconds("Age"), seconds("Retry-After")
	body, err := io.ReadAll(resp.Body)
	switch resp.Header.Get("Content-Type") {
	case "text/event-stream":
		x.received = strings.Fields(string(body))
	case "application/problem+json":
		var problem struct{ Detail string }
		err = cmp.Or(err, json.Unmarshal(body, &problem))
		x.text = problem.Detail
	default:
		err = cmp.Or(err, json.Unmarshal(body, &x.text))
	}
	x.err = err
}

// startPipeServer starts an http.Server, and returns an http.Transport that connects to it with net.Pipe.
func (f *fixture) startPipeServer(handler http.HandlerFunc) http.RoundTripper {
	ctx, cancel := context.WithCancel(context.Background())
	l := pipeListener{ctx, cancel, make(chan net.Conn)}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(l) }() // until Close
	base := &http.Transport{DialContext: l.dial}
	f.Cleanup(func() {
		base.CloseIdleConnections()
		server.Close()
	})
	return base
}

type pipeListener struct {
	open  context.Context
	close context.CancelFunc
	conns chan net.Conn
}

func (l pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	clientConn, serverConn := net.Pipe()
	select {
	case l.conns <- serverConn:
		return clientConn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l pipeListener) Close() error {
	l.close()
	return nil
}

func (pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }
