package grpcmw

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/protorpc"
	"github.com/seawall-go/seawall/verdict"
)

// streamCall is the part of [adapter.Handler] that both stream interceptors share.
// It is not pooled, because a stream may be used after it has ended.
type streamCall[R any] struct{ call }

// BuildCacheKey identifies the caller of a stream that writes. A stream has no cache entry.
func (c *streamCall[R]) BuildCacheKey(key *adapter.CacheKey) bool {
	c.identifyCaller(key)
	return false
}

func (*streamCall[R]) DecodeFallback(adapter.Fallback) (none R, _ error) {
	return none, errors.New("a stream has no fallback")
}

func (*streamCall[R]) DiscardResponse(R) {}

// StreamServerInterceptor is like [UnaryServerInterceptor], for streams. A stream is
// admitted once, and classified by the error that its handler returns.
func StreamServerInterceptor(g *seawall.Guard, opts ...Option) grpc.StreamServerInterceptor {
	cfg := newConfig(opts)
	endpoint := g.Inbound(cfg.policyName)
	return func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx := stream.Context()
		c := &serverStreamCall{service: service, handler: handler, stream: serverStream{ServerStream: stream}}
		c.call = call{config: cfg, ctx: ctx, method: cfg.methods.Get(info.FullMethod)}
		isExempt, summary, err := endpoint.Execute[bool](ctx, &adapter.Request{
			Path: info.FullMethod, Peer: getPeerAddress(ctx), IsRead: c.method.IsRead, IsStream: true,
		}, c)
		if isExempt {
			return err
		}
		trailer, err := buildFinalStatus(ctx, &summary, err)
		if trailer != nil {
			stream.SetTrailer(trailer)
		}
		return err
	}
}

// serverStreamCall is the [adapter.Handler] of a server's stream. Its response is whether the call is exempt.
type serverStreamCall struct {
	streamCall[bool]
	service any
	handler grpc.StreamHandler
	stream  serverStream
}

func (c *serverStreamCall) SendRequest(ctx context.Context, attempt adapter.Attempt) (isExempt bool, result adapter.Result) {
	info := attempt.Info()
	if info.IsExempt {
		return true, adapter.Result{Err: c.handler(c.service, c.stream.ServerStream)}
	}
	c.stream.ctx, c.stream.monitor.Attempt = ctx, attempt
	c.classifyResult(&result, c.stream.monitor.CheckIdleTimeout(c.handler(c.service, &c.stream)))
	if info.IsReplaceable && !result.IsFailed() {
		result.Mark, result.Age = Degraded(getTrailer(grpc.ServerTransportStreamFromContext(ctx)))
	}
	return false, result
}

// serverStream is the stream that the handler receives.
type serverStream struct {
	grpc.ServerStream
	ctx     context.Context
	monitor protorpc.ServerStream
}

func (s *serverStream) Context() context.Context { return s.ctx }

func (s *serverStream) SendMsg(message any) error {
	return s.monitor.Send(s.ServerStream.SendMsg, message)
}

func (s *serverStream) RecvMsg(message any) error {
	return s.monitor.Receive(s.ServerStream.RecvMsg, message)
}

// StreamClientInterceptor is like [UnaryClientInterceptor], for streams. A stream is admitted
// once, and classified by its final status. It holds its concurrency permit until grpc-go
// ends it: when it is read to an error, its context is cancelled, or its connection is closed.
func StreamClientInterceptor(g *seawall.Guard, opts ...Option) grpc.StreamClientInterceptor {
	cfg := newConfig(opts)
	endpoint := g.Outbound(cfg.policyName)
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, path string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		c := &clientStreamCall{desc: desc, conn: cc, streamer: streamer, options: opts}
		c.call = call{config: cfg, ctx: ctx, method: cfg.methods.Get(path)}
		c.setTarget(cc)
		stream, summary, err := endpoint.Execute[grpc.ClientStream](ctx, &adapter.Request{
			Host: c.target.host, Path: path, IsRead: c.method.IsRead, IsStream: true,
		}, c)
		if summary.Refusal != nil {
			err = &rejectionError{refusal: summary.Refusal}
			c.options.notifyFinish(err)
		}
		return stream, err
	}
}

// clientStreamCall is the [adapter.Handler] of a client's stream.
type clientStreamCall struct {
	streamCall[grpc.ClientStream]
	desc     *grpc.StreamDesc
	conn     *grpc.ClientConn
	streamer grpc.Streamer
	options  callOptions
	stream   clientStream
}

func (c *clientStreamCall) SendRequest(ctx context.Context, attempt adapter.Attempt) (_ grpc.ClientStream, result adapter.Result) {
	if attempt.Info().IsExempt {
		stream, err := c.streamer(ctx, c.desc, c.conn, c.method.Path, c.options...)
		return stream, adapter.Result{Err: err}
	}
	s := &c.stream
	s.call, s.attempt, s.hasOneReply = &c.call, attempt, !c.desc.ServerStreams
	// OnFinish reports the end of a stream that is never read again, without a goroutine.
	onFinish := grpc.OnFinish(func(err error) { _ = s.finish(err, s.finalTrailer) })
	options := slices.Concat(c.options, callOptions{onFinish, grpc.Trailer(&s.finalTrailer)})
	var err error
	if s.ClientStream, err = c.streamer(ctx, c.desc, c.conn, c.method.Path, options...); err != nil {
		c.classifyResult(&result, err)
		c.excludeInvalidRequest(&result, nil)
		return nil, result
	}
	s.monitor.Start(attempt)
	return s, adapter.Result{IsPending: true}
}

// clientStream is the stream that the caller receives.
type clientStream struct {
	grpc.ClientStream
	call         *call
	attempt      adapter.Attempt
	finalTrailer metadata.MD // grpc-go sets it before it calls OnFinish
	hasOneReply  bool
	monitor      protorpc.ClientStream

	mu         sync.Mutex
	outgoing   any // the message of a SendMsg in progress
	isFinished bool
	refusal    *seawall.Refusal // of a degraded stream, under degrade: never, or of idle_timeout
}

// finish ends the attempt the first time that it is called. Every call returns the engine's rejection, or nil.
func (s *clientStream) finish(err error, trailer metadata.MD) *seawall.Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isFinished {
		s.isFinished = true
		var result adapter.Result
		s.call.classifyResult(&result, err)
		s.call.excludeInvalidRequest(&result, s.outgoing)
		result.Mark, result.Age = Degraded(trailer)
		s.refusal = findRefusal(s.attempt.Finish(result))
	}
	return s.refusal
}

// SendMsg exposes message to finish, which grpc-go calls from within if it cannot marshal it.
func (s *clientStream) SendMsg(message any) error {
	s.setOutgoing(message)
	defer s.setOutgoing(nil)
	return s.monitor.Send(s.ClientStream.SendMsg, message)
}

func (s *clientStream) Header() (header metadata.MD, err error) {
	s.monitor.AwaitHeader(func() { header, err = s.ClientStream.Header() })
	return header, err
}

func (s *clientStream) setOutgoing(message any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outgoing = message
}

func (s *clientStream) RecvMsg(message any) error {
	err := s.monitor.Receive(s.ClientStream.RecvMsg, message)
	if err == nil && !s.hasOneReply {
		return nil
	}
	finalErr := err
	if err == io.EOF { //nolint:errorlint // only an unwrapped io.EOF is a successful end
		finalErr = nil
	}
	// OnFinish has not run if an inner interceptor never called grpc-go.
	refusal := s.finish(finalErr, s.Trailer())
	if refusal == nil || finalErr != nil && refusal.Cause != verdict.CauseTimeout {
		return err
	}
	if err == nil {
		resetReply(message)
	}
	return &rejectionError{refusal: refusal}
}
