package connectmw_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/connectmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

const (
	getPath  = "/seawall.test.Catalog/Get"
	buyPath  = "/seawall.test.Catalog/Buy"
	chatPath = "/seawall.test.Catalog/Chat"
)

type (
	request    = connect.Request[pb.Query]
	response   = connect.Response[pb.Item]
	unaryFunc  func(context.Context, *request) (*response, error)
	chatStream = connect.BidiStream[pb.Query, pb.Item]
)

func newUnavailableError() error {
	return connect.NewError(connect.CodeUnavailable, errors.New("down"))
}

// fixture is a catalog on an HTTP/2 server with TLS, and a Guard whose one policy covers it.
type fixture struct {
	*testing.T
	isClient bool // the side that start guards
	protocol []connect.ClientOption

	// These are set before start.
	guardOptions   []seawall.Option
	handlerOptions []connect.HandlerOption // outside the interceptor
	wrapHandler    func(http.Handler) http.Handler
	configure      func(*httptest.Server)
	chat           func(context.Context, *chatStream) error

	guard         *seawall.Guard
	server        *httptest.Server
	clientOptions []connect.ClientOption
	getClient     *connect.Client[pb.Query, pb.Item]
	unary         atomic.Pointer[unaryFunc]
	callCount     atomic.Int32

	mu  sync.Mutex
	log strings.Builder
}

func forEachProtocol(t *testing.T, test func(*fixture)) {
	for name, protocol := range map[string][]connect.ClientOption{
		"connect": nil, "connect-get": {connect.WithHTTPGet(), connect.WithProtoJSON()}, "grpc": {connect.WithGRPC()}, "grpc-web": {connect.WithGRPCWeb()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(&fixture{T: t, protocol: protocol})
		})
	}
}

func forEachClient(t *testing.T, test func(*fixture)) {
	forEachProtocol(t, func(f *fixture) {
		f.isClient = true
		test(f)
	})
}

func forEachSide(t *testing.T, test func(*fixture)) {
	t.Run("handler", func(t *testing.T) { forEachProtocol(t, test) })
	t.Run("client", func(t *testing.T) { forEachClient(t, test) })
}

func (f *fixture) start(policy string, opts ...connectmw.Option) {
	f.Helper()
	f.createGuard(policy)
	if guarded := connect.WithInterceptors(connectmw.NewInterceptor(f.guard, opts...)); f.isClient {
		f.clientOptions = append(f.clientOptions, guarded)
	} else {
		f.handlerOptions = append(f.handlerOptions, guarded)
	}
	f.startServer()
}

func (f *fixture) createGuard(policy string) {
	f.Helper()
	direction := map[bool]string{false: "inbound", true: "outbound"}[f.isClient]
	set, err := rules.Parse([]byte(`policies: {p: {` + direction + `: /seawall.test.Catalog/, ` + policy + `}}`))
	if err == nil {
		f.guard, err = seawall.New(set, append(f.guardOptions, seawall.WithLogger(slog.New(slog.NewTextHandler(f, nil))))...)
	}
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { f.guard.Close() })
}

func (f *fixture) startServer() {
	serve := func(ctx context.Context, req *request) (*response, error) {
		f.callCount.Add(1)
		if fn := f.unary.Load(); fn != nil {
			return (*fn)(ctx, req)
		}
		return connect.NewResponse(&pb.Item{Name: "real"}), nil
	}
	options, isRead := connect.WithHandlerOptions(f.handlerOptions...), connect.WithIdempotency(connect.IdempotencyNoSideEffects)
	mux := http.NewServeMux()
	mux.Handle(getPath, connect.NewUnaryHandler(getPath, serve, options, isRead))
	mux.Handle(buyPath, connect.NewUnaryHandler(buyPath, serve, options))
	mux.Handle(chatPath, connect.NewBidiStreamHandler(chatPath, f.chat, options))
	f.server = httptest.NewUnstartedServer(mux)
	f.server.EnableHTTP2, f.server.Config.ErrorLog = true, slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	if f.wrapHandler != nil {
		f.server.Config.Handler = f.wrapHandler(mux)
	}
	if f.configure != nil {
		f.configure(f.server)
	}
	f.server.StartTLS()
	f.Cleanup(f.server.Close)
	f.getClient = f.newClient(f.server.Client(), getPath)
}

func (f *fixture) newClient(httpClient *http.Client, path string, opts ...connect.ClientOption) *connect.Client[pb.Query, pb.Item] {
	if path == getPath {
		opts = append(opts, connect.WithIdempotency(connect.IdempotencyNoSideEffects))
	}
	return connect.NewClient[pb.Query, pb.Item](httpClient, f.server.URL+path,
		connect.WithClientOptions(f.protocol...), connect.WithClientOptions(f.clientOptions...), connect.WithClientOptions(opts...))
}

func (f *fixture) setHandler(fn unaryFunc) { f.unary.Store(&fn) }

func (f *fixture) setError(err error) {
	f.setHandler(func(context.Context, *request) (*response, error) { return nil, err })
}

func (f *fixture) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(p)
}

func (f *fixture) hasLogged(text string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Contains(f.log.String(), text)
}

func (f *fixture) getPolicy() observe.Policy {
	for _, p := range f.guard.Snapshot().Policies {
		if p.Name == "p" {
			return p
		}
	}
	panic("no policy p")
}

func (f *fixture) waitUntil(description string, isMet func() bool) {
	f.Helper()
	for deadline := time.Now().Add(10 * time.Second); !isMet(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("timed out waiting until %s", description)
		}
	}
}

func (f *fixture) assertBreakerCounts(calls, failures int) {
	f.Helper()
	f.waitUntil("the breaker has counted the calls", func() bool { return f.getPolicy().Breakers[0].Calls >= calls })
	if b := f.getPolicy().Breakers[0]; b.Calls != calls || b.Failures != failures {
		f.Errorf("the breaker has %d calls and %d failures, expected %d and %d", b.Calls, b.Failures, calls, failures)
	}
}

func (f *fixture) assertCode(err error, expected connect.Code) *connect.Error {
	f.Helper()
	connectErr, isConnectErr := errors.AsType[*connect.Error](err)
	if !isConnectErr || connectErr.Code() != expected {
		f.Fatalf("got error %v, expected %v", err, expected)
	}
	return connectErr
}

func (f *fixture) assertField(h http.Header, name, expected string) {
	f.Helper()
	if actual := strings.Join(h.Values(name), "|"); actual != expected {
		f.Errorf("%s is %q, expected %q", name, actual, expected)
	}
}

type callResult struct {
	f *fixture
	*response
	err error
}

// call sends a query with a header of alternating names and values.
func (f *fixture) call(client *connect.Client[pb.Query, pb.Item], header ...string) callResult {
	req := connect.NewRequest(&pb.Query{Sku: "a"})
	for i := 0; i < len(header); i += 2 {
		req.Header().Set(header[i], header[i+1])
	}
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	resp, err := client.CallUnary(ctx, req)
	return callResult{f, resp, err}
}

func (f *fixture) get(header ...string) callResult { return f.call(f.getClient, header...) }

// assertItem checks the item's name, and the degradation marker, which is "" for a real response.
func (r callResult) assertItem(name, marker string) callResult {
	r.f.Helper()
	if r.err != nil || r.Msg.GetName() != name {
		r.f.Fatalf("got %v and error %v, expected the item %q", r.response, r.err, name)
	}
	r.f.assertField(r.Trailer(), "Seawall-Degraded", marker)
	return r
}

func (r callResult) assertCode(expected connect.Code) *connect.Error {
	r.f.Helper()
	return r.f.assertCode(r.err, expected)
}

func (f *fixture) openChat(header ...string) *connect.BidiStreamForClient[pb.Query, pb.Item] {
	stream := f.newClient(f.server.Client(), chatPath).CallBidiStream(f.Context())
	for i := 0; i < len(header); i += 2 {
		stream.RequestHeader().Set(header[i], header[i+1])
	}
	f.Cleanup(func() {
		_ = stream.CloseRequest()
		_ = stream.CloseResponse()
	})
	_ = stream.Send(&pb.Query{}) // Receive returns the error
	return stream
}
