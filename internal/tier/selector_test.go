package tier_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/tier"
	"github.com/seawall-go/seawall/rules"
)

// fakeSource is a level whose readiness the test sets.
type fakeSource struct {
	unready atomic.Bool
	checks  atomic.Int64
}

func (s *fakeSource) checkReady(context.Context) error {
	s.checks.Add(1)
	if s.unready.Load() {
		return errors.New("no file")
	}
	return nil
}

type fixture struct {
	*tier.Selector
	t       *testing.T
	mu      sync.Mutex
	changes []tier.Change
}

// newFixture returns a tier of day, week and baseline, with checks in that order.
func newFixture(t *testing.T, cfg rules.Tier, checks ...func(context.Context) error) *fixture {
	levels := []tier.Level{{Name: "day"}, {Name: "week"}, {Name: "baseline"}}
	for i, check := range checks {
		levels[i].Ready = check
	}
	f := &fixture{t: t}
	f.Selector = tier.NewSelector("prices", levels, cfg, func(c tier.Change) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.changes = append(f.changes, c)
	})
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) assertLevelAfter(d time.Duration, expected int) {
	f.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got, _ := f.Current(); got != expected {
		f.t.Fatalf("level %d, expected %d: %+v", got, expected, f.Snapshot())
	}
}

func (f *fixture) assertChanges(expected ...tier.Change) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.changes, expected) {
		f.t.Errorf("changes %v, expected %v", f.changes, expected)
	}
}

func TestLevelFailsAfterOneCheckAndRecoversAfterTwo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var day fakeSource
		f := newFixture(t, rules.Tier{}, day.checkReady)
		f.assertLevelAfter(0, 0)
		day.unready.Store(true)
		f.assertLevelAfter(time.Second, 1)
		day.unready.Store(false)
		f.assertLevelAfter(time.Second, 1)
		f.assertLevelAfter(time.Second, 0)
		f.assertChanges(
			tier.Change{From: 0, To: 1, Level: "week", Reason: "day is not ready: no file"},
			tier.Change{From: 1, To: 0, Level: "day", Reason: "day is ready"})
		if n := day.checks.Load(); n != 4 {
			t.Errorf("%d checks in 3s, expected 4", n)
		}
	})
}

func TestLastLevelIsSelectedOnceWhenNoneIsReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all fakeSource
		all.unready.Store(true)
		f := newFixture(t, rules.Tier{}, all.checkReady, all.checkReady, all.checkReady)
		f.assertChanges(tier.Change{From: 0, To: 2, Level: "baseline", Reason: "day is not ready: no file"})
		if s := f.Snapshot(); s.Level != 3 || s.Levels[2].Error != "no file" || f.IsReady(2) || f.IsReady(3) {
			t.Errorf("%+v", s)
		}
	})
}

func TestFlappingLevelIsNotReselected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checks := 0
		f := newFixture(t, rules.Tier{}, func(context.Context) error {
			if checks++; checks%4 == 0 {
				return errors.New("no file")
			}
			return nil
		})
		f.assertLevelAfter(5*time.Minute, 1)
		f.Close()
		if len(f.changes) > 5 {
			t.Errorf("%d changes", len(f.changes))
		}
	})
}

func TestHungCheckFailsWithoutBlockingOthersOrRepeating(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		var week fakeSource
		release := make(chan struct{})
		f := newFixture(t, rules.Tier{}, func(context.Context) error { calls.Add(1); <-release; return nil }, week.checkReady)
		f.assertLevelAfter(time.Minute, 1)
		week.unready.Store(true)
		f.assertLevelAfter(time.Second, 2)
		if calls.Load() != 1 {
			t.Errorf("%d calls of the hung check", calls.Load())
		}
		close(release)
		f.assertLevelAfter(2*time.Second, 0)
	})
}

func TestSlowFirstCheckBlocksNeitherStartupNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startTime := time.Now()
		release := make(chan struct{})
		defer close(release)
		f := newFixture(t, rules.Tier{CheckEvery: time.Hour},
			func(context.Context) error { <-release; return nil },
			func(context.Context) error { time.Sleep(5 * time.Second); return nil })
		f.assertLevelAfter(0, 2)
		f.assertLevelAfter(3*time.Second, 1)
		f.Close()
		if elapsed := time.Since(startTime); elapsed != 5*time.Second {
			t.Errorf("%v passed on the fake clock, expected 2s to start and the test's 3s", elapsed)
		}
	})
}

func TestCheckThatPanicsOrExitsFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, rules.Tier{},
			func(context.Context) error { panic("oops") },
			func(context.Context) error { runtime.Goexit(); return nil })
		f.assertLevelAfter(5*time.Second, 2)
		if got := f.Snapshot().Levels[0].Error; got != "its check panicked: oops" {
			t.Errorf("Error = %q", got)
		}
	})
}

func TestPinOverridesReadinessAndIsClampedToLastLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var day fakeSource
		day.unready.Store(true)
		f := newFixture(t, rules.Tier{Level: 1}, day.checkReady)
		f.assertLevelAfter(time.Second, 0)
		f.Update(rules.Tier{Level: 9})
		if level, pinned := f.Current(); level != 2 || !pinned {
			t.Errorf("Current = %d, %v", level, pinned)
		}
		f.Update(rules.Tier{})
		f.assertChanges(
			tier.Change{From: 0, To: 2, Level: "baseline", Reason: "pinned to baseline"},
			tier.Change{From: 2, To: 1, Level: "week", Reason: "no longer pinned to baseline"})
	})
}

func TestNewCheckIntervalAppliesImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var day fakeSource
		f := newFixture(t, rules.Tier{CheckEvery: time.Hour}, day.checkReady)
		day.unready.Store(true)
		f.Update(rules.Tier{CheckEvery: time.Hour})
		f.assertLevelAfter(time.Minute, 0)
		f.Update(rules.Tier{CheckEvery: time.Minute})
		f.assertLevelAfter(0, 1)
		day.unready.Store(false)
		f.assertLevelAfter(time.Minute+time.Second, 0) // the second check follows after recoveryCheckInterval
	})
}
