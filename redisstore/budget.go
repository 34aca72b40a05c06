package redisstore

import (
	"context"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/fleet"
)

// nameOverhead is the memory that Redis needs for one name beside its value, including
// its entry in the index.
const nameOverhead = 400

var reserveSpaceScript = redis.NewScript(readLua("reserve_space"))

// entryWrite is an entry that Put sends to Redis.
type entryWrite struct {
	fleet.Entry
	// ifAbsent is the argument of put_entries.lua that applies if the key does not exist.
	ifAbsent []byte
}

// spaceBudget keeps the entries and tombstones of all replicas within MaxBytes, through
// an index of their sizes. It evicts nothing, so no stored tombstone is lost. A group's
// tombstone that does not fit is omitted only if the group is absent. Every group that is
// created later then starts at that tombstone's timestamp, which has the same effect.
type spaceBudget struct {
	conn         *connection
	omittedStamp atomic.Int64 // the highest timestamp of an omitted tombstone, as last read
	// unindexedBytes counts the entries written since the index became unreachable.
	unindexedBytes atomic.Int64
}

func isTombstone(e fleet.Entry) bool { return len(e.Value) == 0 && e.Stamp > 0 }

// splitUnits splits entries into the parts that are stored whole or not at all: one
// tombstone, or the values of one cache entry with the groups that precede them.
func splitUnits(entries []fleet.Entry) (units [][]fleet.Entry) {
	start := 0
	for i, e := range entries {
		if i+1 == len(entries) || isTombstone(e) || isTombstone(entries[i+1]) || len(e.Value) > 0 && len(entries[i+1].Value) == 0 {
			units, start = append(units, entries[start:i+1]), i+1
		}
	}
	return units
}

func computeSize(e fleet.Entry) int64 {
	if isTombstone(e) {
		return 0 // counted separately
	}
	return nameOverhead + int64(len(e.Value))*5/4 // an allocator rounds up by at most a quarter
}

func (b *spaceBudget) buildReservation(units [][]fleet.Entry, maxBytes int64) *command {
	cmd := &command{
		script: reserveSpaceScript, args: []any{maxBytes, nameOverhead},
		keys: []string{b.conn.buildKey("expiries:{fleet}"), b.conn.buildKey("sizes:{fleet}")},
	}
	for _, unit := range units {
		kind := "entry"
		if unit[0].IsGroup {
			kind = "tombstone"
		} else if isTombstone(unit[0]) {
			kind = "marker"
		}
		cmd.args = append(cmd.args, kind, unit[0].Stamp, len(unit))
		for _, e := range unit {
			cmd.args = append(cmd.args, e.Name[:16], computeSize(e), e.TTL.Milliseconds()+1)
		}
	}
	return cmd
}

// reserveSpace returns the entries to write, and those to try again later. The others do not fit.
func (b *spaceBudget) reserveSpace(ctx context.Context, entries []fleet.Entry) (writes []entryWrite, failed []fleet.Entry) {
	c, units, maxBytes := b.conn, splitUnits(entries), b.conn.callbacks.MaxBytes()
	cmd := b.buildReservation(units, maxBytes)
	var reply []int64
	if c.runInBackground(ctx, cmd) == nil {
		reply, _ = cmd.reply.Int64Slice()
	}
	isIndexed := len(reply) == 2+len(units)
	if isIndexed {
		b.omittedStamp.Store(reply[0])
		b.unindexedBytes.Store(0)
	}
	if !isIndexed && !c.router.findShard(cmd.keys[0]).isUnreachable() {
		return nil, entries
	}
	for i, unit := range units {
		isReserved := isIndexed && reply[2+i] == 1 || !isIndexed && b.reserveUnindexed(unit, maxBytes)
		switch {
		case isReserved:
			for _, e := range unit {
				ifAbsent := []byte("=")
				if len(e.Value) == 0 && (e.Stamp == 0 || e.IsGroup) {
					ifAbsent = encodeEntry(fleet.Entry{Stamp: max(e.Stamp, b.omittedStamp.Load())})
				}
				writes = append(writes, entryWrite{e, ifAbsent})
			}
		case unit[0].IsGroup: // the key may exist without being in the index
			writes = append(writes, entryWrite{Entry: unit[0]})
		case !isIndexed || reply[1] == 1:
			failed = append(failed, unit...)
		default:
			c.runCallback(c.callbacks.Full)
		}
	}
	return writes, failed
}

// reserveUnindexed lets the other shards of a Cluster work while that of the index is
// down, up to this replica's fraction of maxBytes.
func (b *spaceBudget) reserveUnindexed(unit []fleet.Entry, maxBytes int64) bool {
	var size int64
	for _, e := range unit {
		size += computeSize(e)
	}
	return size == 0 || b.unindexedBytes.Add(size) <= maxBytes/int64(b.conn.ReplicaCount())
}
