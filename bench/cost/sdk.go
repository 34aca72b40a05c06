package main

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
)

// sdk is the real OpenTelemetry SDK with no-op exporters.
type sdk struct {
	traces  *sdktrace.TracerProvider
	metrics *sdkmetric.MeterProvider
}

func (s *fixture) sdk() sdk {
	k := sdk{
		sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter())),
		sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())),
	}
	s.cleanup(func() {
		_ = k.traces.Shutdown(context.Background())
		_ = k.metrics.Shutdown(context.Background())
	})
	return k
}

// telemetry is a peer's instrumentation. It counts calls by final state, and adds a span event for a
// rejected or degraded call. A nil value records nothing.
type telemetry struct {
	calls          metric.Int64Counter
	optionsByState [degraded + 1][]metric.AddOption
}

func (s *fixture) telemetry(w workload) *telemetry {
	if !w.sdk {
		return nil
	}
	tel := &telemetry{calls: must(s.sdk().metrics.Meter("peer").Int64Counter("calls"))}
	for finalState, name := range []string{"allowed", "rejected", "failed", "degraded"} {
		set := attribute.NewSet(attribute.String("policy", policyName), attribute.String("state", name))
		tel.optionsByState[finalState] = []metric.AddOption{metric.WithAttributeSet(set)}
	}
	return tel
}

func (s *telemetry) count(ctx context.Context, finalState state) {
	if s == nil {
		return
	}
	s.calls.Add(ctx, 1, s.optionsByState[finalState]...)
	if finalState == rejected || finalState == degraded {
		trace.SpanFromContext(ctx).AddEvent("blocked")
	}
}
