package seawall_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

const overridableRules = `
features: {f: {}}
policies:
  p: {limits: {name: plan, quota: 5/s}, breaker: {}}
  cached: {` + lastGoodKeys + `}
`

// overrideCases has one override of each kind, and a function that reports whether it is active.
var overrideCases = []struct {
	rules.Override
	isActive func(*fixture, *tierFixture) bool
}{
	{rules.Override{Kind: rules.OverrideFeature, Name: "f", Value: "off"},
		func(f *fixture, _ *tierFixture) bool { return f.Feature(f.t.Context(), "f") == fallback.Off }},
	{rules.Override{Kind: rules.OverrideTier, Name: "prices", Value: "3"},
		func(_ *fixture, s *tierFixture) bool { return s.Level() == "baseline" }},
	{rules.Override{Kind: rules.OverrideBreaker, Name: "p", Value: "open"},
		func(f *fixture, _ *tierFixture) bool { return f.countAdmitted(1) == 0 }},
	{rules.Override{Kind: rules.OverrideLimit, Name: "p", Limit: "plan", Value: "2/s"},
		func(f *fixture, _ *tierFixture) bool { return f.countAdmitted(3) == 2 }},
}

func TestOverrideIsReportedPersistsAcrossApplyAndCanBeRemoved(t *testing.T) {
	for _, c := range overrideCases {
		t.Run(string(c.Kind), func(t *testing.T) {
			runWithFakeClock(t, overridableRules, func(t *testing.T, f *fixture) {
				s, o := newTierFixture(t, f), c.Override
				o.By = "on-call"
				assertNoError(t, f.Override(o))
				assertEqual(t, "active", c.isActive(f, s), true)
				assertEqual(t, "lines logged", f.countLogLines("override", o.Name, o.Value, "on-call"), 1)
				f.assertActiveRules(overridableRules)

				f.apply(overridableRules + "tiers: {prices: {level: 1}}")
				advanceTime(time.Minute)
				assertEqual(t, "active after Apply", c.isActive(f, s), true)
				assertEqual(t, "in the snapshot", slices.Equal(f.Snapshot().Overrides, []rules.Override{o}), true)

				o.Value = ""
				assertNoError(t, f.Override(o))
				advanceTime(2 * time.Second)
				assertEqual(t, "active after removal", c.isActive(f, s), false)
				assertEqual(t, "in the snapshot after removal", len(f.Snapshot().Overrides), 0)
				assertEqual(t, "events", len(f.getEvents(observe.Override)), 2)
			})
		})
	}
}

func TestOverrideExpires(t *testing.T) {
	for _, c := range overrideCases {
		t.Run(string(c.Kind), func(t *testing.T) {
			runWithFakeClock(t, overridableRules, func(t *testing.T, f *fixture) {
				s, o := newTierFixture(t, f), c.Override
				o.Until = time.Now().Add(time.Second)
				assertNoError(t, f.Override(o))
				o.Until = time.Now().Add(time.Minute) // replaces the first override, including its Until
				assertNoError(t, f.Override(o))
				advanceTime(58 * time.Second)
				assertEqual(t, "active", c.isActive(f, s), true)
				advanceTime(2 * time.Second)
				assertEqual(t, "active after expiry", c.isActive(f, s), false)
				assertEqual(t, "in the snapshot", len(f.Snapshot().Overrides), 0)
				assertEqual(t, "lines logged", f.countLogLines("override", "expired"), 1)
			})
		})
	}
}

func TestInvalidOverrideHasNoEffect(t *testing.T) {
	runWithFakeClock(t, overridableRules, func(t *testing.T, f *fixture) {
		newTierFixture(t, f)
		for _, o := range []rules.Override{
			{},
			{Kind: "timeout", Name: "p", Value: "1s"},
			{Kind: rules.OverrideFeature, Name: "missing", Value: "off"},
			{Kind: rules.OverrideFeature, Name: "f", Value: "dim"},
			{Kind: rules.OverrideFeature, Name: "f", Value: "off", Until: time.Now()},
			{Kind: rules.OverrideTier, Name: "missing", Value: "1"},
			{Kind: rules.OverrideTier, Name: "prices", Value: "0"},
			{Kind: rules.OverrideTier, Name: "prices", Value: "4"},
			{Kind: rules.OverrideBreaker, Name: "missing", Value: "open"},
			{Kind: rules.OverrideBreaker, Name: "edge", Value: "open"},
			{Kind: rules.OverrideBreaker, Name: "p", Value: "half-open"},
			{Kind: rules.OverrideLimit, Name: "missing", Limit: "plan", Value: "1/s"},
			{Kind: rules.OverrideLimit, Name: "p", Limit: "missing", Value: "1/s"},
			{Kind: rules.OverrideLimit, Name: "p", Limit: "plan", Value: "0/s"},
			{Kind: rules.OverrideLimit, Name: "p", Limit: "plan", Value: "100"},
			{Kind: rules.OverrideCopies, Name: "missing", Value: "purge"},
			{Kind: rules.OverrideCopies, Name: "cached", Value: "all"},
		} {
			if f.Override(o) == nil {
				t.Errorf("%+v was accepted", o)
			}
		}
		assertEqual(t, "in the snapshot", len(f.Snapshot().Overrides), 0)
		assertEqual(t, "events", len(f.getEvents(observe.Override)), 0)
	})
}

func TestOverridePersistsWhileItsTargetIsUndefined(t *testing.T) {
	runWithFakeClock(t, overridableRules, func(t *testing.T, f *fixture) {
		f.override(rules.OverrideFeature, "f", "off")
		f.override(rules.OverrideBreaker, "p", "open")
		f.apply("{}")
		f.override(rules.OverrideBreaker, "p", "")
		f.apply(overridableRules)
		assertEqual(t, "feature", f.Feature(t.Context(), "f"), fallback.Off)
		f.do(succeed).assertSuccess(t)
	})
}

func TestBreakerForcedClosedAdmitsAllCalls(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, breaker: {consecutive: 1, open_for: 1h}, retry: {attempts: 2}"), func(t *testing.T, f *fixture) {
		f.do(fail)
		f.override(rules.OverrideBreaker, "p", "closed")
		for range 3 {
			assertEqual(t, "a failing call", f.do(fail), doResult{"", errBroken, seawall.Info{Attempts: 2}})
		}
		assertEqual(t, "state", f.getBreakerSnapshot().State, "closed")
		assertEqual(t, "forced", f.getBreakerSnapshot().Forced, true)
		f.override(rules.OverrideBreaker, "p", "")
		f.do(succeed).assertError(t, seawall.ErrOpen)
	})
}

func TestPolicyWithoutBreakerCanBeForcedOpen(t *testing.T) {
	runWithFakeClock(t, formatPolicy(defaultKeys), func(t *testing.T, f *fixture) {
		f.override(rules.OverrideBreaker, "p", "open")
		f.do(succeed).assertDegraded(t, "default", verdict.StepDefault, verdict.CauseBreakerOpen)
		assertEqual(t, "breaker", f.getBreakerSnapshot(), observe.Breaker{State: "open", Forced: true})
	})
}

func TestBreakerResetAppliesOnceAndRemovesForcedState(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {consecutive: 2, open_for: 1h}"), func(t *testing.T, f *fixture) {
		f.repeatCall(2, fail)
		f.override(rules.OverrideBreaker, "p", "open")
		f.override(rules.OverrideBreaker, "p", "reset")
		assertEqual(t, "breaker", f.getBreakerSnapshot(), observe.Breaker{State: "closed"})
		assertEqual(t, "in the snapshot", len(f.Snapshot().Overrides), 0)
		f.repeatCall(2, fail)
		f.apply(formatPolicy("breaker: {consecutive: 3, open_for: 1h}"))
		f.do(succeed).assertError(t, seawall.ErrOpen)
	})
}

func TestLimitOverridePreservesCounter(t *testing.T) {
	runWithFakeClock(t, "edge: {limits: {quota: 2/m}}", func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(succeed))
		collectStatuses := func() (s [3]int) {
			for i := range s {
				s[i] = serveGet(h, "/", "192.0.2.1").Code
			}
			return s
		}
		serveGet(h, "/", "192.0.2.1")
		assertNoError(t, f.Override(rules.Override{Kind: rules.OverrideLimit, Name: "edge", Limit: "edge", Value: "3/m"}))
		assertEqual(t, "statuses", collectStatuses(), [3]int{http.StatusOK, http.StatusOK, http.StatusTooManyRequests})
		l := f.getPolicySnapshot("edge").Limits[0]
		assertEqual(t, "in the snapshot", l.Rate == "3/m" && l.Overridden, true)
	})
}

func TestLimitOverrideFollowsRenamedLimit(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: [{quota: 5/s}]"), func(t *testing.T, f *fixture) {
		assertNoError(t, f.Override(rules.Override{Kind: rules.OverrideLimit, Name: "p", Limit: "p", Value: "2/s"}))
		// An unnamed limit's name is generated from its index.
		for _, limits := range []string{"{quota: 5/s}, {rate: 99/s}", "{rate: 99/s}, {quota: 5/s}", "{name: plan, quota: 5/s}"} {
			f.apply(formatPolicy("limits: [" + limits + "]"))
			advanceTime(2 * time.Second)
			assertEqual(t, limits, f.countAdmitted(9), 2)
			for _, l := range f.getPolicySnapshot("p").Limits {
				assertEqual(t, l.Name+" is overridden", l.Overridden, l.Algorithm == "quota")
			}
		}
		o := f.Snapshot().Overrides[0]
		assertEqual(t, "limit name in the snapshot", o.Limit, "plan")
		o.Value = ""
		assertNoError(t, f.Override(o))
		advanceTime(2 * time.Second)
		assertEqual(t, "admitted after removal", f.countAdmitted(9), 5)
	})
}

func TestOverrideOfRemovedLimitDoesNotApplyToLimitAtSameIndex(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: [{rate: 5/s}, {quota: 6/s}, {quota: 9/m}]"), func(t *testing.T, f *fixture) {
		assertNoError(t, f.Override(rules.Override{Kind: rules.OverrideLimit, Name: "p", Limit: "p-1", Value: "1/s"}))
		f.apply(formatPolicy("limits: [{quota: 6/s}, {quota: 9/m}]"))
		assertEqual(t, "admitted", f.countAdmitted(9), 6)
		inactive := f.Snapshot().Overrides[0]
		assertEqual(t, "limit name in the snapshot", inactive.Limit, "p-1 (removed, 5/s)")
		inactive.Value = ""
		assertNoError(t, f.Override(inactive))
		f.apply(formatPolicy("limits: [{rate: 5/s}]"))
		assertEqual(t, "admitted once the limit is back", f.countAdmitted(9), 5)
	})
}

func TestLimitOverrideDoesNotApplyToLimitAddedLater(t *testing.T) {
	for name, limits := range map[string][2]string{
		"p":     {"{quota: 10/s}", "{quota: 8/h}"},
		"trial": {"{name: trial, quota: 10/s}", "{name: main, quota: 8/s}"},
	} {
		runWithFakeClock(t, formatPolicy("limits: "+limits[0]), func(t *testing.T, f *fixture) {
			assertNoError(t, f.Override(rules.Override{Kind: rules.OverrideLimit, Name: "p", Limit: name, Value: "1/s"}))
			f.apply(formatPolicy("limits: [" + limits[0] + ", " + limits[1] + "]"))
			f.apply(formatPolicy("limits: " + limits[1]))
			assertEqual(t, "admitted", f.countAdmitted(9), 8)
		})
	}
}

func TestPurgeRemovesEntriesOfOnePolicyOrAll(t *testing.T) {
	runWithFakeClock(t, "policies: {p: {"+lastGoodKeys+"}, q: {"+lastGoodKeys+"}}", func(t *testing.T, f *fixture) {
		f.do(succeed)
		f.doWith(t.Context(), "q", "k", succeed)
		advanceTime(time.Second)
		f.override(rules.OverrideCopies, "p", "purge")
		f.do(fail).assertError(t, errBroken)
		assertEqual(t, "entry of the other policy", f.doWith(t.Context(), "q", "k", fail).value, "real")

		advanceTime(time.Second)
		f.do(succeed)
		assertEqual(t, "new entry", f.do(fail).value, "real")
		advanceTime(time.Second)
		f.override(rules.OverrideCopies, "", "purge")
		assertEqual(t, "cache entries", f.Snapshot().Store.Copies, 0)
		assertEqual(t, "in the snapshot", len(f.Snapshot().Overrides), 0)
	})
}

func TestPurgeWithUntilDisablesCachingUntilThen(t *testing.T) {
	runWithFakeClock(t, formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		release := f.startBlockedCalls(1)
		advanceTime(time.Second)
		assertNoError(t, f.Override(rules.Override{Kind: rules.OverrideCopies, Value: "purge", Until: time.Now().Add(10 * time.Second)}))
		advanceTime(time.Second)
		release()
		f.do(succeed)
		f.do(fail).assertError(t, errBroken)
		advanceTime(9 * time.Second)
		f.do(succeed)
		f.do(fail).assertDegraded(t, "real", verdict.StepLastGood, verdict.CauseFailure)
	})
}
