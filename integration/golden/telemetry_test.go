package golden_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/rules"
)

const telemetryRules = `
features: {reviews: {}}
policies:
  shop:
    limits: [{quota: 1/m, enforce: 0%}]
    concurrency: {max: 5}
    breaker: {consecutive: 2, probes: 1, open_for: 5s}
    retry: {attempts: 2}
    read_only: true
    last_good: {shared: true}
`

// listAttributeKeys returns the attribute keys of all points.
func listAttributeKeys[N int64 | float64](points []metricdata.DataPoint[N]) (keys []string) {
	for _, point := range points {
		for _, attr := range point.Attributes.ToSlice() {
			keys = append(keys, string(attr.Key))
		}
	}
	return keys
}

// collectTelemetry opens and closes a breaker, and describes each metric, span and attribute that results.
func collectTelemetry(t *testing.T) []string {
	reader, spans := sdkmetric.NewManualReader(), tracetest.NewSpanRecorder()
	set, err := rules.Parse([]byte(telemetryRules))
	requireNoError(t, err)
	guard, err := seawall.New(set, seawall.WithLogger(slog.New(slog.DiscardHandler)),
		seawall.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))),
		seawall.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	requireNoError(t, err)
	defer func() { requireNoError(t, guard.Close()) }()
	_, err = seawall.NewTiers(guard, "prices", fallback.Level[int]{Name: "live", Load: func(context.Context, string) (int, error) { return 0, nil }})
	requireNoError(t, err)
	r, call := &replica{t: t, guard: guard, backendStatus: http.StatusOK}, callDo(1)
	for _, op := range []operation{call, withStatus(http.StatusInternalServerError, call), call, call, call} {
		op(r)
		time.Sleep(3 * time.Second)
	}

	lines := make(map[string]bool)
	var metrics metricdata.ResourceMetrics
	requireNoError(t, reader.Collect(t.Context(), &metrics))
	for _, scope := range metrics.ScopeMetrics {
		lines["meter "+scope.Scope.Name] = true
		for _, m := range scope.Metrics {
			var kind string
			var keys []string
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				kind, keys = "int64 sum", listAttributeKeys(data.DataPoints)
			case metricdata.Gauge[int64]:
				kind, keys = "int64 gauge", listAttributeKeys(data.DataPoints)
			case metricdata.Gauge[float64]:
				kind, keys = "float64 gauge", listAttributeKeys(data.DataPoints)
			}
			lines[fmt.Sprintf("metric %s: %s, unit [%s]", m.Name, kind, m.Unit)] = true
			for _, key := range keys {
				lines[fmt.Sprintf("metric %s: attribute %s", m.Name, key)] = true
			}
		}
	}
	for _, span := range spans.Ended() {
		lines["tracer "+span.InstrumentationScope().Name] = true
		for _, attr := range span.Attributes() {
			lines[fmt.Sprintf("span %s: attribute %s, %s", span.Name(), attr.Key, attr.Value.Type())] = true
		}
	}
	return slices.Sorted(maps.Keys(lines))
}

func TestTelemetryNamesMatchRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		actual := collectTelemetry(t)
		recordGolden(t, "telemetry.json", actual)
		for _, expected := range readGolden[[]string](t, "telemetry.json") {
			if !slices.Contains(actual, expected) {
				t.Errorf("not reported: %s", expected)
			}
		}
	})
}
