package lastgood_test

import (
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/rules"
)

func newPageRequest(kind string, i int) request {
	return sharedRequest("/" + kind + "/" + strconv.Itoa(i))
}

func measureHeap() int64 {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// measureHeapAfter returns the heap that a store holds after so many distinct URLs.
func measureHeapAfter(r *replica, urls, size int) int64 {
	body, before := strings.Repeat("x", size), measureHeap()
	for i := range urls {
		r.Record(&r.rec, r.beginRequest(newPageRequest("scan", i)), 200, cacheControl{}, -1)
		r.rec.WriteString(body)
		r.rec.Header = append(r.rec.Header, fields("Content-Type", "text/plain", "Etag", strconv.Itoa(i))...)
		r.rec.Commit()
	}
	defer runtime.KeepAlive(r)
	return measureHeap() - before
}

func TestTheHeapStaysNearMaxBytes(t *testing.T) {
	const maxBytes = 2 << 20
	r := newReplica(t, rules.Store{MaxBytes: maxBytes, MaxBody: 1 << 20})
	held := measureHeapAfter(r, 10_000, 10)
	if s := r.Stats(); s.Bytes > maxBytes || held > maxBytes*11/10 || held < maxBytes/2 {
		t.Errorf("the heap grew by %d; %+v", held, s)
	}
	// The maps that many small entries needed must not stay beside a few large ones.
	if held += measureHeapAfter(r, 100, 64<<10); held > maxBytes*11/10 {
		t.Errorf("with large entries the heap grew by %d", held)
	}
}

func TestABodyMayTakeNearlyTheWholeBudget(t *testing.T) {
	r := newReplica(t, rules.Store{MaxBytes: 64 << 10, MaxBody: 1 << 20})
	for i, size := range []int{100, 30 << 10, 62 << 10, 62 << 10, 100} {
		body := strings.Repeat("x", size)
		r.store(newPageRequest("p", i), cacheControl{}, body)
		r.assertBody(newPageRequest("p", i), body)
		if s := r.Stats(); s.Bytes > s.MaxBytes {
			t.Errorf("%+v", s)
		}
	}
	r.store(anonymousRequest, cacheControl{}, "old")
	r.store(anonymousRequest, cacheControl{}, strings.Repeat("x", 64<<10))
	r.assertBody(anonymousRequest, miss)
	r.assertBody(newPageRequest("p", 4), strings.Repeat("x", 100))
}

func TestUpdateEvictsToNewLimits(t *testing.T) {
	r := newReplica(t, largeLimits)
	for i := range 1000 {
		r.store(newPageRequest("p", i), cacheControl{}, "it")
		r.store(anonymousRequest, cacheControl{}, "popular")
	}
	r.Update(rules.Store{MaxBytes: 64 << 10, MaxBody: 10})
	if s := r.Stats(); s.Bytes > 64<<10 || s.Bytes < 60<<10 || s.MaxBytes != 64<<10 {
		t.Errorf("%+v", s)
	}
	r.assertBody(anonymousRequest, "popular")
	if r.store(alice, cacheControl{}, "eleven byte") == 0 {
		t.Error("the new max_body does not apply")
	}
}

func TestTrafficRemovesExpiredEntries(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, r *replica) {
		before := measureHeap()
		held := measureHeapAfter(r, 1000, 4<<10)
		time.Sleep(6 * time.Minute)
		for range 5 {
			r.store(anonymousRequest, cacheControl{}, "it")
			time.Sleep(time.Second)
		}
		if left := measureHeap() - before; left > held/10 {
			t.Errorf("%d of %d bytes are left", left, held)
		}
		r.DenyCaller(r.beginRequest(alice))
		time.Sleep(2 * time.Hour)
		if s := r.Stats(); s.Copies != 0 || s.Bytes != 0 {
			t.Errorf("%+v", s)
		}
	})
}

func TestSpikesEvictNoPopularEntryOrDenial(t *testing.T) {
	r := newReplica(t, rules.Store{MaxBytes: 256 << 10, MaxBody: 1 << 10})
	scanned := 0
	scan := func(n int) {
		for range n {
			scanned++
			r.store(newPageRequest("scan", scanned), cacheControl{}, "once")
		}
	}
	// The second batch is stored while the first fills the store and a scan is running.
	for _, kind := range []string{"old", "new"} {
		for range 10 {
			for i := range 200 {
				r.store(newPageRequest(kind, i), cacheControl{}, kind)
				scan(i % 2)
			}
		}
		r.DenyCaller(r.beginRequest(alice))
		scan(1500)
		r.store(anonymousRequest, cacheControl{}, "all")
		r.assertBody(alice, miss)
		for i := range 1000 {
			r.DenyCaller(r.beginRequest(sharedRequest("/p", "Cookie", strconv.Itoa(i))))
		}
		isStored := 0
		for i := range 200 {
			if r.body(newPageRequest(kind, i)) == kind {
				isStored++
			}
		}
		if s := r.Stats(); isStored < 160 || s.Bytes > s.MaxBytes {
			t.Errorf("%d of 200 %s entries are left; %+v", isStored, kind, s)
		}
	}
}

// measureOutageHitRate warms a store, scans it, and returns the share of reads that then have
// an entry, and the share that would if nothing were ever evicted.
func measureOutageHitRate(r *replica, products int) (hits, ceiling float64) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, uint64(products-1))
	body, seen := strings.Repeat("x", 2<<10), map[int]bool{}
	for range 10 * products {
		i := int(zipf.Uint64())
		seen[i] = true
		r.store(newPageRequest("products", i), cacheControl{}, body)
	}
	for i := range 20 * products {
		r.store(newPageRequest("scan", i), cacheControl{}, body)
	}
	reads := 5 * products
	for range reads {
		i := int(zipf.Uint64())
		if _, _, ok := r.find(newPageRequest("products", i)); ok {
			hits++
		}
		if seen[i] {
			ceiling++
		}
	}
	return hits / float64(reads), ceiling / float64(reads)
}

func TestHitRateAfterScan(t *testing.T) {
	hits, ceiling := measureOutageHitRate(newReplica(t, rules.Store{MaxBytes: largeLimits.MaxBytes / 20, MaxBody: 1 << 20}), 500)
	if hits < 0.9 {
		t.Errorf("%.3f of reads have an entry, of a possible %.3f", hits, ceiling)
	}
}
