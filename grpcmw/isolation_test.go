package grpcmw_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"
	"weak"

	"go.opentelemetry.io/otel/metric/noop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats/opentelemetry"

	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

type userKey struct{}

func getUser(ctx context.Context) string {
	user, _ := ctx.Value(userKey{}).(string)
	return user
}

// moveTokenToContext is authentication that deletes the credential from the metadata.
func moveTokenToContext(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	ctx = context.WithValue(ctx, userKey{}, md.Get("authorization")[0])
	md.Delete("authorization")
	return next(metadata.NewIncomingContext(ctx, md), req)
}

// contextStream is a wrapper whose Context has the metadata that authentication left.
type contextStream struct {
	grpc.ServerTransportStream
	ctx context.Context
}

func (s contextStream) Context() context.Context { return s.ctx }

func wrapWithContextStream(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	return next(grpc.NewContextWithServerTransportStream(ctx, contextStream{grpc.ServerTransportStreamFromContext(ctx), ctx}), req)
}

// newOpenTelemetryPlugin enables metrics, for which the plugin wraps the transport stream.
func newOpenTelemetryPlugin() grpc.ServerOption {
	return opentelemetry.ServerOption(opentelemetry.Options{MetricsOptions: opentelemetry.MetricsOptions{MeterProvider: noop.NewMeterProvider()}})
}

func replyWithUser(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
	return &pb.Item{Name: getUser(ctx)}, nil
}

func TestWrappedTransportStreamIsolatesCallers(t *testing.T) {
	for wrapperName, wrapper := range map[string]grpc.ServerOption{
		"opentelemetry plugin":   newOpenTelemetryPlugin(),
		"wrapper with a context": grpc.ChainUnaryInterceptor(wrapWithContextStream),
	} {
		for _, policy := range []string{`last_good: {}`, sharedCache} {
			start := func(t *testing.T, opts ...grpcmw.Option) *fixture {
				g := newGuard(t, inboundRules(policy))
				f := serveOnLoopback(t, append([]grpc.ServerOption{grpc.ChainUnaryInterceptor(moveTokenToContext), wrapper}, grpcmw.ServerOptions(g.Guard, opts...)...))
				f.guard = g
				f.setHandler(replyWithUser)
				return f
			}
			// All users send the same x-api-key, which identifies the application.
			signIn := func(user string) context.Context { return withMetadata(t, "authorization", user, "x-api-key", "shop") }

			t.Run(wrapperName+"/"+policy+"/default", func(t *testing.T) {
				f := start(t)
				f.get(withMetadata(t, "authorization", "alice")).assertReply(t, "alice", "")
				f.get(signIn("alice")).assertReply(t, "alice", "")
				f.setError(errUnavailable)
				f.get(withMetadata(t, "authorization", "bob")).assertCode(t, codes.Unavailable)
				f.get(signIn("bob")).assertCode(t, codes.Unavailable)
				if !f.guard.hasLogged("Caller") {
					t.Error("the log does not name the Caller option")
				}
			})
			t.Run(wrapperName+"/"+policy+"/Caller", func(t *testing.T) {
				f := start(t, grpcmw.Caller(getUser))
				f.get(signIn("alice")).assertReply(t, "alice", "")
				f.setError(errUnavailable)
				f.get(signIn("bob")).assertCode(t, codes.Unavailable)
				f.get(signIn("alice")).assertReply(t, "alice", lastGoodMarker)
			})
		}
	}
}

func TestOpenTelemetryPluginAfterSeawallNeedsNoCaller(t *testing.T) {
	guarded := grpcmw.ServerOptions(newGuard(t, inboundRules(`last_good: {}`)).Guard)
	f := serveOnLoopback(t, slices.Concat([]grpc.ServerOption{grpc.ChainUnaryInterceptor(moveTokenToContext)}, guarded, []grpc.ServerOption{newOpenTelemetryPlugin()}))
	f.setHandler(replyWithUser)
	f.get(withMetadata(t, "authorization", "alice")).assertReply(t, "alice", "")
	f.setError(errUnavailable)
	f.get(withMetadata(t, "authorization", "alice")).assertReply(t, "alice", lastGoodMarker)
	f.get(withMetadata(t, "authorization", "bob")).assertCode(t, codes.Unavailable)
}

func TestConnectionsShareEntriesOnlyUnderPublic(t *testing.T) {
	for policy, expected := range map[string]codes.Code{sharedCache: codes.Unavailable, `last_good: {shared: true, public: true}`: codes.OK} {
		f, opts := serveOnLoopback(t, nil), grpcmw.DialOptions(newGuard(t, outboundRules(policy)).Guard)
		connect := func(user token) *fixture {
			return &fixture{conn: dial(t, f.conn.Target(), append(opts, grpc.WithPerRPCCredentials(user))...)}
		}
		alice, bob := connect("alice"), connect("bob")
		alice.get(t.Context()).assertReply(t, "real a", "")
		f.setError(errUnavailable)
		bob.get(t.Context()).assertCode(t, expected)
		alice.get(t.Context()).assertReply(t, "real a", lastGoodMarker)
	}
}

func TestClientInterceptorDoesNotRetainClosedConnection(t *testing.T) {
	f := serveOnLoopback(t, nil)
	opts := append(grpcmw.DialOptions(newGuard(t, outboundRules(sharedCache)).Guard), grpc.WithTransportCredentials(insecure.NewCredentials()))
	conn, err := grpc.NewClient(f.conn.Target(), opts...)
	if err != nil {
		t.Fatal(err)
	}
	(&fixture{conn: conn}).get(t.Context()).assertReply(t, "real a", "")
	conn.Close()

	reference := weak.Make(conn)
	for deadline := time.Now().Add(10 * time.Second); reference.Value() != nil; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatal("the closed connection is still reachable after 10s")
		}
	}
	runtime.KeepAlive(opts)
}

// An inner interceptor that hedges or mirrors a call still uses its call options after it has returned.
func TestLateInvocationCannotWriteMetadataOfNextCall(t *testing.T) {
	var invokeLate func()
	mirror := grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		err := next(ctx, method, req, reply, cc, opts...)
		if invokeLate != nil {
			invokeLate()
		}
		invokeLate = func() { _ = next(ctx, method, req, new(pb.Item), cc, opts...) }
		return err
	})
	caller := grpcmw.Caller(func(ctx context.Context) string { return metadata.ValueFromOutgoingContext(ctx, "name")[0] })
	f := serveOnLoopback(t, nil, append(grpcmw.DialOptions(newGuard(t, outboundRules(`last_good: {}`)).Guard, caller), mirror)...)
	f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
		name := metadata.ValueFromIncomingContext(ctx, "name")[0]
		return &pb.Item{Name: name}, grpc.SetHeader(ctx, metadata.Pairs("account", name))
	})
	users := []string{"alice", "bob", "carol", "dave", "erin"} // several, since sync.Pool may drop an item
	for _, user := range users {
		assertValues(t, f.get(withMetadata(t, "name", user)).assertReply(t, user, "").header, "account", user)
	}
	f.setError(errUnavailable)
	for _, user := range users {
		assertValues(t, f.get(withMetadata(t, "name", user)).assertReply(t, user, lastGoodMarker).header, "account", user)
	}
}
