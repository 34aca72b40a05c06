package redisstore_test

import (
	"crypto/sha256"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/redisstore"
)

func newEntry(name string, timestamp int64, value string, ttl time.Duration) fleet.Entry {
	return fleet.Entry{Name: sha256.Sum256([]byte(name)), Stamp: timestamp, Value: []byte(value), TTL: ttl}
}

func (r *replica) putEntries(entries ...fleet.Entry) {
	r.t.Helper()
	if failed := r.Put(r.t.Context(), entries); len(failed) > 0 {
		r.t.Fatalf("%d of %d entries failed", len(failed), len(entries))
	}
}

func (r *replica) getEntries(names ...string) []fleet.Entry {
	r.t.Helper()
	var hashes []fleet.Name
	for _, name := range names {
		hashes = append(hashes, sha256.Sum256([]byte(name)))
	}
	found, err := r.Get(r.t.Context(), hashes)
	if err != nil {
		r.t.Fatal(err)
	}
	return found
}

func (r *replica) publishInvalidation(message string) {
	if err := r.Announce(r.t.Context(), []byte(message)); err != nil {
		r.t.Error(err)
	}
}

func TestHighestTimestampWinsAndTTLNeverShrinks(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	r, client := connectAddress(t, addr), redistest.Client(t, addr)
	const maxTimestamp = 1<<53 - 1
	for _, step := range []struct {
		put      fleet.Entry
		expected string
		ttl      time.Duration
	}{
		{newEntry("a", maxTimestamp-2, "a b\x00\xff", time.Hour), "a b\x00\xff", time.Hour},
		{newEntry("a", maxTimestamp-3, "older", 2*time.Hour), "a b\x00\xff", 2 * time.Hour},
		{newEntry("a", maxTimestamp-2, "equal", time.Minute), "equal", 2 * time.Hour},
		{newEntry("a", maxTimestamp, "", time.Minute), "", 2 * time.Hour},
	} {
		r.putEntries(step.put)
		found := r.getEntries("absent", "a")
		if len(found) != 1 || string(found[0].Value) != step.expected || found[0].Name != step.put.Name || found[0].Stamp < maxTimestamp-2 {
			t.Fatalf("after %q: %+v", step.put.Value, found)
		}
		key := client.Keys(t.Context(), "*:copy:*").Val()[0]
		if actual := client.PTTL(t.Context(), key).Val().Round(time.Minute); actual != step.ttl {
			t.Errorf("after %q TTL = %v, expected %v", step.put.Value, actual, step.ttl)
		}
	}
}

func TestInvalidEntryIsAMissAndIsOverwritten(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	r, client, ctx := connectAddress(t, addr), redistest.Client(t, addr), t.Context()
	r.putEntries(newEntry("a", 1, "good", time.Minute))
	key := client.Keys(ctx, "*:copy:*").Val()[0]
	for _, invalid := range [][2]string{
		{"set", ""}, {"set", "1 x y"}, {"set", "2 0000000000000009 newer format"}, {"set", "1 9999999999999999 x"}, {"rpush", "x"},
	} {
		client.Del(ctx, key)
		client.Do(ctx, invalid[0], key, invalid[1])
		if found := r.getEntries("a"); len(found) != 0 {
			t.Errorf("%q was read as %+v", invalid, found)
		}
		r.putEntries(newEntry("a", 1, "good", time.Minute))
		if len(r.getEntries("a")) != 1 {
			t.Errorf("%q was not overwritten", invalid)
		}
	}
}

func TestInvalidationsArriveInOrderFromConnectionTime(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	a := connectAddress(t, addr)
	a.publishInvalidation("before")
	time.Sleep(time.Second) // The connection time is accurate to a round trip.
	b := connectAddress(t, addr)
	var expected []string
	for i := range 150 {
		expected = append(expected, "\x00\xff"+strconv.Itoa(i))
		a.publishInvalidation(expected[i])
	}
	b.waitUntil("the messages", func() bool { return slices.Equal(b.messages, expected) })
}

func TestDisconnectedReplicaReadsBacklogOrDetectsGap(t *testing.T) {
	t.Parallel()
	addr := redistest.StartServer(t).Addr
	for _, missed := range []int{320, 4160} {
		prefix := redisstore.Prefix(strconv.Itoa(missed))
		client, reconnect := redistest.Client(t, addr), make(chan struct{})
		client.AddHook(pipelineHook{"removals", func() { <-reconnect }})
		a, b := connectAddress(t, addr, prefix), connectClient(t, client, longTimeout, prefix)
		runConcurrently(32, missed/32, func(int) bool {
			a.publishInvalidation("x")
			return true
		})
		a.publishInvalidation("last")
		close(reconnect)
		b.waitUntil("the last message", func() bool { return slices.Contains(b.messages, "last") })
		b.Close()
		if gap := len(b.missed) > 0; gap != (missed > 4096) || !gap && len(b.messages) != missed+1 {
			t.Errorf("missed %d: got %d messages, gap %v", missed, len(b.messages), gap)
		}
	}
}

func TestHighestVersionReachesRunningAndNewReplicas(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	a, b := connectAddress(t, addr), connectAddress(t, addr)
	a.Share("x", []byte("negative"), -5, time.Time{})
	b.waitForValue("negative")
	a.Share("x", []byte("high est"), math.MaxInt64, time.Time{})
	b.Share("x", []byte("lower"), math.MaxInt64-1, time.Time{})
	b.waitForValue("high est")
	connectAddress(t, addr).waitForValue("high est")
}

func TestExpiredValueReplacesOldVersionAndSkipsNewReplicas(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	a, b := connectAddress(t, addr), connectAddress(t, addr)
	a.Share("x", []byte("for ever"), 1, time.Time{})
	b.waitForValue("for ever")
	a.Share("x", []byte("over"), 2, time.Now().Add(-time.Second))
	a.Share("ancient", []byte("over"), 2, time.Now().Add(-48*time.Hour))
	a.Share("y", []byte("live"), 2, time.Now().Add(time.Hour))
	b.waitForValue("over")
	late := connectAddress(t, addr)
	late.waitForValue("live")
	late.Close()
	if len(late.shared) != 1 {
		t.Errorf("a new replica got %v", late.shared)
	}
	if redistest.Client(t, addr).HExists(t.Context(), "seawall:v1:overrides:{fleet}", "ancient").Val() {
		t.Error("a value long expired is still stored")
	}
}

func TestAnyReplicaRestoresValuesThatRedisLost(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	a, b, client := connectAddress(t, addr), connectAddress(t, addr), redistest.Client(t, addr)
	a.Share("x", []byte("v"), 1, time.Time{})
	a.Close() // Close still sends it.
	b.waitForValue("v")
	client.FlushAll(t.Context())
	connectAddress(t, addr).waitForValue("v")

	for _, key := range []string{"seawall:v1:overrides:{fleet}", "seawall:v1:removals:{fleet}"} {
		client.Set(t.Context(), key, "invalid", 0)
	}
	late := connectAddress(t, addr)
	late.waitForValue("v")
	b.publishInvalidation("n")
	late.waitUntil("a message", func() bool { return len(late.messages) == 1 })
}

func TestPrefixesIsolateServices(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	a, b := connectAddress(t, addr, redisstore.Prefix("a")), connectAddress(t, addr, redisstore.Prefix("b"))
	a.Share("x", []byte("a's"), 1, time.Time{})
	a.publishInvalidation("a's")
	a.putEntries(newEntry("k", 1, "a's", time.Minute))
	if countAdmitted("k", newDailySpec(limit.Window, 5), a, b) != 10 || len(b.getEntries("k")) != 0 {
		t.Error("counters or entries are shared")
	}
	connectAddress(t, addr, redisstore.Prefix("a")).waitForValue("a's")
	other := connectAddress(t, addr, redisstore.Prefix("b"))
	other.Share("y", []byte("b's"), 1, time.Time{})
	other.publishInvalidation("b's")
	b.waitUntil("the updates under its prefix", func() bool { return slices.Contains(b.shared, "b's") && len(b.messages) > 0 })
	b.Close()
	if len(b.shared) != 1 || b.messages[0] != "b's" {
		t.Errorf("b got %v and %q", b.shared, b.messages)
	}
}
