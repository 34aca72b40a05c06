package rules

import (
	"strings"
	"time"
)

// Policy is the protection of one route or dependency.
type Policy struct {
	// Inbound and Outbound are patterns in the syntax of net/http.ServeMux.
	// A policy that is used by name needs neither.
	Inbound  []string `yaml:"inbound"`
	Outbound []string `yaml:"outbound"`
	// Priority orders load shedding. Default [Normal].
	Priority Priority `yaml:"priority"`
	// Enforce is the percentage of callers to which the policy applies. For the others it is a dry
	// run. Nil means 100.
	Enforce *Percent `yaml:"enforce"`
	// ReadOnly declares every call a read, whatever its method.
	ReadOnly bool `yaml:"read_only"`

	Limits []Limit `yaml:"limits"`
	// Feature names the feature flag in [Set.Features] that controls the policy.
	Feature     string       `yaml:"feature"`
	Concurrency *Concurrency `yaml:"concurrency"`
	Breaker     *Breaker     `yaml:"breaker"`
	// Timeout bounds each attempt, body included. Zero means none.
	Timeout time.Duration `yaml:"timeout"`
	// Stream declares every HTTP response a stream, so that Timeout ends at its headers.
	Stream bool `yaml:"stream"`
	// IdleTimeout ends a stream that sends nothing for this long, as a failure. Zero means none.
	IdleTimeout time.Duration `yaml:"idle_timeout"`
	Retry       *Retry        `yaml:"retry"`
	Chaos       *Chaos        `yaml:"chaos"`

	// Degrade defaults to [DegradeAuto].
	Degrade Degrade `yaml:"degrade"`
	// DegradeOnLimit runs the fallback chain for an inbound request that a limit rejected.
	DegradeOnLimit bool      `yaml:"degrade_on_limit"`
	LastGood       *LastGood `yaml:"last_good"`
	// Presets are fallback responses by path, by path and query, or by the key of seawall.Do.
	Presets map[string]Answer `yaml:"presets"`
	// FallbackTimeout bounds a fallback function. Default 100ms.
	FallbackTimeout time.Duration `yaml:"fallback_timeout"`
	Default         *Answer       `yaml:"default"`
	// Message is the text of a rejection.
	Message string `yaml:"message"`
}

// Priority is a policy's position in the load shedding order.
type Priority string

// The priorities, from first shed to last.
const (
	Low      Priority = "low"
	Normal   Priority = "normal"
	Critical Priority = "critical"
)

// Degrade says whether a policy's calls may be degraded.
type Degrade string

// The values of degrade.
const (
	DegradeAuto  Degrade = "auto"  // reads use the configured fallback chain
	DegradeNever Degrade = "never" // no fallback for the call or for its downstream calls
)

// Limit is a rate limit. Exactly one of Quota and Rate is set.
type Limit struct {
	// Name appears in RateLimit fields and on the admin page. Default: the
	// policy's name, followed by -1, -2... if it has several limits.
	Name string `yaml:"name"`
	// Quota is the number of calls in a fixed window that starts with the first call.
	Quota Rate `yaml:"quota"`
	// Sliding applies Quota to a sliding window, so that no interval of that length exceeds it.
	Sliding bool `yaml:"sliding"`
	// Rate is the refill rate of a token bucket.
	Rate Rate `yaml:"rate"`
	// Burst is the bucket's capacity. Zero means Rate.Count.
	Burst int64 `yaml:"burst"`
	// Wait is how long a call may queue for a token.
	Wait time.Duration `yaml:"wait"`
	// Warmup is how long the rate takes to rise from a third of Rate to Rate, after startup and
	// after a long idle period.
	Warmup time.Duration `yaml:"warmup"`
	// By gives each combination of values of these keys its own counter.
	By []Key `yaml:"by"`
	// Except overrides the rate for specific values of the first key of By.
	Except map[string]Rate `yaml:"except"`
	// Enforce is the percentage of keys that can be rejected. Nil means 100.
	Enforce *Percent `yaml:"enforce"`
	// Fleet counts across replicas. It needs seawall.WithFleet.
	Fleet bool `yaml:"fleet"`
}

// Concurrency limits the calls in flight, to Max or to an adaptive limit.
type Concurrency struct {
	// Max is the number of concurrency permits. Zero enables Adaptive.
	Max int `yaml:"max"`
	// Queue is how many calls may wait for a permit, and Wait for how long. If only one is set,
	// Wait defaults to 1s, and Queue to Max or, without Max, to 100.
	Queue int           `yaml:"queue"`
	Wait  time.Duration `yaml:"wait"`
	// Adaptive estimates the capacity and sheds load by priority. Max, if set, is the upper bound
	// of the limit.
	Adaptive bool `yaml:"adaptive"`
}

// Breaker configures a circuit breaker.
type Breaker struct {
	// Window is the sample for Errors and Slow. Default: the last 100 calls.
	Window Window `yaml:"window"`
	// MinCalls must be in the window before a ratio counts. Default 20, or
	// the window if that is smaller.
	MinCalls int `yaml:"min_calls"`
	// Errors is the failure percentage that opens the breaker. Default 50.
	Errors Percent `yaml:"errors"`
	// SlowAfter is the duration above which a call is slow, and Slow the percentage of slow calls
	// that opens the breaker (default 50). Disabled unless SlowAfter is set.
	SlowAfter time.Duration `yaml:"slow_after"`
	Slow      Percent       `yaml:"slow"`
	// Consecutive is the number of consecutive failures that opens the breaker, regardless of the
	// time between them. Zero disables it.
	Consecutive int `yaml:"consecutive"`
	// Sustained is how long a threshold must be exceeded before the breaker opens.
	Sustained time.Duration `yaml:"sustained"`
	// OpenFor is the first open period, which doubles up to MaxOpenFor while
	// probes fail. Defaults 1s and 15s. Given alone, OpenFor does not grow.
	OpenFor    time.Duration `yaml:"open_for"`
	MaxOpenFor time.Duration `yaml:"max_open_for"`
	// Probes is the number of successful calls that closes the breaker. Default 3.
	Probes int `yaml:"probes"`
}

// Window is the last Calls calls or the last Span of time. One of them is set.
type Window struct {
	Calls int
	Span  time.Duration
}

// Retry repeats outbound and function calls that are safe to repeat.
type Retry struct {
	// Attempts includes the first. Default 3.
	Attempts int `yaml:"attempts"`
	// Backoff is the first delay, which doubles up to MaxBackoff. Defaults 50ms and 2s.
	Backoff    time.Duration `yaml:"backoff"`
	MaxBackoff time.Duration `yaml:"max_backoff"`
	// Budget limits retries to a percentage of the calls in the last 10s, plus a reserve of 10
	// retries. Default 10.
	Budget Percent `yaml:"budget"`
}

// Chaos configures fault injection. It takes effect only with seawall.WithChaos.
type Chaos struct {
	// Errors is the percentage of calls that fail without being executed.
	Errors Percent `yaml:"errors"`
	// Latency is added to the percentage of calls given by Delayed (default 100).
	Latency time.Duration `yaml:"latency"`
	Delayed Percent       `yaml:"delayed"`
}

// LastGood caches the most recent successful response for each cache key, as a fallback.
type LastGood struct {
	// MaxAge is the maximum age of a cache entry that is served. Default 5m.
	MaxAge time.Duration `yaml:"max_age"`
	// Shared declares that the response does not depend on the caller.
	Shared bool `yaml:"shared"`
	// Public, with Shared, treats each response as if it had Cache-Control: public,
	// so that one entry serves all callers whatever their credentials.
	Public bool `yaml:"public"`
	// By lists the header:, cookie: and key: values that alone identify the
	// caller. A request that lacks one of them is not cached.
	By []Key `yaml:"by"`
}

// Answer is a static fallback response: a preset or a default.
type Answer struct {
	// Status defaults to 200.
	Status int `yaml:"status"`
	// ContentType is detected from Body if empty.
	ContentType string `yaml:"content_type"`
	// Body is the HTTP body, or the reply as JSON for gRPC and seawall.Do.
	Body string `yaml:"body"`
}

// Key selects a value of a request, for [Limit.By] and [LastGood.By]. It is a kind and, for
// most kinds, a name after a colon, as in "ip" or "header:X-User".
type Key string

// KeyKind is the part of a [Key] before the colon.
type KeyKind string

// The kinds of key.
const (
	ByIP     KeyKind = "ip"     // the client's address
	ByRoute  KeyKind = "route"  // the pattern that matched
	ByHost   KeyKind = "host"   // the requested host
	ByHeader KeyKind = "header" // a header or metadata entry
	ByQuery  KeyKind = "query"  // a query parameter
	ByCookie KeyKind = "cookie" // a cookie
	ByPath   KeyKind = "path"   // a wildcard of the pattern
	ByField  KeyKind = "field"  // a field of the gRPC request
	ByKey    KeyKind = "key"    // a function given in code or, with no name, the key of seawall.Do
)

// Split returns the key's kind and name.
func (k Key) Split() (KeyKind, string) {
	kind, name, _ := strings.Cut(string(k), ":")
	return KeyKind(kind), name
}
