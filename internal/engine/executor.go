package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/internal/retry"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// An executor decides which attempts a call makes, and which response it returns. Each
// is a method of call that wraps the next: execute, executeWithRetry, executeAttempt.

// execute is the outermost executor. It leaves the real response in response if there is
// one. Otherwise it substitutes a fallback, returns the rejection, or passes the failure on.
func (c *call) execute[R any](handler adapter.Handler[R], response *R, summary *adapter.Summary) error {
	c.responder = typedResponder[R]{}
	defer c.endExecution()
	hasPanicked := true
	defer func() {
		if a := c.latestAttempt; hasPanicked && a != nil { // a pending response would hold its permits forever
			a.discardResponse(handler, response)
		}
	}()
	err := c.selectResponse(handler, response, summary)
	hasPanicked = false
	return err
}

// selectResponse is execute without its cleanup.
func (c *call) selectResponse[R any](handler adapter.Handler[R], response *R, summary *adapter.Summary) error {
	if !c.isRead {
		c.warnIfFallbackIsUnused()
	}

	a := c.newAttempt(1)
	if c.route.Edge != nil || c.parentScope != nil {
		a.refusal = a.checkAccess()
	}
	if a.refusal == nil {
		a = a.executeWithRetry(handler, response)
	}
	if a.responseOwner == ownerUndecided && a.refusal == nil && a.result.Mark.Degraded() {
		a.refusal = a.propagateMarker(&a.result)
	}
	a.summarize(summary)

	switch cause := a.getFailureCause(); {
	case a.responseOwner == ownerEngine:
		a.discardResponse(handler, response)
		return nil
	case a.responseOwner == ownerAdapter:
	case cause != 0:
		return a.replaceFailure(handler, response, summary, cause)
	case c.policy.HasFallback:
		a.validateFallbacks(handler)
	}
	return a.result.Err
}

// replaceFailure is the end of execute for an attempt that has no real response.
func (a *attempt) replaceFailure[R any](handler adapter.Handler[R], response *R, summary *adapter.Summary, cause verdict.Cause) error {
	if substitute, isFound := a.runFallbackChain(handler, a.refusal, a.result.Err, summary); isFound {
		a.discardResponse(handler, response)
		*response = substitute
		return nil
	}
	if !a.isInbound() {
		a.parentScope.update(func(s *scopeState) { s.failureCause = cause })
	}
	if a.refusal == nil {
		return a.result.Err
	}
	a.discardResponse(handler, response)
	summary.Refusal = a.refusal
	return a.refusal
}

// getFailureCause returns why the attempt has no real response, or zero if it has one.
func (a *attempt) getFailureCause() verdict.Cause {
	switch {
	case a.refusal != nil:
		return a.refusal.Cause
	case a.result.IsFailed():
		return verdict.CauseFailure
	}
	return 0
}

// discardResponse releases a response that the caller will not get, zeroes it, and finishes its attempt.
func (a *attempt) discardResponse[R any](handler adapter.Handler[R], response *R) {
	if a.result.IsPending { // deferred, since DiscardResponse may panic
		defer func() { _ = a.finish(a.startGeneration, &adapter.Result{Outcome: a.result.Outcome}) }() // a.refusal has any timeout
	}
	if a.isSent {
		a.isSent = false
		handler.DiscardResponse(*response)
		*response = *new(R)
	}
}

// executeWithRetry runs a, and further attempts while they fail and the retry rules allow
// it. It returns the last attempt.
func (a *attempt) executeWithRetry[R any](handler adapter.Handler[R], response *R) *attempt {
	for {
		a.executeAttempt(handler, response)
		if a.policy.Retry == nil || a.isInbound() || !a.isStarted {
			return a
		}
		delay, shouldRetry := a.decideRetry()
		if !shouldRetry {
			return a
		}
		a.discardResponse(handler, response)
		isDue, lastErr := clock.Sleep(a.ctx, delay), a.result.Err
		if a = a.newAttempt(a.number + 1); !isDue {
			a.refusal = a.newRefusal(verdict.CauseFailure, errors.Join(a.ctx.Err(), lastErr))
			return a
		}
	}
}

// decideRetry updates the retry budget, and returns the delay before the next attempt if there is to be one.
func (a *attempt) decideRetry() (delay time.Duration, shouldRetry bool) {
	budget := &a.target.RetryBudget
	if a.number == 1 {
		budget.RecordCall(a.now)
	}
	if !a.result.IsFailed() {
		if a.number > 1 && a.refusal == nil {
			budget.Refund()
		}
		return 0, false
	}
	if !a.isRetryable() {
		return 0, false
	}
	delay, fitsDeadline := a.computeBackoff()
	now := a.engine.Clock.Now()
	if !fitsDeadline || !budget.Spend(a.policy.Retry.Budget, now) {
		return 0, false
	}
	a.engine.Observer.Emit(a.ctx, a.policy.Counters, now, &observe.Event{
		Kind: observe.Retry, Policy: a.policy.Name, Cause: a.getFailureCause(), DryRun: a.isDryRun,
		Subject: a.target.Name, Delay: delay, Attempt: a.number + 1, Err: a.result.Err,
	})
	return delay, !a.isDryRun
}

// isRetryable reports whether another attempt is safe, is allowed, and could pass the breaker.
func (a *attempt) isRetryable() bool {
	if !a.isRead && !a.request.IsIdempotent && getFirst(a.reader.Header("Idempotency-Key")) == "" {
		if a.route.Direction == policy.Function {
			a.Warn("retry never applies to a function that may write: set read_only: true, or pass seawall.Idempotent()", nil)
		}
		return false
	}
	replayer, isReplayer := a.reader.(adapter.Replayer)
	isBreakerOpen := a.policy.ForcedBreaker == "" && a.target.Breaker != nil && a.target.Breaker.State() == breaker.Open
	return a.number < a.policy.Retry.Attempts && !a.request.IsStream && !isBreakerOpen && a.ctx.Err() == nil &&
		isReplayer && replayer.CanReplay()
}

// computeBackoff returns the delay before the next attempt, and false if the
// dependency's RetryAfter or the caller's deadline rules one out.
func (a *attempt) computeBackoff() (time.Duration, bool) {
	cfg, delay := a.policy.Retry, a.result.RetryAfter
	if delay < 0 || delay > cfg.MaxBackoff || delay == 0 && a.result.Outcome != verdict.Failure {
		return 0, false
	}
	if delay == 0 {
		delay = retry.Backoff(cfg, a.number)
	}
	remaining, hasDeadline := getWaitBudget(a.ctx)
	return delay, !hasDeadline || delay < remaining
}

// executeAttempt is the innermost executor. It passes the stages and sends the request, and
// sets a.result and a.refusal. A panic counts as a failure, and continues up the stack.
func (a *attempt) executeAttempt[R any](handler adapter.Handler[R], response *R) {
	defer a.handleReturn()
	if a.refusal = a.acquireStages(); a.refusal != nil {
		return
	}
	ctx := a.start()
	a.result.Outcome = verdict.Failure // unless SendRequest returns
	if a.policy.Chaos != nil {
		if a.result.Err = a.injectFaults(ctx); a.result.Err != nil {
			a.refusal = a.newRefusal(verdict.CauseFailure, a.result.Err)
			return
		}
	}
	*response, a.result = handler.SendRequest(ctx, a.newHandle())
	a.isSent = true
}

// injectFaults delays or fails a fraction of attempts, if the program allows chaos.
func (c *call) injectFaults(ctx context.Context) error {
	cfg := c.policy.Chaos
	isSelected := func(fraction rules.Percent) bool { return rand.Float64()*100 < float64(fraction) }
	switch {
	case !c.engine.AllowChaos || c.isDryRun:
	case cfg.Latency > 0 && isSelected(cfg.Delayed) && !clock.Sleep(ctx, cfg.Latency):
		return ctx.Err()
	case isSelected(cfg.Errors):
		return verdict.ErrChaos
	}
	return nil
}
