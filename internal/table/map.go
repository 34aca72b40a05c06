package table

import (
	"iter"
	"time"
)

// A Map key expires, whatever its use count, if it is unused while
// expiryTurnovers * capacity keys are inserted into the full map.
const expiryTurnovers = 64

// Map is a bounded map whose values do not expire with time. Its memory grows with
// the number of keys. It is safe for concurrent use.
type Map[V any] struct {
	hasher Hasher
	shard  shard[V] // shard.now counts insertions into the full map
}

// NewMap returns a map of at most max(capacity, 1) keys.
func NewMap[V any](capacity int) *Map[V] {
	m := &Map[V]{hasher: NewHasher()}
	m.shard.init(capacity)
	return m
}

// GetOrCreate returns the value of key, inserting the result of create if key is absent.
// create runs under a lock, so it must not use the map.
func (m *Map[V]) GetOrCreate(key string, create func() V) V {
	h, s := m.hasher.hashString(key), &m.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.findEntry(h)
	if e == nil {
		if s.len == s.capacity {
			s.now++
		}
		e = s.insertEntry(h, create())
	}
	s.recordUse(e, Usage{TTL: expiryTurnovers * time.Duration(min(s.capacity, 1<<30)), Weight: 1})
	return e.value
}

// All yields the values that are present when the iteration begins, in unspecified
// order. The loop body may use the map.
func (m *Map[V]) All() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, value := range m.copyValues() {
			if !yield(value) {
				return
			}
		}
	}
}

func (m *Map[V]) copyValues() []V {
	m.shard.mu.Lock()
	defer m.shard.mu.Unlock()
	values := make([]V, 0, m.shard.len)
	for e := range m.shard.lists.all {
		values = append(values, e.value)
	}
	return values
}
