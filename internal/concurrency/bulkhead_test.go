package concurrency_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/concurrency"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

type bulkhead struct {
	*concurrency.Limiter
	clk   clock.Clock
	class concurrency.Baseline
}

func newBulkhead(cfg rules.Concurrency) *bulkhead {
	clk := clock.New()
	return &bulkhead{Limiter: concurrency.New(cfg, clk), clk: clk}
}

func (b *bulkhead) acquire(ctx context.Context, p rules.Priority) bool {
	ok, _ := b.Acquire(ctx, p, true, b.clk.Now())
	return ok
}

func (b *bulkhead) release() { b.Release(&b.class, ms, verdict.Success, b.clk.Now()) }

// enqueue starts a call and returns once it is waiting or decided.
func (b *bulkhead) enqueue(ctx context.Context, p rules.Priority) <-chan bool {
	granted := make(chan bool, 1)
	go func() { granted <- b.acquire(ctx, p) }()
	synctest.Wait()
	return granted
}

func (b *bulkhead) assertCounts(t *testing.T, inUse, queued int) {
	t.Helper()
	if s := b.Snapshot(); s.InUse != inUse || s.Queued != queued {
		t.Fatalf("%d in use and %d queued, expected %d and %d", s.InUse, s.Queued, inUse, queued)
	}
}

func TestCallsBeyondMaxAreRejectedImmediately(t *testing.T) {
	b := newBulkhead(rules.Concurrency{Max: 2})
	for i, expected := range []bool{true, true, false} {
		if ok, waited := b.Acquire(t.Context(), rules.Critical, true, 0); ok != expected || waited {
			t.Fatalf("call %d: ok %v, waited %v", i, ok, waited)
		}
	}
	b.release()
	if !b.acquire(t.Context(), rules.Low) {
		t.Error("a released permit was not reissued")
	}
}

func TestQueueIsServedByPriorityThenArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(rules.Concurrency{Max: 1, Queue: 5, Wait: time.Second})
		b.acquire(t.Context(), rules.Normal)
		var order []int
		for i, p := range []rules.Priority{rules.Low, rules.Normal, rules.Critical, "", rules.Critical} {
			go func() {
				if ok, waited := b.Acquire(t.Context(), p, true, b.clk.Now()); ok && waited {
					order = append(order, i)
					b.release()
				}
			}()
			synctest.Wait()
		}
		b.release()
		synctest.Wait()
		if expected := []int{2, 4, 1, 3, 0}; !slices.Equal(order, expected) {
			t.Errorf("served %v, expected %v", order, expected)
		}
	})
}

func TestFullQueueEvictsOnlyForHigherPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(rules.Concurrency{Max: 1, Queue: 1, Wait: time.Second})
		b.acquire(t.Context(), rules.Normal)
		first := b.enqueue(t.Context(), rules.Normal)
		if b.acquire(t.Context(), rules.Normal) || len(first) > 0 {
			t.Fatal("a call of equal priority evicted the waiter")
		}
		critical := b.enqueue(t.Context(), rules.Critical)
		b.assertCounts(t, 1, 1)
		b.release()
		if <-first || !<-critical {
			t.Error("the critical call did not evict the waiter")
		}
	})
}

func TestWaitEndsAtTimeoutOrCallerDeadline(t *testing.T) {
	for deadline, expected := range map[time.Duration]time.Duration{0: 0, 30 * ms: 30 * ms, time.Hour: 100 * ms} {
		synctest.Test(t, func(t *testing.T) {
			b := newBulkhead(rules.Concurrency{Max: 1, Queue: 1, Wait: 100 * ms})
			b.acquire(t.Context(), rules.Normal)
			ctx, cancel := context.WithTimeout(t.Context(), deadline)
			defer cancel()
			if ok := b.acquire(ctx, rules.Normal); ok || time.Duration(b.clk.Now()) != expected {
				t.Errorf("deadline %v: ok %v after %v", deadline, ok, time.Duration(b.clk.Now()))
			}
			b.assertCounts(t, 1, 0)
		})
	}
}

func TestCallThatMayNotWaitIsNotQueued(t *testing.T) {
	b := newBulkhead(rules.Concurrency{Max: 1, Queue: 1, Wait: time.Hour})
	b.acquire(t.Context(), rules.Normal)
	if ok, waited := b.Acquire(t.Context(), rules.Normal, false, 0); ok || waited {
		t.Errorf("ok %v, waited %v", ok, waited)
	}
}

func TestUpdateKeepsPermitsAndQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(rules.Concurrency{Max: 1, Queue: 3, Wait: time.Second})
		for range 4 {
			b.enqueue(t.Context(), rules.Normal)
		}
		b.Update(rules.Concurrency{Max: 2, Queue: 3, Wait: time.Second})
		b.assertCounts(t, 2, 2)
		b.Update(rules.Concurrency{Max: 1, Queue: 3, Wait: time.Second})
		b.release()
		b.assertCounts(t, 1, 2)
		b.Update(rules.Concurrency{Adaptive: true})
		b.assertCounts(t, 3, 0)
		b.Update(rules.Concurrency{Max: 3})
		if b.IsAdaptive() || b.acquire(t.Context(), rules.Normal) {
			t.Error("permits acquired while adaptive were not counted")
		}
	})
}

func TestConcurrentCallsNeverExceedMaxOrLeakPermits(t *testing.T) {
	const maxPermits = 3
	b := newBulkhead(rules.Concurrency{Max: maxPermits, Queue: 4, Wait: 50 * time.Microsecond})
	var inFlight atomic.Int32
	var callers sync.WaitGroup
	for seed := range uint64(16) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 300 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(100))*time.Microsecond)
				if b.acquire(ctx, []rules.Priority{rules.Low, rules.Normal, rules.Critical}[random.IntN(3)]) {
					if n := inFlight.Add(1); n > maxPermits {
						t.Errorf("%d calls in flight", n)
					}
					time.Sleep(time.Duration(random.IntN(20)) * time.Microsecond)
					inFlight.Add(-1)
					b.release()
				}
				cancel()
			}
		})
	}
	callers.Wait()
	b.assertCounts(t, 0, 0)
}

// After a lost wake-up, a call would wait for an hour and then be rejected.
func TestNoWaiterMissesReleasedPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBulkhead(rules.Concurrency{Max: 1, Queue: 2, Wait: time.Hour})
		var callers sync.WaitGroup
		for range 2 {
			callers.Go(func() {
				for range 3000 {
					b.acquire(t.Context(), rules.Normal)
					b.release()
				}
			})
		}
		callers.Wait()
		if b.assertCounts(t, 0, 0); b.clk.Now() != 0 {
			t.Error("a call waited while a permit was free")
		}
	})
}

func TestUncontendedCallAllocatesNothing(t *testing.T) {
	for _, cfg := range []rules.Concurrency{{Max: 1}, {Adaptive: true}} {
		b, ctx := newBulkhead(cfg), t.Context()
		if n := testing.AllocsPerRun(1000, func() { b.acquire(ctx, rules.Normal); b.release() }); n != 0 {
			t.Errorf("%+v: %v allocations", cfg, n)
		}
	}
}

func BenchmarkAcquireRelease(b *testing.B) {
	for name, cfg := range map[string]rules.Concurrency{"fixed": {Max: 10}, "adaptive": {Adaptive: true}} {
		b.Run(name, func(b *testing.B) {
			l, ctx := newBulkhead(cfg), b.Context()
			var now clock.Time
			for b.Loop() {
				now = now.Add(time.Microsecond)
				l.Acquire(ctx, rules.Normal, true, now)
				l.Release(&l.class, 300*time.Microsecond, verdict.Success, now)
			}
		})
	}
}
