package redisstore_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/redisstore"
)

// runForEachTopology passes test a single server and then a Cluster.
func runForEachTopology(t *testing.T, test func(t *testing.T, servers []*redistest.Server, newClient func() redis.UniversalClient)) {
	t.Parallel()
	t.Run("single", func(t *testing.T) {
		server := redistest.StartServer(t)
		test(t, []*redistest.Server{server}, func() redis.UniversalClient { return server.Client() })
	})
	t.Run("cluster", func(t *testing.T) {
		cluster := redistest.StartCluster(t, 3)
		test(t, cluster.Nodes, func() redis.UniversalClient { return cluster.Client() })
	})
}

func TestInvalidationReachesEveryReplicaAtMaxMemory(t *testing.T) {
	runForEachTopology(t, func(t *testing.T, servers []*redistest.Server, newClient func() redis.UniversalClient) {
		start := func(status int32) *service {
			s := startServiceWithStore(t, redisstore.New(newClient()), shopRules)
			s.status.Store(status)
			return s
		}
		cachingReplica, reader, writer := start(200), start(500), start(200)
		for _, request := range []string{"GET /products/1", "GET /products/2", "GET /products/kept"} {
			cachingReplica.sendRequest(request)
			reader.waitForStatus(request, http.StatusOK)
		}
		cachingReplica.status.Store(http.StatusInternalServerError)
		setMaxMemory := func(bytes string) {
			for _, server := range servers {
				server.Client().ConfigSet(t.Context(), "maxmemory", bytes)
			}
		}
		setMaxMemory("1")
		for _, path := range []string{"/products/1", "/products/2"} { // before and after the outage is detected
			writer.sendRequest("DELETE " + path)
			cachingReplica.waitForStatus("GET "+path, http.StatusInternalServerError)
			reader.waitForStatus("GET "+path, http.StatusInternalServerError)
			waitForHealth(false, cachingReplica, reader, writer)
		}
		_ = writer.Close() // so only tombstones that Redis has accepted can apply
		setMaxMemory("0")
		late := start(500)
		late.waitForStatus("GET /products/kept", http.StatusOK)
		for _, request := range []string{"GET /products/1", "GET /products/2"} {
			if code := late.sendRequest(request).Code; code != http.StatusInternalServerError {
				t.Errorf("%s on a new replica: status %d, expected 500", request, code)
			}
		}
	})
}

// measureCacheBytes returns the memory of the entries, the tombstones and their index.
func measureCacheBytes(t *testing.T, servers []*redistest.Server) (total int64) {
	for _, server := range servers {
		client := server.Client()
		for _, key := range client.Keys(t.Context(), "*").Val() {
			if !strings.Contains(key, ":removals:") {
				total += client.MemoryUsage(t.Context(), key, 0).Val()
			}
		}
	}
	return total
}

func TestUniqueURLsStayWithinMaxBytes(t *testing.T) {
	runForEachTopology(t, func(t *testing.T, servers []*redistest.Server, newClient func() redis.UniversalClient) {
		const yaml, maxBytes = shopRules + "store: {max_bytes: 256KiB}", 256 << 10
		start := func() *service { return startServiceWithStore(t, redisstore.New(newClient()), yaml) }
		reader := start()
		reader.status.Store(http.StatusInternalServerError)
		start().sendRequest("GET /products/first")
		reader.waitForStatus("GET /products/first", http.StatusOK)
		for round := range 10 {
			s := start() // the budget outlives each replica
			for i := range 400 {
				s.sendRequest("GET /products/" + strconv.Itoa(round*1000+i))
				s.sendRequest("PUT /products/new" + strconv.Itoa(round*1000+i))
			}
			_ = s.Close()
		}
		actual := measureCacheBytes(t, servers)
		t.Logf("Redis holds %d bytes under a budget of %d", actual, maxBytes)
		if actual > maxBytes || actual < maxBytes/4 {
			t.Errorf("Redis holds %d bytes, expected a quarter to all of %d", actual, maxBytes)
		}
		reader.waitForStatus("GET /products/first", http.StatusOK)
		_ = reader.Close()
		writer := start()
		writer.sendRequest("DELETE /products/first")
		_ = writer.Close()
		late := start()
		late.status.Store(http.StatusInternalServerError)
		late.waitForStatus("GET /products/first", http.StatusInternalServerError)
	})
}

func newGroupTombstone(name string, timestamp int64) fleet.Entry {
	entry := newEntry(name, timestamp, "", time.Minute)
	entry.IsGroup = true
	return entry
}

func TestOmittedTombstoneCoversEntryThatArrivesLater(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	a, b := connectAddress(t, addr), connectAddress(t, addr)
	a.putEntries(newEntry("existing", 0, "", time.Minute), newEntry("value", 10, "v", time.Minute))
	a.maxBytes.Store(1)
	a.putEntries(newGroupTombstone("existing", 20), newGroupTombstone("absent", 30), newEntry("marker", 40, "", time.Minute))
	assertTimestamp := func(name string, expected int64) {
		t.Helper()
		found, err := b.Get(t.Context(), []fleet.Name{newEntry(name, 0, "", 0).Name})
		if err != nil || len(found) != 1 || found[0].Stamp != expected {
			t.Errorf("%s = %v, %v, expected timestamp %d", name, found, err, expected)
		}
	}
	if found := b.getEntries("absent"); len(found) != 0 {
		t.Errorf("a tombstone exceeded the budget: %v", found)
	}
	b.putEntries(newEntry("absent", 0, "", time.Minute), newEntry("late value", 25, "v", time.Minute))
	assertTimestamp("existing", 20)
	assertTimestamp("absent", 30)
	assertTimestamp("marker", 40)
}

func TestExpiredEntriesReleaseTheirSpace(t *testing.T) {
	t.Parallel()
	r := connectAddress(t, redistest.StartServer(t).Addr)
	r.maxBytes.Store(4000)
	value := strings.Repeat("v", 1000)
	r.putEntries(newEntry("lasting", 1, "v", time.Hour))
	r.putEntries(newEntry("brief", 1, value, time.Second))
	isStored := func() bool {
		r.putEntries(newEntry("next", 1, value, time.Hour))
		return len(r.getEntries("next")) == 1
	}
	if isStored() {
		t.Fatal("an entry exceeded the budget")
	}
	redistest.WaitUntil(t, recoveryTimeout, "space for the entry", isStored)
}
