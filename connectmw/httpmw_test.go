package connectmw_test

import (
	"context"
	"testing"

	"connectrpc.com/connect"

	"github.com/seawall-go/seawall/httpmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

// startBehindMiddleware guards the server with httpmw instead of the interceptor.
func (f *fixture) startBehindMiddleware(policy string) {
	f.createGuard(policy)
	f.wrapHandler = httpmw.Middleware(f.guard)
	f.startServer()
}

func TestMiddlewareClassifiesByCode(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		f.chat = func(_ context.Context, stream *chatStream) error {
			_ = stream.Send(&pb.Item{})
			return newUnavailableError()
		}
		f.startBehindMiddleware(`breaker: {}`)
		f.get().assertItem("real", "")
		for _, code := range []connect.Code{connect.CodeNotFound, connect.CodeUnavailable, connect.CodeInternal} {
			f.setError(connect.NewError(code, nil))
			_ = f.get().assertCode(code)
		}
		f.assertBreakerCounts(4, 2)
		_, err := receiveAll(f.openChat())
		_ = f.assertCode(err, connect.CodeUnavailable)
		f.assertBreakerCounts(5, 3)
	})
}

func TestMiddlewareRejectsInClientsProtocol(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		f.startBehindMiddleware(`limits: {quota: 1/m}, message: "100% über + quota"`)
		f.get().assertItem("real", "")
		_, streamErr := receiveAll(f.openChat())
		for _, err := range []error{f.get().err, streamErr} {
			rejection := f.assertCode(err, connect.CodeResourceExhausted)
			if rejection.Message() != "100% über + quota" || rejection.Meta().Get("Retry-After") == "" {
				f.Errorf("got %v with metadata %v, expected the message and Retry-After", rejection, rejection.Meta())
			}
		}
	})
}

func TestMiddlewareRespondsAtTimeoutInClientsProtocol(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		f.startBehindMiddleware(`timeout: 50ms`)
		f.setHandler(func(ctx context.Context, _ *request) (*response, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		if err := f.get().assertCode(connect.CodeDeadlineExceeded); !connect.IsWireError(err) {
			f.Errorf("got %v, expected the server's error", err)
		}
	})
}

func TestMiddlewareServesCachedSuccessAtTimeout(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		f.startBehindMiddleware(`read_only: true, timeout: 500ms, ` + publicCache)
		f.setError(newUnavailableError())
		_ = f.get().assertCode(connect.CodeUnavailable)
		f.unary.Store(nil)
		f.get().assertItem("real", "")
		f.setHandler(func(ctx context.Context, _ *request) (*response, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		cached := f.get()
		if cached.err != nil || cached.Msg.GetName() != "real" {
			f.Fatalf("got %v and error %v, expected the cached item", cached.response, cached.err)
		}
		f.assertField(cached.Header(), "Seawall-Degraded", "last-good; cause=timeout")
	})
}
