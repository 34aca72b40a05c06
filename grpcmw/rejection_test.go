package grpcmw_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/verdict"
)

const (
	pushback          = "grpc-retry-pushback-ms"
	hourlyQuota       = `limits: [{quota: 1/h}]`
	twoFailureBreaker = `breaker: {consecutive: 2, open_for: 1h}`
	// builtinRetryConfig enables grpc-go's built-in retries.
	builtinRetryConfig = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2, "initialBackoff": "0.001s",
		"maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED", "UNAVAILABLE"]}}]}`
)

func getRetryDelay(err error) time.Duration {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration()
		}
	}
	return 0
}

func TestRejectionHasMessageAndDelayInTrailersOnly(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		f := s.startOnLoopback(t, hourlyQuota+`, message: Busy.`)
		f.get(t.Context()).assertReply(t, "real a", "")
		res := f.get(t.Context()).assertCode(t, codes.ResourceExhausted)
		if text := status.Convert(res.err).Message(); text != "Busy." {
			t.Errorf("message %q", text)
		}
		delay := getRetryDelay(res.err)
		if delay < 59*time.Minute || delay > time.Hour+time.Second {
			t.Errorf("RetryInfo delay is %v", delay)
		}
		assertValues(t, res.trailer, pushback, fmt.Sprint((delay + time.Millisecond - 1).Milliseconds()))
		if len(res.header) > 0 {
			t.Errorf("a header was sent: %v", res.header)
		}
	})
}

func TestOnlyRetryableRejectionsHaveDelay(t *testing.T) {
	for name, tc := range map[string]struct {
		rules    string
		code     codes.Code
		hasDelay bool
	}{
		"denied":       {"edge: {deny: [127.0.0.1]}", codes.PermissionDenied, false},
		"breaker-open": {inboundRules(twoFailureBreaker), codes.Unavailable, true},
		"feature-off":  {"features: {f: {enabled: false}}\n" + inboundRules("feature: f"), codes.Unavailable, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := serveOnLoopback(t, grpcmw.ServerOptions(newGuard(t, tc.rules).Guard))
			f.setError(errUnavailable)
			f.get(t.Context())
			f.get(t.Context())
			res := f.get(t.Context()).assertCode(t, tc.code)
			if status.Convert(res.err).Message() != name || (getRetryDelay(res.err) > 0) != tc.hasDelay || (res.trailer[pushback] != nil) != tc.hasDelay {
				t.Errorf("got %v with delay %v and pushback %v", res.err, getRetryDelay(res.err), res.trailer[pushback])
			}
		})
	}
}

func TestBuiltinRetryIsAdmittedAfterPushback(t *testing.T) {
	g := newGuard(t, inboundRules(`limits: [{rate: 20/s, burst: 1}]`))
	f := serveOnLoopback(t, grpcmw.ServerOptions(g.Guard), grpc.WithDefaultServiceConfig(builtinRetryConfig))
	for range 4 {
		f.get(t.Context()).assertReply(t, "real a", "")
	}
}

func TestBuiltinRetryWaitsForPushbackDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// With a second interceptor outside, pushback must still be sent only once.
		outer, inner := newGuard(t, inboundRules(`timeout: 1m`)), newGuard(t, inboundRules(`limits: [{rate: 6/m, burst: 1}]`))
		f := serveInMemory(t, append(grpcmw.ServerOptions(outer.Guard), grpcmw.ServerOptions(inner.Guard)...),
			grpc.WithDefaultServiceConfig(builtinRetryConfig))
		f.get(t.Context()).assertReply(t, "real a", "")
		start := time.Now()
		f.get(t.Context()).assertReply(t, "real a", "")
		if elapsed := time.Since(start); elapsed.Round(10*time.Millisecond) != 10*time.Second {
			t.Errorf("elapsed time is %v", elapsed)
		}
	})
}

func TestDelayBeyondDeadlineForbidsRetry(t *testing.T) {
	f := serveOnLoopback(t, grpcmw.ServerOptions(newGuard(t, inboundRules(hourlyQuota)).Guard), grpc.WithDefaultServiceConfig(builtinRetryConfig))
	f.get(t.Context())
	res := f.get(withTimeout(t, time.Minute)).assertCode(t, codes.ResourceExhausted)
	assertValues(t, res.trailer, pushback, "-1")
	if getRetryDelay(res.err) < time.Minute {
		t.Error("RetryInfo does not contain the real delay")
	}
}

func TestClientRejectionIsBothRefusalAndStatus(t *testing.T) {
	f := client.startOnLoopback(t, twoFailureBreaker)
	f.setError(errUnavailable)
	f.get(t.Context())
	f.get(t.Context())
	err := fmt.Errorf("wrapped: %w", f.get(t.Context()).err)
	assertCode(t, err, codes.Unavailable)
	refusal, ok := errors.AsType[*seawall.Refusal](err)
	if !ok || refusal.Policy != "p" || !errors.Is(err, seawall.ErrOpen) || errors.Is(err, seawall.ErrLimited) {
		t.Errorf("got %v", err)
	}
}

func TestCallCancelledInQueueReturnsContextError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := client.start(t, serveInMemory, `concurrency: {max: 1, queue: 1, wait: 1m}`, nil)
		f.setHandler(blockUntilCancelled)
		go f.get(t.Context())
		synctest.Wait()

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		if err := f.get(ctx).assertCode(t, codes.Canceled).err; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		f.get(withTimeout(t, time.Second)).assertCode(t, codes.DeadlineExceeded)
		f.get(t.Context()).assertCode(t, codes.Unavailable)
	})
}

func TestTimeoutIsHandlerDeadline(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		synctest.Test(t, func(t *testing.T) {
			f := s.start(t, serveInMemory, `timeout: 2s`, nil)
			f.setHandler(func(ctx context.Context, q *pb.Query) (*pb.Item, error) {
				if deadline, _ := ctx.Deadline(); time.Until(deadline) != 2*time.Second {
					t.Errorf("the deadline is in %v", time.Until(deadline))
				}
				<-ctx.Done()
				_ = grpc.SetHeader(ctx, metadata.Pairs("attempt", "failed"))
				return nil, errors.New("secret")
			})
			res := f.get(t.Context()).assertCode(t, codes.DeadlineExceeded)
			if strings.Contains(res.err.Error(), "secret") || len(res.header) > 0 || s == client && !errors.Is(res.err, seawall.ErrTimeout) {
				t.Errorf("got %v with header %v", res.err, res.header)
			}
		})
	})
}

func TestPropagatedRejectionIsNeutralAndHidesErrorText(t *testing.T) {
	backend := client.startOnLoopback(t, hourlyQuota)
	backend.get(t.Context())
	frontend := server.startOnLoopback(t, twoFailureBreaker)
	callBackend := func(ctx context.Context) error {
		res := backend.get(ctx)
		_ = grpc.SetTrailer(ctx, res.trailer)
		return fmt.Errorf("calling secret.internal: %w", res.err)
	}
	frontend.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) { return nil, callBackend(ctx) })
	frontend.stream = func(s grpc.ServerStream) error { return callBackend(s.Context()) }
	for range 3 {
		res := frontend.get(t.Context()).assertCode(t, codes.ResourceExhausted)
		if len(res.trailer[pushback]) != 1 {
			t.Errorf("pushback is %v", res.trailer[pushback])
		}
		_, streamErr := drainStream(openStream(t.Context(), frontend, "Chat"))
		for _, err := range []error{res.err, streamErr} {
			if text := status.Convert(err).Message(); text != "limit" {
				t.Errorf("message %q", text)
			}
		}
	}
}

// statusWrapper overrides the status of the error that it wraps.
type statusWrapper struct{ error }

func (e statusWrapper) Unwrap() error              { return e.error }
func (e statusWrapper) GRPCStatus() *status.Status { return status.New(codes.Aborted, "overridden") }

func TestHandlerCanOverrideStatusOfRejection(t *testing.T) {
	f := server.startOnLoopback(t, twoFailureBreaker)
	f.setError(statusWrapper{&seawall.Refusal{Cause: verdict.CauseLimit}})
	f.get(t.Context()).assertCode(t, codes.Aborted)
}

func TestOutcomeClassifiesCodesAndRejections(t *testing.T) {
	expected := map[codes.Code]verdict.Outcome{
		codes.Unavailable: verdict.Failure, codes.Internal: verdict.Failure, codes.Unknown: verdict.Failure,
		codes.DataLoss: verdict.Failure, codes.DeadlineExceeded: verdict.Failure, codes.ResourceExhausted: verdict.Neutral,
	}
	for code := codes.OK; code <= codes.Unauthenticated; code++ {
		if got := grpcmw.Outcome(status.Error(code, "")); got != expected[code] {
			t.Errorf("%v is %v", code, got)
		}
	}
	for err, expected := range map[error]verdict.Outcome{
		errors.New("plain"): verdict.Failure,
		&seawall.Refusal{Cause: verdict.CauseBreakerOpen}: verdict.Neutral,
		&seawall.Refusal{Cause: verdict.CauseTimeout}:     verdict.Failure,
	} {
		if got := grpcmw.Outcome(err); got != expected {
			t.Errorf("%v is %v", err, got)
		}
	}
}

func TestClassifyReplacesDefaultClassifier(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		f := s.startOnLoopback(t, twoFailureBreaker, grpcmw.Classify(func(_ context.Context, method string, err error) verdict.Outcome {
			if method == pb.Catalog_Get_FullMethodName && status.Code(err) == codes.Aborted {
				return verdict.Failure
			}
			return verdict.Success
		}))
		for _, code := range []codes.Code{codes.Internal, codes.Internal, codes.Aborted, codes.Aborted} {
			f.setError(status.Error(code, ""))
			f.get(t.Context()).assertCode(t, code)
		}
		f.get(t.Context()).assertCode(t, codes.Unavailable)
	})
}

func TestHealthChecksAreExemptEvenUnderOnly(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		f := s.startOnLoopback(t, hourlyQuota, grpcmw.Only("p"))
		health := healthpb.NewHealthClient(f.conn)
		for range 2 {
			_, err := health.Check(t.Context(), &healthpb.HealthCheckRequest{})
			assertCode(t, err, codes.OK)
			watch, err := health.Watch(t.Context(), &healthpb.HealthCheckRequest{})
			assertCode(t, err, codes.OK)
			_, err = watch.Recv()
			assertCode(t, err, codes.OK)
		}
		f.get(t.Context()).assertReply(t, "real a", "")
		f.get(t.Context()).assertCode(t, codes.ResourceExhausted)
	})
}

func TestUnknownPolicyPanicsWhenInterceptorIsCreated(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("no panic")
		}
	}()
	grpcmw.DialOptions(newGuard(t, inboundRules(hourlyQuota)).Guard, grpcmw.Only("missing"))
}

func TestPushbackOfMonthlyQuotaFitsInt32(t *testing.T) {
	f := server.startOnLoopback(t, `limits: {quota: 1/720h}`)
	f.get(t.Context())
	assertValues(t, f.get(t.Context()).assertCode(t, codes.ResourceExhausted).trailer, "grpc-retry-pushback-ms", "2147483647")
}
