package connectmw

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/protorpc"
	"github.com/seawall-go/seawall/verdict"
)

func (i *interceptor) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		s := &handlerStream{StreamingHandlerConn: conn, next: next}
		s.call = call{i, ctx, Request{Spec: conn.Spec(), Peer: conn.Peer(), Header: conn.RequestHeader()}}
		isExempt, summary, err := i.inbound.Execute[bool](ctx, s.describeRequest(), s)
		if refusal := findRefusal(err); refusal != nil && !isExempt {
			return s.newRejection(refusal)
		} else if summary.Mark.Degraded() {
			protorpc.SetMarker(conn.ResponseTrailer().Set, summary.Mark, summary.Age)
		}
		return err
	}
}

// handlerStream is the [adapter.Handler] of a handler's stream, and the connection that the handler receives.
type handlerStream struct {
	call
	connect.StreamingHandlerConn
	next    connect.StreamingHandlerFunc
	monitor protorpc.ServerStream
}

func (s *handlerStream) SendRequest(ctx context.Context, attempt adapter.Attempt) (isExempt bool, result adapter.Result) {
	if attempt.Info().IsExempt {
		return true, adapter.Result{Err: s.next(ctx, s.StreamingHandlerConn)}
	}
	s.monitor.Attempt = attempt
	if result = s.classifyResult(s.monitor.CheckIdleTimeout(s.next(ctx, s))); !result.IsFailed() {
		result.Mark, result.Age = Degraded(s.ResponseTrailer())
	}
	return false, result
}

func (s *handlerStream) Send(message any) error {
	return s.monitor.Send(s.StreamingHandlerConn.Send, message)
}

func (s *handlerStream) Receive(message any) error {
	return s.monitor.Receive(s.StreamingHandlerConn.Receive, message)
}

func (i *interceptor) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return func(ctx context.Context, spec connect.Spec) connect.StreamingClientConn {
		connCtx, cancel := context.WithCancel(ctx)
		conn := next(connCtx, spec) // sends nothing yet
		s := &clientStream{StreamingClientConn: conn, cancel: cancel, closeResponse: sync.OnceValue(conn.CloseResponse)}
		s.call = call{i, ctx, Request{Spec: spec, Peer: conn.Peer(), Header: conn.RequestHeader()}}
		return s
	}
}

// clientStream is the [adapter.Handler] of a client's stream, and the connection that the caller
// receives. It is admitted at its first use, because the caller sets headers after creating it.
type clientStream struct {
	call
	connect.StreamingClientConn
	cancel        context.CancelFunc
	closeResponse func() error
	monitor       protorpc.ClientStream

	admitOnce    sync.Once
	admissionErr error
	attempt      adapter.Attempt
	stopWatching func() bool

	finishOnce sync.Once
	refusal    *verdict.Refusal // of idle_timeout, or of a degraded stream under degrade: never
}

func (s *clientStream) admit() error {
	s.admitOnce.Do(func() {
		if _, _, err := s.outbound.Execute[bool](s.ctx, s.describeRequest(), s); err != nil {
			s.admissionErr = s.newRejection(findRefusal(err))
			s.cancel()
		}
	})
	return s.admissionErr
}

func (s *clientStream) SendRequest(ctx context.Context, attempt adapter.Attempt) (bool, adapter.Result) {
	s.attempt = attempt
	s.monitor.Start(attempt)
	s.stopWatching = context.AfterFunc(ctx, func() { // the caller has cancelled, or idle_timeout has expired
		refusal := s.finish(adapter.Result{Outcome: verdict.Neutral, Err: ctx.Err()})
		// net/http ignores a cancellation while it waits for more of the request. Closing
		// the request instead would make a truncated upload look complete.
		if s.cancel(); refusal != nil {
			_ = s.closeResponse()
		}
	})
	return false, adapter.Result{IsPending: true}
}

// finish ends the attempt the first time that it is called. Every call returns the engine's rejection, or nil.
func (s *clientStream) finish(result adapter.Result) *verdict.Refusal {
	s.finishOnce.Do(func() { s.refusal = findRefusal(s.attempt.Finish(result)) })
	return s.refusal
}

func (s *clientStream) Send(message any) error {
	if err := s.admit(); err != nil {
		return err
	}
	return s.monitor.Send(s.StreamingClientConn.Send, message)
}

func (s *clientStream) Receive(message any) error {
	if err := s.admit(); err != nil {
		return err
	}
	err := s.monitor.Receive(s.StreamingClientConn.Receive, message)
	if err == nil {
		return nil
	}
	finalErr := err
	if errors.Is(err, io.EOF) {
		finalErr = nil
	}
	s.stopWatching()
	result := s.classifyResult(finalErr)
	s.excludeInvalidRequest(&result, nil)
	if finalErr == nil {
		result.Mark, result.Age = findMarker(s.ResponseHeader(), s.ResponseTrailer())
	}
	if refusal := s.finish(result); refusal != nil {
		return s.newRejection(refusal)
	}
	return err
}

func (s *clientStream) CloseRequest() error {
	if err := s.admit(); err != nil {
		return err
	}
	return s.StreamingClientConn.CloseRequest()
}

func (s *clientStream) CloseResponse() error {
	defer s.cancel()
	if s.admit() != nil {
		return nil
	}
	s.stopWatching()
	_ = s.finish(adapter.Result{Outcome: verdict.Neutral}) // unless Receive has returned the final status
	return s.closeResponse()
}

func (s *clientStream) ResponseHeader() http.Header {
	return s.awaitMetadata(s.StreamingClientConn.ResponseHeader)
}

func (s *clientStream) ResponseTrailer() http.Header {
	return s.awaitMetadata(s.StreamingClientConn.ResponseTrailer)
}

func (s *clientStream) awaitMetadata(get func() http.Header) http.Header {
	h := http.Header{}
	if s.admit() == nil {
		s.monitor.AwaitHeader(func() { h = get() })
	}
	return h
}
