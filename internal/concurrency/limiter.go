// Package concurrency limits the calls in flight, either to a fixed number with a
// queue (a bulkhead) or adaptively, to the measured capacity of the service.
//
// An adaptive limiter imposes no limit until it detects one of two kinds of queue.
//
// A downstream queue, such as at a connection pool, makes latency rise with the
// calls in flight (congestion.go). A slower dependency can look the same, so the
// limiter runs a trial before it rejects anything (search.go): it lowers the limit
// and queues the excess. If latency falls and throughput holds, the limit settles
// slightly above the lowest that sustains throughput. If not, the limit is removed.
//
// CPU-bound handlers queue in Go's scheduler, before they reach the limiter. cpu.go
// counts runnable goroutines, and rejects calls while that backlog persists.
package concurrency

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

const unlimited = math.MaxInt32

// Limiter issues concurrency permits. It is safe for concurrent use and starts no goroutine.
type Limiter struct {
	// A call that finds a free permit and an empty queue uses only these fields.
	inUse        atomic.Int32
	limit        atomic.Int32
	queued       atomic.Int32 // written under mu
	adaptive     atomic.Bool
	nextCPUCheck atomic.Int64 // mirrors cpu.nextCheck

	clock clock.Clock

	mu     sync.Mutex
	cfg    rules.Concurrency
	queue  waitQueue
	search limitSearch
	cpu    cpuShedder
}

// Snapshot is a limiter's state at one instant.
type Snapshot struct {
	InUse, Queued int
	// Limit is zero while an adaptive limiter without Max imposes no limit.
	Limit int
}

// New returns a limiter for cfg, which is resolved.
func New(cfg rules.Concurrency, clk clock.Clock) *Limiter {
	l := &Limiter{clock: clk, cpu: cpuShedder{readScheduler: newSchedulerReader()}}
	l.Update(cfg)
	return l
}

// Update replaces cfg. Calls keep their permits and queue positions, and a limiter
// that remains adaptive keeps its measurements.
func (l *Limiter) Update(cfg rules.Concurrency) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applyConfigLocked(cfg)
}

// Close disables adaptation, so that no call stays queued for a trial. Max still applies.
func (l *Limiter) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	cfg := l.cfg
	cfg.Adaptive = false
	l.applyConfigLocked(cfg)
}

func (l *Limiter) applyConfigLocked(cfg rules.Concurrency) {
	if cfg.Adaptive != l.cfg.Adaptive {
		l.search = limitSearch{}
		l.cpu = cpuShedder{readScheduler: l.cpu.readScheduler}
	}
	l.cfg = cfg
	l.adaptive.Store(cfg.Adaptive)
	l.publishCPUCheckLocked()
	l.dispatchLocked(l.clock.Now())
}

// Acquire takes a permit, queueing for one if mayWait and the rules allow it. ok is
// false if the call is rejected or ctx ends first. If waited is true, now is stale.
func (l *Limiter) Acquire(ctx context.Context, p rules.Priority, mayWait bool, now clock.Time) (ok, waited bool) {
	if int64(now) >= l.nextCPUCheck.Load() && !l.checkCPU(toPriority(p), now) {
		return false, false
	}
	if l.queued.Load() == 0 && l.tryAcquire() {
		return true, false
	}
	w, timeout, ok := l.enqueueWaiter(toPriority(p), mayWait && ctx.Err() == nil, now)
	if w == nil {
		return ok, false
	}
	return l.waitForPermit(ctx, w, timeout), true
}

// Release returns the permit of a call that ended at now. A negative duration
// records no latency sample. class must not be used with another limiter.
func (l *Limiter) Release(class *Baseline, duration time.Duration, outcome verdict.Outcome, now clock.Time) {
	inUse := l.inUse.Add(-1)
	sampled := duration >= 0 && l.adaptive.Load()
	// A waiter increments queued and then reads inUse; Release decrements inUse
	// and then reads queued. At least one of them sees the other's write.
	if !sampled && l.queued.Load() == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if sampled && l.cfg.Adaptive {
		call := sample{duration: duration, success: outcome == verdict.Success, end: now, inUse: int(inUse), queued: int(l.queued.Load())}
		l.cpu.recordCall(call)
		l.publishCPUCheckLocked()
		l.search.recordCall(class, call)
	}
	l.dispatchLocked(now)
}

// IsAdaptive reports whether Release needs each call's duration and end time.
func (l *Limiter) IsAdaptive() bool { return l.adaptive.Load() }

// RetryAfter returns the delay for a rejected caller. A permit may be released at
// any time, so it is the shortest delay that Retry-After can express.
func (l *Limiter) RetryAfter() time.Duration { return time.Second }

// Snapshot returns the current state.
func (l *Limiter) Snapshot() Snapshot {
	s := Snapshot{InUse: int(l.inUse.Load()), Queued: int(l.queued.Load())}
	if limit := l.limit.Load(); limit != unlimited {
		s.Limit = int(limit)
	}
	return s
}

func (l *Limiter) tryAcquire() bool {
	for {
		inUse := l.inUse.Load()
		if inUse >= l.limit.Load() {
			return false
		}
		if l.inUse.CompareAndSwap(inUse, inUse+1) {
			return true
		}
	}
}

// publishLimitLocked sets l.limit to the lower of cfg.Max and the search's limit.
func (l *Limiter) publishLimitLocked() {
	limit := unlimited
	if l.cfg.Max > 0 {
		limit = min(limit, l.cfg.Max)
	}
	if l.search.isActive() {
		limit = min(limit, l.search.limit)
	}
	if l.limit.Load() != int32(limit) {
		l.limit.Store(int32(limit))
	}
}

// checkCPU reports whether the CPU shedder admits a call of priority p.
func (l *Limiter) checkCPU(p priority, now clock.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	ok := l.cpu.admitCall(p, int(l.inUse.Load()), now)
	l.publishCPUCheckLocked()
	return ok
}

func (l *Limiter) publishCPUCheckLocked() {
	next := int64(math.MaxInt64)
	if l.cfg.Adaptive {
		next = int64(l.cpu.nextCheck())
	}
	if l.nextCPUCheck.Load() != next {
		l.nextCPUCheck.Store(next)
	}
}
