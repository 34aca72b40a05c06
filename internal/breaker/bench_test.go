package breaker_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
)

func TestCallsWhileClosedDoNotAllocate(t *testing.T) {
	runWithFakeClock(t, defaultRules(), func(f *fixture) {
		if allocs := testing.AllocsPerRun(3, func() {
			for i := range uint64(500) {
				if f.tryCall(i+1, success); i%10 == 0 {
					f.tryCall(i+1, failure)
				}
			}
		}); allocs != 0 {
			f.t.Fatalf("%v allocations", allocs)
		}
	})
}

func TestConcurrentCallsAreAllCounted(t *testing.T) {
	cfg := defaultRules()
	cfg.Window.Calls = 100_000
	runWithFakeClock(t, cfg, func(f *fixture) {
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 200 {
					f.makeCalls(9, success)
					f.makeCalls(1, failure)
				}
			})
		}
		wg.Wait()
		if got := f.Snapshot(); got.Calls != 8000 || got.Failures != 800 {
			f.t.Fatalf("got %+v", got)
		}
	})
}

// BenchmarkClosed times Allow and Report together, for calls a microsecond apart.
func BenchmarkClosed(b *testing.B) {
	timed := defaultRules()
	timed.Window = rules.Window{Span: 10 * time.Second}
	for _, bench := range []struct {
		name            string
		cfg             rules.Breaker
		inbound, errors bool
	}{
		{"outbound", defaultRules(), false, false},
		{"inbound", defaultRules(), true, false},
		{"time window", timed, false, false},
		{"outbound with errors", defaultRules(), false, true},
		{"inbound with errors", defaultRules(), true, true},
	} {
		b.Run(bench.name, func(b *testing.B) {
			br, ctx := breaker.New(bench.cfg, 0, clock.New(), nil), context.Background()
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				client, o, now := uint64(0), success, clock.Time(i)*1000
				if bench.inbound {
					client = uint64(1 + i&1023)
				}
				if bench.errors && i%10 == 0 {
					o = failure
				}
				permit, _, _ := br.Allow(ctx, client, now)
				br.Report(ctx, permit, o, 0, now)
			}
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	br, ctx := breaker.New(tenCallWindowRules(), 0, clock.New(), nil), context.Background()
	for b.Loop() {
		if permit, _, ok := br.Allow(ctx, 1, 0); ok {
			br.Report(ctx, permit, failure, 0, 0)
		}
	}
}
