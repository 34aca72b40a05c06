package grpcmw_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

const (
	defaultFallback = `default: {body: '{"name":"default"}'}`
	defaultMarker   = "default; cause=failure"
)

func TestPresetPrecedesDefault(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		f := s.startOnLoopback(t, defaultFallback+`, read_only: true, presets: {/seawall.test.Catalog/Get: {body: '{"name":"preset"}'}}`)
		f.setError(errUnavailable)
		assertValues(t, f.get(t.Context()).assertReply(t, "preset", "preset; cause=failure").trailer, "age", "")
		if item, err := f.client.Buy(t.Context(), &pb.Query{}); item.GetName() != "default" {
			t.Errorf("got %v, %v", item, err)
		}
	})
}

func TestInvalidDefaultIsLoggedWhileHealthyAndNeverServed(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		for _, defaultRule := range []string{`{body: '{"name":"x","price":1}'}`, `{status: 200}`, `{status: 503, body: '{}'}`} {
			f := s.startOnLoopback(t, "default: "+defaultRule)
			f.get(t.Context()).assertReply(t, "real a", "")
			if !f.guard.hasLogged("does not fit") {
				t.Errorf("%s was not logged", defaultRule)
			}
			f.setError(errUnavailable)
			if res := f.get(t.Context()).assertCode(t, codes.Unavailable); proto.Size(res.item) > 0 {
				t.Errorf("the reply contains %v", res.item)
			}
		}
	})
}

func TestCheckReportsInvalidFallbacksAndUnknownMethods(t *testing.T) {
	const get = `inbound: ["POST /seawall.test.Catalog/Get"], `
	for policy, expected := range map[string]string{
		get + defaultFallback: "",
		`inbound: ["/products/{id}", "/seawall.test.Catalog/", "/seawall.test.Catalog/{m}/x"], default: {body: text}`: "",
		get + `default: {body: '{"price":1}'}`:                          "default: the body is not a seawall.test.Item",
		`presets: {/seawall.test.Catalog/Get: {body: '{"count":"x"}'}}`: "preset: the body is not a seawall.test.Item",
		`outbound: ["stock.test/seawall.test.Catalog/Gte"]`:             "has no method Gte",
	} {
		err := grpcmw.Check(parseRules(t, `policies: {p: {`+policy+`}}`))
		if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", policy, err, expected)
		}
	}
}

func TestTypedFallbackRespondsOrDefersToDefault(t *testing.T) {
	for name, tc := range map[string]struct {
		fn         fallback.Func
		name, mark string
	}{
		"success": {grpcmw.Fallback(func(_ context.Context, q *pb.Query, cause verdict.Cause) (*pb.Item, error) {
			return &pb.Item{Name: q.GetSku() + " after " + cause.String()}, nil
		}), "a after failure", "func; cause=failure"},
		"nil reply": {grpcmw.Fallback(func(context.Context, *pb.Query, verdict.Cause) (*pb.Item, error) {
			return nil, nil
		}), "default", defaultMarker},
		"error": {grpcmw.Fallback(func(context.Context, *pb.Query, verdict.Cause) (*pb.Item, error) {
			return &pb.Item{}, errUnavailable
		}), "default", defaultMarker},
		"other message types": {grpcmw.Fallback(func(context.Context, *pb.Item, verdict.Cause) (*pb.Item, error) {
			return &pb.Item{}, nil
		}), "default", defaultMarker},
	} {
		t.Run(name, func(t *testing.T) {
			forEachSide(t, func(t *testing.T, s side) {
				f := s.start(t, serveOnLoopback, defaultFallback+`, fallback_timeout: 10s`, []seawall.Option{seawall.WithFallback("p", tc.fn)})
				f.setError(errUnavailable)
				f.get(t.Context()).assertReply(t, tc.name, tc.mark)
			})
		})
	}
}

func TestServerRecordsReplyTypeOfMethodWithoutGeneratedCode(t *testing.T) {
	g := newGuard(t, `policies: {p: {inbound: ["/a.B/C"], read_only: true, default: {body: '"default"'}}}`)
	intercept := grpcmw.UnaryServerInterceptor(g.Guard)
	call := func(reply any, err error) (any, error) {
		return intercept(t.Context(), &pb.Query{}, &grpc.UnaryServerInfo{FullMethod: "/a.B/C"},
			func(context.Context, any) (any, error) { return reply, err })
	}
	_, err := call(nil, errUnavailable)
	assertCode(t, err, codes.Unavailable)
	_, _ = call(wrapperspb.String("real"), nil)
	if reply, err := call(nil, errUnavailable); err != nil || reply.(*wrapperspb.StringValue).GetValue() != "default" {
		t.Errorf("got %v, %v", reply, err)
	}
}

func TestHandlerWithBufferedMetadataCanUseWholeServerAPI(t *testing.T) {
	outer, inner := newGuard(t, inboundRules(defaultFallback)), newGuard(t, inboundRules(sharedCache))
	f := serveOnLoopback(t, append(grpcmw.ServerOptions(outer.Guard), grpcmw.ServerOptions(inner.Guard)...))
	f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		_, listErr := grpc.ClientSupportedCompressors(grpcmw.UnwrapContext(ctx))
		if err := errors.Join(listErr, grpc.SetSendCompressor(grpcmw.UnwrapContext(ctx), gzip.Name),
			grpc.SetHeader(ctx, metadata.Pairs("h", "1")), grpc.SendHeader(ctx, metadata.Pairs("h", "2"))); err != nil {
			t.Error(err)
		}
		if grpc.SetHeader(ctx, metadata.Pairs("h", "late")) == nil {
			t.Error("a header was accepted after it was sent")
		}
		method, _ := grpc.Method(ctx)
		return &pb.Item{Name: method}, nil
	})
	assertValues(t, f.get(t.Context()).assertReply(t, pb.Catalog_Get_FullMethodName, "").header, "h", "1|2")
}

// startServiceChain returns a frontend that calls a degraded backend, and the result of its latest
// unary call. One guard with policy intercepts the frontend's inbound and outbound calls.
func startServiceChain(t *testing.T, policy string) (frontend, backend *fixture, observed *callResult) {
	g := newGuard(t, inboundRules(policy))
	backend = serveOnLoopback(t, grpcmw.ServerOptions(newGuard(t, inboundRules(defaultFallback)).Guard), grpcmw.DialOptions(g.Guard)...)
	backend.setError(errUnavailable)
	frontend, observed = serveOnLoopback(t, grpcmw.ServerOptions(g.Guard)), new(callResult)
	frontend.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
		*observed = backend.get(ctx)
		return observed.item, observed.err
	})
	frontend.stream = func(s grpc.ServerStream) error { return s.SendMsg(backend.get(s.Context()).item) }
	return frontend, backend, observed
}

func TestMarkerPropagatesAndPreventsCaching(t *testing.T) {
	frontend, _, _ := startServiceChain(t, sharedCache)
	frontend.get(t.Context()).assertReply(t, "default", defaultMarker)
	stream, err := drainStream(openStream(t.Context(), frontend, "Chat"))
	assertCode(t, err, codes.OK)
	assertValues(t, stream.Trailer(), "seawall-degraded", defaultMarker)

	frontend.setError(errUnavailable)
	frontend.get(t.Context()).assertCode(t, codes.Unavailable)
}

func TestReplyWithMarkerIsNotCached(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		f := s.startOnLoopback(t, sharedCache)
		f.get(t.Context())
		f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
			return &pb.Item{Name: "default"}, grpc.SetTrailer(ctx, metadata.Pairs("seawall-degraded", defaultMarker))
		})
		f.get(t.Context()).assertReply(t, "default", defaultMarker)
		f.setError(errUnavailable)
		f.get(t.Context()).assertReply(t, "real a", lastGoodMarker)
	})
}

func TestDegradedReplyIsErrorUnderDegradeNever(t *testing.T) {
	frontend, backend, observed := startServiceChain(t, `degrade: never`)
	frontend.get(t.Context()).assertCode(t, codes.Unavailable)
	if !errors.Is(observed.err, seawall.ErrDegraded) || proto.Size(observed.item) > 0 || backend.callCount.Load() != 1 {
		t.Errorf("the handler got %v, %v", observed.item, observed.err)
	}
}

func TestInnerDegradeNeverAppliesToOuterInterceptor(t *testing.T) {
	g := newGuard(t, "policies: {all: {"+defaultFallback+"}, quote: {degrade: never}}")
	f := serveOnLoopback(t, []grpc.ServerOption{grpc.ChainUnaryInterceptor(
		grpcmw.UnaryServerInterceptor(g.Guard, grpcmw.Only("all")),
		grpcmw.UnaryServerInterceptor(g.Guard, grpcmw.Only("quote")),
	)})
	f.get(t.Context()).assertReply(t, "real a", "")
	f.setError(errUnavailable)
	f.get(t.Context()).assertCode(t, codes.Unavailable)
}

func TestHandlerCannotReturnDegradedReplyUnderDegradeNever(t *testing.T) {
	g := newGuard(t, inboundRules(`degrade: never`))
	f := serveOnLoopback(t, grpcmw.ServerOptions(g.Guard))
	f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
		return &pb.Item{Name: "default"}, grpc.SetTrailer(ctx, metadata.Pairs("seawall-degraded", defaultMarker))
	})
	assertValues(t, f.get(t.Context()).assertCode(t, codes.Unavailable).trailer, "seawall-degraded", "")
}

func TestCheckSeesConvertedPatterns(t *testing.T) {
	set := rules.Set{Policies: map[string]rules.Policy{"p": {Inbound: []string{"GET|POST /seawall.test.Catalog/Gett"}}}}
	if err := grpcmw.Check(set); err == nil || !strings.Contains(err.Error(), "has no method Gett") {
		t.Errorf("got %v, expected the misspelled method", err)
	}
}
