package main

import (
	"context"
	"fmt"
	"maps"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	"github.com/seawall-go/seawall/rules"
)

const method = "/shop.Stock/Get"

var errUnavailable = status.Error(codes.Unavailable, "down")

func (s *fixture) newGRPCGuard(w workload) *seawall.Guard {
	return s.newGRPCGuardWithPolicy(w, w.policy())
}

func (s *fixture) newGRPCGuardWithPolicy(w workload, p rules.Policy) *seawall.Guard {
	p.ReadOnly = w.cacheMode != noCache
	return s.guard(w, p, w.grpcPatterns(), func(p rules.Policy, pattern string) rules.Policy {
		p.Inbound, p.Outbound = []string{pattern}, []string{pattern}
		return p
	})
}

func (w workload) grpcOptions() []grpcmw.Option {
	if w.policies > 0 {
		return nil
	}
	return []grpcmw.Option{grpcmw.Only(policyName)}
}

func buildGRPCServers(s *fixture, w workload) []implementation {
	implementations := []implementation{newGRPCServerImplementation("seawall", w, grpcmw.UnaryServerInterceptor(s.newGRPCGuard(w), w.grpcOptions()...))}
	if w.isSupportedByBaseline() {
		implementations = append(implementations, newGRPCServerImplementation("ulule+gobreaker", w, serverWithLastGood(w, s.telemetry(w), newBaselineServer(w))))
	}
	implementations = append(implementations, newGRPCServerImplementation("failsafe-go", w, serverWithLastGood(w, s.telemetry(w), failsafeServer(w))))
	if w.state == allowed {
		implementations = append(implementations, newGRPCServerImplementation(bare, w,
			func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
				return handler(ctx, req)
			}))
	}
	return implementations
}

// newIdleConnection is never dialled.
func (s *fixture) newIdleConnection() *grpc.ClientConn {
	cc := must(grpc.NewClient("passthrough:///127.0.0.1:1", grpc.WithTransportCredentials(insecure.NewCredentials())))
	s.cleanup(func() { _ = cc.Close() })
	return cc
}

func buildGRPCClients(s *fixture, w workload) []implementation {
	cc, opts, policy := s.newIdleConnection(), w.grpcOptions(), w.policy()
	if w.cacheMode == perCaller { // without Caller, a client stores only shared entries
		opts = append(opts, grpcmw.Caller(outgoing.caller))
	}
	if w.cacheMode == shared { // otherwise the connection counts as a credential
		policy.LastGood.Public = true
	}
	implementations := []implementation{newGRPCClientImplementation("seawall", w, cc, grpcmw.UnaryClientInterceptor(s.newGRPCGuardWithPolicy(w, policy), opts...))}
	if w.isSupportedByBaseline() {
		implementations = append(implementations, newGRPCClientImplementation("ulule+gobreaker", w, cc, clientWithLastGood(w, s.telemetry(w), newBaselineClient(w))))
	}
	implementations = append(implementations, newGRPCClientImplementation("failsafe-go", w, cc, clientWithLastGood(w, s.telemetry(w), failsafeClient(w))))
	if w.state == allowed {
		implementations = append(implementations, newGRPCClientImplementation(bare, w, cc,
			func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				return invoke(ctx, method, req, reply, cc, opts...)
			}))
	}
	return implementations
}

// rpc makes one call through an interceptor. serve is the backend.
type rpc = func(ctx context.Context, req proto.Message) (*wrapperspb.BytesValue, error)

func newGRPCServerImplementation(name string, w workload, intercept grpc.UnaryServerInterceptor) implementation {
	info := &grpc.UnaryServerInfo{FullMethod: method}
	return newRPCImplementation(name, w, func(serve func(*wrapperspb.BytesValue) error) rpc {
		out := new(wrapperspb.BytesValue)
		handler := func(context.Context, any) (any, error) {
			if err := serve(out); err != nil {
				return nil, err
			}
			return out, nil
		}
		return func(ctx context.Context, req proto.Message) (*wrapperspb.BytesValue, error) {
			reply, err := intercept(ctx, req, info, handler)
			typed, _ := reply.(*wrapperspb.BytesValue)
			return typed, err
		}
	})
}

func newGRPCClientImplementation(name string, w workload, cc *grpc.ClientConn, intercept grpc.UnaryClientInterceptor) implementation {
	return newRPCImplementation(name, w, func(serve func(*wrapperspb.BytesValue) error) rpc {
		reply := new(wrapperspb.BytesValue)
		invoke := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
			return serve(reply)
		}
		return func(ctx context.Context, req proto.Message) (*wrapperspb.BytesValue, error) {
			reply.Value = nil
			return reply, intercept(ctx, method, req, reply, cc, invoke)
		}
	})
}

// stream is a grpc.ServerTransportStream that discards metadata.
type stream struct{ ctx context.Context }

func (s stream) Context() context.Context   { return s.ctx }
func (stream) Method() string               { return method }
func (stream) SetHeader(metadata.MD) error  { return nil }
func (stream) SendHeader(metadata.MD) error { return nil }
func (stream) SetTrailer(metadata.MD) error { return nil }

// rpcContexts returns one context per client, valid for both a server and a client interceptor.
func rpcContexts(w workload) []context.Context {
	contexts := make([]context.Context, w.clients)
	for i := range contexts {
		ctx := peer.NewContext(context.Background(), &peer.Peer{Addr: net.TCPAddrFromAddrPort(w.address(i))})
		sent := metadata.MD{}
		for name, values := range w.header(i) {
			sent.Set(name, values...)
		}
		if w.cacheMode != noCache { // nothing else reads it
			received := sent.Copy()
			maps.Copy(received, metadata.Pairs(
				":authority", "stock.example", "content-type", "application/grpc", "user-agent", "grpc-go/"+grpc.Version))
			ctx = metadata.NewIncomingContext(ctx, received)
		}
		if len(sent) > 0 {
			ctx = metadata.NewOutgoingContext(ctx, sent)
		}
		contexts[i] = grpc.NewContextWithServerTransportStream(ctx, stream{ctx})
	}
	return contexts
}

func newRPCImplementation(name string, w workload, connect func(serve func(*wrapperspb.BytesValue) error) rpc) implementation {
	b := newBackend(w)
	contexts, requests := rpcContexts(w), make([]proto.Message, w.urls)
	for i := range requests {
		requests[i] = wrapperspb.String(fmt.Sprint("sku-", i))
	}
	caller := func() func(int) bool {
		var call int
		var reached bool
		do := connect(func(reply *wrapperspb.BytesValue) error {
			body, ok := b.respond(call)
			if reached = true; !ok {
				return errUnavailable
			}
			reply.Value = body
			return nil
		})
		return func(i int) bool {
			call, reached = i, false
			client := w.mix.client(i)
			reply, err := do(contexts[client%len(contexts)], requests[client%len(requests)])
			return w.isExpectedState(i, classifyCall(reached, err)) && (err != nil || len(reply.GetValue()) == b.size(i))
		}
	}
	b.prepare(caller())
	return implementation{name, caller}
}
