package conformance

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/seawall-go/seawall/grpcmw"
	"github.com/seawall-go/seawall/verdict"
)

const pushback = "grpc-retry-pushback-ms"

var grpcServerDriver = driver{
	name: "grpc-server", behavesLike: grpcServer,
	binding: `inbound: /conformance.Shop/`, itemKey: "field:value", target: grpcMethods[read],
	connect: func(f *fixture) func(*exchange) {
		outer := []grpc.ServerOption{
			grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
				x := f.findIncoming(ctx)
				defer x.recoverPanic()
				err = status.Error(codes.Internal, backendPanic) // returned if next panics
				return next(x.withPeer(ctx), req)
			}),
			grpc.ChainStreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				return next(srv, streamWithContext{ss, f.findIncoming(ss.Context()).withPeer(ss.Context())})
			}),
		}
		return f.newGRPCSender(append(outer, grpcmw.ServerOptions(f.guard, f.buildGRPCOptions(f.findIncoming, f.hasCallerFunc)...)...), nil)
	},
}

var grpcClientDriver = driver{
	name: "grpc-client", behavesLike: grpcClient,
	binding: `outbound: /conformance.Shop/`, itemKey: "field:value", target: grpcMethods[read],
	connect: func(f *fixture) func(*exchange) {
		inner := grpc.WithChainUnaryInterceptor(
			func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				f.findOutgoing(ctx).panicInClient()
				return next(ctx, method, req, reply, cc, opts...)
			})
		return f.newGRPCSender(nil, append(grpcmw.DialOptions(f.guard, f.buildGRPCOptions(f.findOutgoing, !f.omitCallerFunc)...), inner))
	},
}

func (f *fixture) findIncoming(ctx context.Context) *exchange {
	return f.findExchange(metadata.ValueFromIncomingContext(ctx, idHeader)[0])
}

func (f *fixture) findOutgoing(ctx context.Context) *exchange {
	md, _ := metadata.FromOutgoingContext(ctx)
	return f.findExchange(md.Get(idHeader)[0])
}

func (x *exchange) withPeer(ctx context.Context) context.Context {
	p := &peer.Peer{Addr: net.TCPAddrFromAddrPort(x.getPeerAddr())}
	if x.certificate != "" {
		p.AuthInfo = credentials.TLSInfo{State: x.buildTLSState()}
	}
	return peer.NewContext(x.withSpan(ctx), p)
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

func (f *fixture) buildGRPCOptions(find func(context.Context) *exchange, hasCallerFunc bool) []grpcmw.Option {
	opts := []grpcmw.Option{grpcmw.Key("plan", func(ctx context.Context, _ string, _ any) string { return find(ctx).plan })}
	if hasCallerFunc {
		opts = append(opts, grpcmw.Caller(func(ctx context.Context) string { return find(ctx).getCallerID() }))
	}
	if f.classify != nil {
		opts = append(opts, grpcmw.Classify(func(_ context.Context, _ string, err error) verdict.Outcome {
			return f.classify(convertCodeToStatus(err))
		}))
	}
	return opts
}

// newGRPCSender connects a gRPC client to a gRPC server in memory.
func (f *fixture) newGRPCSender(serverOpts []grpc.ServerOption, dialOpts []grpc.DialOption) func(*exchange) {
	listener, server := bufconn.Listen(32<<10), grpc.NewServer(serverOpts...)
	f.registerShop(server)
	go func() { _ = server.Serve(listener) }() // until Stop
	conn, err := grpc.NewClient("passthrough:///shop.test", append(dialOpts,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() {
		conn.Close()
		server.Stop()
	})
	return func(x *exchange) {
		md := metadata.MD{}
		for name, values := range x.buildHeader() {
			md.Set(name, values...)
		}
		ctx := metadata.NewOutgoingContext(x.ctx, md)
		var trailer metadata.MD
		var reply text
		if x.kind == stream {
			x.readStatus(x.receiveStream(ctx, conn), nil)
			return
		}
		err := conn.Invoke(ctx, grpcMethods[x.kind], wrapperspb.String(x.item), &reply, grpc.Trailer(&trailer))
		x.text = reply.GetValue()
		x.readStatus(err, trailer)
	}
}

func (x *exchange) receiveStream(ctx context.Context, conn *grpc.ClientConn) error {
	cs, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, grpcMethods[stream])
	if err != nil {
		return err
	}
	_ = cs.SendMsg(wrapperspb.String(x.item)) // RecvMsg returns the error
	for {
		var message text
		if err := cs.RecvMsg(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		x.received = append(x.received, message.GetValue())
	}
}

func (x *exchange) readStatus(err error, trailer metadata.MD) {
	x.code, x.marker = convertCodeToStatus(err), strings.Join(trailer.Get(verdict.Header), " and ")
	_, x.age = grpcmw.Degraded(trailer)
	if err == nil {
		return
	}
	x.err, x.text = err, status.Convert(err).Message()
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			x.retryDelay = info.GetRetryDelay().AsDuration()
		}
	}
	// A server sends the delay as RetryInfo and as pushback. A retry after either must be admitted.
	if x.fixture.is(grpcServer) && x.retryDelay > 0 && x.kind != stream {
		millis, _ := strconv.Atoi(strings.Join(trailer.Get(pushback), ","))
		x.retryDelay = min(x.retryDelay, time.Duration(millis)*ms)
	}
	x.recordError(err)
}
