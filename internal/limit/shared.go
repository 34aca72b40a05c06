package limit

import (
	"math"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/table"
)

// fractionHold is how long a key stays within this replica's fraction after a local
// decision or a late reply. When replies are only sometimes late, the other replicas are probably
// admitting calls that the store has not counted.
const fractionHold = time.Second

// sharedState is this replica's part of a count that a shared store holds. While the
// store is down, the replica admits the lower of two amounts: its fraction of the
// limit less its own calls, and its fraction of what the store last had remaining.
type sharedState struct {
	own          keyState // this replica's calls, under its fraction of the limit
	replicaCount int      // the divisor of that fraction

	remaining    int64 // in the store's decision at repliedAt
	repliedAt    clock.Time
	hasRemaining bool       // remaining has not been applied to own
	unreported   int64      // calls admitted locally that the store has not counted
	heldUntil    clock.Time // see fractionHold
}

func (h *sharedState) computeDelay(s Spec, _, now clock.Time) time.Duration {
	return h.own.algorithm.computeDelay(s, h.own.lastCall, max(now, h.own.lastCall))
}

// divide returns the fraction of s that one of replicaCount replicas may admit.
func (s *Spec) divide(replicaCount int) Spec {
	fraction, n := *s, int64(replicaCount)
	fraction.Rate.Count, fraction.Burst = max(s.Rate.Count/n, 1), max(s.Burst/n, 1)
	// A token bucket can lengthen its period instead, which avoids rounding.
	if s.Algorithm == Bucket && s.Rate.Per < math.MaxInt64/time.Duration(n) {
		fraction.Rate.Count, fraction.Rate.Per = s.Rate.Count, s.Rate.Per*time.Duration(n)
	}
	return fraction
}

// setReplicaCount keeps the usage of a bucket whose fraction shrinks. The bucket would
// otherwise only discard the tokens above its new burst.
func (h *sharedState) setReplicaCount(call SharedCall, now clock.Time) {
	if _, ok := h.own.algorithm.(*bucket); ok && 0 < h.replicaCount && h.replicaCount < call.ReplicaCount {
		previous, next := call.Spec.divide(h.replicaCount), call.Spec.divide(call.ReplicaCount)
		used := h.own.countUsed(&previous, now)
		h.own.lowerRemaining(&next, max(next.Burst-used, 0), now)
	}
	h.replicaCount = call.ReplicaCount
}

// SharedCall is one call of Key under a limit that ReplicaCount replicas share.
type SharedCall struct {
	Key          []byte
	Spec         *Spec // the whole limit
	ReplicaCount int
	MaxWait      time.Duration
	Timeout      time.Duration // after which the store's reply is late; zero for never
}

// RecordShared records the store's decision d, which was requested at start and received at now.
// It returns d, or a rejection during fractionHold.
func (c *Counter) RecordShared(call SharedCall, d Decision, start, now clock.Time) Decision {
	var own Decision
	result := d
	fraction := call.Spec.divide(call.ReplicaCount)
	c.updateShared(call, now, func(h *sharedState) bool {
		if d.OK || h.own.algorithm == nil {
			h.own.take(&own, &fraction, now, call.MaxWait)
		}
		if call.Timeout > 0 && now.Sub(start) > call.Timeout {
			h.heldUntil = now.Add(fractionHold)
		}
		if d.OK && !own.OK && now < h.heldUntil {
			result = own
		}
		if w, ok := h.own.algorithm.(*fixedWindow); ok { // follows the store's window
			w.start = now.Add(d.Reset - fraction.Rate.Per)
			w.setUsed(min(w.used(), call.Spec.Rate.Count-d.Remaining))
		}
		// Concurrent calls are recorded in any order, so the lowest of their results is kept.
		if start >= h.repliedAt || d.Remaining < h.remaining {
			h.remaining, h.repliedAt, h.hasRemaining = d.Remaining, now, true
		}
		return result.OK
	})
	return result
}

// TakeFraction decides a call that the store did not decide. isCounted is true if the
// store probably counts the call nevertheless.
func (c *Counter) TakeFraction(call SharedCall, now clock.Time, isCounted bool) (d Decision) {
	fraction := call.Spec.divide(call.ReplicaCount)
	c.updateShared(call, now, func(h *sharedState) bool {
		if h.hasRemaining {
			h.own.lowerRemaining(&fraction, h.remaining/int64(call.ReplicaCount), h.repliedAt)
			h.hasRemaining = false
		}
		h.own.take(&d, &fraction, now, call.MaxWait)
		h.heldUntil = now.Add(fractionHold)
		if d.OK && !isCounted {
			h.unreported++
			c.unreportedUntil.Store(max(c.unreportedUntil.Load(), int64(now.Add(call.Spec.Retention()))))
		}
		return d.OK
	})
	return d
}

// FractionDelay is like [Counter.Delay], for [Counter.TakeFraction].
func (c *Counter) FractionDelay(call SharedCall, now clock.Time) (delay time.Duration) {
	c.updateIfPresent(call.Key, now, func(state *keyState, now clock.Time) {
		if state.algorithm != nil {
			delay = state.getShared(call, now).computeDelay(call.Spec.divide(call.ReplicaCount), 0, now)
		}
	})
	return delay
}

// ReportUsage calls report with the number of calls that TakeFraction admitted and that
// still count, if there are any. If report returns false, they are reported again later.
func (c *Counter) ReportUsage(call SharedCall, now clock.Time, report func(count int64) bool) {
	if int64(now) >= c.unreportedUntil.Load() {
		return
	}
	c.updateIfPresent(call.Key, now, func(state *keyState, now clock.Time) {
		if h, ok := state.algorithm.(*sharedState); ok && h.unreported > 0 {
			h.setReplicaCount(call, now)
			fraction := call.Spec.divide(call.ReplicaCount)
			h.unreported = min(h.unreported, h.own.countUsed(&fraction, now))
			if h.unreported > 0 && report(h.unreported) {
				h.unreported = 0
			}
		}
	})
}

// updateShared calls update with the state of call.Key, which it inserts if absent.
func (c *Counter) updateShared(call SharedCall, now clock.Time, update func(*sharedState) (isAdmitted bool)) {
	if len(call.Key) == 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.batch.flush(&c.unkeyed)
		update(c.unkeyed.getShared(call, now))
		return
	}
	c.table.Upsert(c.hasher.HashBytes(call.Key), now, func(state *keyState, _ clock.Time) table.Usage {
		usage := table.Usage{TTL: min(call.Spec.Retention()+call.MaxWait, maxDuration) + idleTTL, Weight: 1}
		if !update(state.getShared(call, now)) {
			usage.Weight = rejectionWeight
		}
		return usage
	})
}

// getShared converts k to a sharedState if it is not one, and applies call.ReplicaCount.
func (k *keyState) getShared(call SharedCall, now clock.Time) *sharedState {
	h, ok := k.algorithm.(*sharedState)
	if !ok {
		h = &sharedState{own: *k}
		k.algorithm = h
	}
	h.setReplicaCount(call, now)
	return h
}

// countUsed returns how much of s is in use at now.
func (k *keyState) countUsed(s *Spec, now clock.Time) (used int64) {
	now = max(now, k.lastCall)
	switch state := k.algorithm.(type) {
	case *fixedWindow:
		if now.Sub(state.start) < s.Rate.Per {
			used = state.used()
		}
	case *slidingLog:
		state.removeExpired(s.Rate.Per, now)
		used = int64(state.len)
	case *bucket:
		state.applySpec(s, k.lastCall, now)
		used = int64(state.limiter.Burst()) - int64(state.limiter.TokensAt(toTime(now))+1e-9)
	}
	return used
}

// lowerRemaining counts as many calls at now as leave at most remaining.
func (k *keyState) lowerRemaining(s *Spec, remaining int64, now clock.Time) {
	now = max(now, k.lastCall)
	used := k.countUsed(s, now)
	switch state := k.algorithm.(type) {
	case *fixedWindow:
		state.setUsed(max(used, s.Rate.Count-remaining))
	case *slidingLog:
		for range s.Rate.Count - remaining - used {
			state.push(now)
		}
	case *bucket:
		state.limiter.ReserveN(toTime(now), int(max(int64(state.limiter.Burst())-remaining-used, 0)))
	}
	k.lastCall = now
}
