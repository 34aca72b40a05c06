package rules

import "time"

// Override is an operator's change on top of the rules. It persists across reloads, and
// propagates to all replicas that use the shared store.
type Override struct {
	Kind OverrideKind `json:"kind"`
	// Name is the feature, tier or policy.
	Name string `json:"name"`
	// Limit names one of the policy's limits, for [OverrideLimit].
	Limit string `json:"limit,omitempty"`
	// Value depends on Kind. The empty value ends the override.
	Value string `json:"value"`
	// Until is when the override expires. Zero means never.
	Until time.Time `json:"until,omitzero"`
	// By identifies the operator, for the log and the admin page.
	By string `json:"by,omitempty"`
}

// OverrideKind is what an [Override] changes.
type OverrideKind string

// The kinds of override, with their values.
const (
	// OverrideFeature takes "on", "degraded" or "off". The empty value also resets a feature flag
	// that is waiting for manual recovery.
	OverrideFeature OverrideKind = "feature"
	// OverrideTier takes a level's number, counted from 1.
	OverrideTier OverrideKind = "tier"
	// OverrideBreaker takes "open", "closed", or "reset", which is applied once.
	OverrideBreaker OverrideKind = "breaker"
	// OverrideLimit takes a rate such as "100/s".
	OverrideLimit OverrideKind = "limit"
	// OverrideCopies takes "purge", which removes a policy's cache entries (those of all policies
	// if Name is empty). With Until, it also suspends caching until then.
	OverrideCopies OverrideKind = "copies"
)
