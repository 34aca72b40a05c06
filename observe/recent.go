package observe

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/observe/internal/stats"
	"github.com/seawall-go/seawall/verdict"
)

const (
	recentEventCapacity    = 50
	sampledEventsPerSecond = 10
)

// recentEvents stores the events of [Snapshot.Events]. State changes have their own
// buffer, so that the per-call events of a traffic spike cannot evict them.
type recentEvents struct {
	mu                       sync.Mutex
	stateChanges, callEvents stats.Ring[sequencedEvent]
	lastSequence             uint64
}

type sequencedEvent struct {
	sequence uint64
	event    Event
}

func (r *recentEvents) addEvent(e *Event) {
	buffer := &r.callEvents
	if e.isStateChange() {
		buffer = &r.stateChanges
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastSequence++
	buffer.Add(recentEventCapacity, sequencedEvent{r.lastSequence, *e})
}

// listEvents returns the events of both buffers, newest first.
func (r *recentEvents) listEvents() []Event {
	r.mu.Lock()
	entries := append(r.stateChanges.Values(), r.callEvents.Values()...)
	r.mu.Unlock()

	slices.SortFunc(entries, func(a, b sequencedEvent) int { return cmp.Compare(b.sequence, a.sequence) })
	events := make([]Event, len(entries))
	for i := range entries {
		events[i] = entries[i].event
	}
	return events
}

// eventSampler allows sampledEventsPerSecond events in each one-second window. Above
// that it still allows the window's first event of each kind and cause, so that
// frequent events do not hide rare ones.
type eventSampler struct {
	fullUntil atomic.Int64  // a clock.Time
	seenMask  atomic.Uint64 // one bit for each kind and cause in the current window

	mu           sync.Mutex
	windowEnd    clock.Time
	allowedCount int
}

// allowEvent rejects an event of a full window with two atomic loads and no write.
func (s *eventSampler) allowEvent(now clock.Time, e *Event) bool {
	eventBit := uint64(1) << (uint(e.Kind)*uint(verdict.LastCause+1) + uint(e.Cause))
	if int64(now) < s.fullUntil.Load() && s.seenMask.Load()&eventBit != 0 {
		return false
	}
	return s.updateWindow(now, eventBit)
}

func (s *eventSampler) updateWindow(now clock.Time, eventBit uint64) (allowed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now >= s.windowEnd {
		s.windowEnd, s.allowedCount = now.Add(time.Second), 0
		s.seenMask.Store(0)
	}
	if s.seenMask.Or(eventBit)&eventBit != 0 && s.allowedCount >= sampledEventsPerSecond {
		return false
	}
	if s.allowedCount++; s.allowedCount == sampledEventsPerSecond {
		s.fullUntil.Store(int64(s.windowEnd))
	}
	return true
}
