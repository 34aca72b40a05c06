package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"

	"github.com/seawall-go/seawall/httpmw"
)

const (
	// perClientLimit is each client's limit per hour.
	perClientLimit = 5
	keyRules       = `policies: {api: {inbound: [/], limits: [{%s: %d/h, by: ip}]}}`
)

func newKeysTest() loadTest {
	return loadTest{
		name:        "keys",
		description: "10 million clients pass the middleware once each, in process, while others are limited",
		run:         runKeys,
	}
}

func runKeys(ctx context.Context, o options, r *report) error {
	for _, limit := range []struct{ name, rule string }{
		{"window", "quota"}, {"sliding", "sliding: true, quota"}, {"rate", "rate"},
	} {
		if err := measureManyKeys(ctx, o, r, limit.name, fmt.Sprintf(keyRules, limit.rule, perClientLimit)); err != nil {
			return err
		}
	}
	return nil
}

func measureManyKeys(ctx context.Context, o options, r *report, name, rules string) error {
	before := measureHeap()
	guard, err := newGuard(rules)
	if err != nil {
		return err
	}
	defer guard.Close()
	d := newEntryPoint(httpmw.Middleware(guard))

	// Both clients exhaust their limit and are rejected once. activeClient then continues to send
	// requests, and idleClient sends none until the end.
	const activeClient, idleClient, firstNewClient = 0, 1, 2
	for range perClientLimit + 1 {
		d.isAdmitted(activeClient)
		d.isAdmitted(idleClient)
	}
	var wronglyAdmitted, wronglyRejected int
	for i := range o.scaledCount(10_000_000) {
		if !d.isAdmitted(firstNewClient + i) {
			wronglyRejected++
		}
		if i%100_000 == 0 {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			wronglyAdmitted += d.countAdmitted(activeClient)
		}
	}
	wronglyAdmitted += d.countAdmitted(activeClient, idleClient)

	grown, store := float64(measureHeap()-before), guard.Snapshot().Store
	r.record(name, "keys stored", float64(store.Keys)/1000, "k")
	r.record(name, "heap", grown/(1<<20), "MiB")
	r.atMost(name+": heap for each stored key", grown/float64(max(store.Keys, 1)), 200, "B")
	r.atMost(name+": limited clients admitted", float64(wronglyAdmitted), 0, "")
	r.atMost(name+": new clients rejected", float64(wronglyRejected), 0, "")
	return nil
}

// entryPoint sends requests through a middleware sequentially, without a socket.
type entryPoint struct {
	handler http.Handler
	request *http.Request
	header  http.Header
	reached bool
}

func newEntryPoint(middleware func(http.Handler) http.Handler) *entryPoint {
	d := &entryPoint{request: httptest.NewRequest(http.MethodGet, "/", nil), header: http.Header{}}
	d.handler = middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { d.reached = true }))
	return d
}

// isAdmitted reports whether a request from the client with this index reaches the handler.
func (d *entryPoint) isAdmitted(client int) bool {
	addr := netip.AddrFrom4([4]byte{byte(10 + client>>24), byte(client >> 16), byte(client >> 8), byte(client)})
	d.request.RemoteAddr, d.reached = netip.AddrPortFrom(addr, 1024).String(), false
	clear(d.header)
	d.handler.ServeHTTP(d, d.request)
	return d.reached
}

func (d *entryPoint) countAdmitted(clients ...int) (n int) {
	for _, client := range clients {
		if d.isAdmitted(client) {
			n++
		}
	}
	return n
}

func (d *entryPoint) Header() http.Header         { return d.header }
func (d *entryPoint) Write(p []byte) (int, error) { return len(p), nil }
func (d *entryPoint) WriteHeader(int)             {}

func measureHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties what the first left in pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
