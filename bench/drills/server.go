package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"net/netip"

	"github.com/seawall-go/seawall/bench/internal/child"
)

// newServerProcess returns the main function of a load test's server process. Config is encoded with gob,
// so its fields must be exported. The context of build is cancelled when the parent exits.
func newServerProcess[Config any](build func(context.Context, Config) (http.Handler, error)) func() error {
	return func() error {
		return child.RunChildProcess(func(ctx context.Context, config Config) (netip.AddrPort, error) {
			handler, err := build(ctx, config)
			if err != nil {
				return netip.AddrPort{}, err
			}
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return netip.AddrPort{}, err
			}
			go func() { log.Fatal(http.Serve(listener, handler)) }()
			return netip.ParseAddrPort(listener.Addr().String())
		})
	}
}

// startServer runs the server of the named load test in a new process, which the
// caller must stop.
func startServer(ctx context.Context, name string, config any, env ...string) (*child.Process, netip.AddrPort, error) {
	return child.Start[netip.AddrPort](ctx, name, config, env...)
}
