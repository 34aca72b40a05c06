package redisstore

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxScriptKeys keeps one script from blocking Redis for long.
	maxScriptKeys = 256
	// A shard that is down is probed immediately, then with exponential backoff.
	minProbeBackoff = 10 * time.Millisecond
	maxProbeBackoff = 500 * time.Millisecond
)

// probeScript writes, because a server that is out of memory, read-only or
// partitioned from its cluster still replies to PING.
var probeScript = redis.NewScript(readLua("probe"))

// buildProbe returns commands that succeed only if every script can run in the slot of key.
// The first uses EVAL and the second EVALSHA, since an ACL may deny either.
func buildProbe(key string) []*command {
	return []*command{newCommand(probeScript, key+":probe"), newCommand(timeScript, key)}
}

// isDenied reports whether err means that an ACL or rename-command forbids a command.
func isDenied(err error) bool { return err != nil && deniedMessage.MatchString(err.Error()) }

var deniedMessage = regexp.MustCompile(`NOPERM|can't run this command|no permissions|Unknown Redis command`)

// isOutOfMemory also matches the error of a script, which has a prefix before Redis 7.
func isOutOfMemory(err error) bool {
	return err != nil && strings.Contains(err.Error(), "OOM command not allowed")
}

// shard is one master and its health. Each kind of traffic has its own queue, so
// a large cache entry never delays a limit.
type shard struct {
	conn *connection
	down atomic.Bool
	// isFull is set while the shard is down only for lack of memory. It still accepts invalidations.
	isFull atomic.Bool

	counts, reads, background *batchQueue
	// polls is separate from background, where successful reads of invalidations
	// would keep a server that rejects writes from being marked as down.
	polls *batchQueue
}

func newShard(c *connection) *shard {
	s := &shard{conn: c}
	s.counts, s.reads = newBatchQueue(s, c.requestTimeout), newBatchQueue(s, c.requestTimeout)
	s.background, s.polls = newBatchQueue(s, c.backgroundTimeout), newBatchQueue(s, c.backgroundTimeout)
	return s
}

func (s *shard) isUnreachable() bool { return s.down.Load() && !s.isFull.Load() }

// markDown rejects commands until a probe succeeds on q, the queue that failed.
// The probe is in the slot of key. After a Cluster failover it therefore reaches
// the new master, and a master that never returns does not stay marked as down.
func (s *shard) markDown(q *batchQueue, key string, err error) {
	if !s.down.CompareAndSwap(false, true) {
		return
	}
	s.isFull.Store(isOutOfMemory(err))
	c := s.conn
	c.startGoroutine(func() {
		c.beginOutage(err)
		addProbe := func(b *batch) { b.commands = append(b.commands, buildProbe(key)...) }
		for backoff := minProbeBackoff; ; backoff = min(2*backoff, maxProbeBackoff) {
			err := q.enqueue(key, addProbe).wait(c.ctx)
			if err == nil {
				break
			}
			s.isFull.Store(isOutOfMemory(err))
			if c.router.cluster != nil {
				c.router.cluster.ReloadState(c.ctx) // detects a failover without blocking
			}
			if !c.sleep(backoff, nil) {
				return
			}
		}
		s.down.Store(false)
		c.endOutage()
	})
}

func (s *shard) closeQueues() {
	for _, q := range []*batchQueue{s.counts, s.reads, s.background, s.polls} {
		q.close()
	}
}

// clusterClient is the part of *redis.ClusterClient that maps keys to masters.
type clusterClient interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ReloadState(ctx context.Context)
}

// router finds the shard of a key. Commands still go through the user's client,
// which follows redirections: shards only isolate queueing and health.
type router struct {
	conn    *connection
	client  redis.UniversalClient
	single  *redis.Client // nil unless all keys are on one server
	cluster clusterClient // nil unless the keys are on a Cluster

	// defaultShard has every key of a single server, and on a Cluster the keys whose master is unknown.
	defaultShard *shard
	masters      sync.Map // address to *shard
	hasSlotMap   atomic.Bool
	cachedClient atomic.Pointer[timeoutClient]
}

// timeoutClient shares the pool of router.single, but has read and write timeouts.
type timeoutClient struct {
	*redis.Client
	expiresAt time.Time
}

func newRouter(c *connection, client redis.UniversalClient) *router {
	r := &router{conn: c, client: client, defaultShard: newShard(c)}
	r.single, _ = client.(*redis.Client)
	r.cluster, _ = client.(clusterClient)
	return r
}

// findShard never blocks: once the client has a slot map, it refreshes the map in the background.
func (r *router) findShard(key string) *shard {
	if !r.hasSlotMap.Load() {
		return r.defaultShard
	}
	master, err := r.cluster.MasterForKey(r.conn.ctx, key)
	if err != nil {
		return r.defaultShard
	}
	addr := master.Options().Addr
	s, ok := r.masters.Load(addr)
	if !ok {
		s, _ = r.masters.LoadOrStore(addr, newShard(r.conn))
	}
	return s.(*shard)
}

func (r *router) closeShards() {
	r.defaultShard.closeQueues()
	for _, s := range r.masters.Range {
		s.(*shard).closeQueues()
	}
}

// keysPerScript is 1 on a Cluster, which rejects a script whose keys are in different slots.
func (r *router) keysPerScript() int {
	if r.single != nil {
		return maxScriptKeys
	}
	return 1
}

// execute runs commands in one round trip. It may block for much longer than
// backgroundTimeout, because a default client ignores its context while it reads.
func (r *router) execute(commands ...*command) error {
	if r.cluster != nil && !r.hasSlotMap.Load() {
		// With a deadline, loading the slot map would stop at a frozen node instead of trying the next.
		_, err := r.cluster.MasterForKey(r.conn.ctx, commands[0].keys[0])
		if err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			return err
		}
		r.hasSlotMap.Store(true)
	}
	timeout := r.conn.backgroundTimeout()
	ctx, cancel := context.WithTimeout(r.conn.ctx, timeout)
	defer cancel()
	if r.single == nil {
		return runPipeline(ctx, r.client.Pipeline(), commands)
	}
	// The user's client may have no read timeout. The copy that has one is
	// recreated every second, to include hooks that the user has added since.
	client := r.cachedClient.Load()
	if client == nil || time.Until(client.expiresAt) < 0 || client.Options().ReadTimeout != timeout {
		client = &timeoutClient{r.single.WithTimeout(timeout), time.Now().Add(time.Second)}
		r.cachedClient.Store(client)
	}
	return runPipeline(ctx, client.Pipeline(), commands)
}

// runPipeline sends a script's source only after NOSCRIPT. So nothing is loaded
// at start, a flushed or restarted server needs no special handling, and a frozen
// shard cannot block the others, as it would with SCRIPT LOAD.
func runPipeline(ctx context.Context, pipe redis.Pipeliner, commands []*command) error {
	for _, cmd := range commands {
		if cmd.script == probeScript {
			cmd.reply = cmd.script.Eval(ctx, pipe, cmd.keys)
		} else {
			cmd.reply = cmd.script.EvalSha(ctx, pipe, cmd.keys, cmd.args...)
		}
	}
	if _, err := pipe.Exec(ctx); !isNoScript(err) {
		return err
	}
	for _, cmd := range commands {
		if isNoScript(cmd.reply.Err()) {
			cmd.reply = cmd.script.Eval(ctx, pipe, cmd.keys, cmd.args...)
		}
	}
	_, err := pipe.Exec(ctx)
	for _, cmd := range commands {
		err = cmp.Or(err, cmd.reply.Err())
	}
	return err
}

func isNoScript(err error) bool { return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") }
