package feature_test

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/cpu"
	"github.com/seawall-go/seawall/internal/feature"
	"github.com/seawall-go/seawall/rules"
)

const featureName = "comment"

// fixture is a registry with one feature, in a container limited to half a CPU.
type fixture struct {
	*feature.Registry
	t *testing.T

	mu           sync.Mutex
	load         func() float64 // percent of the limit
	open         bool
	breakerReads int
	changes      []feature.Change
}

func runWithFakeClock(t *testing.T, rule rules.Feature, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, load: func() float64 { return 0 }}
		f.Registry = feature.NewRegistry(clock.New(), func(policy string) feature.BreakerStatus { return feature.BreakerStatus{Open: f.isBreakerOpen(policy)} }, func(c feature.Change) {
			f.Snapshot() // would deadlock under the registry's lock
			f.withLock(func() { f.changes = append(f.changes, c) })
		})
		defer f.Close()
		reading, lastRead := cpu.Reading{Cores: 0.5}, time.Now()
		f.ReadCPUFrom(func() (cpu.Reading, error) {
			f.withLock(func() { reading.Used += time.Duration(float64(time.Since(lastRead)) * reading.Cores * f.load() / 100) })
			lastRead = time.Now()
			return reading, nil
		})
		f.applyRule(rule)
		test(f)
	})
}

func (f *fixture) withLock(fn func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fn()
}

func (f *fixture) isBreakerOpen(policy string) (open bool) {
	f.withLock(func() { f.breakerReads++; open = f.open && policy == "stock" })
	return open
}

func (f *fixture) applyRule(rule rules.Feature) { f.Apply(map[string]rules.Feature{featureName: rule}) }
func (f *fixture) setOpen(open bool)            { f.withLock(func() { f.open = open }) }
func (f *fixture) setLoad(percent float64) {
	f.withLock(func() { f.load = func() float64 { return percent } })
}

func (f *fixture) copyChanges() (all []feature.Change) {
	f.withLock(func() { all = append(all, f.changes...) })
	return all
}

// assertStateAfter sleeps for d and then checks the flag's state.
func (f *fixture) assertStateAfter(d time.Duration, expected fallback.State) {
	f.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if got := f.Flag(featureName).State(); got != expected {
		f.t.Fatalf("the feature is %v, expected %v; changes: %v", got, expected, f.copyChanges())
	}
}
