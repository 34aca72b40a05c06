package lastgood_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall/fallback/internal/lastgood"
	"github.com/seawall-go/seawall/rules"
)

func TestEntryIsCompleteAndImmutable(t *testing.T) {
	r, req := newReplica(t, largeLimits), sharedRequest("/p")
	record := func(status int, value string) {
		r.Record(&r.rec, r.beginRequest(req), status, cacheControl{}, -1)
		r.rec.WriteString(value)
		r.rec.Header = append(r.rec.Header, fields("Etag", value)...)
		r.rec.Trailer = append(r.rec.Trailer, fields("Sum", value)...)
		r.rec.Commit()
	}
	record(203, "a")
	a, _, _ := r.find(req)
	for _, value := range []string{"b", "c", "d"} {
		record(200, value)
	}
	if a.Status != 203 || string(a.Body) != "a" || !slices.Equal(a.Header, fields("Etag", "a")) || !slices.Equal(a.Trailer, fields("Sum", "a")) {
		t.Errorf("the first response became %+v", a)
	}
	if a, _, _ = r.find(req); a.Status != 200 || a.Header.Get("Etag") != "d" || a.Trailer.Get("Sum") != "d" {
		t.Errorf("the last response is %+v", a)
	}
	if s := r.Stats(); s.Copies != 1 || s.Hits != 2 || s.Misses != 0 {
		t.Errorf("%+v", s)
	}
}

func TestChangedBodiesRoundTrip(t *testing.T) {
	r, req, random := newReplica(t, largeLimits), sharedRequest("/p"), rand.New(rand.NewPCG(1, 2))
	var body []byte
	for range 2000 {
		switch random.IntN(4) {
		case 0:
			body = body[:random.IntN(len(body)+1)/2*random.IntN(3)]
		case 1:
			body = append(body, bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(900))...)
		case 2:
			if len(body) > 0 {
				body[random.IntN(len(body))]++
			}
		}
		r.Record(&r.rec, r.beginRequest(req), 200, cacheControl{}, []int64{-1, int64(len(body))}[random.IntN(2)])
		for chunk := range slices.Chunk(body, 1+random.IntN(700)) {
			r.rec.Write(chunk)
		}
		r.rec.Commit()
		if random.IntN(3) == 0 {
			r.assertBody(req, string(body))
		}
	}
}

func TestIncompleteResponsePreservesEntry(t *testing.T) {
	r, req := newReplica(t, largeLimits), sharedRequest("/p")
	r.store(req, cacheControl{}, "whole")
	for _, end := range []func(){r.rec.Discard, r.rec.Commit} {
		r.Record(&r.rec, r.beginRequest(req), 200, cacheControl{}, 5)
		r.rec.WriteString("wha")
		end()
		r.assertBody(req, "whole")
	}
}

func TestUnstorableResponseRemovesEntry(t *testing.T) {
	huge := strings.Repeat("x", 1<<20+1)
	for name, rejected := range map[string]func(*replica, request) bool{
		"no-store": func(r *replica, req request) bool {
			return r.store(req, cacheControl{NoStore: true}, "") == lastgood.NotStorable
		},
		"too old": func(r *replica, req request) bool {
			return r.store(req, cacheControl{Age: time.Hour}, "") == lastgood.NotStorable
		},
		"too large": func(r *replica, req request) bool { return r.store(req, cacheControl{}, huge) == lastgood.TooLarge },
		"grows too large": func(r *replica, req request) bool {
			r.Record(&r.rec, r.beginRequest(req), 200, cacheControl{}, -1)
			defer r.rec.Commit()
			return r.rec.WriteString(huge[1:]) && !r.rec.WriteString("x")
		},
	} {
		run(t, name, func(t *testing.T, r *replica) {
			r.store(anonymousRequest, cacheControl{}, "all")
			r.store(alice, cacheControl{}, "hers")
			if !rejected(r, alice) {
				t.Error("not rejected")
			}
			r.assertBody(alice, "all")
			rejected(r, anonymousRequest)
			r.assertBody(anonymousRequest, miss)
		})
	}
}

func TestOlderResponseDoesNotReplaceEntry(t *testing.T) {
	runWithFakeClock(t, func(_ *testing.T, r *replica) {
		req := sharedRequest("/p")
		slow := r.beginRequest(req)
		time.Sleep(time.Millisecond)
		r.store(req, cacheControl{}, "new")
		r.storeResponse(slow, cacheControl{}, "old")
		r.storeResponse(slow, cacheControl{}, strings.Repeat("old", 100))
		r.storeResponse(slow, cacheControl{NoStore: true}, "old")
		r.assertBody(req, "new")
	})
}

func TestAge(t *testing.T) {
	req := sharedRequest("/p")
	run(t, "counts from the request, and serving does not renew it", func(t *testing.T, r *replica) {
		slow := r.beginRequest(req)
		time.Sleep(time.Minute)
		r.storeResponse(slow, cacheControl{Age: time.Minute}, "it")
		for expected := 2 * time.Minute; expected <= req.MaxAge; expected += time.Minute {
			if _, age, ok := r.find(req); !ok || age != expected {
				t.Errorf("age %v, %v; expected %v", age, ok, expected)
			}
			time.Sleep(time.Minute)
		}
		r.assertBody(req, miss)
	})
	run(t, "an unchanged response renews it", func(_ *testing.T, r *replica) {
		for range 3 {
			r.store(req, cacheControl{}, "it")
			time.Sleep(4 * time.Minute)
		}
		r.assertBody(req, "it")
	})
	run(t, "the response can only shorten it", func(_ *testing.T, r *replica) {
		r.store(req, cacheControl{MaxAge: time.Second}, "brief")
		r.store(sharedRequest("/q"), cacheControl{MaxAge: time.Hour}, "long")
		time.Sleep(time.Second + 1)
		r.assertBody(req, miss)
		time.Sleep(req.MaxAge)
		r.assertBody(sharedRequest("/q"), miss)
	})
	run(t, "a lowered max_age applies at once", func(_ *testing.T, r *replica) {
		r.store(req, cacheControl{}, "it")
		time.Sleep(2 * time.Second)
		r.assertBody(with(req, func(req *request) { req.MaxAge = time.Second }), miss)
	})
}

func TestReadersNeverSeeARecycledBuffer(t *testing.T) {
	first := newReplica(t, rules.Store{MaxBytes: 6 << 10, MaxBody: 2 << 10})
	var wg sync.WaitGroup
	for seed := range uint64(4) {
		wg.Go(func() {
			r, random := &replica{Store: first.Store, t: t, clock: first.clock}, rand.New(rand.NewPCG(seed, 0))
			var held []byte
			for range 1500 {
				path := "/" + string(rune('a'+random.IntN(5)))
				switch random.IntN(10) {
				case 0:
					r.invalidateURL(path, "")
				case 1:
					r.Stats()
				case 2, 3:
					if a, _, ok := r.find(sharedRequest(path)); ok {
						if held = a.Body; string(held[:2]) != path {
							t.Errorf("%s got %.5s", path, held)
						}
					}
				default:
					r.store(sharedRequest(path), cacheControl{}, strings.Repeat(path+string(rune('0'+random.IntN(2))), 200+100*random.IntN(2)))
				}
				if held != nil && !bytes.Equal(held[3:], held[:len(held)-3]) {
					t.Errorf("torn body %q", held)
				}
			}
		})
	}
	wg.Wait()
	first.Purge("", time.Now())
	if s := first.Stats(); s.Copies != 0 || s.Bytes != 0 {
		t.Errorf("after a purge: %+v", s)
	}
}
