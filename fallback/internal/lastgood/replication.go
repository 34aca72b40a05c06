package lastgood

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
)

const (
	// changeInterval is the minimum time between two writes of an entry, and refreshInterval
	// of an unchanged one. Both are capped at a quarter of its TTL.
	changeInterval  = time.Second
	refreshInterval = 5 * time.Second
	// tombstoneInterval is the minimum time between two batches of invalidations. Repeated
	// invalidations of a group within it are written once.
	tombstoneInterval = 250 * time.Millisecond
	// sendInterval is the delay before each flush, and retryInterval the delay after a flush
	// in which every write failed.
	sendInterval  = 25 * time.Millisecond
	retryInterval = 500 * time.Millisecond
	// closeTimeout bounds the final flush.
	closeTimeout = 250 * time.Millisecond
	// maxTombstones bounds the queued invalidations. Those that removed a local entry, and so
	// probably have a remote one to remove, may use twice that capacity.
	maxTombstones = 1 << 14
)

// tombstone is an invalidation that has not been replicated yet.
type tombstone struct {
	scope scope
	at    clock.Time
}

// replicationQueue holds pending writes to the remote store. It points to entries, so the
// latest response is sent and max_bytes bounds its memory. It has a goroutine only during
// a flush.
type replicationQueue struct {
	remote fleet.Remote
	clock  clock.Clock
	origin uint64
	ctx    context.Context
	stop   context.CancelFunc

	overflowed atomic.Bool // an invalidation was dropped
	onOverflow func()

	// sending is full during a flush. Waiting for a mutex instead would stop the
	// clock of testing/synctest, and with it the end of closeTimeout.
	sending        chan struct{}
	nextTombstones clock.Time // under sending

	mu         sync.Mutex
	entries    map[*entry]clock.Time // when each is due
	tombstones map[fleet.Name]tombstone
	events     [2]map[eventKey]event // see enqueueEvent
	routeReads map[fleet.Name]*routeState
	timer      *time.Timer // nil unless a flush is planned or running
	closed     bool
}

func newReplicationQueue(r fleet.Remote, clk clock.Clock, origin uint64) *replicationQueue {
	o := &replicationQueue{remote: r, clock: clk, origin: origin, entries: map[*entry]clock.Time{}, tombstones: map[fleet.Name]tombstone{}}
	o.sending = make(chan struct{}, 1)
	o.ctx, o.stop = context.WithCancel(context.Background())
	return o
}

// enqueueEntry queues e if it changed or the remote entry needs a refresh. e.mu is held.
func (o *replicationQueue) enqueueEntry(e *entry, changed bool) {
	state := e.replication
	if state.queued || state.variesByCredential {
		return
	}
	if !changed && e.requestTime.at.Sub(state.sent) < min(refreshInterval, getTTL(e.maxAge, e.limit)/4) {
		return
	}
	state.queued = true
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		o.entries[e] = state.next
		o.scheduleFlushLocked(sendInterval)
	}
}

func (o *replicationQueue) cancel(e *entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.entries, e)
}

// enqueueTombstone queues an invalidation. hadEntry is true if it removed a local entry.
func (o *replicationQueue) enqueueTombstone(group fleet.Name, m tombstone, hadEntry bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	capacity := maxTombstones
	if hadEntry {
		capacity *= 2
	}
	old, waiting := o.tombstones[group]
	if o.closed || waiting && old.at >= m.at {
		return
	}
	if !waiting && len(o.tombstones) >= capacity {
		o.overflowed.Store(true)
		return
	}
	o.tombstones[group] = m
	o.scheduleFlushLocked(sendInterval)
}

// hasTombstone reports whether a queued invalidation covers an entry in groups.
func (o *replicationQueue) hasTombstone(groups [scopes]fleet.Name, requestTime clock.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, group := range groups {
		if m, ok := o.tombstones[group]; ok && requestTime <= m.at {
			return true
		}
	}
	return false
}

// scheduleFlushLocked starts the timer unless a flush is scheduled or running.
func (o *replicationQueue) scheduleFlushLocked(delay time.Duration) {
	if o.timer == nil && !o.closed {
		o.timer = time.AfterFunc(delay, o.flush)
	}
}

func (o *replicationQueue) flush() {
	o.sending <- struct{}{}
	defer func() { <-o.sending }()
	if o.ctx.Err() != nil {
		return
	}
	delay := sendInterval
	if !o.send(o.ctx, false) {
		delay = retryInterval
	} else if o.overflowed.Swap(false) && o.onOverflow != nil {
		o.onOverflow()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.timer = nil
	if len(o.entries)+len(o.tombstones)+len(o.events[0])+len(o.events[1])+len(o.routeReads) > 0 {
		o.scheduleFlushLocked(delay)
	} else {
		// A map that a burst has grown is slow to range over, and never shrinks.
		o.entries, o.tombstones = map[*entry]clock.Time{}, map[fleet.Name]tombstone{}
		clear(o.events[:])
	}
}

func (o *replicationQueue) close() {
	o.mu.Lock()
	wasClosed := o.closed
	o.closed = true
	if o.timer != nil {
		o.timer.Stop()
	}
	o.mu.Unlock()
	if wasClosed {
		return
	}
	// A running flush shares the timeout, so that its entries are not lost.
	defer time.AfterFunc(closeTimeout, o.stop).Stop()
	o.sending <- struct{}{}
	defer func() { <-o.sending }()
	o.send(o.ctx, true)
	o.stop()
}

const (
	// A flush sends at most batchEntries entries, which with sendInterval bounds the load of a
	// scan on the remote store. One Put ends once it has batchBytes.
	batchEntries    = 200
	batchBytes      = 2 << 20
	batchTombstones = 1024
	// tombstoneTTL covers responses that are still in flight. The stored entries that a
	// tombstone covers have already extended its TTL to their own.
	tombstoneTTL = 2 * time.Minute
)

// send sends what is due, or on the last flush all that fits, invalidations first.
// It reports false if the remote seems to be down.
func (o *replicationQueue) send(ctx context.Context, last bool) bool {
	wall := readWall(o.clock)
	if last || wall.now >= o.nextTombstones {
		for batch := range slices.Chunk(o.getQueuedTombstones(), batchTombstones) {
			o.nextTombstones = wall.now.Add(tombstoneInterval)
			if !o.sendTombstones(ctx, batch, wall) {
				return false
			}
		}
		if !o.sendEvents(ctx, wall) {
			return false
		}
	}
	return o.sendEntries(ctx, o.getDueEntries(wall.now, last), wall) && (last || o.readRouteMarkers(ctx, wall.now))
}

type namedTombstone struct {
	group fleet.Name
	tombstone
}

// getQueuedTombstones leaves them in the queue, where Find sees them, until they are sent.
func (o *replicationQueue) getQueuedTombstones() []namedTombstone {
	o.mu.Lock()
	defer o.mu.Unlock()
	tombstones := make([]namedTombstone, 0, len(o.tombstones))
	for group, m := range o.tombstones {
		tombstones = append(tombstones, namedTombstone{group, m})
	}
	return tombstones
}

func (o *replicationQueue) sendTombstones(ctx context.Context, tombstones []namedTombstone, wall wallClock) bool {
	batch, items := make([]fleet.Entry, len(tombstones)), make([]invalidationItem, len(tombstones))
	for i, m := range tombstones {
		batch[i] = fleet.Entry{Name: m.group, Stamp: wall.toTimestamp(m.at), TTL: tombstoneTTL, IsGroup: true}
		items[i] = invalidationItem{m.scope, getTag(m.group), batch[i].Stamp}
	}
	failed, isReachable := o.put(ctx, batch)
	if o.remote.Announce(ctx, encodeInvalidations(o.origin, items)) != nil {
		return isReachable
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, m := range tombstones {
		if !failed[m.group] && o.tombstones[m.group] == m.tombstone {
			delete(o.tombstones, m.group)
		}
	}
	return isReachable
}

func (o *replicationQueue) getDueEntries(now clock.Time, all bool) []*entry {
	o.mu.Lock()
	defer o.mu.Unlock()
	var due []*entry
	for e, at := range o.entries {
		if len(due) == batchEntries {
			break
		}
		if all || at <= now {
			due = append(due, e)
		}
	}
	return due
}

func (o *replicationQueue) sendEntries(ctx context.Context, due []*entry, wall wallClock) bool {
	var batch []fleet.Entry
	var owners []*entry // of each entry in batch
	for size := 0; len(due) > 0 && size < batchBytes; due = due[1:] {
		o.cancel(due[0])
		batch = due[0].appendRemoteEntries(batch, wall)
		for len(owners) < len(batch) {
			size += len(batch[len(owners)].Value)
			owners = append(owners, due[0])
		}
	}
	if len(batch) == 0 {
		return true
	}
	failed, isReachable := o.put(ctx, batch)
	for i, e := range owners {
		if failed[batch[i].Name] {
			o.requeueEntry(e)
		}
	}
	return isReachable
}

func (o *replicationQueue) requeueEntry(e *entry) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.body != nil {
		o.enqueueEntry(e, true)
	}
}

// put returns the names that were not written, and whether any were.
func (o *replicationQueue) put(ctx context.Context, batch []fleet.Entry) (failed map[fleet.Name]bool, isReachable bool) {
	entries := o.remote.Put(ctx, batch)
	failed = make(map[fleet.Name]bool, len(entries))
	for _, e := range entries {
		failed[e.Name] = true
	}
	return failed, len(entries) < len(batch)
}

// eventKind is the type of an invalidation that concerns one caller or one
// route. The values are part of the message format.
type eventKind uint8

const (
	// ownerInvalidated removes a caller's private entries of a target.
	ownerInvalidated eventKind = iota
	// ownerDenied also denies that caller the shared entry, until ownerAllowed.
	ownerDenied
	ownerAllowed
	// serviceWritten is a caller's write to an RPC service.
	serviceWritten
	// privateRoute ends the sharing of a route's entries.
	privateRoute
)

// batchEvents keeps a message within about 20 KiB.
const batchEvents = 768

type eventKey struct {
	kind eventKind
	name fleet.Name
}

type event struct {
	at clock.Time
	// ttl is how long an ownerDenied lasts. For serviceWritten and privateRoute it
	// is the TTL of a marker for replicas that start later, or 0 for no marker.
	ttl  time.Duration
	hint uint16 // of an ownerDenied
}

type queuedEvent struct {
	eventKey
	event
}

// enqueueEvent queues e for the other replicas. A priority event may use twice
// the capacity. Any client can cause a 401, so only a dropped write counts as an
// overflow, which purges every replica.
func (o *replicationQueue) enqueueEvent(key eventKey, e event, priority bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	capacity := maxTombstones
	if priority {
		capacity *= 2
	}
	// Rejections and writes are counted apart, so that neither displaces the other.
	queue := &o.events[0]
	if key.kind >= serviceWritten {
		queue = &o.events[1]
	}
	old, waiting := (*queue)[key]
	switch {
	case o.closed, waiting && old.at >= e.at:
	case waiting, len(*queue) < capacity, key.kind == privateRoute:
		if *queue == nil {
			*queue = map[eventKey]event{}
		}
		(*queue)[key] = e
		o.scheduleFlushLocked(sendInterval)
	case key.kind == serviceWritten:
		o.overflowed.Store(true)
	}
}

// sendEvents sends the queued events, oldest first, and reports false if the
// remote seems to be down. What was not sent stays queued.
func (o *replicationQueue) sendEvents(ctx context.Context, wall wallClock) bool {
	var waiting []queuedEvent
	o.mu.Lock()
	for _, queue := range o.events {
		for key, e := range queue {
			waiting = append(waiting, queuedEvent{key, e})
		}
	}
	o.mu.Unlock()
	// At equal times a denial follows an ownerAllowed, and so prevails.
	slices.SortFunc(waiting, func(a, b queuedEvent) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(b.kind, a.kind)) })
	for batch := range slices.Chunk(waiting, batchEvents) {
		o.nextTombstones = wall.now.Add(tombstoneInterval)
		if !o.sendEventBatch(ctx, batch, wall) {
			return false
		}
	}
	return true
}

func (o *replicationQueue) sendEventBatch(ctx context.Context, batch []queuedEvent, wall wallClock) bool {
	var markers []fleet.Entry
	items := make([]eventItem, len(batch))
	for i, e := range batch {
		items[i] = eventItem{e.kind, getTag(e.name), wall.toTimestamp(e.at), e.ttl, e.hint}
		if e.kind >= serviceWritten && e.ttl > 0 {
			markers = append(markers, fleet.Entry{Name: e.name, Stamp: items[i].timestamp, TTL: max(e.ttl, tombstoneTTL)})
		}
	}
	var failed map[fleet.Name]bool
	isReachable := true
	if len(markers) > 0 {
		failed, isReachable = o.put(ctx, markers)
	}
	if o.remote.Announce(ctx, encodeEvents(o.origin, items)) != nil {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range batch {
		for _, queue := range o.events {
			if !failed[e.name] && queue[e.eventKey] == e.event {
				delete(queue, e.eventKey)
			}
		}
	}
	return isReachable
}

func (o *replicationQueue) enqueueRouteRead(route *routeState) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.routeReads == nil {
		o.routeReads = map[fleet.Name]*routeState{}
	}
	o.routeReads[route.name] = route
	o.scheduleFlushLocked(sendInterval)
}

// readRouteMarkers makes each queued route private if the remote has its marker.
// It reports false, and leaves the rest queued, if a read fails.
func (o *replicationQueue) readRouteMarkers(ctx context.Context, now clock.Time) bool {
	const batchSize = 8
	o.mu.Lock()
	names := slices.Collect(maps.Keys(o.routeReads))
	o.mu.Unlock()
	for batch := range slices.Chunk(names, batchSize) {
		markers, err := o.remote.Get(ctx, batch)
		if err != nil {
			return false
		}
		o.mu.Lock()
		for _, name := range batch {
			if findEntry(markers, name) != nil {
				o.routeReads[name].makePrivate(now)
			}
			delete(o.routeReads, name)
		}
		o.mu.Unlock()
	}
	return true
}

// applyEvents applies another replica's events, and ignores unknown kinds.
func (s *Store) applyEvents(items []eventItem) {
	x, wall := &s.index, readWall(s.clock)
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, it := range items {
		r := s.newInvalidationAt(min(wall.toLocalTime(it.timestamp+1), wall.now)) // a timestamp covers its whole microsecond
		switch it.kind {
		case ownerDenied:
			x.denylist.add(denial{it.group, it.hint, r.when, it.ttl})
			fallthrough
		case ownerInvalidated:
			x.invalidateGroupLocked(byOwner, it.group, r)
		case ownerAllowed:
			x.denylist.allowCaller(it.group, r.when)
		case serviceWritten:
			x.invalidationLog.writes.add(it.group, r.when)
		case privateRoute:
			x.invalidationLog.routes.applyAnnouncement(it.group, wall.now)
		}
	}
	x.evict(nil)
}

// wallClock converts between clock.Time and timestamps in Unix microseconds. It is read
// for each use, so that it follows corrections of the system clock.
type wallClock struct {
	now   clock.Time
	epoch int64 // the Unix nanoseconds of clock.Time(0)
}

// maxTimestamp keeps a timestamp's nanoseconds well within an int64.
const maxTimestamp = 1<<53 - 1

func readWall(clk clock.Clock) wallClock {
	t := time.Now()
	now := t.Sub(clk.Wall(0))
	return wallClock{clock.Time(now), t.UnixNano() - int64(now)}
}

func (w wallClock) toTimestamp(t clock.Time) int64 { return max(w.epoch+int64(t), 0) / 1000 }

func (w wallClock) toLocalTime(timestamp int64) clock.Time {
	return clock.Time(timestamp*1000 - w.epoch)
}

// replicationState is the state of a replicated entry. It is under entry.mu.
type replicationState struct {
	groups        [scopes]fleet.Name
	head, variant fleet.Name
	route         *routeState
	// variesByCredential is true if a credential selects the variant. Such an entry belongs to
	// one caller, and is not replicated.
	variesByCredential bool
	queued             bool
	sent               clock.Time // the request time of the response that was last sent
	next               clock.Time // the earliest time for another write
}

func newReplicationState(r *Recording) *replicationState {
	state := &replicationState{groups: r.getGroupNames(r.question), route: r.store.getRoute(r.question), variesByCredential: variesBy(r.vary, classSensitive)}
	state.head, state.variant = r.getRemoteNames()
	return state
}

// appendRemoteEntries appends e's response, its Vary list and an empty tombstone for each
// group, unless e was removed or has expired. An empty tombstone changes no timestamp, but
// extends the stored one's TTL to that of the entries that it covers.
func (e *entry) appendRemoteEntries(batch []fleet.Entry, wall wallClock) []fleet.Entry {
	e.mu.Lock()
	defer e.mu.Unlock()
	state, span := e.replication, getTTL(e.maxAge, e.limit)
	state.queued, state.sent, state.next = false, e.requestTime.at, wall.now.Add(min(changeInterval, span/4))
	ttl := span - wall.now.Sub(e.generatedAt)
	if e.body == nil || ttl < time.Millisecond {
		return batch
	}
	for _, group := range state.groups {
		batch = append(batch, fleet.Entry{Name: group, TTL: ttl})
	}
	c := remoteEntry{requestTime: wall.toTimestamp(e.requestTime.at), age: e.requestTime.at.Sub(e.generatedAt), limit: e.limit, vary: e.vary}
	c.needsPublic = e.requestTime.at < state.route.notBefore.get()
	if len(e.vary) > 0 {
		batch = append(batch, fleet.Entry{Name: state.head, Stamp: c.requestTime, Value: c.encode(state.head), TTL: ttl})
	}
	c.response.Status, c.response.Header, c.response.Trailer, c.response.Body = e.status, e.header, e.trailer, e.body.data
	return append(batch, fleet.Entry{Name: state.variant, Stamp: c.requestTime, Value: c.encode(state.variant), TTL: ttl})
}
