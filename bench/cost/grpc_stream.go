package main

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/sony/gobreaker/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/seawall-go/seawall/grpcmw"
)

// streamReplies is the number of replies to a stream's one request. A stream is admitted once, and
// classified by its final status.
const streamReplies = 4

func buildGRPCServerStreams(s *fixture, w workload) []implementation {
	stack, executor := newBaseline[struct{}](w), failsafe.With(failsafePolicies(w, failedByError[any])...)
	return withBare(w, []implementation{
		newServerStreamImplementation("seawall", w, grpcmw.StreamServerInterceptor(s.newGRPCGuard(w), grpcmw.Only(policyName))),
		newServerStreamImplementation("ulule+gobreaker", w, func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			_, err := stack.run(ss.Context(), policyName, func() (struct{}, error) { return struct{}{}, handler(srv, ss) })
			return asStatus(err)
		}),
		// failsafegrpc has no stream interceptors.
		newServerStreamImplementation("failsafe-go", w, func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return asStatus(executor.WithContext(ss.Context()).Run(func() error { return handler(srv, ss) }))
		}),
		newServerStreamImplementation(bare, w, func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return handler(srv, ss)
		}),
	})
}

// buildGRPCClientStreams uses the peers' two-step forms, since a client's stream outlives its interceptor.
func buildGRPCClientStreams(s *fixture, w workload) []implementation {
	cc := s.newIdleConnection()
	limit, breaker := newUlule(w), gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{Timeout: period})
	policies := failsafePolicies(w, failedByError[any])
	permits, circuit := policies[0].(ratelimiter.RateLimiter[any]), policies[1].(circuitbreaker.CircuitBreaker[any])
	return withBare(w, []implementation{
		newClientStreamImplementation("seawall", w, cc, grpcmw.StreamClientInterceptor(s.newGRPCGuard(w), grpcmw.Only(policyName))),
		newClientStreamImplementation("ulule+gobreaker", w, cc, admitThenReport(func(ctx context.Context) (func(error), error) {
			if state, err := limit.Get(ctx, policyName); err != nil || state.Reached {
				return nil, errRejected
			}
			return breaker.Allow()
		})),
		newClientStreamImplementation("failsafe-go", w, cc, admitThenReport(func(context.Context) (func(error), error) {
			if !permits.TryAcquirePermit() || !circuit.TryAcquirePermit() {
				return nil, errRejected
			}
			return circuit.RecordError, nil
		})),
		newClientStreamImplementation(bare, w, cc,
			func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				return open(ctx, desc, cc, method, opts...)
			}),
	})
}

// withBare removes the last implementation, the unguarded one, unless w.state is allowed.
func withBare(w workload, implementations []implementation) []implementation {
	if w.state != allowed {
		return implementations[:len(implementations)-1]
	}
	return implementations
}

func admitThenReport(admit func(context.Context) (report func(error), err error)) grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		report, err := admit(ctx)
		if err != nil {
			return nil, asStatus(err)
		}
		return open(ctx, desc, cc, method, append(slices.Clip(opts), grpc.OnFinish(report))...)
	}
}

// fakeServerStream replaces grpc-go's server stream.
type fakeServerStream struct {
	grpc.ServerStream
	ctx  context.Context
	sent int
}

func (e *fakeServerStream) Context() context.Context { return e.ctx }
func (e *fakeServerStream) SetTrailer(metadata.MD)   {}
func (e *fakeServerStream) RecvMsg(any) error        { return nil }

func (e *fakeServerStream) SendMsg(any) error {
	e.sent++
	return nil
}

func newServerStreamImplementation(name string, w workload, intercept grpc.StreamServerInterceptor) implementation {
	contexts, info := rpcContexts(w), &grpc.StreamServerInfo{FullMethod: method, IsServerStream: true}
	return implementation{name, func() func(int) bool {
		end, msg := new(fakeServerStream), new(wrapperspb.BytesValue)
		handler := func(_ any, ss grpc.ServerStream) error {
			err := ss.RecvMsg(msg)
			for n := 0; n < streamReplies && err == nil; n++ {
				err = ss.SendMsg(msg)
			}
			return err
		}
		return func(i int) bool {
			end.ctx, end.sent = contexts[i%len(contexts)], 0
			err := intercept(nil, end, info, handler)
			return w.isExpectedState(i, classifyCall(end.sent == streamReplies, err))
		}
	}}
}

// fakeClientStream replaces grpc-go's client stream.
type fakeClientStream struct {
	grpc.ClientStream
	opts     []grpc.CallOption
	received int
}

func (e *fakeClientStream) SendMsg(any) error    { return nil }
func (e *fakeClientStream) CloseSend() error     { return nil }
func (e *fakeClientStream) Trailer() metadata.MD { return nil }

func (e *fakeClientStream) RecvMsg(any) error {
	if e.received < streamReplies {
		e.received++
		return nil
	}
	for _, opt := range e.opts {
		if opt, ok := opt.(grpc.OnFinishCallOption); ok {
			opt.OnFinish(nil)
		}
	}
	return io.EOF
}

func newClientStreamImplementation(name string, w workload, cc *grpc.ClientConn, intercept grpc.StreamClientInterceptor) implementation {
	contexts, desc := rpcContexts(w), &grpc.StreamDesc{ServerStreams: true}
	return implementation{name, func() func(int) bool {
		end, msg := new(fakeClientStream), new(wrapperspb.BytesValue)
		open := func(_ context.Context, _ *grpc.StreamDesc, _ *grpc.ClientConn, _ string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			end.opts = opts
			return end, nil
		}
		return func(i int) bool {
			end.received = 0
			cs, err := intercept(contexts[i%len(contexts)], desc, cc, method, open)
			if err == nil {
				err = readToEnd(cs, msg)
			}
			return w.isExpectedState(i, classifyCall(end.received == streamReplies, err))
		}
	}}
}

func readToEnd(cs grpc.ClientStream, msg any) error {
	err := errors.Join(cs.SendMsg(msg), cs.CloseSend())
	for err == nil {
		err = cs.RecvMsg(msg)
	}
	if err == io.EOF { //nolint:errorlint // only a bare io.EOF is a clean end
		return nil
	}
	return err
}
