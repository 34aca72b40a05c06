package lastgood

import (
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patrickmn/go-cache"

	"github.com/seawall-go/seawall/internal/clock"
)

// shardCount spreads readers over go-cache's locks. The budget is not divided,
// so one entry may take all of it.
const shardCount = 16

// index holds every entry: by key in go-cache, by group for invalidation, and in eviction
// order. Every method except get and findVariant requires mu.
type index struct {
	clock            clock.Clock
	seed             maphash.Seed
	shards           [shardCount]atomic.Pointer[cache.Cache]
	replicationQueue *replicationQueue // nil without a remote store

	mu              sync.Mutex
	maxBytes        atomic.Int64
	all             []*entry
	peak            int // the longest that all has been since the maps were made
	groups          [localScopes]map[tag]*entry
	invalidationLog invalidationLog
	denylist        denylist

	probation, protected queue
	ghosts               []uint32
	nextShard            int // for removeExpired
}

func (x *index) start(clk clock.Clock) {
	x.clock, x.seed = clk, maphash.MakeSeed()
	for i := range x.shards {
		x.shards[i].Store(x.newShard(map[string]cache.Item{}))
	}
	for s := range x.groups {
		x.groups[s] = map[tag]*entry{}
	}
}

// newShard starts no janitor, which only a finalizer could stop. Items are
// deleted only under x.mu, so the callback runs with x.mu held.
func (x *index) newShard(items map[string]cache.Item) *cache.Cache {
	shard := cache.NewFrom(cache.NoExpiration, 0, items)
	shard.OnEvicted(func(_ string, item any) { x.unlink(item.(*entry)) })
	return shard
}

// cacheID is an entry's key in go-cache: a seeded hash of the full key, short
// enough to convert to a string without allocating. Keys that collide evict each other.
type cacheID [8]byte

func (x *index) hashKey(key []byte) (id cacheID) {
	binary.LittleEndian.PutUint64(id[:], maphash.Bytes(x.seed, key))
	return id
}

func (id cacheID) shardIndex() int { return int(id[0] % shardCount) }

func (x *index) getShard(id cacheID) *cache.Cache { return x.shards[id.shardIndex()].Load() }

// get returns the entry of key, or nil if there is none or its TTL has ended.
func (x *index) get(key []byte) *entry {
	id := x.hashKey(key)
	item, _ := x.getShard(id).Get(string(id[:]))
	if e, ok := item.(*entry); ok && e.key == string(key) {
		return e
	}
	return nil
}

// getUsedBytes returns the cost of all entries and denials. go-cache does not track sizes.
func (x *index) getUsedBytes() int64 {
	return x.probation.bytes + x.protected.bytes + x.denylist.getUsedBytes()
}

// add links a new entry. The caller fills it in and calls setItem before releasing mu.
func (x *index) add(e *entry) {
	// get hides an expired or colliding entry, and Set would overwrite it without calling OnEvicted.
	x.getShard(e.id).Delete(string(e.id[:]))
	e.position = len(x.all)
	x.all = append(x.all, e)
	x.peak = max(x.peak, len(x.all))
	for s, t := range e.tags {
		x.groups[s][t] = e.linkInto(x.groups[s][t], scope(s))
	}
	e.protected = x.hasGhostEntry(e)
	x.getQueue(e).push(e)
}

func (x *index) remove(e *entry) {
	x.getShard(e.id).Delete(string(e.id[:]))
	x.shrink()
}

// unlink removes e, which go-cache has deleted, from the rest of the index.
func (x *index) unlink(e *entry) {
	x.getQueue(e).remove(e)
	for s, t := range e.tags {
		if head := e.unlinkFrom(x.groups[s][t], scope(s)); head != nil {
			x.groups[s][t] = head
		} else {
			delete(x.groups[s], t)
		}
	}
	last := len(x.all) - 1
	x.all[e.position], x.all[last].position = x.all[last], e.position
	x.all[last] = nil
	x.all = x.all[:last]

	e.mu.Lock()
	e.body = nil
	if e.replication != nil && e.replication.queued {
		x.replicationQueue.cancel(e)
	}
	e.mu.Unlock()
}

// shrink reallocates the maps when they are mostly empty, since a map never releases
// memory.
func (x *index) shrink() {
	if x.peak < 256 || len(x.all) > x.peak/4 {
		return
	}
	x.peak, x.all = len(x.all), slices.Clone(x.all)
	// Items omits expired entries, which would then never reach OnEvicted.
	var items [shardCount]map[string]cache.Item
	for i := range items {
		items[i] = map[string]cache.Item{}
	}
	wall := readWall(x.clock)
	for _, e := range x.all {
		items[e.id.shardIndex()][string(e.id[:])] = cache.Item{Object: e, Expiration: wall.epoch + int64(e.deadline)}
	}
	for i := range items {
		x.shards[i].Store(x.newShard(items[i]))
	}
	for s, group := range x.groups {
		x.groups[s] = maps.Collect(maps.All(group))
	}
}

// removeGroup removes a group's entries that were requested before m, and reports whether
// there were any.
func (x *index) removeGroup(s scope, t tag, m logicalTime) (removed bool) {
	e := x.groups[s][t]
	if e == nil {
		return false
	}
	for last, done := e.links[s].prev, false; !done; {
		next := e.links[s].next
		done = e == last
		removed = x.removeBefore(e, m) || removed
		e = next
	}
	return removed
}

// removeBefore removes e, which may be nil, if it was requested before m.
func (x *index) removeBefore(e *entry, m logicalTime) bool {
	if e == nil || !e.getTimestamps().requestTime.before(m) {
		return false
	}
	x.remove(e)
	return true
}

// inQueue is the index of the eviction queue's link, which follows those of the scopes.
const inQueue = localScopes

// link is an entry's node in a circular list. The lists are intrusive, so insertion and
// removal need no allocation and no search.
type link struct{ prev, next *entry }

// linkInto puts e last in the ring that starts at head, and returns the new head.
func (e *entry) linkInto(head *entry, ring scope) *entry {
	if head == nil {
		e.links[ring] = link{e, e}
		return e
	}
	last := head.links[ring].prev
	e.links[ring] = link{last, head}
	last.links[ring].next, head.links[ring].prev = e, e
	return head
}

// unlinkFrom takes e out of the ring that starts at head, and returns the new head.
func (e *entry) unlinkFrom(head *entry, ring scope) *entry {
	l := e.links[ring]
	e.links[ring] = link{}
	if l.next == e {
		return nil
	}
	l.prev.links[ring].next, l.next.links[ring].prev = l.next, l.prev
	if head == e {
		return l.next
	}
	return head
}

// queue is a first-in, first-out list of entries, and their cost.
type queue struct {
	head  *entry
	bytes int64
}

func (list *queue) push(e *entry) {
	list.head = e.linkInto(list.head, inQueue)
	list.bytes += e.cost
}

func (list *queue) remove(e *entry) {
	list.head = e.unlinkFrom(list.head, inQueue)
	list.bytes -= e.cost
}

// Eviction follows S3-FIFO. A new entry is in the probation queue, and is promoted to the
// protected queue if it is used again. Probation is evicted first, down to a tenth of
// max_bytes, so a scan of one-off URLs does not evict popular entries. A key that is
// evicted from probation leaves a ghost entry, and is protected at once if it is stored
// again.
const (
	probationDivisor = 10
	bytesPerGhost    = 256
	maxGhosts        = 1 << 20
)

func (x *index) getQueue(e *entry) *queue {
	if e.protected {
		return &x.protected
	}
	return &x.probation
}

// evict removes denials and entries until the store is within max_bytes. keep, which may
// be nil, is evicted last.
func (x *index) evict(keep *entry) {
	x.denylist.trim(x.maxBytes.Load())
	for x.getUsedBytes() > x.maxBytes.Load() {
		e := x.selectVictim(keep)
		if e == nil {
			// Only keep and the denials remain, and denials take precedence.
			if keep != nil {
				x.remove(keep)
			}
			return
		}
		if !x.promoteEntry(e) {
			x.addGhostEntry(e)
			x.remove(e)
		}
	}
}

// selectVictim returns the next entry to evict, or nil if only keep remains.
func (x *index) selectVictim(keep *entry) *entry {
	onProbation, old := x.probation.getOldest(keep), x.protected.getOldest(keep)
	if onProbation != nil && (old == nil || x.probation.bytes > x.maxBytes.Load()/probationDivisor) {
		return onProbation
	}
	return old
}

// getOldest returns the oldest entry other than except, or nil.
func (list *queue) getOldest(except *entry) *entry {
	e := list.head
	if e != nil && e == except {
		e = e.links[inQueue].next
	}
	if e == except {
		return nil
	}
	return e
}

// promoteEntry decrements e.uses and moves e to the end of the protected queue. It reports
// false if e.uses is 0.
func (x *index) promoteEntry(e *entry) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.uses == 0 {
		return false
	}
	e.uses--
	x.getQueue(e).remove(e)
	e.protected = true
	x.protected.push(e)
	return true
}

func (x *index) addGhostEntry(e *entry) {
	if e.protected {
		return
	}
	if x.ghosts == nil {
		x.ghosts = make([]uint32, min(x.maxBytes.Load()/bytesPerGhost+1, maxGhosts))
	}
	position, ghost := x.getGhost(e)
	*position = ghost
}

func (x *index) hasGhostEntry(e *entry) bool {
	if x.ghosts == nil {
		return false
	}
	position, ghost := x.getGhost(e)
	return *position == ghost
}

func (x *index) getGhost(e *entry) (position *uint32, ghost uint32) {
	h := maphash.String(x.seed, e.key)
	return &x.ghosts[h%uint64(len(x.ghosts))], uint32(h>>32) | 1
}

// An entry's TTL in go-cache exceeds its lifetime by a margin, so that frequent
// renewals need the index's lock and go-cache's write lock only once per margin.
const (
	ttlMarginDivisor = 16
	maxTTLMargin     = time.Second
	// maxTTL keeps go-cache's expiration, in Unix nanoseconds, within an int64.
	maxTTL = 100 * 365 * 24 * time.Hour
)

// Calls that store an entry also delete the expired ones. One sweep scans whole
// shards until it has seen sweepBatch entries. The interval to the next grows
// with that count, which bounds the fraction of time that the index is locked.
const (
	sweepBatch            = 256
	minSweepInterval      = 20 * time.Millisecond
	sweepIntervalPerEntry = 20 * time.Microsecond
)

func (d *timestamps) getLifetime() time.Duration { return min(getTTL(d.maxAge, d.limit), maxTTL) }

// getLatestDeadline returns the end of the lifetime plus the margin.
func (d *timestamps) getLatestDeadline() clock.Time {
	return d.generatedAt.Add(d.getLifetime() + min(d.getLifetime()/ttlMarginDivisor, maxTTLMargin))
}

// matchesDeadline reports whether a TTL that ends at deadline covers the
// lifetime, and exceeds it by no more than the margin.
func (d *timestamps) matchesDeadline(deadline clock.Time) bool {
	return d.generatedAt.Add(d.getLifetime()) <= deadline && deadline <= d.getLatestDeadline()
}

// setItem stores e in go-cache until e.deadline. go-cache never expires an item
// whose TTL is not positive.
func (x *index) setItem(e *entry) {
	x.getShard(e.id).Set(string(e.id[:]), e, max(e.deadline.Sub(x.clock.Now()), time.Nanosecond))
}

// expireShard deletes the expired entries of shard i and the expired denials. It
// returns the number of entries scanned.
func (x *index) expireShard(i int) int {
	x.denylist.expire(x.clock.Now())
	shard := x.shards[i].Load()
	count := shard.ItemCount()
	shard.DeleteExpired()
	x.shrink()
	return count
}

// removeExpired runs a sweep, if one is due and the index's lock is free.
func (s *Store) removeExpired(now clock.Time) {
	x := &s.index
	if int64(now) < s.nextSweep.Load() || !x.mu.TryLock() {
		return
	}
	defer x.mu.Unlock()
	scanned := 0
	for i := 0; i < shardCount && scanned < sweepBatch; i++ {
		scanned += x.expireShard(x.nextShard)
		x.nextShard = (x.nextShard + 1) % shardCount
	}
	s.nextSweep.Store(int64(now.Add(max(minSweepInterval, time.Duration(scanned)*sweepIntervalPerEntry))))
}
