package redisstore

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/limit"
)

const (
	// maxCount keeps counts within the integers that Lua's floating point represents exactly.
	maxCount   = 1e15
	windowKind = "window"
)

var slidingScript, bucketScript = newCounterScript("sliding", 2, ""), newCounterScript("bucket", 4, "")

// counterScript is the script of one rate limit algorithm.
type counterScript struct {
	*redis.Script
	kind       string // part of its key names
	replyWidth int    // integers in its reply for each key
}

// newCounterScript concatenates prelude, lua/KIND.lua, which defines countRequests,
// and the loop over the keys of a batch.
func newCounterScript(kind string, replyWidth int, prelude string) *counterScript {
	return &counterScript{redis.NewScript(prelude + readLua(kind) + readLua("count_batch")), kind, replyWidth}
}

// batchKey is what the keys of one counterBatch have in common.
type batchKey struct {
	script  *counterScript
	spec    limit.Spec
	maxWait time.Duration
}

// counterBatch is the part of a batch that one script counts. Requests with the
// same key are merged into one increment.
type counterBatch struct {
	batchKey
	keyIndexes    map[keyHash]int
	keys          []string
	requestCounts []int64 // for each key

	commands []*command
	replies  []int64
}

// batchPosition is the position of one request in a counterBatch.
type batchPosition struct {
	counters     *counterBatch
	keyIndex     int
	earlierCount int64 // earlier requests with the same key
}

// reply returns the script's reply for the request's key.
func (p batchPosition) reply() []int64 {
	width := p.counters.script.replyWidth
	return p.counters.replies[p.keyIndex*width:][:width]
}

// incrementCounter adds r to the next batch for key's shard, and waits for the reply.
func (c *connection) incrementCounter(ctx context.Context, script *counterScript, key string, r limitRequest) (p batchPosition, err error) {
	err = c.router.findShard(key).counts.enqueueIfHealthy(key, func(b *batch) {
		p = b.addIncrement(batchKey{script, r.spec, r.maxWait}, r.hash, key, r.count)
	}).wait(ctx)
	return p, err
}

func (b *batch) addIncrement(group batchKey, hash keyHash, key string, count int64) batchPosition {
	counters := b.counters[group]
	if counters == nil {
		if b.counters == nil {
			b.counters = make(map[batchKey]*counterBatch)
		}
		counters = &counterBatch{batchKey: group, keyIndexes: make(map[keyHash]int)}
		b.counters[group] = counters
	}
	index, ok := counters.keyIndexes[hash]
	if !ok {
		index = len(counters.keys)
		counters.keyIndexes[hash] = index
		counters.keys, counters.requestCounts = append(counters.keys, key), append(counters.requestCounts, 0)
	}
	counters.requestCounts[index] += count
	return batchPosition{counters, index, counters.requestCounts[index] - 1}
}

// buildCommands returns the commands that count b, each with at most maxKeys keys.
func (b *counterBatch) buildCommands(maxKeys int) []*command {
	parameters := []any{
		min(b.spec.Rate.Count, maxCount), ceilMicroseconds(b.spec.Rate.Per),
		min(b.spec.Burst, maxCount), ceilMicroseconds(b.spec.Warmup), b.maxWait.Microseconds(),
	}
	for start := 0; start < len(b.keys); start += maxKeys {
		end := min(start+maxKeys, len(b.keys))
		args := append(make([]any, 0, end-start+len(parameters)), parameters...)
		for _, count := range b.requestCounts[start:end] {
			args = append(args, count)
		}
		b.commands = append(b.commands, &command{script: b.script.Script, keys: b.keys[start:end], args: args})
	}
	return b.commands
}

// parseReplies concatenates the replies to b.commands in b.replies.
func (b *counterBatch) parseReplies() error {
	b.replies = make([]int64, 0, len(b.keys)*b.script.replyWidth)
	for _, cmd := range b.commands {
		reply, err := cmd.reply.Int64Slice()
		if err != nil || len(reply) != len(cmd.keys)*b.script.replyWidth {
			return errReply
		}
		b.replies = append(b.replies, reply...)
	}
	return nil
}

// ceilMicroseconds rounds up, so that no period becomes zero.
func ceilMicroseconds(d time.Duration) int64 {
	return d.Microseconds() + min(int64(d%time.Microsecond), 1)
}
