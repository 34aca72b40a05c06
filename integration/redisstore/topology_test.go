package redisstore_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/internal/fleet"
)

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(*redistest.Server){
		"killed": (*redistest.Server).Stop, "frozen": (*redistest.Server).Suspend,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group := redistest.StartSentinel(t)
			a, b := connectClient(t, group.Client(), longTimeout), connectClient(t, group.Client(), longTimeout)
			assertExactCounts(t, "before", a, b)
			a.SetTimeout(shortTimeout)
			b.SetTimeout(shortTimeout)
			kill(group.Master)
			a.waitForOutage("k")
			a.waitForRecovery()
			assertExactCounts(t, "after", a, b)
			a.Share("x", []byte("v"), 1, time.Time{})
			b.waitForValue("v")
		})
	}
}

func TestClusterShardsFailIndependently(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	a, b := connectClient(t, cluster.Client(), longTimeout), connectClient(t, cluster.Client(), longTimeout)
	assertExactCounts(t, "before", a, b)
	var entries []fleet.Entry
	var names []string
	for i := range 30 {
		names = append(names, strconv.Itoa(i))
		entries = append(entries, newEntry(names[i], 1, "v", time.Hour))
	}
	a.putEntries(entries...)
	if n := len(b.getEntries(names...)); n != len(names) {
		t.Fatalf("read %d of %d entries", n, len(names))
	}

	for i, keys := range groupKeysByNode(a, cluster, names) {
		others := slices.DeleteFunc(slices.Clone(names), func(k string) bool { return slices.Contains(keys, k) })
		// Loading a script again must not involve the frozen shard.
		cluster.Nodes[(i+1)%3].Client().ScriptFlush(t.Context())
		cluster.Nodes[i].Suspend()
		a.SetTimeout(shortTimeout)
		a.waitForOutage(keys[0])
		a.SetTimeout(longTimeout)
		go b.isDecidedByRedis(keys[0]) // It is still waiting while the other shards reply.
		assertCompletesInTime(t, "the healthy shards", func() {
			for _, key := range others {
				if !a.isDecidedByRedis(key) || !b.isDecidedByRedis(key) {
					t.Errorf("node %d is frozen, and key %s of another failed", i, key)
				}
			}
		})
		if n := len(a.Put(t.Context(), entries)); n == 0 || n == len(entries) {
			t.Errorf("%d of %d entries failed, expected one shard's", n, len(entries))
		}
		cluster.Nodes[i].Resume()
		a.waitForRecovery()
	}
	assertExactCounts(t, "after", a, b)
	a.Share("x", []byte("v"), 1, time.Time{})
	a.publishInvalidation("n")
	b.waitUntil("the updates", func() bool { return len(b.shared) > 0 && len(b.messages) == 1 })
}

// groupKeysByNode finds the node that gains a key when each key is first counted.
func groupKeysByNode(r *replica, cluster *redistest.Cluster, keys []string) [][]string {
	var clients []*redis.Client
	for _, node := range cluster.Nodes {
		clients = append(clients, node.Client())
	}
	countKeys := func() (n []int) {
		for _, c := range clients {
			n = append(n, len(c.Keys(r.t.Context(), "*window*").Val()))
		}
		return n
	}
	owned := make([][]string, len(clients))
	for _, key := range keys {
		before := countKeys()
		r.isDecidedByRedis(key)
		for i, n := range countKeys() {
			if n > before[i] {
				owned[i] = append(owned[i], key)
			}
		}
	}
	return owned
}

func TestClusterDownAtStartRecoversShardByShard(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	for _, node := range cluster.Nodes {
		node.Stop()
	}
	r := connectClient(t, cluster.Client(), shortTimeout)
	r.waitForOutage("k")
	countDecided := func() int {
		return runConcurrently(30, 1, func(i int) bool { return r.isDecidedByRedis(strconv.Itoa(i)) })
	}
	for i, node := range cluster.Nodes {
		node.Restart()
		if i == 0 {
			node.Suspend()
		}
	}
	redistest.WaitUntil(t, 2*recoveryTimeout, "the healthy shards", func() bool { return countDecided() > 10 })
	cluster.Nodes[0].Resume()
	redistest.WaitUntil(t, recoveryTimeout, "every shard", func() bool { return countDecided() == 30 })
	r.waitForRecovery()
	assertExactCounts(t, "after", r)
}
