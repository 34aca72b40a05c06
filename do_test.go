package seawall_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func TestDoReturnsResultOfFunction(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {}"), func(t *testing.T, f *fixture) {
		assertEqual(t, "a success", f.do(succeed), doResult{value: "real", Info: seawall.Info{Attempts: 1}})
		assertEqual(t, "a failure", f.do(newConstantFunc("part", errBroken)), doResult{"part", errBroken, seawall.Info{Attempts: 1}})
	})
}

func TestDoWithUnknownPolicyReturnsErrorWithoutCall(t *testing.T) {
	runWithFakeClock(t, formatPolicy(""), func(t *testing.T, f *fixture) {
		for _, name := range []string{"missing", "edge", ""} {
			o := f.doWith(t.Context(), name, "k", succeed)
			assertErrorContains(t, o.err, fmt.Sprintf("%q", name))
			assertEqual(t, "value", o.value, "")
		}
	})
}

func TestDoIgnoresGlobalRules(t *testing.T) {
	runWithFakeClock(t, "edge: {limits: {quota: 1/m}}\n"+formatPolicy(""), func(t *testing.T, f *fixture) {
		assertEqual(t, "admitted", f.countAdmitted(3), 3)
	})
}

func TestRejectionNamesItsPolicyAndMatchesOnlyItsSentinelError(t *testing.T) {
	kinds := []error{
		seawall.ErrDenied, seawall.ErrLimited, seawall.ErrOverloaded, seawall.ErrOpen,
		seawall.ErrTimeout, seawall.ErrOff, seawall.ErrDegraded, seawall.ErrChaos,
	}
	for _, c := range []struct {
		keys       string
		kind       error
		cause      verdict.Cause
		retryDelay time.Duration
	}{
		{"limits: {quota: 1/m}", seawall.ErrLimited, verdict.CauseLimit, time.Minute},
		{"concurrency: {max: 1}", seawall.ErrOverloaded, verdict.CauseOverload, time.Second},
		{"breaker: {consecutive: 1, open_for: 30s}", seawall.ErrOpen, verdict.CauseBreakerOpen, 30 * time.Second},
		{"timeout: 1s", seawall.ErrTimeout, verdict.CauseTimeout, 0},
		{"feature: disabled", seawall.ErrOff, verdict.CauseFeatureOff, 0},
		{"feature: degraded", seawall.ErrOff, verdict.CauseFeatureDegraded, 0},
	} {
		t.Run(c.cause.String(), func(t *testing.T) {
			text := "features: {disabled: {enabled: false}, degraded: {degraded: true}}\n" + formatPolicy("message: Busy., "+c.keys)
			runWithFakeClock(t, text, func(t *testing.T, f *fixture) {
				f.do(fail)
				if c.cause == verdict.CauseOverload {
					defer f.startBlockedCalls(1)()
				}
				err := f.do(hang).err
				for _, kind := range kinds {
					assertEqual(t, "is "+kind.Error(), errors.Is(err, kind), errors.Is(kind, c.kind))
				}
				rejection, _ := errors.AsType[*seawall.Refusal](err)
				assertEqual(t, "policy", rejection.Policy, "p")
				assertEqual(t, "cause", rejection.Cause, c.cause)
				assertEqual(t, "message", rejection.Message, "Busy.")
				assertEqual(t, "retry after", rejection.RetryAfter.Round(time.Millisecond), c.retryDelay)
				assertErrorContains(t, err, `"p"`, c.kind.Error())
			})
		})
	}
}

func TestErrNoRowsIsSuccessAndInvalidatesEntry(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, breaker: {}, retry: {}, last_good: {}"), func(t *testing.T, f *fixture) {
		f.do(succeed)
		o := f.do(newConstantFunc("", fmt.Errorf("scan: %w", sql.ErrNoRows)))
		o.assertError(t, sql.ErrNoRows)
		assertEqual(t, "attempts", o.Attempts, 1)
		assertEqual(t, "failures", f.getBreakerSnapshot().Failures, 0)
		f.do(fail).assertError(t, errBroken)
	})
}

func TestClassifyReplacesDefaultOutcome(t *testing.T) {
	for _, c := range []struct {
		name            string
		fn              callFunc
		classifyAs      verdict.Outcome
		value           string
		calls, failures int
	}{
		{"an error as a success", fail, verdict.Success, "", 1, 0},
		{"an error as neutral", fail, verdict.Neutral, "", 0, 0},
		{"no error as a failure", succeed, verdict.Failure, "default", 1, 1},
		{"no rows as a failure", newConstantFunc("", sql.ErrNoRows), verdict.Failure, "default", 1, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			runWithFakeClock(t, formatPolicy("read_only: true, breaker: {}, default: {body: default}"), func(t *testing.T, f *fixture) {
				o := f.do(c.fn, seawall.Classify(func(error) verdict.Outcome { return c.classifyAs }))
				assertEqual(t, "value", o.value, c.value)
				assertEqual(t, "calls", f.getBreakerSnapshot().Calls, c.calls)
				assertEqual(t, "failures", f.getBreakerSnapshot().Failures, c.failures)
			})
		})
	}
}

func TestClassifyCannotOverrideTimeoutOrCancellation(t *testing.T) {
	runWithFakeClock(t, formatPolicy("timeout: 1s, breaker: {}"), func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		f.doWith(ctx, "p", "k", hang, seawall.Classify(func(error) verdict.Outcome { return verdict.Failure }))
		assertEqual(t, "calls", f.getBreakerSnapshot().Calls, 0)

		f.do(hang, seawall.Classify(func(error) verdict.Outcome { return verdict.Success })).assertError(t, seawall.ErrTimeout)
		assertEqual(t, "failures", f.getBreakerSnapshot().Failures, 1)
	})
}

func TestPanicIsCountedAndPropagatedWithoutRetryOrFallback(t *testing.T) {
	keys := "read_only: true, timeout: 1s, concurrency: {max: 1}, breaker: {}, retry: {}, default: {body: default}"
	runWithFakeClock(t, formatPolicy(keys), func(t *testing.T, f *fixture) {
		v := recoverPanic(func() { f.do(func(context.Context) (string, error) { panic("boom") }) })
		assertEqual(t, "panic", v, "boom")
		advanceTime(time.Minute)
		assertEqual(t, "failures", f.getBreakerSnapshot().Failures, 1)
		assertEqual(t, "permits in use", f.getPolicySnapshot("p").Slots.InUse, 0)
		assertEqual(t, "degrades and timeouts", len(f.getEvents(observe.Degrade))+len(f.getEvents(observe.Block)), 0)
		f.do(succeed).assertSuccess(t)
	})
}

func TestNestedRejectionIsNeutralAndRunsOuterFallbacks(t *testing.T) {
	runWithFakeClock(t, `policies:
  p: {read_only: true, breaker: {}, retry: {}, default: {body: default}}
  limited: {limits: {quota: 1/h}}
`, func(t *testing.T, f *fixture) {
		f.do(f.newGuardedFunc("limited", succeed)).assertSuccess(t)
		o := f.do(f.newGuardedFunc("limited", succeed))
		o.assertDegraded(t, "default", verdict.StepDefault, verdict.CauseFailure)
		assertEqual(t, "attempts", o.Attempts, 1)
		assertEqual(t, "calls counted", f.getBreakerSnapshot().Calls, 1)
	})
}

func TestNestedTimeoutIsFailureOfOuterCall(t *testing.T) {
	runWithFakeClock(t, "policies: {p: {breaker: {}}, slow: {timeout: 1s}}", func(t *testing.T, f *fixture) {
		f.do(f.newGuardedFunc("slow", hang)).assertError(t, seawall.ErrTimeout)
		assertEqual(t, "failures", f.getBreakerSnapshot().Failures, 1)
	})
}

func TestLimitCountsByKeyOfDo(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: {quota: 1/m, by: key}"), func(t *testing.T, f *fixture) {
		f.doWith(t.Context(), "p", "a", succeed).assertSuccess(t)
		f.doWith(t.Context(), "p", "a", succeed).assertError(t, seawall.ErrLimited)
		f.doWith(t.Context(), "p", "b", succeed).assertSuccess(t)
	})
}

func TestLimitCountsByNamedKeysAndExceptions(t *testing.T) {
	runWithFakeClock(t, formatPolicy(`limits: {quota: 2/m, by: ["key:plan", "key:user"], except: {pro: 5/m}}`), func(t *testing.T, f *fixture) {
		countForUser := func(plan, user string) int {
			return f.countAdmitted(9, seawall.Key("plan", plan), seawall.Key("user", user))
		}
		assertEqual(t, "one user", countForUser("free", "ann"), 2)
		assertEqual(t, "another", countForUser("free", "bo"), 2)
		assertEqual(t, "keys with the same concatenation", countForUser("freeb", "o"), 2)
		assertEqual(t, "an exception", countForUser("pro", "cy"), 5)
	})
}

func TestCallWithoutNamedKeyIsCountedByKeyOfDo(t *testing.T) {
	runWithFakeClock(t, formatPolicy(`limits: {quota: 2/m, by: "key:user"}`), func(t *testing.T, f *fixture) {
		assertEqual(t, "admitted", f.countAdmitted(5), 2)
		f.doWith(t.Context(), "p", "other", succeed).assertSuccess(t)
		assertEqual(t, "warnings", f.countLogLines("key:user"), 1)
	})
}

func TestCallStateDoesNotLeakIntoNextCall(t *testing.T) {
	runWithFakeClock(t, `policies:
  p: {read_only: true, timeout: 1s, retry: {attempts: 2}, last_good: {}}
  plain: {read_only: true}
`, func(t *testing.T, f *fixture) {
		callFallback := seawall.Fallback(func(context.Context, verdict.Cause) (string, error) { return "own", nil })
		for range 10 {
			f.do(hang, callFallback).assertDegraded(t, "own", verdict.StepFunc, verdict.CauseTimeout)
			assertEqual(t, "the next call", f.doWith(t.Context(), "plain", "k", fail), doResult{"", errBroken, seawall.Info{Attempts: 1}})
			f.doWith(t.Context(), "plain", "k", withDelay(2*time.Second, func(ctx context.Context) (string, error) {
				return "real", ctx.Err()
			})).assertSuccess(t)
		}
	})
}

func TestUndefinedOutcomeFromClassifyKeepsDefaultClassification(t *testing.T) {
	runWithFakeClock(t, formatPolicy("inbound: /, outbound: /, concurrency: {max: 1}, breaker: {}"), func(t *testing.T, f *fixture) {
		const undefined = verdict.Outcome(7)
		f.do(fail, seawall.Classify(func(error) verdict.Outcome { return undefined })).assertError(t, errBroken)

		classify := httpmw.Classify(func(*http.Request, int, error) verdict.Outcome { return undefined })
		assertEqual(t, "status", serveGet(httpmw.Middleware(f.Guard, classify)(newHandler(fail)), "/", "192.0.2.1").Code, http.StatusInternalServerError)
		client := &http.Client{Transport: httpmw.Transport(f.Guard, inMemoryTransport(newHandler(fail).ServeHTTP), classify)}
		_, err := fetchBody(t.Context(), client, "http://a.test/")
		assertErrorContains(t, err, "status 500")

		assertEqual(t, "permits in use", f.getPolicySnapshot("p").Slots.InUse, 0)
		for _, b := range f.getPolicySnapshot("p").Breakers {
			assertEqual(t, "failures", b.Failures, 1)
		}
	})
}

func TestInfoPrintsAllFields(t *testing.T) {
	assertEqual(t, "zero Info", fmt.Sprint(seawall.Info{}), "{Step: Cause: Age:0s Attempts:0}")
	info := seawall.Info{Mark: verdict.Mark{Step: verdict.StepLastGood, Cause: verdict.CauseTimeout}, Age: time.Minute, Attempts: 2}
	assertEqual(t, "degraded Info", fmt.Sprint(info), "{Step:last-good Cause:timeout Age:1m0s Attempts:2}")
	assertEqual(t, "zero Mark", fmt.Sprint(verdict.Mark{}), "")
}
