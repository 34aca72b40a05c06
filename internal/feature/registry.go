// Package feature holds the feature flags. A flag's state comes from the rules, from
// an operator's override, or from conditions on CPU use and open breakers.
package feature

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/cpu"
	"github.com/seawall-go/seawall/internal/eventqueue"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

const pollInterval = 100 * time.Millisecond

// Change is a flag's state transition, and its reason.
type Change struct {
	Name     string
	From, To fallback.State
	Reason   string
}

// Registry is the registry of one Guard's flags. It is safe for concurrent use.
type Registry struct {
	clock        clock.Clock
	readBreakers func(policy string) BreakerStatus
	readCPU      func() (cpu.Reading, error)
	onChange     func(Change)
	changes      eventqueue.Queue[Change]
	flags        atomic.Pointer[map[string]*Flag] // copied on write
	stop         chan struct{}
	poller       sync.WaitGroup

	mu                       sync.Mutex // also guards each flag's fields other than state
	applied, polling, closed bool
}

// NewRegistry returns an empty registry. Both callbacks are called outside its lock,
// and onChange in the order of the changes.
func NewRegistry(clk clock.Clock, readBreakers func(policy string) BreakerStatus, onChange func(Change)) *Registry {
	r := &Registry{clock: clk, readBreakers: readBreakers, readCPU: cpu.Read, onChange: onChange, stop: make(chan struct{})}
	r.flags.Store(&map[string]*Flag{})
	return r
}

// Flag returns the named flag, or nil if the rules do not declare it. The pointer
// remains valid for as long as they do.
func (r *Registry) Flag(name string) *Flag { return r.loadFlags()[name] }

func (r *Registry) loadFlags() map[string]*Flag { return *r.flags.Load() }

// Apply replaces the rules. Flags that remain keep their overrides and the state of
// their conditions. The first call reports no changes.
func (r *Registry) Apply(features map[string]rules.Feature) {
	r.updateAndNotify(func() {
		next := make(map[string]*Flag, len(features))
		for _, name := range slices.Sorted(maps.Keys(features)) {
			f := r.Flag(name)
			if f == nil {
				f = &Flag{name: name}
			}
			f.applyRule(features[name])
			r.publishStateLocked(f, "the rules turn it on")
			next[name] = f
		}
		for name, f := range *r.flags.Swap(&next) {
			// A removed flag keeps its state for calls that started under the old rules.
			if from := f.State(); next[name] == nil && from != fallback.On {
				r.changes.Add(Change{name, from, fallback.On, "the rules no longer declare it"})
			}
		}
		r.applied = true
		if policies, needsCPU := r.listInputsLocked(); !r.polling && !r.closed && (needsCPU || len(policies) > 0) {
			r.polling = true
			r.poller.Go(r.pollConditions)
		}
	})
}

// Force overrides a flag's rules and conditions with state.
func (r *Registry) Force(name string, state fallback.State) {
	r.updateFlag(name, "an operator forced it on", func(f *Flag) { f.forced = &state })
}

// ClearOverride removes a flag's override.
func (r *Registry) ClearOverride(name string) {
	r.updateFlag(name, "the operator's override ended", func(f *Flag) { f.forced = nil })
}

// Recover releases a flag that awaits manual recovery, unless its condition is still true.
func (r *Registry) Recover(name string) {
	r.updateFlag(name, "an operator recovered it", (*Flag).releaseLatch)
}

// Snapshot describes the flags, sorted by name.
func (r *Registry) Snapshot() []observe.Feature {
	r.mu.Lock()
	defer r.mu.Unlock()
	flags := r.loadFlags()
	features := make([]observe.Feature, 0, len(flags))
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		features = append(features, flags[name].snapshot())
	}
	return features
}

// Close stops evaluating conditions. The flags keep their states.
func (r *Registry) Close() {
	r.mu.Lock()
	if !r.closed {
		r.closed = true
		close(r.stop)
	}
	r.mu.Unlock()
	r.poller.Wait()
}

func (r *Registry) updateFlag(name, reasonIfOn string, update func(*Flag)) {
	r.updateAndNotify(func() {
		if f := r.Flag(name); f != nil {
			update(f)
			r.publishStateLocked(f, reasonIfOn)
		}
	})
}

// updateAndNotify calls update with r.mu held, and then delivers the queued changes.
func (r *Registry) updateAndNotify(update func()) {
	r.mu.Lock()
	update()
	r.mu.Unlock()
	r.changes.Flush(r.onChange)
}

// publishStateLocked recomputes f.state, and queues a Change if it differs.
func (r *Registry) publishStateLocked(f *Flag, reasonIfOn string) {
	to, reason := f.computeState()
	from := fallback.State(f.state.Swap(uint32(to)))
	if to == fallback.On {
		reason = reasonIfOn
	}
	if from != to && r.applied {
		r.changes.Add(Change{f.name, from, to, reason})
	}
}

// pollConditions runs until Close, or until no flag has a condition.
func (r *Registry) pollConditions() {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var sampler cpuSampler
	for {
		select {
		case <-r.stop:
			return
		case <-ticker.C:
			if !r.evaluateConditions(&sampler) {
				return
			}
		}
	}
}

// evaluateConditions evaluates every condition once, and reports whether there are any.
func (r *Registry) evaluateConditions(sampler *cpuSampler) bool {
	r.mu.Lock()
	breakers, needsCPU := r.listInputsLocked()
	polling := needsCPU || len(breakers) > 0
	r.polling = polling
	r.mu.Unlock()
	if !polling {
		return false
	}

	for policy := range breakers {
		breakers[policy] = r.readBreakers(policy)
	}
	now := r.clock.Now()
	if needsCPU {
		sampler.sampleIfDue(r.readCPU, now)
	} else {
		*sampler = cpuSampler{}
	}
	in := inputs{cpu: sampler.median(), breakers: breakers}

	r.updateAndNotify(func() {
		for _, f := range r.loadFlags() {
			changed := false
			for _, t := range f.triggers {
				changed = t.evaluate(in, now, f.isManual()) || changed
			}
			if changed {
				r.publishStateLocked(f, "the condition has cleared")
			}
		}
	})
	return true
}

// listInputsLocked returns the policies that conditions name, as keys, and whether any reads the CPU.
func (r *Registry) listInputsLocked() (policies map[string]BreakerStatus, needsCPU bool) {
	policies = map[string]BreakerStatus{}
	for _, f := range r.loadFlags() {
		for _, t := range f.triggers {
			if t.BreakerOpen == "" {
				needsCPU = true
			} else {
				policies[t.BreakerOpen] = BreakerStatus{}
			}
		}
	}
	return policies, needsCPU
}
