package conformance

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/seawall-go/seawall"
)

// telemetryFixture adds the real OpenTelemetry SDK to the test fixture.
type telemetryFixture struct {
	*fixture
	spans   *tracetest.SpanRecorder
	tracing *sdktrace.TracerProvider
	metrics *sdkmetric.ManualReader
}

func (f *fixture) startWithTelemetry(policy string, sampler sdktrace.Sampler) *telemetryFixture {
	s := &telemetryFixture{fixture: f, spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
	s.tracing = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(s.spans), sdktrace.WithSampler(sampler))
	f.start(policy, seawall.WithTracerProvider(s.tracing),
		seawall.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(s.metrics))))
	return s
}

// assertTraced sends c within a span, and checks that its child spans and its span
// events both equal expected. Each is given as its name, cause, step and dry-run flag.
func (s *telemetryFixture) assertTraced(c call, expected ...string) {
	s.Helper()
	s.spans.Reset()
	ctx, request := s.tracing.Tracer("test").Start(s.Context(), "request")
	c.ctx = ctx
	s.doCall(c)
	var spans, events []string
	for _, span := range s.spans.Ended() {
		assertEqual(s.fixture, "parent of "+span.Name(), span.Parent().SpanID(), request.SpanContext().SpanID())
		spans = append(spans, s.describeSpan(span.Name(), span.Attributes()))
	}
	for _, event := range request.(sdktrace.ReadOnlySpan).Events() {
		events = append(events, s.describeSpan(event.Name, event.Attributes))
	}
	if !slices.Equal(spans, expected) || !slices.Equal(events, expected) {
		s.Errorf("spans %q and events %q, expected %q", spans, events, expected)
	}
}

func (s *telemetryFixture) describeSpan(name string, attrs []attribute.KeyValue) string {
	set := attribute.NewSet(attrs...)
	policy, _ := set.Value("seawall.policy")
	assertEqual(s.fixture, "policy of "+name, policy.AsString(), policyName)
	for _, key := range []attribute.Key{"seawall.cause", "seawall.step", "seawall.dry_run"} {
		if value, ok := set.Value(key); ok {
			name += " " + value.String()
		}
	}
	return name
}

// collectCounters returns every series of every counter, by its name and attributes.
func (s *telemetryFixture) collectCounters() map[string]int64 {
	var collected metricdata.ResourceMetrics
	if err := s.metrics.Collect(context.Background(), &collected); err != nil {
		s.Fatal(err)
	}
	series := make(map[string]int64)
	for _, m := range collected.ScopeMetrics[0].Metrics {
		sum, _ := m.Data.(metricdata.Sum[int64])
		for _, point := range sum.DataPoints {
			series[strings.ReplaceAll(m.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder()), "seawall.", "")] = point.Value
		}
	}
	return series
}

var telemetry = []behaviour{
	{"each block, trip, degrade and recovery is a span and an event, and a healthy call is neither", all, func(f *fixture) {
		s := f.startWithTelemetry(`breaker: {consecutive: 1, probes: 1}, last_good: {}`, sdktrace.AlwaysSample())
		s.assertTraced(call{})
		s.assertTraced(call{backend: failure}, "seawall.trip failure", "seawall.degrade failure last-good")
		s.assertTraced(call{}, "seawall.block breaker-open", "seawall.degrade breaker-open last-good")
		f.advanceTime(2 * time.Second)
		s.assertTraced(call{}, "seawall.recover")
		f.assertLogged("breaker opened", 1)
		f.assertLogged("breaker closed", 1)
	}},
	{"a timeout creates one block span", all, func(f *fixture) {
		s := f.startWithTelemetry(`timeout: 1s, default: {body: '"default"'}`, sdktrace.AlwaysSample())
		s.assertTraced(call{backend: hang}, "seawall.block timeout", "seawall.degrade timeout default")
	}},
	{"each attempt after the first is a retry span", outbound, func(f *fixture) {
		s := f.startWithTelemetry(`retry: {}`, sdktrace.AlwaysSample())
		s.assertTraced(call{backend: failure}, "seawall.retry failure", "seawall.retry failure")
	}},
	{"a dry run has the same span names and the dry_run attribute", all, func(f *fixture) {
		s := f.startWithTelemetry(`enforce: 0%, limits: {quota: 1/m}`, sdktrace.AlwaysSample())
		s.assertTraced(call{})
		s.assertTraced(call{}, "seawall.block limit true")
	}},
	{"root spans are limited to ten per second", all, func(f *fixture) {
		s := f.startWithTelemetry(`limits: {quota: 1/h}`, sdktrace.AlwaysSample())
		f.repeatCall(50, call{})
		assertEqual(f, "spans", len(s.spans.Ended()), 10)
		f.advanceTime(time.Second)
		f.repeatCall(50, call{})
		assertEqual(f, "spans", len(s.spans.Ended()), 20)
	}},
	{"metrics count every call regardless of sampling, and have no caller or item attribute", all, func(f *fixture) {
		s := f.startWithTelemetry(`limits: {quota: 6/m, by: $ITEM}, last_good: {}`, sdktrace.NeverSample())
		f.repeatCall(3, call{item: "kettle"})
		f.repeatCall(2, call{item: "kettle", backend: failure})
		f.startCall(call{item: "kettle", backend: hang}).cancelAndWait()
		f.repeatCall(4, call{item: "kettle"})
		counters := s.collectCounters()
		for series, expected := range map[string]int64{
			"calls outcome=success,policy=shop": 3, "calls outcome=failure,policy=shop": 2, "calls outcome=neutral,policy=shop": 1,
			"blocks cause=limit,policy=shop": 4, "degrades cause=failure,policy=shop,step=last-good": 2,
		} {
			assertEqual(f, series, counters[series], expected)
		}
		for series := range counters {
			if strings.Contains(series, "kettle") || strings.Contains(series, "=ann") || strings.Contains(series, "192.0.2") {
				f.Errorf("the series %q has an unbounded attribute", series)
			}
		}
	}},
}
