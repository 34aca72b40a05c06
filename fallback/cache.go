package fallback

import (
	"context"
	"encoding/binary"
	"io"
	"iter"
	"net/netip"
	"slices"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback/internal/lastgood"
	"github.com/seawall-go/seawall/internal/clientip"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/rules"
)

// Cache holds the last-good responses of one Guard, within store.max_bytes. It is
// safe for concurrent use. Programs do not use it directly.
type Cache struct {
	store *lastgood.Store
	clock clock.Clock
}

// NewCache returns an empty cache. cfg has its defaults filled in.
func NewCache(clk clock.Clock, cfg rules.Store) *Cache { return &Cache{lastgood.New(clk, cfg), clk} }

// Update changes the size limits, and keeps as many entries as fit.
func (c *Cache) Update(cfg rules.Store) { c.store.Update(cfg) }

// Replicate shares entries and invalidations through remote. Call it once, before any request.
// onOverflow runs if invalidations were dropped because too many were waiting.
func (c *Cache) Replicate(remote fleet.Remote, onOverflow func()) {
	c.store.SetRemote(remote)
	c.store.OnOverflow(onOverflow)
}

// ApplyInvalidations applies an invalidation message from another replica.
func (c *Cache) ApplyInvalidations(message []byte) { c.store.ApplyInvalidations(message) }

// Purge invalidates the entries of a policy, or of all if policyName is "", that were requested up to before.
func (c *Cache) Purge(policyName string, before time.Time) { c.store.Purge(policyName, before) }

// Stats returns the cache's size and counters.
func (c *Cache) Stats() lastgood.Stats { return c.store.Stats() }

// Close makes a last, brief attempt to replicate. The cache keeps working within this process.
func (c *Cache) Close() { c.store.Close() }

// Target is the part of a cache key that the engine knows without the adapter.
type Target struct {
	Request *adapter.Request
	// Reader is the call's handler. Without BuildCacheKey, it has no cache entries.
	Reader adapter.RequestReader
	// Direction separates the keys of servers, clients and functions.
	Direction uint8
	// Client is the address of an inbound client. EndpointID identifies an outbound adapter.
	Client     netip.Addr
	EndpointID uint64
	// PolicyName, Pattern and Rules describe the route. Rules is nil without last_good.
	PolicyName, Pattern string
	Rules               *rules.LastGood
}

func (t *Target) isRPC() bool {
	return t.Request.IsRPC || t.Request.Method == "" && t.Direction != lastgood.Do
}

// CacheRequest is one call's key in a [Cache]. The zero value has no entry. It can be
// reused after Reset.
type CacheRequest struct {
	cache       *Cache
	key         lastgood.Request
	reservation lastgood.Reservation
	isCacheable bool
	// isBodyDropped is true if the budget for buffers had no room for the request's body.
	isBodyDropped bool
}

// Prepare builds the key of a read that starts at now. needsContent is true if
// CloneContent may be called. It returns the time after any wait for the request's body.
func (c *Cache) Prepare(r *CacheRequest, target *Target, needsContent bool, now clock.Time) clock.Time {
	key := &r.key
	r.cache, key.NeedsHeader, key.BodyBuffer = c, needsContent, (*bodyBuffer)(r)
	isBuilt := r.buildKey(target)
	if len(key.Body) > 0 && target.Request.Method != "" {
		now = c.clock.Now()
	}
	if r.isCacheable = isBuilt && target.Rules != nil && int64(len(key.Body)) <= c.store.MaxBody(); !r.isCacheable {
		return now
	}
	key.Policy, key.Route, key.StartTime = target.PolicyName, target.Pattern, now
	key.Shared, key.Public, key.MaxAge = target.Rules.Shared, target.Rules.Public, target.Rules.MaxAge
	key.ResolveBy(target.Rules.By, target.Reader)
	if target.isRPC() {
		c.store.BeginRPC(key)
	}
	c.store.Begin(key)
	return now
}

func (r *CacheRequest) buildKey(target *Target) bool {
	key, request := &r.key, target.Request
	key.Direction, key.Host, key.Path, key.Query = target.Direction, request.Host, request.Path, request.Query
	if target.Direction == lastgood.Inbound {
		key.Peer = clientip.NewClient(target.Client, 128).Append(key.Peer) // the whole address
	} else {
		key.Peer = binary.BigEndian.AppendUint64(key.Peer, target.EndpointID)
	}
	builder, isBuilder := target.Reader.(adapter.CacheKeyBuilder)
	return isBuilder && builder.BuildCacheKey(&key.CacheKey)
}

// IsCacheable reports whether the request may have an entry.
func (r *CacheRequest) IsCacheable() bool { return r.isCacheable }

// CloneContent returns copies of the request's header and body.
func (r *CacheRequest) CloneContent() (Fields, []byte) {
	return slices.Clone(r.key.Header), slices.Clone(r.key.Body)
}

func (r *CacheRequest) find(ctx context.Context) (response adapter.Fallback, isFound bool) {
	if !r.isCacheable {
		return response, false
	}
	response, age, isFound := r.cache.store.Find(ctx, &r.key, r.cache.clock.Now())
	response.Age = age
	return response, isFound
}

// Invalidate applies the invalidation of a read. It returns true if the
// route's entries were shared until now, and no longer are.
func (r *CacheRequest) Invalidate(invalidation adapter.Invalidation) (hasBecomePrivate bool) {
	switch {
	case !r.isCacheable:
	case invalidation == adapter.Gone:
		r.cache.store.InvalidateGone(&r.key)
	case invalidation == adapter.Forbidden, invalidation == adapter.Redirected:
		hasBecomePrivate = invalidation == adapter.Forbidden && r.cache.store.RequireCredentials(&r.key)
		r.cache.store.DenyCaller(&r.key)
	}
	return hasBecomePrivate
}

// InvalidateWrite applies [adapter.Written]. allRules yields the last_good of every
// policy, since the reads that the write affects may identify their caller by any of them.
func (c *Cache) InvalidateWrite(target *Target, allRules iter.Seq[*rules.LastGood]) {
	request := target.Request
	c.store.InvalidateURL(target.Direction, request.Host, request.Path, request.Query, c.clock.Now())
	if target.isRPC() && c.store.MayHaveServiceEntries(request.Path) {
		r := new(CacheRequest)
		r.key.BodyBuffer = noBody{}
		r.buildKey(target)
		c.store.InvalidateService(&r.key, allRules, target.Reader)
	}
}

// ReleaseBuffers returns the request's body to the budget for buffers.
func (r *CacheRequest) ReleaseBuffers() { r.cache.store.Release(&r.reservation) }

// Reset empties r, and drops its references to the request.
func (r *CacheRequest) Reset() {
	r.key.Reset()
	r.isCacheable, r.isBodyDropped = false, false
}

// bodyBuffer implements [adapter.BodyBuffer].
type bodyBuffer CacheRequest

func (b *bodyBuffer) Read(r io.Reader, size int64) (rest io.Reader, isComplete bool) {
	b.key.Body, rest, isComplete = b.cache.store.ReadBody(r, size, b.reserveBytes)
	return rest, isComplete
}

func (b *bodyBuffer) Reserve(size int) bool {
	if int64(size) > b.cache.store.MaxBody() && !b.key.NeedsHeader { // only a fallback function could use it
		return false
	}
	return size <= lastgood.SmallBuffer || b.reserveBytes(size)
}

func (b *bodyBuffer) reserveBytes(size int) bool {
	b.isBodyDropped = b.isBodyDropped || !b.cache.store.Reserve(&b.reservation, size)
	return !b.isBodyDropped
}

// noBody is the [adapter.BodyBuffer] of a key of which only the caller is needed.
type noBody struct{}

func (noBody) Read(io.Reader, int64) (io.Reader, bool) { return nil, false }

func (noBody) Reserve(int) bool { return false }
