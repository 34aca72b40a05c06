package breaker_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/rules"
)

func TestHalfOfLastTenOpensFor30sAndThreeProbesClose(t *testing.T) {
	runWithFakeClock(t, tenCallWindowRules(), func(f *fixture) {
		f.makeCalls(50, success)
		f.makeCalls(5, failure)
		f.assertRejected(30 * time.Second)
		time.Sleep(30*time.Second - 1)
		f.assertRejected(1)
		time.Sleep(time.Nanosecond)
		f.makeCalls(2, success)
		f.assertState(breaker.HalfOpen)
		f.makeCalls(1, success)
		expected := []breaker.Change{
			{From: breaker.Closed, To: breaker.Open, Reason: "errors", OpenFor: 30 * time.Second},
			{From: breaker.Open, To: breaker.HalfOpen, Reason: "elapsed"},
			{From: breaker.HalfOpen, To: breaker.Closed, Reason: "probes"},
		}
		if !slices.Equal(f.changes, expected) || f.Snapshot() != (breaker.Snapshot{}) {
			f.t.Fatalf("changes = %+v, snapshot = %+v", f.changes, f.Snapshot())
		}
	})
}

func TestSuccessThatReachesMinCallsTrips(t *testing.T) {
	runWithFakeClock(t, tenCallWindowRules(), func(f *fixture) {
		f.makeCalls(5, failure)
		f.makeCalls(100, neutral)
		f.makeCalls(5, success)
		f.assertOpenReason("errors")
	})
}

func TestHalfOfCallsSlowerThanASecondTrips(t *testing.T) {
	cfg := tenCallWindowRules()
	cfg.SlowAfter, cfg.Slow = time.Second, 50
	runWithFakeClock(t, cfg, func(f *fixture) {
		for range 5 {
			f.report(f.mustAllow(), success, time.Second)
			f.report(f.mustAllow(), success, time.Second+1)
		}
		f.assertOpenReason("slow")
		time.Sleep(30 * time.Second)
		f.report(f.mustAllow(), success, -1)
		f.report(f.mustAllow(), success, 2*time.Second)
		f.assertOpenReason("probe")
	})
}

func TestFiveConsecutiveFailuresOverAnHourTrip(t *testing.T) {
	cfg := defaultRules()
	cfg.Window, cfg.Consecutive = rules.Window{Span: 10 * time.Second}, 5
	runWithFakeClock(t, cfg, func(f *fixture) {
		f.makeCalls(4, failure)
		f.makeCalls(1, success)
		for range 5 {
			time.Sleep(12 * time.Minute)
			f.makeCalls(1, neutral)
			f.makeCalls(1, failure)
		}
		f.assertOpenReason("consecutive")
	})
}

func TestFailuresSlowerThanTheWindowTrip(t *testing.T) {
	cfg := defaultRules()
	cfg.Window = rules.Window{Span: 10 * time.Second}
	runWithFakeClock(t, cfg, func(f *fixture) {
		var pendingPermits []breaker.Permit
		for range 20 {
			pendingPermits = append(pendingPermits, f.mustAllow())
		}
		time.Sleep(15 * time.Second)
		for _, permit := range pendingPermits {
			f.report(permit, failure, 15*time.Second)
		}
		f.assertOpenReason("errors")
	})
}

func TestTimeWindowExpiresOldCalls(t *testing.T) {
	cfg := defaultRules()
	cfg.Window = rules.Window{Span: 10 * time.Second}
	runWithFakeClock(t, cfg, func(f *fixture) {
		f.makeCalls(19, failure)
		time.Sleep(10 * time.Second)
		f.makeCalls(100, success)
		time.Sleep(9 * time.Second)
		f.makeCalls(30, failure)
		time.Sleep(time.Second)
		f.makeCalls(1, success)
		f.assertOpenReason("errors")
	})
}

func TestSustainedTripsAfterFiveSecondsAndNotFour(t *testing.T) {
	for _, window := range []rules.Window{{Calls: 10}, {Span: time.Second}} {
		cfg := tenCallWindowRules()
		cfg.Window, cfg.Sustained = window, 5*time.Second
		runWithFakeClock(t, cfg, func(f *fixture) {
			failFor := func(d time.Duration) {
				f.makeCalls(10, failure)
				for range d / (100 * ms) {
					time.Sleep(100 * ms)
					f.makeCalls(1, failure)
					f.tryCall(0, success)
				}
			}
			failFor(4 * time.Second)
			f.makeCalls(20, success)
			time.Sleep(2 * time.Second)
			failFor(5 * time.Second)
			f.assertOpenReason("errors")
		})
	}
}

func TestIdleTimeEndsSustainedBreachInTimeWindow(t *testing.T) {
	cfg := tenCallWindowRules()
	cfg.Window, cfg.MinCalls, cfg.Sustained = rules.Window{Span: time.Second}, 1, 5*time.Second
	runWithFakeClock(t, cfg, func(f *fixture) {
		f.makeCalls(10, failure)
		time.Sleep(time.Minute)
		f.makeCalls(10, failure)
		f.assertState(breaker.Closed)
	})
}

func TestOutageTripsButTenPercentErrorsDoNot(t *testing.T) {
	runWithFakeClock(t, defaultRules(), func(f *fixture) {
		rng, ctx := rand.New(rand.NewPCG(1, 1)), f.t.Context()
		for i := range 1_000_000 {
			permit, _, ok := f.Allow(ctx, 0, 0)
			if !ok {
				f.t.Fatalf("open at call %d", i)
			}
			o := success
			if rng.IntN(10) == 0 {
				o = failure
			}
			f.Report(ctx, permit, o, 0, 0)
		}
		if failed := f.trip(0); failed > 50 {
			f.t.Fatalf("open after %d failures", failed)
		}
	})
}

func TestUpdateKeepsCounters(t *testing.T) {
	runWithFakeClock(t, defaultRules(), func(f *fixture) {
		f.makeCalls(30, success)
		f.makeCalls(10, failure)
		cfg := defaultRules()
		for _, cfg.Window = range []rules.Window{{Calls: 200}, {Span: time.Minute}, {Calls: 40}} {
			f.Update(cfg, 0)
			if got := f.Snapshot(); got != (breaker.Snapshot{Calls: 40, Failures: 10, Consecutive: 10}) || breaker.NeedsTiming(&cfg) != (cfg.Window.Span > 0) {
				f.t.Fatalf("under %+v: %+v, timed %v", cfg.Window, got, breaker.NeedsTiming(&cfg))
			}
		}
		cfg.Errors = 25
		f.Update(cfg, 0)
		f.makeCalls(1, success)
		f.assertOpenReason("errors")
	})
}
