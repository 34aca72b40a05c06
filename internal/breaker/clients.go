package breaker

import (
	"math/bits"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	// successTTL is how long a client counts as healthy after a success.
	successTTL = 10 * time.Second
	// refreshInterval is how stale healthyUntil may become while no call fails.
	refreshInterval = time.Second
	// outageThreshold is how many bad calls by other clients, with no success
	// between them, show that an isolated client's failures are an outage. Fewer
	// occur by chance. For a client that is not isolated, one is enough.
	outageThreshold = 3
	// historySize is the number of calls in a client's history, and the number of
	// successes after a bad call that are never skipped.
	historySize = 32
)

// clientTracker tracks the most recent inbound clients, so that one client's
// failing requests cannot open the breaker for the others. An outlier's bad calls
// are deferred while other clients succeed, and counted if those stop succeeding.
type clientTracker struct {
	clients  [16]clientStats
	sequence uint64

	// While no call fails, most successes add no information. After pendingSuccesses
	// more, they are skipped until skipUntil: those of every client or, if
	// onlyHealthyClient is set, only that client's.
	pendingSuccesses  int
	skipUntil         clock.Time
	onlyHealthyClient uint64
}

type clientStats struct {
	id       uint64
	sequence uint64 // of its last use; the lowest is evicted
	// healthyUntil is set to now + successTTL when this client succeeds or calls a
	// breaker that is not closed, since it then has no opportunity to succeed.
	healthyUntil clock.Time
	// isolatedUntil is set to now + successTTL when another client succeeds while
	// this one has deferredFailures.
	isolatedUntil clock.Time

	lastCall         clock.Time
	history          uint32 // one bit for each recent call, set if it was bad
	historyLen       int
	badStreak        int      // bad calls since the last success of any client
	deferredFailures counters // the part of badStreak that the window has not counted
}

func (t *clientTracker) getOrCreate(id uint64) *clientStats {
	t.sequence++
	oldest := &t.clients[0]
	for i := range t.clients {
		c := &t.clients[i]
		if c.id == id {
			c.sequence = t.sequence
			return c
		}
		if c.sequence < oldest.sequence {
			oldest = c
		}
	}
	*oldest = clientStats{id: id, sequence: t.sequence}
	return oldest
}

func (t *clientTracker) markHealthy(id uint64, now clock.Time) {
	t.getOrCreate(id).healthyUntil = now.Add(successTTL)
}

// resetStats clears the calls of an outage, which say nothing about any one client.
func (t *clientTracker) resetStats() {
	for i, c := range t.clients {
		t.clients[i] = clientStats{id: c.id, sequence: c.sequence, healthyUntil: c.healthyUntil}
	}
}

// recordCall records a call of client id, and returns what the window must count for it.
func (t *clientTracker) recordCall(id uint64, call counters, now clock.Time) counters {
	if !call.isBad() && now < t.skipUntil && (t.onlyHealthyClient == 0 || t.onlyHealthyClient == id) {
		return call
	}
	c := t.getOrCreate(id)
	c.lastCall, c.historyLen, c.history = now, min(c.historyLen+1, historySize), c.history<<1
	if !call.isBad() {
		t.recordSuccess(c, now)
		return call
	}
	c.history |= 1
	c.badStreak++
	c.deferredFailures = c.deferredFailures.add(call)
	t.pendingSuccesses, t.skipUntil = historySize, 0
	if now < t.othersHealthyUntil(id) && t.isOutlier(c, now) {
		return counters{}
	}
	call, c.deferredFailures = c.deferredFailures, counters{}
	return call
}

func (t *clientTracker) recordSuccess(c *clientStats, now clock.Time) {
	c.healthyUntil = now.Add(successTTL)
	for i := range t.clients {
		other := &t.clients[i]
		if other != c && other.deferredFailures.calls > 0 {
			other.isolatedUntil = c.healthyUntil
		}
		other.badStreak, other.deferredFailures = 0, counters{}
	}
	if t.pendingSuccesses > 0 {
		t.pendingSuccesses--
		return
	}
	// Two healthy clients are enough: whichever client fails next, another is healthy.
	t.skipUntil, t.onlyHealthyClient = t.othersHealthyUntil(c.id).Add(refreshInterval-successTTL), 0
	if t.skipUntil <= now {
		t.skipUntil, t.onlyHealthyClient = now.Add(refreshInterval), c.id
	}
}

// othersHealthyUntil returns the latest healthyUntil of any client other than id.
func (t *clientTracker) othersHealthyUntil(id uint64) (until clock.Time) {
	for i := range t.clients {
		if c := &t.clients[i]; c.id != id {
			until = max(until, c.healthyUntil)
		}
	}
	return until
}

// isOutlier reports whether c has failed repeatedly, at more than twice the rate of
// the other clients, and those are not in a streak of bad calls themselves.
func (t *clientTracker) isOutlier(c *clientStats, now clock.Time) bool {
	var otherCalls, otherBad, otherStreak int
	for i := range t.clients {
		if other := &t.clients[i]; other != c && now.Sub(other.lastCall) < successTTL {
			otherCalls += other.historyLen
			otherBad += bits.OnesCount32(other.history)
			otherStreak += other.badStreak
		}
	}
	if otherStreak >= outageThreshold || otherStreak > 0 && now >= c.isolatedUntil {
		return false
	}
	ownBad := bits.OnesCount32(c.history)
	// One of otherBad is ignored, because it would dominate a small sample.
	return ownBad > 1 && (otherBad <= 1 || ownBad*otherCalls > 2*(otherBad-1)*c.historyLen)
}
