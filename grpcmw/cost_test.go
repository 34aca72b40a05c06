//go:build !race

package grpcmw_test

import (
	"context"
	"net"
	"runtime"
	"strconv"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

// The race detector makes sync.Pool drop items, so this file is not built with it.

const limitAndBreaker = `limits: [{quota: 1000000000/s}], breaker: {}`

// newInProcessCall returns a function that makes one guarded call on side s, with no network.
func newInProcessCall(t testing.TB, s side, policy string, opts ...grpcmw.Option) func() error {
	req, reply := &pb.Query{Sku: "a"}, &pb.Item{Name: "real"}
	if s == client {
		intercept, cc := grpcmw.UnaryClientInterceptor(newGuard(t, outboundRules(policy)).Guard, opts...), dial(t, "stock.test:1")
		ctx, defaults := t.Context(), []grpc.CallOption{grpc.StaticMethod()}
		return func() error {
			return intercept(ctx, pb.Catalog_Get_FullMethodName, req, reply, cc, invokeNoop, defaults...)
		}
	}
	intercept := grpcmw.UnaryServerInterceptor(newGuard(t, inboundRules(policy)).Guard, opts...)
	ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}})
	ctx = metadata.NewIncomingContext(ctx, metadata.Pairs(":authority", "stock.test"))
	info := &grpc.UnaryServerInfo{FullMethod: pb.Catalog_Get_FullMethodName}
	handler := func(context.Context, any) (any, error) { return reply, nil }
	return func() error {
		_, err := intercept(ctx, req, info, handler)
		return err
	}
}

// A server allocates the handler's context, which carries degradation markers.
// A client allocates the attempt's call options, which may outlive the call.
func TestAllocationsOfLimitAndBreaker(t *testing.T) {
	expected := map[side]float64{server: 1, client: 1}
	forEachSide(t, func(t *testing.T, s side) {
		for _, call := range []func() error{newInProcessCall(t, s, limitAndBreaker), newInProcessCall(t, s, limitAndBreaker, grpcmw.Only("p"))} {
			if allocs := testing.AllocsPerRun(1000, func() {
				if err := call(); err != nil {
					t.Fatal(err)
				}
			}); allocs != expected[s] {
				t.Errorf("%v allocations", allocs)
			}
		}
	})
}

func TestAllocationsOfStream(t *testing.T) {
	serve := grpcmw.StreamServerInterceptor(newGuard(t, inboundRules(limitAndBreaker)).Guard, grpcmw.Only("p"))
	info := &grpc.StreamServerInfo{FullMethod: pb.Catalog_Watch_FullMethodName}
	var accepted grpc.ServerStream = fakeServerStream{}
	if allocs := testing.AllocsPerRun(1000, func() {
		_ = serve(nil, accepted, info, func(_ any, s grpc.ServerStream) error { return s.SendMsg(nil) })
	}); allocs > 2 {
		t.Errorf("%v allocations on a server", allocs)
	}

	call := grpcmw.StreamClientInterceptor(newGuard(t, outboundRules(limitAndBreaker)).Guard)
	desc, defaults := &grpc.StreamDesc{ServerStreams: true}, []grpc.CallOption{grpc.StaticMethod()}
	var opened grpc.ClientStream = emptyClientStream{}
	streamer := func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
		return opened, nil
	}
	if allocs := testing.AllocsPerRun(1000, func() {
		stream, _ := call(t.Context(), desc, nil, info.FullMethod, streamer, defaults...)
		_ = stream.RecvMsg(nil)
	}); allocs > 3 {
		t.Errorf("%v allocations on a client", allocs)
	}
}

func TestUnknownMethodsUseBoundedMemory(t *testing.T) {
	intercept := grpcmw.UnaryClientInterceptor(newGuard(t, outboundRules(limitAndBreaker)).Guard)
	measureHeapAfter := func(from, to int) int64 {
		for i := from; i < to; i++ {
			_ = intercept(t.Context(), "/seawall.test.Catalog/M"+strconv.Itoa(i), nil, nil, nil, invokeNoop)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := measureHeapAfter(0, 10_000)
	if growth := measureHeapAfter(10_000, 110_000) - before; growth > 2<<20 {
		t.Errorf("the heap grew by %d bytes", growth)
	}
	runtime.KeepAlive(intercept)
}

func BenchmarkUnary(b *testing.B) {
	for _, s := range []side{server, client} {
		for name, policy := range map[string]string{"plain": limitAndBreaker, "cached": limitAndBreaker + ", " + sharedCache} {
			b.Run(string(s)+"/"+name, func(b *testing.B) {
				call := newInProcessCall(b, s, policy, grpcmw.Only("p"))
				b.ReportAllocs()
				for b.Loop() {
					_ = call()
				}
			})
		}
	}
}
