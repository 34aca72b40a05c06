package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/seawall-go/seawall/bench/internal/chart"
)

func newSweepTest() loadTest {
	return loadTest{
		name:        "overload-sweep",
		description: "draws goodput against offered load (about 4 minutes)",
		optional:    true,
		run:         runSweep,
	}
}

func runSweep(ctx context.Context, o options, r *report) error {
	titles := map[string]string{"pool": "Handlers wait on a pool", "cpu": "Handlers consume CPU"}
	var panels []chart.Panel
	for _, work := range workloads(o) {
		capacity, err := measureCapacity(ctx, o, work)
		if err != nil {
			return err
		}
		panel := chart.Panel{Title: fmt.Sprintf("%s (capacity %.0f/s)", titles[work.Name], capacity)}
		for _, implementation := range listImplementations() {
			line, err := sweep(ctx, o, overloadConfig{work, implementation}, capacity)
			if err != nil {
				return err
			}
			for _, p := range line.Points {
				r.record(work.Name+", "+implementation, fmt.Sprintf("at %gx", p.Load), p.Goodput, "%")
			}
			panel.Lines = append(panel.Lines, line)
		}
		panels = append(panels, panel)
	}
	return os.WriteFile(o.chart, chart.Goodput(panels), 0o644)
}

func sweep(ctx context.Context, o options, config overloadConfig, capacity float64) (chart.Line, error) {
	line := chart.Line{Name: config.Implementation}
	for _, factor := range []float64{0.5, 1, 1.5, 2, 3, 4} {
		out, err := overloadRun{
			overloadConfig: config,
			warmupRate:     capacity / 2, rate: factor * capacity,
			warmup: o.scaled(time.Second), onset: o.scaled(2500 * time.Millisecond), length: o.scaled(5 * time.Second),
		}.run(ctx, o.seed)
		if err != nil {
			return line, err
		}
		line.Points = append(line.Points, chart.Point{Load: factor, Goodput: 100 * out.goodput / capacity})
	}
	return line, nil
}
