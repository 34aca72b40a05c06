package adapter

import (
	"time"

	"github.com/seawall-go/seawall/verdict"
)

// Attempt is the engine's side of one [Handler.SendRequest]. A simple adapter uses only
// RecordResponse. The methods are safe for concurrent use, and do nothing once the attempt
// has finished: when SendRequest returns or, after [Result.IsPending], at Finish.
type Attempt interface {
	// Info describes the attempt.
	Info() AttemptInfo
	// Summary returns the summary of the call so far.
	Summary() Summary

	// RecordResponse starts a cache entry for a response that result classifies. It returns
	// nil if the response is not cacheable. The entry is stored if the attempt ends in success.
	RecordResponse(result Result, head ResponseHead) Recorder
	// CommitResponse must precede a response's headers if a server writes them while
	// SendRequest runs. If it returns false, the engine has replaced the response through
	// [EarlyResponder], and the adapter must not send it.
	CommitResponse(result Result) (summary Summary, isCommitted bool)

	// BeginStream reports that the response is a stream or, after [Request.IsStream], that
	// its first message has arrived. The timeout ends, a breaker's probe passes, and all
	// permits are released except one of the policy's concurrency.max.
	BeginStream()
	// BeginClientWait and EndClientWait enclose each wait for the caller to send the
	// request or read the response. That time does not count as latency. Waits may overlap.
	BeginClientWait()
	EndClientWait()
	// RecordProgress reports that more of the response has passed, or a message of a stream.
	// It restarts idle_timeout. If the adapter cannot see a stream's data, as after a protocol
	// upgrade, it calls BeginClientWait instead, and does not end that wait.
	RecordProgress()
	// IsTruncated reports whether the timeout may have made a server's handler stop early:
	// it read the context's error, or made no progress after the Done channel closed. It is
	// also true if idle_timeout has ended a stream.
	IsTruncated() bool

	// Finish ends an attempt whose result was pending. It returns a [*verdict.Refusal] if
	// the timeout had expired, or if degrade: never forbids result.Mark.
	Finish(result Result) error
}

// AttemptInfo describes an [Attempt].
type AttemptInfo struct {
	// Number counts the attempts of a call from 1.
	Number int
	// Host is where an outbound attempt goes.
	Host string
	// IsExempt is true if no rule applies. The adapter then passes the call through unchanged.
	IsExempt bool
	// IsCacheable is true if the request has a cache key, so that RecordResponse may return a recorder.
	IsCacheable bool
	// IsReplaceable is true if the engine may respond in place of SendRequest. If not, a server need not buffer.
	IsReplaceable bool
	// HasTimeout is true if the policy's timeout applies.
	HasTimeout bool
	// ExpectsStream is true under stream: true. The adapter must then not wait for the body to classify a response.
	ExpectsStream bool
	// HasDerivedContext is true if the context of SendRequest is not the one given to Execute.
	HasDerivedContext bool
}

// Result classifies how an attempt ended. The zero value is a success.
type Result struct {
	// Outcome depends on the response alone. The engine changes it if the caller
	// cancelled or the timeout expired.
	Outcome verdict.Outcome
	// IsThrottled marks a neutral response that asks the caller to slow down, such as a
	// 429. It runs the fallback chain, and is retried if it has a RetryAfter.
	IsThrottled bool
	// IsPending is true if a body or stream is still to be read when SendRequest returns.
	// The adapter must then call [Attempt.Finish], unless the engine discards the response.
	IsPending bool
	// IsComplete is true if the whole response is known to have been received, so that
	// its cache entry is stored even if the caller has cancelled since.
	IsComplete bool
	// Invalidation is what the response means for existing cache entries.
	Invalidation Invalidation
	// Mark and Age are set if the response has a degradation marker. It is then not cached.
	Mark verdict.Mark
	Age  time.Duration
	// RetryAfter is the delay that the response requests. Zero is none, and a negative value forbids a retry.
	RetryAfter time.Duration
	// Err is the attempt's error. Execute returns it, unless a fallback or a rejection replaces it.
	Err error

	_ [8]byte // A size that is not a multiple of 16 is copied with overlapping moves, which stall.
}

// IsFailed reports whether the attempt has no real response, so that the engine may replace it.
func (r *Result) IsFailed() bool {
	return r.Outcome == verdict.Failure || r.Outcome == verdict.Neutral && r.IsThrottled
}

// SetOutcome applies a program's own classification. It ignores a value that is not a defined outcome.
func (r *Result) SetOutcome(outcome verdict.Outcome) {
	if outcome != r.Outcome && outcome <= verdict.Neutral {
		r.Outcome, r.IsThrottled = outcome, false
	}
}

// SetRejection classifies an attempt that passes on the rejection of another guarded
// call. Only a timeout or a failure indicates anything about health.
func (r *Result) SetRejection(cause verdict.Cause) {
	if cause == verdict.CauseTimeout || cause == verdict.CauseFailure {
		r.Outcome, r.IsThrottled = verdict.Failure, false
	} else {
		r.Outcome, r.IsThrottled = verdict.Neutral, cause != verdict.CauseDenied
	}
}
