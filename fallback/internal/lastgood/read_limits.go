package lastgood

import (
	"crypto/sha256"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/rules"
)

const (
	// maxRoutes bounds each map of a routeTable, since reloads may use any number of names.
	maxRoutes = 1 << 14
	// routeSyncInterval is the minimum time between two reads, or two writes, of
	// a route's marker in the remote store.
	routeSyncInterval = time.Minute
	// routeMarkerTTL is how long replicas that start later learn that a route is
	// private, counted from its last 401 or 403.
	routeMarkerTTL = 24 * time.Hour
)

type routeKey struct {
	policy, pattern string
	direction       uint8
}

// routeState records what limits the use of one route's shared entries.
type routeState struct {
	name fleet.Name // of the route's marker in the remote store
	// private is set once the route has rejected a request without credentials.
	private, reported atomic.Bool
	// notBefore is the earliest request time of a shared entry that may be served
	// without Request.Public. Older entries may be responses to credentials.
	notBefore           atomicTime
	nextRead, nextWrite atomicTime
}

func (r *routeState) makePrivate(now clock.Time) {
	if !r.private.Swap(true) {
		r.notBefore.raiseTime(now)
	}
}

type atomicTime struct{ atomic.Int64 }

func (t *atomicTime) get() clock.Time { return clock.Time(t.Load()) }

func (t *atomicTime) raiseTime(to clock.Time) {
	for old := t.Load(); old < int64(to) && !t.CompareAndSwap(old, int64(to)); {
		old = t.Load()
	}
}

// tryAdvance sets t to now + interval if t is not after now, and reports whether it did.
func (t *atomicTime) tryAdvance(now clock.Time, interval time.Duration) bool {
	old := t.Load()
	return old <= int64(now) && t.CompareAndSwap(old, int64(now.Add(interval)))
}

// routeTable holds the state of each route. It outlives reloads.
type routeTable struct {
	states atomic.Pointer[map[routeKey]*routeState] // copied on write, under mu

	mu        sync.Mutex
	announced map[tag]bool // routes that other replicas have made private
}

func (t *routeTable) getStates() map[routeKey]*routeState {
	if states := t.states.Load(); states != nil {
		return *states
	}
	return nil
}

// getRoute returns the state of req's route, creating it if needed.
func (s *Store) getRoute(req *Request) *routeState {
	t, key := &s.index.invalidationLog.routes, routeKey{req.Policy, req.Route, req.Direction}
	if route := t.getStates()[key]; route != nil {
		return route
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if route := t.getStates()[key]; route != nil {
		return route
	}
	route := &routeState{name: sha256.Sum256(appendText(appendText([]byte{tagRoute, req.Direction}, req.Policy), req.Route))}
	route.private.Store(t.announced[getTag(route.name)])
	route.notBefore.Store(math.MinInt64)
	states := map[routeKey]*routeState{key: route}
	for otherKey, other := range t.getStates() {
		// A reload may have changed the pattern, which is not part of an entry's key.
		if otherKey.policy == key.policy && otherKey.direction == key.direction {
			route.notBefore.raiseTime(other.notBefore.get())
		}
		states[otherKey] = other
	}
	if len(states) > maxRoutes {
		maps.DeleteFunc(states, func(_ routeKey, r *routeState) bool { return r != route && !r.private.Load() })
	}
	t.states.Store(&states)
	return route
}

// applyAnnouncement makes a route private because another replica has.
func (t *routeTable) applyAnnouncement(route tag, now clock.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.announced == nil || len(t.announced) >= maxRoutes { // the markers remain
		t.announced = map[tag]bool{}
	}
	t.announced[route] = true
	for _, state := range t.getStates() {
		if getTag(state.name) == route {
			state.makePrivate(now)
		}
	}
}

// isShared reports whether req may use shared entries at all.
func (s *Store) isShared(req *Request) bool {
	return req.Shared && (req.Public || !s.getRoute(req).private.Load())
}

// recordSharedEntry updates req's route before a shared entry is stored for req.
func (s *Store) recordSharedEntry(req *Request) {
	route := s.getRoute(req)
	if req.Public {
		route.notBefore.raiseTime(req.StartTime + 1)
	} else if o := s.index.replicationQueue; o != nil && route.nextRead.tryAdvance(req.StartTime, routeSyncInterval) {
		o.enqueueRouteRead(route) // this replica may have started after the announcement
	}
}

// RequireCredentials records that req received 401 or 403. If req has no
// credentials, the route depends on something that is not recognised as one, so
// it stops using shared entries unless Public is set. RequireCredentials returns
// true the first time that this overrides a route's Shared.
func (s *Store) RequireCredentials(req *Request) bool {
	k := s.getKeyBuilder()
	defer s.keyBuilders.Put(k)
	if req.hasCredentials(k) {
		return false
	}
	route, now := s.getRoute(req), s.clock.Now()
	route.makePrivate(now)
	if !req.Shared || req.Public {
		return false
	}
	if o := s.index.replicationQueue; o != nil && route.nextWrite.tryAdvance(now, routeSyncInterval) {
		o.enqueueEvent(eventKey{privateRoute, route.name}, event{at: now, ttl: max(routeMarkerTTL, req.MaxAge)}, true)
		s.removeShared(k, req, s.newLocalInvalidation(now)) // for replicas that read version 1 messages only
	}
	return !route.reported.Swap(true)
}

const (
	// writeGeneration is the size of each of a writeLog's two maps.
	writeGeneration = 1 << 14
	// maxCredentialSubsets is the most credentials whose subsets are all invalidated.
	maxCredentialSubsets = 4
)

// writeLog holds the time of each caller's last write to each RPC service. An
// RPC write does not say which reads it affects, so that caller is served no
// entry of the service that was requested earlier.
type writeLog struct {
	// wasRead is set, by hash, for each service that this process may have an entry of.
	wasRead [1024]atomic.Bool

	mu      sync.Mutex
	writers generations
	// overflow is a Bloom filter of times for the writes evicted from writers. A
	// collision causes a miss, never an outdated hit.
	overflow []clock.Time
}

func (l *writeLog) add(writer tag, m logicalTime) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writers.add(writer, m, writeGeneration, l.addOverflow)
}

func (l *writeLog) addOverflow(writer tag, m logicalTime) {
	if l.overflow == nil {
		l.overflow = slices.Repeat([]clock.Time{math.MinInt64}, 1<<16)
	}
	for _, i := range getOverflowIndexes(writer) {
		l.overflow[i] = max(l.overflow[i], m.at)
	}
}

func getOverflowIndexes(writer tag) [2]uint16 { return [2]uint16{uint16(writer), uint16(writer >> 16)} }

// getLastWrite returns a time that is not before writer's last write.
func (l *writeLog) getLastWrite(writer tag) logicalTime {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.writers.getLatest(writer)
	if i := getOverflowIndexes(writer); l.overflow != nil {
		last = maxTime(last, logicalTime{min(l.overflow[i[0]], l.overflow[i[1]]), math.MaxUint64})
	}
	return last
}

// getService returns /package.Service/ for /package.Service/Method.
func getService(path string) string { return path[:strings.LastIndexByte(path, '/')+1] }

func (l *writeLog) getReadFlag(path string) *atomic.Bool {
	return &l.wasRead[xxhash.Sum64String(getService(path))%uint64(len(l.wasRead))]
}

// BeginRPC marks req as a read of the RPC method req.Path, to which
// [Store.InvalidateService] applies. Call it before the read is made.
func (s *Store) BeginRPC(req *Request) {
	req.isRPC = true
	if flag := s.index.invalidationLog.writes.getReadFlag(req.Path); !flag.Load() {
		flag.Store(true)
	}
}

// MayHaveServiceEntries reports whether any replica may have an entry of the
// service of the RPC method path, or a read of it in flight.
func (s *Store) MayHaveServiceEntries(path string) bool {
	return s.index.replicationQueue != nil || s.index.invalidationLog.writes.getReadFlag(path).Load()
}

// InvalidateService records a successful RPC write req. On every replica, its caller
// is no longer served the service's entries that were requested before now. The
// reads may be under any of configs, so the caller is resolved under each distinct By.
func (s *Store) InvalidateService(req *Request, configs iter.Seq[*rules.LastGood], source adapter.RequestReader) {
	var byLists [][]rules.Key
	var markerTTL time.Duration // only shared entries are visible to a replica that starts later
	for config := range configs {
		if !slices.ContainsFunc(byLists, func(by []rules.Key) bool { return slices.Equal(by, config.By) }) {
			byLists = append(byLists, config.By)
		}
		if config.Shared {
			markerTTL = max(markerTTL, config.MaxAge)
		}
	}
	k := s.getKeyBuilder()
	defer s.keyBuilders.Put(k)
	now := s.nextLogicalTime(s.clock.Now())
	for _, by := range byLists {
		req.ResolveBy(by, source)
		// A write may have more credentials than a read, such as a signature.
		credentials := k.getWriterCredentials(req)
		for omitted := range countSubsets(req, len(credentials)) {
			writer := getWriterName(req, credentials, omitted)
			s.index.invalidationLog.writes.add(getTag(writer), now)
			s.announce(eventKey{serviceWritten, writer}, event{at: now.at, ttl: markerTTL}, true)
		}
	}
}

// countSubsets returns how many bit masks of omitted credentials a write
// invalidates. The mask that omits all is included only if a certificate remains.
func countSubsets(req *Request, credentialCount int) int {
	switch {
	case credentialCount == 0, credentialCount > maxCredentialSubsets:
		return 1
	case len(req.Certificate) > 0:
		return 1 << credentialCount
	}
	return 1<<credentialCount - 1
}

// getWriterCredentials returns the fields that match a write to its caller's
// reads. Other metadata, such as an idempotency key, differs between the two.
func (k *keyBuilder) getWriterCredentials(req *Request) (credentials []fieldSpan) {
	if req.hasExplicitValue() {
		return nil
	}
	for _, p := range k.classifyHeaders(req).sortSpans() {
		if p.class == classCredential && p.end > p.start {
			credentials = append(credentials, p)
		}
	}
	return credentials
}

// getWriterName names req's caller within req's service. omitted is a bit mask of
// the credentials to leave out.
func getWriterName(req *Request, credentials []fieldSpan, omitted int) fleet.Name {
	var buf [maxExact]byte
	b := appendText(append(buf[:0], tagWriter, req.Direction), getService(req.Path))
	switch {
	case req.hasExplicitValue():
		return sha256.Sum256(appendExplicitIdentity(b, req))
	case len(credentials) == 0 && len(req.Certificate) == 0:
		return sha256.Sum256(appendAddress(append(b, 0), req))
	}
	b = appendBlob(b, req.Certificate)
	for i, p := range credentials {
		if f := p.getField(req.Header); omitted>>i&1 == 0 {
			b = appendText(appendText(b, f.Name), f.Value)
		}
	}
	return sha256.Sum256(b)
}
