package protorpc

import (
	"context"
	"sync"

	"github.com/seawall-go/seawall/adapter"
)

// ServerStream reports the messages of a server's stream to its attempt. The
// stream waits for its caller while the handler is blocked in a send or a receive.
type ServerStream struct {
	Attempt          adapter.Attempt
	sentFirstMessage bool // only Send uses it, which is never called concurrently
}

// Send calls send with message, unless idle_timeout has ended the stream.
func (s *ServerStream) Send(send func(any) error, message any) error {
	err := s.Receive(send, message)
	if err == nil && !s.sentFirstMessage {
		s.sentFirstMessage = true
		s.Attempt.BeginStream()
	}
	return err
}

// Receive calls receive with message, unless idle_timeout has ended the stream.
func (s *ServerStream) Receive(receive func(any) error, message any) error {
	if err := s.CheckIdleTimeout(nil); err != nil {
		return err
	}
	s.Attempt.BeginClientWait()
	defer s.Attempt.EndClientWait()
	err := receive(message)
	if err == nil {
		s.Attempt.RecordProgress()
	}
	return err
}

// CheckIdleTimeout returns context.DeadlineExceeded if idle_timeout has ended the stream, and
// otherwise err. A handler may return nil when its context ends, and the stream would look complete.
func (s *ServerStream) CheckIdleTimeout(err error) error {
	if s.Attempt.IsTruncated() {
		return context.DeadlineExceeded
	}
	return err
}

// ClientStream reports the messages of a client's stream to its attempt. The
// stream waits for its caller while no send or receive is in progress.
type ClientStream struct {
	attempt              adapter.Attempt
	receivedFirstMessage bool // only Receive uses it, which is never called concurrently

	mu          sync.Mutex
	activeCount int // a send and a receive may overlap
}

// Start must precede the other methods.
func (s *ClientStream) Start(attempt adapter.Attempt) {
	s.attempt = attempt
	attempt.BeginClientWait()
}

// Send calls send with message.
func (s *ClientStream) Send(send func(any) error, message any) error {
	s.addActive(1)
	defer s.addActive(-1)
	err := send(message)
	if err == nil {
		s.attempt.RecordProgress()
	}
	return err
}

// Receive calls receive with message.
func (s *ClientStream) Receive(receive func(any) error, message any) error {
	err := s.Send(receive, message)
	if err == nil && !s.receivedFirstMessage {
		s.receivedFirstMessage = true
		s.attempt.BeginStream()
	}
	return err
}

// AwaitHeader calls wait, which blocks until the response's header has arrived.
func (s *ClientStream) AwaitHeader(wait func()) {
	s.addActive(1)
	defer s.addActive(-1)
	wait()
}

func (s *ClientStream) addActive(delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.activeCount == 0 {
		s.attempt.EndClientWait()
	}
	if s.activeCount += delta; s.activeCount == 0 {
		s.attempt.BeginClientWait()
	}
}
