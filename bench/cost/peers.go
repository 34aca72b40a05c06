package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/patrickmn/go-cache"
	"github.com/sony/gobreaker/v2"
	"github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/store/memory"
)

// The parts that the peers' stacks share, each set up as its README shows.

var (
	errFailed   = errors.New("the call failed")
	errRejected = errors.New("the limit rejected the call")
)

func newGobreaker[T any]() *gobreaker.CircuitBreaker[T] {
	return gobreaker.NewCircuitBreaker[T](gobreaker.Settings{
		Timeout: period,
		ReadyToTrip: func(c gobreaker.Counts) bool {
			return c.Requests >= 20 && float64(c.TotalFailures)/float64(c.Requests) >= 0.5
		},
	})
}

func newUlule(w workload) *limiter.Limiter {
	return limiter.New(memory.NewStore(), limiter.Rate{Period: period, Limit: int64(w.getLimitCount())})
}

// baseline is ulule's limiter in front of gobreaker.
type baseline[T any] struct {
	limit   *limiter.Limiter
	breaker *gobreaker.CircuitBreaker[T]
}

func newBaseline[T any](w workload) baseline[T] { return baseline[T]{newUlule(w), newGobreaker[T]()} }

func (g baseline[T]) run(ctx context.Context, key string, call func() (T, error)) (none T, _ error) {
	if state, err := g.limit.Get(ctx, key); err != nil || state.Reached {
		return none, errRejected
	}
	return g.breaker.Execute(call)
}

// newCache returns nil if w.cacheMode is noCache.
func newCache(w workload) *cache.Cache {
	if w.cacheMode == noCache {
		return nil
	}
	return cache.New(5*time.Minute, 10*time.Minute)
}

func newFailsafeLimiter[T any](w workload) ratelimiter.RateLimiter[T] {
	return ratelimiter.NewBursty[T](uint(w.getLimitCount()), period)
}

// failsafePolicies returns the work's policies, outermost first. A keyed limit
// is left to failsafeByKey.
func failsafePolicies[T any](w workload, failed func(T, error) bool) (policies []failsafe.Policy[T]) {
	if w.retry {
		policies = append(policies, retrypolicy.NewBuilder[T]().HandleIf(failed).WithBackoff(50*time.Millisecond, 2*time.Second).Build())
	}
	if w.by == "" {
		policies = append(policies, newFailsafeLimiter[T](w))
	}
	if w.bulkhead {
		policies = append(policies, bulkhead.New[T](maxConcurrency))
	}
	policies = append(policies, circuitbreaker.NewBuilder[T]().HandleIf(failed).WithFailureThresholdRatio(50, 100).WithDelay(period).Build())
	if w.timeout {
		policies = append(policies, timeout.New[T](callTimeout))
	}
	return policies
}

// failsafeByKey builds a stack for each key, since failsafe-go's limiters have
// no keys. The stacks share every policy but the limiter.
func failsafeByKey[T, S any](w workload, failed func(T, error) bool, build func(...failsafe.Policy[T]) S) func(key string) S {
	policies := failsafePolicies(w, failed)
	if w.by == "" {
		stack := build(policies...)
		return func(string) S { return stack }
	}
	var stacks sync.Map
	return func(key string) S {
		stack, ok := stacks.Load(key)
		if !ok {
			limiter := []failsafe.Policy[T]{newFailsafeLimiter[T](w)}
			stack, _ = stacks.LoadOrStore(key, build(append(limiter, policies...)...))
		}
		return stack.(S)
	}
}

// keyedBy returns key, or a constant function if w.by is empty.
func keyedBy[R any](w workload, key func(R) string) func(R) string {
	if w.by == "" {
		return func(R) string { return policyName }
	}
	return key
}

func failedByError[T any](_ T, err error) bool { return err != nil }

// isSupportedByBaseline reports whether the baseline stacks support every feature of w. If not, failsafe-go is
// the only peer.
func (w workload) isSupportedByBaseline() bool { return !w.timeout && !w.retry && !w.bulkhead }

// isExpectedState reports whether got is the expected state of call i.
func (w workload) isExpectedState(i int, got state) bool {
	if w.state == failing && !w.fails(i) {
		return got == allowed
	}
	return got == w.state
}
