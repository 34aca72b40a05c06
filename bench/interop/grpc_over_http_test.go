package interop

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
)

// scriptedService returns the next code from its channel, and waits for its context if there is none.
type scriptedService struct {
	testpb.UnimplementedTestServiceServer
	codes chan codes.Code
}

func (s scriptedService) UnaryCall(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	select {
	case code := <-s.codes:
		return &testpb.SimpleResponse{Username: "alice"}, status.Error(code, "scripted")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func startH2CServer(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// grpcFixture is a grpc-go client whose calls pass httpmw and reach grpc.Server.ServeHTTP.
type grpcFixture struct {
	*testing.T
	guard   *seawall.Guard
	service scriptedService
	conn    *grpc.ClientConn
}

func newGRPCFixture(t *testing.T, policy string, viaTransport bool) grpcFixture {
	f := grpcFixture{T: t, service: scriptedService{codes: make(chan codes.Code, 1)}}
	f.guard = newGuard(t, `policies: {p: {inbound: /, outbound: /, `+policy+`}}`)
	server := grpc.NewServer()
	testpb.RegisterTestServiceServer(server, f.service)
	healthpb.RegisterHealthServer(server, health.NewServer())
	handler := httpmw.Middleware(f.guard)(server)
	if viaTransport {
		backend := startH2CServer(t, server)
		base := &http.Transport{Protocols: backend.Config.Protocols}
		t.Cleanup(base.CloseIdleConnections)
		handler = &httputil.ReverseProxy{Transport: httpmw.Transport(f.guard, base), Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: backend.Listener.Addr().String()})
		}}
	}
	var err error
	f.conn, err = grpc.NewClient(startH2CServer(t, handler).Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.conn.Close() })
	return f
}

func (f grpcFixture) assertCall(expected codes.Code) {
	f.Helper()
	reply, err := testpb.NewTestServiceClient(f.conn).UnaryCall(f.Context(), &testpb.SimpleRequest{})
	if status.Code(err) != expected || err == nil && reply.Username != "alice" {
		f.Fatalf("got %v and error %v, expected %v", reply, err, expected)
	}
}

func TestGRPCFailureInTrailersOpensBreakerAndIsNotCached(t *testing.T) {
	for name, viaTransport := range map[string]bool{"middleware": false, "transport": true} {
		t.Run(name, func(t *testing.T) {
			f := newGRPCFixture(t, `read_only: true, last_good: {shared: true}, breaker: {min_calls: 4}`, viaTransport)
			for _, code := range []codes.Code{codes.OK, codes.Unavailable, codes.Unavailable, codes.Unavailable} {
				f.service.codes <- code
				f.assertCall(code)
			}
			f.service.codes <- codes.Internal // never read, because the breaker is open
			f.assertCall(codes.OK)
		})
	}
}

func TestGRPCClientDecodesRejections(t *testing.T) {
	f := newGRPCFixture(t, `limits: {quota: 1/h}, timeout: 50ms`, false)
	f.assertCall(codes.DeadlineExceeded)
	f.assertCall(codes.ResourceExhausted)
	if _, err := healthpb.NewHealthClient(f.conn).Check(t.Context(), &healthpb.HealthCheckRequest{}); err != nil {
		t.Errorf("the health check failed: %v", err)
	}
}
