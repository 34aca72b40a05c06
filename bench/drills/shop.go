package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/bench/internal/load"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
)

// A load test controls the shop's dependency through requests in its load plan, so faults and
// traffic use one clock.
const (
	controlPath = "/control/"
	callsPath   = controlPath + "calls"
	shopPolicy  = "product"
)

// shopConfig describes a shop that gets each product from a dependency.
type shopConfig struct {
	// Rules guard its handler and its client. Empty means no Seawall at all.
	Rules string
	// ResetBreaker closes the breaker at the start of each fault.
	ResetBreaker bool
}

type shop struct {
	shopConfig
	dependency *dependency
	transport  http.RoundTripper
	guard      *seawall.Guard
}

func shopHandler(_ context.Context, c shopConfig) (http.Handler, error) {
	d, err := startDependency()
	if err != nil {
		return nil, err
	}
	s := &shop{shopConfig: c, dependency: d, transport: &http.Transport{MaxIdleConnsPerHost: 1024}}
	var products http.Handler = http.HandlerFunc(s.product)
	if c.Rules != "" {
		if s.guard, err = newGuard(c.Rules); err != nil {
			return nil, err
		}
		products, s.transport = httpmw.Middleware(s.guard)(products), httpmw.Transport(s.guard, s.transport)
	}
	mux := http.NewServeMux()
	mux.Handle("/products/", products)
	mux.HandleFunc(controlPath+"{health}", s.control)
	mux.HandleFunc(callsPath, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, d.calls.Load()) })
	return mux, nil
}

// product forwards the dependency's response. It returns 502 if the call failed, and 503 if the
// guard rejected it.
func (s *shop) product(w http.ResponseWriter, r *http.Request) {
	out := r.Clone(r.Context())
	out.URL.Scheme, out.URL.Host, out.Host, out.RequestURI = "http", s.dependency.addr, "", ""
	resp, err := s.transport.RoundTrip(out)
	if _, rejected := errors.AsType[*seawall.Refusal](err); rejected {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer resp.Body.Close()
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	page := make([]byte, productSize)
	_, _ = io.CopyBuffer(struct{ io.Writer }{w}, resp.Body, page) // the client detects truncation from Content-Length
}

func (s *shop) control(w http.ResponseWriter, r *http.Request) {
	h := health(r.PathValue("health"))
	err := s.dependency.setHealth(h)
	if err == nil && s.ResetBreaker && h != healthy {
		err = s.guard.Override(rules.Override{Kind: rules.OverrideBreaker, Name: shopPolicy, Value: "reset"})
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// newSetHealthRequest returns the request that sets the dependency's health to h.
func newSetHealthRequest(at time.Duration, h health) load.Request {
	return load.Request{At: at, Path: controlPath + string(h)}
}

// sendShopLoad sends a plan's requests, and returns the results of all but the
// controls, which must succeed.
func sendShopLoad(ctx context.Context, plan load.Plan) ([]load.Result, error) {
	slices.SortStableFunc(plan.Requests, func(a, b load.Request) int { return cmp.Compare(a.At, b.At) })
	results, err := load.Run(ctx, plan)
	if err != nil {
		return nil, err
	}
	isControl := func(r load.Result) bool { return strings.HasPrefix(r.Path, controlPath) }
	for _, r := range load.Filter(results, isControl) {
		if !r.Served() {
			return nil, fmt.Errorf("%s got status %d: %s", r.Path, r.Status, r.Body)
		}
	}
	return slices.DeleteFunc(results, isControl), nil
}

// getDependencyCallCount returns how many requests have reached the shop's dependency.
func getDependencyCallCount(ctx context.Context, addr netip.AddrPort) (calls int, err error) {
	results, err := load.Run(ctx, load.Plan{Addr: addr, Requests: []load.Request{{Path: callsPath}}, Deadline: time.Minute, CaptureBodyBytes: 20})
	if err == nil {
		_, err = fmt.Sscan(results[0].Body, &calls)
	}
	return calls, err
}

// scheduleAtInterval returns requests for path at a fixed interval.
func scheduleAtInterval(path string, interval, from, to time.Duration) (requests []load.Request) {
	for at := from; at < to; at += interval {
		requests = append(requests, load.Request{At: at, Path: path})
	}
	return requests
}
