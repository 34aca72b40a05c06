package lastgood_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"testing"

	"github.com/seawall-go/seawall/fallback/internal/lastgood"
)

var (
	anonymous = []string{"User-Agent", "Go-http-client/1.1", "Accept", "application/json", "Accept-Encoding", "gzip"}
	signedIn  = append([]string{
		"Authorization", "Bearer 0123456789abcdef0123456789abcdef", "Cookie", "session=0123456789abcdef",
		"Accept-Language", "en-GB,en;q=0.9", "Referer", "https://shop.test/", "X-Forwarded-For", "198.51.100.1",
		"X-App-Version", "4.2", "Traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
	}, anonymous...)
)

var workloads = []struct {
	name         string
	req          request
	cacheControl cacheControl
	size         int
	changing     bool
}{
	{name: "shared 2KiB", req: sharedRequest("/products/1", anonymous...), size: 2 << 10},
	{name: "shared 64KiB", req: sharedRequest("/products/1", anonymous...), size: 64 << 10},
	{name: "varying 2KiB", req: sharedRequest("/products/1", anonymous...), size: 2 << 10, cacheControl: cacheControl{Vary: []string{"Accept-Encoding"}}},
	{name: "own 2KiB", req: privateRequest("/products/1", signedIn...), size: 2 << 10},
	{name: "changing 2KiB", req: sharedRequest("/products/1", anonymous...), size: 2 << 10, changing: true},
	{name: "changing 64KiB", req: sharedRequest("/products/1", anonymous...), size: 64 << 10, changing: true},
}

// newRecordFunc returns a function that records one response.
func newRecordFunc(r *replica, req request, t cacheControl, size int, changing bool) func() {
	body, header := make([]byte, size), fields("Content-Type", "application/json")
	return func() {
		if req.StartTime += 100; changing {
			binary.BigEndian.PutUint64(body, uint64(req.StartTime))
		}
		r.Record(&r.rec, &req, 200, t, -1)
		r.rec.Write(body)
		r.rec.Header = append(r.rec.Header, header...)
		r.rec.Commit()
	}
}

func TestRenewalAllocatesOnlyForChangedBody(t *testing.T) {
	for _, w := range workloads {
		expected := 0.0
		switch {
		case w.changing && w.size > lastgood.SmallBuffer:
			expected = 4 // also the weak pointer
		case w.changing:
			expected = 3 // the body and its bytes, which slices.Grow allocates twice under -race
		}
		if n := testing.AllocsPerRun(400, newRecordFunc(newReplica(t, largeLimits), w.req, w.cacheControl, w.size, w.changing)); n > expected {
			t.Errorf("%s: %v allocations, expected at most %v", w.name, n, expected)
		}
	}
}

func TestInvalidationDoesNotAllocate(t *testing.T) {
	r := newReplica(t, largeLimits)
	if n := testing.AllocsPerRun(100, func() { r.invalidateURL("/p", "a") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkCommit(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			store := newRecordFunc(newReplica(b, largeLimits), w.req, w.cacheControl, w.size, w.changing)
			b.ReportAllocs()
			for b.Loop() {
				store()
			}
		})
	}
}

func BenchmarkFind(b *testing.B) {
	r := newReplica(b, largeLimits)
	req := r.beginRequest(sharedRequest("/products/1", anonymous...))
	r.storeResponse(req, cacheControl{}, "it")
	b.ReportAllocs()
	for b.Loop() {
		r.Find(context.Background(), req, req.StartTime)
	}
}

// BenchmarkURLWithManyEntries shows that removing and keeping an entry cost much the same
// however many others its path has.
func BenchmarkURLWithManyEntries(b *testing.B) {
	for _, crowd := range []int{100, 30_000} {
		b.Run(strconv.Itoa(crowd), func(b *testing.B) {
			r := newReplica(b, largeLimits)
			for i := range crowd {
				r.store(query(anonymousRequest, strconv.Itoa(i)), cacheControl{}, "it")
				r.store(query(sharedRequest("/p", "Cookie", strconv.Itoa(i)), "0"), cacheControl{}, "it")
			}
			for b.Loop() {
				r.invalidateURL("/p", "1")
				r.store(query(anonymousRequest, "1"), cacheControl{}, "it")
				r.InvalidateGone(r.beginRequest(query(alice, "0")))
			}
		})
	}
}

func BenchmarkInvalidateUncachedURL(b *testing.B) {
	r := newReplica(b, largeLimits)
	for b.Loop() {
		r.InvalidateURL(lastgood.Inbound, "shop.test", "/checkout", "", 1)
	}
}

func BenchmarkOutageAfterScan(b *testing.B) {
	for b.Loop() {
		hits, ceiling := measureOutageHitRate(newReplica(b, largeLimits), 10_000)
		b.ReportMetric(100*hits, "%hits")
		b.ReportMetric(100*ceiling, "%ceiling")
	}
}

func BenchmarkHeapAfterAMillionURLs(b *testing.B) {
	for _, size := range []int{10, 2 << 10} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(float64(measureHeapAfter(newReplica(b, largeLimits), 1_000_000, size))/(1<<20), "MiB-held")
			}
		})
	}
}
