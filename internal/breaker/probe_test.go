package breaker_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/verdict"
)

func TestOpenPeriodDoublesToMaxAndResetsAfterRecovery(t *testing.T) {
	runWithFakeClock(t, defaultRules(), func(f *fixture) {
		for range 20 {
			for _, seconds := range []int{1, 2, 4, 8, 15, 15} {
				period := time.Duration(seconds) * time.Second
				f.trip(0)
				_, wait, _ := f.allow(0)
				if wait < period || wait > min(period*12/10, 15*time.Second) || wait != f.changes[len(f.changes)-1].OpenFor {
					f.t.Fatalf("open for %v, expected %v plus up to 20%%", wait, period)
				}
				time.Sleep(wait)
				f.assertState(breaker.HalfOpen)
			}
			f.makeCalls(3, success)
			f.assertState(breaker.Closed)
		}
		if f.changes[0].OpenFor == time.Second && f.changes[2].OpenFor == 2*time.Second {
			f.t.Fatal("no jitter")
		}
	})
}

func TestNeutralProbeReleasesPermitWithoutTransition(t *testing.T) {
	runWithFakeClock(t, tenCallWindowRules(), func(f *fixture) {
		f.tripAndWait()
		f.makeCalls(100, neutral)
		f.assertState(breaker.HalfOpen)
		for range 3 {
			if !f.mustAllow().IsProbe() {
				f.t.Fatal("not a probe")
			}
		}
		f.assertRejected(time.Second)
	})
}

func TestUnreportedProbeReleasesPermitAtTimeout(t *testing.T) {
	for timeout, probeTimeout := range map[time.Duration]time.Duration{0: 10 * time.Second, 300 * ms: 300 * ms} {
		runWithFakeClock(t, tenCallWindowRules(), func(f *fixture) {
			f.Update(tenCallWindowRules(), timeout)
			f.tripAndWait()
			for range 3 {
				f.mustAllow()
			}
			time.Sleep(probeTimeout - ms)
			f.assertRejected(ms)
			time.Sleep(ms)
			f.makeCalls(3, success)
			f.assertState(breaker.Closed)
		})
	}
}

func TestProbeThatReportsLateStillCounts(t *testing.T) {
	for o, expected := range map[verdict.Outcome]breaker.State{success: breaker.Closed, failure: breaker.Open, neutral: breaker.HalfOpen} {
		runWithFakeClock(t, tenCallWindowRules(), func(f *fixture) {
			f.tripAndWait()
			late := []breaker.Permit{f.mustAllow(), f.mustAllow(), f.mustAllow()}
			time.Sleep(15 * time.Second)
			for range 3 {
				f.mustAllow()
			}
			for _, permit := range late {
				f.report(permit, o, 15*time.Second)
			}
			f.assertState(expected)
		})
	}
}

func TestResultsFromAnEarlierStateAreIgnored(t *testing.T) {
	runWithFakeClock(t, tenCallWindowRules(), func(f *fixture) {
		old := []breaker.Permit{{}, f.mustAllow(), f.mustAllow(), f.mustAllow(), f.mustAllow()}
		f.tripAndWait()
		probe := f.mustAllow()
		f.report(old[1], failure, 0)
		f.report(old[2], success, 0)
		f.assertState(breaker.HalfOpen)
		f.tripAndWait()
		f.report(probe, failure, 0)
		f.makeCalls(3, success)
		f.report(old[0], failure, 0)
		f.report(old[3], failure, 0)
		f.report(old[4], success, 0)
		if got := f.Snapshot(); got != (breaker.Snapshot{}) {
			f.t.Fatalf("got %+v", got)
		}
	})
}

func TestUpdateKeepsAnOpenBreakerOpen(t *testing.T) {
	runWithFakeClock(t, tenCallWindowRules(), func(f *fixture) {
		f.trip(0)
		time.Sleep(10 * time.Second)
		cfg := defaultRules()
		cfg.Probes = 1
		f.Update(cfg, 0)
		f.assertRejected(20 * time.Second)
		time.Sleep(20 * time.Second)
		f.makeCalls(1, success)
		f.assertState(breaker.Closed)
	})
}

func TestResetClosesAndClearsCounters(t *testing.T) {
	runWithFakeClock(t, tenCallWindowRules(), func(f *fixture) {
		f.trip(0)
		f.Reset(f.t.Context())
		f.makeCalls(9, failure)
		f.Reset(f.t.Context())
		if len(f.changes) != 2 || f.changes[1].Reason != "reset" || f.Snapshot() != (breaker.Snapshot{}) {
			f.t.Fatalf("changes = %+v, snapshot = %+v", f.changes, f.Snapshot())
		}
	})
}

func TestOnChangeIsOrderedAndMayUseBreaker(t *testing.T) {
	type caller struct{}
	cfg, clk := tenCallWindowRules(), clock.New()
	cfg.Consecutive, cfg.OpenFor, cfg.MaxOpenFor = 2, time.Microsecond, time.Microsecond
	var b *breaker.Breaker
	var state breaker.State
	b = breaker.New(cfg, 0, clk, func(ctx context.Context, c breaker.Change) {
		if c.From != state || c.To == breaker.Open && ctx.Value(caller{}) == nil {
			t.Errorf("change %+v in state %v, with caller %v", c, state, ctx.Value(caller{}))
		}
		state = c.To
		b.Snapshot()
	})
	var wg sync.WaitGroup
	for g := range 4 {
		ctx := context.WithValue(t.Context(), caller{}, g)
		wg.Go(func() {
			for i := range 3000 {
				if permit, _, ok := b.Allow(ctx, uint64(g), clk.Now()); ok {
					b.Report(ctx, permit, verdict.Outcome(i/5%3), 0, clk.Now())
				}
			}
		})
	}
	wg.Wait()
	b.Reset(t.Context())
	if state != breaker.Closed {
		t.Errorf("last reported state = %v, expected closed", state)
	}
}
