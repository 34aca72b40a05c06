package redisstore_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

const (
	ownerKey     = "seawall:v1:program:{fleet}"
	otherProgram = "example.com/other"
	programRules = `
fleet: {timeout: 10s}
features: {reviews: {}, invoices: {}}
policies:
  price: {read_only: true, last_good: {shared: true}, limits: {quota: 100000/h, fleet: true}}
  api: {inbound: /, last_good: {shared: true}, limits: {quota: 100000/h, fleet: true}}
`
)

// readCachedPrice returns the last-good value of key, or "".
func (s *service) readCachedPrice(key string) string {
	value, _ := seawall.Do(s.t.Context(), s.Guard, "price", key, func(context.Context) (string, error) { return "", errors.New("backend failed") })
	return value
}

func (s *service) waitForRejection() {
	s.t.Helper()
	redistest.WaitUntil(s.t, recoveryTimeout, "an error that names Prefix", func() bool {
		state := s.Snapshot().Fleet
		return !state.Up && strings.Contains(state.Error, "redisstore.Prefix")
	})
}

// The test binary is one program, and testdata/billing is another. Its source is
// a .txt file, so that checks of the library's source files do not include it.
func TestTwoProgramsOnTheDefaultPrefix(t *testing.T) {
	t.Parallel()
	billing := filepath.Join(t.TempDir(), "billing.exe")
	build := exec.CommandContext(t.Context(), "go", "build", "-overlay", "testdata/billing/overlay.json", "-o", billing, "./testdata/billing")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	runProgram := func(t *testing.T, path, addr string, prefix []string, expectedLines ...string) {
		t.Helper()
		output, err := exec.CommandContext(t.Context(), path, append([]string{addr, programRules}, prefix...)...).CombinedOutput()
		for _, line := range expectedLines {
			if err != nil || !regexp.MustCompile(line).Match(output) {
				t.Errorf("error %v, expected a line that matches %s in:\n%s", err, line, output)
			}
		}
	}
	startShop := func(t *testing.T, addr string) *service {
		shop, reader := startService(t, addr, programRules), startService(t, addr, programRules)
		_, _ = seawall.Do(t.Context(), shop.Guard, "price", "1", func(context.Context) (string, error) { return "from shop", nil })
		shop.applyOverride(rules.Override{Kind: rules.OverrideFeature, Name: "reviews", Value: "off"})
		reader.waitForEvent(observe.Override)
		redistest.WaitUntil(t, recoveryTimeout, "the entry", func() bool { return reader.readCachedPrice("1") == "from shop" })
		_ = reader.Close()
		return shop
	}

	t.Run("second program is rejected", func(t *testing.T) {
		addr := redistest.Start(t)
		shop := startShop(t, addr)
		runProgram(t, billing, addr, nil, `cached="" reviews=on up=false`,
			`snapshot: .*redisstore\.Prefix`, `event: .*redisstore\.Prefix`, `ERROR .*redisstore\.Prefix`)
		if value, state := shop.readCachedPrice("2"), shop.Feature(t.Context(), "invoices"); value != "" || state != fallback.On || !shop.Snapshot().Fleet.Up {
			t.Errorf("the owner has value %q, feature state %v and %+v", value, state, shop.Snapshot().Fleet)
		}
		_ = shop.Close() // Its data is still in Redis.
		runProgram(t, billing, addr, nil, `cached="" reviews=on up=false`)
	})
	t.Run("explicit prefix is not checked", func(t *testing.T) {
		addr := redistest.Start(t)
		startShop(t, addr)
		runProgram(t, billing, addr, []string{"billing"}, `cached="" reviews=on up=true`)
		runProgram(t, billing, addr, []string{"seawall"}, `cached="from shop" reviews=off up=true`)
	})
	t.Run("renamed executable is the same program", func(t *testing.T) {
		addr, renamed := redistest.Start(t), filepath.Join(t.TempDir(), "server.exe")
		if err := os.Link(billing, renamed); err != nil {
			t.Fatal(err)
		}
		runProgram(t, billing, addr, nil, `up=true`)
		runProgram(t, renamed, addr, nil, `up=true`)
		startService(t, addr, programRules).waitForRejection()
	})
}

// assertNothingIsWritten tries every kind of write, and expects the owner's key to stay the only one.
func assertNothingIsWritten(t *testing.T, s *service, servers ...*redistest.Server) {
	t.Helper()
	for i := range 30 {
		s.sendRequest("GET /" + strconv.Itoa(i))
	}
	s.sendRequest("DELETE /other")
	s.applyOverride(rules.Override{Kind: rules.OverrideFeature, Name: "reviews", Value: "off"})
	s.waitForRejection()
	_ = s.Close() // Close sends what is queued.
	var keys []string
	for _, server := range servers {
		keys = append(keys, server.Client().Keys(t.Context(), "*").Val()...)
	}
	if !slices.Equal(keys, []string{ownerKey}) {
		t.Errorf("keys = %q, expected only %q", keys, ownerKey)
	}
}

func TestRejectedProgramWritesToNoClusterShard(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3)
	cluster.Client().Set(t.Context(), ownerKey, otherProgram, time.Hour)
	assertNothingIsWritten(t, startServiceWithStore(t, redisstore.New(cluster.Client()), programRules), cluster.Nodes...)
}

func TestRejectionIsReportedAfterAnOutageAtStart(t *testing.T) {
	t.Parallel()
	server := redistest.StartServer(t)
	server.Client().Set(t.Context(), ownerKey, otherProgram, time.Hour)
	server.Suspend()
	s := startService(t, server.Addr, strings.Replace(programRules, "10s", "100ms", 1))
	s.waitForEvent(observe.FleetLost)
	server.Resume()
	s.waitForRejection()
	assertNothingIsWritten(t, s, server)
}

func TestRejectedProgramJoinsOnlyAfterTheOwnerHadTimeToReturn(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	client := redistest.Client(t, addr)
	client.Set(t.Context(), ownerKey, otherProgram, time.Hour)
	s := startService(t, addr, programRules)
	s.waitForRejection()
	flushedAt := time.Now()
	client.FlushAll(t.Context())
	redistest.WaitUntil(t, 2*recoveryTimeout, "the program to join", func() bool { return s.Snapshot().Fleet.Up })
	if delay := time.Since(flushedAt); delay < 5*time.Second {
		t.Errorf("it joined %v after the flush, expected at least 5s", delay)
	}
	s.sendRequest("GET /page")
	startFailingService(t, addr, programRules).waitForStatus("GET /page", http.StatusOK)
}

func TestOwnerRestoresItsKeyAfterAFlushWithATTLThatCoversItsData(t *testing.T) {
	t.Parallel()
	const entryTTL = 30 * 24 * time.Hour
	addr := redistest.Start(t)
	r, client := connectAddress(t, addr), redistest.Client(t, addr)
	r.putEntries(newEntry("a", 1, "v", entryTTL))
	client.FlushAll(t.Context())
	redistest.WaitUntil(t, recoveryTimeout, "the owner's key", func() bool { return client.PTTL(t.Context(), ownerKey).Val() > entryTTL })
	if reports := r.getHealthReports(); len(reports) != 0 {
		t.Errorf("health reports = %v, expected none", reports)
	}
}

// Another program can claim the prefix between a loss of data and the owner's next poll.
func TestFormerOwnerNeitherReadsNorWritesEntriesBeforeItsNextPoll(t *testing.T) {
	t.Parallel()
	e := newEntry("a", 1, "v", time.Hour)
	for name, succeeds := range map[string]func(*replica, *redis.Client) bool{
		"read": func(r *replica, _ *redis.Client) bool {
			found, _ := r.Get(t.Context(), []fleet.Name{e.Name})
			return len(found) > 0
		},
		"write": func(r *replica, client *redis.Client) bool {
			r.Put(t.Context(), []fleet.Entry{newEntry("b", 1, "v", time.Hour)})
			return len(client.Keys(t.Context(), "*:copy:*").Val()) > 1
		},
	} {
		addr := redistest.Start(t)
		r, client := connectAddress(t, addr), redistest.Client(t, addr)
		r.putEntries(e)
		r.getEntries("a")
		client.Set(t.Context(), ownerKey, otherProgram, time.Hour)
		if succeeds(r, client) || r.Up() {
			t.Errorf("the %s succeeded, or no outage was reported", name)
		}
	}
}
