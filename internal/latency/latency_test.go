package latency_test

import (
	"math"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/latency"
)

const ms = time.Millisecond

func TestOverdueFollowsRecentLatency(t *testing.T) {
	type samples = map[time.Duration]int
	for _, tt := range []struct {
		name                string
		durations           samples
		notOverdue, overdue time.Duration
	}{
		{"no successes", nil, 999 * ms, time.Second},
		{"a brief delay of a very fast backend", samples{50 * time.Microsecond: 1000}, 45 * ms, 100 * ms},
		{"a short caller deadline", samples{20 * ms: 50}, 60 * ms, 100 * ms},
		{"a single success", samples{ms: 1}, 5 * ms, 100 * ms},
		{"fast and slow successes", samples{ms: 950, 400 * ms: 50}, 1200 * ms, 2400 * ms},
		{"one slow outlier", samples{5 * ms: 999, 5 * time.Second: 1}, 15 * ms, 100 * ms},
		{"a consistently slow backend", samples{5 * time.Second: 10}, 15 * time.Second, 30 * time.Second},
		{"extreme samples", samples{-1: 1, math.MaxInt64: 1}, time.Hour, 24 * time.Hour},
	} {
		var tracker latency.Tracker
		for duration, n := range tt.durations {
			for range n {
				tracker.Observe(duration, 0)
			}
		}
		if tracker.IsOverdue(tt.notOverdue, 0) || !tracker.IsOverdue(tt.overdue, 0) {
			t.Errorf("%s: expected overdue at %v and not at %v", tt.name, tt.overdue, tt.notOverdue)
		}
	}
}

func TestOldSamplesExpire(t *testing.T) {
	for start := clock.Time(0); start < clock.Time(2*time.Minute); start = start.Add(7 * time.Second) {
		var tracker latency.Tracker
		tracker.Observe(5*time.Second, start)
		if tracker.IsOverdue(2*time.Second, start.Add(30*time.Second)) {
			t.Fatal("sample expired within 30s")
		}
		later := start.Add(time.Minute)
		if !tracker.IsOverdue(time.Second, later) || tracker.IsOverdue(999*ms, later) {
			t.Fatal("sample did not expire after a minute")
		}
		tracker.Observe(ms, later)
		if !tracker.IsOverdue(100*ms, later) {
			t.Fatal("a new sample restored the expired one")
		}
	}
}

func TestConcurrentSamplesAreAllCounted(t *testing.T) {
	var tracker latency.Tracker
	now := clock.Time(time.Hour)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 990 {
				tracker.Observe(ms, now)
			}
			for range 10 {
				tracker.Observe(time.Second, now)
			}
		})
	}
	wg.Wait()
	// Exactly one in a hundred is slow, so one more moves the percentile.
	before := tracker.IsOverdue(100*ms, now)
	tracker.Observe(time.Second, now)
	if after := tracker.IsOverdue(100*ms, now); !before || after {
		t.Errorf("overdue before %v, after %v", before, after)
	}
}

func BenchmarkObserve(b *testing.B) {
	var tracker latency.Tracker
	for b.Loop() {
		tracker.Observe(ms, 1)
	}
}
