package grpcmw_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

var errUnavailable = status.Error(codes.Unavailable, "down")

// testGuard is a Guard whose log can be read.
type testGuard struct {
	*seawall.Guard
	mu  sync.Mutex
	log bytes.Buffer
}

func (g *testGuard) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.log.Write(p)
}

func (g *testGuard) hasLogged(text string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return strings.Contains(g.log.String(), text)
}

func (g *testGuard) getPolicy() observe.Policy {
	for _, p := range g.Snapshot().Policies {
		if p.Name == "p" {
			return p
		}
	}
	panic("no policy p")
}

func parseRules(t testing.TB, text string) rules.Set {
	t.Helper()
	set, err := rules.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func newGuard(t testing.TB, text string, opts ...seawall.Option) *testGuard {
	t.Helper()
	g := new(testGuard)
	var err error
	if g.Guard, err = seawall.New(parseRules(t, text), append(opts, seawall.WithLogger(slog.New(slog.NewTextHandler(g, nil))))...); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return g
}

// inboundRules and outboundRules return rules whose one policy, p, covers the catalog.
func inboundRules(policy string) string {
	return `policies: {p: {inbound: ["/seawall.test.Catalog/"], ` + policy + `}}`
}

func outboundRules(policy string) string {
	return `policies: {p: {outbound: ["/seawall.test.Catalog/"], ` + policy + `}}`
}

type unaryFunc func(context.Context, *pb.Query) (*pb.Item, error)

// fakeCatalog handles every unary method with one function, and every stream with another.
type fakeCatalog struct {
	pb.UnimplementedCatalogServer
	callCount atomic.Int32
	unary     atomic.Pointer[unaryFunc]
	stream    func(grpc.ServerStream) error
}

func (c *fakeCatalog) setHandler(fn unaryFunc) { c.unary.Store(&fn) }

func (c *fakeCatalog) setError(err error) {
	c.setHandler(func(context.Context, *pb.Query) (*pb.Item, error) { return nil, err })
}

func (c *fakeCatalog) Get(ctx context.Context, q *pb.Query) (*pb.Item, error) {
	c.callCount.Add(1)
	if fn := c.unary.Load(); fn != nil {
		return (*fn)(ctx, q)
	}
	return &pb.Item{Name: "real " + q.GetSku()}, nil
}

func (c *fakeCatalog) Put(ctx context.Context, q *pb.Query) (*pb.Item, error) { return c.Get(ctx, q) }
func (c *fakeCatalog) Buy(ctx context.Context, q *pb.Query) (*pb.Item, error) { return c.Get(ctx, q) }

func (c *fakeCatalog) Watch(_ *pb.Query, s pb.Catalog_WatchServer) error { return c.serveStream(s) }
func (c *fakeCatalog) Upload(s pb.Catalog_UploadServer) error            { return c.serveStream(s) }
func (c *fakeCatalog) Chat(s pb.Catalog_ChatServer) error                { return c.serveStream(s) }

func (c *fakeCatalog) serveStream(s grpc.ServerStream) error {
	c.callCount.Add(1)
	return c.stream(s)
}

// fixture is a catalog server and a client of it.
type fixture struct {
	*fakeCatalog
	client pb.CatalogClient
	conn   *grpc.ClientConn
	addr   string
	guard  *testGuard
}

// serveOnLoopback starts a catalog on a loopback socket.
func serveOnLoopback(t testing.TB, server []grpc.ServerOption, client ...grpc.DialOption) *fixture {
	t.Helper()
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return serveOn(t, lis, server, client)
}

// serveInMemory is serveOnLoopback for testing/synctest, whose fake clock a socket would block.
func serveInMemory(t testing.TB, server []grpc.ServerOption, client ...grpc.DialOption) *fixture {
	t.Helper()
	lis := bufconn.Listen(1 << 16)
	dialer := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return lis.DialContext(ctx) })
	return serveOn(t, lis, server, append(client, dialer))
}

func serveOn(t testing.TB, lis net.Listener, server []grpc.ServerOption, client []grpc.DialOption) *fixture {
	t.Helper()
	f := &fixture{fakeCatalog: new(fakeCatalog), addr: lis.Addr().String()}
	s := grpc.NewServer(append(server, grpc.WaitForHandlers(true))...)
	pb.RegisterCatalogServer(s, f.fakeCatalog)
	healthpb.RegisterHealthServer(s, health.NewServer())
	go func() { _ = s.Serve(lis) }()
	t.Cleanup(s.Stop)
	f.conn = dial(t, "passthrough:///"+f.addr, client...)
	f.client = pb.NewCatalogClient(f.conn)
	return f
}

func dial(t testing.TB, target string, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(target, append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

type serveFunc func(testing.TB, []grpc.ServerOption, ...grpc.DialOption) *fixture

// side selects the server's or the client's interceptors.
type side string

const (
	server side = "server"
	client side = "client"
)

// start guards this side of a new catalog with one policy.
func (s side) start(t testing.TB, serve serveFunc, policy string, guardOpts []seawall.Option, opts ...grpcmw.Option) (f *fixture) {
	t.Helper()
	if s == server {
		g := newGuard(t, inboundRules(policy), guardOpts...)
		f = serve(t, grpcmw.ServerOptions(g.Guard, opts...))
		f.guard = g
	} else {
		g := newGuard(t, outboundRules(policy), guardOpts...)
		f = serve(t, nil, grpcmw.DialOptions(g.Guard, opts...)...)
		f.guard = g
	}
	return f
}

// startOnLoopback is start with serveOnLoopback.
func (s side) startOnLoopback(t testing.TB, policy string, opts ...grpcmw.Option) *fixture {
	t.Helper()
	return s.start(t, serveOnLoopback, policy, nil, opts...)
}

func forEachSide(t *testing.T, test func(*testing.T, side)) {
	for _, s := range []side{server, client} {
		t.Run(string(s), func(t *testing.T) { test(t, s) })
	}
}

// callResult is everything that the caller of Get receives.
type callResult struct {
	item            *pb.Item
	err             error
	header, trailer metadata.MD
}

func (f *fixture) query(ctx context.Context, q *pb.Query, opts ...grpc.CallOption) (res callResult) {
	res.item = new(pb.Item)
	opts = append(opts, grpc.Header(&res.header), grpc.Trailer(&res.trailer))
	res.err = f.conn.Invoke(ctx, pb.Catalog_Get_FullMethodName, q, res.item, opts...)
	return res
}

func (f *fixture) get(ctx context.Context, opts ...grpc.CallOption) callResult {
	return f.query(ctx, &pb.Query{Sku: "a"}, opts...)
}

// assertReply checks the item's name, and the degradation marker, which is "" for a real reply.
func (res callResult) assertReply(t testing.TB, name, mark string) callResult {
	t.Helper()
	if got := strings.Join(res.trailer["seawall-degraded"], "|"); res.err != nil || res.item.GetName() != name || got != mark {
		t.Fatalf("got %q with marker %q and error %v; expected %q with marker %q", res.item.GetName(), got, res.err, name, mark)
	}
	return res
}

func (res callResult) assertCode(t testing.TB, code codes.Code) callResult {
	t.Helper()
	assertCode(t, res.err, code)
	return res
}

func assertCode(t testing.TB, err error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, expected %v", err, code)
	}
}

func assertValues(t testing.TB, md metadata.MD, name, expected string) {
	t.Helper()
	if got := strings.Join(md[name], "|"); got != expected {
		t.Errorf("%s is %q, expected %q", name, got, expected)
	}
}

func withMetadata(t testing.TB, pairs ...string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), pairs...)
}

func withTimeout(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func blockUntilCancelled(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}
