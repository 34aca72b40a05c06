package interop

import (
	"slices"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
)

// traceTwoCalls makes two calls, each under a span of its own named "request",
// through otelgrpc and Seawall at both ends. It returns the second's spans.
func traceTwoCalls(t *testing.T, rules string) []sdktrace.ReadOnlySpan {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	otel := []otelgrpc.Option{otelgrpc.WithTracerProvider(provider), otelgrpc.WithPropagators(propagation.TraceContext{})}
	g := newGuard(t, rules, seawall.WithTracerProvider(provider))
	server, conn := startTestService(t,
		append(grpcmw.ServerOptions(g), grpc.StatsHandler(otelgrpc.NewServerHandler(otel...))),
		append(grpcmw.DialOptions(g), grpc.WithStatsHandler(otelgrpc.NewClientHandler(otel...))))

	var last trace.TraceID
	for range 2 {
		ctx, span := provider.Tracer("test").Start(t.Context(), "request")
		if _, err := testpb.NewTestServiceClient(conn).EmptyCall(ctx, &testpb.Empty{}); err != nil {
			t.Fatal(err)
		}
		span.End()
		last = span.SpanContext().TraceID()
	}
	server.GracefulStop() // waits for the server's spans to end
	return slices.DeleteFunc(recorder.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.SpanContext().TraceID() != last })
}

// assertChildSpanAndEvent checks that name is both a child span and an event of the span of that kind.
func assertChildSpanAndEvent(t *testing.T, spans []sdktrace.ReadOnlySpan, kind trace.SpanKind, name string) {
	t.Helper()
	for _, parent := range spans {
		child := slices.ContainsFunc(spans, func(s sdktrace.ReadOnlySpan) bool {
			return s.Name() == name && s.Parent().SpanID() == parent.SpanContext().SpanID()
		})
		event := slices.ContainsFunc(parent.Events(), func(e sdktrace.Event) bool { return e.Name == name })
		if parent.SpanKind() == kind && child && event {
			return
		}
	}
	t.Errorf("no %v span has the child and the event %s", kind, name)
}

const degradesSecondCall = `read_only: true, limits: [{quota: 1/h}], last_good: {shared: true}`

func TestServerEventsAreRecordedOnOtelgrpcSpan(t *testing.T) {
	spans := traceTwoCalls(t, `policies: {p: {inbound: ["/"], degrade_on_limit: true, `+degradesSecondCall+`}}`)
	assertChildSpanAndEvent(t, spans, trace.SpanKindServer, "seawall.block")
	assertChildSpanAndEvent(t, spans, trace.SpanKindServer, "seawall.degrade")
}

func TestClientEventsAreRecordedOnCallerSpan(t *testing.T) {
	spans := traceTwoCalls(t, `policies: {p: {outbound: ["/"], `+degradesSecondCall+`}}`)
	assertChildSpanAndEvent(t, spans, trace.SpanKindInternal, "seawall.block")
	assertChildSpanAndEvent(t, spans, trace.SpanKindInternal, "seawall.degrade")
	if slices.ContainsFunc(spans, func(s sdktrace.ReadOnlySpan) bool { return s.SpanKind() == trace.SpanKindClient }) {
		t.Error("a call that was never made has a client span")
	}
}
