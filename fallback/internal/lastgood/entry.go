package lastgood

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
)

// logicalTime orders requests and invalidations by the clock, and by Store.sequence where
// their clock readings are equal.
type logicalTime struct {
	at       clock.Time
	sequence uint64
}

func (m logicalTime) before(n logicalTime) bool {
	return m.at < n.at || m.at == n.at && m.sequence < n.sequence
}

// timestamps decides whether an entry may be served, by the monotonic clock and the
// current max_age. go-cache's TTL, on the wall clock, decides when it is deleted.
type timestamps struct {
	requestTime logicalTime
	generatedAt clock.Time    // requestTime minus the initial age
	limit       time.Duration // the response's own maximum age, or zero
	maxAge      time.Duration // the policy's max_age when the entry was stored
}

// getAge returns the age at now, and whether a policy with maxAge may serve it.
func (d *timestamps) getAge(now clock.Time, maxAge time.Duration) (time.Duration, bool) {
	age := max(now.Sub(d.generatedAt), 0)
	return age, age <= getTTL(maxAge, d.limit)
}

// The sizes in bytes on a 64-bit heap, excluding strings and the body.
const (
	entryCost       = 704 // the entry, and its slots in go-cache and in the index
	fieldCost       = 48
	replicationCost = 256
)

// maxUses is how many eviction passes a popular entry survives without being used.
const maxUses = 3

// entry is the cached response for one key.
type entry struct {
	// These never change.
	key    string
	id     cacheID
	policy string
	vary   []string
	tags   [localScopes]tag

	// These are under the index's lock.
	protected bool
	position  int
	links     [localScopes + 1]link

	// The rest is under mu. cost and deadline are changed only under both locks.
	mu       sync.Mutex
	cost     int64
	deadline clock.Time // when its TTL in go-cache ends
	timestamps
	uses            uint8
	status          int
	header, trailer adapter.Fields
	body            *body             // nil once the entry is removed
	replication     *replicationState // nil unless the entry is replicated
}

// getBodyRef returns a reference to e.body, for a recording to compare itself with.
func (e *entry) getBodyRef() bodyRef {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.body.newRef()
}

// setResponse stores r's response with body b in e, and reports whether it differs
// from the previous one. e.mu is held.
func (e *entry) setResponse(r *Recording, b *body) (changed bool) {
	changed = e.body != b || e.status != r.status || e.limit != r.timestamps.limit
	if !slices.Equal(e.header, r.Header) {
		e.header, changed = cloneFields(r.Header, e.header), true
	}
	if !slices.Equal(e.trailer, r.Trailer) {
		e.trailer, changed = cloneFields(r.Trailer, e.trailer), true
	}
	if e.body != nil {
		e.recordUse()
	}
	e.body, e.status, e.timestamps = b, r.status, r.timestamps
	return changed
}

// cloneFields returns a deep clone of fields, because a substring would retain
// the whole of its source. It reuses the fields of previous that are unchanged.
func cloneFields(fields, previous adapter.Fields) adapter.Fields {
	clone := make(adapter.Fields, len(fields))
	for i, f := range fields {
		if i < len(previous) && previous[i] == f {
			clone[i] = previous[i]
		} else {
			clone[i] = adapter.Field{Name: strings.Clone(f.Name), Value: strings.Clone(f.Value)}
		}
	}
	return clone
}

func (e *entry) recordUse() { e.uses = min(e.uses+1, maxUses) }

// lookupResult is a response that was read from an entry. The zero value is a miss.
type lookupResult struct {
	response    adapter.Fallback
	requestTime logicalTime
	age         time.Duration
	ok          bool
	entry       *entry // nil for a response from the remote store
}

// readEntry sets best to e's response if that is within maxAge and more recent than best.
// The reader shares the fields and the body, which are immutable.
func (e *entry) readEntry(best *lookupResult, now clock.Time, maxAge time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	age, ok := e.getAge(now, maxAge)
	if !ok || e.body == nil || best.ok && !best.requestTime.before(e.requestTime) {
		return
	}
	e.recordUse()
	best.ok, best.requestTime, best.age, best.entry = true, e.requestTime, age, e
	best.response = adapter.Fallback{Status: e.status, Header: e.header, Trailer: e.trailer, Body: slices.Clip(e.body.data)}
}

// getTimestamps returns the entry's timestamps.
func (e *entry) getTimestamps() timestamps {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.timestamps
}

func (s *Store) storeRecording(r *Recording) {
	overhead := r.getOverhead()
	b := r.finishBody(s.index.maxBytes.Load() - overhead)
	if b == nil {
		return
	}
	sortFields(r.Header)
	sortFields(r.Trailer)
	cost := overhead + int64(cap(b.data))
	switch {
	case cost > s.index.maxBytes.Load():
		s.removeSuperseded(&r.keyBuilder, r.question, r.visibility)
	case r.entry == nil || !s.updateEntry(r.entry, r, b, cost):
		s.insertEntry(r, b, cost)
	}
	if r.visibility == visibilityPrivate && r.question.Shared {
		s.sequence.Add(1) // A shared response that follows is the more recent.
	}
	s.removeExpired(r.timestamps.requestTime.at)
}

// sortFields orders fields by name. Adapters read them from maps, whose random
// order would make an unchanged response differ from the previous one.
func sortFields(fields adapter.Fields) {
	if len(fields) > 1 {
		slices.SortStableFunc(fields, func(a, b adapter.Field) int { return strings.Compare(a.Name, b.Name) })
	}
}

// getOverhead returns the cost of r's entry beside its body. It is rounded up, so
// that a header one digit longer seldom needs the index's lock.
func (r *Recording) getOverhead() int64 {
	n := entryCost + len(r.key) + getFieldsCost(r.Header) + getFieldsCost(r.Trailer)
	for _, name := range r.vary {
		n += fieldCost + len(name)
	}
	if r.isReplicated() {
		n += replicationCost
	}
	return int64(n+63) &^ 63
}

func getFieldsCost(fields adapter.Fields) int {
	n := len(fields) * fieldCost
	for i := range fields {
		n += len(fields[i].Name) + len(fields[i].Value)
	}
	return n
}

func (r *Recording) isReplicated() bool {
	return r.store.index.replicationQueue != nil && r.visibility == visibilityShared && r.question.Shared
}

// updateEntry stores r's response in e if that changes neither its cost nor its TTL, and
// reports false if the caller must use insertEntry. It does not check the log: an
// invalidation since r's request would have removed any entry that r may replace.
func (s *Store) updateEntry(e *entry, r *Recording, b *body, cost int64) bool {
	e.mu.Lock()
	ok := e.body != nil && e.cost == cost && r.timestamps.matchesDeadline(e.deadline)
	if ok && !r.timestamps.requestTime.before(e.requestTime) {
		s.setAndReplicate(e, r, b)
	}
	e.mu.Unlock()
	return ok
}

// insertEntry stores r's response in a new entry, or in one whose cost or TTL changes.
func (s *Store) insertEntry(r *Recording, b *body, cost int64) {
	x := &s.index
	var created *entry
	if r.entry == nil {
		created = s.newEntry(r) // Computes the digests outside the lock.
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	e := x.get(r.key)
	if e == nil {
		if e = created; e == nil {
			e = s.newEntry(r)
		}
		if !x.invalidationLog.isCertainlyValid(e.policy, e.tags, r.timestamps.requestTime) || !x.adoptVary(e.tags[byVariantGroup], e.vary, r.timestamps.requestTime) {
			return
		}
		x.add(e)
	}
	e.mu.Lock()
	if e.body == nil || !r.timestamps.requestTime.before(e.requestTime) {
		x.getQueue(e).bytes += cost - e.cost
		e.cost = cost
		s.setAndReplicate(e, r, b)
		e.deadline = e.getLatestDeadline()
		x.setItem(e)
	}
	e.mu.Unlock()
	x.evict(e)
}

func (s *Store) newEntry(r *Recording) *entry {
	e := &entry{
		key:    string(r.key),
		policy: r.question.Policy,
		tags:   getTags(r.getGroupNames(r.question)),
		id:     s.index.hashKey(r.key),
	}
	if r.visibility == visibilityPrivate {
		e.tags[byOwner] = getTag(r.getOwnerName(r.question))
	}
	for _, name := range r.vary {
		e.vary = append(e.vary, strings.Clone(name))
	}
	return e
}

// getTags leaves the owner 0, which puts all shared entries in one group that is never
// invalidated.
func getTags(groups [scopes]fleet.Name) (tags [localScopes]tag) {
	for s := range groups {
		tags[s] = getTag(groups[s])
	}
	return tags
}

// setAndReplicate stores r's response in e, and queues e for replication. e.mu is held.
func (s *Store) setAndReplicate(e *entry, r *Recording, b *body) {
	changed := e.setResponse(r, b)
	if !r.isReplicated() {
		return
	}
	if e.replication == nil {
		e.replication, changed = newReplicationState(r), true
	}
	s.index.replicationQueue.enqueueEntry(e, changed)
}
