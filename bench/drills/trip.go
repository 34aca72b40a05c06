package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/bench/internal/load"
)

const (
	tripName  = "trip"
	tripRules = `policies: {product: {outbound: ["/products/"], breaker: {}}}`
)

func newTripTest() loadTest {
	return loadTest{
		name:        tripName,
		description: "a default breaker at 1,000 calls/s through a 1s outage, and through 1M calls at 10% errors",
		run:         runTrip,
		server:      newServerProcess(shopHandler),
	}
}

func runTrip(ctx context.Context, o options, r *report) error {
	for _, fault := range []health{dead, failing} {
		if err := tripAndRecover(ctx, r, fault); err != nil {
			return err
		}
	}
	rejected, err := countRandomErrorRejections(ctx, o)
	r.atMost("calls rejected at 10% random errors", float64(rejected), 0, "")
	return err
}

// tripAndRecover is not scaled, since the breaker's periods are not.
func tripAndRecover(ctx context.Context, r *report, fault health) error {
	const begins, ends, length = time.Second, 2 * time.Second, 5 * time.Second
	server, addr, err := startServer(ctx, tripName, shopConfig{Rules: tripRules})
	if err != nil {
		return err
	}
	defer server.Stop()
	requests := append(scheduleAtInterval("/products/1", time.Millisecond, 0, length), newSetHealthRequest(begins, fault), newSetHealthRequest(ends, healthy))
	results, err := sendShopLoad(ctx, load.Plan{Addr: addr, Requests: requests, Deadline: clientDeadline})
	if err != nil {
		return err
	}
	// failed includes the calls in flight when the breaker opened, and any failed probes.
	failed := load.Filter(results, func(r load.Result) bool { return !r.Served() && r.Status != http.StatusServiceUnavailable })
	r.atMost(string(fault)+": failed calls before it opened", float64(len(failed)), 100, "")
	unserved := slices.DeleteFunc(results, load.Result.Served)
	if len(unserved) == 0 {
		return errors.New("the outage failed no call")
	}
	r.atMost(string(fault)+": last call unserved, after the outage", (unserved[len(unserved)-1].At - ends).Seconds(), 2, "s")
	return nil
}

// countRandomErrorRejections runs in process. The default window is count-based, so the call rate has no
// effect.
func countRandomErrorRejections(ctx context.Context, o options) (rejected int, err error) {
	guard, err := newGuard(tripRules)
	if err != nil {
		return 0, err
	}
	defer guard.Close()
	random, errRandom := rand.New(rand.NewPCG(o.seed, 0)), errors.New("random failure")
	call := func(context.Context) (string, error) {
		if random.Float64() < 0.1 {
			return "", errRandom
		}
		return "ok", nil
	}
	for range o.scaledCount(1_000_000) {
		if _, err := seawall.Do(ctx, guard, shopPolicy, "", call); err != nil && !errors.Is(err, errRandom) {
			rejected++
		}
	}
	return rejected, ctx.Err()
}
