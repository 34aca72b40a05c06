package limit_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/limit"
)

// model is a reference implementation of each algorithm, in exact arithmetic.
type model struct {
	*limit.Spec
	log     []time.Duration // admitted calls that still count
	deficit time.Duration   // missing tokens, in units of 1/Rate.Per
	last    time.Duration
}

func (m *model) admit(now time.Duration) bool {
	per := m.Rate.Per
	switch m.Algorithm {
	case limit.Window:
		if len(m.log) > 0 && now-m.log[0] >= per {
			m.log = nil
		}
	case limit.Sliding:
		m.log = slices.DeleteFunc(m.log, func(t time.Duration) bool { return now-t >= per })
	case limit.Bucket:
		m.deficit, m.last = max(m.deficit-(now-m.last)*time.Duration(m.Rate.Count), 0), now
		if m.deficit+per > time.Duration(m.Burst*int64(per)) {
			return false
		}
		m.deficit += per
		return true
	}
	if int64(len(m.log)) >= m.Rate.Count {
		return false
	}
	m.log = append(m.log, now)
	return true
}

// Each step makes calls on several keys from several goroutines at one instant.
// The number admitted must equal the model's under any interleaving.
func TestEachAlgorithmMatchesItsModelUnderConcurrency(t *testing.T) {
	const goroutines = 3
	for _, a := range algorithms {
		for seed := range uint64(12) {
			rng := rand.New(rand.NewPCG(seed, 1))
			s := newSpec(a.Algorithm, 1+rng.Int64N(50), time.Duration(1+rng.IntN(2000))*ms)
			s.Burst = 1 + rng.Int64N(50)
			c := newCounter()
			keyCounters := []keyCounter{{c, nil}, {c, makeKey(1)}, {c, makeKey(2)}}
			models := []model{{Spec: s}, {Spec: s}, {Spec: s}}
			var now time.Duration
			for step := range 100 {
				now += time.Duration(rng.Int64N(1+int64(s.Rate.Per/ms)<<2>>rng.IntN(8))) * ms
				callsPerGoroutine := rng.IntN(8)
				var got [3]atomic.Int64
				var wg sync.WaitGroup
				for range goroutines {
					wg.Go(func() {
						for i, c := range keyCounters {
							got[i].Add(int64(c.countAdmitted(s, now, callsPerGoroutine)))
						}
					})
				}
				wg.Wait()
				for i := range models {
					var expected int64
					for range goroutines * callsPerGoroutine {
						if models[i].admit(now) {
							expected++
						}
					}
					if got := got[i].Load(); got != expected {
						t.Fatalf("%s, seed %d, step %d, key %d: admitted %d, expected %d", a.name, seed, step, i, got, expected)
					}
				}
			}
		}
	}
}

func TestBucketKeepsRateWhileCallersWaitAndCancel(t *testing.T) {
	type call struct {
		limit.Decision
		proceedsAt time.Duration
	}
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 2))
		c, s := newCounter(), newBucketSpec(1+rng.Int64N(200), 1+rng.Int64N(5), 0)
		var calls []call
		var now time.Duration
		for range 500 {
			now += time.Duration(rng.Int64N(int64(time.Second) / s.Rate.Count))
			if d := c.Take(makeKey(1), s, at(now), 500*ms); d.OK {
				calls = append(calls, call{d, now + d.Wait})
			}
			if i := len(calls) - 1 - rng.IntN(8); i >= 0 && calls[i].proceedsAt > now && rng.IntN(2) == 0 {
				c.CancelReservation(makeKey(1), s, calls[i].Decision, at(now))
				calls = slices.Delete(calls, i, i+1)
			}
		}
		for i, first := range calls {
			for n, last := range calls[i:] {
				if bound := float64(s.Burst) + (last.proceedsAt-first.proceedsAt).Seconds()*float64(s.Rate.Count); float64(n+1) > bound+1e-3 {
					t.Fatalf("seed %d: %d calls from %v to %v, over %.2f", seed, n+1, first.proceedsAt, last.proceedsAt, bound)
				}
			}
		}
	}
}
