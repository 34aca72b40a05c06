package observe_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func TestHotPathsDoNotAllocate(t *testing.T) {
	f := newFixture(t)
	key := t.Name()
	newBlockEmitter := func(ctx context.Context) func() {
		return func() {
			f.Emit(ctx, f.counters, 0, &observe.Event{Kind: observe.Block, Policy: "shop", Cause: verdict.CauseLimit})
		}
	}
	for name, hotPath := range map[string]func(){
		"rejections with no parent span": newBlockEmitter(t.Context()),
		"an unsampled parent":            newBlockEmitter(withUnsampledSpan(t.Context())),
		"a call":                         func() { f.counters.RecordCall(verdict.Success); f.counters.RecordLatency(time.Millisecond) },
		"a repeated warning":             func() { f.WarnOnce(key, "test warning", slog.String("feature", key)) },
	} {
		for range 20 {
			hotPath()
		}
		if n := testing.AllocsPerRun(100, hotPath); n != 0 {
			t.Errorf("%s allocates %v times", name, n)
		}
	}
}

func BenchmarkEmit(b *testing.B) {
	sdk := sdktrace.NewTracerProvider()
	sampled, _ := sdk.Tracer("bench").Start(b.Context(), "request")
	on := observe.Config{TracerProvider: sdk}
	for _, c := range []struct {
		name       string
		cfg        observe.Config
		ctx        context.Context
		subscriber func(observe.Event)
	}{
		{"no SDK", observe.Config{}, b.Context(), nil},
		{"no parent", on, b.Context(), nil},
		{"unsampled parent", on, withUnsampledSpan(b.Context()), nil},
		{"sampled parent", on, sampled, nil},
		{"subscriber", observe.Config{}, b.Context(), func(observe.Event) {}},
	} {
		b.Run(c.name, func(b *testing.B) {
			o := observe.New(c.cfg)
			defer o.Close()
			o.Subscribe(c.subscriber)
			counters, e := o.PolicyCounters("shop"), block
			var now clock.Time
			b.ReportAllocs()
			for b.Loop() {
				now = now.Add(300 * time.Nanosecond)
				o.Emit(c.ctx, counters, now, &e)
			}
		})
	}
}
