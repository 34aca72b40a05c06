package main

import (
	"context"
	"math"
	"time"

	"github.com/seawall-go/seawall/bench/internal/load"
)

const (
	retryStormName = "retry-storm"
	// With no breaker, only the retry budget limits the retries.
	retryStormRules           = `policies: {product: {outbound: ["/products/"], retry: {}}}`
	retryBudget, retryReserve = 0.1, 10
)

func newRetryStormTest() loadTest {
	return loadTest{
		name:        retryStormName,
		description: "default retries, with no breaker, on a dependency that fails every call",
		run:         runRetryStorm,
		server:      newServerProcess(shopHandler),
	}
}

func runRetryStorm(ctx context.Context, o options, r *report) error {
	server, addr, err := startServer(ctx, retryStormName, shopConfig{Rules: retryStormRules})
	if err != nil {
		return err
	}
	defer server.Stop()
	// The load lasts longer than the retry budget's ten-second window.
	const lead = 100 * time.Millisecond
	requests := append(scheduleAtInterval("/products/1", time.Millisecond, lead, lead+o.scaled(12*time.Second)), newSetHealthRequest(0, failing))
	results, err := sendShopLoad(ctx, load.Plan{Addr: addr, Requests: requests, Deadline: 5 * time.Second})
	if err != nil {
		return err
	}
	reached, err := getDependencyCallCount(ctx, addr)
	if err != nil {
		return err
	}
	calls := float64(len(results))
	r.record("the dependency's load", "of the calls made", 100*float64(reached)/calls, "%")
	r.atMost("attempts that reached the dependency", float64(reached), math.Floor(calls+retryBudget*calls)+retryReserve, "")
	r.atLeast("retries among them", float64(reached)-calls, 1, "")
	return nil
}
