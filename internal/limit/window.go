package limit

import (
	"math"
	"time"

	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
)

const (
	// batchSize is how many calls are counted in one call to a library. An increment
	// of ulule's counter reads the wall clock, and a reservation of x/time/rate locks
	// and converts times. Either costs several times the rest of Take.
	batchSize = 32
	// minShrinkSize is the ring size up to which a slidingLog is not shrunk.
	minShrinkSize = 16
)

// fixedWindow counts the calls of a window that starts at its first call.
type fixedWindow struct {
	counter memory.Counter
	total   int64 // the result of the last Increment
	unused  int64 // the part of that increment that no call has taken
	start   clock.Time
}

func (w *fixedWindow) take(d *Decision, quota rules.Rate, now clock.Time) (ttl time.Duration) {
	// ulule's own expiry is not used: it follows steps of the wall clock, and
	// cannot move when a reload changes quota.Per.
	if now.Sub(w.start) >= quota.Per {
		*w = fixedWindow{start: now}
	}
	d.Reset = quota.Per - now.Sub(w.start)
	// Rejected calls are not counted, so raising the quota after a traffic spike admits the difference.
	remaining := quota.Count - w.used()
	if remaining <= 0 {
		return d.Reset
	}
	if w.unused <= 0 { // negative after setUsed
		w.total, _ = w.counter.Increment(batchSize-w.unused, math.MaxInt64)
		w.unused = batchSize
	}
	w.unused--
	d.OK, d.Remaining = true, remaining-1
	return d.Reset
}

func (w *fixedWindow) used() int64 { return w.total - w.unused }

func (w *fixedWindow) setUsed(count int64) { w.unused = w.total - count }

func (w *fixedWindow) computeDelay(s Spec, _, now clock.Time) time.Duration {
	if w.used() < s.Rate.Count {
		return 0
	}
	return max(s.Rate.Per-now.Sub(w.start), 0)
}

// slidingLog holds the timestamp of each call admitted in the last period. Its size
// is proportional to the number of those calls, not to the quota.
type slidingLog struct {
	ring      []clock.Time // its length is a power of two
	head, len int
}

func (l *slidingLog) take(d *Decision, quota rules.Rate, now clock.Time) (ttl time.Duration) {
	l.removeExpired(quota.Per, now)
	remaining := quota.Count - int64(l.len)
	if remaining > 0 {
		l.push(now)
		d.OK, d.Remaining = true, remaining-1
	}
	d.Reset = l.computeReset(quota, now)
	return quota.Per - now.Sub(*l.at(l.len - 1))
}

func (l *slidingLog) computeDelay(s Spec, _, now clock.Time) time.Duration {
	if int64(l.len) < s.Rate.Count {
		return 0
	}
	return max(l.computeReset(s.Rate, now), 0)
}

// computeReset returns the time until the oldest call expires or, if quota.Count
// was lowered, until enough calls have expired to admit one.
func (l *slidingLog) computeReset(quota rules.Rate, now clock.Time) time.Duration {
	excess := max(int64(l.len)-quota.Count, 0)
	return quota.Per - now.Sub(*l.at(int(excess)))
}

// at returns the timestamp at index, where 0 is the oldest.
func (l *slidingLog) at(index int) *clock.Time { return &l.ring[(l.head+index)&(len(l.ring)-1)] }

func (l *slidingLog) removeExpired(period time.Duration, now clock.Time) {
	for l.len > 0 && now.Sub(*l.at(0)) >= period {
		l.head = (l.head + 1) & (len(l.ring) - 1)
		l.len--
	}
	if len(l.ring) > minShrinkSize && l.len < len(l.ring)/8 {
		l.resize(len(l.ring) / 4)
	}
}

func (l *slidingLog) push(now clock.Time) {
	if l.len == len(l.ring) {
		l.resize(max(2*l.len, 1))
	}
	*l.at(l.len) = now
	l.len++
}

func (l *slidingLog) resize(size int) {
	ring := make([]clock.Time, size)
	for i := range l.len {
		ring[i] = *l.at(i)
	}
	l.ring, l.head = ring, 0
}
