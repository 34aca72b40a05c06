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

	pb "github.com/seawall-go/seawall/internal/testservice"
)

func assertElapsed(t *testing.T, start time.Time, expected time.Duration) {
	t.Helper()
	if elapsed := time.Since(start); elapsed != expected {
		t.Errorf("the call took %v, expected %v", elapsed, expected)
	}
}

func assertBreakerCounts(t *testing.T, g *testGuard, calls, failures int) {
	t.Helper()
	if b := g.getPolicy().Breakers[0]; b.Calls != calls || b.Failures != failures {
		t.Errorf("the breaker has %d calls and %d failures, expected %d and %d", b.Calls, b.Failures, calls, failures)
	}
}

func replyAfterOneMinute(context.Context, *pb.Query) (*pb.Item, error) {
	time.Sleep(time.Minute)
	return &pb.Item{Name: "late"}, nil
}

func TestReadIsAnsweredAtTimeoutAndKeepsPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := server.start(t, serveInMemory, `timeout: 1s, concurrency: {max: 1}, default: {body: '{"name":"default"}'}`, nil)
		f.setHandler(replyAfterOneMinute)
		start := time.Now()
		f.get(t.Context()).assertReply(t, "default", "default; cause=timeout")
		assertElapsed(t, start, time.Second)
		f.unary.Store(nil)
		f.get(t.Context()).assertReply(t, "default", "default; cause=overload")
		time.Sleep(time.Minute)
		f.get(t.Context()).assertReply(t, "real a", "")
	})
}

func TestWriteIsAnsweredAtTimeoutOnlyUnderReadOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		write, read := server.start(t, serveInMemory, `timeout: 1s`, nil), server.start(t, serveInMemory, `timeout: 1s, read_only: true`, nil)
		write.setHandler(replyAfterOneMinute)
		read.setHandler(replyAfterOneMinute)
		start := time.Now()
		_, err := read.client.Buy(t.Context(), &pb.Query{})
		assertCode(t, err, codes.DeadlineExceeded)
		assertElapsed(t, start, time.Second)
		if item, err := write.client.Buy(t.Context(), &pb.Query{}); item.GetName() != "late" {
			t.Errorf("got %v and error %v, expected the late reply", item, err)
		}
	})
}

func TestPanicAfterTimeoutIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := server.start(t, serveInMemory, `timeout: 1s, concurrency: {max: 1}`, nil)
		f.setHandler(func(context.Context, *pb.Query) (*pb.Item, error) {
			time.Sleep(2 * time.Second)
			panic("late panic")
		})
		f.get(t.Context()).assertCode(t, codes.DeadlineExceeded)
		time.Sleep(time.Minute)
		if !f.guard.hasLogged("late panic") || !f.guard.hasLogged("timeout_test.go") {
			t.Error("the panic and its stack were not logged")
		}
		f.unary.Store(nil)
		f.get(t.Context()).assertReply(t, "real a", "")
	})
}

func TestIdleTimeoutEndsSilentStreamAsFailure(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		synctest.Test(t, func(t *testing.T) {
			f := s.start(t, serveInMemory, `idle_timeout: 2s, breaker: {}`, nil)
			f.stream = func(stream grpc.ServerStream) error {
				for range 5 {
					time.Sleep(time.Second)
					_ = stream.SendMsg(&pb.Item{})
				}
				<-stream.Context().Done()
				return nil
			}
			start := time.Now()
			stream, err := f.client.Watch(t.Context(), &pb.Query{})
			for err == nil {
				_, err = stream.Recv()
			}
			assertCode(t, err, codes.DeadlineExceeded)
			assertElapsed(t, start, 7*time.Second)
			assertBreakerCounts(t, f.guard, 1, 1)
		})
	})
}

func TestIdleTimeoutExcludesWaitForCaller(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		synctest.Test(t, func(t *testing.T) {
			f := s.start(t, serveInMemory, `idle_timeout: 2s, breaker: {}`, nil)
			f.stream = func(stream grpc.ServerStream) error {
				for !errors.Is(stream.RecvMsg(new(pb.Query)), io.EOF) && stream.Context().Err() == nil {
				}
				return stream.SendMsg(&pb.Item{})
			}
			stream, err := f.client.Upload(t.Context())
			assertCode(t, err, codes.OK)
			for range 3 {
				time.Sleep(time.Minute)
				assertCode(t, stream.Send(&pb.Query{}), codes.OK)
			}
			_, err = stream.CloseAndRecv()
			assertCode(t, err, codes.OK)
			assertBreakerCounts(t, f.guard, 1, 0)
		})
	})
}
