package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"time"

	"github.com/seawall-go/seawall/bench/internal/load"
	"github.com/seawall-go/seawall/verdict"
)

const outageRules = `
policies:
  product:
    inbound: ["GET /products/{id}"]
    timeout: 250ms
    breaker: {}
    last_good: {shared: true}
    default: {body: unavailable}
`

const (
	products    = 10_000
	zipfSkew    = 1.1
	warmReads   = 100_000
	scannedURLs = 200_000
	outageRate  = 1000 // reads a second
)

// phase is an interval of an outage's timeline.
type phase struct {
	health   health
	from, to time.Duration
}

// outagePhases begin with the end of the scan, so that no product is read between the scan and the
// faults.
func outagePhases(o options) []phase {
	at := func(seconds int) time.Duration { return o.scaled(time.Duration(seconds) * time.Second) }
	return []phase{
		{healthy, 0, at(2)}, {dead, at(2), at(6)}, {hung, at(6), at(10)}, {failing, at(10), at(14)}, {healthy, at(14), at(16)},
	}
}

func (p phase) filterResults(results []load.Result) []load.Result {
	return load.Filter(results, func(r load.Result) bool { return p.from <= r.At && r.At < p.to })
}

// clients generates the requests of an outage.
type clients struct {
	random       *rand.Rand
	zipf         *rand.Zipf
	callers      []http.Header
	scannedCount int
}

// newClients returns signedIn authenticated clients, or one anonymous client if signedIn is 0.
func newClients(seed uint64, signedIn int) *clients {
	random := rand.New(rand.NewPCG(seed, 0))
	v := &clients{random: random, zipf: rand.NewZipf(random, zipfSkew, 1, products-1)}
	for i := range max(signedIn, 1) {
		// An explicit User-Agent makes a caller's headers identical in open-loop and closed-loop load.
		h := http.Header{"User-Agent": {"drill"}}
		if headerNames := credentialHeaders(); signedIn > 0 {
			h.Set(headerNames[i%len(headerNames)], fmt.Sprint("user=", i))
		}
		v.callers = append(v.callers, h)
	}
	return v
}

func (v *clients) newRequest(at time.Duration, id string) load.Request {
	return load.Request{At: at, Path: "/products/" + id, Header: v.callers[v.random.IntN(len(v.callers))]}
}

func (v *clients) newReadRequest(at time.Duration) load.Request {
	return v.newRequest(at, fmt.Sprint(v.zipf.Uint64()))
}

func (v *clients) newScanRequest(at time.Duration) load.Request {
	v.scannedCount++
	return v.newRequest(at, fmt.Sprint("crawled-", v.scannedCount))
}

// prepare warms the shop's cache, then scans unique URLs, in a closed loop.
func (v *clients) prepare(ctx context.Context, o options, addr netip.AddrPort) error {
	var requests []load.Request
	for range o.scaledCount(warmReads) {
		requests = append(requests, v.newReadRequest(0))
	}
	for range o.scaledCount(scannedURLs) {
		requests = append(requests, v.newScanRequest(0))
	}
	return load.RunClosedLoop(ctx, addr, 32, func(i int) (load.Request, bool) {
		return requests[min(i, len(requests)-1)], i < len(requests)
	}, func(load.Request, int) {})
}

// runOutageScenario runs a new shop through the phases, and returns the result of each read. If rules
// is empty, the shop has no cache and the warm-up is skipped.
func runOutageScenario(ctx context.Context, o options, rules string, v *clients) ([]load.Result, error) {
	server, addr, err := startServer(ctx, outageName, shopConfig{Rules: rules, ResetBreaker: rules != ""})
	if err != nil {
		return nil, err
	}
	defer server.Stop()
	if rules != "" {
		if err := v.prepare(ctx, o, addr); err != nil {
			return nil, err
		}
	}
	plan := load.Plan{Addr: addr, Deadline: clientDeadline, CaptureHeader: verdict.Header, CaptureBodyBytes: 64}
	next := v.newScanRequest
	for _, p := range outagePhases(o) {
		plan.Requests = append(plan.Requests, newSetHealthRequest(p.from, p.health))
		for at := range load.Poisson(v.random, outageRate, p.from, p.to) {
			plan.Requests = append(plan.Requests, next(at))
		}
		next = v.newReadRequest
	}
	return sendShopLoad(ctx, plan)
}
