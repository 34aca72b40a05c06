package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"
)

const (
	anyLoopbackPort = "127.0.0.1:0"
	// shutdownTimeout is how long shutdown waits for in-flight requests and unsent spans.
	shutdownTimeout = 2 * time.Second
)

// servers are the program's HTTP servers.
type servers struct {
	ctx     context.Context // cancelled at shutdown, or when a server fails
	fail    context.CancelCauseFunc
	running []*http.Server
}

func newServers(ctx context.Context) *servers {
	ctx, fail := context.WithCancelCause(ctx)
	return &servers{ctx: ctx, fail: fail}
}

// start serves h in the background, and returns the address to call it at.
func (s *servers) start(addr string, h http.Handler) (string, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: h, ReadHeaderTimeout: 10 * time.Second}
	s.running = append(s.running, server)
	go func() { s.fail(server.Serve(listener)) }()

	bound := *listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	return bound.String(), nil
}

// wait blocks until shutdown. It returns the error of the server that failed, if any.
func (s *servers) wait() error {
	<-s.ctx.Done()
	if failure, ok := errors.AsType[*net.OpError](context.Cause(s.ctx)); ok {
		return failure
	}
	return nil
}

// stop shuts the servers down in reverse start order, so the catalogue outlives the shop.
func (s *servers) stop() {
	for _, server := range slices.Backward(s.running) {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		if server.Shutdown(ctx) != nil {
			server.Close()
		}
		cancel()
	}
}

// newFixedAddressTransport returns a transport that dials addr for every host. All replicas then use the same
// catalogue URL, so their cache keys match.
func newFixedAddressTransport(addr string) *http.Transport {
	return &http.Transport{
		MaxIdleConnsPerHost: 100,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	}
}
