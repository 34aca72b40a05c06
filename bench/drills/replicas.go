package main

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/seawall-go/seawall/bench/internal/load"
	"github.com/seawall-go/seawall/bench/internal/redisproc"
)

const (
	replicasName = "fleet"
	// requestInterval separates one replica's requests for one route. The offered load is 5/3 of the
	// limit.
	requestInterval = replicas * limitPeriod * 3 / (5 * sharedLimit)
)

func newReplicasTest() loadTest {
	return loadTest{
		name:        replicasName,
		description: "three processes on one " + redisproc.Program + " are offered 5 for each 3 allowed, and then it dies",
		run:         runReplicas,
		server:      newServerProcess(replicaHandler),
	}
}

func listLimitedPaths() []string { return []string{windowPath, slidingPath, ratePath} }

func runReplicas(ctx context.Context, o options, r *report) error {
	logging.Disable()
	store, err := redisproc.Start(ctx)
	if err != nil {
		return err
	}
	defer store.Stop()
	var addrs []netip.AddrPort
	for range replicas {
		replica, addr, err := startServer(ctx, replicasName, store.Addr)
		if err != nil {
			return err
		}
		defer replica.Stop()
		addrs = append(addrs, addr)
	}
	if err := measureWithRedis(ctx, r, addrs, max(1, o.scaledCount(5))); err != nil {
		return err
	}
	return measureWithoutRedis(ctx, r, addrs, max(1, o.scaledCount(3)), store)
}

// measureWithRedis ends its load after the last window's quota is exhausted, so that the allowed
// count does not depend on timing.
func measureWithRedis(ctx context.Context, r *report, addrs []netip.AddrPort, windows int) error {
	results, err := sendLoadToReplicas(ctx, addrs, time.Duration(windows)*limitPeriod-limitPeriod/5)
	if err != nil {
		return err
	}
	// A call is counted locally if Redis does not respond within fleet.timeout.
	r.record("with Redis", "p99", 1000*load.Quantile(results, 0.99).Seconds(), "ms")
	r.record("with Redis", "slowest", 1000*load.Quantile(results, 1).Seconds(), "ms")
	for _, path := range listLimitedPaths() {
		offered, admitted := getArrivalTimes(results, path)
		allowed := windows * sharedLimit
		if path == ratePath {
			allowed = simulateTokenBucket(offered)
		}
		r.record(path[1:], "allowed", float64(allowed), "")
		r.record(path[1:], "admitted", float64(len(admitted)), "")
		r.atMost(path[1:]+": admitted, off the limit by", 100*math.Abs(float64(len(admitted)-allowed))/float64(allowed), 0.1, "%")
	}
	return nil
}

// measureWithoutRedis kills Redis during the load, and checks each complete period after that.
func measureWithoutRedis(ctx context.Context, r *report, addrs []netip.AddrPort, windows int, store *redisproc.Server) error {
	killed := make(chan time.Time)
	time.AfterFunc(limitPeriod/2, func() {
		store.Stop()
		killed <- time.Now()
	})
	results, err := sendLoadToReplicas(ctx, addrs, time.Duration(windows+1)*limitPeriod)
	killedAt := <-killed
	if err != nil {
		return err
	}
	for _, path := range listLimitedPaths() {
		_, admitted := getArrivalTimes(results, path)
		counts := make([]int, windows)
		for _, at := range admitted {
			if i := int(at.Sub(killedAt) / limitPeriod); at.After(killedAt) && i < windows {
				counts[i]++
			}
		}
		r.record(path[1:]+", Redis dead", "minimum per window", float64(slices.Min(counts)), "")
		r.record(path[1:]+", Redis dead", "maximum per window", float64(slices.Max(counts)), "")
		r.atMost(path[1:]+": maximum per window with Redis dead, of the limit", float64(slices.Max(counts))/sharedLimit, 1.1, "x")
	}
	return nil
}

// sendLoadToReplicas loads every route of every replica at once.
func sendLoadToReplicas(ctx context.Context, addrs []netip.AddrPort, length time.Duration) ([]load.Result, error) {
	var requests []load.Request
	paths := listLimitedPaths()
	for i, request := range scheduleAtInterval("", requestInterval/time.Duration(len(paths)), 0, length) {
		request.Path = paths[i%len(paths)]
		requests = append(requests, request)
	}
	each := make([][]load.Result, len(addrs))
	group, ctx := errgroup.WithContext(ctx)
	for i, addr := range addrs {
		group.Go(func() (err error) {
			each[i], err = load.Run(ctx, load.Plan{Addr: addr, Requests: requests, Deadline: 5 * time.Second, CaptureHeader: arrivalHeader})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	results := slices.Concat(each...)
	if slices.ContainsFunc(results, func(r load.Result) bool { return r.CapturedHeader == "" }) {
		return nil, errors.New("a request got no response, so the admitted count is unknown")
	}
	return results, nil
}

// getArrivalTimes returns when the requests for path reached their replicas.
func getArrivalTimes(results []load.Result, path string) (offered, admitted []time.Time) {
	for _, r := range results {
		if nanos, err := strconv.ParseInt(r.CapturedHeader, 10, 64); err == nil && r.Path == path {
			offered = append(offered, time.Unix(0, nanos))
			if r.Served() {
				admitted = append(admitted, time.Unix(0, nanos))
			}
		}
	}
	return offered, admitted
}

// simulateTokenBucket returns how many of the arrivals a single token bucket would admit.
func simulateTokenBucket(offered []time.Time) (allowed int) {
	bucket := rate.NewLimiter(rate.Limit(sharedLimit/limitPeriod.Seconds()), sharedBurst)
	for _, at := range slices.SortedFunc(slices.Values(offered), time.Time.Compare) {
		if bucket.AllowN(at, 1) {
			allowed++
		}
	}
	return allowed
}
