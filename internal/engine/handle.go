package engine

import (
	"github.com/seawall-go/seawall/adapter"
)

// attemptHandle implements [adapter.Attempt]. An adapter may use it after the attempt has
// been reused, so a handle itself is never reused, and each method checks its generation.
type attemptHandle struct {
	attempt    *attempt
	generation uint64
	// These copy immutable facts about the attempt, so that frequent calls can skip the lock.
	isTimed, hasTimeoutContext bool
}

// handleBatchSize handles are allocated at once, which costs a fraction of allocating each.
const handleBatchSize = 32

func (a *attempt) newHandle() *attemptHandle {
	if a.number > 1 { // not pooled
		a.handles = make([]attemptHandle, 1)
	} else if len(a.handles) == 0 {
		a.handles = make([]attemptHandle, handleBatchSize)
	}
	h := &a.handles[0]
	a.handles = a.handles[1:]
	*h = attemptHandle{a, a.startGeneration, a.isTimed, a.timeoutCtx != nil}
	return h
}

// lock returns the attempt with its mutex held, or nil if it has finished.
func (h *attemptHandle) lock() *attempt {
	if h.attempt.lockIfActive(h.generation) {
		return h.attempt
	}
	return nil
}

func (h *attemptHandle) Info() (info adapter.AttemptInfo) {
	if a := h.lock(); a != nil {
		info = adapter.AttemptInfo{
			Number: a.number, Host: a.host, IsCacheable: a.cacheRequest.IsCacheable(), HasTimeout: a.hasTimeout(),
			IsReplaceable: a.hasTimeout() || a.forbidsDegradation || a.canFallBack(), HasDerivedContext: h.hasTimeoutContext || a.scope != nil,
			ExpectsStream: a.policy.Stream && a.request.MayStream,
		}
		a.mu.Unlock()
	}
	return info
}

func (h *attemptHandle) Summary() (summary adapter.Summary) {
	if a := h.lock(); a != nil {
		a.summarize(&summary)
		a.mu.Unlock()
	}
	return summary
}

func (h *attemptHandle) CommitResponse(result adapter.Result) (summary adapter.Summary, isCommitted bool) {
	a := h.lock()
	if a == nil {
		return summary, false
	}
	invalidation, isUndecided := a.takeInvalidationLocked(&result), a.responseOwner == ownerUndecided
	if isUndecided {
		a.responseOwner = ownerAdapter
	}
	a.summarize(&summary)
	isCommitted = a.responseOwner == ownerAdapter
	isForbidden := isUndecided && result.Mark.Degraded() && a.forbidsDegradation
	isFailed := isUndecided && result.IsFailed()
	isStream := isUndecided && a.isDeclaredStream(&result)
	if !isForbidden && !isFailed && !isStream && invalidation == 0 {
		a.mu.Unlock()
		return summary, isCommitted
	}

	var fx effects
	if isFailed && !isForbidden && (a.hasTimeout() || a.canFallBack()) {
		a.recordOutcomeLocked(&result, &fx)
		isFailed = a.measurement.outcome == result.Outcome // not if the caller cancelled
	}
	err := result.Err
	a.unlockAndApply(&fx, func() {
		a.invalidate(invalidation)
		switch {
		case isForbidden:
			isCommitted = !a.responder.respond(a, a.rejectDegraded(), nil)
		case isFailed:
			a.recordNeverPath()
			isCommitted = !a.responder.respond(a, nil, err)
		case isStream:
			a.beginStream(h.generation)
		}
	})
	return summary, isCommitted
}

func (h *attemptHandle) BeginStream() { h.attempt.beginStream(h.generation) }

func (h *attemptHandle) BeginClientWait() { h.addClientWaits(1) }

func (h *attemptHandle) EndClientWait() { h.addClientWaits(-1) }

func (h *attemptHandle) addClientWaits(delta int) {
	if h.isTimed && h.lock() != nil {
		a := h.attempt
		a.clientWait.advance(a.engine.Clock.Now())
		a.clientWait.waitCount += delta
		a.mu.Unlock()
	}
}

func (h *attemptHandle) RecordProgress() {
	if h.hasTimeoutContext && h.lock() != nil {
		a := h.attempt
		defer a.mu.Unlock()
		a.timeoutCtx.recordProgress()
		if a.idleTimer != nil {
			a.lastProgressAt = a.engine.Clock.Now()
		}
	}
}

func (h *attemptHandle) IsTruncated() bool {
	if !h.hasTimeoutContext || h.lock() == nil {
		return false
	}
	a := h.attempt
	defer a.mu.Unlock()
	return a.isStream && a.hasTimedOut || a.timeoutCtx.mayHaveTruncated()
}

func (h *attemptHandle) Finish(result adapter.Result) error {
	return h.attempt.finish(h.generation, &result)
}
