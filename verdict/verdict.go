// Package verdict defines the terms that all other packages share: the [Outcome] of
// a call, the [Cause] of a rejection, the [Step] of the fallback chain that responded,
// the [Mark] on a degraded response, and the [Refusal] error.
package verdict

import "github.com/seawall-go/seawall/internal/enum"

// Outcome is what a finished call indicates about the health of its target.
type Outcome uint8

const (
	// Success is any real response, including "not found" and "bad request".
	Success Outcome = iota
	// Failure counts against the circuit breaker, and may be retried or degraded.
	Failure
	// Neutral is not counted: the caller cancelled, or was throttled.
	Neutral
)

var outcomeNames = []string{"success", "failure", "neutral"}

func (o Outcome) String() string { return enum.Format(o, outcomeNames) }

// Cause is why a call was rejected or degraded. The zero value is no cause.
type Cause uint8

// The causes, in the order in which a call can encounter them.
const (
	CauseDenied          Cause = iota + 1 // the client is on the deny list
	CauseLimit                            // a quota or rate is exhausted
	CauseFeatureOff                       // the policy's feature is off
	CauseFeatureDegraded                  // the policy's feature is degraded
	CauseOverload                         // no concurrency permit was available
	CauseBreakerOpen                      // the circuit breaker is open
	CauseTimeout                          // the policy's timeout expired
	CauseFailure                          // the call failed, or the dependency returned 429

	// LastCause bounds tables that are indexed by cause.
	LastCause = CauseFailure
)

var causeNames = []string{
	"", "denied", "limit", "feature-off", "feature-degraded", "overload", "breaker-open", "timeout", "failure",
}

func (c Cause) String() string { return enum.Format(c, causeNames) }

// MarshalText returns the cause's name.
func (c Cause) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText parses the name that MarshalText returns.
func (c *Cause) UnmarshalText(text []byte) error { return enum.Unmarshal(c, causeNames, text) }

// Step is the source of a degraded response. The zero value is the real call.
type Step uint8

// The steps of the fallback chain, in order, and then the data tiers.
const (
	StepLastGood Step = iota + 1 // the most recent successful response
	StepPreset                   // a response prepared for this path or key
	StepFunc                     // a fallback function
	StepDefault                  // the policy's default
	StepTier                     // a data tier below the first

	// LastStep bounds tables that are indexed by step.
	LastStep = StepTier
)

var stepNames = []string{"", "last-good", "preset", "func", "default", "tier"}

func (s Step) String() string { return enum.Format(s, stepNames) }

// MarshalText returns the step's name.
func (s Step) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText parses the name that MarshalText returns.
func (s *Step) UnmarshalText(text []byte) error { return enum.Unmarshal(s, stepNames, text) }
