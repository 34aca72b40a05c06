package main

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/seawall-go/seawall/bench/internal/chart"
	"github.com/seawall-go/seawall/bench/internal/load"
	"github.com/seawall-go/seawall/verdict"
)

const outageName = "outage"

func newOutageTest() loadTest {
	return loadTest{
		name:        outageName,
		description: "after a scan, the dependency of 10,000 shared products dies, hangs and returns 500s",
		run:         runOutage,
		server:      newServerProcess(shopHandler),
	}
}

func newPrivateOutageTest() loadTest {
	return loadTest{
		name:        "outage-private",
		description: "the same outage, with 100 authenticated callers and private responses",
		run:         runPrivate,
	}
}

// gotProduct reports whether a read got the page for its own path and caller.
func gotProduct(r load.Result) bool {
	return r.Served() && strings.HasPrefix(r.Body, label(r.Path, r.Header))
}

func gotCacheEntry(r load.Result) bool {
	return gotProduct(r) && verdict.ParseMark(r.CapturedHeader).Step == verdict.StepLastGood
}

// gotWrongResponse reports whether a read got a page of another product or another caller.
func gotWrongResponse(r load.Result) bool {
	return strings.HasPrefix(r.Body, "/products/") && !gotProduct(r)
}

func runOutage(ctx context.Context, o options, r *report) error {
	bare, err := runOutageScenario(ctx, o, "", newClients(o.seed, 0))
	if err != nil {
		return err
	}
	guarded, err := runOutageScenario(ctx, o, outageRules, newClients(o.seed, 0))
	if err != nil {
		return err
	}
	recordFaults(o, r, unprotected, bare)
	recordFaults(o, r, withSeawall, guarded)
	for _, p := range faults(o) {
		reads := p.filterResults(guarded)
		r.atLeast(string(p.health)+": reads served", 100*load.Fraction(reads, load.Result.Served), 99.99, "%")
		r.atLeast(string(p.health)+": reads given last-good data", 100*load.Fraction(reads, gotCacheEntry), 90, "%")
	}
	r.atMost("reads given another product", float64(len(load.Filter(guarded, gotWrongResponse))), 0, "")
	if o.timeline == "" {
		return nil
	}
	return os.WriteFile(o.timeline, drawOutage(outagePhases(o), bare, guarded), 0o644)
}

func runPrivate(ctx context.Context, o options, r *report) error {
	results, err := runOutageScenario(ctx, o, outageRules, newClients(o.seed, 100))
	if err != nil {
		return err
	}
	recordFaults(o, r, withSeawall, results)
	r.atMost("reads given another caller's response", float64(len(load.Filter(results, gotWrongResponse))), 0, "")
	// Without this check, a guard that caches nothing would pass.
	r.atLeast("reads given their caller's own cache entry", float64(len(load.Filter(results, gotCacheEntry))), 1, "")
	return nil
}

func faults(o options) []phase {
	phases := outagePhases(o)
	return phases[1 : len(phases)-1]
}

func recordFaults(o options, r *report, implementation string, results []load.Result) {
	for _, p := range faults(o) {
		subject, reads := implementation+", "+string(p.health), p.filterResults(results)
		r.record(subject, "served", 100*load.Fraction(reads, load.Result.Served), "%")
		r.record(subject, "last-good", 100*load.Fraction(reads, gotCacheEntry), "%")
		r.record(subject, "p50", 1000*load.Quantile(reads, 0.5).Seconds(), "ms")
		r.record(subject, "p99", 1000*load.Quantile(reads, 0.99).Seconds(), "ms")
	}
}

func drawOutage(phases []phase, bare, guarded []load.Result) []byte {
	var bands []chart.Phase
	for _, p := range phases {
		bands = append(bands, chart.Phase{Name: string(p.health), From: p.from.Seconds(), To: p.to.Seconds(), Unhealthy: p.health != healthy})
	}
	end := phases[len(phases)-1].to
	panel := func(title string, results []load.Result) chart.Panel {
		return chart.Panel{Title: title, Lines: []chart.Line{
			{Name: "served", Points: computeFractionOverTime(results, end, load.Result.Served)},
			{Name: "with the real product", Points: computeFractionOverTime(results, end, gotProduct)},
		}}
	}
	return chart.Timeline("An outage, with and without Seawall", bands,
		[]chart.Panel{panel("Without Seawall", bare), panel("With Seawall", guarded)})
}

func computeFractionOverTime(results []load.Result, end time.Duration, predicate func(load.Result) bool) []chart.Point {
	const steps = 64
	points := make([]chart.Point, steps)
	for i := range steps {
		step := phase{from: end / steps * time.Duration(i), to: end / steps * time.Duration(i+1)}
		points[i] = chart.Point{Load: (step.from + step.to).Seconds() / 2, Goodput: 100 * load.Fraction(step.filterResults(results), predicate)}
	}
	return points
}
