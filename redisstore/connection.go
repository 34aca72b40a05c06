package redisstore

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/fleet"
)

const (
	// keyVersion is the version of key names and counter values. It is part of
	// every name, so two versions never read each other's keys.
	keyVersion = "v1"
	// minBackgroundTimeout bounds a round trip that no request waits for.
	minBackgroundTimeout = time.Second
	// closeTimeout is how long Close waits for goroutines to return from the
	// client, and the minimum time that it allows for unsent overrides.
	closeTimeout = 150 * time.Millisecond
	// pollInterval is the time between reads of overrides and invalidations.
	// Unlike a subscription, polling loses nothing when a TCP connection breaks.
	pollInterval = 200 * time.Millisecond
)

var (
	errClosed  = errors.New("redisstore: connection is closed")
	errDown    = errors.New("redisstore: Redis is down")
	errTimeout = errors.New("redisstore: timed out waiting for Redis")
	errNoReply = fmt.Errorf("redisstore: %w from Redis", fleet.ErrNoReply)
	errReply   = errors.New("redisstore: unexpected reply from Redis")
)

// connection is one Guard's use of Redis. It implements [fleet.Connection], and owns
// the goroutines and the health state.
type connection struct {
	*rateLimiter
	*overrideStore
	*heartbeat
	budget    spaceBudget
	router    *router
	owner     *ownerCheck // nil with an explicit Prefix
	callbacks fleet.Callbacks
	keyRoot   string          // PREFIX:v1
	ctx       context.Context // cancelled by Close
	cancel    context.CancelFunc

	timeout       atomic.Int64
	outageCount   atomic.Int32 // outages in progress, one for each shard that is down and one for a failed ownerCheck
	recoveryCount atomic.Uint32
	longestTTL    atomic.Int64 // of the cache entries and counters written

	callbackMu  sync.Mutex // serializes callbacks
	goroutineMu sync.Mutex // orders goroutines.Go before goroutines.Wait
	goroutines  sync.WaitGroup
}

func newConnection(s *Store, callbacks fleet.Callbacks) *connection {
	c := &connection{callbacks: callbacks, keyRoot: s.prefix + ":" + keyVersion}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.SetTimeout(callbacks.Timeout)
	c.router, c.rateLimiter, c.overrideStore = newRouter(c, s.client), newRateLimiter(c, s.client), newOverrideStore(c)
	c.heartbeat, c.budget.conn = newHeartbeat(c), c
	if !s.hasExplicitPrefix {
		c.owner = newOwnerCheck(c)
	}
	c.startGoroutine(c.pollOverrides)
	c.startGoroutine((&invalidationReader{conn: c, readAt: time.Now()}).pollStream)
	return c
}

// buildKey returns PREFIX:v1:name.
func (c *connection) buildKey(name string) string { return c.keyRoot + ":" + name }

// formatHashTag returns kind:{hash}, with hash in hexadecimal. A Cluster chooses a
// key's slot by the part in braces, so a suffix does not change the shard.
func formatHashTag(kind string, hash []byte) string {
	var buf [96]byte
	b := append(append(buf[:0], kind...), ":{"...)
	return string(append(hex.AppendEncode(b, hash), '}'))
}

// SetTimeout sets the timeout of batches that are created from now on.
func (c *connection) SetTimeout(timeout time.Duration) { c.timeout.Store(int64(timeout)) }

func (c *connection) requestTimeout() time.Duration { return time.Duration(c.timeout.Load()) }

func (c *connection) backgroundTimeout() time.Duration {
	return max(minBackgroundTimeout, c.requestTimeout())
}

// Up reports whether no outage is in progress.
func (c *connection) Up() bool { return c.outageCount.Load() == 0 }

// beginOutage reports err, unless another outage is in progress.
func (c *connection) beginOutage(err error) {
	c.runCallback(func() {
		if c.outageCount.Add(1) == 1 {
			c.callbacks.Health(false, err)
		}
	})
}

// endOutage reports a recovery, unless another outage is in progress.
func (c *connection) endOutage() {
	c.recoveryCount.Add(1)
	c.runCallback(func() {
		if c.outageCount.Add(-1) == 0 {
			c.callbacks.Health(true, nil)
		}
	})
}

// runInBackground runs a command that no request waits for.
func (c *connection) runInBackground(ctx context.Context, cmd *command) error {
	return c.router.findShard(cmd.keys[0]).background.enqueueScripts(cmd).wait(ctx)
}

// runCallback calls callback, unless the connection is closed.
func (c *connection) runCallback(callback func()) {
	c.callbackMu.Lock()
	defer c.callbackMu.Unlock()
	if c.ctx.Err() == nil {
		callback()
	}
}

// startGoroutine runs fn in a goroutine that Close waits for, unless the connection is closed.
func (c *connection) startGoroutine(fn func()) {
	c.goroutineMu.Lock()
	defer c.goroutineMu.Unlock()
	if c.ctx.Err() == nil {
		c.goroutines.Go(fn)
	}
}

// sleep waits for delay or for a signal on wake, and reports whether the connection is still open.
func (c *connection) sleep(delay time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(delay):
	case <-wake:
	case <-c.ctx.Done():
	}
	return c.ctx.Err() == nil
}

// signalWorker wakes the goroutine that waits on wake, now or when it next waits.
func signalWorker(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Close sends unsent overrides and removes the heartbeat, with a short timeout, and stops
// the goroutines. One that is reading from a frozen server cannot be interrupted:
// it exits when the read returns, and runs no callback.
func (c *connection) Close() {
	ctx, cancel := context.WithTimeout(c.ctx, min(max(c.requestTimeout(), closeTimeout), minBackgroundTimeout))
	defer cancel()
	if !c.isClosing.Swap(true) && !c.router.findShard(c.overrideStore.key).isUnreachable() {
		c.syncOverrides(ctx, false)
	}
	c.runCallback(func() { // holds callbackMu, so no callback is running
		c.goroutineMu.Lock()
		defer c.goroutineMu.Unlock()
		c.cancel()
	})
	c.router.closeShards()
	exited := make(chan struct{})
	go func() {
		c.goroutines.Wait()
		close(exited)
	}()
	select {
	case <-exited:
	case <-time.After(closeTimeout):
	}
}
