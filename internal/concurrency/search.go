package concurrency

import (
	"math"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	// A queue evens out latency but not throughput, so a short window measures
	// throughput only if the variance is at most lowVariance.
	lowVariance          = 0.025
	lowVarianceMinCalls  = 16
	highVarianceMinCalls = 56
	searchTolerance      = 0.11
	// headroom is the limit as a multiple of the lowest that saturates the service.
	headroom = 1.5
	// confirmationsToShed windows must show a queue before any call is rejected.
	confirmationsToShed = 2
	// After maxHoldWindows the limit is lowered again, in case a lower one is now enough.
	maxHoldWindows = 50
)

type phase uint8

const (
	phaseInactive phase = iota // no limit
	phaseTrial                 // the first reduction, which tests for a queue
	phaseLowering              // halving the limit until throughput falls
	phaseHolding               // slightly above the limit at which it fell
)

// limitSearch finds the limit at which the service is saturated with a minimal queue.
type limitSearch struct {
	detector congestionDetector
	phase    phase
	limit    int

	// A step is the time at one limit. Calls admitted under the previous limit
	// drain first, and then a window is measured.
	stepStart       clock.Time
	stepCalls       int
	drainCount      int // calls that must end before the window starts
	window          sampleWindow
	blockedArrivals int // calls that found no free permit during the window

	peak              sampleWindow // the service at its highest throughput
	unqueued          sampleWindow // the service with too few calls to form a queue
	minLimit          int          // derived from peak and unqueued
	holdWindows       int          // since minLimit was derived
	confirmationCount int
	baselineOffset    float64 // slowdown that was found not to be caused by a queue

	start                    clock.Time // of the trial
	endedCalls, droppedCalls int        // since start
	lastDrop                 clock.Time
	lastEmpty                [critical + 1]clock.Time // when no call of that priority or higher was queued
}

func (s *limitSearch) isActive() bool   { return s.phase != phaseInactive }
func (s *limitSearch) isShedding() bool { return s.confirmationCount >= confirmationsToShed }

// recordDrop records a call that was rejected, or cancelled while queued.
func (s *limitSearch) recordDrop(now clock.Time) {
	if s.isActive() {
		s.droppedCalls++
		s.lastDrop = max(s.lastDrop, now)
	}
}

func (s *limitSearch) recordCall(c *Baseline, call sample) {
	call.slowdown = s.detector.measureSlowdown(c, call, s.isActive())
	if !s.isActive() {
		if s.detector.recordCall(call) {
			s.startTrial(call.end)
		}
		return
	}
	s.stepCalls++
	s.endedCalls++
	if s.drainCount > 0 {
		if call.inUse < s.limit {
			s.drainCount--
		}
		s.window, s.blockedArrivals = sampleWindow{start: call.end}, 0
		return
	}
	s.window.add(call)
	if s.isWindowComplete(&s.window) {
		s.updateLimit(s.window, call.queued)
	}
}

func (s *limitSearch) isWindowComplete(w *sampleWindow) bool {
	switch {
	case w.calls%s.limit != 0: // calls often end in batches of limit
		return false
	case w.calls >= highVarianceMinCalls && w.length() >= minWindowLength && w.goodput() < 0.65*s.peak.goodput():
		return true // the limit is clearly too low, and measuring longer would cost goodput
	case w.variance() > lowVariance:
		return w.isPrecise(highVarianceMinCalls, searchTolerance)
	default:
		return w.isPrecise(lowVarianceMinCalls, searchTolerance)
	}
}

// startTrial sets the limit that would halve latency if a queue causes it.
func (s *limitSearch) startTrial(now clock.Time) {
	s.phase, s.peak, s.start = phaseTrial, s.detector.previous, now
	s.lastDrop, s.lastEmpty = now, [...]clock.Time{now, now, now}
	throughput := s.peak.throughput()
	if s.peak.isTimingOut() { // calls then end at the arrival rate, however few succeed
		throughput = min(throughput, s.detector.peakGoodput)
	}
	s.startStep(min(float64(s.peak.inUse), throughput*s.peak.latency().Seconds())/2, now)
}

func (s *limitSearch) startStep(limit float64, now clock.Time) {
	previous := s.limit
	s.limit = int(min(max(1, math.Round(limit)), unlimited))
	s.stepStart, s.stepCalls = now, 0
	s.window, s.blockedArrivals = sampleWindow{start: now}, 0
	if s.limit != previous {
		s.drainCount = s.limit
	}
}

// removeLimit ends the search.
func (s *limitSearch) removeLimit(now clock.Time) {
	if s.peak.isFailing() {
		s.baselineOffset = 0 // a latency at which callers time out is never the baseline
	}
	s.detector.endCongestion(s.baselineOffset)
	s.detector.current = sampleWindow{start: now}
	*s = limitSearch{detector: s.detector}
}

// updateLimit selects the next limit from the completed window w.
func (s *limitSearch) updateLimit(w sampleWindow, queued int) {
	saturated := w.fraction(w.contendedCalls) >= 0.75
	switch {
	case s.phase == phaseTrial && !s.latencyImproved(&w):
		s.raiseAfterTrial(&w)
	case !s.isShedding() && (!saturated || 2*s.blockedArrivals < w.calls):
		s.removeLimit(w.end) // it was a burst, which has ended
	case !saturated:
		s.startStep(float64(max(s.limit, s.minLimit)), w.end)
	case s.phase == phaseHolding:
		s.holdLimit(&w, queued)
	default:
		s.lowerLimit(&w, queued)
	}
}

// latencyImproved reports whether the trial reduced latency and not throughput.
// Deadlines cap latency, so if calls were timing out, more successes count instead.
func (s *limitSearch) latencyImproved(w *sampleWindow) bool {
	peak := &s.peak
	if peak.isFailing() && w.fraction(w.successes) > peak.fraction(peak.successes)+0.05 && w.goodput() > peak.goodput() {
		return true
	}
	return w.slowdown() <= peak.slowdown()+math.Log(0.8) && w.successes > 0 && w.goodput() >= 0.55*peak.goodput()
}

// raiseAfterTrial follows a trial that found no queue, with twice the permits that
// all arrivals need. That admits every call unless the trial was mismeasured or
// went below a real queue, which the next window then shows.
func (s *limitSearch) raiseAfterTrial(w *sampleWindow) {
	if s.peak.isTimingOut() {
		s.detector.ineffectiveCount++
	}
	s.phase, s.unqueued, s.holdWindows = phaseHolding, *w, maxHoldWindows-3
	s.peak, s.baselineOffset = *w, w.slowdown()
	arrivalRate := float64(s.blockedArrivals) / w.length().Seconds()
	s.startStep(2*max(float64(s.limit), arrivalRate*w.latency().Seconds()), w.end)
}

func (s *limitSearch) lowerLimit(w *sampleWindow, queued int) {
	if w.goodput() >= 0.8*s.peak.goodput() && s.limit > 2 {
		if !s.confirmOverload(w, queued) {
			return
		}
		if s.phase == phaseTrial || w.goodput() > s.peak.goodput() {
			s.peak = *w
		}
		s.phase = phaseLowering
		s.startStep(float64(s.limit)/2, w.end)
		return
	}
	s.phase, s.unqueued, s.holdWindows = phaseHolding, *w, 0
	s.startStep(max(s.computeLimit(&s.peak), s.computeLimit(w)), w.end)
	s.minLimit = s.limit
}

func (s *limitSearch) holdLimit(w *sampleWindow, queued int) {
	s.holdWindows++
	current := float64(s.limit)
	switch {
	case w.slowdown() < s.unqueued.slowdown()+math.Log(1.15): // no queue, so there is spare capacity
		s.peak = *w
		s.startStep(math.Ceil(current*headroom), w.end)
	case s.holdWindows >= maxHoldWindows || w.goodput() < 0.65*s.peak.goodput():
		s.phase, s.peak = phaseLowering, *w
		s.startStep(current/2, w.end)
	case s.confirmOverload(w, queued):
		if s.minLimit == 0 {
			s.peak = *w
		}
		limit := s.computeLimit(w)
		if math.Abs(limit-current) <= current/8 {
			limit = current // a small change is not worth the time to drain
		}
		s.startStep(max(float64(s.minLimit), limit), w.end)
	}
}

// computeLimit returns the limit that sustains the throughput of w, by Little's law.
func (s *limitSearch) computeLimit(w *sampleWindow) float64 {
	return headroom*w.throughput()*s.unqueued.latency().Seconds() + 0.5
}

// confirmOverload counts the saturated window w if demand exceeds throughput.
// Otherwise it removes the limit and reports false.
func (s *limitSearch) confirmOverload(w *sampleWindow, queued int) bool {
	excess := queued + s.droppedCalls
	// Calls that are queued only because the search reduced throughput do not count.
	delayedBySearch := max(0, int(w.throughput()*w.end.Sub(s.start).Seconds())-s.endedCalls)
	if s.isShedding() || isSignificant(excess-delayedBySearch, 2*s.endedCalls+excess) {
		s.confirmationCount, s.baselineOffset = min(s.confirmationCount+1, confirmationsToShed), 0
		return true
	}
	s.removeLimit(w.end)
	return false
}

// checkProgress removes the limit if the overload has ended, or if calls have stopped
// ending: hung calls would otherwise hold every permit.
func (s *limitSearch) checkProgress(highestQueued priority, now clock.Time) {
	for p := highestQueued + 1; p <= critical; p++ {
		s.lastEmpty[p] = max(s.lastEmpty[p], now)
	}
	switch {
	case now >= s.stallDeadline() && s.phase == phaseTrial:
		s.baselineOffset = s.peak.slowdown()
		s.removeLimit(now)
	case now >= s.stallDeadline(), highestQueued < low && now.Sub(s.lastDrop) > 4*s.gracePeriod():
		s.removeLimit(now)
	}
}

// stallDeadline returns when this step will be far below peak throughput, unless more calls end.
func (s *limitSearch) stallDeadline() clock.Time {
	allowance := s.peak.latency() + 100*time.Millisecond
	if s.isShedding() {
		allowance += time.Second
	}
	callInterval := s.peak.length() / time.Duration(s.peak.calls)
	if s.phase == phaseTrial {
		return s.stepStart.Add(allowance + 2*callInterval*time.Duration(s.stepCalls+4))
	}
	return s.stepStart.Add(allowance + 4*callInterval*time.Duration(s.stepCalls+4))
}

// unqueuedLatency returns the best estimate of latency without a queue.
func (s *limitSearch) unqueuedLatency() time.Duration {
	if s.unqueued.calls > 0 {
		return s.unqueued.latency()
	}
	return s.peak.latency()
}

// gracePeriod returns how long a queue may last and still count as transient.
func (s *limitSearch) gracePeriod() time.Duration {
	return max(100*time.Millisecond, 5*s.unqueuedLatency())
}

// queueTimeout returns how long a call of priority p may wait while shedding. It is
// short once the queue for p has not been empty for gracePeriod.
func (s *limitSearch) queueTimeout(p priority, now clock.Time) time.Duration {
	switch {
	case p == critical:
		return max(time.Second, 2*s.gracePeriod())
	case now.Sub(s.lastEmpty[p]) < s.gracePeriod():
		return s.gracePeriod()
	default:
		return max(5*time.Millisecond, s.unqueuedLatency())
	}
}

// isLIFO reports whether the newest waiter of priority p is served first. When some
// calls will be rejected anyway, that minimizes the wait of those that are served.
func (s *limitSearch) isLIFO(p priority) bool {
	return s.isShedding() || s.isActive() && s.baselineOffset == 0 && p < critical
}
