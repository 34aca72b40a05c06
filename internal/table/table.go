// Package table holds per-key state in bounded memory, for keys that clients choose.
//
// A full table evicts one of its least frequently used keys and never rejects a new
// one, so a scan of single-use keys evicts only other single-use keys. Calls remove
// expired entries incrementally; there is no background goroutine.
package table

import (
	"hash/maphash"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	maxShards = 64
	// minShardSize keeps shards large enough to fill evenly. A small table has one shard.
	minShardSize = 4096
)

// Hash is stored instead of a key, so memory does not depend on the key's length.
type Hash struct{ lo, hi uint64 }

// Hasher hashes keys to 128 bits with random seeds, so a client cannot construct a
// collision. Two hashers give unrelated hashes, so their owners can share a table.
type Hasher struct{ lo, hi maphash.Seed }

// NewHasher returns a hasher with new seeds.
func NewHasher() Hasher { return Hasher{maphash.MakeSeed(), maphash.MakeSeed()} }

// HashBytes returns the hash of key.
func (h Hasher) HashBytes(key []byte) Hash {
	return Hash{maphash.Bytes(h.lo, key), maphash.Bytes(h.hi, key)}
}

func (h Hasher) hashString(key string) Hash {
	return Hash{maphash.String(h.lo, key), maphash.String(h.hi, key)}
}

// Usage describes one use of a key.
type Usage struct {
	// TTL is the time until the entry expires, unless it is used again.
	TTL time.Duration
	// Weight is added to the entry's use count. It is at least 1.
	Weight uint16
}

// Table maps hashes to values. It is safe for concurrent use.
type Table[V any] struct {
	shards atomic.Pointer[[]shard[V]] // the length is a power of two

	mu       sync.Mutex // held to replace shards or to iterate over them
	capacity int
}

// New returns a table of at most max(capacity, 1) keys.
func New[V any](capacity int) *Table[V] {
	t := &Table[V]{capacity: capacity}
	t.shards.Store(newShards[V](capacity))
	return t
}

func newShards[V any](capacity int) *[]shard[V] {
	count := min(max(capacity/minShardSize, 1), maxShards)
	shards := make([]shard[V], 1<<(bits.Len(uint(count))-1))
	for i := range shards {
		shards[i].init(capacity / len(shards))
	}
	return &shards
}

func selectShard[V any](shards []shard[V], h Hash) *shard[V] {
	return &shards[h.hi&uint64(len(shards)-1)]
}

// lockShard locks and returns the shard of h, with its clock advanced to now.
func (t *Table[V]) lockShard(h Hash, now clock.Time) *shard[V] {
	for {
		shards := t.shards.Load()
		s := selectShard(*shards, h)
		s.mu.Lock()
		if t.shards.Load() == shards {
			s.now = max(s.now, now)
			return s
		}
		s.mu.Unlock()
	}
}

// Upsert calls update with the value of h, inserting the zero value if h is absent.
// update runs under a lock. Its time is at least now, and never decreases for h.
func (t *Table[V]) Upsert(h Hash, now clock.Time, update func(value *V, now clock.Time) Usage) {
	s := t.lockShard(h, now)
	defer s.mu.Unlock()
	e := s.findEntry(h)
	if e == nil {
		var zero V
		e = s.insertEntry(h, zero)
	}
	s.recordUse(e, update(&e.value, s.now))
}

// UpdateIfPresent is like [Table.Upsert], but it inserts nothing and records no use.
func (t *Table[V]) UpdateIfPresent(h Hash, now clock.Time, update func(value *V, now clock.Time)) {
	s := t.lockShard(h, now)
	defer s.mu.Unlock()
	if e := s.findEntry(h); e != nil {
		update(&e.value, s.now)
	}
}

// Len returns the number of keys.
func (t *Table[V]) Len() (count int) {
	t.visitShards(func(s *shard[V]) { count += s.len })
	return count
}

// ExtendTTL makes each unexpired key last at least ttl from now, unless it is used again.
func (t *Table[V]) ExtendTTL(ttl time.Duration, now clock.Time) {
	t.visitShards(func(s *shard[V]) {
		for e := range s.lists.all {
			if e.expires >= now {
				e.expires = max(e.expires, now.Add(min(ttl, maxTTL)))
			}
		}
	})
}

// visitShards calls visit for each shard, with that shard locked.
func (t *Table[V]) visitShards(visit func(*shard[V])) {
	t.mu.Lock()
	defer t.mu.Unlock()
	shards := *t.shards.Load()
	for i := range shards {
		shards[i].mu.Lock()
		visit(&shards[i])
		shards[i].mu.Unlock()
	}
}

// Resize changes the capacity, and removes keys that have expired or no longer fit.
// Other calls block until it returns.
func (t *Table[V]) Resize(capacity int, now clock.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if capacity == t.capacity {
		return
	}
	old, next := *t.shards.Load(), newShards[V](capacity)
	for i := range old {
		old[i].mu.Lock()
		defer old[i].mu.Unlock()
		now = max(now, old[i].now)
	}
	for i := range *next {
		(*next)[i].now = now
	}
	for i := range old {
		for e := range old[i].lists.all {
			if e.expires >= now {
				selectShard(*next, e.hash).addEntry(e)
			}
		}
	}
	t.capacity = capacity
	t.shards.Store(next)
}
