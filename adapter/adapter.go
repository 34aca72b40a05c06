// Package adapter defines what an adapter for a protocol implements, and the data that
// it exchanges with the engine. Programs that use httpmw, grpcmw or seawall.Do do not need it.
//
// An adapter gets a seawall.Endpoint once. For each call it fills in a [Request],
// implements [Handler], and calls Endpoint.Execute. The adapter translates, and the
// engine makes every decision. Optional interfaces add caching ([CacheKeyBuilder]),
// retries ([Replayer]) and a response at a server's timeout ([EarlyResponder]).
//
// The engine may retain any string that it is given, so clone strings that point
// into a reused buffer. docs/architecture.md has a complete example.
package adapter

import (
	"context"
	"net/netip"
	"time"

	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// Request is what an adapter knows about a call before it is sent.
type Request struct {
	// Method is the HTTP method. It is empty for a remote procedure call, which
	// patterns match as POST, and which is exempt if Path is a gRPC health check.
	Method string
	// Host is as received. For an outbound call it includes the port. If it is empty
	// in an inbound call and a rule needs it, the engine reads the header Host.
	Host string
	// Path is escaped, as received. Query has no leading question mark.
	Path, Query string
	// Peer is the remote address of an inbound connection.
	Peer netip.Addr
	// IsRPC is true for a remote procedure call that has a Method, because an HTTP adapter carries
	// it. As for one without a Method, a write invalidates its caller's entries of the service.
	IsRPC bool
	// IsRead is true if the call changes nothing, so that a fallback may respond to it.
	IsRead bool
	// IsIdempotent is true for a write that is safe to repeat. The engine also
	// treats a write with an Idempotency-Key header as safe to repeat.
	IsIdempotent bool
	// IsStream is true if the call is a stream from the start. It then has no
	// timeout, retry, cache entry or fallback.
	IsStream bool
	// MayStream is true if the response may turn out to be a stream. The policy's timeout
	// then cancels the context without being its deadline, which could not be removed.
	MayStream bool
}

// RequestReader reads the parts of a request that rules can name.
type RequestReader interface {
	// Header returns the values of a request header or metadata entry. name is in
	// HTTP's canonical form, such as X-User, whatever the protocol's own spelling.
	Header(name string) []string
	// LimitKey returns the value of a key of kind cookie, field or key, or of kind path
	// or route if no pattern matched. value is "" if this request lacks it. isSupported
	// is false if no request of this adapter can have it.
	LimitKey(kind rules.KeyKind, name string) (value string, isSupported bool)
}

// Handler is the adapter's side of one call, whose response has type R. An adapter may pool
// it: the engine stops using it when Execute returns or, after [Result.IsPending], at Finish.
type Handler[R any] interface {
	RequestReader
	// SendRequest makes one attempt with ctx, and classifies the response. It runs at
	// most once, on the goroutine of Execute, unless the Handler is a [Replayer].
	SendRequest(ctx context.Context, attempt Attempt) (R, Result)
	// DecodeFallback converts a fallback to a response. After an error, the engine
	// tries the next step of the fallback chain. It must have no side effects, because
	// the engine also calls it to validate presets and defaults.
	DecodeFallback(fallback Fallback) (R, error)
	// DiscardResponse releases a response from SendRequest that Execute will not return.
	DiscardResponse(response R)
}

// Replayer is an outbound [Handler] that can send its request again.
type Replayer interface {
	// CanReplay reports whether SendRequest may be called another time.
	CanReplay() bool
}

// EarlyResponder is an inbound [Handler] that can respond while SendRequest still runs.
type EarlyResponder[R any] interface {
	// SendEarlyResponse sends response, or summary.Refusal if that is not nil, in place of
	// the response that SendRequest is producing. The engine calls it at most once: from
	// [Attempt.CommitResponse], or on another goroutine when the timeout expires.
	// Execute returns after it has, and the adapter must send nothing more. [Attempt.Finish]
	// also waits for it, so it must not call Finish, or need a lock that a caller of Finish holds.
	SendEarlyResponse(response R, summary Summary)
}

// Summary is what the engine did with a call. A server reports it to its client.
type Summary struct {
	// Refusal is the rejection or timeout that ended the call, or nil.
	Refusal *verdict.Refusal
	// Quota is the enforced limit with the least remaining. Its Name is "" if there is none.
	Quota Quota
	// AttemptCount is the number of attempts that passed all stages.
	AttemptCount int
	// Mark is set if the response is a fallback, or was derived from one. Age is
	// the age of the oldest cache entry that it contains.
	Age  time.Duration
	Mark verdict.Mark
	// DownstreamCause is why the latest guarded call that a server's handler made
	// ended without a response, or zero.
	DownstreamCause verdict.Cause
}

// Quota is the state of one limit, for RateLimit header fields.
type Quota struct {
	Name string
	Rate rules.Rate
	// Remaining more calls would be admitted now. More will be after Reset.
	Remaining int64
	Reset     time.Duration
}
