package conformance

import (
	"context"
	"net"
	"strings"

	"go.opentelemetry.io/otel/metric/noop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats/opentelemetry"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/verdict"
)

var grpcStacks = []stack{
	{name: "gRPC server after deleted credentials", identifiesCaller: true, connect: func(run *isolationRun, guard *seawall.Guard) sendFunc {
		return run.connectGRPC(grpcmw.ServerOptions(guard, run.getGRPCOptions()...))
	}},
	{name: "gRPC server with a wrapped transport stream", connect: func(run *isolationRun, guard *seawall.Guard) sendFunc {
		plugin := opentelemetry.ServerOption(opentelemetry.Options{MetricsOptions: opentelemetry.MetricsOptions{MeterProvider: noop.NewMeterProvider()}})
		return run.connectGRPC(append([]grpc.ServerOption{plugin}, grpcmw.ServerOptions(guard, run.getGRPCOptions()...)...))
	}},
	{name: "gRPC connections with dial credentials", identifiesUnderShared: true, connect: func(run *isolationRun, guard *seawall.Guard) sendFunc {
		return run.connectGRPC(nil, append(grpcmw.DialOptions(guard, run.getGRPCOptions()...), grpc.WithChainUnaryInterceptor(run.mirrorCall))...)
	}},
}

func (run *isolationRun) getGRPCOptions() []grpcmw.Option {
	if run.identity == identityCaller {
		return []grpcmw.Option{grpcmw.Caller(getUser)}
	}
	return []grpcmw.Option{grpcmw.Key("user", func(ctx context.Context, _ string, _ any) string { return getUser(ctx) })}
}

type dialToken string

func (t dialToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": string(t)}, nil
}

func (dialToken) RequireTransportSecurity() bool { return false }

func moveTokenToContext(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	ctx = withUser(ctx, md.Get("authorization")[0])
	md.Delete("authorization")
	return next(metadata.NewIncomingContext(ctx, md), req)
}

// connectGRPC starts a server, and gives each user a connection with that user's dial credentials.
func (run *isolationRun) connectGRPC(serverOpts []grpc.ServerOption, dialOpts ...grpc.DialOption) sendFunc {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		run.Fatal(err)
	}
	server := grpc.NewServer(append([]grpc.ServerOption{grpc.ChainUnaryInterceptor(moveTokenToContext)}, serverOpts...)...)
	pb.RegisterCatalogServer(server, isolationCatalog{run: run, guarded: serverOpts != nil})
	go func() { _ = server.Serve(listener) }() // until Stop
	run.Cleanup(server.Stop)

	dialOpts = append(dialOpts, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
		}))
	clients := make(map[string]pb.CatalogClient)
	for _, user := range isolationUsers {
		conn, err := grpc.NewClient("passthrough:///"+isolationHost, append(dialOpts, grpc.WithPerRPCCredentials(dialToken(user)))...)
		if err != nil {
			run.Fatal(err)
		}
		run.Cleanup(func() { conn.Close() })
		clients[user] = pb.NewCatalogClient(conn)
	}
	return func(request *isolationRequest) isolationResponse {
		ctx := metadata.AppendToOutgoingContext(withUser(run.Context(), request.user), idHeader, request.id, "x-app-version", "4.2")
		var header, trailer metadata.MD
		item, _ := clients[request.user].Get(ctx, &pb.Query{Sku: request.item}, grpc.Header(&header), grpc.Trailer(&trailer))
		content := item.GetName() + strings.Join(metadata.Join(header, trailer)["owner"], "")
		return isolationResponse{content, strings.Join(trailer.Get(verdict.Header), "")}
	}
}

// mirrorCall repeats an actionOutlive call, with the same options, after it has returned.
func (run *isolationRun) mirrorCall(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := next(ctx, method, req, reply, cc, opts...)
	run.runLateWork()
	if request := run.findRequest(metadata.ValueFromOutgoingContext(ctx, idHeader)[0]); request.action == actionOutlive {
		request.lateWork <- func() { _ = next(context.WithoutCancel(ctx), method, req, new(pb.Item), cc, opts...) }
	}
	return err
}

type isolationCatalog struct {
	pb.UnimplementedCatalogServer
	run     *isolationRun
	guarded bool
}

func (c isolationCatalog) Get(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
	request := c.run.findRequest(metadata.ValueFromIncomingContext(ctx, idHeader)[0])
	content := request.formatContent(getUser(ctx))
	setOwner := func() { // fails once the call has ended
		_ = grpc.SetHeader(ctx, metadata.Pairs("owner", content))
		_ = grpc.SetTrailer(ctx, metadata.Pairs("owner", content))
	}
	setOwner()
	if request.isPublic() {
		_ = grpc.SetHeader(ctx, metadata.Pairs("cache-control", "public"))
	}
	if c.guarded {
		c.run.runLateWork()
	}
	switch {
	case request.action == actionFail:
		return nil, status.Error(codes.Unavailable, backendError)
	case request.action == actionNotFound:
		return nil, status.Error(codes.NotFound, backendError)
	case request.action == actionOutlive && c.guarded:
		request.lateWork <- setOwner
	}
	return &pb.Item{Name: content}, nil
}
