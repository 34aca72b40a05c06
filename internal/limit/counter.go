package limit

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/table"
)

const (
	// idleTTL is added to each key's TTL, so that a client whose bucket refills
	// between calls is not evicted and reallocated each time.
	idleTTL = time.Second
	// rejectionWeight is the usage weight of a rejected call. Evicting a key that
	// is over its limit would give it a new quota.
	rejectionWeight = 256
)

// KeyTable bounds the total number of keys of its counters. It starts no goroutine.
type KeyTable struct {
	clock clock.Clock
	table *table.Table[keyState]
}

// NewKeyTable returns a table of at most maxKeys keys.
func NewKeyTable(clk clock.Clock, maxKeys int) *KeyTable {
	return &KeyTable{clk, table.New[keyState](maxKeys)}
}

// SetMaxKeys changes maxKeys, and evicts the least used keys that no longer fit.
func (k *KeyTable) SetMaxKeys(maxKeys int) { k.table.Resize(maxKeys, k.clock.Now()) }

// ExtendTTL extends the TTL of every key to at least ttl. A key otherwise expires
// when its count would under the Spec of its last call.
func (k *KeyTable) ExtendTTL(ttl time.Duration) { k.table.ExtendTTL(ttl, k.clock.Now()) }

// Len returns the number of keys.
func (k *KeyTable) Len() int { return k.table.Len() }

// Counter is the state of one limit. It is safe for concurrent use.
type Counter struct {
	table  *table.Table[keyState]
	hasher table.Hasher

	mu      sync.Mutex
	unkeyed keyState
	batch   tokenBatch // of unkeyed

	// unreportedUntil is the clock.Time until which a key may have usage for [Counter.ReportUsage].
	unreportedUntil atomic.Int64
}

// NewCounter returns a counter that shares no count with any other.
func (k *KeyTable) NewCounter() *Counter {
	return &Counter{table: k.table, hasher: table.NewHasher()}
}

// Take decides one call of key under s, and counts it if it is admitted. The empty
// key is never evicted. Only a [Bucket] lets a call wait, for at most maxWait.
// Take retains neither key nor s.
func (c *Counter) Take(key []byte, s *Spec, now clock.Time, maxWait time.Duration) (d Decision) {
	c.Decide(&d, key, s, now, maxWait)
	return d
}

// Decide is Take with its result in d, which must be zero. That saves copying it.
func (c *Counter) Decide(d *Decision, key []byte, s *Spec, now clock.Time, maxWait time.Duration) {
	if len(key) == 0 {
		c.mu.Lock()
		if !c.batch.take(d, &c.unkeyed, s, now) {
			c.batch.flush(&c.unkeyed)
			c.unkeyed.take(d, s, now, maxWait)
			if s.Algorithm == Bucket && d.Remaining > 0 {
				c.batch.begin(&c.unkeyed, s)
			}
		}
		c.mu.Unlock()
		return
	}
	c.table.Upsert(c.hasher.HashBytes(key), now, func(state *keyState, now clock.Time) table.Usage {
		usage := table.Usage{TTL: min(state.take(d, s, now, maxWait), maxDuration) + idleTTL, Weight: 1}
		if !d.OK {
			usage.Weight = rejectionWeight
		}
		return usage
	})
}

// CancelReservation cancels the reservation of a caller whose context ended during d.Wait.
// It has no effect unless that reservation is the last in the queue.
func (c *Counter) CancelReservation(key []byte, s *Spec, d Decision, now clock.Time) {
	c.updateIfPresent(key, now, func(state *keyState, now clock.Time) {
		b, ok := state.algorithm.(*bucket)
		if now = max(now, state.lastCall); ok && now < d.readyAt {
			b.cancelReservation(s, d.readyAt, state.lastCall, now)
			state.lastCall = now
		}
	})
}

// Delay returns the time until a call of key would be admitted without waiting,
// or zero if it would be now. It counts nothing and inserts no key.
func (c *Counter) Delay(key []byte, s *Spec, now clock.Time) (delay time.Duration) {
	c.updateIfPresent(key, now, func(state *keyState, now clock.Time) {
		if state.algorithm != nil {
			delay = state.algorithm.computeDelay(*s, state.lastCall, max(now, state.lastCall))
		}
	})
	return delay
}

func (c *Counter) updateIfPresent(key []byte, now clock.Time, update func(*keyState, clock.Time)) {
	if len(key) > 0 {
		c.table.UpdateIfPresent(c.hasher.HashBytes(key), now, update)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.batch.flush(&c.unkeyed)
	update(&c.unkeyed, now)
}

// keyState is the count of one key. Its owner's lock guards it.
type keyState struct {
	algorithm algorithmState // nil before the first call
	// lastCall never decreases. Timestamps arrive out of order, and a clock that
	// moved back and then forward would create tokens.
	lastCall clock.Time
}

// algorithmState is a *fixedWindow, *slidingLog, *bucket or *sharedState. take is not
// in the interface, because its pointer arguments would escape to the heap.
type algorithmState interface {
	computeDelay(s Spec, lastCall, now clock.Time) time.Duration
}

// take decides one call into d, and returns the time until k equals a new state.
func (k *keyState) take(d *Decision, s *Spec, now clock.Time, maxWait time.Duration) (ttl time.Duration) {
	lastCall := k.lastCall
	now = max(now, lastCall)
	k.lastCall = now
	switch s.Algorithm {
	case Window:
		w, ok := k.algorithm.(*fixedWindow)
		if !ok {
			w = &fixedWindow{start: now}
			k.algorithm = w
		}
		return w.take(d, s.Rate, now)
	case Sliding:
		l, ok := k.algorithm.(*slidingLog)
		if !ok {
			l = new(slidingLog)
			k.algorithm = l
		}
		return l.take(d, s.Rate, now)
	default:
		b, ok := k.algorithm.(*bucket)
		if !ok {
			b, lastCall = new(bucket), now
			b.startWarmup(s, now)
			k.algorithm = b
		}
		return b.take(d, s, lastCall, now, maxWait)
	}
}
