package seawall_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func TestWriteIsRetriedOnlyIfIdempotent(t *testing.T) {
	runWithFakeClock(t, formatPolicy("retry: {}"), func(t *testing.T, f *fixture) {
		assertEqual(t, "attempts", f.do(fail).Attempts, 1)
		assertEqual(t, "attempts", f.do(fail).Attempts, 1)
		assertEqual(t, "warnings", f.countLogLines("retry never applies", "Idempotent"), 1)
		assertEqual(t, "idempotent attempts", f.do(fail, seawall.Idempotent()), doResult{"", errBroken, seawall.Info{Attempts: 3}})
	})
}

func TestBackoffDoublesAndFallbacksRunOnce(t *testing.T) {
	keys := "read_only: true, retry: {attempts: 4, backoff: 1s, max_backoff: 4s}, default: {body: default}"
	runWithFakeClock(t, formatPolicy(keys), func(t *testing.T, f *fixture) {
		start := time.Now()
		f.do(fail).assertDegraded(t, "default", verdict.StepDefault, verdict.CauseFailure)
		f.assertOneEvent(observe.Degrade)
		retries := f.getEvents(observe.Retry)
		assertEqual(t, "retries", len(retries), 3)
		var totalBackoff time.Duration
		for i, e := range retries {
			if nominal := time.Second << i; e.Attempt != i+2 || e.Delay < nominal/2 || e.Delay > min(nominal*3/2, 4*time.Second) {
				t.Errorf("got %v, expected attempt %d after about %s", e, i+2, nominal)
			}
			totalBackoff += e.Delay
		}
		assertEqual(t, "duration", time.Since(start), totalBackoff)
	})
}

func TestEachAttemptHasItsOwnTimeout(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, timeout: 1s, retry: {}"), func(t *testing.T, f *fixture) {
		withinTimeout := withDelay(900*time.Millisecond, func(ctx context.Context) (string, error) { return "real", ctx.Err() })
		f.do(callInSequence(hang, fail, withinTimeout)).assertSuccess(t)
		f.do(callInSequence(hang, hang, fail)).assertError(t, errBroken)
		f.do(callInSequence(fail, fail, hang)).assertError(t, seawall.ErrTimeout)
	})
}

func TestEachAttemptChecksLimitsAndBreaker(t *testing.T) {
	for _, keys := range []string{"limits: {quota: 2/m}", "breaker: {consecutive: 2}"} {
		runWithFakeClock(t, formatPolicy("read_only: true, retry: {attempts: 5}, "+keys), func(t *testing.T, f *fixture) {
			assertEqual(t, "attempts", f.do(fail).Attempts, 2)
			start := time.Now()
			assertEqual(t, "attempts of a rejected call", f.do(fail).Attempts, 0)
			assertEqual(t, "duration", time.Since(start), 0)
		})
	}
}

func TestRetryReleasesPermitDuringBackoff(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, concurrency: {max: 1}, retry: {backoff: 1s}"), func(t *testing.T, f *fixture) {
		go f.do(fail)
		advanceTime(time.Millisecond)
		f.do(succeed).assertSuccess(t)
		advanceTime(time.Minute)
	})
}

func TestBackoffBeyondDeadlineIsNotStarted(t *testing.T) {
	runWithFakeClock(t, "policies: {p: {timeout: 100ms}, inner: {read_only: true, retry: {backoff: 1s}}}", func(t *testing.T, f *fixture) {
		start := time.Now()
		f.do(f.newGuardedFunc("inner", fail)).assertError(t, errBroken)
		assertEqual(t, "duration", time.Since(start), 0)
	})
}

func TestCancellationDuringBackoffReturnsBothErrorsWithoutFallback(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, retry: {backoff: 1s}, default: {}"), func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		o := f.doWith(ctx, "p", "k", fail)
		o.assertError(t, context.Canceled)
		o.assertError(t, errBroken)
		assertEqual(t, "attempts", o.Attempts, 1)
	})
}

func TestRetryBudgetIsTenPercentOfCallsPlusReserve(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, retry: {backoff: 1ms}"), func(t *testing.T, f *fixture) {
		retries := 0
		for range 500 {
			retries += f.do(fail).Attempts - 1
		}
		if retries < 50 || retries > 60 {
			t.Errorf("500 failing calls made %d retries, expected 50 to 60", retries)
		}
	})
}

func TestSuccessfulRetriesDoNotDepleteReserve(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, retry: {}"), func(t *testing.T, f *fixture) {
		for i := range 300 {
			shouldFail := i%5 == 0
			f.do(func(ctx context.Context) (string, error) {
				if shouldFail {
					shouldFail = false
					return fail(ctx)
				}
				return succeed(ctx)
			}).assertSuccess(t)
			advanceTime(time.Second)
		}
	})
}

func TestRejectedRetryReportsCurrentRetryAfter(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, retry: {}, limits: {quota: 1/10s, by: key}"), func(t *testing.T, f *fixture) {
		start := time.Now()
		rejection, ok := errors.AsType[*seawall.Refusal](f.do(withDelay(9*time.Second, fail)).err)
		assertEqual(t, "rejected", ok, true)
		assertEqual(t, "retry after", rejection.RetryAfter, 10*time.Second-time.Since(start))
	})
}

func TestTimeoutSetsContextDeadline(t *testing.T) {
	runWithFakeClock(t, formatPolicy("timeout: 1s, breaker: {}"), func(t *testing.T, f *fixture) {
		start := time.Now()
		o := f.do(func(ctx context.Context) (string, error) {
			deadline, _ := ctx.Deadline()
			assertEqual(t, "deadline", deadline.Sub(start), time.Second)
			return hang(ctx)
		})
		o.assertError(t, seawall.ErrTimeout)
		o.assertError(t, context.DeadlineExceeded)
		assertEqual(t, "duration", time.Since(start), time.Second)
		assertEqual(t, "failures", f.getBreakerSnapshot().Failures, 1)
		assertEqual(t, "cause", f.assertOneEvent(observe.Block).Cause, verdict.CauseTimeout)
	})
}

func TestDerivedContextsReportDeadlineExceeded(t *testing.T) {
	type key struct{}
	runWithFakeClock(t, "policies: {p: {timeout: 1s}, inner: {timeout: 1h, "+lastGoodKeys+"}}", func(t *testing.T, f *fixture) {
		check := func(ctx context.Context) (string, error) {
			child, cancelChild := context.WithCancel(ctx)
			defer cancelChild()
			timed, cancelTimed := context.WithTimeout(context.WithValue(ctx, key{}, "inside"), time.Hour)
			defer cancelTimed()
			for i, derived := range []context.Context{ctx, child, timed} {
				<-derived.Done()
				if !errors.Is(derived.Err(), context.DeadlineExceeded) || !errors.Is(context.Cause(derived), context.DeadlineExceeded) {
					t.Errorf("context %d ended with %v, because of %v", i, derived.Err(), context.Cause(derived))
				}
			}
			assertEqual(t, "the caller's value", child.Value(key{}), "outside")
			assertEqual(t, "a detached context's error", context.WithoutCancel(ctx).Err(), nil)
			return "", ctx.Err()
		}
		ctx := context.WithValue(t.Context(), key{}, "outside")
		f.doWith(ctx, "p", "k", check).assertError(t, seawall.ErrTimeout)
		f.doWith(ctx, "p", "k", f.newGuardedFunc("inner", check)).assertError(t, seawall.ErrTimeout)
	})
}

func TestCancellationPropagatesWithCause(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, timeout: 1s, breaker: {}, retry: {}, default: {}"), func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Millisecond, func() { cancel(errBroken) })
		f.doWith(ctx, "p", "k", func(ctx context.Context) (string, error) {
			<-ctx.Done()
			assertEqual(t, "cause", context.Cause(ctx), errBroken)
			return "", ctx.Err()
		}).assertError(t, context.Canceled)
		assertEqual(t, "calls counted", f.getBreakerSnapshot().Calls, 0)
	})
}

func TestContextIsCancelledWhenFunctionReturns(t *testing.T) {
	runWithFakeClock(t, formatPolicy("timeout: 1s"), func(t *testing.T, f *fixture) {
		var retainedCtx context.Context
		f.do(func(ctx context.Context) (string, error) { retainedCtx = ctx; return "real", nil })
		advanceTime(time.Minute)
		assertEqual(t, "error", retainedCtx.Err(), context.Canceled)
		assertEqual(t, "timeouts", len(f.getEvents(observe.Block)), 0)
	})
}

func TestLateValueIsReturnedAndCountedAsTimeout(t *testing.T) {
	for _, extraKeys := range []string{"", "retry: {}", "default: {body: default}"} {
		runWithFakeClock(t, formatPolicy("read_only: true, timeout: 1s, breaker: {}, "+extraKeys), func(t *testing.T, f *fixture) {
			o := f.do(withDelay(2*time.Second, succeed))
			o.assertSuccess(t)
			assertEqual(t, "attempts", o.Attempts, 1)
			assertEqual(t, "failures", f.getBreakerSnapshot().Failures, 1)
			assertEqual(t, "cause", f.assertOneEvent(observe.Block).Cause, verdict.CauseTimeout)
		})
	}
}

func TestValueAfterCallerDeadlineIsNotReplaced(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, default: {body: default}"), func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		f.doWith(ctx, "p", "k", withDelay(3*time.Second, succeed)).assertSuccess(t)
	})
}

func TestFunctionThatIgnoresTimeoutHoldsPermitAndIsCountedImmediately(t *testing.T) {
	runWithFakeClock(t, formatPolicy("timeout: 1s, concurrency: {max: 1}, breaker: {}"), func(t *testing.T, f *fixture) {
		release := f.startBlockedCalls(1)
		advanceTime(time.Second)
		assertEqual(t, "failures", f.getBreakerSnapshot().Failures, 1)
		f.do(succeed).assertError(t, seawall.ErrOverloaded)
		release()
		assertEqual(t, "calls counted", f.getBreakerSnapshot().Calls, 1)
		f.do(succeed).assertSuccess(t)
	})
}

func TestQueueTimeDoesNotCountTowardsTimeout(t *testing.T) {
	runWithFakeClock(t, formatPolicy("timeout: 1s, limits: {rate: 1/2s, wait: 5s}, concurrency: {max: 1, wait: 5s}"), func(t *testing.T, f *fixture) {
		time.AfterFunc(4*time.Second, f.startBlockedCalls(1))
		f.do(withDelay(900*time.Millisecond, func(ctx context.Context) (string, error) { return "real", ctx.Err() })).assertSuccess(t)
		assertEqual(t, "timeouts, including the blocked call's", len(f.getEvents(observe.Block)), 1)
	})
}

func TestCallerDeadlineIsFailureOnlyAboveLatencyBaseline(t *testing.T) {
	for _, c := range []struct {
		name               string
		baseline, deadline time.Duration
		failures           int
	}{
		{"deadline below the baseline", 20 * time.Millisecond, 5 * time.Millisecond, 0},
		{"hung", 20 * time.Millisecond, 500 * time.Millisecond, 1},
		{"deadline below a high baseline", 5 * time.Second, 2 * time.Second, 0},
		{"short, without a baseline", 0, 900 * time.Millisecond, 0},
		{"long, without a baseline", 0, 1100 * time.Millisecond, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			runWithFakeClock(t, formatPolicy("breaker: {}"), func(t *testing.T, f *fixture) {
				if c.baseline > 0 {
					f.repeatCall(5, withDelay(c.baseline, succeed))
				}
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				defer cancel()
				f.doWith(ctx, "p", "k", hang).assertError(t, context.DeadlineExceeded)
				assertEqual(t, "failures", f.getBreakerSnapshot().Failures, c.failures)
			})
		})
	}
}

func TestTimeoutCountsAsFailedNotBlocked(t *testing.T) {
	runWithFakeClock(t, formatPolicy("timeout: 1s"), func(t *testing.T, f *fixture) {
		f.do(hang).assertError(t, seawall.ErrTimeout)
		assertEqual(t, "failed", f.getPolicySnapshot("p").Traffic.Failed, 1)
		assertEqual(t, "blocked", f.getPolicySnapshot("p").Traffic.Blocked, 0)
	})
}
