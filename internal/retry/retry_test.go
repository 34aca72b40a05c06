package retry_test

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/retry"
	"github.com/seawall-go/seawall/rules"
)

func TestBackoffDoublesWithJitterUpToMaxBackoff(t *testing.T) {
	cfg := &rules.Retry{Backoff: time.Second, MaxBackoff: 4 * time.Second}
	for n, expected := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 3: 4 * time.Second, 4: 4 * time.Second, 1000: 4 * time.Second} {
		seen := map[time.Duration]bool{}
		for range 200 {
			got := retry.Backoff(cfg, n)
			if got < expected*8/10 || got > min(expected*12/10, cfg.MaxBackoff) {
				t.Fatalf("retry %d: %v, expected about %v", n, got, expected)
			}
			seen[got] = true
		}
		if len(seen) < 100 {
			t.Errorf("retry %d: only %d distinct delays", n, len(seen))
		}
	}
}

func TestBackoffDoesNotOverflow(t *testing.T) {
	for n := range 100 {
		if got := retry.Backoff(&rules.Retry{Backoff: 1, MaxBackoff: math.MaxInt64}, n+1); got <= 0 {
			t.Fatalf("retry %d: %v", n+1, got)
		}
	}
}

// makeFailingCall makes a call that requests two retries, and returns how many were granted.
func makeFailingCall(b *retry.Budget, now time.Duration) (retries int) {
	b.RecordCall(clock.Time(now))
	for retries < 2 && b.Spend(10, clock.Time(now)) {
		retries++
	}
	return retries
}

func exhaustBudget(b *retry.Budget, now time.Duration) (retries int) {
	for b.Spend(10, clock.Time(now)) {
		retries++
	}
	return retries
}

func TestRetryStormIsLimitedToPercentagePlusReserve(t *testing.T) {
	for _, perSecond := range []int{1, 20, 1000} {
		var b retry.Budget
		calls, retries := 0, 0
		for ; calls < 60*perSecond; calls++ {
			retries += makeFailingCall(&b, time.Duration(calls)*time.Second/time.Duration(perSecond))
			if retries > (calls+1)/10+10 {
				t.Fatalf("%d/s: %d retries for %d calls", perSecond, retries, calls+1)
			}
		}
		if retries < calls*85/1000 {
			t.Errorf("%d/s: only %d retries for %d calls", perSecond, retries, calls)
		}
	}
}

func TestBudgetCountsOnlyLastTenSeconds(t *testing.T) {
	for age, expected := range map[time.Duration]int{0: 110, 9 * time.Second: 110, 10 * time.Second: 10, time.Hour: 10} {
		var b retry.Budget
		for range 1000 {
			b.RecordCall(clock.Time(time.Minute))
		}
		if got := exhaustBudget(&b, time.Minute+age); got != expected {
			t.Errorf("%d retries %v after 1,000 calls, expected %d", got, age, expected)
		}
	}
}

func TestReserveIsRestoredAfterIdleWindow(t *testing.T) {
	var b retry.Budget
	for now, i := time.Duration(0), 0; i < 3; now, i = now+11*time.Second, i+1 {
		if got := exhaustBudget(&b, now); got != 10 {
			t.Fatalf("%d retries at %v, expected 10", got, now)
		}
	}
}

func TestNoTenSecondWindowExceedsBudget(t *testing.T) {
	for seed := range uint64(10) {
		rng := rand.New(rand.NewPCG(seed, 5))
		var b retry.Budget
		var calls, retries []time.Duration
		var now time.Duration
		for range 40 {
			failing, interval := rng.IntN(2) == 0, time.Millisecond<<rng.IntN(9)
			for range 200 {
				now += interval
				calls = append(calls, now)
				if !failing {
					b.RecordCall(clock.Time(now))
					continue
				}
				for range makeFailingCall(&b, now) {
					retries = append(retries, now)
					calls, retries = dropUntil(calls, now-10*time.Second), dropUntil(retries, now-10*time.Second)
					if len(retries) > len(calls)/10+10 {
						t.Fatalf("seed %d: %d retries for %d calls at %v", seed, len(retries), len(calls), now)
					}
				}
			}
		}
	}
}

func dropUntil(times []time.Duration, from time.Duration) []time.Duration {
	for times[0] <= from {
		times = times[1:]
	}
	return times
}

func TestBudgetHoldsUnderConcurrency(t *testing.T) {
	var b retry.Budget
	var retries atomic.Int64
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 1000 {
				retries.Add(int64(makeFailingCall(&b, time.Duration(i)*5*time.Millisecond)))
			}
		})
	}
	wg.Wait()
	if got := int(retries.Load()) + exhaustBudget(&b, 5*time.Second); got != 410 {
		t.Errorf("%d retries for 4,000 calls, expected 410", got)
	}
}

func BenchmarkCall(b *testing.B) {
	var budget retry.Budget
	for now := clock.Time(0); b.Loop(); now += 1000 {
		budget.RecordCall(now)
	}
}
