// Package connectmw guards Connect handlers and clients with a [seawall.Guard], in the
// Connect, gRPC and gRPC-Web protocols.
//
//	option := connect.WithInterceptors(connectmw.NewInterceptor(g))
//
// In the rules a procedure is the path /package.Service/Method. A unary procedure is a read,
// and may get a degraded response, if it is marked NO_SIDE_EFFECTS or its policy has
// read_only: true. A stream is admitted once, and is never retried, cached or replaced.
//
// docs/connect.md is the manual.
package connectmw

import (
	"context"
	"reflect"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/protorpc"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// NewInterceptor returns an interceptor that guards a handler's calls by the inbound rules, and
// a client's by the outbound rules. A rejection is a [*connect.Error] that wraps a [*seawall.Refusal].
func NewInterceptor(g *seawall.Guard, opts ...Option) connect.Interceptor {
	i := &interceptor{guard: g, keyFuncs: make(map[string]keyFunc), methods: protorpc.NewMethodCache()}
	for _, opt := range opts {
		opt(i)
	}
	i.inbound, i.outbound = g.Inbound(i.policyName), g.Outbound(i.policyName)
	return i
}

type interceptor struct {
	guard             *seawall.Guard
	inbound, outbound *seawall.Endpoint
	methods           protorpc.MethodCache
	// responseTypes maps the reflect.Type of *T to that of connect.Response[T], which reflect cannot instantiate.
	responseTypes sync.Map

	policyName string
	getCaller  func(context.Context, Request) string
	keyFuncs   map[string]keyFunc
	classify   func(context.Context, Request, error) verdict.Outcome
}

type keyFunc = func(context.Context, Request) string

// Option configures an interceptor.
type Option func(*interceptor)

// Only gives every call except health checks the named policy, with no pattern matching
// and none of the lists, limits or exemptions of the edge section. Trusted proxies still
// apply. [NewInterceptor] panics if the rules do not define the policy.
func Only(policy string) Option {
	if policy == "" {
		panic("connectmw: Only needs the name of a policy")
	}
	return func(i *interceptor) { i.policyName = policy }
}

// Caller identifies the caller, such as the user in the call's context. The result replaces
// headers, certificate and address in the cache key. "" is an anonymous caller, who has no private entries.
func Caller(fn func(ctx context.Context, req Request) string) Option {
	return func(i *interceptor) { i.getCaller = fn }
}

// Key gives the value of key:name, for a limit or last_good. An inbound call whose
// value is empty is counted by its client's address.
func Key(name string, fn func(ctx context.Context, req Request) string) Option {
	return func(i *interceptor) { i.keyFuncs[name] = fn }
}

// Classify replaces [Outcome] as the classifier of a call's error, which is nil for a success.
// Whatever fn returns, a cancelled call is neutral, and a panic or timeout is a failure.
func Classify(fn func(ctx context.Context, req Request, err error) verdict.Outcome) Option {
	return func(i *interceptor) { i.classify = fn }
}

// ResponseType lets a client get fallbacks of message type T before any call has returned a T.
// A client accepts only a *connect.Response[T], which Go cannot construct from a descriptor.
func ResponseType[T any]() Option {
	return func(i *interceptor) {
		i.responseTypes.Store(reflect.TypeFor[*T](), reflect.TypeFor[connect.Response[T]]())
	}
}

// Fallback converts a function of a procedure's own messages to one for [seawall.WithFallback].
// The next step of the fallback chain is tried if fn returns an error or a nil message, and
// for calls of the policy that have other message types.
func Fallback[Req, Res proto.Message](fn func(ctx context.Context, req Req, cause verdict.Cause) (Res, error)) fallback.Func {
	return protorpc.NewFallbackFunc(fn)
}

// Check reports each default and preset in set that is not the JSON of its procedure's response,
// each pattern or preset that names a method which its service lacks, and the error of
// [rules.Set.Resolve]. It covers the services whose generated code is linked in.
func Check(set rules.Set) error { return protorpc.Check(set) }
