package redisstore_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

const shopRules = `
fleet: {timeout: 10s}
policies:
  product: {inbound: ["GET /products/"], last_good: {shared: true}}
  brief: {inbound: ["GET /brief"], last_good: {shared: true, max_age: 2s}}
  account: {inbound: ["GET /account"], last_good: {}}
`

func TestNewReplicaServesSharedEntryWithItsAge(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	a, start := startService(t, addr, shopRules), time.Now()
	a.sendRequest("GET /products/1")
	a.sendRequest("GET /brief")
	time.Sleep(2100 * time.Millisecond)

	newReplica := startFailingService(t, addr, shopRules)
	newReplica.waitForStatus("GET /products/1", http.StatusOK)
	w := newReplica.sendRequest("GET /products/1")
	age, _ := strconv.Atoi(w.Header().Get("Age"))
	if w.Body.String() != "response" || w.Header().Get("Content-Type") != "text/plain" ||
		!strings.HasPrefix(w.Header().Get("Seawall-Degraded"), "last-good") || age < 2 || float64(age) > time.Since(start).Seconds()+1 {
		t.Errorf("actual: %q with %v", w.Body, w.Header())
	}
	for _, request := range []string{"GET /brief", "GET /products/2"} {
		if code := newReplica.sendRequest(request).Code; code != http.StatusInternalServerError {
			t.Errorf("%s: %d", request, code)
		}
	}
	if startFailingService(t, addr, shopRules, redisstore.Prefix("other")).sendRequest("GET /products/1").Code == http.StatusOK {
		t.Error("another service got the entry")
	}
}

func TestInvalidationsReachRedisAndOtherReplicas(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*service){
		"write": func(s *service) { s.sendRequest("DELETE /products/1") },
		"gone": func(s *service) {
			s.status.Store(http.StatusGone)
			s.sendRequest("GET /products/1")
		},
		"purge": func(s *service) { s.applyOverride(rules.Override{Kind: rules.OverrideCopies, Value: "purge"}) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr := redistest.Start(t)
			cachingReplica, reader := startService(t, addr, shopRules), startFailingService(t, addr, shopRules)
			cachingReplica.sendRequest("GET /products/1")
			cachingReplica.status.Store(http.StatusInternalServerError)
			reader.waitForStatus("GET /products/1", http.StatusOK)

			remove(startService(t, addr, shopRules))
			for _, s := range []*service{cachingReplica, reader, startFailingService(t, addr, shopRules)} {
				s.waitForStatus("GET /products/1", http.StatusInternalServerError)
			}
		})
	}
}

func TestInvalidationIsRetriedAfterRedisRejectsIt(t *testing.T) {
	t.Parallel()
	server := redistest.StartServer(t)
	a, reader := startService(t, server.Addr, shopRules), startFailingService(t, server.Addr, shopRules)
	a.sendRequest("GET /products/1")
	reader.waitForStatus("GET /products/1", http.StatusOK)
	admin := server.Client()
	admin.ConfigSet(t.Context(), "maxmemory", "1")
	admin.ConfigResetStat(t.Context())
	a.sendRequest("DELETE /products/1")
	redistest.WaitUntil(t, recoveryTimeout, "a rejected write", func() bool {
		return strings.Contains(admin.Info(t.Context(), "errorstats").Val(), "errorstat_OOM")
	})
	admin.ConfigSet(t.Context(), "maxmemory", "0")
	reader.waitForStatus("GET /products/1", http.StatusInternalServerError)
}

func TestReplicaDropsEntriesAfterMissingInvalidations(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	s := startService(t, addr, shopRules)
	s.sendRequest("GET /products/1")
	s.status.Store(http.StatusInternalServerError)
	s.waitForStatus("GET /products/1", http.StatusOK)
	const overrun = `for i = 1, 4097 do redis.call('xadd', KEYS[1], 'maxlen', 4096, '*', '1', 'x') end return 0`
	if err := redistest.Client(t, addr).Eval(t.Context(), overrun, []string{"seawall:v1:removals:{fleet}"}).Err(); err != nil {
		t.Fatal(err)
	}
	s.waitForStatus("GET /products/1", http.StatusInternalServerError)
}

func TestInvalidationQueueOverflowPurgesEveryReplica(t *testing.T) {
	t.Parallel()
	addr := redistest.StartServer(t).Addr // miniredis is too slow for so many
	cachingReplica := startService(t, addr, shopRules)
	cachingReplica.sendRequest("GET /products/1")
	cachingReplica.status.Store(http.StatusInternalServerError)
	startFailingService(t, addr, shopRules).waitForStatus("GET /products/1", http.StatusOK)

	client, reconnect := redistest.Client(t, addr), make(chan struct{})
	client.AddHook(pipelineHook{"copy", func() { <-reconnect }})
	writer := startServiceWithStore(t, redisstore.New(client), shopRules)
	for i := range 1 << 14 {
		writer.sendRequest("PUT /orders/" + strconv.Itoa(i))
	}
	writer.sendRequest("DELETE /products/1")
	close(reconnect)
	writer.waitForEvent(observe.Override)
	cachingReplica.waitForStatus("GET /products/1", http.StatusInternalServerError)
	startFailingService(t, addr, shopRules).waitForStatus("GET /products/1", http.StatusInternalServerError)
}

func TestPrivateResponsesAndCredentialsNeverReachRedis(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	a, reader, client := startService(t, addr, shopRules), startFailingService(t, addr, shopRules), redistest.Client(t, addr)
	a.sendRequest("GET /account", "Authorization: Bearer secret")
	a.sendRequest("GET /products/mine", "Authorization: Bearer secret")
	a.sendRequest("GET /products/public?token=secret")
	a.sendRequest("GET /products/open")
	a.sendRequest("PUT /products/secret")
	a.applyOverride(rules.Override{Kind: rules.OverrideBreaker, Name: "brief", Value: "open"})
	reader.waitForStatus("GET /products/open", http.StatusOK)
	reader.waitForEvent(observe.Override)
	_ = a.Close()

	for _, key := range client.Keys(t.Context(), "*").Val() {
		stored := key + client.Get(t.Context(), key).Val() + client.XRange(t.Context(), key, "-", "+").String()
		if strings.Contains(stored, "secret") || strings.Contains(stored, "products") {
			t.Errorf("Redis holds %q", stored)
		}
		if client.PTTL(t.Context(), key).Val() == -1 {
			t.Errorf("%s never expires", key)
		}
	}
	for _, request := range []string{"GET /account", "GET /products/mine"} {
		if reader.sendRequest(request, "Authorization: Bearer secret").Code == http.StatusOK {
			t.Errorf("%s: a private entry reached another replica", request)
		}
	}
}

func TestCorruptEntryIsAMiss(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	reader, client := startFailingService(t, addr, shopRules), redistest.Client(t, addr)
	startService(t, addr, shopRules).sendRequest("GET /products/1")
	reader.waitForStatus("GET /products/1", http.StatusOK)
	for _, key := range client.Keys(t.Context(), "*:copy:*").Val() {
		client.Set(t.Context(), key, strings.ReplaceAll(client.Get(t.Context(), key).Val(), "response", "modified"), time.Minute)
	}
	if w := reader.sendRequest("GET /products/1"); w.Code != http.StatusInternalServerError {
		t.Errorf("actual: %d %q", w.Code, w.Body)
	}
}

func TestEntryWritesAreAsynchronousAndThrottled(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Start(t))
	var writes atomic.Int64
	release := make(chan struct{})
	client.AddHook(pipelineHook{"copy", func() {
		writes.Add(1)
		<-release
	}})
	s := startServiceWithStore(t, redisstore.New(client), shopRules)
	assertCompletesInTime(t, "requests while writes hang", func() {
		for range 1000 {
			s.sendRequest("GET /products/1")
		}
	})
	close(release)
	redistest.WaitUntil(t, recoveryTimeout, "a write", func() bool { return writes.Load() > 0 })
	_ = s.Close()
	if n := writes.Load(); n > 5 {
		t.Errorf("1000 requests made %d writes", n)
	}
}

func TestConcurrentRequestsShareOneEntryRead(t *testing.T) {
	t.Parallel()
	const yaml, callers = `{fleet: {timeout: 10s}, policies: {api: {inbound: ["/"], last_good: {shared: true}}}}`, 100
	server := redistest.StartServer(t)
	startService(t, server.Addr, yaml).sendRequest("GET /page")
	newReplica, client := startFailingService(t, server.Addr, yaml), server.Client()
	newReplica.waitForStatus("GET /page", http.StatusOK)

	client.ConfigResetStat(t.Context())
	client.ClientPause(t.Context(), 500*time.Millisecond)
	served := runConcurrently(callers, 1, func(int) bool { return newReplica.sendRequest("GET /page").Code == http.StatusOK })
	var reads int
	_, _ = fmt.Sscanf(client.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_get"), "calls=%d", &reads)
	if served != callers || reads == 0 || reads >= callers {
		t.Errorf("served %d of %d callers with %d reads", served, callers, reads)
	}
}

// failEntryReadsHook makes every read of a cache entry time out.
type failEntryReadsHook struct{}

func (failEntryReadsHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (failEntryReadsHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (failEntryReadsHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if strings.Contains(cmds[0].String(), ":copy:") {
			return os.ErrDeadlineExceeded
		}
		return next(ctx, cmds)
	}
}

func TestFailedEntryReadsCauseNoOutageForLimits(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Start(t))
	client.AddHook(failEntryReadsHook{})
	s := startServiceWithStore(t, redisstore.New(client), `{fleet: {timeout: 10s}, policies: {
		api: {inbound: ["/"], limits: {quota: 1000000/h, fleet: true}, last_good: {shared: true}}}}`)
	s.status.Store(http.StatusInternalServerError)
	for start := time.Now(); time.Since(start) < 500*time.Millisecond; {
		s.sendRequest("GET /page")
	}
	if _, lost := s.events.Load(observe.FleetLost); lost {
		t.Error("Redis was marked as down, though it replied to every limit")
	}
}
