package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/rules"
)

// workload describes the calls that every implementation of a row makes.
type workload struct {
	algorithm   string    // quota (the default), rate or sliding
	by          rules.Key // what the limit counts by; empty is unkeyed
	draining    bool      // the bucket refills more slowly than calls come
	state       state
	cacheMode   cacheMode
	body        int  // bytes
	changing    bool // each response differs from the previous one
	headers     int  // in the request
	clients     int
	urls        int
	mix         *mix
	timeout     bool
	retry       bool
	bulkhead    bool
	sdk         bool               // the OpenTelemetry SDK is on
	policies    int                // matched by pattern; zero names the policy with Only
	admin       bool               // the admin page is polled
	adjustLimit func(*rules.Limit) // sets limit options that no peer supports
	useRedis    bool
	cores       int
	callers     int
}

type state uint8

const (
	allowed  state = iota
	rejected       // by the limit
	failing        // two calls in five fail, which leaves the breaker closed
	degraded       // the breaker is open, and the last good response is served
)

type cacheMode uint8

const (
	noCache cacheMode = iota
	shared
	perCaller
)

func (w workload) withDefaults() workload {
	w.algorithm = cmp.Or(w.algorithm, "quota")
	w.body, w.clients, w.urls = cmp.Or(w.body, 2), cmp.Or(w.clients, 1024), cmp.Or(w.urls, 16)
	w.callers = cmp.Or(w.callers, max(w.cores, 1))
	return w
}

const (
	period         = time.Hour
	callTimeout    = 10 * time.Second
	maxConcurrency = 1000
)

// getLimitCount returns how many calls the limit admits in a period.
func (w workload) getLimitCount() int {
	switch {
	case w.state == rejected:
		return 1
	case w.algorithm == "sliding":
		return 1_000_000
	}
	return 1_000_000_000
}

func (w workload) fails(i int) bool { return w.state == failing && i%5 < 2 }

// backend is the dependency that every implementation guards. It responds from memory.
type backend struct {
	workload
	down      bool
	responses [][]byte
}

func newBackend(w workload) *backend {
	b := &backend{workload: w, responses: [][]byte{bytes.Repeat([]byte("0123456789abcdef"), w.body/16+1)[:w.body]}}
	// The response count is prime, so that a URL never gets the same response twice in a row.
	for n := uint16(1); w.changing && n < 7; n++ {
		response := bytes.Clone(b.responses[0])
		binary.BigEndian.PutUint16(response[len(response)/2:], n)
		b.responses = append(b.responses, response)
	}
	return b
}

func (b *backend) respond(i int) (body []byte, ok bool) {
	return selectResponse(b.mix, b.responses, i), !b.down && !b.fails(i)
}

// selectResponse returns the response to call i. With a mix, it is a slice from the middle, where the
// responses differ.
func selectResponse[T string | []byte](m *mix, responses []T, i int) T {
	if m == nil {
		return responses[i%len(responses)]
	}
	call := m.call(i)
	whole := responses[call.version%len(responses)]
	return whole[(len(whole)-call.size)/2:][:call.size]
}

// size returns the length of the response to call i.
func (b *backend) size(i int) int {
	if b.mix == nil {
		return b.body
	}
	return b.mix.call(i).size
}

// prepare sets up a degraded row: it caches every response, then starts an outage.
func (b *backend) prepare(call func(int) bool) {
	if b.state != degraded {
		return
	}
	for i := range b.clients {
		call(i)
	}
	b.down = true
	for i := range 2 * b.clients {
		call(i)
	}
}

// policy returns the rules for the work.
func (w workload) policy() rules.Policy {
	rate := rules.Rate{Count: int64(w.getLimitCount()), Per: period}
	limit := rules.Limit{Quota: rate, Sliding: w.algorithm == "sliding", Fleet: w.useRedis}
	if w.algorithm == "rate" {
		limit = rules.Limit{Rate: rate, Fleet: w.useRedis}
	}
	if w.draining {
		limit.Rate.Count, limit.Burst = 1, rate.Count
	}
	if limit.Sliding && w.state != rejected {
		limit.Quota.Per = 100 * time.Millisecond
	}
	if w.by != "" {
		limit.By = []rules.Key{w.by}
	}
	if w.adjustLimit != nil {
		w.adjustLimit(&limit)
	}
	p := rules.Policy{Limits: []rules.Limit{limit}, Breaker: &rules.Breaker{}}
	if w.state == degraded {
		p.Breaker.OpenFor = period
	}
	if w.cacheMode != noCache {
		p.LastGood = &rules.LastGood{Shared: w.cacheMode == shared}
	}
	if w.timeout {
		p.Timeout = callTimeout
	}
	if w.retry {
		p.Retry = &rules.Retry{}
	}
	if w.bulkhead {
		p.Concurrency = &rules.Concurrency{Max: maxConcurrency}
	}
	return p
}

// policyName is the policy under test.
const policyName = "product"

// guard returns a guard with p under test. withPattern gives p the first of
// patterns, and each of the rest to another policy.
func (s *fixture) guard(w workload, p rules.Policy, patterns []string, withPattern func(rules.Policy, string) rules.Policy, opts ...seawall.Option) *seawall.Guard {
	set := rules.Set{Policies: map[string]rules.Policy{policyName: p}, Fleet: rules.Fleet{Timeout: time.Second}}
	set.Fleet.OnError = rules.OnErrorRefuse // a call that Redis did not count then ends in an unexpected state
	for i, pattern := range patterns {
		if i == 0 {
			set.Policies[policyName] = withPattern(p, pattern)
		} else {
			set.Policies[fmt.Sprint("other", i)] = withPattern(rules.Policy{Breaker: &rules.Breaker{}}, pattern)
		}
	}
	opts = append(opts, seawall.WithLogger(slog.New(slog.DiscardHandler)))
	if w.sdk {
		sdk := s.sdk()
		opts = append(opts, seawall.WithTracerProvider(sdk.traces), seawall.WithMeterProvider(sdk.metrics))
	}
	g := must(seawall.New(set, opts...))
	s.cleanup(func() { _ = g.Close() })
	return g
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// patterns returns one for each policy. The first is the one that the calls match.
func (w workload) patterns(first string, shapes ...string) []string {
	list := []string{first}
	for i := 1; i < w.policies; i++ {
		list = append(list, fmt.Sprintf(shapes[i%len(shapes)], i))
	}
	return list[:w.policies]
}

func (w workload) httpPatterns() []string {
	return w.patterns("GET /products/{id}", "GET /api/v%d/items/{id}", "POST /products/{id}/action%d", "/static%d/", "GET /users/{id}/list%d")
}

func (w workload) grpcPatterns() []string {
	return w.patterns(method, "/shop.Stock/Get%d", "/shop.Service%d/List", "/shop.Service%d/")
}
