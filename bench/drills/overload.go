package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/seawall-go/seawall/bench/internal/load"
)

const (
	overloadName = "overload"
	// clientDeadline is the client's timeout. A later response does not count as goodput.
	clientDeadline = time.Second
)

func newOverloadTest() loadTest {
	return loadTest{
		name:        overloadName,
		description: "3x capacity with no tuning, waiting on a pool and consuming CPU",
		run:         runOverload,
		server:      newServerProcess(overloadHandler),
	}
}

func listImplementations() []string { return []string{unprotected, withFailsafe, withSeawall} }

func workloads(o options) []workload {
	return []workload{
		{Name: "pool", Pool: 8, Hold: 20 * time.Millisecond},
		{Name: "cpu", Hold: o.cpuTime, Hashes: calibrateHashCount(o.cpuTime)},
	}
}

// getIdealCapacity returns the capacity if a request had no overhead beyond the workload.
func (w workload) getIdealCapacity() float64 { return float64(max(w.Pool, 1)) / w.Hold.Seconds() }

// overloadRun is a run against a new server: a warm-up at warmupRate, in which a limiter can measure its
// baseline, then the rate under test.
type overloadRun struct {
	overloadConfig
	warmupRate, rate float64
	// Goodput and latency are measured after onset, the first part of length.
	warmup, onset, length time.Duration
}

// outcome is the result of one implementation in an overloadRun.
type outcome struct {
	goodput       float64
	p99, p99Onset time.Duration      // of admitted requests, after the onset and with it
	served        map[string]float64 // by path, onset included
}

func runOverload(ctx context.Context, o options, r *report) error {
	for _, work := range workloads(o) {
		capacity, err := measureCapacity(ctx, o, work)
		if err != nil {
			return err
		}
		r.record(work.Name, "capacity", capacity, "/s")
		// A capacity far below the ideal means that other programs were using the machine, which
		// invalidates the ratios below.
		r.atLeast(work.Name+": capacity, of the ideal (an idle machine)", 100*capacity/work.getIdealCapacity(), 80, "%")
		outcomes := map[string]outcome{}
		for _, implementation := range listImplementations() {
			out, err := overloadRun{
				overloadConfig: overloadConfig{work, implementation},
				warmupRate:     capacity / 2, rate: 3 * capacity,
				warmup: o.scaled(3 * time.Second), onset: o.scaled(2 * time.Second), length: o.scaled(10 * time.Second),
			}.run(ctx, o.seed)
			if err != nil {
				return err
			}
			outcomes[implementation] = out
			out.record(r, work.Name+", "+implementation, capacity)
		}
		checkOverloadTargets(r, work.Name, capacity, outcomes[withSeawall], outcomes[withFailsafe])
	}
	return nil
}

func (out outcome) record(r *report, subject string, capacity float64) {
	r.record(subject, "goodput", 100*out.goodput/capacity, "%")
	r.record(subject, "p99", 1000*out.p99.Seconds(), "ms")
	r.record(subject, "p99 with onset", 1000*out.p99Onset.Seconds(), "ms")
	r.record(subject, "critical", 100*out.served[criticalPath], "%")
	r.record(subject, "normal", 100*out.served[normalPath], "%")
	r.record(subject, "low", 100*out.served[lowPath], "%")
}

func checkOverloadTargets(r *report, name string, capacity float64, seawallOutcome, failsafeOutcome outcome) {
	r.atLeast(name+": goodput, of capacity", 100*seawallOutcome.goodput/capacity, 90, "%")
	r.atLeast(name+": critical requests served", 100*seawallOutcome.served[criticalPath], 99.9, "%")
	// The target is met by half the latency or by twice the goodput.
	latency := float64(seawallOutcome.p99) / float64(max(failsafeOutcome.p99, 1))
	if goodput := seawallOutcome.goodput / max(failsafeOutcome.goodput, 1); latency > 0.5 && goodput >= 2 {
		r.atLeast(name+": goodput, of failsafe-go's", goodput, 2, "x")
		return
	}
	r.atMost(name+": p99 of admitted, of failsafe-go's", latency, 0.5, "x")
}

// measureCapacity returns the bare handler's best goodput, at loads around
// what it should manage.
func measureCapacity(ctx context.Context, o options, work workload) (float64, error) {
	var best float64
	for _, factor := range []float64{0.9, 1.05, 1.2} {
		out, err := overloadRun{
			overloadConfig: overloadConfig{work, unprotected},
			rate:           factor * work.getIdealCapacity(), onset: o.scaled(time.Second / 2), length: o.scaled(2500 * time.Millisecond),
		}.run(ctx, o.seed)
		if err != nil {
			return 0, err
		}
		best = max(best, out.goodput)
	}
	if best == 0 {
		return 0, errors.New("the bare handler served nothing")
	}
	return best, nil
}

func (f overloadRun) run(ctx context.Context, seed uint64) (outcome, error) {
	// One processor for the server leaves another for the load.
	server, addr, err := startServer(ctx, overloadName, f.overloadConfig, "GOMAXPROCS=1")
	if err != nil {
		return outcome{}, err
	}
	defer server.Stop()
	results, err := load.Run(ctx, load.Plan{Addr: addr, Requests: f.requests(seed), Deadline: clientDeadline})
	if err != nil {
		return outcome{}, err
	}
	return f.summarize(results), nil
}

// requests are 10% critical, 60% normal and 30% low.
func (f overloadRun) requests(seed uint64) []load.Request {
	random := rand.New(rand.NewPCG(seed, 0))
	var requests []load.Request
	add := func(rate float64, from, to time.Duration) {
		for at := range load.Poisson(random, rate, from, to) {
			path := normalPath
			if x := random.Float64(); x < 0.1 {
				path = criticalPath
			} else if x < 0.4 {
				path = lowPath
			}
			requests = append(requests, load.Request{At: at, Path: path})
		}
	}
	add(f.warmupRate, 0, f.warmup)
	add(f.rate, f.warmup, f.warmup+f.length)
	return requests
}

func (f overloadRun) summarize(results []load.Result) outcome {
	// A request that was not rejected counts as admitted. If it timed out, its latency is the timeout.
	p99 := func(from time.Duration) time.Duration {
		return load.Quantile(load.Filter(results, func(r load.Result) bool {
			return r.At >= from && r.Status != http.StatusServiceUnavailable && r.Status != http.StatusTooManyRequests
		}), 0.99)
	}
	out := outcome{
		goodput: load.Goodput(results, f.warmup+f.onset, f.warmup+f.length),
		p99:     p99(f.warmup + f.onset), p99Onset: p99(f.warmup),
		served: map[string]float64{},
	}
	for _, path := range []string{criticalPath, normalPath, lowPath} {
		sent := load.Filter(results, func(r load.Result) bool { return r.At >= f.warmup && r.Path == path })
		out.served[path] = load.Fraction(sent, load.Result.Served)
	}
	return out
}
