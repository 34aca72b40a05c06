package redistest

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const masterName = "fleet"

// Sentinel is a master, its replica, and one sentinel that promotes the
// replica about a second after the master stops replying.
type Sentinel struct {
	Master, Replica *Server
	sentinel        *Server
	t               testing.TB
}

// StartSentinel starts three real servers and waits until a failover can work.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	s, ctx := &Sentinel{t: t}, t.Context()
	s.Master = StartServer(t, "repl-diskless-sync-delay 0")
	address := "127.0.0.1 " + parsePort(s.Master.Addr)
	s.Replica = StartServer(t, "replicaof "+address)
	replica := s.Replica.Client()
	WaitUntil(t, startTimeout, "the replica to sync", func() bool {
		return strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up")
	})
	s.sentinel = startServer(t, []string{"--sentinel"}, func() []string {
		return []string{
			"sentinel monitor " + masterName + " " + address + " 1",
			"sentinel down-after-milliseconds " + masterName + " 1000",
			"sentinel failover-timeout " + masterName + " 3000",
		}
	})
	sentinel := redis.NewSentinelClient(&redis.Options{Addr: s.sentinel.Addr})
	defer sentinel.Close()
	WaitUntil(t, startTimeout, "the sentinel to find the replica", func() bool {
		replicas := sentinel.Replicas(ctx, masterName).Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})
	return s
}

// Client returns a client with default options, closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	return closeOnCleanup(s.t, redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName:    masterName,
		SentinelAddrs: []string{s.sentinel.Addr},
	}))
}
