package main

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// implementation is one stack that runs a row's workload. The first in each row is Seawall.
type implementation struct {
	name string
	// caller returns a function that makes call i and reports whether it ended in the expected state.
	// Each goroutine calls caller once.
	caller func() func(i int) bool
}

type row struct {
	name     string
	workload workload
	build    func(*fixture, workload) []implementation
	target   float64       // times the best peer
	allocs   int           // the most that Seawall may add to the bare call; negative if there is no target
	within   time.Duration // replaces target: the most time that Seawall may add to the second implementation
}

type timing struct {
	name    string
	perCall time.Duration
	allocs  float64
	// ratio is how many times longer it takes than Seawall: the median over the
	// rounds, each compared with its own, since the machine's speed drifts.
	ratio float64
}

// fixture collects the cleanup functions of a row's implementations.
type fixture struct{ cleanups []func() }

func (s *fixture) cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// unavailableError is the panic value of a row that cannot run on this machine.
type unavailableError struct{ error }

func (r row) measure(rounds int, roundDuration time.Duration, alone bool) (timings []timing, err error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(r.workload.cores, 1)))
	var s fixture
	defer func() {
		for _, f := range slices.Backward(s.cleanups) {
			f()
		}
		switch v := recover().(type) {
		case nil:
		case unavailableError:
			err = v.error
		default:
			panic(v)
		}
	}()
	implementations := r.build(&s, r.workload.withDefaults())
	if alone {
		implementations = implementations[:1]
	}
	runners := make([]*runner, len(implementations))
	for i, c := range implementations {
		runners[i] = newRunner(c, r.workload.withDefaults(), roundDuration)
	}
	runtime.GC()
	for round := range rounds {
		for i := range runners {
			runners[(i+round)%len(runners)].round()
		}
	}
	for _, run := range runners {
		if unexpectedCount := run.unexpectedCount.Load(); unexpectedCount*1000 > int64(run.next) {
			return nil, fmt.Errorf("%d of %d calls through %s ended in an unexpected state", unexpectedCount, run.next, run.name)
		}
		ratios := make([]float64, rounds)
		for i := range ratios {
			ratios[i] = float64(run.times[i]) / float64(runners[0].times[i])
		}
		timings = append(timings, timing{run.name, median(run.times), median(run.allocs), median(ratios)})
	}
	return timings, nil
}

type runner struct {
	name            string
	callers         []func(int) bool
	calls           int // in a round
	next            int
	unexpectedCount atomic.Int64
	times           []time.Duration
	allocs          []float64
}

// newRunner warms up every key, and calibrates the number of calls that take roundDuration.
func newRunner(c implementation, w workload, roundDuration time.Duration) *runner {
	r := &runner{name: c.name}
	for range w.callers {
		r.callers = append(r.callers, c.caller())
	}
	r.run(3 * max(w.clients, w.urls))
	if w.mix != nil {
		r.run(len(w.mix.calls))
	}
	r.unexpectedCount.Store(0)
	for r.calls = 4 * w.callers; ; r.calls *= 2 {
		if duration := r.run(r.calls); duration > roundDuration/4 {
			r.calls = max(int(float64(r.calls)*float64(roundDuration)/float64(duration)), w.callers)
			return r
		}
	}
}

func (r *runner) round() {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	duration := r.run(r.calls)
	runtime.ReadMemStats(&after)
	r.times = append(r.times, duration/time.Duration(r.calls))
	r.allocs = append(r.allocs, float64(after.Mallocs-before.Mallocs)/float64(r.calls))
}

func (r *runner) run(calls int) time.Duration {
	from, n := r.next, len(r.callers)
	r.next += calls
	var wg sync.WaitGroup
	start := time.Now()
	for k, call := range r.callers {
		wg.Go(func() {
			for i := from + k*calls/n; i < from+(k+1)*calls/n; i++ {
				if !call(i) {
					r.unexpectedCount.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return time.Since(start)
}

func median[T time.Duration | float64](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
