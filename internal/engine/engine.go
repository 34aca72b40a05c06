// Package engine executes one guarded call:
//
//	exempt > deny > fallback( retry( attempt: stages > timeout > chaos > send ) )
//
// A call is one request, and an attempt is one execution of it. Each executor wraps the
// next (executor.go). Each attempt passes its route's stages (stage.go), and has its
// own lock, permits, timer and recorder (attempt.go).
package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/pattern"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/rules"
)

// Engine executes the calls of one Guard. It is safe for concurrent use.
type Engine struct {
	*policy.Registry
	functions     Endpoint
	endpointCount atomic.Uint64
	calls         sync.Pool // of *call
}

// New returns an engine that enforces set. The error lists every problem in the rules.
func New(set rules.Set, options policy.Options) (*Engine, error) {
	options.SelectStages = selectStages
	registry, err := policy.NewRegistry(set, options)
	if err != nil {
		return nil, err
	}
	e := &Engine{Registry: registry}
	e.functions = Endpoint{engine: e, direction: policy.Function}
	e.calls.New = func() any { return new(call) }
	return e, nil
}

// Endpoint is where one adapter's calls enter an [Engine].
type Endpoint struct {
	engine    *Engine
	direction policy.Direction
	binding   *policy.Binding // nil if policies are matched by pattern
	// id separates the private cache entries of two clients, which may hold
	// credentials that the adapter cannot read.
	id uint64
}

// NewEndpoint returns an endpoint that gives every call the named policy, or
// matches policies by pattern if policyName is "".
func (e *Engine) NewEndpoint(direction policy.Direction, policyName string) (endpoint Endpoint, err error) {
	endpoint = Endpoint{engine: e, direction: direction, id: e.endpointCount.Add(1)}
	if policyName != "" {
		endpoint.binding, err = e.Bind(policyName, direction)
	}
	return endpoint, err
}

// Execute finds the route of request and executes the call. It fills in response and
// summary, which must be zero. Returning them through each executor would cost a tenth of a call.
func (ep *Endpoint) Execute[R any](ctx context.Context, request *adapter.Request, handler adapter.Handler[R], response *R, summary *adapter.Summary) error {
	c := ep.engine.calls.Get().(*call)
	c.request = *request
	if route := ep.findRoute(c, handler); route != nil {
		if c.init(ctx, ep, route, handler); c.isGuarded() {
			return c.execute(handler, response, summary)
		}
	}
	ep.engine.recycle(c)
	var result adapter.Result
	*response, result = handler.SendRequest(ctx, exemptAttempt{})
	return result.Err
}

// findRoute returns nil for an exempt call. It completes c.request and sets c.matchedPath.
func (ep *Endpoint) findRoute(c *call, reader adapter.RequestReader) (route *policy.Route) {
	request := &c.request
	if request.Method == "" && pattern.IsHealthCheck(request.Path) {
		return nil
	}
	if request.Host == "" && ep.direction == policy.Inbound && ep.engine.ReadsInboundHost() {
		request.Host = getFirst(reader.Header("Host"))
	}
	if ep.binding != nil {
		return ep.binding.Policy().NamedRoutes[ep.direction]
	}
	route, c.matchedPath = ep.engine.Config().Match(ep.direction, c.patternMethod(), request.Host, request.Path)
	return route
}

// FunctionCall describes one call of seawall.Do.
type FunctionCall struct {
	PolicyName, Key string
	IsIdempotent    bool
	// NeedsMarker makes the summary include the markers of guarded calls inside the function.
	NeedsMarker bool
	// Fallback replaces the policy's fallback function, unless it is nil.
	Fallback fallback.Func
}

// ExecuteFunction is like [Endpoint.Execute], for a function that names its policy in each call.
func (e *Engine) ExecuteFunction[R any](ctx context.Context, fn *FunctionCall, handler adapter.Handler[R], response *R, summary *adapter.Summary) error {
	p := e.Config().Policies[fn.PolicyName]
	if p == nil {
		return policy.NewUndefinedError(fn.PolicyName)
	}
	p.BindFunction()
	c := e.calls.Get().(*call)
	c.request.Path, c.request.IsIdempotent = fn.Key, fn.IsIdempotent
	c.init(ctx, &e.functions, p.NamedRoutes[policy.Function], handler)
	c.needsScope = c.needsScope || fn.NeedsMarker
	if fn.Fallback != nil {
		c.fallbackFunc = fn.Fallback
	}
	return c.execute(handler, response, summary)
}

// exemptAttempt is the attempt of a call that no rule applies to.
type exemptAttempt struct{}

func (exemptAttempt) Info() adapter.AttemptInfo {
	return adapter.AttemptInfo{Number: 1, IsExempt: true}
}
func (exemptAttempt) Summary() adapter.Summary { return adapter.Summary{} }
func (exemptAttempt) RecordResponse(adapter.Result, adapter.ResponseHead) adapter.Recorder {
	return nil
}
func (exemptAttempt) CommitResponse(adapter.Result) (adapter.Summary, bool) {
	return adapter.Summary{}, true
}
func (exemptAttempt) BeginStream()                {}
func (exemptAttempt) BeginClientWait()            {}
func (exemptAttempt) EndClientWait()              {}
func (exemptAttempt) RecordProgress()             {}
func (exemptAttempt) IsTruncated() bool           { return false }
func (exemptAttempt) Finish(adapter.Result) error { return nil }
