package feature

import (
	"slices"
	"sync/atomic"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

// Flag is one feature flag.
type Flag struct {
	state atomic.Uint32

	name     string
	rule     rules.Feature
	forced   *fallback.State
	triggers []*trigger
}

// State returns the flag's state. A nil flag is on.
func (f *Flag) State() fallback.State {
	if f == nil {
		return fallback.On
	}
	return fallback.State(f.state.Load())
}

// applyRule replaces f.rule. Each condition reuses the trigger of an equal condition,
// or else of one with the same input and other parameters.
func (f *Flag) applyRule(rule rules.Feature) {
	old := f.triggers
	f.rule, f.triggers = rule, nil
	addTriggers := func(target fallback.State, conditions []rules.Condition) {
		for _, c := range conditions {
			i := slices.IndexFunc(old, func(t *trigger) bool { return t.target == target && t.Condition == c })
			if i < 0 {
				i = slices.IndexFunc(old, func(t *trigger) bool { return t.target == target && t.BreakerOpen == c.BreakerOpen })
			}
			t := &trigger{target: target}
			if i >= 0 {
				t = old[i]
				old = slices.Delete(old, i, i+1)
			}
			t.Condition = c
			f.triggers = append(f.triggers, t)
		}
	}
	addTriggers(fallback.Off, rule.OffWhen)
	addTriggers(fallback.Degraded, rule.DegradedWhen)
}

func (f *Flag) isManual() bool { return f.rule.Recover == rules.RecoverManual }

func (f *Flag) releaseLatch() {
	for _, t := range f.triggers {
		if f.isManual() && !t.matched {
			t.fired = false
		}
	}
}

// computeState returns the forced state, or else the most degraded one that the rule or a trigger requires.
func (f *Flag) computeState() (state fallback.State, reason string) {
	switch {
	case f.forced != nil:
		return *f.forced, "an operator forced it " + f.forced.String()
	case f.rule.Enabled != nil && !*f.rule.Enabled:
		return fallback.Off, "the rules turn it off"
	case f.rule.Degraded:
		state, reason = fallback.Degraded, "the rules set it to degraded"
	}
	for _, t := range f.triggers {
		if t.fired && t.target > state {
			state, reason = t.target, t.formatReason(f.isManual())
		}
	}
	return state, reason
}

func (f *Flag) snapshot() observe.Feature {
	state, reason := f.computeState()
	return observe.Feature{
		Name: f.name, Owner: f.rule.Owner, Impact: f.rule.Impact,
		State: state, Why: reason,
		Forced:  f.forced != nil,
		Latched: f.isManual() && slices.ContainsFunc(f.triggers, func(t *trigger) bool { return t.fired }),
	}
}
