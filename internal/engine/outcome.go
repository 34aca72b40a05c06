package engine

import (
	"context"
	"errors"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/verdict"
)

// measurement is how an attempt ended, for the stages and the metrics.
type measurement struct {
	outcome  verdict.Outcome
	duration time.Duration // without time spent waiting for the client; negative if not measured
	endedAt  clock.Time    // the start time, for a success whose duration is not measured
}

// recordOutcomeLocked decides the attempt's outcome. Only the first call has an effect.
func (a *attempt) recordOutcomeLocked(result *adapter.Result, fx *effects) {
	if a.hasOutcome {
		return
	}
	m := &a.measurement
	a.hasOutcome, m.outcome, m.duration, m.endedAt = true, min(result.Outcome, verdict.Neutral), -1, a.now
	if a.isPreflight {
		m.outcome = verdict.Neutral
	}
	isPlainSuccess := m.outcome == verdict.Success && result.Err == nil && !a.hasTimedOut && a.ctx.Err() == nil
	isSample := a.isSampled && !a.isStream
	if !isPlainSuccess || a.isTimed || isSample {
		m.endedAt = a.engine.Clock.Now()
		a.measureLocked(isPlainSuccess, fx)
	}
	fx.recordsOutcome, fx.recordsLatency = true, isSample && m.outcome == verdict.Success
	if fx.measurement = *m; a.heldStages != 0 {
		a.releaseLocked(eventOutcome, fx)
	}
}

// measureLocked sets the duration, and replaces the adapter's outcome if the caller or the timeout ended the attempt.
func (a *attempt) measureLocked(isPlainSuccess bool, fx *effects) {
	m := &a.measurement
	elapsed, clientTime := m.endedAt.Sub(a.now), a.clientWait.advance(m.endedAt)
	ownTime := max(elapsed-clientTime, 0)
	if !a.isStream {
		m.duration = ownTime
	}
	isLate := a.policy.Timeout > 0 && !a.isStream && elapsed >= a.policy.Timeout
	if isPlainSuccess && (!isLate || !a.isDryRun) {
		return
	}

	switch overrun, isCancelled := checkCancellation(a.ctx); {
	case isCancelled:
		// The caller's deadline indicates a failure only if successes are much faster.
		m.outcome = verdict.Neutral
		if overrun >= 0 && !a.isStream && clientTime <= ownTime && a.target.Latency.IsOverdue(ownTime-overrun, m.endedAt) {
			m.outcome = verdict.Failure
		}
	case isLate:
		m.outcome, a.hasTimedOut, fx.reportsTimeout = verdict.Failure, !a.isDryRun, true
		if clientTime > ownTime {
			m.outcome = verdict.Neutral
			if a.phase != phasePending { // a pending response may never be read; see finish
				a.markSlowClient()
			}
		}
	case m.outcome == verdict.Failure && a.isInbound() && a.scope.load().hasSlowClient:
		m.outcome = verdict.Neutral
	}
}

// deadlineTolerance is how long before a deadline a cancellation is attributed to it.
// A remote caller's deadline reaches a server as a cancellation.
const deadlineTolerance = 10 * time.Millisecond

// checkCancellation reports whether the caller has stopped waiting. If the cause is its
// deadline, overrun is the time since the deadline. Otherwise overrun is negative.
func checkCancellation(ctx context.Context) (overrun time.Duration, isCancelled bool) {
	err := ctx.Err()
	if remaining, hasDeadline := getRemainingTime(ctx); hasDeadline && (remaining <= 0 || err != nil && remaining < deadlineTolerance) {
		return max(-remaining, 0), true
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return 0, true
	}
	return -1, err != nil
}

// clientWaitTimer adds up the time that an attempt waits for its own caller. That time
// is not the target's latency, and must not open its circuit breaker.
type clientWaitTimer struct {
	waitCount int // an upload and a download may overlap
	updatedAt clock.Time
	total     time.Duration
}

// advance returns the total up to now.
func (t *clientWaitTimer) advance(now clock.Time) time.Duration {
	if t.waitCount > 0 && now > t.updatedAt {
		t.total += now.Sub(t.updatedAt)
	}
	t.updatedAt = max(t.updatedAt, now)
	return t.total
}
