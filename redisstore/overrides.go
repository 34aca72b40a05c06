package redisstore

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// overridesTTL is how long the hash of overrides outlives the last replica.
	overridesTTL = 7 * 24 * time.Hour
	// expiredRetention is how long an expired value is kept, so that a replica
	// that was disconnected cannot restore the value that it replaced.
	expiredRetention = time.Hour
	// probePolls is the number of polls from one probe of a healthy server to the next.
	probePolls = 5
)

var overridesScript = redis.NewScript(readLua("overrides"))

// versionedValue is one version of an override.
type versionedValue struct {
	version   int64
	expiresAt int64 // Unix milliseconds; zero is never
	value     string
}

// encode writes the version unsigned and with a fixed width, so that the script
// can compare it as text. Lua's numbers have too few bits for it.
func (v versionedValue) encode() string {
	return fmt.Sprintf("1 %020d %d %s", uint64(v.version)^1<<63, v.expiresAt, v.value)
}

func decodeVersionedValue(text string) (versionedValue, bool) {
	fields := strings.SplitN(text, " ", 4)
	if len(fields) != 4 || fields[0] != "1" {
		return versionedValue{}, false
	}
	version, versionErr := strconv.ParseUint(fields[1], 10, 64)
	expiresAt, expiryErr := strconv.ParseInt(fields[2], 10, 64)
	return versionedValue{int64(version ^ 1<<63), expiresAt, fields[3]}, versionErr == nil && expiryErr == nil
}

func (v versionedValue) isExpiredAt(t time.Time) bool {
	return v.expiresAt != 0 && v.expiresAt <= t.UnixMilli()
}

// overrideStore synchronizes overrides with one Redis hash. Each replica keeps
// every value that it has seen, so any of them can restore what Redis loses.
type overrideStore struct {
	conn       *connection
	key        string
	wake       chan struct{}
	loaded     chan struct{} // closed once every stored value has been passed to the callbacks
	loadedOnce sync.Once

	mu     sync.Mutex
	values map[string]versionedValue
	unsent map[string]bool
}

func newOverrideStore(c *connection) *overrideStore {
	return &overrideStore{
		conn: c, key: c.buildKey("overrides:{fleet}"),
		wake: make(chan struct{}, 1), loaded: make(chan struct{}),
		values: make(map[string]versionedValue), unsent: make(map[string]bool),
	}
}

// Share queues a value for writing, unless the same or a higher version of name is known.
func (o *overrideStore) Share(name string, value []byte, version int64, expiresAt time.Time) {
	v := versionedValue{version: version, value: string(value)}
	if !expiresAt.IsZero() {
		v.expiresAt = expiresAt.UnixMilli()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if old, ok := o.values[name]; !ok || old.version < version {
		o.values[name], o.unsent[name] = v, true
		signalWorker(o.wake)
	}
}

// waitUntilLoaded returns nil once the overrides have been read for the first time.
func (o *overrideStore) waitUntilLoaded(ctx context.Context, deadline time.Time) error {
	select {
	case <-o.loaded:
		return nil
	default:
	}
	if o.conn.router.findShard(o.key).down.Load() {
		return errDown
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	select {
	case <-o.loaded:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (o *overrideStore) pollOverrides() {
	for i, open := 1, true; open; i, open = i+1, o.conn.sleep(pollInterval, o.wake) {
		o.syncOverrides(o.conn.ctx, i%probePolls == 0)
	}
}

// listUnsent returns the values that Redis has not confirmed, as pairs of name and encoded value.
func (o *overrideStore) listUnsent() (pairs []any) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name := range o.unsent {
		pairs = append(pairs, name, o.values[name].encode())
	}
	return pairs
}

// syncOverrides writes the unsent values, reads the whole hash and sends a heartbeat. It
// does so even during an outage, so that replicas count each other through a server that
// is too slow for limits. A failure needs no handling: the queue has recorded it, and
// the values stay unsent.
func (o *overrideStore) syncOverrides(ctx context.Context, needsProbe bool) {
	now, s := time.Now(), o.conn.router.findShard(o.key)
	args := append([]any{overridesTTL.Milliseconds(), now.Add(-expiredRetention).UnixMilli()}, o.listUnsent()...)
	cmd := newCommand(overridesScript, o.key, args...)
	var heartbeat *command
	err := s.polls.enqueue(o.key, func(b *batch) {
		heartbeat = o.conn.buildHeartbeat() // under the queue's lock, so that none follows the removal
		b.commands = append(b.commands, cmd, heartbeat)
		if needsProbe && !s.down.Load() {
			b.commands = append(b.commands, buildProbe(o.key)...)
		}
	}).wait(ctx)
	if err != nil {
		return
	}
	o.conn.recordReplicaCount(heartbeat)
	reply, err := cmd.reply.StringSlice()
	if err != nil {
		return
	}
	stored := make(map[string]versionedValue)
	for ; len(reply) >= 2; reply = reply[2:] {
		if v, ok := decodeVersionedValue(reply[1]); ok {
			stored[reply[0]] = v
		}
	}
	for _, v := range o.mergeStored(stored, now) {
		o.conn.runCallback(func() { o.conn.callbacks.Shared([]byte(v.value), v.version) })
	}
	o.loadedOnce.Do(func() { close(o.loaded) })
}

// mergeStored marks the values that Redis lacks as unsent, and returns those that this replica lacked.
func (o *overrideStore) mergeStored(stored map[string]versionedValue, now time.Time) (updates []versionedValue) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, v := range stored {
		// An expired value matters only to a replica that has the value that it replaced.
		if old, known := o.values[name]; known && old.version < v.version || !known && !v.isExpiredAt(now) {
			o.values[name], updates = v, append(updates, v)
		}
	}
	clear(o.unsent)
	for name, v := range o.values {
		if v.isExpiredAt(now.Add(-expiredRetention)) {
			delete(o.values, name)
		} else if remote, ok := stored[name]; !ok || remote.version < v.version {
			o.unsent[name] = true
		}
	}
	return updates
}
