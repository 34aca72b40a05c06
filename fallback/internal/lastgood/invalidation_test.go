package lastgood_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/seawall-go/seawall/fallback/internal/lastgood"
)

var alice, bob, anonymousRequest = sharedRequest("/p", "Cookie", "alice"), sharedRequest("/p", "Cookie", "bob"), sharedRequest("/p")

func TestGoneRemovesCallersEntries(t *testing.T) {
	run(t, "own and shared", func(_ *testing.T, r *replica) {
		r.store(anonymousRequest, cacheControl{}, "all")
		r.store(alice, cacheControl{}, "hers")
		r.store(bob, cacheControl{}, "his")
		r.InvalidateGone(r.beginRequest(alice))
		r.assertBody(alice, miss)
		r.assertBody(bob, "his")
	})
	run(t, "other variants stay", func(_ *testing.T, r *replica) {
		en, de := sharedRequest("/p", "Accept-Language", "en"), sharedRequest("/p", "Accept-Language", "de")
		r.store(en, cacheControl{Vary: []string{"Accept-Language"}}, "hello")
		r.store(de, cacheControl{Vary: []string{"Accept-Language"}}, "hallo")
		r.InvalidateGone(r.beginRequest(de))
		r.assertBody(de, miss)
		r.assertBody(en, "hello")
	})
	run(t, "while shared is off", func(_ *testing.T, r *replica) {
		r.store(anonymousRequest, cacheControl{}, "all")
		r.InvalidateGone(r.beginRequest(privateRequest("/p")))
		r.assertBody(anonymousRequest, miss)
	})
}

func TestDenialAppliesOnlyToItsCaller(t *testing.T) {
	for name, rejected := range map[string]request{
		"cookie": alice, "named": withCaller(anonymousRequest, "alice"),
		"anonymousRequest": with(anonymousRequest, func(req *request) { req.Peer = []byte{9} }),
	} {
		run(t, name, func(_ *testing.T, r *replica) {
			r.store(rejected, cacheControl{}, "old")
			r.store(anonymousRequest, cacheControl{}, "all")
			slow := r.beginRequest(rejected)
			r.DenyCaller(r.beginRequest(rejected))
			r.assertBody(rejected, miss)
			r.assertBody(bob, "all")

			r.storeResponse(slow, cacheControl{Public: true}, "late")
			time.Sleep(10 * time.Minute)
			r.invalidateURL("/p", "")
			r.store(anonymousRequest, cacheControl{}, "newer")
			r.assertBody(rejected, miss)

			r.store(rejected, cacheControl{Public: true}, "allowed again")
			r.assertBody(rejected, "allowed again")
		})
	}
}

func TestInvalidateURL(t *testing.T) {
	for dropped, left := range map[string][3]string{"": {miss, miss, miss}, "a": {miss, miss, "it"}, "c": {miss, "it", "it"}} {
		run(t, "query "+dropped, func(_ *testing.T, r *replica) {
			queries := [3]string{"", "a", "b"}
			askers := []request{alice, with(anonymousRequest, func(req *request) { req.Policy, req.Variant, req.Host = "other", "POST", "SHOP.test" })}
			spared := []request{sharedRequest("/p/1"), with(anonymousRequest, func(req *request) { req.Direction = lastgood.Outbound })}
			for _, req := range append(askers, spared...) {
				for _, text := range queries {
					r.store(query(req, text), cacheControl{Vary: []string{"Accept"}}, "it")
				}
			}
			r.invalidateURL("/p", dropped)
			for i, text := range queries {
				for j := range 2 {
					r.assertBody(query(askers[j], text), left[i])
					r.assertBody(query(spared[j], text), "it")
				}
			}
		})
	}
}

func TestInFlightReadDoesNotUndoInvalidation(t *testing.T) {
	for name, remove := range map[string]func(*replica){
		"gone":      func(r *replica) { r.InvalidateGone(r.beginRequest(alice)) },
		"forbidden": func(r *replica) { r.DenyCaller(r.beginRequest(alice)) },
		"no-store":  func(r *replica) { r.store(alice, cacheControl{NoStore: true, Public: true}, "") },
		"drop":      func(r *replica) { r.invalidateURL("/p", "") },
		"purge":     func(r *replica) { r.Purge("product", time.Now()) },
		"purge long ago": func(r *replica) {
			r.Purge("product", time.Now())
			for i := range 9000 {
				r.Purge(strconv.Itoa(i), time.Now())
			}
		},
		"drop long ago": func(r *replica) {
			r.invalidateURL("/p", "")
			for i := range 9000 {
				r.invalidateURL(strconv.Itoa(i), "")
			}
		},
	} {
		run(t, name, func(_ *testing.T, r *replica) {
			var halfway lastgood.Recording
			r.store(alice, cacheControl{}, "old")
			r.Record(&halfway, r.beginRequest(alice), 200, cacheControl{}, -1)
			halfway.WriteString("old")
			waiting := r.beginRequest(alice)
			remove(r)
			halfway.Commit()
			r.storeResponse(waiting, cacheControl{Public: true}, "old")
			r.assertBody(alice, miss)
			r.store(alice, cacheControl{}, "new")
			r.assertBody(alice, "new")
		})
	}
}

func TestPurgePreservesOtherPoliciesAndLaterEntries(t *testing.T) {
	runWithFakeClock(t, func(_ *testing.T, r *replica) {
		other := with(anonymousRequest, func(req *request) { req.Policy = "other" })
		r.store(anonymousRequest, cacheControl{}, "old")
		r.store(other, cacheControl{}, "other")
		then := time.Now()
		time.Sleep(time.Second)
		r.store(sharedRequest("/q"), cacheControl{}, "new")
		r.Purge("product", then)
		r.assertBody(anonymousRequest, miss)
		r.assertBody(other, "other")
		r.Purge("", then)
		r.assertBody(other, miss)
		r.assertBody(sharedRequest("/q"), "new")
	})
}
