// Package stats keeps the traffic statistics of one policy: call counters, their
// history, and latency percentiles.
package stats

import (
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/verdict"
)

const (
	// SampleInterval is how often [Traffic.RecordSample] must be called.
	SampleInterval = 3 * time.Second
	historyLength  = int(5 * time.Minute / SampleInterval)

	samplesPerLatencyPeriod = int(30 * time.Second / SampleInterval)
	latencyPeriodCount      = 3 // the current period and the two before it

	// Each power of two of nanoseconds has four buckets, up to about nine minutes.
	bucketsPerDoubling = 4
	bucketCount        = 38 * bucketsPerDoubling
)

// ByCause has one counter for each cause.
type ByCause [verdict.LastCause + 1]atomic.Uint64

// Counts is the number of calls with each result.
type Counts struct{ Passed, Blocked, Failed, Degraded uint64 }

// Traffic is the statistics of one policy. The zero value is ready, and it is
// safe for concurrent use.
type Traffic struct {
	Calls    [verdict.Neutral + 1]atomic.Uint64
	Blocks   ByCause
	Degrades [verdict.LastStep + 1]ByCause
	Latency  Histogram

	mu             sync.Mutex
	history        Ring[Counts]
	previousTotals Counts // at the last call of RecordSample
	sampleCount    int
}

// Totals returns the sums of the counters.
func (t *Traffic) Totals() Counts {
	totals := Counts{
		Passed: t.Calls[verdict.Success].Load() + t.Calls[verdict.Neutral].Load(),
		Failed: t.Calls[verdict.Failure].Load(),
	}
	for cause := range verdict.LastCause + 1 {
		if cause != verdict.CauseTimeout { // a call that timed out was made, so Calls has it
			totals.Blocked += t.Blocks[cause].Load()
		}
		for step := range t.Degrades {
			totals.Degraded += t.Degrades[step][cause].Load()
		}
	}
	return totals
}

// History returns the counts of each SampleInterval in the last five minutes, oldest first.
func (t *Traffic) History() []Counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.history.Values()
}

// RecordSample appends the counts since its previous call to the history, and
// expires the oldest latency period when it is due.
func (t *Traffic) RecordSample() {
	t.mu.Lock()
	defer t.mu.Unlock()
	totals := t.Totals()
	t.history.Add(historyLength, Counts{
		Passed:   totals.Passed - t.previousTotals.Passed,
		Blocked:  totals.Blocked - t.previousTotals.Blocked,
		Failed:   totals.Failed - t.previousTotals.Failed,
		Degraded: totals.Degraded - t.previousTotals.Degraded,
	})
	t.previousTotals = totals
	if t.sampleCount++; t.sampleCount%samplesPerLatencyPeriod == 0 {
		t.Latency.rotatePeriod()
	}
}

// Histogram is a log-linear histogram of the latencies of the last 60 to 90 seconds.
type Histogram struct {
	currentPeriod atomic.Uint32
	periods       [latencyPeriodCount][bucketCount]atomic.Uint32
}

// Record adds one latency.
func (h *Histogram) Record(latency time.Duration) {
	h.periods[h.currentPeriod.Load()][bucketIndex(latency)].Add(1)
}

// Quantile returns the latency at fraction, which is between 0 and 1, or 0 if the
// histogram is empty. It interpolates linearly within a bucket.
func (h *Histogram) Quantile(fraction float64) time.Duration {
	var counts [bucketCount]float64
	var total float64
	for period := range h.periods {
		for i := range counts {
			count := float64(h.periods[period][i].Load())
			counts[i] += count
			total += count
		}
	}
	rank := fraction * total
	for i, count := range &counts {
		if count > 0 && rank <= count {
			low, high := bucketLowerBound(i), bucketLowerBound(i+1)
			return low + time.Duration(float64(high-low)*rank/count)
		}
		rank -= count
	}
	return 0
}

func (h *Histogram) rotatePeriod() {
	next := (h.currentPeriod.Load() + 1) % latencyPeriodCount
	for i := range h.periods[next] {
		h.periods[next][i].Store(0)
	}
	h.currentPeriod.Store(next)
}

// bucketIndex combines the three most significant bits of latency with their position.
func bucketIndex(latency time.Duration) int {
	nanoseconds := uint64(max(latency, 0))
	shift := max(bits.Len64(nanoseconds)-3, 0)
	return min(shift*bucketsPerDoubling+int(nanoseconds>>shift), bucketCount-1)
}

func bucketLowerBound(index int) time.Duration {
	shift := max(index/bucketsPerDoubling-1, 0)
	return time.Duration(index-shift*bucketsPerDoubling) << shift
}

// Ring is a ring buffer that grows on demand. It is not safe for concurrent use.
type Ring[T any] struct {
	values      []T
	oldestIndex int
}

// Add appends value, and overwrites the oldest one if the ring has capacity
// values. capacity must be the same in every call.
func (r *Ring[T]) Add(capacity int, value T) {
	if len(r.values) < capacity {
		r.values = append(r.values, value)
		return
	}
	r.values[r.oldestIndex] = value
	r.oldestIndex = (r.oldestIndex + 1) % capacity
}

// Values returns a copy of the values, oldest first.
func (r *Ring[T]) Values() []T {
	return slices.Concat(r.values[r.oldestIndex:], r.values[:r.oldestIndex])
}
