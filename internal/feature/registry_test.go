package feature_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/feature"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

const on, degraded, off = fallback.On, fallback.Degraded, fallback.Off

var stockOpen = []rules.Condition{{BreakerOpen: "stock"}}

func TestRulesAndOverridesChangeFlagWithReason(t *testing.T) {
	runWithFakeClock(t, rules.Feature{Degraded: true}, func(f *fixture) {
		s := f.Flag(featureName)
		f.applyRule(rules.Feature{Enabled: new(false), Degraded: true})
		f.Force(featureName, on)
		f.applyRule(rules.Feature{Enabled: new(false), Owner: "community", Impact: "No reviews."})
		forced := observe.Feature{Name: featureName, Owner: "community", Impact: "No reviews.", Why: "an operator forced it on", Forced: true}
		if got := f.Snapshot(); len(got) != 1 || got[0] != forced || f.Flag(featureName) != s {
			t.Errorf("after a reload: %+v", got)
		}
		f.ClearOverride(featureName)
		f.Apply(nil)
		f.Force(featureName, off)

		expected := []feature.Change{
			{Name: featureName, From: degraded, To: off, Reason: "the rules turn it off"},
			{Name: featureName, From: off, To: on, Reason: "an operator forced it on"},
			{Name: featureName, From: on, To: off, Reason: "the rules turn it off"},
			{Name: featureName, From: off, To: on, Reason: "the rules no longer declare it"},
		}
		if got := f.copyChanges(); !slices.Equal(got, expected) || f.Flag(featureName) != nil {
			t.Errorf("changes: %v", got)
		}
	})
}

func TestOpenBreakerDisablesFlagUntilCooldownElapses(t *testing.T) {
	runWithFakeClock(t, rules.Feature{OffWhen: stockOpen}, func(f *fixture) {
		f.assertStateAfter(time.Second, on)
		f.setOpen(true)
		f.assertStateAfter(100*time.Millisecond, off)
		f.assertStateAfter(time.Minute, off)
		f.setOpen(false)
		f.assertStateAfter(time.Second, off)
		f.assertStateAfter(time.Second, on)
		if got := f.copyChanges(); len(got) != 2 || got[0].Reason != "a breaker of policy stock was open" {
			t.Errorf("changes: %v", got)
		}
	})
}

func TestCPUConditionFiresOnlyAfterItsDuration(t *testing.T) {
	runWithFakeClock(t, rules.Feature{OffWhen: []rules.Condition{{CPU: 80, For: time.Minute}}}, func(f *fixture) {
		f.setLoad(85)
		f.assertStateAfter(50*time.Second, on)
		f.setLoad(40)
		f.assertStateAfter(5*time.Second, on)
		f.setLoad(85)
		f.assertStateAfter(30*time.Second, on)
		f.setLoad(0) // this gap is too short to restart For
		f.assertStateAfter(time.Second, on)
		f.setLoad(85)
		f.assertStateAfter(29*time.Second, on)
		f.assertStateAfter(time.Second, off)
		if got := f.Snapshot()[0].Why; got != "CPU use was at or above 80% for 1m0s" {
			t.Errorf("Why = %q", got)
		}
	})
}

func TestSingleOutlierSampleIsIgnored(t *testing.T) {
	runWithFakeClock(t, rules.Feature{OffWhen: []rules.Condition{{CPU: 50}}}, func(f *fixture) {
		samples := 0
		f.withLock(func() {
			f.load = func() float64 { samples++; return []float64{100, 20, 20}[samples%3] }
		})
		f.assertStateAfter(time.Minute, on)
		if got := f.copyChanges(); len(got) != 0 {
			t.Errorf("changes: %v", got)
		}
	})
}

func TestCPUConditionHasHysteresis(t *testing.T) {
	runWithFakeClock(t, rules.Feature{OffWhen: []rules.Condition{{CPU: 80}}}, func(f *fixture) {
		f.setLoad(90)
		f.assertStateAfter(time.Second, off)
		f.setLoad(78)
		f.assertStateAfter(time.Minute, off)
		f.setLoad(50)
		f.assertStateAfter(6*time.Second, on)
	})
}

func TestFeatureThatCausesItsOwnLoadDoesNotFlap(t *testing.T) {
	runWithFakeClock(t, rules.Feature{OffWhen: []rules.Condition{{CPU: 80, For: time.Second}}}, func(f *fixture) {
		f.withLock(func() {
			f.load = func() float64 { return map[fallback.State]float64{on: 100, off: 60}[f.Flag(featureName).State()] }
		})
		f.assertStateAfter(5*time.Minute, off)
		if n := len(f.copyChanges()); n > 11 {
			t.Errorf("%d changes in five minutes", n)
		}

		// A long period of low load resets the backoff.
		f.setLoad(10)
		f.assertStateAfter(4*time.Minute, on)
		f.setLoad(100)
		f.assertStateAfter(2*time.Second, off)
		f.setLoad(10)
		f.assertStateAfter(6*time.Second, on)
	})
}

func TestMostDegradedConditionApplies(t *testing.T) {
	runWithFakeClock(t, rules.Feature{OffWhen: stockOpen, DegradedWhen: []rules.Condition{{CPU: 60}}}, func(f *fixture) {
		f.setLoad(70)
		f.assertStateAfter(time.Second, degraded)
		f.setOpen(true)
		f.assertStateAfter(time.Second, off)
		f.setOpen(false)
		f.assertStateAfter(3*time.Second, degraded)
	})
}

func TestManualRecoveryRequiresOperatorAndClearedCondition(t *testing.T) {
	rule := rules.Feature{OffWhen: stockOpen, Recover: rules.RecoverManual}
	runWithFakeClock(t, rule, func(f *fixture) {
		f.setOpen(true)
		f.assertStateAfter(time.Second, off)
		f.Recover(featureName)
		f.assertStateAfter(0, off)
		f.setOpen(false)
		f.applyRule(rule)
		f.assertStateAfter(5*time.Minute, off)
		if !f.Snapshot()[0].Latched {
			t.Error("not shown as latched")
		}
		f.Recover(featureName)
		f.assertStateAfter(0, on)
		f.setOpen(true)
		f.assertStateAfter(time.Second, off)
	})
}

func TestReloadKeepsConditionState(t *testing.T) {
	rule := func(percent rules.Percent) rules.Feature {
		return rules.Feature{OffWhen: []rules.Condition{{CPU: percent, For: 10 * time.Second}}}
	}
	runWithFakeClock(t, rule(80), func(f *fixture) {
		f.setLoad(95)
		f.assertStateAfter(6*time.Second, on)
		f.applyRule(rule(80))
		f.assertStateAfter(5*time.Second, off)
		f.applyRule(rule(85))
		f.assertStateAfter(0, off)
		f.applyRule(rules.Feature{})
		f.assertStateAfter(0, on)
	})
}

func TestPollingRunsOnlyWhileConditionsExist(t *testing.T) {
	runWithFakeClock(t, rules.Feature{OffWhen: stockOpen}, func(f *fixture) {
		f.applyRule(rules.Feature{})
		f.setOpen(true)
		f.assertStateAfter(time.Second, on)
		f.applyRule(rules.Feature{OffWhen: stockOpen})
		f.applyRule(rules.Feature{OffWhen: stockOpen})
		f.assertStateAfter(time.Second, off)
		f.Close()
		f.applyRule(rules.Feature{OffWhen: stockOpen})
		f.assertStateAfter(time.Second, off)
		if f.breakerReads != 10 {
			t.Errorf("%d breaker reads, expected 10 in one second", f.breakerReads)
		}
	})
}

func TestConcurrentChangesAreReportedInOrder(t *testing.T) {
	runWithFakeClock(t, rules.Feature{}, func(f *fixture) {
		var wg sync.WaitGroup
		for state := range off + 1 {
			wg.Go(func() {
				for range 100 {
					f.Force(featureName, state)
					f.applyRule(rules.Feature{OffWhen: stockOpen})
					f.ClearOverride(featureName)
				}
			})
		}
		wg.Wait()
		state := on
		for _, c := range f.copyChanges() {
			if c.From != state {
				t.Fatalf("%v follows a change to %v", c, state)
			}
			state = c.To
		}
		f.assertStateAfter(0, state)
	})
}

func TestReadingFlagDoesNotAllocate(t *testing.T) {
	r := feature.NewRegistry(clock.New(), nil, nil)
	defer r.Close()
	r.Apply(map[string]rules.Feature{featureName: {}})
	if n := testing.AllocsPerRun(100, func() { r.Flag(featureName).State(); r.Flag("undeclared").State() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
