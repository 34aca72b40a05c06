// Package eventqueue is an event queue. It delivers events to a callback in the order
// in which they were added, outside the lock under which they were added.
package eventqueue

import "sync"

// Queue is filled under its owner's lock and flushed outside it. The zero value is empty.
type Queue[T any] struct {
	mu       sync.Mutex
	pending  []T
	flushing bool
}

// Add queues v.
func (q *Queue[T]) Add(v T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = append(q.pending, v)
}

// Flush passes each queued event to deliver. If another Flush is running, it returns
// immediately and the other delivers the events, so deliver may call Add and Flush.
func (q *Queue[T]) Flush(deliver func(T)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.flushing {
		return
	}
	q.flushing = true
	defer func() { q.flushing = false }()
	for len(q.pending) > 0 {
		v := q.pending[0]
		q.pending = q.pending[1:]
		q.deliverUnlocked(deliver, v)
	}
}

func (q *Queue[T]) deliverUnlocked(deliver func(T), v T) {
	q.mu.Unlock()
	defer q.mu.Lock()
	deliver(v)
}
