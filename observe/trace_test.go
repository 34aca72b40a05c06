package observe_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/seawall-go/seawall/observe"
)

func withUnsampledSpan(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1},
	}))
}

func TestEventCreatesChildSpanAndSpanEvent(t *testing.T) {
	expected := []attribute.KeyValue{
		attribute.String("seawall.policy", "shop"), attribute.String("seawall.cause", "timeout"),
		attribute.String("seawall.step", "last-good"), attribute.Bool("seawall.dry_run", true),
		attribute.Int("seawall.attempt", 2), attribute.Float64("seawall.age", 1.5), attribute.String("seawall.error", "late"),
	}
	for kind, name := range map[observe.Kind]string{
		observe.Block: "seawall.block", observe.Trip: "seawall.trip", observe.Degrade: "seawall.degrade",
		observe.Recover: "seawall.recover", observe.Retry: "seawall.retry",
	} {
		f := newFixture(t)
		ctx, request := f.traces.Tracer("test").Start(t.Context(), "request")
		e := degrade
		e.Kind, e.DryRun, e.Attempt, e.Age, e.Err = kind, true, 2, 1500*time.Millisecond, errors.New("late")
		f.emitEvents(ctx, e, 30)
		request.End()

		if n := f.countSpans(name); n != 30 {
			t.Fatalf("%d spans named %s, expected 30", n, name)
		}
		child, parent := f.spans.Ended()[0], f.spans.Ended()[30]
		if !child.Parent().Equal(parent.SpanContext()) || !slices.Equal(child.Attributes(), expected) {
			t.Errorf("%s has parent %v and attributes %v", name, child.Parent(), child.Attributes())
		}
		if events := parent.Events(); len(events) != 30 || events[0].Name != name || !slices.Equal(events[0].Attributes, expected) {
			t.Errorf("%s: the request's events are %v", name, events)
		}
		if parent.Status().Code != codes.Unset {
			t.Errorf("%s set the request's status to %v", name, parent.Status())
		}
	}
}

func TestRootSpansAreRateLimitedPerPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		for range 300 {
			f.emitEvents(t.Context(), block, 5)
			time.Sleep(10 * time.Millisecond)
		}
		if n := f.countSpans("seawall.block"); n != 30 {
			t.Errorf("%d spans in 3s, expected 30", n)
		}
		time.Sleep(time.Second)
		f.emitEvents(t.Context(), block, 100)
		f.counters = f.PolicyCounters("other")
		f.emitEvents(t.Context(), block, 100)
		if n := f.countSpans("seawall.block"); n != 50 {
			t.Errorf("%d spans after 100 events on each of two policies, expected 50", n)
		}
	})
}

func TestRootSpanLimitIsSharedByAllKinds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.emitEvents(t.Context(), trip, 1)
		time.Sleep(900 * time.Millisecond)
		f.emitEvents(t.Context(), block, 1000)
		f.emitEvents(t.Context(), degrade, 1000)
		time.Sleep(200 * time.Millisecond) // only the trip's span leaves the window
		f.emitEvents(t.Context(), degrade, 1000)
		if blocks, degrades := f.countSpans("seawall.block"), f.countSpans("seawall.degrade"); blocks != 9 || degrades != 1 {
			t.Errorf("%d block and %d degrade spans, expected 9 and 1", blocks, degrades)
		}
	})
}

func TestUnsampledRequestIsCountedWithoutSpan(t *testing.T) {
	f := newFixture(t)
	f.emitEvents(withUnsampledSpan(t.Context()), block, 25)
	if n := len(f.spans.Started()); n != 0 {
		t.Errorf("%d spans", n)
	}
	f.assertSeries(map[string]float64{"blocks{cause=limit,policy=shop}": 25})
}

// The global providers can be installed only once, so this runs in a process of its own.
func TestGlobalProvidersInstalledAfterNewAreUsed(t *testing.T) {
	if os.Getenv("SEAWALL_TEST_GLOBALS") == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "SEAWALL_TEST_GLOBALS=1", "GORACE=atexit_sleep_ms=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	o := observe.New(observe.Config{})
	spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))

	o.Emit(t.Context(), o.PolicyCounters("shop"), 0, new(block))
	if n, counted := len(spans.Ended()), collectSeries(t, reader)["blocks{cause=limit,policy=shop}"]; n != 1 || counted != 1 {
		t.Errorf("%d spans and a count of %v, expected 1 and 1", n, counted)
	}
	o.Close()
	if remaining := collectSeries(t, reader); len(remaining) != 0 {
		t.Errorf("after Close: %v", remaining)
	}
}
