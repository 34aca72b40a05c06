package seawall_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func TestDryRunReportsRejectionsWithoutAffectingCalls(t *testing.T) {
	for cause, keys := range map[verdict.Cause]string{
		verdict.CauseLimit:       "limits: {rate: 1/h, wait: 1m}",
		verdict.CauseFeatureOff:  "feature: f",
		verdict.CauseOverload:    "concurrency: {max: 1, wait: 1m}",
		verdict.CauseBreakerOpen: "breaker: {consecutive: 1, open_for: 1m}",
		verdict.CauseTimeout:     "timeout: 1s",
	} {
		t.Run(cause.String(), func(t *testing.T) {
			runWithFakeClock(t, formatFeature("enabled: false")+formatPolicy("enforce: 0%, "+defaultKeys+", "+keys), func(t *testing.T, f *fixture) {
				f.do(fail).assertError(t, errBroken)
				if cause == verdict.CauseOverload {
					defer f.startBlockedCalls(1)()
				}
				start := time.Now()
				f.do(withDelay(2*time.Second, func(ctx context.Context) (string, error) { return "real", ctx.Err() })).assertSuccess(t)
				assertEqual(t, "duration", time.Since(start), 2*time.Second)

				for _, kind := range []observe.Kind{observe.Block, observe.Degrade} {
					events := f.getEvents(kind)
					if len(events) == 0 || !events[len(events)-1].DryRun || events[len(events)-1].Cause != cause {
						t.Errorf("got %v, expected a dry-run %s for %s", events, kind, cause)
					}
				}
				assertEqual(t, "blocked and degraded", f.getPolicySnapshot("p").Traffic.Blocked+f.getPolicySnapshot("p").Traffic.Degraded, 0)
			})
		})
	}
}

func TestDryRunSkipsRetriesAndFallbackFunction(t *testing.T) {
	runWithFakeClock(t, formatPolicy("enforce: 0%, read_only: true, retry: {}, breaker: {consecutive: 2}"), func(t *testing.T, f *fixture) {
		o := f.do(fail, withFallbackFunc(func(context.Context) (string, error) {
			t.Error("the fallback function ran")
			return "", nil
		}))
		assertEqual(t, "outcome", o, doResult{"", errBroken, seawall.Info{Attempts: 1}})
		assertEqual(t, "step", f.assertOneEvent(observe.Degrade).Step, verdict.StepFunc)
		assertEqual(t, "DryRun of the retry", f.assertOneEvent(observe.Retry).DryRun, true)
		f.do(fail)
		assertEqual(t, "DryRun of the trip", f.assertOneEvent(observe.Trip).DryRun, true)
	})
}

func TestDryRunLimitDoesNotDisableOtherLimits(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: [{name: trial, quota: 1/s, enforce: 0%}, {name: plan, quota: 2/m}]"), func(t *testing.T, f *fixture) {
		assertEqual(t, "admitted", f.countAdmitted(3), 2)
		var actual []string
		for _, e := range f.getEvents(observe.Block) {
			actual = append(actual, fmt.Sprint(e.Subject, " ", e.DryRun))
		}
		assertEqual(t, "blocks", fmt.Sprint(actual), "[trial true trial true plan false]")
	})
}

func TestDryRunPolicyDoesNotDisableGlobalRules(t *testing.T) {
	runWithFakeClock(t, "edge: {deny: 192.0.2.9, limits: {quota: 1/m}}\n"+formatPolicy("inbound: [/], enforce: 0%"), func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(succeed))
		assertEqual(t, "denied", serveGet(h, "/", "192.0.2.9").Code, http.StatusForbidden)
		assertEqual(t, "first", serveGet(h, "/", "192.0.2.1").Code, http.StatusOK)
		assertEqual(t, "second", serveGet(h, "/", "192.0.2.1").Code, http.StatusTooManyRequests)
	})
}

func TestDegradeNeverAppliesInDryRun(t *testing.T) {
	runWithFakeClock(t, "policies: {p: {enforce: 0%, degrade: never}, inner: {"+defaultKeys+"}}", func(t *testing.T, f *fixture) {
		f.do(f.newGuardedFunc("inner", fail)).assertError(t, errBroken)
	})
}

func TestEnforcedFractionIsDeterministicAndMonotonic(t *testing.T) {
	const callers = 150
	byKey := func(f *fixture) func(int) bool {
		return func(i int) bool { return f.doWith(t.Context(), "p", strconv.Itoa(i), succeed).err != nil }
	}
	byAddress := func(f *fixture) func(int) bool {
		h := httpmw.Middleware(f.Guard)(newHandler(succeed))
		return func(i int) bool { return serveGet(h, "/", "192.0.2."+strconv.Itoa(i)).Code != http.StatusOK }
	}
	for keys, newProbe := range map[string]func(*fixture) func(int) bool{
		"enforce: %d%%, limits: {quota: 1/h}":               byKey,
		"limits: {quota: 1/h, by: key, enforce: %d%%}":      byKey,
		"inbound: [/], enforce: %d%%, limits: {quota: 1/h}": byAddress,
		"inbound: [/], limits: {quota: 1/h, enforce: %d%%}": byAddress,
	} {
		var before []int
		for _, percent := range []int{20, 20, 60, 100} {
			f := newFixture(t, formatPolicy(fmt.Sprintf(keys, percent)))
			isRejected := newProbe(f)
			var rejected []int
			for i := range callers {
				if isRejected(i); isRejected(i) {
					rejected = append(rejected, i)
				}
			}
			if actual := 100 * len(rejected) / callers; actual < percent-10 || actual > percent+10 || percent == 100 && actual != 100 {
				t.Errorf(keys+" rejected %d%% of callers", percent, actual)
			}
			if slices.ContainsFunc(before, func(i int) bool { return !slices.Contains(rejected, i) }) {
				t.Errorf(keys+" admitted a caller that a lower percentage rejected", percent)
			}
			before = rejected
		}
	}
}

func TestDryRunDoesNotReportCallThatWouldQueue(t *testing.T) {
	runWithFakeClock(t, formatPolicy("enforce: 0%, limits: {rate: 100/s, burst: 1, wait: 50ms}"), func(t *testing.T, f *fixture) {
		start := time.Now()
		assertEqual(t, "admitted", f.countAdmitted(10), 10)
		assertEqual(t, "duration", time.Since(start), 0)
		assertEqual(t, "dry-run blocks", len(f.getEvents(observe.Block)), 4)
	})
}

func TestDryRunIgnoresPriorityInGlobalQueue(t *testing.T) {
	text := "edge: {concurrency: {max: 1, queue: 1, wait: 1m}}\n" + formatPolicy("inbound: [/trial], priority: low, enforce: 0%")
	runWithFakeClock(t, text, func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(withDelay(time.Second, succeed)))
		var codes [3]int
		for i, path := range []string{"/", "/trial", "/"} {
			go func() { codes[i] = serveGet(h, path, "192.0.2.1").Code }()
			advanceTime(time.Millisecond)
		}
		advanceTime(time.Minute)
		assertEqual(t, "statuses", codes, [3]int{http.StatusOK, http.StatusOK, http.StatusServiceUnavailable})
	})
}

func TestDryRunCallerConsumesNoTokenOfEnforcedCaller(t *testing.T) {
	runWithFakeClock(t, formatPolicy("enforce: 50%, limits: {rate: 10/s, burst: 1, wait: 1s}"), func(t *testing.T, f *fixture) {
		for i := range 1000 { // enforced calls queue, so they do not exceed the rate
			f.doWith(t.Context(), "p", strconv.Itoa(i/100), succeed).assertSuccess(t)
		}
	})
}

func TestChaosRequiresWithChaosAndEnforcedPolicy(t *testing.T) {
	const keys = "chaos: {errors: 100%, latency: 1s}"
	assertNoChaos := func(t *testing.T, f *fixture) {
		start := time.Now()
		f.do(succeed).assertSuccess(t)
		assertEqual(t, "duration", time.Since(start), 0)
	}
	runWithFakeClock(t, formatPolicy(keys), assertNoChaos)
	runWithFakeClock(t, formatPolicy(keys+", enforce: 0%"), assertNoChaos, seawall.WithChaos())
}

func TestInjectedErrorIsFailureForBreakerRetryAndFallback(t *testing.T) {
	runWithFakeClock(t, formatPolicy("chaos: {errors: 100%}, breaker: {}"), func(t *testing.T, f *fixture) {
		f.do(succeed).assertError(t, seawall.ErrChaos)
		f.apply(formatPolicy("chaos: {errors: 100%}, breaker: {}, retry: {}, " + defaultKeys))
		f.do(succeed).assertDegraded(t, "default", verdict.StepDefault, verdict.CauseFailure)
		assertEqual(t, "failures", f.getBreakerSnapshot().Failures, 4)
	}, seawall.WithChaos())
}

func TestInjectedLatencyCountsTowardsTimeout(t *testing.T) {
	runWithFakeClock(t, formatPolicy("chaos: {latency: 2s}, timeout: 3s"), func(t *testing.T, f *fixture) {
		start := time.Now()
		f.do(succeed).assertSuccess(t)
		assertEqual(t, "duration", time.Since(start), 2*time.Second)
		f.apply(formatPolicy("chaos: {latency: 2s}, timeout: 1s"))
		f.do(succeed).assertError(t, seawall.ErrTimeout)
		assertEqual(t, "duration by both", time.Since(start), 3*time.Second)
	}, seawall.WithChaos())
}

func TestCancellationDuringInjectedLatencyIsNeutral(t *testing.T) {
	runWithFakeClock(t, formatPolicy("chaos: {latency: 1m}, breaker: {}, "+defaultKeys), func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		f.doWith(ctx, "p", "k", succeed).assertError(t, context.Canceled)
		assertEqual(t, "calls counted", f.getBreakerSnapshot().Calls, 0)
	}, seawall.WithChaos())
}

func TestChaosAffectsConfiguredFractionOfCalls(t *testing.T) {
	runWithFakeClock(t, formatPolicy("chaos: {errors: 25%, latency: 1s, delayed: 50%}"), func(t *testing.T, f *fixture) {
		start := time.Now()
		// The bounds are more than seven standard deviations from the mean.
		failed, delayed := 1000-f.countAdmitted(1000), int(time.Since(start)/time.Second)
		if failed < 150 || failed > 350 || delayed < 380 || delayed > 620 {
			t.Errorf("of 1,000 calls, %d failed and %d were delayed", failed, delayed)
		}
	}, seawall.WithChaos())
}
