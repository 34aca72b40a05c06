package feature

import (
	"fmt"
	"slices"
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/cpu"
	"github.com/seawall-go/seawall/rules"
)

const (
	// A fired CPU condition stays true down to cpuHysteresis times its threshold.
	cpuHysteresis = 0.9
	// A condition may be false for min(For/10, maxGap) without restarting For.
	maxGap = 2 * time.Second

	// A condition must be false for its cooldown before the flag recovers.
	cpuCooldown     = 5 * time.Second
	breakerCooldown = 2 * time.Second

	// Turning a feature off may be what clears its condition. If the condition is true
	// again within repeatWindow, the minimum time until recovery doubles.
	repeatWindow = 30 * time.Second
	maxDoublings = 5

	// sampleInterval spans several of Linux's 100ms cgroup quota periods. It is not a
	// multiple of pollInterval, so jitter does not decide which poll takes the sample.
	sampleInterval = 250 * time.Millisecond
)

// BreakerStatus is the status of a policy's breakers. Both fields are false for a half-open
// breaker with no probe in flight, since only the feature's calls may be able to probe it.
type BreakerStatus struct {
	Open bool
	// Probing keeps a condition true but cannot make it true, since the probe may be
	// the first call of a feature that has just recovered.
	Probing bool
}

// inputs are the measurements on which conditions are evaluated.
type inputs struct {
	cpu      rules.Percent
	breakers map[string]BreakerStatus // by policy
}

// trigger is the state of one condition.
type trigger struct {
	rules.Condition
	target fallback.State

	matched                 bool // the condition was true at the last evaluation
	pending                 bool // it has been true since pendingSince, apart from short gaps
	pendingSince, lastMatch clock.Time

	fired          bool
	firedAt        clock.Time
	repeatDeadline clock.Time // the end of repeatWindow
	doublings      int
}

// evaluate updates t, and reports whether t.fired changed.
func (t *trigger) evaluate(in inputs, now clock.Time, manual bool) bool {
	if t.matched = t.matches(in); t.matched {
		t.lastMatch = now
	}
	switch {
	case !t.fired && t.updatePending(now):
		if t.pendingSince < t.repeatDeadline {
			t.doublings = min(t.doublings+1, maxDoublings)
		} else {
			t.doublings = 0
		}
		t.fired, t.firedAt, t.pending = true, now, false
	case t.fired && !manual && t.cooldownElapsed(now):
		t.fired, t.repeatDeadline = false, now.Add(repeatWindow)
	default:
		return false
	}
	return true
}

func (t *trigger) matches(in inputs) bool {
	switch {
	case t.BreakerOpen != "":
		status := in.breakers[t.BreakerOpen]
		return status.Open || status.Probing && (t.pending || t.fired)
	case t.fired:
		return in.cpu >= t.CPU*cpuHysteresis
	default:
		return in.cpu >= t.CPU
	}
}

// updatePending updates t.pending, and reports whether the condition has been true for t.For.
func (t *trigger) updatePending(now clock.Time) bool {
	if !t.matched {
		if now.Sub(t.lastMatch) > min(t.For/10, maxGap) {
			t.pending = false
		}
		return false
	}
	if !t.pending {
		t.pending, t.pendingSince = true, now
	}
	return now.Sub(t.pendingSince) >= t.For
}

func (t *trigger) cooldownElapsed(now clock.Time) bool {
	cooldown := cpuCooldown
	if t.BreakerOpen != "" {
		cooldown = breakerCooldown
	}
	return now.Sub(t.lastMatch) >= cooldown && now.Sub(t.firedAt) >= cooldown<<t.doublings
}

func (t *trigger) formatReason(manual bool) string {
	reason := fmt.Sprintf("CPU use was at or above %g%%", float64(t.CPU))
	if t.BreakerOpen != "" {
		reason = fmt.Sprintf("a breaker of policy %s was open", t.BreakerOpen)
	}
	if t.For > 0 {
		reason += " for " + t.For.String()
	}
	switch {
	case t.matched:
		return reason
	case manual:
		return reason + "; the condition has cleared, and recovery is manual"
	default:
		return reason + "; the condition has cleared, and recovery follows a cooldown"
	}
}

// cpuSampler converts readings of CPU time to a percentage of the process's CPU limit.
type cpuSampler struct {
	started  bool
	lastRead clock.Time
	lastUsed time.Duration
	samples  [3]rules.Percent
}

// sampleIfDue calls read if sampleInterval has elapsed. An error leaves the samples unchanged.
func (s *cpuSampler) sampleIfDue(read func() (cpu.Reading, error), now clock.Time) {
	elapsed := now.Sub(s.lastRead)
	if s.started && elapsed < sampleInterval {
		return
	}
	reading, err := read()
	if err != nil {
		return
	}
	if s.started {
		copy(s.samples[:], s.samples[1:])
		s.samples[len(s.samples)-1] = rules.Percent(100 * float64(reading.Used-s.lastUsed) / float64(elapsed) / reading.Cores)
	}
	s.started, s.lastRead, s.lastUsed = true, now, reading.Used
}

// median returns the median of the last three samples, which ignores a single outlier.
func (s *cpuSampler) median() rules.Percent {
	sorted := s.samples
	slices.Sort(sorted[:])
	return sorted[1]
}
