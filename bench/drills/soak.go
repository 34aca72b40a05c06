package main

import (
	"context"
	"maps"
	"slices"

	"github.com/seawall-go/seawall/bench/internal/soak"
)

func newSoakTest() loadTest {
	return loadTest{
		name:        "soak",
		description: "HTTP, gRPC and Do through faults, reloads, overrides and Redis restarts, for as long as -soak says",
		optional:    true,
		run:         runSoak,
	}
}

func runSoak(ctx context.Context, o options, r *report) error {
	result, err := soak.Run(ctx, o.scaled(o.soak), o.seed)
	if err != nil {
		return err
	}
	for _, kind := range slices.Sorted(maps.Keys(result.Outcomes)) {
		e := result.Outcomes[kind]
		r.record(kind, "real", float64(e.Real)/1000, "k")
		r.record(kind, "degraded", float64(e.Degraded)/1000, "k")
		r.record(kind, "errors", float64(e.Errors)/1000, "k")
	}
	recordUsage := func(subject string, w soak.Usage) {
		r.record(subject, "heap", float64(w.HeapBytes)/1024, "KiB")
		r.record(subject, "goroutines", float64(w.Goroutines), "")
	}
	recordUsage("first half", result.Early)
	recordUsage("second half", result.Late)
	r.record("total", "rounds", float64(result.Rounds), "")
	r.atMost("heap growth after warm-up", result.HeapGrowth(), soak.MaxHeapGrowth, "%")
	r.atMost("goroutine growth after warm-up", float64(result.GoroutineGrowth()), soak.MaxGoroutineGrowth, "")
	r.atMost("goroutines left after Close", float64(result.LeakedGoroutines), 0, "")
	return nil
}
