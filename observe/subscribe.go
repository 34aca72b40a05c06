package observe

import (
	"context"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	queueCapacity       = 3072
	maxQueuedCallEvents = 2048 // the remaining capacity is reserved for state changes
	drainTimeout        = 100 * time.Millisecond
)

// Subscribe calls fn with each subsequent event, in order, on a dedicated goroutine.
// When 2,048 events are queued, blocks, degrades and retries are dropped and counted;
// 1,024 more state changes can be queued. If fn panics, it continues with the next event.
//
// cancel discards the queued events and does not wait for a call of fn in progress,
// so fn may call it.
func (o *Observer) Subscribe(fn func(Event)) (cancel func()) {
	s := &subscriber{fn: fn, log: &o.log, queue: make(chan Event, queueCapacity), done: make(chan struct{})}
	if fn == nil || !o.subscribers.add(s) {
		return func() {}
	}
	return func() { o.subscribers.remove(s) }
}

// subscriberList is copy-on-write, so that Emit reads it without a lock.
type subscriberList struct {
	current      atomic.Pointer[[]*subscriber]
	droppedCount atomic.Uint64

	mu     sync.Mutex
	closed bool
}

func (l *subscriberList) load() []*subscriber {
	if subscribers := l.current.Load(); subscribers != nil {
		return *subscribers
	}
	return nil
}

// add starts the goroutine of s. It returns false if the list is closed.
func (l *subscriberList) add(s *subscriber) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	l.current.Store(new(append(slices.Clone(l.load()), s)))
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	go s.deliverEvents(ctx.Done())
	return true
}

func (l *subscriberList) remove(s *subscriber) {
	s.cancelled.Store(true)
	s.stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.current.Store(new(slices.DeleteFunc(slices.Clone(l.load()), func(other *subscriber) bool { return other == s })))
}

func (l *subscriberList) close() {
	l.mu.Lock()
	subscribers := l.load()
	l.current.Store(nil)
	l.closed = true
	l.mu.Unlock()

	for _, s := range subscribers {
		s.stop()
	}
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	for _, s := range subscribers {
		select {
		case <-s.done:
		case <-ctx.Done():
			s.cancelled.Store(true)
		}
	}
}

type subscriber struct {
	fn        func(Event)
	log       *logger
	queue     chan Event
	stop      func()      // makes deliverEvents return when the queue is empty
	cancelled atomic.Bool // makes deliverEvents return without draining the queue
	done      chan struct{}
}

// tryEnqueue reports whether e was queued. It never blocks.
func (s *subscriber) tryEnqueue(e *Event) bool {
	if len(s.queue) >= maxQueuedCallEvents && !e.isStateChange() {
		return false
	}
	select {
	case s.queue <- *e:
		return true
	default:
		return false
	}
}

func (s *subscriber) deliverEvents(stop <-chan struct{}) {
	defer close(s.done)
	for {
		e, ok := s.dequeueEvent(stop)
		if !ok || s.cancelled.Load() {
			return
		}
		s.deliverEvent(e)
	}
}

// dequeueEvent blocks until there is an event, or until stop is closed and the queue is empty.
func (s *subscriber) dequeueEvent(stop <-chan struct{}) (Event, bool) {
	if len(s.queue) == 0 {
		select {
		case e := <-s.queue:
			return e, true
		case <-stop:
			if len(s.queue) == 0 {
				return Event{}, false
			}
		}
	}
	return <-s.queue, true
}

func (s *subscriber) deliverEvent(e Event) {
	defer func() {
		if value := recover(); value != nil {
			s.log.logOnce(slog.LevelWarn, "subscriber panic", "seawall: a subscriber panicked; later panics are not logged",
				slog.Any("panic", value), slog.String("stack", string(debug.Stack())))
		}
	}()
	s.fn(e)
}
