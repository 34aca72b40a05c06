package redistest

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const slotCount = 16384

// Cluster is a Redis Cluster of masters that share the slots evenly. The
// others keep serving while one is down.
type Cluster struct {
	Nodes []*Server
	t     testing.TB
}

// StartCluster starts n real servers and waits until they are one cluster.
func StartCluster(t testing.TB, n int) *Cluster {
	t.Helper()
	c, ctx := &Cluster{t: t}, t.Context()
	var buses []string
	for i := range n {
		var bus string
		node := startServer(t, nil, func() []string {
			bus = findFreePort(t)
			return []string{"cluster-enabled yes", "cluster-port " + bus, "cluster-require-full-coverage no"}
		})
		client := node.Client()
		requireNoError(t, client.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
		requireNoError(t, client.ClusterAddSlotsRange(ctx, i*slotCount/n, (i+1)*slotCount/n-1).Err())
		for j, other := range c.Nodes {
			requireNoError(t, client.Do(ctx, "cluster", "meet", "127.0.0.1", parsePort(other.Addr), buses[j]).Err())
		}
		c.Nodes, buses = append(c.Nodes, node), append(buses, bus)
	}
	for _, node := range c.Nodes {
		client := node.Client()
		WaitUntil(t, startTimeout, "the cluster to form", func() bool {
			info := client.ClusterInfo(ctx).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		})
	}
	return c
}

// Client returns a client with default options, closed when the test ends.
func (c *Cluster) Client() *redis.ClusterClient {
	var addrs []string
	for _, node := range c.Nodes {
		addrs = append(addrs, node.Addr)
	}
	return closeOnCleanup(c.t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}))
}
