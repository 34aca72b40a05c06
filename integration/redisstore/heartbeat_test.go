package redisstore_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/redisstore"
)

// delayedConn delays each read by the current value of latency.
type delayedConn struct {
	net.Conn
	latency *atomic.Int64
}

func (c delayedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	time.Sleep(time.Duration(c.latency.Load()))
	return n, err
}

func startDelayedService(t *testing.T, addr, yaml string, latency *atomic.Int64) *service {
	client := redis.NewClient(&redis.Options{Addr: addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return delayedConn{conn, latency}, nil
	}})
	t.Cleanup(func() { _ = client.Close() })
	return startServiceWithStore(t, redisstore.New(client), yaml)
}

func waitForReplicaCount(expected int, services ...*service) {
	for _, s := range services {
		s.t.Helper()
		redistest.WaitUntil(s.t, 2*recoveryTimeout, strconv.Itoa(expected)+" replicas", func() bool { return s.Snapshot().Fleet.Replicas == expected })
	}
}

func waitForHealth(isUp bool, services ...*service) {
	for _, s := range services {
		s.t.Helper()
		redistest.WaitUntil(s.t, recoveryTimeout, fmt.Sprint("Fleet.Up to be ", isUp), func() bool { return s.Snapshot().Fleet.Up == isUp })
	}
}

// sendInRotation sends one user's requests to each service in turn, and counts those served.
func sendInRotation(requestCount int, services ...*service) (served int) {
	for i := range requestCount {
		if services[i%len(services)].sendRequest("GET /", "X-User: ann").Code == http.StatusOK {
			served++
		}
	}
	return served
}

// runForEachLimit passes test the rules of each kind of limit that admits 90 requests.
func runForEachLimit(t *testing.T, fleet string, test func(t *testing.T, yaml string)) {
	for _, limit := range []string{"quota: 90/h", "quota: 90/h, sliding: true", "rate: 1/h, burst: 90"} {
		for _, by := range []string{"", `, by: "header:X-User"`} {
			t.Run(limit+by, func(t *testing.T) {
				test(t, fmt.Sprintf(`{fleet: {%s}, policies: {api: {inbound: ["/"], limits: [{%s, fleet: true}]}}}`, fleet, limit+by))
			})
		}
	}
}

func assertNearLimit(t *testing.T, served int) {
	t.Helper()
	t.Logf("served %d under a limit of 90", served)
	if served < 72 || served > 99 {
		t.Errorf("served %d, expected 0.8 to 1.1 times the limit of 90", served)
	}
}

func TestReplicasKeepToLimitWhenRedisFails(t *testing.T) {
	t.Parallel()
	for name, sendBeforeFailure := range map[string]func(...*service) int{
		"unused":    func(...*service) int { return 0 },
		"half used": func(s ...*service) int { return sendInRotation(45, s...) },
		"exhausted": func(s ...*service) int { return sendInRotation(91, s...) },
		"in bursts": func(s ...*service) int {
			return sendInRotation(20, s[0]) + sendInRotation(20, s[1]) + sendInRotation(20, s[2])
		},
		"unevenly": func(s ...*service) int { return sendInRotation(60, s[0]) + sendInRotation(3, s...) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runForEachLimit(t, "timeout: 500ms", func(t *testing.T, yaml string) {
				server := redistest.StartServer(t)
				s := []*service{startService(t, server.Addr, yaml), startService(t, server.Addr, yaml), startService(t, server.Addr, yaml)}
				waitForReplicaCount(3, s...)
				served := sendBeforeFailure(s...)
				server.Stop()
				assertNearLimit(t, served+countServed("ann", s...))
			})
		})
	}
}

func TestReplicasKeepToLimitWhenRedisIsSlowFromStart(t *testing.T) {
	t.Parallel()
	runForEachLimit(t, "", func(t *testing.T, yaml string) {
		addr, latency := redistest.StartServer(t).Addr, new(atomic.Int64)
		latency.Store(int64(30 * time.Millisecond))
		first := startDelayedService(t, addr, yaml, latency)
		served := sendInRotation(12, first) // marks Redis as down before the others start
		s := []*service{first, startDelayedService(t, addr, yaml, latency), startDelayedService(t, addr, yaml, latency)}
		waitForReplicaCount(3, s...)
		assertNearLimit(t, served+countServed("ann", s...))
	})
}

func TestUsageDuringOutageIsAddedToRedis(t *testing.T) {
	t.Parallel()
	runForEachLimit(t, "timeout: 10s", func(t *testing.T, yaml string) {
		server := redistest.StartServer(t)
		s := []*service{startService(t, server.Addr, yaml), startService(t, server.Addr, yaml), startService(t, server.Addr, yaml)}
		waitForReplicaCount(3, s...)
		served, admin := sendInRotation(15, s...), server.Client()
		admin.ConfigSet(t.Context(), "maxmemory", "1")
		served += sendInRotation(45, s...)
		waitForHealth(false, s...)
		admin.ConfigSet(t.Context(), "maxmemory", "0")
		waitForHealth(true, s...)
		time.Sleep(time.Second) // until each replica may exceed its fraction again
		assertNearLimit(t, served+countServed("ann", s...))
	})
}

func TestExplicitReplicasReplacesCount(t *testing.T) {
	t.Parallel()
	server := redistest.StartServer(t)
	unset := buildLimitRules("", "quota: 30/h")
	a, b := startService(t, server.Addr, unset), startService(t, server.Addr, unset)
	waitForReplicaCount(2, a, b)
	server.Stop()
	for fleet, expected := range map[string]int{"": 15, "replicas: 1": 30, "replicas: 5": 6} {
		for _, yaml := range []string{unset, buildLimitRules(fleet, "quota: 30/h")} {
			if err := a.Apply(parseRules(t, yaml)); err != nil {
				t.Fatal(err)
			}
		}
		if actual := countServed("user of "+fleet, a); actual != expected {
			t.Errorf("with fleet {%s}, served %d, expected %d", fleet, actual, expected)
		}
	}
}

func TestReplicaCountFollowsCloseAndExpiry(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2)
	start := func(client redis.UniversalClient) *service {
		return startServiceWithStore(t, redisstore.New(client), "{}")
	}
	admin, crashingClient := cluster.Client(), cluster.Client()
	a, closing, crashing := start(admin), start(cluster.Client()), start(crashingClient)
	waitForReplicaCount(3, a, closing, crashing)

	_ = closing.Close()
	ids := admin.ZRange(t.Context(), "seawall:v1:replicas:{fleet}", 0, -1).Val()
	if len(ids) != 2 {
		t.Fatalf("replicas after Close: %v, expected 2", ids)
	}
	waitForReplicaCount(2, a)
	expected := `1 {"digest":"` + a.Snapshot().Rules.Digest + `"}`
	if actual := admin.Get(t.Context(), "seawall:v1:replicas:{fleet}:"+ids[0]).Val(); actual != expected {
		t.Errorf("record = %q, expected %q", actual, expected)
	}
	_ = crashingClient.Close()
	waitForReplicaCount(1, a)
}
