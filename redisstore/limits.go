package redisstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/ulule/limiter/v3"
	ulule "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/internal/limit"
)

// resetResolution is the coarsest unit in which a script returns the time to reset.
const resetResolution = time.Millisecond

// rateLimiter decides requests under limits with "fleet: true".
type rateLimiter struct {
	conn        *connection
	windowStore limiter.Store
	// rejectionCache holds keys that are out of quota, so that rejected traffic
	// does not reach Redis. A collision replaces an entry, which costs one round trip.
	rejectionCache [1 << 15]atomic.Pointer[rejection]
}

func newRateLimiter(c *connection, client ulule.Client) *rateLimiter {
	wrapper := &windowClient{Client: client, conn: c, scripts: make(map[string]*counterScript)}
	// The only error that this returns is ScriptLoad's, and windowClient has none.
	store, _ := ulule.NewStoreWithOptions(wrapper, limiter.StoreOptions{Prefix: c.keyRoot})
	return &rateLimiter{conn: c, windowStore: store}
}

// limitRequest is count requests to be counted.
type limitRequest struct {
	count   int64
	hash    keyHash
	spec    limit.Spec
	maxWait time.Duration
}

// keyHash identifies one key of one limit.
type keyHash [16]byte

// hashKey puts the length of limitID first, so that no two pairs hash the same bytes.
func hashKey(limitID string, key []byte) keyHash {
	var buf [192]byte
	b := binary.AppendUvarint(buf[:0], uint64(len(limitID)))
	sum := sha256.Sum256(append(append(b, limitID...), key...))
	return keyHash(sum[:])
}

// rejection records that a key is out of quota until at least earliestReset, and
// at most latestReset. They differ by a round trip and the request's maxWait.
type rejection struct {
	limitRequest
	earliestReset, latestReset clock.Time
	// recoveryCount invalidates the entry after an outage, in which Redis may have lost its counters.
	recoveryCount uint32
	// predicted is set if an admitted request used the last of the quota. The next is still sent to Redis.
	predicted bool
}

func (l *rateLimiter) findCacheEntry(hash keyHash) *atomic.Pointer[rejection] {
	return &l.rejectionCache[binary.LittleEndian.Uint32(hash[:])%uint32(len(l.rejectionCache))]
}

// findRejection returns the cached rejection that is certain to apply to r, or nil.
func (l *rateLimiter) findRejection(r *limitRequest, now clock.Time) *rejection {
	cached := l.findCacheEntry(r.hash).Load()
	if cached == nil || now >= cached.earliestReset || cached.recoveryCount != l.conn.recoveryCount.Load() ||
		cached.hash != r.hash || cached.spec != r.spec || cached.maxWait < r.maxWait {
		return nil
	}
	return cached
}

func newLimitRequest(limitID string, key []byte, spec *limit.Spec, maxWait time.Duration, count int64) limitRequest {
	r := limitRequest{count: count, hash: hashKey(limitID, key), spec: *spec}
	if spec.Algorithm == limit.Bucket {
		r.maxWait = max(maxWait, 0)
	}
	return r
}

// Add queues an increment of count, and does not wait for its batch.
func (l *rateLimiter) Add(limitID string, key []byte, spec *limit.Spec, maxWait time.Duration, count int64) bool {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_, err := l.countRequest(ctx, newLimitRequest(limitID, key, spec, maxWait, count))
	return err == nil || errors.Is(err, fleet.ErrNoReply)
}

// Take counts one request in Redis, unless its key is cached as out of quota.
func (l *rateLimiter) Take(ctx context.Context, limitID string, key []byte, spec *limit.Spec, now clock.Time, maxWait time.Duration) (limit.Decision, error) {
	r := newLimitRequest(limitID, key, spec, maxWait, 1)
	if cached := l.findRejection(&r, now); cached != nil && !cached.predicted {
		return limit.Decision{Reset: cached.latestReset.Sub(now)}, nil
	}
	recoveryCount := l.conn.recoveryCount.Load()
	decision, err := l.countRequest(ctx, r)
	if err == nil && decision.Remaining == 0 && decision.Reset-r.maxWait > resetResolution {
		l.findCacheEntry(r.hash).Store(&rejection{
			limitRequest:  r,
			earliestReset: now.Add(decision.Reset - r.maxWait - resetResolution),
			latestReset:   l.conn.callbacks.Clock.Now().Add(decision.Reset),
			recoveryCount: recoveryCount,
			predicted:     decision.OK,
		})
	}
	return decision, err
}

// Delay returns how long key is cached as out of quota.
func (l *rateLimiter) Delay(limitID string, key []byte, spec *limit.Spec, now clock.Time) time.Duration {
	if cached := l.findRejection(&limitRequest{hash: hashKey(limitID, key), spec: *spec}, now); cached != nil {
		return cached.latestReset.Sub(now)
	}
	return 0
}

func (l *rateLimiter) countRequest(ctx context.Context, r limitRequest) (limit.Decision, error) {
	if r.spec.Algorithm == limit.Window {
		return l.countWindow(ctx, r)
	}
	script, decide := slidingScript, decideSliding
	if r.spec.Algorithm == limit.Bucket {
		script, decide = bucketScript, decideBucket
	}
	position, err := l.conn.incrementCounter(ctx, script, l.conn.buildKey(formatHashTag(script.kind, r.hash[:])), r)
	if err != nil {
		return limit.Decision{}, err
	}
	return decide(position), nil
}

func decideSliding(p batchPosition) limit.Decision {
	available, reset := p.reply()[0], time.Duration(p.reply()[1])*time.Microsecond
	return limit.Decision{OK: p.earlierCount < available, Remaining: max(available-p.earlierCount-1, 0), Reset: reset}
}

func decideBucket(p batchPosition) limit.Decision {
	reply := p.reply()
	granted, tokens, nextToken, interval := reply[0], reply[1], time.Duration(reply[2]), time.Duration(reply[3])
	// computeDelay returns the time that the bucket needs to refill from tokens to 1.
	computeDelay := func(tokens int64) time.Duration { return nextToken + time.Duration(max(-tokens, 0))*interval }
	if p.earlierCount >= granted {
		return limit.Decision{Reset: computeDelay(tokens - granted)}
	}
	tokens -= p.earlierCount
	decision := limit.Decision{OK: true, Remaining: max(tokens-1, 0), Reset: computeDelay(tokens - 1)}
	if tokens < 1 {
		decision.Wait = min(computeDelay(tokens), p.counters.maxWait)
	}
	return decision
}

// countWindow counts r in a fixed window, through ulule's store.
func (l *rateLimiter) countWindow(ctx context.Context, r limitRequest) (limit.Decision, error) {
	call := windowCalls.Get().(*windowCall)
	call.Context, call.request = ctx, r
	defer func() {
		call.Context = nil
		windowCalls.Put(call)
	}()
	// ulule's Remaining stops at zero, so the count is derived from a limit that cannot be reached.
	state, err := l.windowStore.Get(call, formatHashTag(windowKind, r.hash[:]), limiter.Rate{Period: r.spec.Rate.Per, Limit: math.MaxInt64})
	if err != nil {
		return limit.Decision{}, err
	}
	remaining := r.spec.Rate.Count - (state.Limit - state.Remaining)
	return limit.Decision{OK: remaining >= 0, Remaining: max(remaining, 0), Reset: call.ttl}, nil
}

// windowCall is the context that is passed through ulule's store. It carries the
// request to windowClient and the window's TTL back, which ulule would truncate to seconds.
type windowCall struct {
	context.Context
	request limitRequest
	ttl     time.Duration
	reply   redis.Cmd // reused, to avoid allocations; its value is a []any of count and TTL
}

var windowCalls = sync.Pool{New: func() any {
	call := new(windowCall)
	call.reply.SetVal(make([]any, 2))
	return call
}}

// windowClient is the Redis client of ulule's store. It adds each increment to a batch.
type windowClient struct {
	ulule.Client
	conn    *connection
	scripts map[string]*counterScript // by SHA; complete once the store is created
}

// ScriptLoad only records the script. A real client would fail while Redis is
// down, and would wait for every shard of a Cluster.
func (w *windowClient) ScriptLoad(_ context.Context, source string) *redis.StringCmd {
	script := newCounterScript(windowKind, 2, "local function increment(KEYS, ARGV)"+source+"end\n")
	if w.scripts[script.Hash()] == nil {
		w.scripts[script.Hash()] = script
	}
	return redis.NewStringResult(script.Hash(), nil)
}

// EvalSha replies as if the caller's increment had been sent alone.
func (w *windowClient) EvalSha(ctx context.Context, sha string, keys []string, _ ...any) *redis.Cmd {
	call := ctx.(*windowCall)
	p, err := w.conn.incrementCounter(call.Context, w.scripts[sha], keys[0], call.request)
	if err != nil {
		return redis.NewCmdResult(nil, err)
	}
	total, ttl, fields := p.reply()[0], p.reply()[1], call.reply.Val().([]any)
	call.ttl = time.Duration(ttl) * time.Millisecond
	fields[0], fields[1] = total-p.counters.requestCounts[p.keyIndex]+p.earlierCount+1, ttl
	return &call.reply
}
