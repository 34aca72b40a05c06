// Package grpcmw guards gRPC servers and clients with a [seawall.Guard].
//
//	server := grpc.NewServer(grpcmw.ServerOptions(g)...)
//	conn, err := grpc.NewClient(target, append(grpcmw.DialOptions(g), credentials)...)
//
// In the rules a method is the path /package.Service/Method. A unary method is
// a read, and may get a degraded reply, if it is marked NO_SIDE_EFFECTS or its
// policy has read_only: true. Such a reply has the trailer seawall-degraded,
// which [Degraded] reads. A stream is admitted once, and is never retried, cached
// or replaced. Its only timeout is idle_timeout. Health checks are never guarded.
//
// docs/grpc.md is the manual.
package grpcmw

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/internal/protorpc"
	"github.com/seawall-go/seawall/verdict"
)

// ServerOptions returns the options that chain both server interceptors. They
// run after the interceptors of earlier options, and before those of later ones.
func ServerOptions(g *seawall.Guard, opts ...Option) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(UnaryServerInterceptor(g, opts...)),
		grpc.ChainStreamInterceptor(StreamServerInterceptor(g, opts...)),
	}
}

// DialOptions is like [ServerOptions], for both client interceptors.
func DialOptions(g *seawall.Guard, opts ...Option) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(UnaryClientInterceptor(g, opts...)),
		grpc.WithChainStreamInterceptor(StreamClientInterceptor(g, opts...)),
	}
}

// Option configures an interceptor.
type Option func(*config)

// config is what all calls through one interceptor share.
type config struct {
	policyName string
	getCaller  func(context.Context) string
	keyFuncs   map[string]func(ctx context.Context, method string, req any) string
	classify   func(ctx context.Context, method string, err error) verdict.Outcome
	methods    protorpc.MethodCache
	// hasSeenVary is set once a reply has had vary metadata. From then on, cache
	// keys include the metadata even if getCaller names the caller.
	hasSeenVary atomic.Bool
}

func newConfig(opts []Option) *config {
	cfg := &config{keyFuncs: make(map[string]func(context.Context, string, any) string), methods: protorpc.NewMethodCache()}
	for _, opt := range opts {
		opt(cfg)
	}
	return cfg
}

// Only gives every call except health checks the named policy, with no pattern matching
// and none of the lists, limits or exemptions of the edge section. Trusted proxies still
// apply. Creating the interceptor panics if the rules do not define the policy.
func Only(policy string) Option {
	if policy == "" {
		panic("grpcmw: Only needs the name of a policy")
	}
	return func(c *config) { c.policyName = policy }
}

// Caller identifies the caller, such as the user in the call's context. The result
// replaces metadata, certificate and address in the cache key. "" is an anonymous caller,
// who has no private entries. Without Caller, a client needs by or shared in its last_good.
func Caller(fn func(ctx context.Context) string) Option {
	return func(c *config) { c.getCaller = fn }
}

// Key gives the value of key:name, for a limit or last_good. req is the request
// message, and nil for a stream. An inbound call whose value is empty is
// counted by its client's address.
func Key(name string, fn func(ctx context.Context, method string, req any) string) Option {
	return func(c *config) { c.keyFuncs[name] = fn }
}

// Classify replaces [Outcome] as the classifier of a call's error, which is nil for OK.
// Whatever fn returns, a cancelled call is neutral, and a panic or timeout is a failure.
func Classify(fn func(ctx context.Context, method string, err error) verdict.Outcome) Option {
	return func(c *config) { c.classify = fn }
}
