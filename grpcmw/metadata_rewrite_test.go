package grpcmw_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/seawall-go/seawall/grpcmw"
)

// newMetadataRewriter returns an interceptor that applies change to the metadata, as authentication may.
func newMetadataRewriter(change func(metadata.MD)) grpc.ServerOption {
	return grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		md, _ := metadata.FromIncomingContext(ctx)
		change(md)
		return next(metadata.NewIncomingContext(ctx, md), req)
	})
}

func TestServerCacheKeyIncludesTokenThatAuthenticationRemoves(t *testing.T) {
	for name, change := range map[string]func(metadata.MD){
		"removed":  func(md metadata.MD) { md.Delete("authorization") },
		"replaced": func(md metadata.MD) { md.Set("authorization", "service-token") },
	} {
		t.Run(name, func(t *testing.T) {
			for _, policy := range []string{`last_good: {}`, sharedCache} {
				outer := grpcmw.ServerOptions(newGuard(t, inboundRules(`timeout: 1h`)).Guard)
				f := serveOnLoopback(t, append(append(outer, newMetadataRewriter(change)), grpcmw.ServerOptions(newGuard(t, inboundRules(policy)).Guard)...))
				withToken := func(token string) context.Context { return withMetadata(t, "authorization", token, "x-app", "shop") }
				f.get(withToken("a"))
				f.setError(errUnavailable)
				f.get(withToken("a")).assertReply(t, "real a", lastGoodMarker)
				f.get(withToken("b")).assertCode(t, codes.Unavailable)
			}
		})
	}
}

func TestServerCacheKeyIncludesMetadataThatAuthenticationAdds(t *testing.T) {
	users := make(chan string, 1)
	identify := newMetadataRewriter(func(md metadata.MD) { md["X-User"] = []string{<-users} })
	f := serveOnLoopback(t, append([]grpc.ServerOption{identify}, grpcmw.ServerOptions(newGuard(t, inboundRules(sharedCache)).Guard)...))
	callAs := func(user string) callResult {
		users <- user
		return f.get(t.Context())
	}
	callAs("a")
	f.setError(errUnavailable)
	callAs("a").assertReply(t, "real a", lastGoodMarker)
	callAs("b").assertCode(t, codes.Unavailable)
}
