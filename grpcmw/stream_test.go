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
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

// openStream starts a stream of method, sends one request and closes the sending side.
func openStream(ctx context.Context, f *fixture, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	desc := &grpc.StreamDesc{ServerStreams: method != "Upload", ClientStreams: method != "Watch"}
	stream, err := f.conn.NewStream(ctx, desc, "/seawall.test.Catalog/"+method, opts...)
	if err != nil {
		return nil, err
	}
	_ = stream.SendMsg(&pb.Query{}) // RecvMsg returns any error
	return stream, stream.CloseSend()
}

// drainStream reads the result of openStream up to its final status.
func drainStream(stream grpc.ClientStream, err error) (grpc.ClientStream, error) {
	for err == nil {
		err = stream.RecvMsg(new(pb.Item))
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return stream, err
}

// forEachStreamKind runs test with a fake clock, which also fails it if a goroutine leaks.
func forEachStreamKind(t *testing.T, test func(t *testing.T, s side, method string)) {
	forEachSide(t, func(t *testing.T, s side) {
		for _, method := range []string{"Watch", "Upload", "Chat"} {
			t.Run(method, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, s, method) }) })
		}
	})
}

func TestStreamIsCountedAndReleasedOnceHoweverItEnds(t *testing.T) {
	read := func(_ *fixture, stream grpc.ClientStream, _ func()) { _, _ = drainStream(stream, nil) }
	for name, tc := range map[string]struct {
		status          error
		end             func(f *fixture, stream grpc.ClientStream, cancel func())
		calls, failures int
	}{
		"success":           {nil, read, 1, 0},
		"failure":           {errUnavailable, read, 1, 1},
		"cancelled unread":  {errUnavailable, func(_ *fixture, _ grpc.ClientStream, cancel func()) { cancel() }, 0, 0},
		"connection closed": {errUnavailable, func(f *fixture, _ grpc.ClientStream, _ func()) { f.conn.Close() }, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			forEachStreamKind(t, func(t *testing.T, s side, method string) {
				policy := `concurrency: {max: 1}, breaker: {}, timeout: 1s, read_only: true, ` + defaultFallback
				if s == client {
					policy += `, retry: {}`
				}
				f := s.start(t, serveInMemory, policy, nil)
				f.stream = func(stream grpc.ServerStream) error {
					select {
					case <-time.After(time.Minute): // a stream outlives the timeout
						_ = stream.SendMsg(&pb.Item{})
					case <-stream.Context().Done():
					}
					return tc.status
				}
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				stream, err := openStream(ctx, f, method)
				assertCode(t, err, codes.OK)
				synctest.Wait()
				_, err = drainStream(openStream(ctx, f, method))
				assertCode(t, err, codes.Unavailable)

				tc.end(f, stream, cancel)
				synctest.Wait()
				cancel()
				_, _ = drainStream(stream, nil)
				synctest.Wait()
				p := f.guard.getPolicy()
				if b := p.Breakers[0]; p.Slots.InUse != 0 || b.Calls != tc.calls || b.Failures != tc.failures || f.callCount.Load() != 1 {
					t.Errorf("%d calls made, %d permits in use, breaker %+v", f.callCount.Load(), p.Slots.InUse, b)
				}
			})
		})
	}
}

func TestStreamRejectionHasDelay(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		f := s.startOnLoopback(t, hourlyQuota)
		f.get(t.Context())
		stream, err := drainStream(openStream(t.Context(), f, "Watch"))
		assertCode(t, err, codes.ResourceExhausted)
		if getRetryDelay(err) == 0 || s == client && !errors.Is(err, seawall.ErrLimited) || s == server && len(stream.Trailer()[pushback]) != 1 {
			t.Errorf("got %v", err)
		}
	})
}

func TestStreamThatCannotStartIsCountedOnce(t *testing.T) {
	f := client.startOnLoopback(t, `concurrency: {max: 1}, breaker: {}`)
	_, err := openStream(t.Context(), f, "Chat", grpc.CallContentSubtype("no-such-codec"))
	assertCode(t, err, codes.Internal)
	if p := f.guard.getPolicy(); p.Slots.InUse != 0 || p.Breakers[0].Calls != 1 {
		t.Errorf("permits %+v, breaker %+v", p.Slots, p.Breakers)
	}
}

func TestProbeStreamPassesAtFirstReplyNotFirstRequest(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		synctest.Test(t, func(t *testing.T) {
			f := s.start(t, serveInMemory, `breaker: {consecutive: 1, open_for: 1s, probes: 1}`, nil)
			healthy := false
			f.stream = func(stream grpc.ServerStream) error {
				if healthy {
					_ = stream.SendMsg(&pb.Item{})
					<-stream.Context().Done()
				}
				return errUnavailable
			}
			for i, expected := range []string{"open", "open", "closed"} {
				healthy = i == 2
				time.Sleep(2 * time.Second)
				stream, err := openStream(t.Context(), f, "Watch")
				assertCode(t, err, codes.OK)
				_ = stream.RecvMsg(new(pb.Item))
				synctest.Wait()
				if got := f.guard.getPolicy().Breakers[0].State; got != expected {
					t.Fatalf("after stream %d the breaker is %s", i, got)
				}
			}
		})
	})
}

func TestPanicIsCountedAndReachesRecovery(t *testing.T) {
	recoverPanic := func(err *error) {
		if recover() != nil {
			*err = status.Error(codes.Internal, "recovered")
		}
	}
	g := newGuard(t, inboundRules(`concurrency: {max: 1}, breaker: {}, `+defaultFallback))
	f := serveOnLoopback(t, append([]grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
			defer recoverPanic(&err)
			return next(ctx, req)
		}),
		grpc.ChainStreamInterceptor(func(srv any, s grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
			defer recoverPanic(&err)
			return next(srv, s)
		}),
	}, grpcmw.ServerOptions(g.Guard)...))
	f.setHandler(func(context.Context, *pb.Query) (*pb.Item, error) { panic("bug") })
	f.stream = func(grpc.ServerStream) error { panic("bug") }

	f.get(t.Context()).assertCode(t, codes.Internal)
	_, err := drainStream(openStream(t.Context(), f, "Chat"))
	assertCode(t, err, codes.Internal)
	if p := g.getPolicy(); p.Slots.InUse != 0 || p.Breakers[0].Failures != 2 {
		t.Errorf("permits %+v, breaker %+v", p.Slots, p.Breakers)
	}
}

func sendDegradedReply(s grpc.ServerStream) error {
	s.SetTrailer(metadata.Pairs("seawall-degraded", lastGoodMarker, "age", "9"))
	return s.SendMsg(&pb.Item{Name: "stale"})
}

func TestDegradedClientStreamFailsUnderDegradeNever(t *testing.T) {
	f := client.startOnLoopback(t, `degrade: never`)
	f.stream = sendDegradedReply
	if _, err := drainStream(openStream(t.Context(), f, "Watch")); !errors.Is(err, seawall.ErrDegraded) {
		t.Errorf("got %v", err)
	}
	var reply pb.Item
	stream, _ := openStream(t.Context(), f, "Upload")
	if err := stream.RecvMsg(&reply); !errors.Is(err, seawall.ErrDegraded) || proto.Size(&reply) > 0 {
		t.Errorf("got %v, %v", &reply, err)
	}
}

func TestDegradedServerStreamFailsUnderDegradeNever(t *testing.T) {
	f := server.startOnLoopback(t, `degrade: never`)
	f.stream = sendDegradedReply
	_, err := drainStream(openStream(t.Context(), f, "Watch"))
	assertCode(t, err, codes.Unavailable)
}

func TestStreamMarkerPropagatesToEnclosingCall(t *testing.T) {
	frontend, backend, _ := startServiceChain(t, twoFailureBreaker)
	backend.stream = sendDegradedReply
	frontend.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
		_, err := drainStream(openStream(ctx, backend, "Watch"))
		return &pb.Item{Name: "sum"}, err
	})
	assertValues(t, frontend.get(t.Context()).assertReply(t, "sum", lastGoodMarker).trailer, "age", "9")
}

func TestMarkerOfStreamThatEndsInErrorPropagates(t *testing.T) {
	frontend, backend, _ := startServiceChain(t, twoFailureBreaker)
	backend.stream = func(s grpc.ServerStream) error {
		_ = sendDegradedReply(s)
		return status.Error(codes.NotFound, "")
	}
	frontend.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
		_, err := drainStream(openStream(ctx, backend, "Watch"))
		return &pb.Item{Name: status.Code(err).String()}, nil
	})
	frontend.get(t.Context()).assertReply(t, "NotFound", lastGoodMarker)
}

// grpc-go ends a stream inside Header if the response is trailers-only.
func TestStreamThatEndsInHeaderReleasesPermit(t *testing.T) {
	f := client.startOnLoopback(t, `concurrency: {max: 1}`)
	f.stream = func(grpc.ServerStream) error { return nil }
	stream, err := openStream(t.Context(), f, "Watch")
	assertCode(t, err, codes.OK)
	if header, err := stream.Header(); header != nil || err != nil {
		t.Fatalf("Header returned %v, %v; expected a trailers-only response", header, err)
	}
	if inUse := f.guard.getPolicy().Slots.InUse; inUse != 0 {
		t.Errorf("%d permits in use, expected 0", inUse)
	}
}
