package breaker_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/rules"
)

// failingClient is a client whose requests fail. Other IDs start at 1.
const failingClient = 1 << 40

func makeClientIDs(n int) (ids []uint64) {
	for i := range n {
		ids = append(ids, uint64(i+1))
	}
	return ids
}

func TestOneClientsFailuresDoNotTripWhileOthersSucceed(t *testing.T) {
	timed, strict := defaultRules(), tenCallWindowRules()
	timed.Window, strict.Consecutive = rules.Window{Span: 10 * time.Second}, 5
	for _, cfg := range []rules.Breaker{defaultRules(), timed, strict} {
		for _, otherCount := range []int{1, 3, 50} {
			runWithFakeClock(t, cfg, func(f *fixture) {
				for range 200 {
					f.tryCall(failingClient, success)
				}
				for i := range 60 {
					time.Sleep(time.Second)
					// One of the other clients occasionally fails too.
					if f.tryCall(uint64(1+i%otherCount), success); i%10 == 9 {
						f.tryCall(uint64(1+i%otherCount), failure)
					}
					for range 100 {
						f.tryCall(failingClient, failure)
					}
				}
				if len(f.changes) > 0 {
					f.t.Fatalf("%d others, %+v: %+v", otherCount, cfg, f.changes[0])
				}
			})
		}
	}
}

func TestOneClientsSlowCallsDoNotTripWhileOthersSucceed(t *testing.T) {
	cfg := tenCallWindowRules()
	cfg.SlowAfter, cfg.Slow = time.Second, 50
	runWithFakeClock(t, cfg, func(f *fixture) {
		f.tryCall(1, success)
		for range 100 {
			permit, _, _ := f.allow(failingClient)
			f.report(permit, success, 2*time.Second)
		}
		f.assertState(breaker.Closed)
	})
}

func TestInfrequentClientStaysHealthyWhileSuccessesAreSkipped(t *testing.T) {
	runWithFakeClock(t, defaultRules(), func(f *fixture) {
		for i := range 6000 {
			time.Sleep(10 * ms)
			if f.tryCall(failingClient, success); i%100 == 0 {
				f.tryCall(1, success)
			}
		}
		for range 200 {
			f.tryCall(failingClient, failure)
		}
		f.assertState(breaker.Closed)
	})
}

func TestBreakerTripsWhenAllClientsFail(t *testing.T) {
	skewed := append(slices.Repeat([]uint64{failingClient}, 98), 1)
	for _, clients := range [][]uint64{makeClientIDs(1), makeClientIDs(2), makeClientIDs(5), makeClientIDs(1000), skewed} {
		runWithFakeClock(t, defaultRules(), func(f *fixture) {
			for i := range 2000 {
				f.tryCall(clients[i%len(clients)], success)
			}
			if failed := f.trip(clients...); failed > 100 || failed > 60 && clients[0] != failingClient {
				f.t.Fatalf("%d clients: open after %d failures", len(clients), failed)
			}
		})
	}
}

func TestPartialOutageOpensAndBackgroundErrorsDoNot(t *testing.T) {
	for _, clients := range []int{2, 5, 1000} {
		runWithFakeClock(t, defaultRules(), func(f *fixture) {
			rng := rand.New(rand.NewPCG(uint64(clients), 3))
			sendCalls := func(n, percent int) {
				for range n {
					o := success
					if rng.IntN(100) < percent {
						o = failure
					}
					f.tryCall(uint64(1+rng.IntN(clients)), o)
				}
			}
			sendCalls(10_000, 10)
			f.assertState(breaker.Closed)
			sendCalls(250, 60)
			f.assertState(breaker.Open)
		})
	}
}

func TestFailingClientTripsWhenNoOtherIsHealthy(t *testing.T) {
	runWithFakeClock(t, defaultRules(), func(f *fixture) {
		f.tryCall(1, success)
		for range 100 {
			f.tryCall(failingClient, failure)
		}
		time.Sleep(10 * time.Second)
		f.tryCall(failingClient, failure)
		f.assertState(breaker.Open)
		time.Sleep(2 * time.Second)
		f.tryCall(failingClient, failure)
		f.assertOpenReason("probe")
	})
}

func TestTrippingClientCannotMonopolizeProbes(t *testing.T) {
	for name, call := range map[string]func(*fixture){
		"failing":   func(f *fixture) { f.tryCall(failingClient, failure) },
		"cancelled": func(f *fixture) { f.tryCall(failingClient, neutral) },
		"hanging":   func(f *fixture) { f.allow(failingClient) },
	} {
		for _, probes := range []int{1, 3} {
			cfg := defaultRules()
			cfg.Probes = probes
			runWithFakeClock(t, cfg, func(f *fixture) {
				f.trip(failingClient)
				for round := range 60 {
					for range 100 {
						time.Sleep(5 * ms)
						call(f)
					}
					if !f.tryCall(1, success) && (round > 25 || round > 3 && name != "hanging") {
						f.t.Fatalf("%s, %d probes: rejected in round %d", name, probes, round)
					}
				}
				f.assertState(breaker.Closed)
			})
		}
	}
}

func TestProbesOfSeveralClientsReopenAndCloseBreaker(t *testing.T) {
	runWithFakeClock(t, tenCallWindowRules(), func(f *fixture) {
		for range 4 {
			f.trip(1, 2)
			time.Sleep(29 * time.Second)
			f.tryCall(1, failure)
			f.tryCall(2, failure)
			time.Sleep(time.Second)
			f.tryCall(1, failure)
			f.tryCall(2, failure)
			f.assertOpenReason("probe")
		}
		time.Sleep(30 * time.Second)
		for i := range 3 {
			f.tryCall(uint64(1+i%2), success)
		}
		f.assertState(breaker.Closed)
	})
}
