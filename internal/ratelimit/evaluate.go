package ratelimit

import (
	"context"
	"slices"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clientip"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// Call is the engine's side of an evaluation.
type Call interface {
	// Context returns the caller's context.
	Context() context.Context
	// FindKeyValue returns the request's value for one part of a key, or "" if it has none.
	FindKeyValue(kind rules.KeyKind, name string) string
	// DescribeTarget returns the value that replaces a missing one in an outbound call's key.
	DescribeTarget() string
	// AppendSubject appends what decides whether a partly enforced, unkeyed limit applies.
	AppendSubject(dst []byte) []byte
	// ClampWait shortens maxWait to the time that the caller has left.
	ClampWait(maxWait time.Duration) time.Duration
	// SharedStore returns the call's access to the store that replicas share.
	SharedStore() *SharedStore
	// ReportDryRun reports a rejection by a limit that is not enforced on the call.
	ReportDryRun(*Limiter, verdict.Refusal)
	// Warn logs a fault in the configuration, once.
	Warn(message string, err error)
}

// Evaluator applies limits to one attempt. It can be reused, to save its buffers.
type Evaluator struct {
	Call      Call
	Clock     clock.Clock
	Client    clientip.Client
	IsInbound bool
	// IsDryRun is true if the policy is not enforced on this call. The edge always is.
	IsDryRun bool
	// IsPreflight gives a CORS preflight counters of its own, so that it uses none of its request's quota.
	IsPreflight bool

	// Now is the latest reading of Clock. It advances when the evaluation waits.
	Now clock.Time
	// Quota receives the enforced limit with the least remaining.
	Quota *adapter.Quota

	// Refusal is the rejection, after Evaluate has returned a limiter.
	Refusal verdict.Refusal

	limits        []keyedLimit
	keyBuffer     []byte
	storeWaitTime time.Duration
}

// Evaluate counts the attempt against each limit in turn. It returns the limiter that rejects it, or nil.
func (e *Evaluator) Evaluate(sequence Sequence) *Limiter {
	e.keyBuffer, e.storeWaitTime = e.keyBuffer[:0], 0
	e.limits = slices.Grow(e.limits[:0], len(sequence))[:len(sequence)]
	exhaustedIndex := 0
	for i := range sequence {
		k := &e.limits[i]
		e.resolveKey(k, sequence[i].Limiter)
		if sequence[i].needsPrecheck && exhaustedIndex == 0 && k.isEnforced && e.peekDelay(k) > k.Wait {
			exhaustedIndex = i
		}
	}
	if exhaustedIndex > 0 {
		exhausted := e.limits[exhaustedIndex]
		copy(e.limits[1:], e.limits[:exhaustedIndex])
		e.limits[0] = exhausted
	}
	for i := range e.limits {
		if k := &e.limits[i]; !e.count(k) {
			if k.isEnforced {
				return k.Limiter
			}
			e.Call.ReportDryRun(k.Limiter, e.Refusal)
		}
	}
	return nil
}

// count counts the attempt against k, and waits if k queues it. If k rejects it, count sets e.Refusal.
func (e *Evaluator) count(k *keyedLimit) (isAdmitted bool) {
	// A dry run does not wait for the token that it reserves, so it may reserve one
	// only if no enforced call shares the queue.
	var maxWait time.Duration
	if k.Wait > 0 && (k.isEnforced || k.isDryRunOnly) {
		maxWait = e.Call.ClampWait(k.Wait)
	}
	var decision limit.Decision
	if !k.Fleet {
		k.counter.Decide(&decision, k.key, k.spec, e.Now, maxWait)
	} else if isDecided := e.countShared(k, maxWait, &decision); !isDecided {
		e.Refusal = e.rejectOnStoreError()
		return e.Refusal.Cause == 0
	}

	if k.isEnforced {
		e.updateQuota(k, &decision)
	}
	switch {
	case !decision.OK && k.isEnforced:
		e.Refusal = verdict.Refusal{Cause: verdict.CauseLimit, RetryAfter: e.computeRetryAfter(k)}
	case !decision.OK:
		e.Refusal = verdict.Refusal{Cause: verdict.CauseLimit, RetryAfter: decision.Reset}
	case decision.Wait > 0 && k.isEnforced && !e.waitForToken(k, &decision):
		e.Refusal = verdict.Refusal{Cause: verdict.CauseLimit, RetryAfter: decision.Reset, Err: e.Call.Context().Err()}
	default:
		return true
	}
	return false
}

// waitForToken returns false if the context ends before the reserved token is due.
func (e *Evaluator) waitForToken(k *keyedLimit, decision *limit.Decision) bool {
	isDue := clock.Sleep(e.Call.Context(), decision.Wait)
	e.Now = e.Clock.Now()
	if !isDue && !k.Fleet {
		k.counter.CancelReservation(k.key, k.spec, *decision, e.Now)
	}
	return isDue
}

// updateQuota keeps the limit with the least remaining and, among those, the latest reset.
func (e *Evaluator) updateQuota(k *keyedLimit, decision *limit.Decision) {
	q := e.Quota
	if q.Name == "" || decision.Remaining < q.Remaining || decision.Remaining == q.Remaining && decision.Reset > q.Reset {
		q.Name, q.Rate, q.Remaining, q.Reset = k.Name, k.spec.Rate, decision.Remaining, decision.Reset
	}
}

// computeRetryAfter returns the delay until every limit would admit the caller,
// including the limits after rejecting, which have not counted it.
func (e *Evaluator) computeRetryAfter(rejecting *keyedLimit) time.Duration {
	delay := e.Quota.Reset
	for i := range e.limits {
		if k := &e.limits[i]; k != rejecting && k.isEnforced {
			delay = max(delay, e.peekDelay(k))
		}
	}
	return delay
}

// peekDelay returns the time until k would admit the attempt. It counts nothing.
func (e *Evaluator) peekDelay(k *keyedLimit) time.Duration {
	if k.Fleet {
		return e.peekSharedDelay(k)
	}
	return k.counter.Delay(k.key, k.spec, e.Now)
}

// maxPooledKeyBuffer is the largest key buffer, in bytes, that Reset keeps.
const maxPooledKeyBuffer = 4 << 10

// Reset drops the last error, and a key buffer that is too large to pool.
func (e *Evaluator) Reset() {
	e.Refusal.Err = nil
	if cap(e.keyBuffer) > maxPooledKeyBuffer {
		e.keyBuffer, e.limits = nil, nil
	}
}
