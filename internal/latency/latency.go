// Package latency tracks the latency of recent successful calls. When a caller's
// deadline ends a call, that distinguishes a hung dependency from a short deadline.
package latency

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	// A sample counts during its period and the next.
	period = 30 * time.Second
	// Bucket i holds durations below firstBound<<i, and the last bucket all others.
	firstBound  = 15 * time.Millisecond
	bucketCount = 20
	// The slowest 1/outlierRatio of the samples is ignored, so one slow success does
	// not hide a hang, while a route that is often slow keeps its threshold.
	outlierRatio = 100
	// A call is overdue at overdueFactor times that percentile, but not before
	// minOverdue, which scheduling delay alone can reach.
	overdueFactor = 3
	minOverdue    = 50 * time.Millisecond
	// defaultOverdue is the threshold while there are no samples.
	defaultOverdue = time.Second
)

// Tracker is a coarse histogram of the last 30 to 60 seconds. The zero value is
// ready, and it is safe for concurrent use.
type Tracker struct {
	// A cell has its period in the high half and a count in the low, so old
	// samples expire without anything being cleared.
	cells [2][bucketCount]atomic.Uint64
}

// Observe records the duration of a successful call.
func (t *Tracker) Observe(duration time.Duration, now clock.Time) {
	p := periodIndex(now)
	cell := &t.cells[p%2][min(bits.Len64(uint64(max(duration, 0)/firstBound)), bucketCount-1)]
	if old := cell.Load(); old>>32 < p && cell.CompareAndSwap(old, p<<32|1) {
		return
	}
	cell.Add(1)
}

// IsOverdue reports whether elapsed is at least three to six times the 99th percentile
// of recent successes, and at least 50ms. With no samples the threshold is 1s.
func (t *Tracker) IsOverdue(elapsed time.Duration, now clock.Time) bool {
	counts, total := t.countRecent(now)
	if total == 0 {
		return elapsed >= defaultOverdue
	}
	bucket := bucketCount - 1
	for slower := counts[bucket]; slower <= total/outlierRatio; slower += counts[bucket] {
		bucket--
	}
	return elapsed >= max(overdueFactor*firstBound<<bucket, minOverdue)
}

func (t *Tracker) countRecent(now clock.Time) (counts [bucketCount]uint64, total uint64) {
	p := periodIndex(now)
	for i := range t.cells {
		for bucket := range bucketCount {
			if cell := t.cells[i][bucket].Load(); cell>>32+1 >= p {
				counts[bucket] += uint64(uint32(cell))
				total += uint64(uint32(cell))
			}
		}
	}
	return counts, total
}

func periodIndex(now clock.Time) uint64 { return uint64(now) / uint64(period) }
