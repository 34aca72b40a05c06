package observe_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func TestCountersAreReportedAsZeroBeforeFirstEvent(t *testing.T) {
	f := newFixture(t)
	expected := map[string]float64{
		"calls{outcome=failure,policy=shop}":                 0,
		"blocks{cause=limit,policy=shop}":                    0,
		"degrades{cause=timeout,policy=shop,step=last-good}": 0,
		"degrades{cause=failure,step=tier}":                  0,
		"trips{policy=shop}":                                 0,
		"recoveries{policy=shop}":                            0,
		"retries{policy=shop}":                               0,
		"changes{event=reject}":                              0,
	}
	f.assertSeries(expected)

	f.counters.RecordCall(verdict.Failure)
	for _, e := range []observe.Event{block, degrade, trip, {Kind: observe.Recover}, {Kind: observe.Retry}, {Kind: observe.Reject}} {
		f.emitEvents(t.Context(), e, 1)
	}
	f.Emit(t.Context(), nil, 0, &observe.Event{Kind: observe.Degrade, Cause: verdict.CauseFailure, Step: verdict.StepTier})
	for name := range expected {
		expected[name] = 1
	}
	f.assertSeries(expected)
}

func TestDryRunsAndTierStepsAreCountedSeparately(t *testing.T) {
	f := newFixture(t)
	dryRunBlock := block
	dryRunBlock.DryRun = true
	f.emitEvents(t.Context(), dryRunBlock, 3)
	f.Emit(t.Context(), nil, 0, &observe.Event{Kind: observe.Degrade, Step: verdict.StepTier, Subject: "prices"})
	f.emitEvents(t.Context(), observe.Event{Kind: observe.Recover, Step: verdict.StepTier}, 1)
	f.assertSeries(map[string]float64{
		"dry_runs{cause=limit,event=block,policy=shop}": 3, "blocks{cause=limit,policy=shop}": 0,
		"degrades{step=tier}": 1, "recoveries{policy=shop}": 0,
	})
	if actual := f.readTraffic("shop").Blocked; actual != 0 {
		t.Errorf("Blocked = %d after a dry run", actual)
	}
}

func TestGaugesReportSnapshotValues(t *testing.T) {
	f := newFixture(t)
	f.snapshot = observe.Snapshot{
		Rules: observe.Rules{Digest: "abc", Error: "line 3"},
		Policies: []observe.Policy{{
			Name:     "shop",
			Slots:    &observe.Slots{InUse: 3, Queued: 2, Limit: 5},
			Breakers: []observe.Breaker{{Host: "a", State: "open"}, {Host: "b", State: "open"}, {Host: "c", State: "closed"}},
		}},
		Store:    observe.Store{Copies: 7, Bytes: 900, MaxBytes: 1000, Hits: 4, Misses: 1, Keys: 8, MaxKeys: 9},
		Fleet:    observe.Fleet{Configured: true},
		Features: []observe.Feature{{Name: "comment", State: fallback.Off}},
		Tiers:    []observe.Tier{{Name: "prices", Level: 3}},
	}
	f.assertSeries(map[string]float64{
		"breakers{policy=shop,state=open}": 2, "breakers{policy=shop,state=half-open}": 0, "breakers{policy=shop,state=closed}": 1,
		"slots.in_use{policy=shop}": 3, "slots.queued{policy=shop}": 2, "slots.limit{policy=shop}": 5,
		"store.copies{}": 7, "store.size{}": 900, "store.limit{}": 1000, "store.hits{}": 4, "store.misses{}": 1,
		"keys.in_use{}": 8, "keys.limit{}": 9, "fleet.configured{}": 1, "fleet.up{}": 0,
		"feature.state{feature=comment}": 2, "tier.level{tier=prices}": 3,
		"rules.info{digest=abc}": 1, "rules.rejected{}": 1,
	})

	f.snapshot.Rules = observe.Rules{Digest: "def"}
	if _, ok := collectSeries(t, f.metrics)["rules.info{digest=abc}"]; ok {
		t.Error("the old digest is still reported")
	}
}

func TestLatencyIsReportedInSeconds(t *testing.T) {
	f := newFixture(t)
	f.assertSeries(map[string]float64{"latency.p99{policy=shop}": 0})
	f.counters.RecordLatency(250 * time.Millisecond)
	if actual := collectSeries(t, f.metrics)["latency.p99{policy=shop}"]; actual < 0.2 || actual > 0.3 {
		t.Errorf("p99 = %v, expected about 0.25", actual)
	}
}

func TestThousandPoliciesStayUnderCardinalityLimit(t *testing.T) {
	f := newFixture(t)
	for i := range 1000 {
		counters := f.PolicyCounters(fmt.Sprint("p", i))
		counters.RecordCall(verdict.Success)
		f.Emit(withUnsampledSpan(t.Context()), counters, 0, new(degrade))
	}
	var calls float64
	for name, value := range collectSeries(t, f.metrics) {
		if strings.Contains(name, "otel.metric.overflow") {
			t.Errorf("%s overflowed", name)
		}
		if strings.HasPrefix(name, "calls{") {
			calls += value
		}
	}
	if calls != 1000 {
		t.Errorf("%v calls, expected 1000", calls)
	}
}

func TestRetainPoliciesRemovesSeriesOfOtherPolicies(t *testing.T) {
	f := newFixture(t)
	f.PolicyCounters("removed").RecordCall(verdict.Success)
	collectSeries(t, f.metrics)
	f.RetainPolicies(func(policy string) bool { return policy == "shop" })
	for name := range collectSeries(t, f.metrics) {
		if strings.Contains(name, "removed") {
			t.Fatalf("%s remains", name)
		}
	}
	if f.PolicyCounters("shop") != f.counters {
		t.Error("the retained policy has new counters")
	}
}

func TestCloseUnregistersMetrics(t *testing.T) {
	f := newFixture(t)
	f.Close()
	if remaining := collectSeries(t, f.metrics); len(remaining) != 0 {
		t.Errorf("after Close: %v", remaining)
	}
}

// A Guard with no rules at all reports every metric, and docs/telemetry.md lists each once.
func TestDocumentedMetricsMatchReportedMetrics(t *testing.T) {
	documentation, err := os.ReadFile("../docs/telemetry.md")
	if err != nil {
		t.Fatal(err)
	}
	listed := map[string]bool{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(seawall\\.[\\w.]+)` \\| `seawall_").FindAllSubmatch(documentation, -1) {
		listed[string(row[1])] = true
	}
	f := newFixture(t)
	f.RetainPolicies(func(string) bool { return false })
	var data metricdata.ResourceMetrics
	if err := f.metrics.Collect(t.Context(), &data); err != nil {
		t.Fatal(err)
	}
	for _, m := range data.ScopeMetrics[0].Metrics {
		if !listed[m.Name] {
			t.Errorf("%s is not documented", m.Name)
		}
		delete(listed, m.Name)
	}
	if len(listed) > 0 {
		t.Errorf("documented but not reported: %v", listed)
	}
}
