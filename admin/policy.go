package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

const (
	// rateWindow is the period over which the page's rates are averaged.
	rateWindow = 6 * time.Second
	// maxListedBreakers limits the breakers listed for a policy, which has one for each host.
	maxListedBreakers = 8

	stateOpen     = "open"
	stateHalfOpen = "half-open"

	chartDuration = 5 * time.Minute
	chartHeight   = 40
	// minBarHeight keeps a few failures visible next to a traffic spike.
	minBarHeight = 1.5
)

// policyView is one row of the policy list. Its Breakers are sorted by descending severity.
type policyView struct {
	observe.Policy
	Rates           callRates
	RejectionCauses []verdict.Cause
	Overridden      bool
}

func newPolicyViews(s observe.Snapshot) []policyView {
	if len(s.Policies) > 0 && s.Policies[0].Name == rules.EdgeName {
		addInboundTraffic(&s.Policies[0].Traffic, s.Policies[1:])
	}
	overridden := make(map[string]bool)
	for _, override := range s.Overrides {
		if override.Kind != rules.OverrideFeature && override.Kind != rules.OverrideTier {
			overridden[override.Name] = true
		}
	}
	views := make([]policyView, len(s.Policies))
	for i, p := range s.Policies {
		slices.SortStableFunc(p.Breakers, func(a, b observe.Breaker) int { return cmp.Compare(breakerSeverity(b), breakerSeverity(a)) })
		views[i] = policyView{p, computeRates(p.Traffic), findRejectionCauses(s, p.Name), overridden[p.Name]}
	}
	return views
}

// addInboundTraffic adds the calls of inbound policies to edge as passed. The Guard
// counts them only under their policy, so the edge would appear to reject every call.
func addInboundTraffic(edge *observe.Traffic, policies []observe.Policy) {
	for _, p := range policies {
		if len(p.Inbound) == 0 {
			continue
		}
		edge.Passed += p.Traffic.Passed + p.Traffic.Blocked + p.Traffic.Failed
		offset := len(edge.History) - len(p.Traffic.History) // both histories end at the same time
		for i, sample := range p.Traffic.History {
			if i+offset >= 0 {
				edge.History[i+offset].Passed += sample.Passed + sample.Blocked + sample.Failed
			}
		}
	}
}

// findRejectionCauses returns the distinct causes of the rejections that the rates of policy include.
func findRejectionCauses(s observe.Snapshot, policy string) (causes []verdict.Cause) {
	for _, e := range s.Events {
		isRejection := e.Kind == observe.Block && e.Cause != verdict.CauseTimeout && !e.DryRun
		if isRejection && e.Policy == policy && s.Time.Sub(e.Time) <= 2*rateWindow {
			causes = append(causes, e.Cause)
		}
	}
	slices.Sort(causes)
	return slices.Compact(causes)
}

// breakerSeverity is 0 for a closed breaker, 1 for a half-open one and 2 for an open one.
func breakerSeverity(b observe.Breaker) int {
	return slices.Index([]string{stateHalfOpen, stateOpen}, b.State) + 1
}

// IsEdge reports whether p is the global inbound rules, which have no breaker and no cache.
func (p policyView) IsEdge() bool { return p.Name == rules.EdgeName }

// ListedBreakers returns the breakers that the page shows.
func (p policyView) ListedBreakers() []observe.Breaker {
	return p.Breakers[:min(len(p.Breakers), maxListedBreakers)]
}

// TrippedCount returns the number of breakers that are not closed.
func (p policyView) TrippedCount() (count int) {
	for _, b := range p.Breakers {
		if breakerSeverity(b) > 0 {
			count++
		}
	}
	return count
}

// Severity classifies the policy's health.
func (p policyView) Severity() severity {
	r := p.Rates
	switch {
	case p.TrippedCount() > 0 || r.fractionOfTotal(r.Failed) >= 0.1:
		return severityCritical
	case r.fractionOfTotal(r.Blocked+r.Failed) >= 0.01 || r.fractionOfTotal(r.Degraded) >= 0.01:
		return severityWarning
	case r.total() == 0:
		return severityIdle
	}
	return severityOK
}

// isCausedByFeatureFlag reports whether a feature flag is the only cause of the policy's warning.
func (p policyView) isCausedByFeatureFlag() bool {
	isOtherCause := func(c verdict.Cause) bool { return c != verdict.CauseFeatureOff && c != verdict.CauseFeatureDegraded }
	return p.Severity() == severityWarning && len(p.RejectionCauses) > 0 && !slices.ContainsFunc(p.RejectionCauses, isOtherCause)
}

// sortScore orders policies by severity, then by whether they are overridden, then by traffic.
func (p policyView) sortScore() float64 {
	score := 4*float64(p.Severity()) + p.Rates.total()/(p.Rates.total()+1)
	if p.Overridden {
		score += 2
	}
	return score
}

// callRates is in calls per second.
type callRates struct{ Passed, Blocked, Failed, Degraded float64 }

func computeRates(t observe.Traffic) (r callRates) {
	if len(t.History) == 0 {
		return r
	}
	sampleCount := min(max(int(rateWindow/t.Interval), 1), len(t.History))
	seconds := float64(sampleCount) * t.Interval.Seconds()
	for _, sample := range t.History[len(t.History)-sampleCount:] {
		r.Passed += float64(sample.Passed) / seconds
		r.Blocked += float64(sample.Blocked) / seconds
		r.Failed += float64(sample.Failed) / seconds
		r.Degraded += float64(sample.Degraded) / seconds
	}
	return r
}

// total excludes Degraded, because those calls are also blocked or failed.
func (r callRates) total() float64 { return r.Passed + r.Blocked + r.Failed }

func (r callRates) fractionOfTotal(rate float64) float64 {
	if rate == 0 {
		return 0
	}
	return min(rate/r.total(), 1)
}

// chart is a traffic history as SVG paths: stacked bars of width 1, the newest on the
// right, and below them a marker for each interval with degraded responses.
type chart struct {
	Width                             int
	PeakRate                          float64 // calls per second in the tallest bar
	Passed, Failed, Blocked, Degraded string
}

// Chart returns the chart of the policy's history.
func (p policyView) Chart() chart {
	history := p.Traffic.History
	var peakCount float64
	for _, sample := range history {
		peakCount = max(peakCount, float64(sample.Passed)+float64(sample.Failed)+float64(sample.Blocked))
	}
	if peakCount == 0 {
		return chart{Width: 1}
	}
	const barPath = "M%d %.1fh.8v%.1fh-.8z" // x, top and height
	width := max(int(chartDuration/p.Traffic.Interval), len(history))
	var layers [3]strings.Builder
	var markers strings.Builder
	for i, sample := range history {
		x, top := width-len(history)+i, float64(chartHeight)
		for layer, callCount := range [...]uint32{sample.Passed, sample.Failed, sample.Blocked} {
			if callCount > 0 {
				height := max(float64(callCount)/peakCount*(chartHeight-2*minBarHeight), minBarHeight)
				top -= height
				fmt.Fprintf(&layers[layer], barPath, x, top, height)
			}
		}
		if sample.Degraded > 0 {
			fmt.Fprintf(&markers, barPath, x, chartHeight+2.0, 4.0)
		}
	}
	return chart{
		Width: width, PeakRate: peakCount / p.Traffic.Interval.Seconds(),
		Passed: layers[0].String(), Failed: layers[1].String(), Blocked: layers[2].String(), Degraded: markers.String(),
	}
}
