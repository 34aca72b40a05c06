package concurrency

import (
	"container/list"
	"context"
	"math"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
)

const noTimeout = time.Duration(math.MaxInt64)

// priority orders the values of rules.Priority. The lowest is shed first.
type priority int

const (
	low priority = iota
	normal
	critical
)

func toPriority(p rules.Priority) priority {
	switch p {
	case rules.Low:
		return low
	case rules.Critical:
		return critical
	default:
		return normal
	}
}

// waiter is a queued call.
type waiter struct {
	priority   priority
	enqueuedAt clock.Time
	element    *list.Element // nil once it is dequeued
	granted    chan bool     // receives once, when it is dequeued: whether it has a permit
}

// waitQueue holds the waiters of each priority in order of arrival.
type waitQueue [critical + 1]list.List

// peek returns the newest or the oldest waiter of priority p, or nil.
func (q *waitQueue) peek(p priority, newest bool) *waiter {
	e := q[p].Front()
	if newest {
		e = q[p].Back()
	}
	if e == nil {
		return nil
	}
	return e.Value.(*waiter)
}

// highestPriority returns the highest priority that has a waiter, or low-1.
func (q *waitQueue) highestPriority() priority {
	p := critical
	for p >= low && q[p].Len() == 0 {
		p--
	}
	return p
}

// enqueueWaiter queues a call that found no free permit, and returns its timeout.
// If w is nil, the call was not queued and ok reports whether it has a permit.
func (l *Limiter) enqueueWaiter(p priority, mayWait bool, now clock.Time) (w *waiter, timeout time.Duration, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.search.blockedArrivals++
	l.dispatchLocked(now)
	if l.queued.Load() == 0 && l.tryAcquire() {
		return nil, 0, true
	}
	if !mayWait || int(l.queued.Load()) >= l.queueCapacityLocked() && !l.evictLowerPriorityLocked(p) {
		l.search.recordDrop(now)
		return nil, 0, false
	}
	w = &waiter{priority: p, enqueuedAt: now, granted: make(chan bool, 1)}
	w.element = l.queue[p].PushBack(w)
	l.queued.Add(1)
	l.dispatchLocked(now) // a concurrent Release may have seen an empty queue
	return w, l.remainingWaitLocked(w, now), false
}

func (l *Limiter) dequeueWaiterLocked(w *waiter, granted bool) {
	l.queue[w.priority].Remove(w.element)
	w.element = nil
	l.queued.Add(-1)
	w.granted <- granted
}

// evictLowerPriorityLocked rejects the newest waiter of the lowest priority below p,
// and reports whether there was one.
func (l *Limiter) evictLowerPriorityLocked(p priority) bool {
	for lower := low; lower < p; lower++ {
		if w := l.queue.peek(lower, true); w != nil {
			l.dequeueWaiterLocked(w, false)
			return true
		}
	}
	return false
}

func (l *Limiter) queueCapacityLocked() int {
	switch {
	case !l.search.isActive(), l.search.isShedding() && l.cfg.Queue > 0:
		return l.cfg.Queue
	case l.cfg.Max == 0:
		return unlimited // timeouts bound the queue
	default:
		// Add the calls that cfg.Max would admit but the search's limit does not.
		return l.cfg.Queue + max(0, l.cfg.Max-int(max(l.limit.Load(), l.inUse.Load())))
	}
}

// waitForPermit blocks until w is dequeued or ctx ends, and reports whether w has a permit.
func (l *Limiter) waitForPermit(ctx context.Context, w *waiter, timeout time.Duration) bool {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for {
		select {
		case ok := <-w.granted:
			return ok
		case <-timer.C:
			timer.Reset(l.recheckTimeout(w))
		case <-ctx.Done():
			l.cancelWaiter(w)
			return false
		}
	}
}

// recheckTimeout rejects w if it has timed out, and otherwise returns its new
// timeout. The rules or the search may have changed since w was queued.
func (l *Limiter) recheckTimeout(w *waiter) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.clock.Now()
	l.dispatchLocked(now)
	if w.element == nil || l.expireWaiterLocked(w, now) {
		return noTimeout
	}
	return l.remainingWaitLocked(w, now)
}

// cancelWaiter dequeues w, or releases the permit that w has just been granted.
func (l *Limiter) cancelWaiter(w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.element != nil {
		l.search.recordDrop(l.clock.Now())
		l.dequeueWaiterLocked(w, false)
	} else if <-w.granted {
		l.inUse.Add(-1)
		l.dispatchLocked(l.clock.Now())
	}
}

func (l *Limiter) remainingWaitLocked(w *waiter, now clock.Time) time.Duration {
	switch {
	case l.search.isActive() && !l.search.isShedding():
		return l.search.stallDeadline().Sub(now) // dispatchLocked then removes the limit
	case l.cfg.Wait > 0:
		return l.cfg.Wait - max(0, now.Sub(w.enqueuedAt))
	case l.search.isShedding():
		return l.search.queueTimeout(w.priority, now) - now.Sub(w.enqueuedAt)
	default:
		return noTimeout
	}
}

// dispatchLocked updates the limit and grants free permits to waiters.
func (l *Limiter) dispatchLocked(now clock.Time) {
	if l.search.isActive() {
		l.search.checkProgress(l.queue.highestPriority(), now)
	}
	l.publishLimitLocked()
	if l.search.isShedding() {
		for p := low; p <= critical; p++ {
			for w := l.queue.peek(p, false); w != nil && l.expireWaiterLocked(w, now); {
				w = l.queue.peek(p, false)
			}
		}
	}
	for l.queued.Load() > 0 && l.tryAcquire() {
		p := l.queue.highestPriority()
		l.dequeueWaiterLocked(l.queue.peek(p, l.search.isLIFO(p)), true)
	}
}

// expireWaiterLocked rejects w if it has timed out, and reports whether it did.
func (l *Limiter) expireWaiterLocked(w *waiter, now clock.Time) bool {
	if l.remainingWaitLocked(w, now) > 0 {
		return false
	}
	l.search.recordDrop(now)
	l.dequeueWaiterLocked(w, false)
	return true
}
