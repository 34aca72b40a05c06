package lastgood_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/fallback/internal/lastgood"
	"github.com/seawall-go/seawall/internal/fleet"
)

// runWithRemote runs a subtest with one replica on a new remote, under a fake clock.
func runWithRemote(t *testing.T, name string, test func(t *testing.T, m *memoryRemote, a *replica)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			m := newMemoryRemote()
			test(t, m, m.addReplica(t))
		})
	})
}

// waitForReplication waits for the maximum delay of an invalidation.
func waitForReplication() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func TestReplicatedEntries(t *testing.T) {
	runWithRemote(t, "reach a new replica with their age", func(t *testing.T, m *memoryRemote, a *replica) {
		a.store(anonymousRequest, cacheControl{Age: time.Second, MaxAge: time.Minute}, "all")
		time.Sleep(10 * time.Second)
		b := m.addReplica(t)
		if actual, age, _ := b.find(bob); string(actual.Body) != "all" || actual.Status != 200 || age != 11*time.Second {
			t.Errorf("%+v, age %v", actual, age)
		}
		b.assertBody(privateRequest("/p", "Cookie", "bob"), miss)
		b.assertBody(with(bob, func(req *request) { req.MaxAge = 10 * time.Second }), miss)
		b.DenyCaller(b.beginRequest(alice))
		b.assertBody(alice, miss)
		time.Sleep(50 * time.Second)
		b.assertBody(bob, miss)
	})
	runWithRemote(t, "keep their variants apart", func(t *testing.T, m *memoryRemote, a *replica) {
		for _, language := range []string{"en", "de"} {
			a.store(sharedRequest("/p", "Accept-Language", language), cacheControl{Vary: []string{"Accept-Language"}}, language)
		}
		waitForReplication()
		b := m.addReplica(t)
		b.assertBody(sharedRequest("/p", "Accept-Language", "en"), "en")
		b.assertBody(sharedRequest("/p", "Accept-Language", "de"), "de")
		b.assertBody(anonymousRequest, miss)
	})
	runWithRemote(t, "give way to a newer Vary list here", func(_ *testing.T, _ *memoryRemote, a *replica) {
		a.store(anonymousRequest, cacheControl{}, "any")
		waitForReplication()
		a.store(alice, cacheControl{Public: true, Vary: []string{"Cookie"}}, "hers")
		a.assertBody(bob, miss)
	})
	runWithRemote(t, "are never one caller's, and hold nothing of the request", func(t *testing.T, m *memoryRemote, a *replica) {
		a.store(alice, cacheControl{}, "secret")
		a.store(sharedRequest("/q", "Cookie", "alice"), cacheControl{Public: true, Vary: []string{"Cookie"}}, "secret")
		a.store(with(privateRequest("k"), func(req *request) { req.Direction = lastgood.Do }), cacheControl{}, "secret")
		a.DenyCaller(a.beginRequest(alice))
		a.store(alice, cacheControl{NoStore: true}, "secret")
		waitForReplication()
		if _, writes := m.counts(); writes != 0 {
			t.Errorf("%d writes", writes)
		}
		a.store(query(sharedRequest("/secret", "Cookie", "secret", "X-Zq", "secret"), "secret"), cacheControl{Public: true, Vary: []string{"X-Zq"}}, "open")
		waitForReplication()
		if m.hasSeen("secret") || m.hasSeen("shop.test") || !m.hasSeen("open") {
			t.Error("the remote saw the request, or not the response")
		}
	})
	runWithRemote(t, "are paced, and end with the latest", func(t *testing.T, m *memoryRemote, a *replica) {
		for i := range 250 {
			a.store(anonymousRequest, cacheControl{}, strconv.Itoa(i))
			time.Sleep(10 * time.Millisecond)
		}
		waitForReplication()
		m.addReplica(t).assertBody(anonymousRequest, "249")
		if values, _ := m.counts(); values > 4 {
			t.Errorf("%d writes in 2.5s", values)
		}
	})
	runWithRemote(t, "are refreshed now and then while unchanged", func(t *testing.T, m *memoryRemote, a *replica) {
		for range 600 {
			a.store(anonymousRequest, cacheControl{}, "all")
			time.Sleep(100 * time.Millisecond)
		}
		_, age, ok := m.addReplica(t).find(anonymousRequest)
		if values, _ := m.counts(); !ok || age > 6*time.Second || values > 13 {
			t.Errorf("age %v, %v, after %d writes in a minute", age, ok, values)
		}
	})
	runWithRemote(t, "are not replaced by older responses", func(t *testing.T, m *memoryRemote, a *replica) {
		slow := a.beginRequest(anonymousRequest)
		waitForReplication()
		m.addReplica(t).store(anonymousRequest, cacheControl{}, "new")
		waitForReplication()
		a.storeResponse(slow, cacheControl{}, "old")
		waitForReplication()
		m.addReplica(t).assertBody(anonymousRequest, "new")
	})
	runWithRemote(t, "are a miss when anything is damaged", func(t *testing.T, m *memoryRemote, a *replica) {
		a.store(anonymousRequest, cacheControl{}, "all")
		waitForReplication()
		b := m.addReplica(t)
		for name, s := range m.entries {
			damaged := s
			if damaged.Value = append([]byte{0}, s.Value...); len(s.Value) == 0 {
				damaged.expires = time.Time{}
			}
			m.entries[name] = damaged
			b.assertBody(anonymousRequest, miss)
			m.entries[name] = s
		}
		b.assertBody(anonymousRequest, "all")
	})
	runWithRemote(t, "are sent on Close, and not after", func(t *testing.T, m *memoryRemote, a *replica) {
		a.store(anonymousRequest, cacheControl{}, "last")
		a.Close()
		a.store(anonymousRequest, cacheControl{}, "closed")
		a.invalidateURL("/q", "")
		waitForReplication()
		a.assertBody(anonymousRequest, "closed")
		m.addReplica(t).assertBody(anonymousRequest, "last")
	})
}

func TestReplicatedInvalidations(t *testing.T) {
	req := query(anonymousRequest, "a")
	for name, remove := range map[string]func(*replica){
		"gone":       func(r *replica) { r.InvalidateGone(r.beginRequest(req)) },
		"no-store":   func(r *replica) { r.store(req, cacheControl{NoStore: true}, "") },
		"drop path":  func(r *replica) { r.invalidateURL("/p", "") },
		"drop query": func(r *replica) { r.invalidateURL("/p", "a") },
	} {
		runWithRemote(t, name, func(t *testing.T, m *memoryRemote, a *replica) {
			a.store(req, cacheControl{Vary: []string{"Accept"}}, "old")
			a.store(sharedRequest("/q"), cacheControl{}, "other")
			slow := a.beginRequest(req)
			waitForReplication()
			b := m.addReplica(t)
			remove(b)
			b.assertBody(req, miss)
			waitForReplication()
			a.storeResponse(slow, cacheControl{}, "old")
			a.assertBody(req, miss)
			time.Sleep(4 * time.Minute)
			m.addReplica(t).assertBody(req, miss)
			m.addReplica(t).assertBody(sharedRequest("/q"), "other")
			a.store(req, cacheControl{}, "new")
			waitForReplication()
			b.assertBody(req, "new")
		})
	}
	runWithRemote(t, "reach other replicas' own entries, but not later ones", func(t *testing.T, m *memoryRemote, a *replica) {
		a.store(alice, cacheControl{}, "old")
		m.addReplica(t).invalidateURL("/p", "")
		time.Sleep(time.Millisecond)
		a.store(bob, cacheControl{}, "new")
		waitForReplication()
		a.assertBody(alice, miss)
		a.assertBody(bob, "new")
	})
	runWithRemote(t, "hold against a replica that missed the message", func(t *testing.T, m *memoryRemote, a *replica) {
		m.dropsMessages = true
		slow := a.beginRequest(anonymousRequest)
		m.addReplica(t).invalidateURL("/p", "")
		waitForReplication()
		a.storeResponse(slow, cacheControl{}, "old")
		waitForReplication()
		m.addReplica(t).assertBody(anonymousRequest, miss)
	})
	runWithRemote(t, "outlast an outage, as entries do", func(t *testing.T, m *memoryRemote, a *replica) {
		a.store(anonymousRequest, cacheControl{}, "old")
		waitForReplication()
		m.runLocked(func() { m.down = true })
		m.addReplica(t).invalidateURL("/p", "")
		a.store(sharedRequest("/q"), cacheControl{}, "meanwhile")
		time.Sleep(time.Minute)
		m.runLocked(func() { m.down = false })
		waitForReplication()
		a.assertBody(anonymousRequest, miss)
		m.addReplica(t).assertBody(sharedRequest("/q"), "meanwhile")
	})
	runWithRemote(t, "are merged", func(t *testing.T, m *memoryRemote, a *replica) {
		for range 1000 {
			a.InvalidateGone(a.beginRequest(anonymousRequest))
			time.Sleep(time.Millisecond)
		}
		waitForReplication()
		if _, writes := m.counts(); writes > 5 {
			t.Errorf("%d writes for a second of 404s", writes)
		}
	})
	runWithRemote(t, "by a purge hide the remote store's older entries", func(t *testing.T, m *memoryRemote, a *replica) {
		a.store(anonymousRequest, cacheControl{}, "old")
		waitForReplication()
		b := m.addReplica(t)
		b.Purge("", time.Now())
		b.assertBody(anonymousRequest, miss)
		waitForReplication()
		a.store(anonymousRequest, cacheControl{}, "new")
		waitForReplication()
		b.assertBody(anonymousRequest, "new")
	})
}

// blockedRemote is a remote that responses no write until its context ends.
type blockedRemote struct{ *memoryRemote }

func (blockedRemote) Put(ctx context.Context, entries []fleet.Entry) []fleet.Entry {
	<-ctx.Done()
	return entries
}

func TestBlockedRemoteDelaysNeitherCallsNorClose(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, r *replica) {
		r.SetRemote(blockedRemote{newMemoryRemote()})
		r.store(anonymousRequest, cacheControl{}, "first")
		waitForReplication()
		start := time.Now()
		r.invalidateURL("/p", "")
		r.store(anonymousRequest, cacheControl{}, "second")
		r.assertBody(anonymousRequest, "second")
		r.Close()
		if took := time.Since(start); took > time.Second {
			t.Errorf("took %v on the fake clock", took)
		}
	})
}
