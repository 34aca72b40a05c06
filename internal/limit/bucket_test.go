package limit_test

import (
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/limit"
)

const ms = time.Millisecond

func newBucketSpec(perSecond, burst int64, warmup time.Duration) *limit.Spec {
	s := newSpec(limit.Bucket, perSecond, time.Second)
	s.Burst, s.Warmup = burst, warmup
	return s
}

// reserveTokens takes n tokens at time zero, with a maxWait of an hour.
func (c keyCounter) reserveTokens(s *limit.Spec, n int) (decisions []limit.Decision) {
	for range n {
		decisions = append(decisions, c.Take(c.key, s, 0, time.Hour))
	}
	return decisions
}

func (c keyCounter) assertWait(t *testing.T, s *limit.Spec, now, expected time.Duration) {
	t.Helper()
	if d := c.Take(c.key, s, at(now), time.Hour); !d.OK || d.Wait != expected {
		t.Fatalf("got %+v, expected a wait of %v", d, expected)
	}
}

func TestLeakyBucketSpacesCallsAndBoundsItsQueue(t *testing.T) {
	runKeyedAndUnkeyed(t, func(t *testing.T, c keyCounter) {
		s := newBucketSpec(100, 1, 0)
		for i := range 1000 {
			d := c.Take(c.key, s, 0, 250*ms)
			if d.OK != (i <= 25) || d.OK && d.Wait != time.Duration(i)*10*ms {
				t.Fatalf("call %d: %+v", i, d)
			}
		}
		c.assertWait(t, s, 0, 260*ms)
	})
}

func TestRaisedBurstAddsNoToken(t *testing.T) {
	runKeyedAndUnkeyed(t, func(t *testing.T, c keyCounter) {
		c.assertAdmitted(t, newBucketSpec(10, 5, 0), 0, 5)
		c.assertAdmitted(t, newBucketSpec(10, 50, 0), 0, 0)
		c.assertAdmitted(t, newBucketSpec(10, 50, 0), time.Minute, 50)
	})
}

func TestDeferredCallIsCountedWhenBurstFollows(t *testing.T) {
	for _, warmup := range []time.Duration{0, 2 * time.Second} {
		c, s := keyCounter{newCounter(), nil}, newBucketSpec(10, 6, warmup)
		for now := time.Duration(0); now <= 5*time.Second; now += time.Second {
			expected := int64(5)
			if now < warmup {
				expected = 1 + 2*int64(now/time.Second)
			}
			if d := c.Take(nil, s, at(now), 0); d.Remaining != expected {
				t.Fatalf("at %v: %+v, expected %d remaining", now, d, expected)
			}
		}
		c.assertAdmitted(t, s, 5*time.Second+99*ms, 5)
	}
}

func TestCancelReturnsLastReservationOnce(t *testing.T) {
	runKeyedAndUnkeyed(t, func(t *testing.T, c keyCounter) {
		s := newBucketSpec(10, 1, 0)
		decisions := c.reserveTokens(s, 4)
		for _, i := range []int{3, 3, 2, 2} {
			c.CancelReservation(c.key, s, decisions[i], at(10*ms))
		}
		c.assertWait(t, s, 10*ms, 190*ms)
	})
}

func TestCancelNeverIssuesOneTokenTwice(t *testing.T) {
	runKeyedAndUnkeyed(t, func(t *testing.T, c keyCounter) {
		s := newBucketSpec(10, 1, 0)
		decisions := c.reserveTokens(s, 4)
		c.CancelReservation(c.key, s, decisions[0], 0) // it never waited
		c.CancelReservation(c.key, s, decisions[1], 0) // later reservations exist
		c.CancelReservation(c.key, s, decisions[3], at(300*ms))
		c.assertWait(t, s, 300*ms, 100*ms)
	})
}

func TestCancelAfterRateIncreaseCreatesNoTokens(t *testing.T) {
	c, slow, fast := keyCounter{newCounter(), nil}, newBucketSpec(1, 1, 0), newBucketSpec(100, 1, 0)
	decisions := c.reserveTokens(slow, 10)
	c.assertWait(t, fast, 0, 100*ms)
	c.CancelReservation(nil, fast, decisions[9], 0)
	c.assertWait(t, fast, 0, 110*ms)
}

// countAdmittedInOneSecond returns how many of 1,000 calls are admitted in the second after from.
func (c keyCounter) countAdmittedInOneSecond(s *limit.Spec, from time.Duration) (ok int) {
	for i := range 1000 {
		ok += c.countAdmitted(s, from+time.Duration(i+1)*ms, 1)
	}
	return ok
}

func TestWarmupRampsFromAThirdAfterStartAndIdleness(t *testing.T) {
	runKeyedAndUnkeyed(t, func(t *testing.T, c keyCounter) {
		s := newBucketSpec(300, 30, 10*time.Second)
		for _, start := range []time.Duration{time.Minute, 90 * time.Second} {
			c.assertAdmitted(t, s, start, 10)
			for second := range 12 {
				expected := min(110+20*second, 300)
				if got := c.countAdmittedInOneSecond(s, start+time.Duration(second)*time.Second); got < expected-1 || got > expected+1 {
					t.Fatalf("second %d: admitted %d, expected %d", second, got, expected)
				}
			}
		}
	})
}

func TestWarmupRampsBurstAndContinuesAfterShortIdleTime(t *testing.T) {
	runKeyedAndUnkeyed(t, func(t *testing.T, c keyCounter) {
		s := newBucketSpec(300, 30, 10*time.Second)
		c.assertAdmitted(t, s, 0, 10)
		c.assertAdmitted(t, s, 5*time.Second, 20)
		c.assertAdmitted(t, s, 10*time.Second, 30)
		c.assertAdmitted(t, s, 19*time.Second, 30)
	})
}

func TestRateSlowerThanItsWarmupStillWarms(t *testing.T) {
	c, s, got := keyCounter{newCounter(), nil}, newSpec(limit.Bucket, 1, time.Minute), 0
	s.Warmup = 10 * time.Second
	for now := time.Duration(0); now < time.Hour; now += time.Second {
		got += c.countAdmitted(s, now, 1)
	}
	if got != 60 {
		t.Fatalf("admitted %d in an hour, expected 60", got)
	}
}

func TestResetHoldsDuringWarmup(t *testing.T) {
	c, s := keyCounter{newCounter(), nil}, newBucketSpec(7, 1, 5*time.Second)
	for now := time.Duration(0); now < 10*time.Second; {
		if c.countAdmitted(s, now, 1) != 1 {
			t.Fatalf("rejected at %v", now)
		}
		now += c.Take(nil, s, at(now), 0).Reset
	}
}
