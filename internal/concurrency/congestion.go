package concurrency

import (
	"math"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	// A Baseline takes its baseline from its first warmupCalls, and then follows with
	// baselineTimeConstant, which is too slow for a growing queue to become the baseline.
	warmupCalls          = 8
	baselineTimeConstant = 30 * time.Second
	// Durations below minLatency are treated as equal, because their ratios are noise.
	minLatency = 100 * time.Microsecond

	// A sample window lasts at least minWindowLength. sufficientCalls complete it at any variance.
	minWindowLength = 10 * time.Millisecond
	sufficientCalls = 400

	detectorMinCalls  = 8
	detectorTolerance = 0.2
	// A mean latency below minCongestedLatency never counts as congestion.
	minCongestedLatency = 15 * time.Millisecond
	// Latency that is high but not growing suggests a standing queue after
	// standingQueueAfter, and becomes the baseline after rebaselineAfter.
	standingQueueAfter = 500 * time.Millisecond
	rebaselineAfter    = 10 * time.Second
)

// sample is a finished call, and the limiter's state when it ended.
type sample struct {
	duration time.Duration
	// slowdown is log(duration / baseline): 0 at the baseline, math.Ln2 at twice
	// the baseline. Logarithms limit the effect of outliers.
	slowdown      float64
	success       bool
	end           clock.Time
	inUse, queued int
}

func (s sample) start() clock.Time { return s.end.Add(-s.duration) }

// Baseline holds the baseline latency of one route, so that more calls to a slow route
// do not look like congestion. The zero value is ready to use.
type Baseline struct {
	baseline             float64 // the mean logarithm of latency
	warmupCount          int
	warmupEnd            clock.Time // when warmupCount reached warmupCalls
	lastStart, lastEnded clock.Time // the latest start and end of a finished call
}

// isWarmupCall reports whether call is one of the first of c. Where fast and slow
// calls mix, the first to end are all fast, so slow calls that started among them
// count too. Later calls overtook those, which does not happen in a queue.
func (c *Baseline) isWarmupCall(call sample) bool {
	start := call.start()
	return c.warmupCount < warmupCalls || start < c.warmupEnd && call.success && c.lastStart.Sub(start) > call.duration/2
}

// updateBaseline moves the baseline towards logLatency.
func (c *Baseline) updateBaseline(logLatency float64, call sample) {
	weight := min(1.0/warmupCalls, float64(max(0, call.end.Sub(c.lastEnded)))/float64(baselineTimeConstant))
	if c.isWarmupCall(call) {
		if c.warmupCount++; c.warmupCount == warmupCalls {
			c.warmupEnd = call.end
		}
		weight = 1 / float64(c.warmupCount)
	}
	c.baseline += weight * (logLatency - c.baseline)
	c.lastEnded = max(c.lastEnded, call.end)
}

// sampleWindow aggregates the calls that ended between start and end.
type sampleWindow struct {
	start, end                 clock.Time
	calls, successes           int
	slowCalls, slowFailures    int // at twice the baseline or more
	contendedCalls             int // those that ended while another call was queued
	inUse                      int // at end
	durationSum                float64
	slowdownSum, slowdownSumSq float64
}

func (w *sampleWindow) add(s sample) {
	w.end, w.inUse = max(w.start, w.end, s.end), s.inUse
	w.calls++
	w.durationSum += float64(s.duration)
	w.slowdownSum += s.slowdown
	w.slowdownSumSq += s.slowdown * s.slowdown
	if s.success {
		w.successes++
	}
	if s.slowdown >= math.Ln2 {
		w.slowCalls++
		if !s.success {
			w.slowFailures++
		}
	}
	if s.queued > 0 {
		w.contendedCalls++
	}
}

func (w *sampleWindow) length() time.Duration { return w.end.Sub(w.start) }
func (w *sampleWindow) latency() time.Duration {
	return time.Duration(w.durationSum / float64(w.calls))
}
func (w *sampleWindow) slowdown() float64      { return w.slowdownSum / float64(w.calls) }
func (w *sampleWindow) fraction(n int) float64 { return float64(n) / float64(w.calls) }
func (w *sampleWindow) isFailing() bool        { return 2*w.successes < w.calls }
func (w *sampleWindow) isTimingOut() bool      { return 2*w.slowFailures > w.calls }

// throughput is in calls per second, and goodput in successful calls per second.
func (w *sampleWindow) throughput() float64 { return float64(w.calls) / w.length().Seconds() }
func (w *sampleWindow) goodput() float64    { return float64(w.successes) / w.length().Seconds() }

func (w *sampleWindow) variance() float64 {
	return w.slowdownSumSq/float64(w.calls) - w.slowdown()*w.slowdown()
}

// isPrecise reports whether w has minCalls and the standard error of its slowdown is
// within tolerance. A higher variance therefore needs a longer window.
func (w *sampleWindow) isPrecise(minCalls int, tolerance float64) bool {
	if w.calls < minCalls || w.length() < minWindowLength {
		return false
	}
	return w.calls >= sufficientCalls || w.variance() <= tolerance*tolerance*float64(w.calls)
}

// isSignificant reports whether backlog exceeds what eventCount random arrivals and
// departures would leave at a service that has enough capacity.
func isSignificant(backlog, eventCount int) bool {
	return backlog >= 12 && float64(backlog) >= 2.5*math.Sqrt(float64(eventCount))
}

// congestionDetector detects a downstream queue while no limit is imposed.
type congestionDetector struct {
	baselineOffset    float64 // added to the baseline of every Baseline
	current, previous sampleWindow

	// A congestion period is a sequence of windows at twice the baseline or more.
	firstCongested sampleWindow // has no calls outside a congestion period
	congestedCalls int          // since firstCongested

	uncongestedRate float64 // in calls per second
	uncongestedTime time.Duration
	// peakGoodput is the highest goodput from the last uncongested window on. It
	// estimates capacity, since a service is saturated while its queue forms.
	peakGoodput float64
	// ineffectiveCount counts the searches since that window that found timeouts but no queue.
	ineffectiveCount int
}

// measureSlowdown returns the slowdown of call, and updates the baseline of c. A class
// first seen during congestion is assumed to have the same slowdown as the others.
func (d *congestionDetector) measureSlowdown(c *Baseline, call sample, limiting bool) float64 {
	logLatency := math.Log(float64(max(call.duration, minLatency))) - d.baselineOffset
	switch congested := limiting || d.firstCongested.calls > 0; {
	case !congested:
		c.updateBaseline(logLatency, call)
	case c.isWarmupCall(call):
		c.updateBaseline(logLatency-d.previous.slowdown(), call)
	}
	c.lastStart = max(c.lastStart, call.start())
	return logLatency - c.baseline
}

// recordCall reports whether a queue is now suspected, on the evidence of d.previous.
func (d *congestionDetector) recordCall(call sample) bool {
	w := &d.current
	if w.calls == 0 {
		// Idle time before the first call says nothing about capacity.
		w.start = max(w.start, call.start())
	}
	w.add(call)
	// Calls often end in batches one latency apart, and a window must span that interval.
	if !w.isPrecise(detectorMinCalls, detectorTolerance) || w.length() < w.latency()/2 {
		return false
	}
	suspected := d.evaluateWindow(w)
	d.previous, d.current = *w, sampleWindow{start: w.end}
	return suspected
}

func (d *congestionDetector) evaluateWindow(w *sampleWindow) (suspected bool) {
	d.peakGoodput = max(d.peakGoodput, w.goodput())
	switch {
	case w.slowdown() < math.Ln2 && !w.isTimingOut() || w.latency() < minCongestedLatency:
		d.recordUncongested(w)
		return false
	case d.firstCongested.calls == 0:
		d.firstCongested, d.congestedCalls = *w, 0
		return false
	}
	d.congestedCalls += w.calls
	if isQueueGrowing(&d.previous, w, w.calls) || isQueueGrowing(&d.firstCongested, w, d.congestedCalls) || d.isStandingQueue(w) {
		return true
	}
	if w.end.Sub(d.firstCongested.end) > max(rebaselineAfter, 20*w.latency()) && !w.isTimingOut() {
		d.endCongestion(w.slowdown())
	}
	return false
}

func (d *congestionDetector) recordUncongested(w *sampleWindow) {
	d.firstCongested, d.peakGoodput, d.ineffectiveCount = sampleWindow{}, w.goodput(), 0
	d.uncongestedTime += w.length()
	d.uncongestedRate += (w.throughput() - d.uncongestedRate) * float64(w.length()) / float64(min(d.uncongestedTime, w.length()+time.Second))
	if w.slowdown() < -math.Ln2/2 {
		d.baselineOffset += w.slowdown() / 4 // the service has become faster
	}
}

// isQueueGrowing reports whether latency and the calls in flight rose between from
// and to while throughput did not. Throughput does rise as it recovers after a
// dependency slows down. callCount is the number of calls that ended in between.
func isQueueGrowing(from, to *sampleWindow, callCount int) bool {
	backlog := to.inUse - from.inUse
	growth := float64(to.inUse) / float64(max(1, from.inUse))
	return growth >= 1.2 && isSignificant(backlog, 2*callCount+backlog) &&
		to.slowdown()-from.slowdown() >= math.Log(1.2) && to.throughput() < from.throughput()*math.Cbrt(growth)
}

// isStandingQueue reports whether w suggests a queue that has stopped growing only
// because its callers time out, or are all queued already.
func (d *congestionDetector) isStandingQueue(w *sampleWindow) bool {
	elapsed := w.end.Sub(d.firstCongested.end)
	// A hung dependency looks the same, and each search delays healthy calls, so searches back off.
	minElapsed := max(standingQueueAfter, 3*w.latency()) << (2 * min(d.ineffectiveCount, 2))
	if elapsed < minElapsed || w.inUse < 16 || w.latency() < 3*minCongestedLatency || w.fraction(w.slowCalls) < 0.75 {
		return false
	}
	// Unchanged traffic that still succeeds indicates a slower dependency.
	sameTraffic := d.uncongestedTime >= standingQueueAfter && float64(d.congestedCalls)/elapsed.Seconds() < 1.25*d.uncongestedRate
	return w.isFailing() || !sameTraffic && w.slowdown() >= math.Log(3)
}

// endCongestion ends the congestion period, and adds slowdown to every baseline.
func (d *congestionDetector) endCongestion(slowdown float64) {
	d.baselineOffset += slowdown
	d.firstCongested = sampleWindow{}
}
