package ratelimit

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// SharedStore is one call's access to the store that replicas share.
type SharedStore struct {
	Connection fleet.Connection
	Config     *rules.Fleet

	timedOut atomic.Bool
}

// LimitContext returns ctx, or a cancelled context if the call has already waited
// for the store until its timeout. A call thus spends that timeout only once.
func (s *SharedStore) LimitContext(ctx context.Context) context.Context {
	if !s.timedOut.Load() {
		return ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

// describeCall returns k's call for its counter. Without fleet.replicas, the store counts the replicas.
func (s *SharedStore) describeCall(k *keyedLimit, maxWait time.Duration) limit.SharedCall {
	replicaCount := s.Config.Replicas
	if replicaCount == 0 {
		replicaCount = s.Connection.ReplicaCount()
	}
	return limit.SharedCall{Key: k.key, Spec: k.spec, ReplicaCount: replicaCount, MaxWait: maxWait, Timeout: s.Config.Timeout}
}

// countShared counts the attempt in the shared store, or locally if that fails and
// on_error is local. It returns false if neither has made a decision.
func (e *Evaluator) countShared(k *keyedLimit, maxWait time.Duration, decision *limit.Decision) bool {
	store, callCtx := e.Call.SharedStore(), e.Call.Context()
	ctx, timeout, hadTimedOut := store.LimitContext(callCtx), store.Config.Timeout, store.timedOut.Load()
	// The limits of an attempt share one timeout. The store bounds each wait, so a
	// response can take longer than that only if this process was not scheduled.
	if e.storeWaitTime >= timeout && !hadTimedOut {
		e.storeWaitTime = 0
	}
	if e.storeWaitTime > 0 && !hadTimedOut {
		var cancel func()
		ctx, cancel = withTimeoutUnlessStarved(ctx, timeout-e.storeWaitTime)
		defer cancel()
	}
	if len(e.limits) > 1 {
		e.Now = e.Clock.Now() // excludes the time of key functions from storeWaitTime
	}
	start, call, isLocal := e.Now, store.describeCall(k, maxWait), store.Config.OnError == rules.OnErrorLocal
	k.counter.ReportUsage(call, start, func(count int64) bool { return store.Connection.Add(k.id, k.key, k.spec, maxWait, count) })
	var err error
	*decision, err = store.Connection.Take(ctx, k.id, k.key, k.spec, start, maxWait)
	e.Now = e.Clock.Now()
	e.storeWaitTime += e.Now.Sub(start)
	if err == nil && isLocal {
		*decision = k.counter.RecordShared(call, *decision, start, e.Now)
	}
	if err == nil || callCtx.Err() != nil {
		return err == nil
	}
	if ctx.Err() != nil && !hadTimedOut {
		e.Call.Warn("a call's fleet limits together took longer than fleet.timeout, so the last followed on_error: "+
			"if the store is healthy, raise the timeout", nil)
	}
	// A shard that is known to be down fails at once, and other shards may still respond.
	if ctx.Err() != nil || e.Now.Sub(start) >= timeout/2 {
		store.timedOut.Store(true)
	}
	if !isLocal {
		return false
	}
	*decision = k.counter.TakeFraction(call, e.Now, errors.Is(err, fleet.ErrNoReply))
	return true
}

// rejectOnStoreError returns the result of a limit that countShared could not decide.
func (e *Evaluator) rejectOnStoreError() (refusal verdict.Refusal) {
	if err := e.Call.Context().Err(); err != nil { // on_error does not apply, or cancelling would bypass the limit
		return verdict.Refusal{Cause: verdict.CauseLimit, Err: err}
	}
	if e.Call.SharedStore().Config.OnError != rules.OnErrorAllow {
		refusal.Cause = verdict.CauseOverload
	}
	return refusal
}

// withTimeoutUnlessStarved cancels ctx after timeout, unless its timer fires late. A late
// timer means that this process is slow, not the store, and giving up then would let
// the replicas exceed their limits exactly when they are overloaded.
func withTimeoutUnlessStarved(ctx context.Context, timeout time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	deadline := time.Now().Add(timeout)
	timer := time.AfterFunc(timeout, func() {
		if time.Since(deadline) <= fleet.SchedulingDelayThreshold {
			cancel()
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

// peekSharedDelay returns how long this replica knows k's key to be exhausted. It sends no command.
func (e *Evaluator) peekSharedDelay(k *keyedLimit) time.Duration {
	store := e.Call.SharedStore()
	delay := store.Connection.Delay(k.id, k.key, k.spec, e.Now)
	if store.Config.OnError == rules.OnErrorLocal && (store.timedOut.Load() || !store.Connection.Up()) {
		delay = max(delay, k.counter.FractionDelay(store.describeCall(k, 0), e.Now))
	}
	return delay
}
