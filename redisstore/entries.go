package redisstore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/fleet"
)

const (
	streamName = "removals:{fleet}"
	// streamMaxLength and streamTTL bound how far a replica can lag behind the invalidation stream.
	streamMaxLength = 4096
	streamTTL       = time.Hour
	streamPageSize  = 128
)

var (
	putEntriesScript         = redis.NewScript(readLua("put_entries"))
	getEntryScript           = redis.NewScript(readLua("get_entry"))
	appendInvalidationScript = redis.NewScript(readLua("append_invalidation"))
	readInvalidationsScript  = redis.NewScript(readLua("read_invalidations"))
	timeScript               = redis.NewScript(`return redis.call('time')`)
)

// buildEntryKey returns the key of a last-good cache entry or a tombstone.
func (c *connection) buildEntryKey(name fleet.Name) string {
	return c.buildKey(formatHashTag("copy", name[:]))
}

func encodeEntry(entry fleet.Entry) []byte {
	return append(fmt.Appendf(nil, "1 %016d ", entry.Stamp), entry.Value...)
}

func decodeEntry(name fleet.Name, text string) (fleet.Entry, bool) {
	fields := strings.SplitN(text, " ", 3)
	if len(fields) != 3 || fields[0] != "1" {
		return fleet.Entry{}, false
	}
	timestamp, err := strconv.ParseUint(fields[1], 10, 53)
	return fleet.Entry{Name: name, Stamp: int64(timestamp), Value: []byte(fields[2])}, err == nil
}

// Put writes to all shards concurrently, and returns the entries of the shards that failed.
func (c *connection) Put(ctx context.Context, entries []fleet.Entry) (failed []fleet.Entry) {
	writes, failed := c.budget.reserveSpace(ctx, entries)
	byShard := make(map[*shard][]entryWrite)
	for _, entry := range writes {
		s := c.router.findShard(c.buildEntryKey(entry.Name))
		byShard[s] = append(byShard[s], entry)
		c.recordTTL(entry.TTL)
	}
	batches := make(map[*shard]*batch)
	for s, shardEntries := range byShard {
		var commands []*command
		for chunk := range slices.Chunk(shardEntries, c.router.keysPerScript()) {
			cmd := &command{script: putEntriesScript}
			for _, entry := range chunk {
				cmd.keys = append(cmd.keys, c.buildEntryKey(entry.Name))
				cmd.args = append(cmd.args, encodeEntry(entry.Entry), entry.TTL.Milliseconds()+1, entry.ifAbsent)
			}
			commands = append(commands, cmd)
		}
		batches[s] = s.background.enqueueScripts(commands...)
	}
	for s, b := range batches {
		if b.wait(ctx) != nil {
			for _, write := range byShard[s] {
				failed = append(failed, write.Entry)
			}
		}
	}
	return failed
}

// Get fails if the shard of any name fails, because that name may be a tombstone.
// It returns no entry before the overrides are loaded, because one may be a purge.
func (c *connection) Get(ctx context.Context, names []fleet.Name) (found []fleet.Entry, err error) {
	deadline := time.Now().Add(c.requestTimeout())
	commands := make([]*command, len(names))
	indexesByShard := make(map[*shard][]int)
	for i, name := range names {
		commands[i] = newCommand(getEntryScript, c.buildEntryKey(name))
		s := c.router.findShard(commands[i].keys[0])
		indexesByShard[s] = append(indexesByShard[s], i)
	}
	var batches []*batch
	for s, indexes := range indexesByShard {
		batches = append(batches, s.reads.enqueueIfHealthy(commands[indexes[0]].keys[0], func(b *batch) {
			for _, i := range indexes {
				commands[i] = b.addRead(commands[i])
			}
		}))
	}
	for _, b := range batches {
		if err := b.wait(ctx); err != nil {
			return nil, err
		}
	}
	for i, cmd := range commands {
		text, _ := cmd.reply.Val().(string)
		if entry, ok := decodeEntry(names[i], text); ok {
			found = append(found, entry)
		}
	}
	if len(found) > 0 {
		if err := c.waitUntilLoaded(ctx, deadline); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// addRead returns b's command that reads the key of cmd, after adding cmd if there is none.
func (b *batch) addRead(cmd *command) *command {
	if existing := b.reads[cmd.keys[0]]; existing != nil {
		return existing
	}
	if b.reads == nil {
		b.reads = make(map[string]*command)
	}
	b.reads[cmd.keys[0]], b.commands = cmd, append(b.commands, cmd)
	return cmd
}

// Announce appends an invalidation message to the stream.
func (c *connection) Announce(ctx context.Context, message []byte) error {
	return c.runInBackground(ctx, newCommand(appendInvalidationScript, c.buildKey(streamName), streamMaxLength, streamTTL.Milliseconds(), message))
}

// invalidationReader is a replica's position in the invalidation stream. A
// replica that was disconnected continues from there.
type invalidationReader struct {
	conn   *connection
	readAt time.Time // when the last successful read started, or else when the connection was created
	nextID string    // the first unread ID; empty until findStartID succeeds
}

func (r *invalidationReader) pollStream() {
	for open := true; open; {
		if r.nextID == "" {
			r.nextID = r.findStartID()
		}
		open = r.nextID != "" && r.deliverPage() == streamPageSize || r.conn.sleep(pollInterval, nil)
	}
}

// findStartID converts readAt to a stream ID, which is a time on Redis's clock, or returns
// "" on failure. The result may be early: an old message does less harm than a missed one.
func (r *invalidationReader) findStartID() string {
	cmd := newCommand(timeScript, r.conn.buildKey(streamName))
	if r.conn.runInBackground(r.conn.ctx, cmd) != nil {
		return ""
	}
	now, err := cmd.reply.Int64Slice()
	if err != nil || len(now) != 2 {
		return ""
	}
	start := time.Unix(now[0], now[1]*1000).Add(-time.Since(r.readAt))
	return strconv.FormatInt(max(start.UnixMilli(), 0), 10) + "-0"
}

// deliverPage passes the next page of messages to the callbacks, and returns its length.
func (r *invalidationReader) deliverPage() int {
	c, startedAt := r.conn, time.Now()
	cmd := newCommand(readInvalidationsScript, c.buildKey(streamName), r.nextID, streamPageSize, streamMaxLength)
	if c.runInBackground(c.ctx, cmd) != nil {
		return 0
	}
	reply, err := cmd.reply.StringSlice()
	if err != nil || len(reply) < 2 {
		return 0
	}
	trimmed, messages := reply[1] != "", reply[2:]
	c.runCallback(func() {
		if now := time.Now(); trimmed {
			c.callbacks.Missed(now)
		} else if now.Sub(r.readAt) >= streamTTL { // the stream may have expired with unread messages
			c.callbacks.Missed(now.Add(-streamTTL))
		}
		for _, message := range messages {
			c.callbacks.Removed([]byte(message))
		}
	})
	r.nextID, r.readAt = reply[0], startedAt
	return len(messages)
}
