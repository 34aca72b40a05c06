package lastgood_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/seawall-go/seawall/fallback/internal/lastgood"
	"github.com/seawall-go/seawall/rules"
)

func withRoute(req request, route string) request {
	return with(req, func(req *request) { req.Route = route })
}

func TestRouteBecomesPrivateAfterAnonymousRejection(t *testing.T) {
	authorized, other := sharedRequest("/p", "X-Unlisted", "1"), withRoute(sharedRequest("/other"), "/other")
	runWithRemote(t, "on every replica, and for that route alone", func(t *testing.T, m *memoryRemote, a *replica) {
		b := m.addReplica(t)
		for _, r := range []*replica{a, b} {
			r.store(authorized, cacheControl{}, "secret")
			r.store(other, cacheControl{}, "other")
		}
		waitForReplication()
		if !a.RequireCredentials(a.beginRequest(sharedRequest("/q"))) || a.RequireCredentials(a.beginRequest(anonymousRequest)) {
			t.Error("RequireCredentials must return true exactly once")
		}
		waitForReplication()
		for _, r := range []*replica{a, b, m.addReplica(t)} {
			r.assertBody(other, "other")
			r.assertBody(anonymousRequest, miss)
			r.store(authorized, cacheControl{Public: true}, "secret")
			r.assertBody(anonymousRequest, miss)
			r.store(alice, cacheControl{}, "private")
			r.assertBody(alice, "private")
		}
	})
	runWithRemote(t, "on a replica that starts later and has its own entry", func(t *testing.T, m *memoryRemote, a *replica) {
		a.RequireCredentials(a.beginRequest(anonymousRequest))
		time.Sleep(time.Hour)
		b := m.addReplica(t)
		b.store(authorized, cacheControl{}, "secret")
		waitForReplication()
		b.assertBody(anonymousRequest, miss)
	})
	run(t, "a new pattern does not expose earlier entries", func(_ *testing.T, r *replica) {
		r.store(authorized, cacheControl{}, "secret")
		time.Sleep(time.Second)
		r.RequireCredentials(r.beginRequest(anonymousRequest))
		r.assertBody(withRoute(anonymousRequest, "/{id}"), miss)
	})
	run(t, "not for a request with credentials, nor under public", func(t *testing.T, r *replica) {
		r.store(anonymousRequest, cacheControl{}, "all")
		reported := r.RequireCredentials(r.beginRequest(alice))
		r.assertBody(anonymousRequest, "all")
		if reported || r.RequireCredentials(r.beginRequest(withPublic(anonymousRequest))) {
			t.Error("RequireCredentials returned true")
		}
		r.assertBody(withPublic(anonymousRequest), "all")
	})
}

func TestCallerInvalidationReachesOtherReplicas(t *testing.T) {
	for name, invalidate := range map[string]func(*lastgood.Store, *request){
		"forbidden": (*lastgood.Store).DenyCaller, "gone": (*lastgood.Store).InvalidateGone,
	} {
		for _, side := range []uint8{lastgood.Inbound, lastgood.Outbound} {
			runWithRemote(t, name, func(t *testing.T, m *memoryRemote, a *replica) {
				newRequest := func(token string, peer byte) request {
					return with(privateRequest("/p", "Authorization", token), func(req *request) { req.Direction, req.Peer = side, []byte{peer} })
				}
				b := m.addReplica(t)
				b.store(newRequest("alice", 2), cacheControl{}, "alice")
				b.store(newRequest("bob", 2), cacheControl{}, "bob")
				invalidate(a.Store, a.beginRequest(newRequest("alice", 1)))
				waitForReplication()
				b.assertBody(newRequest("alice", 2), miss)
				b.assertBody(newRequest("bob", 2), "bob")
				b.store(newRequest("alice", 2), cacheControl{}, "new")
				b.assertBody(newRequest("alice", 2), "new")
			})
		}
	}
}

func TestDenialOfSharedEntryIsReplicatedUntilSuccess(t *testing.T) {
	runWithRemote(t, "after an outage of the remote", func(t *testing.T, m *memoryRemote, a *replica) {
		b := m.addReplica(t)
		b.store(anonymousRequest, cacheControl{}, "all")
		m.runLocked(func() { m.down = true })
		a.DenyCaller(a.beginRequest(alice))
		waitForReplication()
		m.runLocked(func() { m.down = false })
		waitForReplication()
		b.assertBody(alice, miss)
		b.assertBody(bob, "all")
		a.store(alice, cacheControl{}, "private")
		waitForReplication()
		b.assertBody(alice, "all")
	})
}

func TestRejectionSpikeIsBoundedAndDoesNotPurge(t *testing.T) {
	runWithRemote(t, "100,000 tokens", func(t *testing.T, m *memoryRemote, a *replica) {
		a.OnOverflow(func() { t.Error("the spike caused a purge") })
		b := m.addReplica(t)
		for _, r := range []*replica{a, b} {
			r.store(alice, cacheControl{}, "alice")
			r.store(bob, cacheControl{}, "bob")
		}
		for i := range 100_000 {
			a.DenyCaller(a.beginRequest(sharedRequest("/p", "Authorization", strconv.Itoa(i))))
		}
		a.DenyCaller(a.beginRequest(alice))
		waitForReplication()
		b.assertBody(alice, miss)
		b.assertBody(bob, "bob")
		if _, writeCount := m.counts(); writeCount != 0 || b.Stats().Bytes > 4<<20 {
			t.Errorf("%d remote writes and %d bytes, expected 0 and at most 4 MiB", writeCount, b.Stats().Bytes)
		}
	})
}

func (r *replica) beginRPC(req request) request {
	r.BeginRPC(&req)
	return req
}

func (r *replica) writeRPC(req request, configs ...*rules.LastGood) {
	configs = append(configs, &rules.LastGood{Shared: true, MaxAge: req.MaxAge})
	r.InvalidateService(&req, slices.Values(configs), requestValues{&req})
}

func TestRPCWriteInvalidatesCallersEntriesOfService(t *testing.T) {
	const get, remove = "/shop.Cart/Get", "/shop.Cart/Delete"
	runWithRemote(t, "private entries", func(t *testing.T, m *memoryRemote, a *replica) {
		b, by := m.addReplica(t), []rules.Key{"header:X-Id"}
		reads := map[string]request{
			"alice":         privateRequest(get, "Authorization", "alice"),
			"alice by":      withBy(privateRequest(get, "X-Id", "alice"), by...),
			"bob":           privateRequest(get, "Authorization", "bob"),
			"bob by":        withBy(privateRequest(get, "X-Id", "bob"), by...),
			"other service": privateRequest("/shop.Carts/Get", "Authorization", "alice"),
		}
		for body, req := range reads {
			a.store(a.beginRPC(req), cacheControl{}, body)
			b.store(b.beginRPC(req), cacheControl{}, body)
		}
		inFlight := a.beginRequest(a.beginRPC(reads["alice"]))
		a.writeRPC(privateRequest(remove, "Authorization", "alice", "X-Id", "alice", "Idempotency-Key", "1", "X-Signature", "2"), &rules.LastGood{By: by})
		a.storeResponse(inFlight, cacheControl{}, "outdated")
		waitForReplication()
		for _, r := range []*replica{a, b} {
			for expected, req := range reads {
				if expected == "alice" || expected == "alice by" {
					expected = miss
				}
				r.assertBody(r.beginRPC(req), expected)
			}
			r.store(r.beginRPC(reads["alice"]), cacheControl{}, "new")
			r.assertBody(r.beginRPC(reads["alice"]), "new")
		}
	})
	runWithRemote(t, "a shared entry, also on a replica that starts later", func(t *testing.T, m *memoryRemote, a *replica) {
		a.store(a.beginRPC(sharedRequest(get)), cacheControl{}, "all")
		a.writeRPC(sharedRequest(remove, "Authorization", "alice"))
		time.Sleep(4 * time.Minute)
		for _, r := range []*replica{a, m.addReplica(t)} {
			r.assertBody(r.beginRPC(sharedRequest(get, "Authorization", "alice")), miss)
			r.assertBody(r.beginRPC(sharedRequest(get, "Authorization", "bob")), "all")
		}
	})
	run(t, "after more writers than the log holds", func(t *testing.T, r *replica) {
		if r.MayHaveServiceEntries(remove) {
			t.Error("MayHaveServiceEntries is true before any read")
		}
		const readerCount = 1000
		newRead := func(i int) request { return r.beginRPC(privateRequest(get, "Authorization", strconv.Itoa(i))) }
		for i := range readerCount + 1 {
			r.store(newRead(i), cacheControl{}, "old")
		}
		for i := range 40_000 {
			r.writeRPC(privateRequest(remove, "Authorization", strconv.Itoa(readerCount+i)))
		}
		r.assertBody(newRead(readerCount), miss)
		hitCount := 0
		for i := range readerCount {
			if r.body(newRead(i)) == "old" {
				hitCount++
			}
		}
		if hitCount < readerCount*8/10 || !r.MayHaveServiceEntries(remove) {
			t.Errorf("%d of %d other callers stored their entry, expected 80%%", hitCount, readerCount)
		}
	})
}
