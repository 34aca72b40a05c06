package grpcmw_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

// emptyClientStream has no replies, and never calls OnFinish.
type emptyClientStream struct{ grpc.ClientStream }

func (emptyClientStream) SendMsg(any) error    { return nil }
func (emptyClientStream) RecvMsg(any) error    { return io.EOF }
func (emptyClientStream) Trailer() metadata.MD { return nil }

// fakeServerStream accepts any message.
type fakeServerStream struct{ grpc.ServerStream }

func (fakeServerStream) Context() context.Context { return context.Background() }
func (fakeServerStream) SendMsg(any) error        { return nil }

func TestFinishedClientStreamCannotFinishNextStream(t *testing.T) {
	g := newGuard(t, outboundRules(`concurrency: {max: 1}, breaker: {}`))
	intercept := grpcmw.StreamClientInterceptor(g.Guard)
	start := func() (stream grpc.ClientStream, finish func(error)) {
		stream, err := intercept(t.Context(), &grpc.StreamDesc{ServerStreams: true}, nil, pb.Catalog_Watch_FullMethodName,
			func(_ context.Context, _ *grpc.StreamDesc, _ *grpc.ClientConn, _ string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				finish = opts[0].(grpc.OnFinishCallOption).OnFinish
				return emptyClientStream{}, nil
			})
		assertCode(t, err, codes.OK)
		return stream, finish
	}
	first, finish := start()
	_ = first.RecvMsg(nil)
	start()

	finish(errUnavailable)
	_ = first.SendMsg(&pb.Query{})
	if err := first.RecvMsg(nil); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
	if p := g.getPolicy(); p.Slots.InUse != 1 || p.Breakers[0].Calls != 1 || p.Breakers[0].Failures != 0 {
		t.Errorf("permits %+v, breaker %+v", p.Slots, p.Breakers)
	}
}

func TestFinishedServerStreamCannotPassNextProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, inboundRules(`breaker: {consecutive: 1, open_for: 1s, probes: 1}`))
		intercept, info := grpcmw.StreamServerInterceptor(g.Guard), &grpc.StreamServerInfo{FullMethod: pb.Catalog_Watch_FullMethodName}
		var first grpc.ServerStream
		_ = intercept(nil, fakeServerStream{}, info, func(_ any, s grpc.ServerStream) error {
			first = s
			return errUnavailable
		})
		time.Sleep(2 * time.Second)
		err := intercept(nil, fakeServerStream{}, info, func(any, grpc.ServerStream) error {
			_ = first.SendMsg(&pb.Item{})
			return errUnavailable
		})
		if state := g.getPolicy().Breakers[0].State; !errors.Is(err, errUnavailable) || state != "open" {
			t.Errorf("got %v, and the breaker is %s", err, state)
		}
	})
}

func TestDegradedStreamReturnsErrorFromEveryLaterRead(t *testing.T) {
	f := client.startOnLoopback(t, `degrade: never`)
	f.stream = sendDegradedReply
	stream, _ := drainStream(openStream(t.Context(), f, "Watch"))
	if err := stream.RecvMsg(new(pb.Item)); !errors.Is(err, seawall.ErrDegraded) {
		t.Errorf("got %v", err)
	}
}
