package redisstore_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/internal/limit"
)

func TestReplicasTogetherAdmitExactlyTheLimit(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		addr := redistest.Start(t)
		if actual := countAdmitted("k", newDailySpec(a, 101), connectAddress(t, addr), connectAddress(t, addr), connectAddress(t, addr)); actual != 101 {
			t.Errorf("admitted %d, expected 101", actual)
		}
	})
}

// The other tests reach miniredis only where no real server is installed.
func TestScriptsRunOnMiniredis(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		if actual := countAdmitted("k", newDailySpec(a, 50), connectAddress(t, redistest.StartMiniredis(t))); actual != 50 {
			t.Errorf("admitted %d, expected 50", actual)
		}
	})
}

func TestKeysAndLimitsHaveSeparateCounters(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		r := connectAddress(t, redistest.Start(t))
		// More keys at once than one script takes, under two different limits.
		actual := runConcurrently(600, 3, func(i int) bool { return r.takeQuota(strconv.Itoa(i), newDailySpec(a, int64(1+i%2))).OK })
		if actual != 900 {
			t.Errorf("admitted %d, expected 900", actual)
		}
		for _, pair := range [][2]string{{"ab", "c"}, {"a", "bc"}, {"abc", ""}} {
			if d, err := r.Take(t.Context(), pair[0], []byte(pair[1]), newDailySpec(a, 1), r.clock.Now(), 0); !d.OK {
				t.Errorf("limit %q, key %q: rejected (%v)", pair[0], pair[1], err)
			}
		}
	})
}

func TestMergedRequestsGetDistinctRemainingCounts(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		r := connectAddress(t, redistest.Start(t))
		actual := make([]int64, 40)
		runConcurrently(len(actual), 1, func(i int) bool {
			actual[i] = r.takeQuota("k", newDailySpec(a, 40)).Remaining
			return true
		})
		slices.Sort(actual)
		for i, remaining := range actual {
			if remaining != int64(i) {
				t.Fatalf("remaining: %v, expected 0 to 39", actual)
			}
		}
	})
}

func TestConcurrentCallersShareRoundTrips(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Start(t))
	var roundTrips atomic.Int64
	client.AddHook(pipelineHook{"window", func() {
		roundTrips.Add(1)
		time.Sleep(50 * time.Millisecond)
	}})
	r := connectClient(t, client, longTimeout)
	runConcurrently(64, 1, func(i int) bool { return r.isDecidedByRedis(strconv.Itoa(i % 16)) })
	if n := roundTrips.Load(); n < 1 || n > 8 {
		t.Errorf("64 callers made %d round trips", n)
	}
}

func TestRejectedKeyIsNotSentToRedisAgain(t *testing.T) {
	t.Parallel()
	for name, a := range algorithms {
		client := redistest.Client(t, redistest.Start(t))
		var roundTrips atomic.Int64
		client.AddHook(pipelineHook{name, func() { roundTrips.Add(1) }})
		r := connectClient(t, client, longTimeout)
		for range 100 {
			r.takeQuota("k", newDailySpec(a, 1))
		}
		if n := roundTrips.Load(); n != 2 {
			t.Errorf("%s: %d round trips, expected one admission and one rejection", name, n)
		}
	}
}

func TestWaitingExactlyResetIsAdmitted(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		r, s := connectAddress(t, redistest.Start(t)), newSpec(a, 2, 200*time.Millisecond)
		for rejectionCount := 1; rejectionCount <= 2; rejectionCount++ { // The second rejection comes from the cache.
			var d limit.Decision
			for rejected := 0; rejected < rejectionCount; {
				if d = r.takeQuota("k", s); !d.OK {
					rejected++
				}
			}
			if d.Reset <= 0 || d.Reset > 2*s.Rate.Per {
				t.Fatalf("Reset is %v", d.Reset)
			}
			time.Sleep(d.Reset)
			if a == limit.Window && !redistest.HasRealServer() { // Keys of miniredis expire late.
				redistest.WaitUntil(t, recoveryTimeout, "a new window", func() bool { return r.takeQuota("k", s).OK })
			} else if !r.takeQuota("k", s).OK {
				t.Errorf("rejected after waiting %v", d.Reset)
			}
		}
	})
}

func TestQuotaRaisedAfterExhaustionAdmitsTheDifference(t *testing.T) {
	t.Parallel()
	for _, a := range []limit.Algorithm{limit.Window, limit.Sliding} {
		addr := redistest.Start(t)
		replicas := []*replica{connectAddress(t, addr), connectAddress(t, addr)}
		for _, step := range []struct{ quota, expected int }{{10, 10}, {25, 15}, {5, 0}, {26, 1}} {
			if actual := countAdmitted("k", newDailySpec(a, int64(step.quota)), replicas...); actual != step.expected {
				t.Errorf("algorithm %d at %d: admitted %d, expected %d", a, step.quota, actual, step.expected)
			}
		}
	}
}

func TestNewParametersDoNotRefillBucket(t *testing.T) {
	t.Parallel()
	r := connectAddress(t, redistest.Start(t))
	countAdmitted("k", newDailySpec(limit.Bucket, 10), r)
	if actual := countAdmitted("k", newDailySpec(limit.Bucket, 50), r); actual != 0 {
		t.Errorf("admitted %d from an empty bucket", actual)
	}
}

func TestShorterPeriodAppliesImmediately(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		r := connectAddress(t, redistest.Start(t))
		countAdmitted("k", newDailySpec(a, 1), r)
		redistest.WaitUntil(t, recoveryTimeout, "new quota", func() bool { return r.takeQuota("k", newSpec(a, 1, 50*time.Millisecond)).OK })
	})
}

func TestSlidingLogAdmitsAtMostQuotaInAnyPeriod(t *testing.T) {
	t.Parallel()
	const count, per = 7, 150 * time.Millisecond
	r := connectAddress(t, redistest.Start(t))
	var requestedAt, respondedAt []time.Time
	for len(requestedAt) < 4*count {
		before := time.Now()
		if r.takeQuota("k", newSpec(limit.Sliding, count, per)).OK {
			requestedAt, respondedAt = append(requestedAt, before), append(respondedAt, time.Now())
		}
		time.Sleep(time.Duration(len(requestedAt)%5) * 3 * time.Millisecond)
	}
	for i := count; i < len(requestedAt); i++ {
		if span := respondedAt[i].Sub(requestedAt[i-count]); span < per {
			t.Errorf("%d calls within %v", count+1, span)
		}
	}
}

func TestSlidingLogDropsExactlyWhatHasExpired(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	r, client, s := connectAddress(t, addr), redistest.Client(t, addr), newDailySpec(limit.Sliding, 100)
	r.takeQuota("k", s)
	key := client.Keys(t.Context(), "*sliding*").Val()[0]
	for old := range 20 {
		for _, live := range []int{0, 1, 6} {
			client.Del(t.Context(), key)
			for i := range old + live {
				at := time.Now().Add(-time.Hour)
				if i < old {
					at = at.Add(-s.Rate.Per)
				}
				client.RPush(t.Context(), key, at.UnixMicro())
			}
			if actual := r.takeQuota("k", s).Remaining; actual != int64(99-live) {
				t.Errorf("%d expired and %d live: remaining %d", old, live, actual)
			}
		}
	}
}

func TestBucketQueuesEvenlyUpToTheWait(t *testing.T) {
	t.Parallel()
	r, s := connectAddress(t, redistest.Start(t)), newSpec(limit.Bucket, 1, time.Hour)
	var mu sync.Mutex
	var waits []time.Duration
	runConcurrently(10, 1, func(int) bool {
		d, err := r.takeWithWait("k", s, 210*time.Minute)
		mu.Lock()
		defer mu.Unlock()
		if d.OK {
			waits = append(waits, d.Wait.Round(time.Minute))
		} else if d.Reset.Round(time.Minute) != 4*time.Hour {
			t.Errorf("rejected with Reset %v (%v), expected 4h", d.Reset, err)
		}
		return d.OK
	})
	slices.Sort(waits)
	if expected := []time.Duration{0, time.Hour, 2 * time.Hour, 3 * time.Hour}; !slices.Equal(waits, expected) {
		t.Errorf("waits %v, expected %v", waits, expected)
	}
	if d, _ := r.takeWithWait("k", s, 5*time.Hour); !d.OK {
		t.Error("a request with a longer maxWait was rejected from the cache")
	}
}

func TestBucketWarmsUpFromAThird(t *testing.T) {
	t.Parallel()
	r, s := connectAddress(t, redistest.Start(t)), newDailySpec(limit.Bucket, 90)
	s.Warmup = time.Hour
	if actual := countAdmitted("cold", s, r); actual != 30 {
		t.Errorf("a cold bucket admitted %d, expected 30", actual)
	}
	if actual := r.takeQuota("cold", s).Reset; actual < 47*time.Minute || actual > 49*time.Minute {
		t.Errorf("a cold token takes %v, expected three times 16m", actual)
	}

	s = newSpec(limit.Bucket, 900, 100*time.Millisecond)
	s.Warmup = 500 * time.Millisecond
	redistest.WaitUntil(t, recoveryTimeout, "the whole burst", func() bool { return r.takeQuota("used", s).Remaining == 899 })
	time.Sleep(s.Warmup + 50*time.Millisecond)
	if actual := r.takeQuota("used", s).Remaining; actual != 299 {
		t.Errorf("after idleness %d remain, expected 299", actual)
	}
}

func TestExtremeParametersAreCounted(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		r := connectAddress(t, redistest.Start(t))
		for i, s := range []*limit.Spec{
			newSpec(a, math.MaxInt64, time.Second), newSpec(a, 1, time.Nanosecond), newSpec(a, 1, 100*365*24*time.Hour),
		} {
			if d := r.takeQuota(strconv.Itoa(i), s); !d.OK || d.Reset < 0 || d.Remaining < 0 {
				t.Errorf("%+v: %+v", s.Rate, d)
			}
		}
	})
}

func TestCountersAreHashedAndExpire(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		addr := redistest.Start(t)
		countAdmitted("alice", newSpec(a, 5, time.Minute), connectAddress(t, addr))
		client := redistest.Client(t, addr)
		keys := slices.DeleteFunc(client.Keys(t.Context(), "*").Val(), func(key string) bool { return key == ownerKey || strings.Contains(key, ":replicas:") })
		if len(keys) != 1 || !strings.HasPrefix(keys[0], "seawall:v1:") || strings.Contains(keys[0], "alice") {
			t.Fatalf("keys: %q", keys)
		}
		if ttl := client.PTTL(t.Context(), keys[0]).Val(); ttl <= 0 || ttl > time.Minute+time.Second {
			t.Errorf("TTL = %v", ttl)
		}
	})
}

func TestCorruptCounterIsReset(t *testing.T) {
	runForEachAlgorithm(t, func(t *testing.T, a limit.Algorithm) {
		addr := redistest.Start(t)
		client, ctx := redistest.Client(t, addr), t.Context()
		connectAddress(t, addr).takeQuota("k", newDailySpec(a, 3))
		key := slices.DeleteFunc(client.Keys(ctx, "*").Val(), func(key string) bool { return key == ownerKey || strings.Contains(key, ":replicas:") })[0]
		for _, command := range []string{"set", "rpush", "sadd"} {
			client.Del(ctx, key)
			client.Do(ctx, command, key, "invalid")
			if actual := countAdmitted("k", newDailySpec(a, 3), connectAddress(t, addr)); actual != 3 {
				t.Errorf("after %s: admitted %d, expected 3", command, actual)
			}
		}
	})
}

func TestCancelledRequestReturnsAndCausesNoOutage(t *testing.T) {
	t.Parallel()
	client := redistest.Client(t, redistest.Start(t))
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	client.AddHook(pipelineHook{"window", func() {
		cancel()
		<-release
	}})
	r := connectClient(t, client, longTimeout)
	_, err := r.Take(ctx, "limit", nil, newDailySpec(limit.Window, 1), r.clock.Now(), 0)
	close(release)
	if !errors.Is(err, context.Canceled) || !r.isDecidedByRedis("k") || !r.Up() {
		t.Errorf("error %v, up %v", err, r.Up())
	}
}
