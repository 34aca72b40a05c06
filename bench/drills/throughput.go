package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/go-chi/httprate"

	"github.com/seawall-go/seawall/httpmw"
)

const (
	throughputName = "throughput"
	barePath       = "/without"
	guardedPath    = "/guarded"
	peerPath       = "/by-peer"
	fieldsPath     = "/headers"

	throughputRules = `
policies:
  product:
    inbound: [/guarded]
    limits: [{quota: 100_000_000/m, by: ip}]
    breaker: {}
`
)

func newThroughputTest() loadTest {
	return loadTest{
		name:        throughputName,
		description: "a handler that only writes 2 KiB, bare and behind a per-IP limit and a breaker",
		run:         runThroughput,
		server:      newServerProcess(throughputHandler),
	}
}

// throughputHandler serves all implementations, so that they share a heap and a processor.
func throughputHandler(_ context.Context, rules string) (http.Handler, error) {
	guard, err := newGuard(rules)
	if err != nil {
		return nil, err
	}
	page := product("")
	bare := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeProduct(w, page) })
	mux := http.NewServeMux()
	mux.Handle(barePath, bare)
	mux.Handle(guardedPath, httpmw.Middleware(guard)(bare))
	mux.Handle(peerPath, httprate.LimitBy(100_000_000, time.Minute, byAddress)(bare))
	// This route measures the cost of sending the RateLimit fields without computing them.
	policy, state := []string{`"product";q=100000000;w=60`}, []string{`"product";r=99999999;t=60;a=99999999;w=60`}
	mux.HandleFunc(fieldsPath, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Ratelimit-Policy"], w.Header()["Ratelimit"] = policy, state
		bare(w, r)
	})
	return mux, nil
}

func byAddress(r *http.Request) (string, error) {
	host, _, err := net.SplitHostPort(r.RemoteAddr)
	return httprate.CanonicalizeIP(host), err
}

func runThroughput(ctx context.Context, o options, r *report) error {
	const rounds, connections = 201, 16
	server, addr, err := startServer(ctx, throughputName, throughputRules, "GOMAXPROCS=1")
	if err != nil {
		return err
	}
	defer server.Stop()
	rates, order := map[string][]float64{}, []string{barePath, guardedPath, peerPath, fieldsPath}
	percentOfBare, random := map[string][]float64{}, rand.New(rand.NewPCG(o.seed, 0))
	for round := range rounds {
		random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		for _, path := range order {
			served, err := saturate(ctx, addr, connections, o.scaled(75*time.Millisecond), path)
			if err != nil {
				return err
			}
			rates[path] = append(rates[path], served[path])
		}
		if rates[barePath][round] == 0 {
			return fmt.Errorf("the bare handler served nothing in round %d", round)
		}
		for _, path := range order {
			percentOfBare[path] = append(percentOfBare[path], 100*rates[path][round]/rates[barePath][round])
		}
	}
	r.record("median round", "bare", quartile(rates[barePath], 2), "/s")
	r.record("median round", "guarded", quartile(rates[guardedPath], 2), "/s")
	r.record("middle half of rounds", "from", quartile(percentOfBare[guardedPath], 1), "%")
	r.record("middle half of rounds", "to", quartile(percentOfBare[guardedPath], 3), "%")
	r.record("httprate with no breaker", "of bare", quartile(percentOfBare[peerPath], 2), "%")
	r.record("two constant RateLimit fields alone", "of bare", quartile(percentOfBare[fieldsPath], 2), "%")
	r.atLeast("guarded throughput, of bare", quartile(percentOfBare[guardedPath], 2), 95, "%")
	return nil
}

func quartile(values []float64, n int) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)-1)*n/4]
}
