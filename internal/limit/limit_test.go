package limit_test

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/rules"
)

var algorithms = []struct {
	name string
	limit.Algorithm
}{{"window", limit.Window}, {"sliding", limit.Sliding}, {"bucket", limit.Bucket}}

func newSpec(a limit.Algorithm, count int64, per time.Duration) *limit.Spec {
	return &limit.Spec{Algorithm: a, Rate: rules.Rate{Count: count, Per: per}, Burst: count}
}

func newCounter() *limit.Counter { return limit.NewKeyTable(clock.New(), 1_000_000).NewCounter() }

// makeKey returns a key of the length of a client address.
func makeKey(i int) []byte { return binary.BigEndian.AppendUint64(make([]byte, 8, 16), uint64(i)) }

func at(d time.Duration) clock.Time { return clock.Time(d) }

// keyCounter is one key of a counter.
type keyCounter struct {
	*limit.Counter
	key []byte
}

// countAdmitted makes n calls at now, and returns how many were admitted.
func (c keyCounter) countAdmitted(s *limit.Spec, now time.Duration, n int) (ok int) {
	for range n {
		if c.Take(c.key, s, at(now), 0).OK {
			ok++
		}
	}
	return ok
}

func (c keyCounter) assertAdmitted(t *testing.T, s *limit.Spec, now time.Duration, expected int) {
	t.Helper()
	if got := c.countAdmitted(s, now, expected+100); got != expected {
		t.Fatalf("at %v under %+v: admitted %d, expected %d", now, *s, got, expected)
	}
}

func runKeyedAndUnkeyed(t *testing.T, test func(*testing.T, keyCounter)) {
	t.Run("keyed", func(t *testing.T) { test(t, keyCounter{newCounter(), makeKey(1)}) })
	t.Run("unkeyed", func(t *testing.T) { test(t, keyCounter{newCounter(), nil}) })
}

func runEachAlgorithm(t *testing.T, test func(*testing.T, limit.Algorithm, keyCounter)) {
	for _, a := range algorithms {
		t.Run(a.name, func(t *testing.T) {
			runKeyedAndUnkeyed(t, func(t *testing.T, c keyCounter) { test(t, a.Algorithm, c) })
		})
	}
}

func TestRemainingCountsDownToRejection(t *testing.T) {
	runEachAlgorithm(t, func(t *testing.T, a limit.Algorithm, c keyCounter) {
		s := newSpec(a, 70, time.Minute)
		for remaining := int64(69); remaining >= 0; remaining-- {
			if d := c.Take(c.key, s, 0, 0); !d.OK || d.Remaining != remaining || d.Reset <= 0 {
				t.Fatalf("got %+v, expected %d remaining", d, remaining)
			}
		}
		c.assertAdmitted(t, s, 0, 0)
	})
}

func TestWaitingExactlyResetIsAdmitted(t *testing.T) {
	for _, per := range []time.Duration{time.Millisecond, time.Second, 24 * time.Hour, 365 * 24 * time.Hour} {
		runEachAlgorithm(t, func(t *testing.T, a limit.Algorithm, c keyCounter) {
			s, now := newSpec(a, 7, per), time.Duration(12345)
			for range 50 {
				c.countAdmitted(s, now, 7)
				d := c.Take(c.key, s, at(now), 0)
				now += d.Reset
				if d.OK || c.countAdmitted(s, now-time.Microsecond, 1) != 0 || c.countAdmitted(s, now, 1) != 1 {
					t.Fatalf("7 per %v: %+v does not end at %v", per, d, now)
				}
			}
		})
	}
}

func TestDelayPredictsRejectionWithoutCounting(t *testing.T) {
	runEachAlgorithm(t, func(t *testing.T, a limit.Algorithm, c keyCounter) {
		s := newSpec(a, 3, 3*time.Second)
		for now := time.Duration(0); now < time.Minute; now += 50*ms + now%(700*ms) {
			delay, expected := c.Delay(c.key, s, at(now)), time.Duration(0)
			if d := c.Take(c.key, s, at(now), 0); !d.OK {
				expected = d.Reset
			}
			if delay != expected {
				t.Fatalf("at %v: a delay of %v, expected %v", now, delay, expected)
			}
		}
		if delay := c.Delay(c.key, s, at(time.Hour)); delay != 0 {
			t.Fatalf("a delay of %v an hour later", delay)
		}
	})
}

func TestKeysAndCountersAreIndependent(t *testing.T) {
	keys, s := limit.NewKeyTable(clock.New(), 100), newSpec(limit.Window, 2, time.Hour)
	long := make([]byte, 1<<16)
	for _, c := range []*limit.Counter{keys.NewCounter(), keys.NewCounter()} {
		for _, k := range [][]byte{nil, {0}, {0, 0}, long, append(long[:len(long):len(long)], 1)} {
			keyCounter{c, k}.assertAdmitted(t, s, 0, 2)
		}
	}
}

func TestRaisedQuotaAdmitsDifferenceAfterTrafficSpike(t *testing.T) {
	for _, a := range []limit.Algorithm{limit.Window, limit.Sliding} {
		runKeyedAndUnkeyed(t, func(t *testing.T, c keyCounter) {
			c.countAdmitted(newSpec(a, 5, time.Minute), 0, 10_000)
			c.assertAdmitted(t, newSpec(a, 8, time.Minute), time.Second, 3)
		})
	}
}

func TestChangedSpecRefillsNothing(t *testing.T) {
	runEachAlgorithm(t, func(t *testing.T, a limit.Algorithm, c keyCounter) {
		c.assertAdmitted(t, newSpec(a, 10, time.Minute), 0, 10)
		c.assertAdmitted(t, newSpec(a, 10, time.Minute), 0, 0)
		c.assertAdmitted(t, newSpec(a, 3, time.Minute), 0, 0)
		c.assertAdmitted(t, newSpec(a, 10, time.Hour), 0, 0)
		c.assertAdmitted(t, newSpec(a, 10, time.Second), 0, 0)
	})
}

func TestChangedSpecAppliesImmediately(t *testing.T) {
	runEachAlgorithm(t, func(t *testing.T, a limit.Algorithm, c keyCounter) {
		c.assertAdmitted(t, newSpec(a, 10, time.Hour), 0, 10)
		c.assertAdmitted(t, newSpec(a, 10, time.Second), time.Second, 10)
		c.assertAdmitted(t, newSpec(a, 10, time.Hour), 2*time.Second, 0)
		c.countAdmitted(newSpec(a, 10, time.Hour), 2*time.Hour, 1)
		if got := c.countAdmitted(newSpec(a, 3, time.Hour), 2*time.Hour, 10); got < 2 || got > 3 {
			t.Fatalf("lowered to 3 with 1 used: admitted %d", got)
		}
	})
}

func TestLoweredSlidingQuotaReportsLaterReset(t *testing.T) {
	c := keyCounter{newCounter(), nil}
	for i := range 5 {
		c.countAdmitted(newSpec(limit.Sliding, 5, time.Minute), time.Duration(i)*time.Second, 1)
	}
	if d := c.Take(nil, newSpec(limit.Sliding, 2, time.Minute), at(10*time.Second), 0); d.OK || d.Reset != 53*time.Second {
		t.Fatalf("got %+v, expected a rejection until the fourth call expires", d)
	}
}

func TestOutOfOrderTimestampsCreateNoQuota(t *testing.T) {
	runEachAlgorithm(t, func(t *testing.T, a limit.Algorithm, c keyCounter) {
		s, got := newSpec(a, 2, time.Second), 0
		for range 100 {
			got += c.countAdmitted(s, 10*time.Second, 1) + c.countAdmitted(s, 0, 1)
		}
		if got != 2 {
			t.Fatalf("admitted %d, expected 2", got)
		}
	})
}

func TestExtremeSpecDoesNotOverflow(t *testing.T) {
	runEachAlgorithm(t, func(t *testing.T, a limit.Algorithm, c keyCounter) {
		c.assertAdmitted(t, newSpec(a, 1, math.MaxInt64), time.Hour, 1)
		if d := c.Take(c.key, newSpec(a, 1, math.MaxInt64), at(2*time.Hour), 0); d.OK || d.Reset < time.Hour {
			t.Fatalf("maximum period: got %+v", d)
		}
		if d := c.Take(c.key, newSpec(a, math.MaxInt64, time.Second), at(3*time.Hour), 0); !d.OK || d.Remaining < 1e9 {
			t.Fatalf("maximum count: got %+v", d)
		}
	})
}

func TestTakeDoesNotAllocate(t *testing.T) {
	runEachAlgorithm(t, func(t *testing.T, a limit.Algorithm, c keyCounter) {
		var now time.Duration
		allocs := testing.AllocsPerRun(5, func() {
			for range 100 {
				now += 100 * time.Millisecond
				s := *newSpec(a, 4, time.Second)
				c.Take(c.key, &s, at(now), time.Second)
			}
		})
		if allocs != 0 {
			t.Fatalf("%v allocations in 100 calls", allocs)
		}
	})
}
