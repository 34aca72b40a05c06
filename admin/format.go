package admin

import (
	"fmt"
	"html/template"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

func newTemplateFuncs(style, script string) template.FuncMap {
	return template.FuncMap{
		"inlineStyle":    func() template.CSS { return template.CSS(style) },
		"inlineScript":   func() template.JS { return template.JS(script) },
		"formatNumber":   formatNumber[float64],
		"formatCount":    formatNumber[int],
		"formatTotal":    formatNumber[uint64],
		"formatBytes":    formatBytes,
		"formatDuration": formatDuration,
		"formatAge":      formatAge,
		"formatTime":     func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
		"formatHitRate":  formatHitRate,
		"describeEvent":  describeEvent,
		"levelNumber":    func(index int) int { return index + 1 },
		"newOverride": func(kind rules.OverrideKind, name, limit string) rules.Override {
			return rules.Override{Kind: kind, Name: name, Limit: limit}
		},
	}
}

// formatNumber rounds to about three digits: 0.2, 12, 4.5k, 120M.
func formatNumber[N int | uint64 | float64](n N) string {
	return formatScaled(float64(n), 1000, "", "k", "M", "G", "T")
}

func formatBytes(n int64) string {
	return formatScaled(float64(n), 1024, " B", " KiB", " MiB", " GiB", " TiB")
}

// formatScaled divides n by step once for each unit that it skips.
func formatScaled(n, step float64, units ...string) string {
	for len(units) > 1 && math.Round(n) >= step {
		n, units = n/step, units[1:]
	}
	if n < 10 {
		return strconv.FormatFloat(math.Round(n*10)/10, 'f', -1, 64) + units[0]
	}
	return strconv.FormatFloat(n, 'f', 0, 64) + units[0]
}

// formatPercent never rounds a fraction between 0 and 1 to 0% or 100%.
func formatPercent(fraction float64) string {
	switch percent := fraction * 100; {
	case percent > 0 && percent < 1:
		return "under 1%"
	case percent > 99 && percent < 99.999:
		return "over 99%"
	default:
		return fmt.Sprintf("%.0f%%", percent)
	}
}

func formatHitRate(s observe.Store) string {
	if s.Hits+s.Misses == 0 {
		return "no lookups yet"
	}
	return formatPercent(float64(s.Hits)/float64(s.Hits+s.Misses)) + " of " + formatNumber(s.Hits+s.Misses)
}

func formatDuration(d time.Duration) string {
	if d >= time.Minute {
		return formatAge(d)
	}
	return formatScaled(float64(d), 1000, "ns", "µs", "ms", "s")
}

// formatAge truncates d to whole units.
func formatAge(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", max(d, 0)/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh %dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd", d/day)
}

func describeEvent(e observe.Event) string {
	switch {
	case e.Err != nil:
		return e.Err.Error()
	case e.Kind == observe.Trip:
		return "breaker opened for " + formatDuration(e.Delay) + " (" + e.Detail + ")"
	case e.Kind == observe.Recover && e.Step != verdict.StepTier:
		return "breaker closed (" + e.Detail + ")"
	case e.Kind == observe.Block:
		return "rejected: " + describeCause(e.Cause)
	case e.Kind == observe.Retry:
		return "retried: " + describeCause(e.Cause)
	case isPerCallEvent(e):
		return "served by " + e.Step.String() + ": " + describeCause(e.Cause)
	}
	return e.Detail
}

// describeCauses returns a parenthesized list with a leading space, or "" if causes is empty.
func describeCauses(causes []verdict.Cause) string {
	if len(causes) == 0 {
		return ""
	}
	descriptions := make([]string, len(causes))
	for i, cause := range causes {
		descriptions[i] = describeCause(cause)
	}
	return " (" + strings.Join(descriptions, ", ") + ")"
}

func describeCause(cause verdict.Cause) string {
	switch cause {
	case verdict.CauseDenied:
		return "on the deny list"
	case verdict.CauseLimit:
		return "rate limit exceeded"
	case verdict.CauseOverload:
		return "concurrency limit reached"
	case verdict.CauseTimeout:
		return "timed out"
	case verdict.CauseFailure:
		return "the call failed"
	}
	return strings.ReplaceAll(cause.String(), "-", " ")
}
