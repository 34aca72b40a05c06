//go:build !race

// The race detector makes sync.Pool drop items, so this file is not built with it.

package grpcmw_test

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

// fakeTransportStream replaces grpc-go's transport stream. Without one, a server has no
// metadata as sent to read and none to buffer, and allocates less.
type fakeTransportStream struct {
	grpc.ServerTransportStream
	ctx context.Context
}

func (s fakeTransportStream) Context() context.Context { return s.ctx }

// newAuthenticatedCall returns a guard, and a function that makes one call with three metadata entries.
func newAuthenticatedCall(t *testing.T, s side, policy string) (*testGuard, func() error) {
	req, reply := &pb.Query{Sku: "a"}, &pb.Item{Name: "real"}
	md := metadata.Pairs("authorization", "Bearer ann", "accept-language", "en", "x-request-id", "1")
	if s == client {
		g, cc, ctx := newGuard(t, outboundRules(policy)), dial(t, "stock.test:1"), metadata.NewOutgoingContext(t.Context(), md)
		intercept := grpcmw.UnaryClientInterceptor(g.Guard, grpcmw.Caller(func(context.Context) string { return "ann" }))
		return g, func() error { return intercept(ctx, pb.Catalog_Get_FullMethodName, req, reply, cc, invokeNoop) }
	}
	g := newGuard(t, inboundRules(policy))
	ctx := peer.NewContext(metadata.NewIncomingContext(t.Context(), md), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}})
	ctx = grpc.NewContextWithServerTransportStream(ctx, fakeTransportStream{ctx: ctx})
	intercept, info := grpcmw.UnaryServerInterceptor(g.Guard), &grpc.UnaryServerInfo{FullMethod: pb.Catalog_Get_FullMethodName}
	handler := func(context.Context, any) (any, error) { return reply, nil }
	return g, func() error {
		_, err := intercept(ctx, req, info, handler)
		return err
	}
}

// A server allocates 3 times for the handler's context, and 5 times for each of two copies of
// the metadata: as sent, and as it reaches the interceptor. The client identifies its
// caller, and so reads no metadata: its one allocation holds the attempt's call options.
func TestAllocationsOfCachedCall(t *testing.T) {
	maxAllocs := map[side]float64{server: 13, client: 1}
	forEachSide(t, func(t *testing.T, s side) {
		for _, cachePolicy := range []string{sharedCache, "last_good: {}"} {
			g, call := newAuthenticatedCall(t, s, limitAndBreaker+", "+cachePolicy)
			allocs := testing.AllocsPerRun(1000, func() {
				if err := call(); err != nil {
					t.Fatal(err)
				}
			})
			if allocs > maxAllocs[s] {
				t.Errorf("%s: %v allocations, expected at most %v", cachePolicy, allocs, maxAllocs[s])
			}
			if entryCount := g.Snapshot().Store.Copies; entryCount != 1 {
				t.Errorf("%s: %d cache entries, expected 1", cachePolicy, entryCount)
			}
		}
	})
}
