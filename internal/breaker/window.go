package breaker

import (
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// bucketCount is the resolution of a time window. A call expires with the first
// call of its bucket: never late, and early by at most Span/bucketCount.
const bucketCount = 64

// counters counts calls. One call may be both failed and slow.
type counters struct{ calls, failures, slow int64 }

// countCall returns the counters of one call, which are zero for a neutral outcome.
func countCall(outcome verdict.Outcome, slow bool) (c counters) {
	if outcome == verdict.Neutral {
		return c
	}
	c.calls = 1
	if outcome == verdict.Failure {
		c.failures = 1
	}
	if slow {
		c.slow = 1
	}
	return c
}

// isBad reports whether c includes a failed or slow call.
func (c counters) isBad() bool { return c.failures > 0 || c.slow > 0 }

func (c counters) add(d counters) counters {
	return counters{c.calls + d.calls, c.failures + d.failures, c.slow + d.slow}
}

func (c counters) sub(d counters) counters {
	return counters{c.calls - d.calls, c.failures - d.failures, c.slow - d.slow}
}

// scaleTo returns the counters of n of the calls, assuming a uniform mix.
func (c counters) scaleTo(n int64) counters {
	if !c.isBad() {
		return counters{calls: n}
	}
	return counters{n, c.failures * n / c.calls, c.slow * n / c.calls}
}

// bucket holds consecutive calls: in a time window those of one interval, and in
// a count window either one bad call or any number of good ones.
type bucket struct {
	counters
	timestamp clock.Time
}

// window holds the recent calls. Time windows and count windows both use buckets,
// so a reload from one kind to the other keeps the counters.
type window struct {
	buckets             []bucket // oldest first, starting at head
	head                int
	total               counters
	consecutiveFailures int64

	breached      bool // a threshold has been reached continuously since breachedSince
	breachedSince clock.Time
}

// recordCalls adds calls that ended at now, and returns the reason to trip, or "".
func (w *window) recordCalls(cfg *rules.Breaker, c counters, now clock.Time) string {
	if w.breached {
		// The breach may have ended while no calls arrived.
		w.removeExpired(cfg.Window, now-1)
		w.breached = w.findBreach(cfg) != ""
	}
	if c.calls > 0 {
		w.appendCalls(cfg.Window, c, now)
		w.consecutiveFailures += c.failures
		if c.failures == 0 {
			w.consecutiveFailures = 0
		}
	}
	w.removeExpired(cfg.Window, now)

	reason := w.findBreach(cfg)
	if !w.breached {
		w.breachedSince = now
	}
	w.breached = reason != ""
	if now.Sub(w.breachedSince) < cfg.Sustained {
		return ""
	}
	return reason
}

func (w *window) appendCalls(size rules.Window, c counters, now clock.Time) {
	w.total = w.total.add(c)
	if len(w.buckets) > w.head {
		last := &w.buckets[len(w.buckets)-1]
		if size.Span == 0 && !last.isBad() && !c.isBad() {
			last.calls, last.timestamp = last.calls+c.calls, now
			return
		}
		if now.Sub(last.timestamp) < size.Span/bucketCount {
			last.counters = last.add(c)
			return
		}
	}
	if w.head > len(w.buckets)/2 {
		w.buckets, w.head = w.buckets[:copy(w.buckets, w.buckets[w.head:])], 0
	}
	w.buckets = append(w.buckets, bucket{c, now})
}

// removeExpired removes the calls that are outside size at now.
func (w *window) removeExpired(size rules.Window, now clock.Time) {
	for ; w.head < len(w.buckets); w.head++ {
		oldest := &w.buckets[w.head]
		if size.Span > 0 && now.Sub(oldest.timestamp) < size.Span {
			return
		}
		if excess := w.total.calls - int64(size.Calls); size.Span == 0 && excess < oldest.calls {
			if excess > 0 {
				removed := oldest.scaleTo(excess)
				oldest.counters, w.total = oldest.sub(removed), w.total.sub(removed)
			}
			return
		}
		w.total = w.total.sub(oldest.counters)
	}
}

// findBreach returns the [Change] reason of a threshold that is reached, or "".
func (w *window) findBreach(cfg *rules.Breaker) string {
	reaches := func(count int64, threshold rules.Percent) bool {
		return count > 0 && threshold > 0 && w.total.calls >= int64(cfg.MinCalls) &&
			100*float64(count) >= float64(threshold)*float64(w.total.calls)
	}
	switch {
	case reaches(w.total.failures, cfg.Errors):
		return "errors"
	case cfg.SlowAfter > 0 && reaches(w.total.slow, cfg.Slow):
		return "slow"
	case cfg.Consecutive > 0 && w.consecutiveFailures >= int64(cfg.Consecutive):
		return "consecutive"
	}
	return ""
}
