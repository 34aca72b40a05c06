package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/observe"
)

const maxListedAlerts = 6

// severity classifies health. Its String is a CSS class.
type severity int

const (
	severityIdle severity = iota
	severityOK
	severityWarning
	severityCritical
)

func (s severity) String() string { return [...]string{"idle", "ok", "warning", "critical"}[s] }

// alert is one sentence about an unhealthy condition.
type alert struct {
	Severity      severity
	Subject, Text string
	Error         string
	Searchable    bool // the page's filter matches Subject
}

// alertList is the summary at the top of the page.
type alertList struct {
	Severity            severity // the highest of any alert
	Count, OmittedCount int
	Listed              []alert // by descending severity
}

func findAlerts(s observe.Snapshot, policies []policyView) alertList {
	var alerts []alert
	if s.Rules.Error != "" {
		text := "were rejected, so the previous rules are still active."
		alerts = append(alerts, alert{Severity: severityCritical, Subject: "New rules", Text: text, Error: s.Rules.Error})
	}
	for _, message := range s.Misconfigurations {
		alerts = append(alerts, alert{Severity: severityCritical, Subject: "Rate limits", Text: "do not tell clients apart.", Error: message})
	}
	if s.Fleet.Configured && !s.Fleet.Up {
		alerts = append(alerts, alert{Severity: severityCritical, Subject: "Redis", Text: "is unreachable, so this replica shares no state."})
	}
	for _, p := range policies {
		if p.Severity() >= severityWarning && !p.isCausedByFeatureFlag() { // the flag has its own alert
			alerts = append(alerts, alert{Severity: p.Severity(), Subject: p.Name, Text: describePolicy(p), Searchable: true})
		}
	}
	for _, f := range s.Features {
		if f.State != fallback.On {
			text := strings.TrimSpace(fmt.Sprintf("is %s. %s", f.State, f.Impact))
			alerts = append(alerts, alert{Severity: severityWarning, Subject: f.Name, Text: text, Searchable: true})
		}
	}
	for _, t := range s.Tiers {
		if t.Level > 1 {
			text := fmt.Sprintf("is down to level %d of %d: %s.", t.Level, len(t.Levels), t.Levels[t.Level-1].Name)
			alerts = append(alerts, alert{Severity: severityWarning, Subject: t.Name, Text: text})
		}
	}
	if len(alerts) == 0 {
		return alertList{Severity: severityOK}
	}
	slices.SortStableFunc(alerts, func(a, b alert) int { return cmp.Compare(b.Severity, a.Severity) })
	listed := alerts[:min(len(alerts), maxListedAlerts)]
	return alertList{Severity: alerts[0].Severity, Count: len(alerts), OmittedCount: len(alerts) - len(listed), Listed: listed}
}

func describePolicy(p policyView) string {
	var clauses []string
	switch count := p.TrippedCount(); {
	case count > 0 && p.Breakers[0].Forced:
		clauses = append(clauses, "has its breaker forced open")
	case count == 1 && p.Breakers[0].State == stateHalfOpen:
		clauses = append(clauses, "has a half-open breaker")
	case count == 1:
		clauses = append(clauses, "has an open breaker")
	case count > 1:
		clauses = append(clauses, fmt.Sprintf("has %d open breakers", count))
	}
	r := p.Rates
	if r.Blocked > 0 {
		clauses = append(clauses, "rejects "+formatPercent(r.fractionOfTotal(r.Blocked))+" of calls"+describeCauses(p.RejectionCauses))
	}
	if r.Failed > 0 {
		clauses = append(clauses, "fails "+formatPercent(r.fractionOfTotal(r.Failed))+" of calls")
	}
	if r.Degraded > 0 {
		clauses = append(clauses, "serves "+formatPercent(r.fractionOfTotal(r.Degraded))+" from a fallback")
	}
	if lastIndex := len(clauses) - 1; lastIndex > 0 {
		return strings.Join(clauses[:lastIndex], ", ") + " and " + clauses[lastIndex] + "."
	}
	return strings.Join(clauses, "") + "."
}
