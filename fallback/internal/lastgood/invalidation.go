package lastgood

import (
	"container/list"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
)

// invalidation removes the entries that were requested before a time.
type invalidation struct {
	when logicalTime
	// upTo is the cutoff for entries that are already stored. For a local invalidation it is
	// the maximum time: every response that has ended is invalid, even if its request read the
	// clock after the invalidation did.
	upTo logicalTime
}

func (s *Store) newLocalInvalidation(now clock.Time) invalidation {
	return invalidation{s.nextLogicalTime(now), logicalTime{at: math.MaxInt64}}
}

func (s *Store) newInvalidationAt(at clock.Time) invalidation {
	m := s.nextLogicalTime(at)
	return invalidation{m, m}
}

// invalidateGroupLocked applies r to a group, and reports whether it had an entry.
func (x *index) invalidateGroupLocked(s scope, t tag, r invalidation) bool {
	x.invalidationLog.add(t, r.when)
	return x.removeGroup(s, t, r.upTo)
}

// InvalidateGone removes every entry that req would have been given, after a 404 or 410.
func (s *Store) InvalidateGone(req *Request) {
	k := s.getKeyBuilder()
	defer s.keyBuilders.Put(k)
	r := s.newLocalInvalidation(s.clock.Now())
	if req.isIdentified(k, false) {
		owner := k.getOwnerName(req)
		hadEntry := s.removeOwned(req, getTag(owner), r)
		s.announce(eventKey{ownerInvalidated, owner}, event{at: r.when.at}, hadEntry)
	}
	// Also if shared is false, since enabling it later would restore the entry.
	s.removeShared(k, req, r)
}

// removeSuperseded removes the entries that a response of that visibility would have
// replaced if it had been stored.
func (s *Store) removeSuperseded(k *keyBuilder, req *Request, visibility visibilityKind) {
	isIdentified := req.isIdentified(k, false)
	if visibility == visibilityNone && !isIdentified {
		return
	}
	r := s.newInvalidationAt(req.StartTime)
	if isIdentified {
		k.buildBase(req, visibilityPrivate)
		variantGroup := k.getVariantGroup()
		s.invalidateLocal(byVariantGroup, getTag(variantGroup), r)
	}
	if visibility == visibilityShared {
		s.removeShared(k, req, r)
	}
}

// invalidateLocal removes a group in this process alone, and reports whether it held an entry.
func (s *Store) invalidateLocal(sc scope, t tag, r invalidation) bool {
	s.index.mu.Lock()
	defer s.index.mu.Unlock()
	return s.index.invalidateGroupLocked(sc, t, r)
}

// removeShared removes the local variant that matches req. It invalidates all remote
// variants, since their Vary list is unknown.
func (s *Store) removeShared(k *keyBuilder, req *Request, r invalidation) {
	k.buildBase(req, visibilityShared)
	x, variantGroup := &s.index, k.getVariantGroup()
	x.mu.Lock()
	x.invalidationLog.add(getTag(variantGroup), r.when)
	hadEntry := false
	for _, e := range x.findMatches(k, req, getTag(variantGroup)) {
		hadEntry = x.removeBefore(e, r.upTo) || hadEntry
	}
	x.mu.Unlock()
	if req.Shared && x.replicationQueue != nil {
		x.replicationQueue.enqueueTombstone(variantGroup, tombstone{byVariantGroup, r.when.at}, hadEntry)
	}
}

// DenyCaller removes the caller's own entries of req's target, after a 401 or 403.
// The shared entry stays for the others, but that caller is denied it until they
// succeed again. Both apply on every replica.
func (s *Store) DenyCaller(req *Request) {
	k := s.getKeyBuilder()
	defer s.keyBuilders.Put(k)
	x, r, owner := &s.index, s.newLocalInvalidation(s.clock.Now()), k.getOwnerName(req)
	hadEntry := s.removeOwned(req, getTag(owner), r)
	denied := event{at: r.when.at, ttl: max(denialTTL, req.MaxAge), hint: getHint(req)}
	if req.Shared || req.isKeyOnly() {
		x.mu.Lock()
		x.denylist.add(denial{getLocalOwner(getTag(owner), req), denied.hint, r.when, denied.ttl})
		x.evict(nil)
		x.mu.Unlock()
	}
	if s.isShared(req) {
		s.announce(eventKey{ownerDenied, owner}, denied, hadEntry)
	} else if req.isIdentified(k, false) {
		s.announce(eventKey{ownerInvalidated, owner}, event{at: r.when.at}, hadEntry)
	}
}

// removeOwned removes the entries in owner's group that req's adapter and
// connection stored, and reports whether there were any.
func (s *Store) removeOwned(req *Request, owner tag, r invalidation) (removed bool) {
	var buf [64]byte
	prefix := string(appendInstance(append(buf[:0], byte(visibilityPrivate)), req))
	x := &s.index
	x.mu.Lock()
	defer x.mu.Unlock()
	x.invalidationLog.add(owner, r.when)
	var owned []*entry
	for head, e := x.groups[byOwner][owner], x.groups[byOwner][owner]; e != nil; {
		if strings.HasPrefix(e.key, prefix) {
			owned = append(owned, e)
		}
		if e = e.links[byOwner].next; e == head {
			break
		}
	}
	for _, e := range owned {
		removed = x.removeBefore(e, r.upTo) || removed
	}
	return removed
}

// announce queues an event for the other replicas, if there are any.
func (s *Store) announce(key eventKey, e event, priority bool) {
	if o := s.index.replicationQueue; o != nil {
		o.enqueueEvent(key, e, priority)
	}
}

// removeDenial ends the denial of req's caller on every replica, since req has succeeded.
func (s *Store) removeDenial(k *keyBuilder, req *Request, requestTime logicalTime) {
	x := &s.index
	owner, callers, ok := x.denylist.mayCover(k, req)
	if !ok {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, caller := range callers {
		if x.denylist.allowCaller(caller, requestTime) {
			s.announce(eventKey{ownerAllowed, owner}, event{at: requestTime.at}, false)
		}
	}
}

// InvalidateURL removes a URL's entries, of any policy, caller and variant, after a write
// to it succeeded at now. With no query that is every entry of the path; with
// one, the entries of that query and those with none.
func (s *Store) InvalidateURL(direction uint8, host, path, query string, now clock.Time) {
	r := s.newLocalInvalidation(now)
	if query == "" {
		s.invalidateAndReplicate(byPath, getURLName(tagPath, direction, host, path, ""), r)
		return
	}
	s.invalidateAndReplicate(byQuery, getURLName(tagQuery, direction, host, path, query), r)
	s.invalidateAndReplicate(byQuery, getURLName(tagQuery, direction, host, path, ""), r)
}

func (s *Store) invalidateAndReplicate(sc scope, group fleet.Name, r invalidation) {
	hadEntry := s.invalidateLocal(sc, getTag(group), r)
	if replicationQueue := s.index.replicationQueue; replicationQueue != nil {
		replicationQueue.enqueueTombstone(group, tombstone{sc, r.when.at}, hadEntry)
	}
}

// Purge removes the entries of a policy, or of all if it is "", that were requested
// up to before, and ignores such entries in the remote store.
func (s *Store) Purge(policy string, before time.Time) {
	t := time.Now()
	now := clock.Time(t.Sub(s.clock.Wall(0)))
	m := s.nextLogicalTime(now.Add(min(before.Sub(t), 0)))

	x := &s.index
	x.mu.Lock()
	defer x.mu.Unlock()
	x.invalidationLog.purge(policy, m)
	for i := len(x.all) - 1; i >= 0; i-- {
		if e := x.all[i]; policy == "" || e.policy == policy {
			x.removeBefore(e, m)
		}
	}
}

// ApplyInvalidations applies another replica's message to the local entries. It ignores
// its own messages, and those that it cannot decode.
func (s *Store) ApplyInvalidations(message []byte) {
	if origin, events, ok := decodeEvents(message); ok && origin != s.origin {
		s.applyEvents(events)
		return
	}
	x := &s.index
	origin, items, ok := decodeInvalidations(message)
	if !ok || origin == s.origin {
		return
	}
	wall := readWall(s.clock)
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, it := range items {
		// A tombstone covers the whole of its microsecond.
		x.invalidateGroupLocked(it.scope, it.group, s.newInvalidationAt(min(wall.toLocalTime(it.timestamp+1), wall.now)))
	}
}

// generationSize is the size of each of the two maps in invalidationLog.groups.
const generationSize = 4096

// invalidationLog records recent invalidations, so that a response that was in flight
// during one does not restore the entry.
type invalidationLog struct {
	groups generations
	// latestEvicted is the time of the latest invalidation that was evicted from groups.
	latestEvicted logicalTime
	// purges holds the latest purge of each policy, and of all under "".
	purges map[string]logicalTime

	// These have their own locks, which are taken after the index's.
	routes routeTable
	writes writeLog
}

// generations is a bounded map from a group to the time of its last invalidation.
type generations struct{ recent, older map[tag]logicalTime }

// add records m for t. If recent has size keys, it first passes each of older to onEvict.
func (g *generations) add(t tag, m logicalTime, size int, onEvict func(tag, logicalTime)) {
	if len(g.recent) >= size {
		for evicted, at := range g.older {
			onEvict(evicted, at)
		}
		clear(g.older)
		g.recent, g.older = g.older, g.recent
	}
	if g.recent == nil {
		g.recent = map[tag]logicalTime{}
	}
	raiseTime(g.recent, t, m)
}

// getLatest returns the latest time that is recorded for t, or the minimum time.
func (g *generations) getLatest(t tag) logicalTime {
	latest := logicalTime{at: math.MinInt64}
	for _, times := range [...]map[tag]logicalTime{g.recent, g.older} {
		if m, ok := times[t]; ok {
			latest = maxTime(latest, m)
		}
	}
	return latest
}

func (h *invalidationLog) add(t tag, m logicalTime) {
	h.groups.add(t, m, generationSize, func(_ tag, at logicalTime) { h.latestEvicted = maxTime(h.latestEvicted, at) })
}

func (h *invalidationLog) purge(policy string, m logicalTime) {
	if h.purges == nil {
		h.purges = map[string]logicalTime{}
	}
	if len(h.purges) >= generationSize { // Rules may go through any number of names.
		var latest logicalTime
		for _, purged := range h.purges {
			latest = maxTime(latest, purged)
		}
		h.purges = map[string]logicalTime{"": latest}
	}
	raiseTime(h.purges, policy, m)
}

// isInvalidated reports whether the log has an invalidation of policy or tags after
// requestTime.
func (h *invalidationLog) isInvalidated(policy string, tags [localScopes]tag, requestTime logicalTime) bool {
	for _, t := range tags {
		if requestTime.before(h.groups.getLatest(t)) {
			return true
		}
	}
	return hasLaterTime(h.purges, policy, requestTime) || hasLaterTime(h.purges, "", requestTime)
}

// isCertainlyValid is the negation of isInvalidated, except that it also reports false if
// requestTime is older than the log.
func (h *invalidationLog) isCertainlyValid(policy string, tags [localScopes]tag, requestTime logicalTime) bool {
	return !requestTime.before(h.latestEvicted) && !h.isInvalidated(policy, tags, requestTime)
}

func raiseTime[K comparable](times map[K]logicalTime, key K, m logicalTime) {
	if !hasLaterTime(times, key, m) {
		times[key] = m
	}
}

func hasLaterTime[K comparable](times map[K]logicalTime, key K, requestTime logicalTime) bool {
	m, ok := times[key]
	return ok && requestTime.before(m)
}

func maxTime(a, b logicalTime) logicalTime {
	if a.before(b) {
		return b
	}
	return a
}

const (
	denialCost = 192
	// denialBudgetDivisor limits denials to an eighth of max_bytes, so that a spike of 401s
	// does not evict the popular entries. New entries never evict a denial.
	denialBudgetDivisor = 8
	// denialTTL is how long a denial lasts, or the policy's max_age if that is longer.
	denialTTL = time.Hour
	hintCount = 4096
)

// denial withholds the shared entry of a target from a caller that was rejected.
type denial struct {
	caller tag // the owner of that caller's private entries
	hint   uint16
	set    logicalTime
	getTTL time.Duration
}

// denylist is a bounded set of denials. Only its atomics may be read without index.mu.
type denylist struct {
	byCaller map[tag]*list.Element
	order    list.List // of denial, oldest first
	// count and hints let a healthy call see that there is no denial to remove without
	// hashing its caller, and callers without taking the lock.
	count          atomic.Int32
	hints, callers [hintCount]atomic.Int32
}

func (b *denylist) getUsedBytes() int64 { return int64(b.order.Len()) * denialCost }

// getHint is the same for all requests that one denial covers, on every replica.
func getHint(req *Request) uint16 {
	h := xxhash.Sum64String(req.Path) + 3*xxhash.Sum64String(req.Query)
	if req.isNamed() {
		h += 5*xxhash.Sum64String(req.Caller) + 7*xxhash.Sum64(req.by.encoded)
	}
	return uint16(h % hintCount)
}

// mayCover reports whether a denial might cover req. If so, it returns req's owner and
// the two tags that the denial could have: another replica's, and this one's. It needs no lock.
func (b *denylist) mayCover(k *keyBuilder, req *Request) (owner fleet.Name, callers [2]tag, ok bool) {
	if b.count.Load() == 0 || b.hints[getHint(req)].Load() == 0 {
		return owner, callers, false
	}
	owner = k.getOwnerName(req)
	callers = [2]tag{getTag(owner), getLocalOwner(getTag(owner), req)}
	return owner, callers, b.callers[callers[0]%hintCount].Load() > 0 || b.callers[callers[1]%hintCount].Load() > 0
}

func (b *denylist) add(n denial) {
	if el := b.byCaller[n.caller]; el != nil {
		n.set = maxTime(n.set, el.Value.(denial).set)
		b.remove(el)
	}
	if b.byCaller == nil { // as it is again after the last removal
		b.byCaller = map[tag]*list.Element{}
	}
	b.byCaller[n.caller] = b.order.PushBack(n)
	b.hints[n.hint].Add(1)
	b.callers[n.caller%hintCount].Add(1)
	b.count.Add(1)
}

func (b *denylist) remove(el *list.Element) {
	old := b.order.Remove(el).(denial)
	delete(b.byCaller, old.caller)
	b.hints[old.hint].Add(-1)
	b.callers[old.caller%hintCount].Add(-1)
	if b.count.Add(-1) == 0 {
		b.byCaller = nil
	}
}

// allowCaller removes caller's denial unless it is later than requestTime, the start of a
// successful request. It reports whether it removed one.
func (b *denylist) allowCaller(caller tag, requestTime logicalTime) bool {
	el := b.byCaller[caller]
	if el == nil || requestTime.before(el.Value.(denial).set) {
		return false
	}
	b.remove(el)
	return true
}

func (b *denylist) trim(maxBytes int64) {
	for b.getUsedBytes() > maxBytes/denialBudgetDivisor {
		b.remove(b.order.Front())
	}
}

func (b *denylist) expire(now clock.Time) {
	for el := b.order.Front(); el != nil; el = b.order.Front() {
		if oldest := el.Value.(denial); now.Sub(oldest.set.at) <= oldest.getTTL {
			return
		}
		b.remove(el)
	}
}
