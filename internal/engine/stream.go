package engine

import (
	"context"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/verdict"
)

// streamProbeDuration is how long a stream must last without a message to pass as a
// breaker's probe. Passing at once would let streams that fail at once close the breaker.
const streamProbeDuration = 250 * time.Millisecond

// startStream begins an attempt that is a stream from the start.
func (a *attempt) startStream() {
	generation := a.startGeneration
	a.transition(generation, (*attempt).becomeStreamLocked)
	if a.breakerPermit.IsProbe() {
		time.AfterFunc(streamProbeDuration, func() { a.transition(generation, (*attempt).passProbeLocked) })
	}
}

// beginStream implements [adapter.Attempt.BeginStream].
func (a *attempt) beginStream(generation uint64) {
	a.transition(generation, (*attempt).becomeStreamLocked)
	a.transition(generation, (*attempt).passProbeLocked)
}

// isDeclaredStream reports whether stream: true applies to the response that result classifies.
func (c *call) isDeclaredStream(result *adapter.Result) bool {
	return c.policy.Stream && c.request.MayStream && result.Outcome == verdict.Success
}

func (c *call) hasIdleTimeout() bool {
	return c.policy.IdleTimeout > 0 && (c.request.IsStream || c.request.MayStream)
}

func (a *attempt) becomeStreamLocked() (fx effects) {
	if a.hasTimedOut || a.isStream {
		return fx
	}
	a.isStream = true
	if a.timeoutCtx != nil {
		a.timeoutCtx.disableTimeout()
	}
	if generation := a.generation; a.hasIdleTimeout() {
		a.lastProgressAt = a.engine.Clock.Now()
		a.idleTimer = time.AfterFunc(a.policy.IdleTimeout, func() { a.checkIdleTimeout(generation) })
	}
	a.releaseLocked(eventStream, &fx)
	return fx
}

func (a *attempt) passProbeLocked() (fx effects) {
	if !a.hasTimedOut {
		a.releaseLocked(eventFirstMessage, &fx)
		fx.measurement.outcome = verdict.Success
	}
	return fx
}

// checkIdleTimeout runs on the idle timer's goroutine. Time spent waiting for the client is not idle time.
func (a *attempt) checkIdleTimeout(generation uint64) {
	if !a.lockIfActive(generation) {
		return
	}
	now := a.engine.Clock.Now()
	remaining := a.policy.IdleTimeout
	if a.clientWait.waitCount == 0 {
		remaining -= now.Sub(max(a.lastProgressAt, a.clientWait.updatedAt))
	}
	if remaining > 0 {
		a.idleTimer.Reset(remaining)
	}
	if remaining > 0 || a.ctx.Err() != nil {
		a.mu.Unlock()
		return
	}
	var fx effects
	if a.hasTimedOut = !a.isDryRun; a.hasTimedOut {
		a.recordOutcomeLocked(&adapter.Result{Outcome: verdict.Failure}, &fx)
		if a.route.Direction == policy.Outbound {
			a.releaseLocked(eventEnd, &fx)
		}
	}
	a.unlockAndApply(&fx, func() {
		a.reportRejection(&rejection{Cause: verdict.CauseTimeout, at: now, owner: a.policy, subject: "idle_timeout"}, a.isDryRun)
		if !a.isDryRun {
			a.timeoutCtx.cancelWith(context.DeadlineExceeded)
		}
	})
}
