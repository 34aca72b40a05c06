package connectmw_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"connectrpc.com/connect"

	pb "github.com/seawall-go/seawall/internal/testservice"
)

func echoMessages(_ context.Context, stream *chatStream) error {
	for {
		query, err := stream.Receive()
		if err == nil {
			err = stream.Send(&pb.Item{Name: query.GetSku()})
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// receiveAll returns the number of messages, and the final error, which is nil for a success.
func receiveAll(stream *connect.BidiStreamForClient[pb.Query, pb.Item]) (messageCount int, _ error) {
	for ; ; messageCount++ {
		if _, err := stream.Receive(); errors.Is(err, io.EOF) {
			return messageCount, nil
		} else if err != nil {
			return messageCount, err
		}
	}
}

func TestStreamIsLimitedByItsHeader(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		f.chat = echoMessages
		f.start(`limits: {quota: 1/m, by: "header:x-user"}`)
		for _, user := range []string{"ann", "bob"} {
			if _, err := f.openChat("X-User", user).Receive(); err != nil {
				f.Fatal(err)
			}
		}
		rejected := f.openChat("X-User", "ann")
		_, err := rejected.Receive()
		_ = f.assertCode(err, connect.CodeResourceExhausted)
		f.assertField(rejected.ResponseTrailer(), "Seawall-Degraded", "")
	})
}

func TestClosedStreamReleasesPermit(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		f.chat = echoMessages
		f.start(`concurrency: {max: 1}`)
		stream := f.openChat()
		if _, err := stream.Receive(); err != nil {
			f.Fatal(err)
		}
		_ = f.get().assertCode(connect.CodeUnavailable)
		if err := errors.Join(stream.CloseRequest(), stream.CloseResponse()); err != nil {
			f.Fatal(err)
		}
		f.waitUntil("the permit is released", func() bool { return f.getPolicy().Slots.InUse == 0 })
	})
}

func TestIdleTimeoutEndsSilentStreamAsFailure(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		f.chat = func(ctx context.Context, stream *chatStream) error {
			for range 8 { // together longer than idle_timeout
				if err := stream.Send(&pb.Item{}); err != nil {
					return err
				}
				time.Sleep(100 * time.Millisecond)
			}
			<-ctx.Done()
			return nil
		}
		f.start(`idle_timeout: 600ms, breaker: {}`)
		f.get().assertItem("real", "") // so that the TLS handshake is not idle time
		messageCount, err := receiveAll(f.openChat())
		if _ = f.assertCode(err, connect.CodeDeadlineExceeded); messageCount != 8 {
			f.Errorf("got %d messages, expected 8", messageCount)
		}
		f.assertBreakerCounts(2, 1)
	})
}

func TestIdleTimeoutExcludesWaitForCaller(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		f.chat = echoMessages
		f.start(`idle_timeout: 400ms, breaker: {}`)
		stream := f.openChat()
		time.Sleep(600 * time.Millisecond)
		if err := errors.Join(stream.Send(&pb.Query{}), stream.CloseRequest()); err != nil {
			f.Fatal(err)
		}
		if messageCount, err := receiveAll(stream); messageCount != 2 || errors.Join(err, stream.CloseResponse()) != nil {
			f.Errorf("got %d messages and error %v, expected 2", messageCount, err)
		}
		f.assertBreakerCounts(1, 0)
	})
}
