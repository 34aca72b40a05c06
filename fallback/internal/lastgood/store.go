// Package lastgood caches the most recent successful response to each request, to be
// served when the call fails or is rejected.
//
// An entry's key is its target, its visibility (private or shared) and the
// request's values of the headers that the response varies by. Keys are exact
// bytes, or SHA-256 where those would be long. Weak hashes only choose shards,
// and select entries to invalidate.
//
// Renewing an entry takes that entry's lock alone. Adding, resizing and removing
// go through the index, which holds the one byte budget. Locks are taken in the
// order index, entry, queue.
//
// With a [fleet.Remote], shared entries are also replicated. Nothing remote is
// deleted. Each entry depends on three tombstones, one for each scope that an invalidation
// can have, and is served only while it is newer than all three. Replicas
// compare wall-clock times, so the order of a read and an invalidation on different
// replicas is as exact as their clocks.
//
// Invalidations that concern one caller or one route are events: a 401, 403 or
// 404, an RPC write, and a route that has become private. They are announced to
// the running replicas. The last two also leave a marker in the remote store.
package lastgood

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/rules"
)

// Store holds the last-good entries of one process, within a budget of bytes. It
// is safe for concurrent use.
type Store struct {
	clock   clock.Clock
	origin  uint64 // distinguishes this replica's messages from those of others
	maxBody atomic.Int64
	// sequence orders requests and invalidations that have equal clock readings.
	sequence    atomic.Uint64
	nextSweep   atomic.Int64
	keyBuilders sync.Pool
	index       index

	// Buffers in flight have two budgets, each half of max_bytes, so that slow
	// uploads cannot stop responses from being recorded.
	callBuffers     byteBudget
	responseBuffers leaseTable

	hits, misses atomic.Uint64
}

// New returns an empty store. cfg has its defaults filled in.
func New(clk clock.Clock, cfg rules.Store) *Store {
	s := &Store{clock: clk, origin: rand.Uint64()}
	s.keyBuilders.New = func() any { return new(keyBuilder) }
	s.sequence.Store(1)
	s.index.start(clk)
	s.Update(cfg)
	return s
}

// Update changes the bounds, and keeps as many entries as max_bytes allows.
func (s *Store) Update(cfg rules.Store) {
	x := &s.index
	x.mu.Lock()
	defer x.mu.Unlock()
	maxBytes := int64(cfg.MaxBytes)
	if x.maxBytes.Swap(maxBytes) != maxBytes {
		x.ghosts = nil
	}
	s.callBuffers.limit.Store(maxBytes / 2)
	s.responseBuffers.limit.Store(maxBytes / 2)
	// The last bound keeps a doubled buffer's size within an int.
	s.maxBody.Store(min(int64(cfg.MaxBody), maxBytes, math.MaxInt/4))
	x.evict(nil)
}

// SetRemote shares entries and invalidations through r. Call it once, before any other
// use of s but [Store.ApplyInvalidations], and call [Store.Close] in the end.
func (s *Store) SetRemote(r fleet.Remote) {
	s.index.replicationQueue = newReplicationQueue(r, s.clock, s.origin)
}

// OnOverflow sets the function that is called, off the request path, after an invalidation
// was dropped because the queue was full. The remote store may then hold invalid entries.
// Call it once, directly after [Store.SetRemote].
func (s *Store) OnOverflow(lost func()) { s.index.replicationQueue.onOverflow = lost }

// Close flushes the replication queue for at most closeTimeout, and stops replication.
// Call it before closing the remote store. s keeps working within this process.
func (s *Store) Close() {
	if o := s.index.replicationQueue; o != nil {
		o.close()
	}
}

// Begin records that req's call starts now. It matters only if the clock is too coarse to
// order the call and an invalidation. Without it, the call counts as having begun at
// [Store.Record].
func (s *Store) Begin(req *Request) { req.sequence = s.sequence.Load() }

func (s *Store) getRequestTime(req *Request) logicalTime {
	if req.sequence != 0 {
		return logicalTime{req.StartTime, req.sequence}
	}
	return logicalTime{req.StartTime, s.sequence.Load()}
}

// nextLogicalTime returns a time that follows all requests begun so far at that time.
func (s *Store) nextLogicalTime(at clock.Time) logicalTime { return logicalTime{at, s.sequence.Add(1)} }

// getKeyBuilder returns a builder for one request. The caller puts it back in
// s.keyBuilders.
func (s *Store) getKeyBuilder() *keyBuilder {
	k := s.keyBuilders.Get().(*keyBuilder)
	k.classified = false
	return k
}

// Stats is the state of a store.
type Stats struct {
	Copies int
	// Bytes is the memory in use, overhead included.
	Bytes, MaxBytes int64
	// Hits and Misses count the results of Find.
	Hits, Misses uint64
}

// Stats reclaims the expired entries, and reports on the rest.
func (s *Store) Stats() Stats {
	x := &s.index
	for i := range shardCount { // One shard at a time, to let requests in between.
		x.mu.Lock()
		x.expireShard(i)
		x.mu.Unlock()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return Stats{len(x.all), x.getUsedBytes(), x.maxBytes.Load(), s.hits.Load(), s.misses.Load()}
}

// MaxBody returns the length of the longest body that is cached.
func (s *Store) MaxBody() int64 { return s.maxBody.Load() }

// Find returns the response that req's caller may be served, and its age: the more recent
// of the private and the shared entry, or else the remote store's. The response is
// immutable. Serving an entry never extends its TTL.
func (s *Store) Find(ctx context.Context, req *Request, now clock.Time) (a adapter.Fallback, age time.Duration, ok bool) {
	k := s.getKeyBuilder()
	defer s.keyBuilders.Put(k)

	limits := s.getLimits(k, req)
	var best lookupResult
	if req.isIdentified(k, false) {
		s.findLocal(&best, k, req, visibilityPrivate, now)
		best.ok = best.ok && !best.requestTime.before(limits.lastWrite)
	}
	if (req.isKeyOnly() || s.isShared(req)) && !s.isDenied(k, req) {
		var shared lookupResult
		s.findLocal(&shared, k, req, visibilityShared, now)
		if limits.allowsShared(&shared) && (!best.ok || best.requestTime.before(shared.requestTime)) {
			best = shared
		}
		if !best.ok && req.Shared && s.index.replicationQueue != nil {
			best = s.findRemote(ctx, k, req, &limits, now)
			best.ok = limits.allowsShared(&best)
		}
	}
	if !best.ok {
		s.misses.Add(1)
		return adapter.Fallback{}, 0, false
	}
	s.hits.Add(1)
	return best.response, best.age, true
}

// findLocal sets best to the most recent of itself and req's local entries of that
// visibility.
func (s *Store) findLocal(best *lookupResult, k *keyBuilder, req *Request, visibility visibilityKind, now clock.Time) {
	k.buildBase(req, visibility)
	// Most entries vary by nothing but their encoding, and need neither digest nor lock.
	matches := [2]*entry{s.index.findVariant(k, req), s.index.findVariant(k, req, encodingHeader)}
	if matches == [2]*entry{} {
		variantGroup := k.getVariantGroup()
		s.index.mu.Lock()
		matches = s.index.findMatches(k, req, getTag(variantGroup))
		s.index.mu.Unlock()
	}
	for _, e := range matches {
		if e != nil {
			e.readEntry(best, now, req.MaxAge)
		}
	}
}

// findLimits holds the invalidations that are checked when an entry is read,
// because they leave the entry in place for other callers or other rules.
type findLimits struct {
	route     *routeState // nil unless the request is Shared and not Public
	writer    *fleet.Name // nil unless the request is an RPC
	lastWrite logicalTime
}

func (s *Store) getLimits(k *keyBuilder, req *Request) findLimits {
	limits := findLimits{lastWrite: logicalTime{at: math.MinInt64}}
	if req.Shared && !req.Public {
		limits.route = s.getRoute(req)
	}
	if req.isRPC {
		limits.writer = new(getWriterName(req, k.getWriterCredentials(req), 0))
		limits.lastWrite = s.index.invalidationLog.writes.getLastWrite(getTag(*limits.writer))
	}
	return limits
}

func (l *findLimits) allowsShared(f *lookupResult) bool {
	return f.ok && !f.requestTime.before(l.lastWrite) &&
		(l.route == nil || !l.route.private.Load() && f.requestTime.at >= l.route.notBefore.get())
}

func (s *Store) isDenied(k *keyBuilder, req *Request) bool {
	x := &s.index
	_, callers, ok := x.denylist.mayCover(k, req)
	if !ok {
		return false
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.denylist.byCaller[callers[0]] != nil || x.denylist.byCaller[callers[1]] != nil
}

// findRemote returns the remote store's entry. It does not store the entry locally, so
// that an invalidation whose message was lost still applies.
func (s *Store) findRemote(ctx context.Context, k *keyBuilder, req *Request, limits *findLimits, now clock.Time) lookupResult {
	k.buildBase(req, visibilityShared)
	groups := k.getGroupNames(req)
	head, _ := k.getRemoteNames()
	c, ok := s.readRemoteEntry(ctx, head, groups, limits)
	if ok && len(c.vary) > 0 {
		k.addVariation(req, c.vary)
		_, variant := k.getRemoteNames()
		c, ok = s.readRemoteEntry(ctx, variant, groups, limits)
	}
	if !ok || c.needsPublic && !req.Public {
		return lookupResult{}
	}
	wall := readWall(s.clock)
	requestTime := min(wall.toLocalTime(c.requestTime), wall.now)
	d := timestamps{requestTime: logicalTime{at: requestTime}, generatedAt: requestTime.Add(-c.age), limit: c.limit}
	age, ok := d.getAge(now, req.MaxAge)
	if !ok || s.isOutdated(req, groups, c.vary, d.requestTime) {
		return lookupResult{}
	}
	return lookupResult{c.response, d.requestTime, age, true, nil}
}

// readRemoteEntry reads a value and the tombstones of its groups. A missing tombstone may
// have recorded an invalidation, so it causes a miss. The markers that limits names exist
// only after an invalidation.
func (s *Store) readRemoteEntry(ctx context.Context, name fleet.Name, groups [scopes]fleet.Name, limits *findLimits) (c remoteEntry, ok bool) {
	names := append(groups[:], name)
	if limits.route != nil {
		names = append(names, limits.route.name)
	}
	if limits.writer != nil {
		names = append(names, *limits.writer)
	}
	entries, err := s.index.replicationQueue.remote.Get(ctx, names)
	value := findEntry(entries, name)
	if err != nil || value == nil {
		return c, false
	}
	if limits.route != nil && findEntry(entries, limits.route.name) != nil {
		limits.route.makePrivate(s.clock.Now())
	}
	c, ok = decodeEntry(name, value.Value)
	for _, group := range groups {
		tombstone := findEntry(entries, group)
		ok = ok && tombstone != nil && tombstone.Stamp < c.requestTime
	}
	if limits.writer != nil {
		write := findEntry(entries, *limits.writer)
		ok = ok && (write == nil || write.Stamp < c.requestTime)
	}
	return c, ok
}

func findEntry(entries []fleet.Entry, name fleet.Name) *fleet.Entry {
	if i := slices.IndexFunc(entries, func(e fleet.Entry) bool { return e.Name == name }); i >= 0 {
		return &entries[i]
	}
	return nil
}

// isOutdated reports whether this process has an invalidation or a Vary list that is later
// than requestTime, and that the remote store may not have received.
func (s *Store) isOutdated(req *Request, groups [scopes]fleet.Name, vary []string, requestTime logicalTime) bool {
	x, tags := &s.index, getTags(groups)
	x.mu.Lock()
	defer x.mu.Unlock()
	if e := x.groups[byVariantGroup][tags[byVariantGroup]]; e != nil && !isSameVary(e.vary, vary) && requestTime.before(e.getTimestamps().requestTime) {
		return true
	}
	return x.invalidationLog.isInvalidated(req.Policy, tags, requestTime) || x.replicationQueue.hasTombstone(groups, requestTime.at)
}
