package verdict

import (
	"context"
	"errors"
	"strconv"
	"time"
)

// The kinds of [Refusal], for errors.Is. Package seawall exports the same values.
var (
	ErrDenied     = errors.New("client is denied")
	ErrLimited    = errors.New("limit reached")
	ErrOverloaded = errors.New("overloaded")
	ErrOpen       = errors.New("breaker is open")
	ErrTimeout    = errors.New("timed out")
	ErrOff        = errors.New("feature is switched off or degraded")
	// ErrDegraded reports that only a degraded response was available to a
	// request under degrade: never.
	ErrDegraded = errors.New("only a degraded response is available")
	// ErrChaos is the failure that a policy's chaos section injects.
	ErrChaos = errors.New("failure injected by chaos")
)

var causeErrors = map[Cause]error{
	CauseDenied: ErrDenied, CauseLimit: ErrLimited, CauseOverload: ErrOverloaded, CauseBreakerOpen: ErrOpen,
	CauseTimeout: ErrTimeout, CauseFeatureOff: ErrOff, CauseFeatureDegraded: ErrOff,
}

// Refusal is the error of a call that was rejected or timed out. Use
// errors.AsType[*Refusal] to read it.
type Refusal struct {
	// Policy is the policy whose rule rejected the call, or "edge".
	Policy string
	Cause  Cause
	// RetryAfter is the delay before another attempt can succeed. It is set for a
	// limit, overload or an open circuit breaker, and zero for every other cause.
	RetryAfter time.Duration
	// Message is the policy's message, which is safe to show to end users.
	Message string
	// Err is the underlying error, if any, such as the context's error when the
	// caller cancelled while the call was queued.
	Err error
}

func (r *Refusal) Error() string {
	text := "seawall: policy " + strconv.Quote(r.Policy)
	if kind := causeErrors[r.Cause]; kind != nil {
		text += ": " + kind.Error()
	}
	if r.Err != nil {
		text += ": " + r.Err.Error()
	}
	if r.RetryAfter > 0 {
		text += "; retry in " + (r.RetryAfter + time.Millisecond - 1).Truncate(time.Millisecond).String()
	}
	return text
}

// Is matches the sentinel error of r.Cause. A timeout also matches context.DeadlineExceeded.
func (r *Refusal) Is(target error) bool {
	return target == causeErrors[r.Cause] || r.Timeout() && target == context.DeadlineExceeded
}

// Unwrap returns r.Err.
func (r *Refusal) Unwrap() error { return r.Err }

// Timeout reports whether the policy's timeout expired, as net.Error does.
func (r *Refusal) Timeout() bool { return r.Cause == CauseTimeout }
