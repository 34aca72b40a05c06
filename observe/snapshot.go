package observe

import (
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/rules"
)

// Snapshot is the state of a Guard at one instant. The caller may retain and modify it.
type Snapshot struct {
	Time      time.Time        `json:"time"`
	Rules     Rules            `json:"rules"`
	Policies  []Policy         `json:"policies"`
	Store     Store            `json:"store"`
	Fleet     Fleet            `json:"fleet"`
	Features  []Feature        `json:"features"`
	Tiers     []Tier           `json:"tiers"`
	Overrides []rules.Override `json:"overrides"`
	// Misconfigurations names the fix for each valid rule under which all clients share one count.
	Misconfigurations []string `json:"misconfigurations,omitempty"`
	// Events holds the latest state changes and a sample of other events, newest first.
	Events []Event `json:"events"`
}

// Rules identifies the active rules.
type Rules struct {
	// Digest is equal for equivalent rules, whatever their formatting.
	Digest  string    `json:"digest"`
	Applied time.Time `json:"applied"`
	// Error is the reason that the last reload was rejected. It is empty after a successful one.
	Error string `json:"error,omitempty"`
}

// Policy is the state of one policy, or of the global inbound rules (edge).
type Policy struct {
	Name     string   `json:"name"`
	Inbound  []string `json:"inbound,omitempty"`
	Outbound []string `json:"outbound,omitempty"`
	// Enforce is the percentage of calls that are not a dry run.
	Enforce float64 `json:"enforce"`
	Traffic Traffic `json:"traffic"`
	Limits  []Limit `json:"limits,omitempty"`
	// Slots is nil without a concurrency limit.
	Slots    *Slots    `json:"slots,omitempty"`
	Breakers []Breaker `json:"breakers,omitempty"`
}

// Traffic counts a policy's calls since it first appeared in the rules. A
// degraded call was also blocked or failed. A call that timed out is failed, not
// blocked. Dry runs count by their actual outcome.
type Traffic struct {
	// Passed counts the calls that were made and did not fail.
	Passed   uint64 `json:"passed"`
	Blocked  uint64 `json:"blocked"`
	Failed   uint64 `json:"failed"`
	Degraded uint64 `json:"degraded"`
	// P50, P90 and P99 estimate latency over the last 60 to 90 seconds, from a
	// sample of calls. They are zero if there was none.
	P50 time.Duration `json:"p50_ns"`
	P90 time.Duration `json:"p90_ns"`
	P99 time.Duration `json:"p99_ns"`
	// History covers up to five minutes, oldest first, one Sample for each Interval.
	History  []Sample      `json:"history"`
	Interval time.Duration `json:"interval_ns"`
}

// Sample counts the calls of one interval of [Traffic.History].
type Sample struct {
	Passed   uint32 `json:"passed"`
	Blocked  uint32 `json:"blocked"`
	Failed   uint32 `json:"failed"`
	Degraded uint32 `json:"degraded"`
}

// Limit is one quota or rate with its current parameters.
type Limit struct {
	Name      string      `json:"name"`
	Algorithm string      `json:"algorithm"`
	Rate      string      `json:"rate"`
	By        []rules.Key `json:"by,omitempty"`
	Fleet     bool        `json:"fleet"`
	// Overridden means that Rate comes from an override instead of the rules.
	Overridden bool `json:"overridden"`
}

// Slots is the state of a concurrency limit.
type Slots struct {
	InUse    int  `json:"in_use"`
	Queued   int  `json:"queued"`
	Limit    int  `json:"limit"`
	Adaptive bool `json:"adaptive"`
}

// Breaker is the state of the breaker of one route and, outbound, one host.
type Breaker struct {
	Route string `json:"route"`
	Host  string `json:"host,omitempty"`
	// State is "closed", "half-open" or "open".
	State string `json:"state"`
	// Forced means that an override sets State.
	Forced bool `json:"forced"`
	// Calls, Failures and Slow are the counts in the breaker's window.
	Calls    int `json:"calls"`
	Failures int `json:"failures"`
	Slow     int `json:"slow"`
	// Consecutive is the current number of consecutive failures.
	Consecutive int `json:"consecutive"`
	// NextProbe is the time until an open breaker admits a probe call.
	NextProbe time.Duration `json:"next_probe_ns"`
}

// Store is this process's memory use for the last-good cache and rate limit keys.
type Store struct {
	Copies   int   `json:"copies"`
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"max_bytes"`
	// Hits and Misses count cache lookups.
	Hits    uint64 `json:"hits"`
	Misses  uint64 `json:"misses"`
	Keys    int    `json:"keys"`
	MaxKeys int    `json:"max_keys"`
}

// Fleet is the health of the store that replicas share.
type Fleet struct {
	Configured bool   `json:"configured"`
	Up         bool   `json:"up"`
	Error      string `json:"error,omitempty"`
	// Replicas is the number of replicas when the store last replied, including this one.
	Replicas int `json:"replicas,omitempty"`
}

// Feature is the state of a feature flag.
type Feature struct {
	Name   string         `json:"name"`
	Owner  string         `json:"owner,omitempty"`
	Impact string         `json:"impact,omitempty"`
	State  fallback.State `json:"state"`
	// Why is the reason for State. It is empty for a feature that is on by default.
	Why string `json:"why,omitempty"`
	// Forced means that an override sets State.
	Forced bool `json:"forced"`
	// Latched means that a condition changed State, and only an operator can restore it.
	Latched bool `json:"latched"`
}

// Tier is the state of a tiered value.
type Tier struct {
	Name string `json:"name"`
	// Level is the active level, starting at 1.
	Level  int         `json:"level"`
	Pinned bool        `json:"pinned"`
	Levels []TierLevel `json:"levels"`
}

// TierLevel is the readiness of one level of a [Tier].
type TierLevel struct {
	Name  string `json:"name"`
	Ready bool   `json:"ready"`
	// Error is the reason that the level is not ready.
	Error string `json:"error,omitempty"`
}
