package lastgood_test

import (
	"testing"
	"time"
)

func TestEntryThatReplacesExpiredEntryIsCountedOnce(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, r *replica) {
		req := sharedRequest("/p")
		r.store(req, cacheControl{}, "old")
		expected := r.Stats()
		time.Sleep(2 * req.MaxAge)
		r.store(req, cacheControl{}, "new")
		if stats := r.Stats(); stats != expected {
			t.Errorf("stats = %+v, expected %+v", stats, expected)
		}
		r.assertBody(req, "new")
	})
}

func TestRenewalUpdatesTTL(t *testing.T) {
	for name, interval := range map[string]time.Duration{"within the margin": time.Millisecond, "past the margin": time.Minute} {
		run(t, name, func(t *testing.T, r *replica) {
			req := sharedRequest("/p")
			r.store(req, cacheControl{}, "it")
			time.Sleep(interval)
			r.store(req, cacheControl{}, "it")
			time.Sleep(req.MaxAge)
			r.assertBody(req, "it")

			r.store(req, cacheControl{}, "it")
			r.store(req, cacheControl{MaxAge: time.Second}, "it")
			time.Sleep(2 * time.Second)
			if stats := r.Stats(); stats.Copies != 0 || stats.Bytes != 0 {
				t.Errorf("stats after the shorter lifetime = %+v, expected no entries", stats)
			}
		})
	}
}

func TestShrinkingPreservesTTLs(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, r *replica) {
		r.store(sharedRequest("/long"), cacheControl{}, "it")
		for i := range 2000 {
			r.store(newPageRequest("short", i), cacheControl{MaxAge: time.Second}, "it")
		}
		time.Sleep(2 * time.Second)
		r.Stats() // Shrinks the index, while some shards still have expired entries.
		time.Sleep(time.Second)
		r.assertBody(sharedRequest("/long"), "it")
		time.Sleep(sharedRequest("/long").MaxAge)
		if stats := r.Stats(); stats.Copies != 0 || stats.Bytes != 0 {
			t.Errorf("stats = %+v, expected no entries", stats)
		}
	})
}
