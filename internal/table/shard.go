package table

import (
	"math"
	"math/bits"
	"sync"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	minChains = 4
	// sweepChains chains are swept for each inserted key. Expired keys are then
	// removed faster than keys arrive, so size stays proportional to the live keys.
	sweepChains = 4
	// Every sweepInterval uses also sweep, so the table shrinks after insertions stop.
	sweepInterval = 64
	// maxTTL keeps an expiry time from overflowing.
	maxTTL = time.Duration(1 << 62)
	// frequencyListCount is the number of bits in entry.useCount.
	frequencyListCount = 16
)

type entry[V any] struct {
	hash     Hash
	next     *entry[V] // in its hash chain
	expires  clock.Time
	useCount uint16
	value    V

	older, newer *entry[V] // in its frequency list
}

// shard is a chained hash table. A Go map would take 30 to 60 bytes per key where
// a chain takes 16, cannot be swept incrementally, and never shrinks.
type shard[V any] struct {
	mu       sync.Mutex
	now      clock.Time
	chains   []*entry[V] // the length is a power of two
	useCount uint

	len, capacity int
	sweepCursor   int // the index of the chain that was swept last
	lists         frequencyLists[V]
}

func (s *shard[V]) init(capacity int) {
	s.capacity = max(capacity, 1)
	s.chains = make([]*entry[V], minChains)
}

func (s *shard[V]) chainHead(h Hash) **entry[V] {
	return &s.chains[h.lo&uint64(len(s.chains)-1)]
}

func (s *shard[V]) findEntry(h Hash) *entry[V] {
	e := *s.chainHead(h)
	for e != nil && e.hash != h {
		e = e.next
	}
	return e
}

func (s *shard[V]) insertEntry(h Hash, value V) *entry[V] {
	s.sweepExpired()
	e := &entry[V]{hash: h, value: value}
	s.addEntry(e)
	return e
}

func (s *shard[V]) recordUse(e *entry[V], usage Usage) {
	e.expires = s.now.Add(min(usage.TTL, maxTTL))
	s.lists.addUses(e, usage.Weight)
	if s.useCount++; s.useCount%sweepInterval == 0 {
		s.sweepExpired()
	}
}

func (s *shard[V]) addEntry(e *entry[V]) {
	if s.len == s.capacity {
		s.removeEntry(s.lists.selectVictim(s.len))
	}
	if s.len == len(s.chains) {
		s.rehash(2 * len(s.chains))
	}
	s.linkEntry(e)
	s.lists.push(e)
	s.len++
}

func (s *shard[V]) linkEntry(e *entry[V]) {
	head := s.chainHead(e.hash)
	e.next, *head = *head, e
}

func (s *shard[V]) removeEntry(e *entry[V]) {
	link := s.chainHead(e.hash)
	for *link != e {
		link = &(*link).next
	}
	*link = e.next
	s.lists.remove(e)
	s.len--
}

// sweepExpired removes the expired entries of the next sweepChains chains.
func (s *shard[V]) sweepExpired() {
	for range sweepChains {
		s.sweepCursor = (s.sweepCursor + 1) & (len(s.chains) - 1)
		for e := s.chains[s.sweepCursor]; e != nil; e = e.next {
			if e.expires < s.now {
				s.removeEntry(e)
			}
		}
	}
	if len(s.chains) > minChains && s.len < len(s.chains)/4 {
		s.rehash(len(s.chains) / 2)
	}
}

func (s *shard[V]) rehash(chainCount int) {
	s.chains = make([]*entry[V], chainCount)
	for e := range s.lists.all {
		s.linkEntry(e)
	}
}

// frequencyLists groups entries by log2(useCount), so most uses move nothing. Unlike
// in an LRU list, single-use keys cannot displace a frequent key. Each list is FIFO.
type frequencyLists[V any] [frequencyListCount]struct {
	oldest, newest *entry[V]
	len            int
}

func listIndex(useCount uint16) int { return bits.Len16(useCount >> 1) }

func (f *frequencyLists[V]) push(e *entry[V]) {
	list := &f[listIndex(e.useCount)]
	e.older, e.newer = list.newest, nil
	if list.newest != nil {
		list.newest.newer = e
	} else {
		list.oldest = e
	}
	list.newest = e
	list.len++
}

func (f *frequencyLists[V]) remove(e *entry[V]) {
	list := &f[listIndex(e.useCount)]
	if e.older != nil {
		e.older.newer = e.newer
	} else {
		list.oldest = e.newer
	}
	if e.newer != nil {
		e.newer.older = e.older
	} else {
		list.newest = e.older
	}
	list.len--
}

func (f *frequencyLists[V]) addUses(e *entry[V], weight uint16) {
	useCount := e.useCount + min(weight, math.MaxUint16-e.useCount)
	if listIndex(useCount) == listIndex(e.useCount) {
		e.useCount = useCount
		return
	}
	f.remove(e)
	e.useCount = useCount
	f.push(e)
}

// selectVictim returns the oldest entry of the lowest list that holds at least
// total/frequencyListCount entries, as one must. Skipping shorter lists lets new keys
// accumulate uses in a table that is full of frequent keys.
func (f *frequencyLists[V]) selectVictim(total int) *entry[V] {
	i := 0
	for f[i].len*frequencyListCount < total {
		i++
	}
	return f[i].oldest
}

// all yields the entries from least to most used. The loop body may move the
// current entry to another shard.
func (f *frequencyLists[V]) all(yield func(*entry[V]) bool) {
	for i := range f {
		for e := f[i].oldest; e != nil; {
			next := e.newer
			if !yield(e) {
				return
			}
			e = next
		}
	}
}
