package httpmw

import (
	"net/http"
	"sync/atomic"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/verdict"
)

// Option configures a [Middleware] or a [Transport].
type Option func(*config)

type config struct {
	policyName string
	getCaller  func(*http.Request) string
	keyFuncs   map[string]func(*http.Request) string
	classify   func(*http.Request, int, error) verdict.Outcome

	classifyResponse func(*http.Request, int, http.Header, []byte) verdict.Outcome
	onRefusal        func(http.ResponseWriter, *http.Request, *seawall.Refusal)

	quotaTexts atomic.Pointer[map[quotaKey]quotaText] // copied on write
}

func newConfig(opts []Option) *config {
	cfg := &config{keyFuncs: make(map[string]func(*http.Request) string)}
	for _, opt := range opts {
		opt(cfg)
	}
	return cfg
}

// Only gives every request the named policy, with no pattern matching and none of the
// global inbound rules except trusted_proxies. [Middleware] and [Transport] panic if
// the rules do not define that policy.
func Only(policy string) Option {
	if policy == "" {
		panic("httpmw: Only needs the name of a policy")
	}
	return func(c *config) { c.policyName = policy }
}

// Caller identifies the caller of a request, such as the user in its context. The result
// of fn replaces headers, certificate and address in the key of last-good cache
// entries. An empty result is an anonymous caller, who has no private entries.
func Caller(fn func(*http.Request) string) Option {
	return func(c *config) { c.getCaller = fn }
}

// Key provides the value for limits that are by key:name. A request for which
// fn returns "" is counted by its client's address.
func Key(name string, fn func(*http.Request) string) Option {
	return func(c *config) { c.keyFuncs[name] = fn }
}

// Classify replaces [Outcome] as the classifier of a response's status, or of a
// transport's error if status is zero. Whatever fn returns, a cancelled call is
// neutral, and a panic or a timeout is a failure.
func Classify(fn func(r *http.Request, status int, err error) verdict.Outcome) Option {
	return func(c *config) { c.classify = fn }
}

// ClassifyResponse classifies a response by its header and body too, for an API that
// reports failures with status 200. It takes precedence over [Classify]. fn must
// not modify or retain its arguments, and can return Outcome(status, nil) as its default.
//
// bodyPrefix is the first 4 KiB of the body, decompressed if it is gzip, and the response
// is held until they arrive. It is shorter if a handler flushes sooner, and empty for a stream.
// fn is not called for a gRPC or Connect response whose status comes at its end.
func ClassifyResponse(fn func(r *http.Request, status int, header http.Header, bodyPrefix []byte) verdict.Outcome) Option {
	return func(c *config) { c.classifyResponse = fn }
}

// OnRefusal writes the status and body of a [Middleware]'s rejections and timeouts, except
// those of gRPC and Connect requests. Retry-After, the RateLimit fields and Cache-Control are
// already set. If fn writes no status, the cause's is sent. If it writes neither
// a status nor a body, or panics, the default rejection is sent.
//
// At a timeout, fn runs on another goroutine while the handler is still running,
// and r is a copy of the request as it arrived, without its body.
func OnRefusal(fn func(w http.ResponseWriter, r *http.Request, refusal *seawall.Refusal)) Option {
	return func(c *config) { c.onRefusal = fn }
}
