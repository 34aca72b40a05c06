package engine

import (
	"context"
	"math/bits"
	"sync"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/verdict"
)

// attempt is one execution of a call. The adapter, a timer or the caller's context may end it,
// each on its own goroutine. Its outcome is recorded once, and each stage is released once.
//
// Every transition decides under mu and returns [effects], which are applied after mu is
// unlocked. So no user code, Redis command or socket write runs under the lock.
type attempt struct {
	attemptState

	mu sync.Mutex
	// generation is incremented when the attempt finishes. A handle or a timer with an
	// older value does nothing, even if the attempt has been reused for another call.
	generation uint64
	// activeTransitions counts the goroutines that act outside mu, before the attempt has finished.
	activeTransitions sync.WaitGroup

	// These keep their buffers when the call is pooled.
	limits   ratelimit.Evaluator
	recorder fallback.Recorder
	handles  []attemptHandle
}

// attemptState is the part of an attempt that is cleared for reuse.
type attemptState struct {
	*call
	number          int
	host            string
	startGeneration uint64 // the value of generation until the attempt finishes

	// The stages set these, before any other goroutine can reach the attempt.
	now           clock.Time // the latest reading of the clock; the start time, once started
	target        *policy.Target
	quota         adapter.Quota
	breakerPermit breaker.Permit
	releaseOn     [policy.MaxStages]event

	// start sets these.
	scope      *requestScope   // nil unless call.needsScope
	timeoutCtx *timeoutContext // nil without timeout or idle_timeout
	isTimed    bool            // its duration is measured, and time spent waiting for the client too
	isSampled  bool            // its duration is a latency sample

	// Only the executors use these.
	isStarted bool
	isSent    bool
	result    adapter.Result
	refusal   *verdict.Refusal

	// These are guarded by mu.
	phase            phase
	responseOwner    responseOwner
	isStream         bool
	hasTimedOut      bool
	hasTransitions   bool // activeTransitions has been used
	hasOutcome       bool
	lastInvalidation adapter.Invalidation
	heldStages       policy.StageSet
	measurement      measurement // valid if hasOutcome
	clientWait       clientWaitTimer
	idleTimer        *time.Timer
	lastProgressAt   clock.Time // of a stream under idle_timeout
	stopWatching     func() bool
}

type phase uint8

const (
	phaseRunning phase = iota // until SendRequest returns
	phasePending              // the caller is reading the response
	phaseFinished
)

// responseOwner is who has the right to respond to an inbound request.
type responseOwner uint8

const (
	ownerUndecided responseOwner = iota
	ownerAdapter                 // through CommitResponse
	ownerEngine                  // through SendEarlyResponse
)

// newAttempt returns attempt number of c. The first one needs no allocation.
func (c *call) newAttempt(number int) *attempt {
	a := &c.firstAttempt
	if number > 1 {
		a = new(attempt)
	}
	a.call, a.number, a.host, a.now = c, number, c.request.Host, c.engine.Clock.Now()
	a.startGeneration, c.latestAttempt = a.generation, a
	return a
}

func (a *attempt) getTarget() *policy.Target {
	if a.target == nil {
		a.target = a.route.State.GetTarget(a.host)
	}
	return a.target
}

// start begins an attempt that all stages have admitted, and returns the context for SendRequest.
func (a *attempt) start() context.Context {
	c, ctx := a.call, a.ctx
	a.isStarted, a.isTimed = true, c.route.NeedsDuration || c.hasIdleTimeout()
	a.isSampled = a.getTarget().ShouldSample(a.now) && !c.request.IsStream
	if !a.isTimed && c.request.MayStream && !c.isInbound() {
		// A slow reader may be why a deadline expires, or the timeout of the request that the call serves.
		_, hasDeadline := ctx.Deadline()
		a.isTimed = hasDeadline || getTimeoutContext(ctx) != nil
	}
	if c.needsScope {
		a.scope = &requestScope{Context: ctx, parent: c.parentScope, forbidsDegradation: c.forbidsDegradation, isInFallback: c.isInFallback()}
		ctx = a.scope
	}
	if c.hasTimeout() || c.hasIdleTimeout() {
		ctx = a.startTimeout(ctx)
	}
	if c.request.IsStream {
		a.startStream()
	}
	return ctx
}

// effects is the work that a transition leaves for after the lock.
type effects struct {
	releasedStages policy.StageSet
	measurement    measurement
	recordsOutcome bool
	recordsLatency bool
	reportsTimeout bool
}

// lockIfActive locks a.mu and returns true if a.generation equals generation.
// Otherwise the attempt has finished, and it returns false with a.mu unlocked.
func (a *attempt) lockIfActive(generation uint64) bool {
	a.mu.Lock()
	if a.generation == generation {
		return true
	}
	a.mu.Unlock()
	return false
}

// unlockAndApply unlocks a.mu, applies fx and then calls action, which may be nil.
// The attempt does not complete its finish until both are done.
func (a *attempt) unlockAndApply(fx *effects, action func()) {
	a.hasTransitions = true
	a.activeTransitions.Add(1)
	defer a.activeTransitions.Done()
	a.mu.Unlock()
	a.apply(fx)
	if action != nil {
		action()
	}
}

// transition calls decideLocked and applies its effects, unless the attempt has finished.
func (a *attempt) transition(generation uint64, decideLocked func(*attempt) effects) {
	if a.lockIfActive(generation) {
		a.unlockAndApply(new(decideLocked(a)), nil)
	}
}

func (a *attempt) apply(fx *effects) {
	if fx.reportsTimeout {
		a.reject(&rejection{Cause: verdict.CauseTimeout, at: fx.measurement.endedAt, owner: a.policy})
	}
	m, counters := &fx.measurement, a.policy.Counters
	if fx.recordsLatency {
		a.target.Latency.Observe(m.duration, m.endedAt)
		if counters != nil {
			counters.RecordLatency(m.duration)
		}
	}
	if fx.recordsOutcome && counters != nil {
		counters.RecordCall(m.outcome)
	}
	// In reverse order, so that the breaker has the outcome before a permit admits the next call.
	for fx.releasedStages != 0 {
		i := bits.Len16(uint16(fx.releasedStages)) - 1
		fx.releasedStages &^= 1 << i
		stages[i].release(a, *m)
	}
}

// releaseLocked adds to fx the held stages that are released on e.
func (a *attempt) releaseLocked(e event, fx *effects) {
	for remaining := a.heldStages; remaining != 0; remaining &= remaining - 1 {
		if i := firstIndex(remaining); a.releaseOn[i]&e != 0 {
			a.heldStages &^= 1 << i
			fx.releasedStages |= 1 << i
		}
	}
	if a.hasOutcome {
		fx.measurement = a.measurement
	} else if fx.releasedStages != 0 {
		fx.measurement = measurement{outcome: verdict.Neutral, duration: -1, endedAt: a.engine.Clock.Now()}
	}
}

// cancelPendingLocked releases the stages of a pending attempt whose caller has cancelled,
// and so may never read or close the response.
func (a *attempt) cancelPendingLocked() (fx effects) {
	a.recordOutcomeLocked(&adapter.Result{Outcome: verdict.Neutral}, &fx)
	a.releaseLocked(eventEnd, &fx)
	return fx
}

// handleReturn runs when SendRequest has returned or panicked, or a stage has. It
// finishes the attempt unless a.result is pending, and corrects a.result and a.refusal.
func (a *attempt) handleReturn() {
	var fx effects
	result := &a.result
	if !a.isStarted { // no other goroutine can have reached the attempt
		a.releaseLocked(eventEnd, &fx)
		a.apply(&fx)
		return
	}
	if a.policy.HasFallback {
		a.recordNeverPath()
	}
	a.mu.Lock()
	invalidation := a.takeInvalidationLocked(result)
	isFinishing := a.phase == phaseRunning && (!result.IsPending || a.hasTimedOut)
	if isFinishing {
		a.finishLocked(result, &fx)
	} else if a.phase == phaseRunning {
		a.markPendingLocked(&fx)
	}
	hasOutcome, outcome, hasTimedOut := a.hasOutcome, a.measurement.outcome, a.hasTimedOut
	wasFinished := !isFinishing && a.phase == phaseFinished
	a.mu.Unlock()
	if wasFinished { // by Finish on another goroutine, while the timer may still be sending an early response
		a.activeTransitions.Wait()
	}

	a.invalidate(invalidation)
	if isFinishing {
		a.completeFinish(result, &fx)
	} else {
		a.apply(&fx)
		if a.isDeclaredStream(result) {
			a.beginStream(a.startGeneration)
		}
	}
	// A complete response is returned even after the timeout, and even if the recorded outcome is a failure.
	if result.Outcome == verdict.Success && result.Err == nil && !result.IsPending {
		return
	}
	if hasOutcome {
		result.SetOutcome(outcome)
	}
	if hasTimedOut {
		a.refusal = a.newRefusal(verdict.CauseTimeout, nil)
	}
}

func (a *attempt) markPendingLocked(fx *effects) {
	a.phase = phasePending
	a.retain()
	if a.result.Outcome != verdict.Success {
		a.recordOutcomeLocked(&a.result, fx)
	}
	if a.policy.Permits != nil && a.ctx.Done() != nil {
		generation := a.generation
		a.stopWatching = context.AfterFunc(a.ctx, func() { a.transition(generation, (*attempt).cancelPendingLocked) })
	}
}

// finish implements [adapter.Attempt.Finish]. It may run before SendRequest has returned.
func (a *attempt) finish(generation uint64, result *adapter.Result) error {
	if !a.lockIfActive(generation) {
		return nil
	}
	if a.phase == phaseRunning { // a pending attempt has its reference already
		a.retain()
	}
	defer a.release()
	var fx effects
	invalidation := a.takeInvalidationLocked(result)
	a.finishLocked(result, &fx)
	a.mu.Unlock()
	a.invalidate(invalidation)
	a.completeFinish(result, &fx)

	if a.hasTimedOut {
		if result.Err != nil && a.measurement.outcome == verdict.Neutral { // a slow reader has hit the timeout
			a.markSlowClient()
		}
		return a.newRefusal(verdict.CauseTimeout, nil)
	}
	if refusal := a.propagateMarker(result); refusal != nil {
		return refusal
	}
	return nil
}

// finishLocked invalidates all handles and timers. The fields that mu guards no longer change afterwards.
func (a *attempt) finishLocked(result *adapter.Result, fx *effects) {
	heldStages := a.heldStages
	a.heldStages = 0 // all are released, so recordOutcomeLocked need not select any
	a.recordOutcomeLocked(result, fx)
	fx.releasedStages, fx.measurement = heldStages, a.measurement
	a.phase = phaseFinished
	a.generation++
}

// completeFinish does the part of finishing that must not hold the lock.
func (a *attempt) completeFinish(result *adapter.Result, fx *effects) {
	a.apply(fx)
	if a.hasTransitions {
		a.activeTransitions.Wait()
	}
	a.finishRecording(result)
	if a.stopWatching != nil {
		a.stopWatching()
	}
	if a.idleTimer != nil {
		a.idleTimer.Stop()
	}
	if a.timeoutCtx != nil {
		a.timeoutCtx.release()
	}
}

// summarize fills in summary for the call up to this attempt, with no rejection or fallback.
func (a *attempt) summarize(summary *adapter.Summary) {
	summary.Quota = a.quota
	summary.AttemptCount = a.number
	if !a.isStarted {
		summary.AttemptCount--
	}
	state := a.scope.load()
	summary.Mark, summary.Age, summary.DownstreamCause = state.mark, state.age, state.failureCause
}
