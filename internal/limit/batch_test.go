package limit_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/limit"
)

// Only the unkeyed count reserves tokens in batches, so a keyed count is its reference.
func TestUnkeyedTakeMatchesKeyedTake(t *testing.T) {
	for _, a := range algorithms {
		t.Run(a.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			warmupSpec := newSpec(a.Algorithm, 20, time.Second)
			warmupSpec.Warmup = time.Second
			specs := []*limit.Spec{newSpec(a.Algorithm, 10, time.Second), newSpec(a.Algorithm, 50, time.Second), warmupSpec}
			c, k := newCounter(), makeKey(1)
			s, admittedCount := specs[0], 0
			var now time.Duration
			const calls = 50_000
			for i := range calls {
				if random.IntN(200) == 0 {
					s = specs[random.IntN(len(specs))]
					now += time.Duration(random.Int64N(int64(2 * time.Second)))
				}
				now += time.Duration(random.Int64N(int64(60 * time.Millisecond)))
				timestamp := at(now - time.Duration(random.Int64N(int64(time.Millisecond)))) // out of order
				got, expected := c.Take(nil, s, timestamp, 0), c.Take(k, s, timestamp, 0)
				if got.OK != expected.OK || got.Remaining != expected.Remaining || (got.Reset-expected.Reset).Abs() > time.Nanosecond {
					t.Fatalf("call %d at %v: unkeyed %+v, keyed %+v", i, now, got, expected)
				}
				if random.IntN(20) == 0 && (c.Delay(nil, s, timestamp)-c.Delay(k, s, timestamp)).Abs() > time.Nanosecond {
					t.Fatalf("call %d at %v: keyed and unkeyed Delay differ", i, now)
				}
				if expected.OK {
					admittedCount++
				}
			}
			if admittedCount < calls/4 || admittedCount > calls*9/10 {
				t.Fatalf("admitted %d of %d calls, expected a load near the limit", admittedCount, calls)
			}
		})
	}
}

// The intervals range from zero to a full refill, so batches end by size, by time and on a full bucket.
func TestBatchedBucketMatchesModel(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 2))
		s := newSpec(limit.Bucket, 1+rng.Int64N(200), time.Duration(1+rng.IntN(2000))*ms)
		s.Burst = 1 + rng.Int64N(100)
		c, m := newCounter(), model{Spec: s}
		var now time.Duration
		for step := range 100 {
			now += time.Duration(rng.Int64N(2+s.Burst*int64(s.Rate.Per/ms)/s.Rate.Count>>rng.IntN(8))) * ms
			for call := range 1 << rng.IntN(7) {
				if ok := c.Take(nil, s, at(now), 0).OK; ok != m.admit(now) {
					t.Fatalf("seed %d, step %d, call %d of %+v: OK = %v", seed, step, call, s, ok)
				}
			}
		}
	}
}
