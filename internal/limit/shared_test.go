package limit_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/rules"
)

// simulateOutage offers three times the limit to random replicas for six periods, and
// returns the times of the admitted calls. A local counter stands for the store.
func simulateOutage(spec *limit.Spec, key string, seed uint64) (admitted []clock.Time) {
	random, keys := rand.New(rand.NewPCG(seed, 0)), limit.NewKeyTable(clock.New(), 1000)
	store, replicas := newCounter(), []*limit.Counter{keys.NewCounter(), keys.NewCounter(), keys.NewCounter()}
	period, call := clock.Time(spec.Rate.Per), limit.SharedCall{Key: []byte(key), Spec: spec, ReplicaCount: len(replicas)}
	failedAt := clock.Time(random.Int64N(int64(2 * period)))
	recoveredAt := failedAt + clock.Time(random.Int64N(int64(2*period)))
	for now := clock.Time(1); now < 6*period; now += period / clock.Time(3*spec.Rate.Count) {
		replica := replicas[random.IntN(len(replicas))]
		var d limit.Decision
		if now >= failedAt && now < recoveredAt {
			d = replica.TakeFraction(call, now, false)
		} else {
			replica.ReportUsage(call, now, func(count int64) bool {
				for range count {
					store.Take(call.Key, spec, now, 0)
				}
				return true
			})
			d = store.Take(call.Key, spec, now, 0)
			d = replica.RecordShared(call, d, now, now)
		}
		if d.OK {
			admitted = append(admitted, now)
		}
	}
	return admitted
}

func TestReplicasStayNearLimitThroughOutageAndRecovery(t *testing.T) {
	for _, algorithm := range []limit.Algorithm{limit.Window, limit.Sliding, limit.Bucket} {
		for _, key := range []string{"", "key"} {
			t.Run(fmt.Sprint(algorithm, key), func(t *testing.T) {
				const count = 300
				spec := &limit.Spec{Algorithm: algorithm, Rate: rules.Rate{Count: count, Per: time.Minute}, Burst: count}
				for seed := range uint64(50) {
					admitted := simulateOutage(spec, key, seed)
					if len(admitted) < 4*count {
						t.Errorf("seed %d: admitted %d in six periods, expected at least %d", seed, len(admitted), 4*count)
					}
					// A counter with a tenth more quota, or burst, must admit every one of those calls.
					upperBound, reference := *spec, newCounter()
					if upperBound.Burst += count / 10; algorithm != limit.Bucket {
						upperBound.Rate.Count += count / 10
					}
					for _, now := range admitted {
						if !reference.Take(nil, &upperBound, now, 0).OK {
							t.Fatalf("seed %d: the call at %v exceeds 1.1 times the limit", seed, time.Duration(now))
						}
					}
				}
			})
		}
	}
}

func TestUsageIsKeptWhenReplicaCountGrows(t *testing.T) {
	for _, algorithm := range []limit.Algorithm{limit.Window, limit.Sliding, limit.Bucket} {
		counter, now := newCounter(), clock.Time(1)
		spec := &limit.Spec{Algorithm: algorithm, Rate: rules.Rate{Count: 90, Per: time.Hour}, Burst: 90}
		countAdmitted := func(replicaCount, callCount int) (admitted int) {
			for range callCount {
				now = now.Add(time.Millisecond)
				call := limit.SharedCall{Spec: spec, ReplicaCount: replicaCount}
				counter.FractionDelay(call, now)
				counter.ReportUsage(call, now, func(int64) bool { return false })
				if counter.TakeFraction(call, now, false).OK {
					admitted++
				}
			}
			return admitted
		}
		if before, after := countAdmitted(1, 12), countAdmitted(3, 90); before != 12 || after != 18 {
			t.Errorf("algorithm %d admitted %d and then %d, expected 12 and 18", algorithm, before, after)
		}
	}
}

func TestFractionAppliesForOneSecondAfterLocalDecision(t *testing.T) {
	counter, admitted := newCounter(), limit.Decision{OK: true, Remaining: 1, Reset: time.Hour}
	call := limit.SharedCall{Spec: newSpec(limit.Window, 3, time.Hour), ReplicaCount: 3}
	counter.TakeFraction(call, 0, false)
	for _, elapsed := range []time.Duration{time.Second - 1, time.Second} {
		if actual := counter.RecordShared(call, admitted, at(elapsed), at(elapsed)).OK; actual != (elapsed == time.Second) {
			t.Errorf("after %v, a call above the fraction has OK = %v", elapsed, actual)
		}
	}
}

func TestLateReplyHoldsKeyToFraction(t *testing.T) {
	spec := &limit.Spec{Algorithm: limit.Sliding, Rate: rules.Rate{Count: 90, Per: time.Hour}}
	call := limit.SharedCall{Spec: spec, ReplicaCount: 3, Timeout: 25 * time.Millisecond}
	for latency, expected := range map[time.Duration]int{25 * time.Millisecond: 90, 30 * time.Millisecond: 30} {
		store, replica, admitted := newCounter(), newCounter(), 0
		for range 100 {
			if replica.RecordShared(call, store.Take(nil, spec, at(0), 0), at(0), at(latency)).OK {
				admitted++
			}
		}
		if admitted != expected {
			t.Errorf("latency %v: admitted %d, expected %d", latency, admitted, expected)
		}
	}
}
