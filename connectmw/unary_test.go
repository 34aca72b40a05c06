package connectmw_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/connectmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/verdict"
)

const (
	publicCache   = `last_good: {shared: true, public: true}`
	defaultItem   = `default: {body: '{"name":"default"}'}`
	cachedMarker  = "last-good; cause=failure"
	defaultMarker = "default; cause=failure"
)

func TestPackageDoesNotLinkGRPC(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if linked := string(output); err != nil || !strings.Contains(linked, "connectrpc.com/connect") || strings.Contains(linked, "google.golang.org/grpc") {
		t.Errorf("go list returned %v and:\n%s", err, linked)
	}
}

func TestRejectionHasCodeAndDelay(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		f.start(`limits: {quota: 1/m, by: "field:sku"}, message: slow down`)
		f.get().assertItem("real", "")
		err := f.get().assertCode(connect.CodeResourceExhausted)
		if err.Message() != "slow down" || len(err.Details()) != 1 || errors.Is(err, seawall.ErrLimited) != f.isClient {
			f.Fatalf("got %v with details %v", err, err.Details())
		}
		detail, _ := err.Details()[0].Value()
		delay := detail.(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
		if delay <= 0 || delay > time.Minute {
			f.Errorf("RetryInfo has %v, expected up to a minute", delay)
		}
		f.assertField(err.Meta(), "Retry-After", strconv.Itoa(int(math.Ceil(delay.Seconds()))))
	})
}

func TestPushbackOfMonthlyQuotaFitsInt32(t *testing.T) {
	f := &fixture{T: t, protocol: []connect.ClientOption{connect.WithGRPC()}}
	f.start(`limits: {quota: 1/720h}`)
	f.get()
	_, err := f.getClient.CallUnary(t.Context(), connect.NewRequest(&pb.Query{}))
	f.assertField(f.assertCode(err, connect.CodeResourceExhausted).Meta(), "Grpc-Retry-Pushback-Ms", strconv.Itoa(math.MaxInt32))
}

func TestWrappedRejectionSendsNoInternalText(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		f.start(`breaker: {}`)
		f.setError(fmt.Errorf("secret host: %w", &seawall.Refusal{Policy: "secret", Cause: verdict.CauseBreakerOpen}))
		if err := f.get().assertCode(connect.CodeUnavailable); err.Message() != "breaker-open" {
			f.Errorf("got the message %q", err.Message())
		}
		f.setError(connect.NewError(connect.CodeAborted, &seawall.Refusal{Cause: verdict.CauseLimit}))
		_ = f.get().assertCode(connect.CodeAborted)
		f.assertBreakerCounts(1, 0)
	})
}

func TestCachedResponseHasMetadataOfSuccessOnly(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		f.start(publicCache)
		f.setHandler(func(ctx context.Context, _ *request) (*response, error) {
			info, _ := connect.CallInfoForHandlerContext(ctx)
			info.ResponseHeader().Set("X-Info", "good")
			resp := connect.NewResponse(&pb.Item{Name: "real"})
			resp.Header().Set("X-Header", "good")
			resp.Trailer().Set("X-Trailer", "good")
			return resp, nil
		})
		f.assertField(f.get().assertItem("real", "").Header(), "X-Info", "good")
		f.setHandler(func(ctx context.Context, _ *request) (*response, error) {
			info, _ := connect.CallInfoForHandlerContext(ctx)
			info.ResponseHeader().Set("X-Info", "bad")
			return nil, newUnavailableError()
		})
		cached := f.get().assertItem("real", cachedMarker)
		f.assertField(cached.Header(), "X-Info", "good")
		f.assertField(cached.Header(), "X-Header", "good")
		f.assertField(cached.Trailer(), "X-Trailer", "good")
		if mark, _ := connectmw.Degraded(cached.Trailer()); mark.Step != verdict.StepLastGood {
			f.Errorf("Degraded returned %v", mark)
		}
	})
}

func TestDefaultIsServedBeforeFirstSuccess(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		var opts []connectmw.Option
		if f.isClient {
			opts = append(opts, connectmw.ResponseType[pb.Item]())
		}
		f.start(defaultItem, opts...)
		f.setError(newUnavailableError())
		f.get().assertItem("default", defaultMarker)
		_ = f.call(f.newClient(f.server.Client(), buyPath)).assertCode(connect.CodeUnavailable)
	})
}

func TestClientWithoutResponseTypeLogsFix(t *testing.T) {
	forEachClient(t, func(f *fixture) {
		f.start(defaultItem)
		f.setError(newUnavailableError())
		if _ = f.get().assertCode(connect.CodeUnavailable); !f.hasLogged("connectmw.ResponseType[testservice.Item]()") {
			f.Error("the fix was not logged")
		}
	})
}

func TestReportReceivesMarkerOfFallbackFunction(t *testing.T) {
	forEachClient(t, func(f *fixture) {
		f.guardOptions = append(f.guardOptions, seawall.WithFallback("p",
			connectmw.Fallback(func(_ context.Context, q *pb.Query, _ verdict.Cause) (*pb.Item, error) {
				return &pb.Item{Name: q.GetSku()}, nil
			})))
		f.start(`limits: {quota: 1/m}`)
		marker := connectmw.Marker{Age: time.Hour}
		ctx := connectmw.Report(f.Context(), &marker)
		if _, err := f.getClient.CallUnary(ctx, connect.NewRequest(&pb.Query{})); err != nil || marker != (connectmw.Marker{}) {
			f.Fatalf("got %v and error %v, expected no marker", marker, err)
		}
		resp, err := f.getClient.CallUnary(ctx, connect.NewRequest(&pb.Query{Sku: "b"}))
		if err != nil || resp.Msg.GetName() != "b" || marker.Mark.Cause != verdict.CauseLimit {
			f.Errorf("got %v, %v and error %v, expected the function's item", resp, marker, err)
		}
	})
}

func TestDerivedResponseIsMarkedWithoutModifyingHandlersValue(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		dependency := &fixture{T: f.T, isClient: true}
		dependency.start(defaultItem, connectmw.ResponseType[pb.Item]())
		dependency.setError(newUnavailableError())
		f.start(`breaker: {}`)
		shared := connect.NewResponse(&pb.Item{Name: "page"})
		f.setHandler(func(ctx context.Context, _ *request) (*response, error) {
			_, err := dependency.getClient.CallUnary(ctx, connect.NewRequest(&pb.Query{}))
			return shared, err
		})
		f.get().assertItem("page", defaultMarker)
		dependency.unary.Store(nil)
		f.get().assertItem("page", "")
	})
}

func TestGetFallbackAndRejectionForbidCaching(t *testing.T) {
	f := &fixture{T: t, protocol: []connect.ClientOption{connect.WithHTTPGet()}}
	f.start(publicCache + `, limits: {quota: 2/m}`)
	f.setHandler(func(context.Context, *request) (*response, error) {
		resp := connect.NewResponse(&pb.Item{Name: "real"})
		resp.Header().Set("Cache-Control", "public, max-age=60")
		resp.Header().Set("Cdn-Cache-Control", "max-age=60")
		resp.Header().Set("X-Accel-Expires", "60")
		return resp, nil
	})
	f.assertField(f.get().assertItem("real", "").Header(), "Cache-Control", "public, max-age=60")
	f.setError(newUnavailableError())
	for _, h := range []http.Header{f.get().assertItem("real", cachedMarker).Header(), f.get().assertCode(connect.CodeResourceExhausted).Meta()} {
		f.assertField(h, "Cache-Control", "no-store")
		f.assertField(h, "Cdn-Cache-Control", "no-store")
		f.assertField(h, "X-Accel-Expires", "")
	}
}

func TestNotModifiedIsSuccess(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		f.protocol = []connect.ClientOption{connect.WithHTTPGet()}
		f.start(`breaker: {}, `+defaultItem, connectmw.ResponseType[pb.Item]())
		f.setError(connect.NewNotModifiedError(nil))
		if err := f.get().err; !connect.IsNotModifiedError(err) {
			f.Errorf("got %v, expected HTTP 304", err)
		}
		f.assertBreakerCounts(1, 0)
	})
}

func TestReadIsAnsweredAtTimeoutWhileHandlerRuns(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		f.start(`timeout: 50ms, concurrency: {max: 1}, ` + defaultItem)
		release := make(chan struct{})
		f.setHandler(func(ctx context.Context, _ *request) (*response, error) {
			info, _ := connect.CallInfoForHandlerContext(ctx)
			<-ctx.Done()
			info.ResponseHeader().Set("X-Late", "1") // concurrently with the early response
			<-release
			panic("late panic")
		})
		f.assertField(f.get().assertItem("default", "default; cause=timeout").Header(), "X-Late", "")
		f.get().assertItem("default", "default; cause=overload")
		close(release)
		f.waitUntil("the panic is logged", func() bool { return f.hasLogged("late panic") && f.hasLogged("unary_test.go") })
		f.unary.Store(nil)
		f.get().assertItem("real", "")
	})
}

func TestPanicBeforeTimeoutReachesRecovery(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		f.handlerOptions = append(f.handlerOptions, connect.WithRecover(func(_ context.Context, _ connect.Spec, _ http.Header, value any) error {
			return connect.NewError(connect.CodeDataLoss, fmt.Errorf("%v", value))
		}))
		f.start(`timeout: 1m, breaker: {}, ` + defaultItem)
		f.setHandler(func(context.Context, *request) (*response, error) { panic("early panic") })
		if err := f.get().assertCode(connect.CodeDataLoss); err.Message() != "early panic" {
			f.Errorf("recovery got %q", err.Message())
		}
		f.assertBreakerCounts(1, 1)
	})
}

func TestRetrySendsOriginalHeader(t *testing.T) {
	forEachClient(t, func(f *fixture) {
		f.start(`retry: {attempts: 3, backoff: 1ms}`)
		f.setHandler(func(_ context.Context, req *request) (*response, error) {
			if f.callCount.Load() < 3 {
				return nil, newUnavailableError()
			}
			return connect.NewResponse(&pb.Item{Name: strings.Join(req.Header().Values("X-Inner"), "|")}), nil
		})
		addHeader := connect.UnaryInterceptorFunc(func(next connect.UnaryFunc) connect.UnaryFunc {
			return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
				req.Header().Add("X-Inner", "once")
				return next(ctx, req)
			}
		})
		f.call(f.newClient(f.server.Client(), getPath, connect.WithInterceptors(addHeader), connect.WithSendGzip())).assertItem("once", "")
	})
}

func TestRetryObeysRetryAfterHeader(t *testing.T) {
	forEachClient(t, func(f *fixture) {
		f.start(`retry: {attempts: 3, backoff: 1ms}`)
		err := connect.NewError(connect.CodeUnavailable, nil)
		err.Meta().Set("Retry-After", "3600")
		f.setError(err)
		if _ = f.get().assertCode(connect.CodeUnavailable); f.callCount.Load() != 1 {
			f.Errorf("got %d attempts, expected 1", f.callCount.Load())
		}
	})
}

func TestUntrustedCertificateIsNotRetried(t *testing.T) {
	forEachClient(t, func(f *fixture) {
		f.start(`retry: {attempts: 3, backoff: 1ms}, breaker: {}`)
		_ = f.call(f.newClient(&http.Client{Transport: &http.Transport{}}, getPath)).assertCode(connect.CodeUnavailable)
		f.assertBreakerCounts(1, 1)
	})
}

func TestInvalidRequestIsNeutral(t *testing.T) {
	forEachClient(t, func(f *fixture) {
		f.start(`breaker: {}`)
		_, err := f.getClient.CallUnary(f.Context(), connect.NewRequest(&pb.Query{Sku: "\xff"}))
		_ = f.assertCode(err, connect.CodeInternal)
		_ = f.get("X-Name", "a\nb").assertCode(connect.CodeUnavailable)
		f.get().assertItem("real", "")
		f.assertBreakerCounts(1, 0)
	})
}
