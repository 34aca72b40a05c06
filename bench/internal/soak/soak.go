// Package soak detects leaks. It runs one guard through rounds of mixed traffic, faults, reloads,
// overrides and Redis restarts, in this process and on loopback, and measures the heap and the
// goroutine count at the end of each round.
package soak

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

const (
	// warmupWrites fills the store's bounded invalidation log, which is the last structure to stop
	// growing. It is a call count, so the warm-up is complete on a slow machine too.
	warmupWrites = 10_000
	// maxWarmupRounds only prevents a broken run from hanging.
	maxWarmupRounds = 150
	// minRounds is the minimum number of rounds measured after the warm-up.
	minRounds = 20

	// MaxHeapGrowth is the percentage that counts as flat. It allows for the runtime's caches.
	MaxHeapGrowth = 5
	// MaxGoroutineGrowth allows for a connection that is being made or closed.
	MaxGoroutineGrowth = 2
)

// Result is what a soak found.
type Result struct {
	Rounds int
	// Outcomes counts the calls of each kind by outcome.
	Outcomes map[string]Outcomes
	// Heaps is the heap's size in bytes after each round that followed the warm-up.
	Heaps []int
	// Early and Late are the minimum usage in the first and the second half of those rounds.
	// Unfinished work raises the usage of one round, and a leak raises it in every round.
	Early, Late Usage
	// LeakedGoroutines is the number of goroutines that remain after everything is closed.
	LeakedGoroutines int
}

// Usage is the resource usage of the process while no call is in flight.
type Usage struct{ HeapBytes, Goroutines int }

// HeapGrowth is the change from Early to Late, in percent.
func (r Result) HeapGrowth() float64 {
	return 100 * float64(r.Late.HeapBytes-r.Early.HeapBytes) / float64(r.Early.HeapBytes)
}

// GoroutineGrowth is the change from Early to Late.
func (r Result) GoroutineGrowth() int { return r.Late.Goroutines - r.Early.Goroutines }

// Run runs the soak test for at least length. It needs redis-server on PATH and an otherwise idle
// process. It returns an error if a step does not cause its expected event.
func Run(ctx context.Context, length time.Duration, seed uint64) (Result, error) {
	logging.Disable() // go-redis would log each dial of the dead server
	before := runtime.NumGoroutine()
	s := new(service)
	result, err := s.soak(ctx, length, seed)
	s.close()
	if err != nil {
		return Result{}, err
	}
	_ = waitUntil(ctx, func() bool { // after a timeout, LeakedGoroutines reports the leak
		time.Sleep(10 * time.Millisecond)
		result.LeakedGoroutines = max(0, runtime.NumGoroutine()-before)
		return result.LeakedGoroutines == 0
	})
	return result, ctx.Err()
}

func (s *service) soak(ctx context.Context, length time.Duration, seed uint64) (Result, error) {
	if err := s.start(ctx); err != nil {
		return Result{}, err
	}
	t := newTraffic(s, seed)
	rounds := 0
	var heaps, goroutines []int
	for start := time.Now(); len(heaps) < minRounds || time.Since(start) < length; {
		rounds++
		if err := s.round(ctx, t, rounds); err != nil {
			return Result{}, err
		}
		s.closeIdleConnections()
		if t.outcomes[write].Real >= warmupWrites {
			w := measureUsage()
			heaps, goroutines = append(heaps, w.HeapBytes), append(goroutines, w.Goroutines)
		} else if rounds == maxWarmupRounds {
			return Result{}, fmt.Errorf("only %d writes succeeded in %d rounds", t.outcomes[write].Real, rounds)
		}
	}
	half := len(heaps) / 2
	return Result{
		Rounds: rounds, Outcomes: t.outcomes, Heaps: heaps,
		Early: Usage{slices.Min(heaps[:half]), slices.Min(goroutines[:half])},
		Late:  Usage{slices.Min(heaps[half:]), slices.Min(goroutines[half:])},
	}, nil
}

// measureUsage waits for exiting goroutines, then measures the process.
func measureUsage() Usage {
	var w Usage
	for w.Goroutines == 0 || runtime.NumGoroutine() < w.Goroutines {
		w.Goroutines = runtime.NumGoroutine()
		time.Sleep(2 * callTimeout)
	}
	runtime.GC()
	runtime.GC() // the second empties what the first left in pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	w.HeapBytes = int(stats.HeapAlloc)
	return w
}

// waitUntil calls condition until it returns true. The timeout only prevents a broken run from
// hanging.
func waitUntil(ctx context.Context, condition func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 30*time.Second, errors.New("timed out after 30s"))
	defer cancel()
	for !condition() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}
