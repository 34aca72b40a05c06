package main

import (
	"context"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/bench/internal/load"
)

// saturate requests paths in round-robin order for length, and returns the requests served per
// second for each path.
func saturate(ctx context.Context, addr netip.AddrPort, connections int, length time.Duration, paths ...string) (map[string]float64, error) {
	served := map[string]*atomic.Int64{}
	for _, path := range paths {
		served[path] = new(atomic.Int64)
	}
	start := time.Now()
	err := load.RunClosedLoop(ctx, addr, connections, func(i int) (load.Request, bool) {
		return load.Request{Path: paths[i%len(paths)]}, time.Since(start) < length
	}, func(r load.Request, status int) {
		if status == http.StatusOK {
			served[r.Path].Add(1)
		}
	})
	duration, rates := time.Since(start), map[string]float64{}
	for path, n := range served {
		rates[path] = float64(n.Load()) / duration.Seconds()
	}
	return rates, err
}
