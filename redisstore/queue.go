package redisstore

import (
	"context"
	"embed"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/fleet"
)

const (
	// maxWorkers bounds the goroutines, and so the TCP connections, that a frozen
	// server can block in one queue.
	maxWorkers = 4
	// outageThreshold is how long every batch of a queue must fail before its shard
	// is marked as down. One slow reply, a first dial or a pause of this process
	// fails only the requests that were waiting at the time.
	outageThreshold = 150 * time.Millisecond
	// workerIdleTimeout is the longest that an idle worker waits for a batch.
	// Reusing a worker avoids growing a new goroutine's stack.
	workerIdleTimeout = time.Second
)

//go:embed lua/*.lua
var luaFiles embed.FS

// readLua returns the source of lua/name.lua.
func readLua(name string) string {
	source, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return string(source)
}

// command is one run of a Lua script, on at least one key.
type command struct {
	script *redis.Script
	keys   []string
	args   []any
	reply  *redis.Cmd
}

func newCommand(script *redis.Script, key string, args ...any) *command {
	return &command{script: script, keys: []string{key}, args: args}
}

// batch is the commands of one round trip. Their replies belong to the worker
// until wait has returned nil.
type batch struct {
	probeKey string // any key of the batch
	commands []*command
	counters map[batchKey]*counterBatch
	reads    map[string]*command // by key, so that concurrent reads of a cache entry are sent once

	deadline time.Time
	timer    *time.Timer
	extended bool // the timer has been extended after a scheduling delay

	done chan struct{} // nil if the batch failed without being queued
	err  error
}

var downBatch, closedBatch = &batch{err: errDown}, &batch{err: errClosed}

func (b *batch) wait(ctx context.Context) error {
	if b.done == nil {
		return b.err
	}
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", fleet.ErrNoReply, ctx.Err())
	}
}

func (b *batch) finish(err error) {
	b.timer.Stop()
	b.err = err
	close(b.done)
}

// batchQueue sends batches to a shard, one at a time. A command is sent
// immediately if the queue is idle, and otherwise with the next batch. Callers
// wait for the batch and its timer, never inside the client, so the client's
// options cannot extend their timeout.
type batchQueue struct {
	shard   *shard
	timeout func() time.Duration
	wake    chan struct{}

	mu          sync.Mutex
	next        *batch // accepting commands
	inFlight    *batch // sent, and not timed out
	hasWorker   bool   // a worker will send next
	idle        bool   // that worker is waiting on wake
	workerCount int    // includes workers whose batch has timed out

	failingSince time.Time
	resetCount   uint32 // the result of countResets at failingSince
	successCount atomic.Uint32
}

func newBatchQueue(s *shard, timeout func() time.Duration) *batchQueue {
	return &batchQueue{shard: s, timeout: timeout, wake: make(chan struct{}, 1)}
}

// enqueueScripts adds commands to the next batch, like enqueueIfHealthy.
func (q *batchQueue) enqueueScripts(commands ...*command) *batch {
	return q.enqueueIfHealthy(commands[0].keys[0], func(b *batch) { b.commands = append(b.commands, commands...) })
}

// enqueueIfHealthy is like enqueue, but returns a failed batch while the shard is down.
// A shard that is only out of memory still gets background commands.
func (q *batchQueue) enqueueIfHealthy(key string, add func(*batch)) *batch {
	if s := q.shard; s.down.Load() && (q != s.background || s.isUnreachable()) {
		return downBatch
	}
	return q.enqueue(key, add)
}

// enqueue calls add with the next batch, and returns that batch.
func (q *batchQueue) enqueue(key string, add func(*batch)) *batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == nil {
		if q.shard.conn.ctx.Err() != nil {
			return closedBatch
		}
		timeout := q.timeout()
		b := &batch{probeKey: key, deadline: time.Now().Add(timeout), done: make(chan struct{})}
		b.timer = time.AfterFunc(timeout, func() { q.expireBatch(b) })
		q.next = b
		q.startWorkerLocked()
	}
	add(q.next)
	return q.next
}

// startWorkerLocked wakes or starts a worker if the next batch needs one.
func (q *batchQueue) startWorkerLocked() {
	switch {
	case q.next == nil:
	case q.idle:
		q.idle = false
		signalWorker(q.wake)
	case !q.hasWorker && q.workerCount < maxWorkers:
		q.hasWorker = true
		q.workerCount++
		q.shard.conn.startGoroutine(q.runWorker)
	}
}

// runWorker sends batches until the queue is idle, or until its batch times out
// and another worker takes over.
func (q *batchQueue) runWorker() {
	idleTicker := time.NewTicker(workerIdleTimeout)
	defer idleTicker.Stop()
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.waitForBatchLocked(idleTicker.C) {
		b := q.next
		q.next, q.inFlight = nil, b
		q.mu.Unlock()
		err := q.sendBatch(b)
		q.mu.Lock()
		if q.inFlight != b {
			break
		}
		q.inFlight = nil
		q.finishBatchLocked(b, err)
	}
	q.workerCount--
	q.startWorkerLocked()
}

// waitForBatchLocked reports whether there is a batch to send. If not, the worker must exit.
func (q *batchQueue) waitForBatchLocked(idleTimeout <-chan time.Time) bool {
	if q.next == nil {
		q.idle = true
		q.mu.Unlock()
		select {
		case <-q.wake:
		case <-idleTimeout:
		case <-q.shard.conn.ctx.Done():
		}
		q.mu.Lock()
		q.idle = false
	}
	q.hasWorker = q.next != nil
	return q.hasWorker
}

func (q *batchQueue) sendBatch(b *batch) (err error) {
	c := q.shard.conn
	for _, counters := range b.counters {
		b.commands = append(b.commands, counters.buildCommands(c.router.keysPerScript())...)
		c.recordTTL(counters.spec.Rate.Per)
	}
	if c.owner != nil {
		err = c.owner.execute(q, b.commands)
	} else {
		err = c.router.execute(b.commands...)
	}
	if isDenied(err) { // the probe's error names the command
		if probeErr := c.router.execute(buildProbe(b.probeKey)...); isDenied(probeErr) {
			return probeErr
		}
	}
	if err != nil {
		return err
	}
	for _, counters := range b.counters {
		if err := counters.parseReplies(); err != nil {
			return err
		}
	}
	return nil
}

// expireBatch fails b with a timeout. If b has not been sent, it never will be.
func (q *batchQueue) expireBatch(b *batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if b != q.next && b != q.inFlight {
		return
	}
	// A late timer means that this process was not scheduled, and the reply is
	// probably in the socket already. Extend the timeout by the delay, once.
	if delay := time.Since(b.deadline); delay > fleet.SchedulingDelayThreshold && !b.extended {
		b.extended = true
		b.timer.Reset(min(delay, q.timeout()))
		return
	}
	err := errTimeout
	if b == q.next {
		q.next = nil
	} else {
		q.inFlight, q.hasWorker, err = nil, false, errNoReply
	}
	q.finishBatchLocked(b, err)
	q.startWorkerLocked()
}

// finishBatchLocked updates the shard's health and releases b's callers.
func (q *batchQueue) finishBatchLocked(b *batch, err error) {
	switch resetCount := q.countResets(); {
	case err == nil:
		q.failingSince = time.Time{}
		q.successCount.Add(1)
	case isDenied(err) || isOutOfMemory(err): // other commands may succeed meanwhile
		q.shard.markDown(q, b.probeKey, err)
	case q.failingSince.IsZero() || q.resetCount != resetCount:
		q.failingSince, q.resetCount = time.Now(), resetCount
	case time.Since(q.failingSince) >= outageThreshold:
		q.shard.markDown(q, b.probeKey, err)
	}
	b.finish(err)
}

// countResets counts the events that reset failingSince: the end of an outage and,
// for reads, a successful batch of limits. Cache entries that are too many or too
// large to arrive in time then do not cause an outage for the limits.
func (q *batchQueue) countResets() uint32 {
	count := q.shard.conn.recoveryCount.Load()
	if q == q.shard.reads {
		count += q.shard.counts.successCount.Load()
	}
	return count
}

func (q *batchQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, b := range []*batch{q.next, q.inFlight} {
		if b != nil {
			b.finish(errClosed)
		}
	}
	q.next, q.inFlight = nil, nil
}
