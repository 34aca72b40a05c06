package observe_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

var (
	block   = observe.Event{Kind: observe.Block, Policy: "shop", Cause: verdict.CauseLimit}
	trip    = observe.Event{Kind: observe.Trip, Policy: "shop", Cause: verdict.CauseBreakerOpen}
	degrade = observe.Event{Kind: observe.Degrade, Policy: "shop", Cause: verdict.CauseTimeout, Step: verdict.StepLastGood}
)

// fixture is an Observer with one policy, connected to the real SDK.
type fixture struct {
	*observe.Observer
	t        testing.TB
	clock    clock.Clock
	counters *observe.PolicyCounters
	traces   *sdktrace.TracerProvider
	spans    *tracetest.SpanRecorder
	metrics  *sdkmetric.ManualReader
	log      bytes.Buffer
	snapshot observe.Snapshot
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{t: t, clock: clock.New(), spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
	f.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans))
	f.Observer = observe.New(observe.Config{
		TracerProvider: f.traces,
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.metrics)),
		Logger:         slog.New(slog.NewTextHandler(&f.log, nil)),
		Clock:          f.clock,
		Snapshot:       func() observe.Snapshot { return f.snapshot },
	})
	f.counters = f.PolicyCounters("shop")
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) emitEvents(ctx context.Context, e observe.Event, times int) {
	for range times {
		f.Emit(ctx, f.counters, f.clock.Now(), &e)
	}
}

func (f *fixture) readSnapshot(policies ...observe.Policy) observe.Snapshot {
	snapshot := observe.Snapshot{Policies: policies}
	f.FillSnapshot(&snapshot)
	return snapshot
}

func (f *fixture) readTraffic(policy string) observe.Traffic {
	return f.readSnapshot(observe.Policy{Name: policy}).Policies[0].Traffic
}

func (f *fixture) countSpans(name string) (n int) {
	for _, s := range f.spans.Ended() {
		if s.Name() == name {
			n++
		}
	}
	return n
}

// collectSeries returns every series as name{key=value,...}, without "seawall.".
func collectSeries(t testing.TB, reader sdkmetric.Reader) map[string]float64 {
	var data metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &data); err != nil {
		t.Fatal(err)
	}
	all := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch d := m.Data.(type) {
			case metricdata.Sum[int64]:
				addPoints(all, m.Name, d.DataPoints)
			case metricdata.Gauge[int64]:
				addPoints(all, m.Name, d.DataPoints)
			case metricdata.Gauge[float64]:
				addPoints(all, m.Name, d.DataPoints)
			}
		}
	}
	return all
}

func addPoints[N int64 | float64](all map[string]float64, name string, points []metricdata.DataPoint[N]) {
	for _, p := range points {
		var labels []string
		for _, kv := range p.Attributes.ToSlice() {
			labels = append(labels, string(kv.Key)+"="+kv.Value.AsString())
		}
		all[strings.ReplaceAll(name+"{"+strings.Join(labels, ",")+"}", "seawall.", "")] = float64(p.Value)
	}
}

func (f *fixture) assertSeries(expected map[string]float64) {
	f.t.Helper()
	all := collectSeries(f.t, f.metrics)
	for name, value := range expected {
		if actual, ok := all[name]; !ok || actual != value {
			f.t.Errorf("%s = %v (present: %v), expected %v", name, actual, ok, value)
		}
	}
}
