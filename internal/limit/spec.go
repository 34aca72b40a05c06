// Package limit counts calls against quotas and rates in this process.
//
// A [Counter] holds the state of one limit but not its parameters, which each call
// passes as a [Spec]. A reload therefore applies immediately and refills nothing.
// All counters share one bounded table, [KeyTable].
package limit

import (
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
)

// maxDuration caps computed durations, so that their sums cannot overflow.
const maxDuration = time.Duration(1 << 61)

// Algorithm selects how a limit counts.
type Algorithm uint8

const (
	// Window admits Rate.Count calls in a fixed window that starts at its first call.
	Window Algorithm = iota
	// Sliding admits at most Rate.Count calls in any interval of length Rate.Per.
	Sliding
	// Bucket is a token bucket of size Burst that refills at Rate. Calls may wait.
	Bucket
)

// Spec holds a limit's parameters. Rate.Count and Rate.Per are positive.
type Spec struct {
	Algorithm Algorithm
	Rate      rules.Rate
	// Burst is positive for a Bucket.
	Burst int64
	// Warmup is how long a Bucket takes to rise from a third of Rate and Burst to
	// their full values, after its first call and after being idle for Warmup.
	Warmup time.Duration
}

// Retention returns the retention of a count: the length of the window, or the time
// that an empty bucket takes to fill.
func (s *Spec) Retention() time.Duration {
	if s.Algorithm != Bucket {
		return min(s.Rate.Per, maxDuration)
	}
	return roundDuration(float64(s.Burst)/s.perSecond()*float64(time.Second) + float64(s.Warmup))
}

func (s *Spec) perSecond() float64 {
	return float64(s.Rate.Count) * float64(time.Second) / float64(s.Rate.Per)
}

// tokenInterval returns the nanoseconds per token at the full rate.
func (s *Spec) tokenInterval() float64 { return float64(s.Rate.Per) / float64(s.Rate.Count) }

// Decision is the result of [Counter.Take].
type Decision struct {
	OK bool
	// Remaining is how many more calls would be admitted without waiting.
	Remaining int64
	// Reset is the time until more quota is available. A rejected caller that
	// waits exactly this long is admitted, unless another takes that quota first.
	Reset time.Duration
	// Wait is how long an admitted caller must sleep before it proceeds.
	Wait time.Duration

	readyAt clock.Time // the end of Wait, which identifies the reservation
}
