package redisstore

import (
	"crypto/rand"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// heartbeatTTL is how long a replica that stopped without Close is still counted.
	heartbeatTTL = 10 * time.Second
	// decreasePolls is how many consecutive polls must find fewer replicas. After a
	// flush or an outage, the others need a moment to send their heartbeats again.
	decreasePolls = 10
)

var heartbeatScript = redis.NewScript(readLua("heartbeat"))

// heartbeat counts the replicas that use the prefix. Each poll of overrides carries one.
type heartbeat struct {
	conn       *connection
	id         string
	isClosing  atomic.Bool
	otherCount atomic.Int64
	lowerPolls atomic.Int64
}

func newHeartbeat(c *connection) *heartbeat { return &heartbeat{conn: c, id: rand.Text()} }

// ReplicaCount returns the number of replicas when Redis last replied, including this one.
func (h *heartbeat) ReplicaCount() int { return int(h.otherCount.Load()) + 1 }

// buildHeartbeat returns the command that renews this replica's record or, during Close, removes it.
func (h *heartbeat) buildHeartbeat() *command {
	key, ttl := h.conn.buildKey("replicas:{fleet}"), heartbeatTTL
	if h.isClosing.Load() {
		ttl = 0
	}
	record, _ := json.Marshal(h.conn.callbacks.Describe()) // a struct of strings and numbers
	return &command{
		script: heartbeatScript, keys: []string{key, key + ":" + h.id},
		args: []any{h.id, "1 " + string(record), ttl.Milliseconds(), time.Now().UnixMilli()},
	}
}

// recordReplicaCount reads the reply to a heartbeat.
func (h *heartbeat) recordReplicaCount(cmd *command) {
	count, _ := cmd.reply.Int64()
	if count > h.otherCount.Load() || count > 0 && h.lowerPolls.Add(1) >= decreasePolls {
		h.otherCount.Store(count - 1)
		h.lowerPolls.Store(0)
	}
}
