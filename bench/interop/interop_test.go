package interop

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	"github.com/seawall-go/seawall/rules"
)

// allProtectionsRules enables every protection on the client and the server. The only fallback is
// last_good: a default would replace the errors that some cases expect.
const allProtectionsRules = `
edge:
  deny: [192.0.2.0/24]
  trusted_proxies: [10.0.0.0/8]
  limits: [{quota: 10000/m, by: ip}]
  concurrency: {adaptive: true}
features: {testing: {enabled: true}}
policies:
  server:
    inbound: ["/"]
    read_only: true
    feature: testing
    limits: [{rate: 1000/s, by: route}, {quota: 10000/m, sliding: true, by: "field:response_size"}]
    concurrency: {max: 16, queue: 16}
    breaker: {}
    timeout: 1m
    last_good: {shared: true}
  client:
    outbound: ["/"]
    read_only: true
    feature: testing
    limits: [{rate: 1000/s, wait: 1s}]
    concurrency: {max: 16, queue: 16}
    breaker: {}
    timeout: 1m
    retry: {backoff: 1ms}
    last_good: {shared: true}
`

func newGuard(t *testing.T, text string, opts ...seawall.Option) *seawall.Guard {
	t.Helper()
	set, err := rules.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	g, err := seawall.New(set, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return g
}

// startTestService serves grpc-go's test service on a loopback socket.
func startTestService(t *testing.T, serverOpts []grpc.ServerOption, dialOpts []grpc.DialOption) (*grpc.Server, *grpc.ClientConn) {
	t.Helper()
	lis, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(serverOpts...)
	testpb.RegisterTestServiceServer(server, interop.NewTestServer())
	go func() { _ = server.Serve(lis) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///"+lis.Addr().String(),
		append(dialOpts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return server, conn
}

// A case that fails ends the process, with its reason, through grpclog.Fatal.
func TestInteropCasesPassThroughAllFourInterceptors(t *testing.T) {
	g := newGuard(t, allProtectionsRules)
	server, conn := startTestService(t, grpcmw.ServerOptions(g), grpcmw.DialOptions(g))
	client := testpb.NewTestServiceClient(conn)

	type testCase = func(context.Context, testpb.TestServiceClient, ...grpc.CallOption)
	for name, run := range map[string]testCase{
		"empty_unary":                 interop.DoEmptyUnaryCall,
		"large_unary":                 interop.DoLargeUnaryCall,
		"client_streaming":            interop.DoClientStreaming,
		"server_streaming":            interop.DoServerStreaming,
		"ping_pong":                   interop.DoPingPong,
		"empty_stream":                interop.DoEmptyStream,
		"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
		"cancel_after_begin":          interop.DoCancelAfterBegin,
		"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
		"custom_metadata":             interop.DoCustomMetadata,
		"status_code_and_message":     interop.DoStatusCodeAndMessage,
		"special_status_message":      interop.DoSpecialStatusMessage,
		"unimplemented_method": func(ctx context.Context, _ testpb.TestServiceClient, _ ...grpc.CallOption) {
			interop.DoUnimplementedMethod(ctx, conn)
		},
		"unimplemented_service": func(ctx context.Context, _ testpb.TestServiceClient, _ ...grpc.CallOption) {
			interop.DoUnimplementedService(ctx, testpb.NewUnimplementedServiceClient(conn))
		},
	} {
		t.Run(name, func(t *testing.T) { run(t.Context(), client) })
	}

	server.GracefulStop()
	// grpc-go ends a cancelled client stream on a goroutine of its own.
	for deadline := time.Now().Add(10 * time.Second); countPermitsInUse(g) > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d concurrency permits are still in use", countPermitsInUse(g))
		}
	}
	for _, p := range g.Snapshot().Policies {
		if p.Name != rules.EdgeName && (p.Traffic.Passed == 0 || p.Traffic.Blocked+p.Traffic.Degraded > 0) {
			t.Errorf("policy %s saw %+v", p.Name, p.Traffic)
		}
	}
}

func countPermitsInUse(g *seawall.Guard) (n int) {
	for _, p := range g.Snapshot().Policies {
		if p.Slots != nil {
			n += p.Slots.InUse
		}
	}
	return n
}
