package grpcmw_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

const twoAttempts = `retry: {attempts: 2, backoff: 1ms, max_backoff: 5s}`

func TestOnlyIdempotentMethodsAreRetried(t *testing.T) {
	for method, expected := range map[string]int32{"Get": 2, "Put": 2, "Buy": 1} {
		f := client.startOnLoopback(t, twoAttempts)
		f.setError(errUnavailable)
		assertCode(t, f.conn.Invoke(t.Context(), "/seawall.test.Catalog/"+method, &pb.Query{}, &pb.Item{}), codes.Unavailable)
		if got := f.callCount.Load(); got != expected {
			t.Errorf("%s was called %d times", method, got)
		}
	}
}

func TestRetryObeysServerDelay(t *testing.T) {
	throttled := status.New(codes.ResourceExhausted, "")
	withRetryInfo, _ := throttled.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(3 * time.Second)})
	for name, tc := range map[string]struct {
		err      error
		pushback []string
		wait     time.Duration // zero if there must be no retry
	}{
		"pushback":          {errUnavailable, []string{"2000"}, 2 * time.Second},
		"RetryInfo":         {withRetryInfo.Err(), nil, 3 * time.Second},
		"both":              {withRetryInfo.Err(), []string{"2000"}, 2 * time.Second},
		"forbidden":         {withRetryInfo.Err(), []string{"-1"}, 0},
		"repeated":          {errUnavailable, []string{"1", "1"}, 0},
		"above max_backoff": {errUnavailable, []string{"6000"}, 0},
		"overflow":          {errUnavailable, []string{"9223372036854775807"}, 0},
		"no delay":          {throttled.Err(), nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := client.start(t, serveInMemory, twoAttempts, nil)
				f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
					_ = grpc.SetTrailer(ctx, metadata.MD{pushback: tc.pushback})
					return nil, tc.err
				})
				start := time.Now()
				f.get(t.Context()).assertCode(t, status.Code(tc.err))
				if elapsed := time.Since(start); elapsed != tc.wait || (f.callCount.Load() == 2) != (tc.wait > 0) {
					t.Errorf("made %d calls in %v", f.callCount.Load(), elapsed)
				}
			})
		})
	}
}

func TestRetryStartsWithEmptyReply(t *testing.T) {
	attempts := 0
	invoker := func(_ context.Context, _ string, _, reply any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
		if attempts++; attempts == 1 {
			reply.(*pb.Item).Count = 1
			return errUnavailable
		}
		reply.(*pb.Item).Name = "second"
		return nil
	}
	var reply pb.Item
	intercept := grpcmw.UnaryClientInterceptor(newGuard(t, outboundRules(twoAttempts)).Guard)
	err := intercept(t.Context(), pb.Catalog_Get_FullMethodName, &pb.Query{}, &reply, nil, invoker)
	if err != nil || !proto.Equal(&reply, &pb.Item{Name: "second"}) {
		t.Errorf("got %v, %v", &reply, err)
	}
}

func TestOnFinishRunsOnceWhenRetriedOrRejected(t *testing.T) {
	f := client.startOnLoopback(t, twoAttempts+`, limits: [{quota: 2/h}]`)
	f.setError(errUnavailable)
	var observed []codes.Code
	onFinish := grpc.OnFinish(func(err error) { observed = append(observed, status.Code(err)) })
	f.get(t.Context(), onFinish)
	f.get(t.Context(), onFinish)
	_, _ = f.client.Chat(t.Context(), onFinish)
	if len(observed) != 3 || observed[0] != codes.Unavailable || observed[1] != codes.ResourceExhausted || observed[2] != codes.ResourceExhausted {
		t.Errorf("OnFinish saw %v", observed)
	}
}

func TestRetryWaitsForDelayThatExceedsOnlyAttemptTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := client.start(t, serveInMemory, twoAttempts+", timeout: 1s", nil)
		withRetryInfo, _ := status.New(codes.ResourceExhausted, "").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(3 * time.Second)})
		f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
			_ = grpc.SetTrailer(ctx, metadata.Pairs(pushback, "-1"))
			return nil, withRetryInfo.Err()
		})
		start := time.Now()
		f.get(t.Context()).assertCode(t, codes.ResourceExhausted)
		if elapsed := time.Since(start); elapsed != 3*time.Second || f.callCount.Load() != 2 {
			t.Errorf("made %d calls in %v", f.callCount.Load(), elapsed)
		}
	})
}

func TestUntrustedCertificateIsNotRetried(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.EnableHTTP2, untrusted.Config.ErrorLog = true, slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	untrusted.StartTLS()
	defer untrusted.Close()
	g := newGuard(t, outboundRules(`retry: {attempts: 3, backoff: 1ms}, breaker: {}`))
	options := append(grpcmw.DialOptions(g.Guard), grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{})))
	_, err := pb.NewCatalogClient(dial(t, untrusted.Listener.Addr().String(), options...)).Get(t.Context(), &pb.Query{})
	assertCode(t, err, codes.Unavailable)
	assertBreakerCounts(t, g, 1, 1)
}
