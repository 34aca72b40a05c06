package concurrency

import (
	"math"
	"runtime/metrics"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	cpuIntervalLength = 50 * time.Millisecond
	// Reading the scheduler takes its lock, so reads are this far apart unless shedding.
	schedulerReadInterval = 2 * time.Millisecond
	// Shedding starts when a backlog of overloadBacklog of CPU time has lasted
	// overloadDuration. It then keeps the backlog at targetBacklog.
	overloadDuration = 150 * time.Millisecond
	overloadBacklog  = 100 * time.Millisecond
	targetBacklog    = 5 * time.Millisecond
	// Shedding ends after recoveryDuration with few rejections.
	recoveryDuration = 300 * time.Millisecond
	// A backlog that is unchanged after shedding for ineffectiveDuration needs more
	// rejections, or does not consist of calls.
	ineffectiveDuration = time.Second
	// A call longer than maxShortCall has slept or been preempted.
	maxShortCall = 50 * time.Millisecond
	// timeSlice is slightly less than the runtime's preemption interval.
	timeSlice = 8 * time.Millisecond
)

// newSchedulerReader returns a function that reads the number of runnable goroutines
// and GOMAXPROCS. The function is not safe for concurrent use.
func newSchedulerReader() func() (runnable, procs int) {
	samples := []metrics.Sample{
		{Name: "/sched/goroutines/runnable:goroutines"},
		{Name: "/sched/gomaxprocs:threads"},
	}
	return func() (int, int) {
		metrics.Read(samples)
		return int(samples[0].Value.Uint64()), int(samples[1].Value.Uint64())
	}
}

// cpuShedder sheds calls that queue in Go's scheduler. An arriving call has already
// waited, so it is rejected only if many goroutines are queued behind it, and the
// processors never idle while there is work. It counts goroutines instead of timing
// them, so that other processes on the machine do not look like overload.
type cpuShedder struct {
	readScheduler func() (runnable, procs int)
	lastRead      clock.Time
	procs         int
	background    int           // runnable goroutines that shedding does not remove
	cpuPerCall    time.Duration // the latest estimate
	current       cpuInterval

	overload    streak // a backlog while calls saturate the processors
	ineffective streak // a backlog that persists while shedding

	shedding     bool
	cutoff       priority // rejected when there is a backlog; lower priorities always are
	recoveredFor time.Duration
}

// nextCheck returns the time from which arriving calls must go through admitCall.
// While not shedding, recordCall reads the scheduler as calls end.
func (c *cpuShedder) nextCheck() clock.Time {
	if c.shedding {
		return math.MinInt64
	}
	return c.lastRead.Add(cpuIntervalLength / 2)
}

func (c *cpuShedder) recordCall(call sample) {
	c.current.addCall(call.duration)
	if call.end.Sub(c.lastRead) >= schedulerReadInterval {
		c.readBacklog(call.inUse, call.end)
	}
}

func (c *cpuShedder) admitCall(p priority, inUse int, now clock.Time) bool {
	backlog := c.readBacklog(inUse, now)
	if !c.shedding || p != c.cutoff {
		return !c.shedding || p > c.cutoff
	}
	c.current.cutoffCalls++
	if backlog > c.maxBacklog() {
		c.current.cutoffRejections++
		return false
	}
	return true
}

// readBacklog reads the scheduler, and evaluates the current interval if it has ended.
func (c *cpuShedder) readBacklog(inUse int, now clock.Time) int {
	var runnable int
	runnable, c.procs = c.readScheduler()
	if now.Sub(c.lastRead) > recoveryDuration && runnable-c.background <= c.maxBacklog() {
		c.shedding, c.overload, c.current = false, streak{}, cpuInterval{} // traffic paused
	}
	c.lastRead = max(c.lastRead, now)
	in := &c.current
	if in.length, in.inUse = now.Sub(in.start), inUse; in.length >= cpuIntervalLength {
		if in.readCount > 0 {
			c.evaluateInterval(in)
		}
		*in = cpuInterval{start: now, inUseAtStart: inUse}
	}
	in.addReading(runnable)
	return runnable - c.background
}

// backlogForDuration returns the number of calls that keep the processors busy for d.
func (c *cpuShedder) backlogForDuration(d time.Duration) int {
	return c.procs * int(d/max(c.cpuPerCall, minLatency))
}

func (c *cpuShedder) maxBacklog() int {
	return 2 + c.procs + max(c.procs, c.backlogForDuration(targetBacklog))
}

func (c *cpuShedder) evaluateInterval(in *cpuInterval) {
	cpuPerCall := in.estimateCPUTime(c.procs)
	if cpuPerCall > 0 {
		c.cpuPerCall = cpuPerCall
	}
	c.background = min(c.background, in.meanRunnable())
	if c.shedding {
		c.background = min(c.background, in.minRunnable)
	}
	backlogPersisted := in.minRunnable-c.background > c.maxBacklog()
	c.overload.update(cpuPerCall > 0 && in.meanRunnable()-2*c.background > c.maxBacklog(), in)
	c.ineffective.update(c.shedding && backlogPersisted && c.ineffective.isSteady(in), in)
	switch {
	case !c.shedding:
		c.shedding, c.cutoff, c.recoveredFor = c.isOverloaded(1), low, 0
	case c.ineffective.length >= ineffectiveDuration && c.cutoff == critical,
		c.ineffective.length >= 2*overloadDuration && in.isBackgroundLoad(c.procs):
		c.background, c.shedding = max(0, in.minRunnable-in.inUse), false
	case backlogPersisted:
		c.raiseCutoff()
	case 5*in.cutoffRejections <= in.cutoffCalls:
		c.lowerCutoff(in.length)
	default:
		c.recoveredFor = 0
	}
}

// isOverloaded reports whether calls have sustained factor times overloadBacklog for
// factor times overloadDuration. A shrinking backlog is a burst, not overload.
func (c *cpuShedder) isOverloaded(factor int) bool {
	s := &c.overload
	return s.length >= time.Duration(factor)*overloadDuration && 10*s.lastRunnable >= 9*s.firstRunnable &&
		s.lastRunnable-2*c.background >= factor*max(16+4*c.procs, c.backlogForDuration(overloadBacklog))
}

// raiseCutoff handles an interval in which the backlog never cleared.
func (c *cpuShedder) raiseCutoff() {
	c.recoveredFor = 0
	if c.cutoff == low || c.cutoff == normal && (c.isOverloaded(3) || c.ineffective.length >= ineffectiveDuration) {
		c.cutoff++
		c.overload, c.ineffective = streak{}, streak{}
	}
}

// lowerCutoff handles an interval in which most calls of the cutoff priority were admitted.
func (c *cpuShedder) lowerCutoff(length time.Duration) {
	if c.cutoff > low {
		c.cutoff--
		return
	}
	c.recoveredFor += length
	c.shedding = c.recoveredFor < recoveryDuration
}

// cpuInterval aggregates scheduler readings and calls over about cpuIntervalLength.
type cpuInterval struct {
	start                               clock.Time
	length                              time.Duration
	readCount, runnableSum, minRunnable int
	inUseAtStart, inUse                 int
	endedCalls, shortCalls              int
	shortCallTime                       time.Duration
	cutoffCalls, cutoffRejections       int
}

func (in *cpuInterval) addCall(duration time.Duration) {
	in.endedCalls++
	if duration <= maxShortCall {
		in.shortCalls++
		in.shortCallTime += duration
	}
}

func (in *cpuInterval) addReading(runnable int) {
	if in.readCount == 0 || runnable < in.minRunnable {
		in.minRunnable = runnable
	}
	in.readCount++
	in.runnableSum += runnable
}

func (in *cpuInterval) meanRunnable() int { return in.runnableSum / in.readCount }

// isBackgroundLoad reports whether calls account for little of the backlog.
func (in *cpuInterval) isBackgroundLoad(procs int) bool {
	return 10*in.inUse < in.meanRunnable() && 5*in.shortCallTime < in.length*time.Duration(procs)
}

// estimateCPUTime returns the CPU time per call if calls appear to saturate the
// processors, and otherwise zero.
func (in *cpuInterval) estimateCPUTime(procs int) time.Duration {
	capacity := in.length * time.Duration(procs)
	// The durations of CPU-bound calls add up to about capacity. A much lower load
	// means other work uses the CPU, and a much higher one that the calls sleep.
	if load := float64(in.shortCallTime) / float64(capacity); load >= 0.4 && load <= 4 {
		return max(minLatency, in.shortCallTime/time.Duration(in.shortCalls))
	}
	// Preempted calls accumulate as runnable, and only one new call starts per timeSlice.
	startedCalls := in.endedCalls + in.inUse - in.inUseAtStart
	preempted := in.inUse >= max(2*procs, in.meanRunnable()/5) && 4*in.inUse <= 5*in.meanRunnable()
	if preempted && startedCalls <= int(capacity/timeSlice) {
		return timeSlice
	}
	return 0
}

// streak summarizes the latest consecutive intervals in which a condition was true.
type streak struct {
	length                      time.Duration
	firstRunnable, lastRunnable int
}

func (s *streak) update(condition bool, in *cpuInterval) {
	if !condition {
		*s = streak{}
		return
	}
	if s.length == 0 {
		s.firstRunnable = in.meanRunnable()
	}
	s.lastRunnable = in.meanRunnable()
	s.length += min(in.length, 2*cpuIntervalLength) // time without readings is not evidence
}

// isSteady reports whether the backlog of in is within a quarter of firstRunnable.
func (s *streak) isSteady(in *cpuInterval) bool {
	change := in.meanRunnable() - s.firstRunnable
	return s.length == 0 || 4*max(change, -change) <= s.firstRunnable
}
