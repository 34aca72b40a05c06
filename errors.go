package seawall

import "github.com/seawall-go/seawall/verdict"

// Refusal is the error of a call that was rejected or timed out. It has the policy, the
// cause, the delay before a retry and the policy's message. Use errors.AsType[*Refusal] to read it.
type Refusal = verdict.Refusal

// The kinds of [Refusal], for errors.Is.
var (
	ErrDenied     = verdict.ErrDenied     // the client is on the deny list
	ErrLimited    = verdict.ErrLimited    // a quota or rate is exhausted
	ErrOverloaded = verdict.ErrOverloaded // no concurrency permit was available
	ErrOpen       = verdict.ErrOpen       // the circuit breaker is open
	ErrTimeout    = verdict.ErrTimeout    // the policy's timeout expired
	ErrOff        = verdict.ErrOff        // the policy's feature is off or degraded
	ErrDegraded   = verdict.ErrDegraded   // only a degraded response was available, under degrade: never
	ErrChaos      = verdict.ErrChaos      // the policy's chaos section injected a failure
)
