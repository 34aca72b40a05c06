package redisstore_test

import (
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

// maxBlockingTime lies between the store's timeout and a default client's five seconds.
const maxBlockingTime = 2500 * time.Millisecond

func assertCompletesInTime(t testing.TB, description string, f func()) {
	t.Helper()
	start := time.Now()
	f()
	if duration := time.Since(start); duration > maxBlockingTime {
		t.Errorf("%s took %v", description, duration)
	}
}

// waitForOutage sends requests for key until the replica reports an outage. None may
// succeed or block.
func (r *replica) waitForOutage(key string) {
	r.t.Helper()
	redistest.WaitUntil(r.t, recoveryTimeout, "the outage to be reported", func() bool {
		assertCompletesInTime(r.t, "a request", func() {
			if r.isDecidedByRedis(key) {
				r.t.Fatal("a failed server decided a request")
			}
		})
		reports := r.getHealthReports()
		return len(reports) > 0 && !reports[len(reports)-1]
	})
}

// waitForRecovery sends no requests, so only a probe can detect the recovery.
func (r *replica) waitForRecovery() {
	r.t.Helper()
	r.waitUntil("the recovery to be reported", func() bool { return r.Up() && r.health[len(r.health)-1] })
}

// assertExactCounts checks that every algorithm counts exactly across the replicas.
func assertExactCounts(t *testing.T, key string, replicas ...*replica) {
	t.Helper()
	for _, r := range replicas {
		r.SetTimeout(longTimeout)
		redistest.WaitUntil(t, recoveryTimeout, "a reply", func() bool { return r.isDecidedByRedis("any") && r.Up() })
	}
	for name, a := range algorithms {
		if actual := countAdmitted(key+name, newDailySpec(a, 33), replicas...); actual != 33 {
			t.Errorf("%s admitted %d, expected 33", name, actual)
		}
	}
}

func TestOutageIsBoundedReportedAndEndsAutomatically(t *testing.T) {
	t.Parallel()
	configure := func(args ...any) func(*redistest.Server) {
		return func(s *redistest.Server) { s.Client().Do(t.Context(), args...) }
	}
	faults := map[string]struct{ begin, end func(*redistest.Server) }{
		"refused": {(*redistest.Server).Stop, (*redistest.Server).Restart},
		"frozen":  {(*redistest.Server).Suspend, (*redistest.Server).Resume},
		"full":    {configure("config", "set", "maxmemory", 1), configure("config", "set", "maxmemory", 0)},
	}
	for name, fault := range faults {
		for _, when := range []string{"at start", "later"} {
			t.Run(name+" "+when, func(t *testing.T) {
				t.Parallel()
				server := redistest.StartServer(t)
				var r *replica
				if when == "later" {
					r = connectClient(t, server.Client(), shortTimeout)
					redistest.WaitUntil(t, recoveryTimeout, "a reply", func() bool { return r.isDecidedByRedis("k") })
				}
				fault.begin(server)
				if r == nil {
					assertCompletesInTime(t, "Join", func() { r = connectClient(t, server.Client(), shortTimeout) })
				}
				r.waitForOutage("k")
				r.Share("x", []byte("shared during the outage"), 1, time.Time{})
				assertCompletesInTime(t, "operations during the outage", func() { assertOperationsFail(r, name == "full") })
				fault.end(server)
				r.waitForRecovery()
				other := connectAddress(t, server.Addr)
				other.waitForValue("shared during the outage")
				assertExactCounts(t, "after", r, other)
			})
		}
	}
}

// assertOperationsFail would take many seconds if each call waited for the timeout.
// A full server still gets background commands, because it accepts invalidations.
func assertOperationsFail(r *replica, isFull bool) {
	ctx, e := r.t.Context(), newEntry("a", 1, "v", time.Minute)
	for i := range 100 {
		if _, err := r.Get(ctx, []fleet.Name{e.Name}); err == nil || r.isDecidedByRedis("k") {
			r.t.Fatal("a request succeeded during the outage")
		}
		if (!isFull || i == 0) && len(r.Put(ctx, []fleet.Entry{e})) != 1 || !isFull && r.Announce(ctx, nil) == nil {
			r.t.Fatal("a write succeeded during the outage")
		}
	}
}

func TestIdleReplicaDetectsOutage(t *testing.T) {
	t.Parallel()
	server := redistest.StartServer(t)
	r := connectClient(t, server.Client(), shortTimeout)
	server.Stop()
	r.waitUntil("the outage", func() bool { return slices.Equal(r.health, []bool{false}) })
}

func TestScriptFlushFailsNoRequest(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		addr := redistest.Start(t)
		r, client := connectAddress(t, addr), redistest.Client(t, addr)
		actual := runConcurrently(8, 20, func(i int) bool {
			if i == 0 {
				client.ScriptFlush(t.Context())
			}
			return r.takeQuota("k", newDailySpec(a, 150)).OK
		})
		if actual != 150 || len(r.getHealthReports()) != 0 {
			t.Errorf("admitted %d of 150, reported %v", actual, r.getHealthReports())
		}
	})
}

func TestRejectionCacheIsResetAfterOutage(t *testing.T) {
	t.Parallel()
	server := redistest.StartServer(t)
	r := connectAddress(t, server.Addr)
	assertExactCounts(t, "k", r)
	r.SetTimeout(shortTimeout)
	server.Stop()
	r.waitForOutage("other")
	server.Restart()
	r.waitForRecovery()
	assertExactCounts(t, "k", r)
}

func TestOneSlowReplyCausesNoOutage(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Start(t))
	var first atomic.Bool
	release := make(chan struct{})
	defer close(release)
	client.AddHook(pipelineHook{"window", func() {
		if first.CompareAndSwap(false, true) {
			<-release
		}
	}})
	r := connectClient(t, client, 300*time.Millisecond)
	if r.isDecidedByRedis("k") {
		t.Fatal("a request exceeded its timeout")
	}
	r.SetTimeout(longTimeout)
	if !r.isDecidedByRedis("k") || len(r.getHealthReports()) != 0 {
		t.Errorf("the next request failed, or an outage was reported: %v", r.getHealthReports())
	}
}

// It counts goroutines, so it runs alone.
func TestFrozenServerHoldsFewGoroutinesAndDoesNotDelayClose(t *testing.T) {
	server := redistest.StartServer(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1, WriteTimeout: -1})
	defer client.Close()
	client.Ping(t.Context())
	before := runtime.NumGoroutine()
	r := connectClient(t, client, 5*time.Millisecond)
	server.Suspend()
	runConcurrently(64, 100, func(i int) bool {
		time.Sleep(5 * time.Millisecond)
		return r.isDecidedByRedis(strconv.Itoa(i))
	})
	if n := runtime.NumGoroutine() - before; n > 64 {
		t.Errorf("%d goroutines are still running", n)
	}
	assertCompletesInTime(t, "Close", r.Close)
	redistest.WaitUntil(t, recoveryTimeout, "the goroutines to end", func() bool { return runtime.NumGoroutine() <= before })
	if r.isDecidedByRedis("k") {
		t.Error("a closed connection decided a request")
	}
	server.Resume()
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Errorf("the user's client: %v", err)
	}
}

func TestCloseUnblocksWaitingRequests(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Start(t))
	sent, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	client.AddHook(pipelineHook{"window", func() {
		close(sent)
		<-release
	}})
	r := connectClient(t, client, time.Hour)
	responded := make(chan bool)
	go func() { responded <- r.isDecidedByRedis("k") }()
	<-sent
	assertCompletesInTime(t, "Close", r.Close)
	if <-responded {
		t.Error("the request was decided")
	}
}

func TestOverrideRejectedByFullServerCausesOutage(t *testing.T) {
	t.Parallel()
	const yaml = `policies: {api: {inbound: ["/"]}}`
	server := redistest.StartServer(t)
	a, b := startService(t, server.Addr, yaml), startService(t, server.Addr, yaml)
	a.applyOverride(rules.Override{Kind: rules.OverrideBreaker, Name: "api", Value: "closed"})
	b.waitForEvent(observe.Override)
	time.Sleep(100 * time.Millisecond) // so that the writes fall between the polls, which succeed
	server.Client().ConfigSet(t.Context(), "maxmemory", "1")
	a.applyOverride(rules.Override{Kind: rules.OverrideBreaker, Name: "api", Value: "open"})
	a.waitForEvent(observe.FleetLost)
	server.Client().ConfigSet(t.Context(), "maxmemory", "0")
	a.waitForEvent(observe.FleetBack)
	b.waitForStatus("GET /", http.StatusServiceUnavailable)
}
