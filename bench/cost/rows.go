package main

import (
	"fmt"
	"time"

	"github.com/seawall-go/seawall/rules"
)

const kib = 1 << 10

// targetRows are the rows that have targets of their own.
func targetRows() (rows []row) {
	for _, algorithm := range []string{"quota", "rate"} {
		add := func(name string, build func(*fixture, workload) []implementation, target float64, allocs int, w workload) {
			w.algorithm = algorithm
			rows = append(rows, row{name: name + " (" + algorithm + ")", workload: w, build: build, target: target, allocs: allocs})
		}
		add("handler: per-IP limit, breaker", buildHandlers, 2, 2, workload{by: "ip"})
		add("handler: rejected", buildHandlers, 2, -1, workload{by: "ip", state: rejected})
		add("handler: 2 KiB shared cache entry", buildHandlers, 3, -1, workload{by: "ip", cacheMode: shared, body: 2 * kib})
		add("handler: 2 KiB cache entry per caller, 10 headers", buildHandlers, 2, -1, workload{by: "ip", cacheMode: perCaller, body: 2 * kib, headers: 10})
		add("handler: 64 KiB shared cache entry", buildHandlers, 3, -1, workload{by: "ip", cacheMode: shared, body: 64 * kib})
		add("transport: limit, breaker, 2 KiB cache entry", buildTransports, 2, -1, workload{cacheMode: shared, body: 2 * kib})
		add("transport: the same with timeout and retry", buildTransports, 2, -1, workload{cacheMode: shared, body: 2 * kib, timeout: true, retry: true})
		add("gRPC server: limit, breaker", buildGRPCServers, 2, 0, workload{})
		add("gRPC client: limit, breaker", buildGRPCClients, 2, 1, workload{})
		add("Do: limit, breaker", buildFunctions, 2, -1, workload{})
		add("Do: the same with timeout and retry", buildFunctions, 2, -1, workload{timeout: true, retry: true})
	}
	for _, r := range []struct {
		name          string
		callers, keys int
		target        float64
	}{{"64 callers, one key", 64, 1, 5}, {"64 callers, 10,000 keys", 64, 10_000, 2}, {"one caller", 1, 1, 0}} {
		w := workload{by: "ip", useRedis: true, cores: 2, callers: r.callers, clients: r.keys}
		rows = append(rows, row{name: "Redis: " + r.name, workload: w, build: buildRedisHandlers, target: r.target, allocs: -1})
	}
	for _, r := range []row{ // each with the algorithm of its peer
		{name: "Gin: per-IP limit, breaker", workload: workload{algorithm: "quota"}, build: buildGinRouters},
		{name: "Gin: rejected", workload: workload{algorithm: "quota", state: rejected}, build: buildGinRouters},
		{name: "Echo: per-IP limit, breaker", workload: workload{algorithm: "rate"}, build: buildEchoRouters},
		{name: "Echo: rejected", workload: workload{algorithm: "rate", state: rejected}, build: buildEchoRouters},
	} {
		r.workload.by, r.target, r.allocs = "ip", 2, -1
		rows = append(rows, r)
	}
	shop := workload{algorithm: "rate", by: "path:id", timeout: true, cacheMode: shared, body: 2 * kib, sdk: true, policies: 7}
	return append(rows,
		row{name: "handler: a full shop policy, SDK on", workload: shop, build: buildHandlers, target: 2, allocs: -1},
		row{name: "handler: per-IP limit, breaker, admin page open", workload: workload{by: "ip", admin: true}, build: buildHandlers, target: 2, allocs: 2},
		row{name: "handler: matching among 100 patterns", workload: workload{by: "ip", policies: 100}, build: buildMatchingHandlers, within: 150 * time.Nanosecond, allocs: -1},
	)
}

// wideRows vary one parameter at a time, for each entry point. The mixed rows vary several.
func wideRows() (rows []row) {
	add := func(build func(*fixture, workload) []implementation, w workload, name string, args ...any) {
		rows = append(rows, row{name: fmt.Sprintf(name, args...), workload: w, build: build, target: 2, allocs: -1})
	}
	for _, via := range listEntryPoints() {
		base := workload{by: via.by}
		vary := func(name string, change func(*workload)) {
			w := base
			change(&w)
			add(via.build, w, "%s: %s", via.name, name)
		}
		vary("allowed", func(*workload) {})
		vary("rejected", func(w *workload) { w.state = rejected })
		vary("failing", func(w *workload) { w.state = failing })
		vary("degraded, 2 KiB", func(w *workload) { w.state, w.cacheMode, w.body = degraded, shared, 2*kib })
		vary("timeout", func(w *workload) { w.timeout = true })
		vary("bulkhead", func(w *workload) { w.bulkhead = true })
		vary("SDK on", func(w *workload) { w.sdk = true })
		vary("SDK on, rejected", func(w *workload) { w.sdk, w.state = true, rejected })
		vary("two cores", func(w *workload) { w.cores = 2 })
		vary("two cores, 2 KiB cache entry", func(w *workload) { w.cores, w.cacheMode, w.body = 2, shared, 2*kib })
		for _, size := range []int{100, 2 * kib, 64 * kib, 1023 * kib} { // the last is just under max_body
			vary(fmt.Sprintf("%d B cache entry", size), func(w *workload) { w.cacheMode, w.body, w.clients = shared, size, 64 })
			vary(fmt.Sprintf("%d B cache entry, changing", size), func(w *workload) { w.cacheMode, w.body, w.clients, w.changing = shared, size, 64, true })
		}
		vary("2 KiB cache entries of 10,000 URLs", func(w *workload) { w.cacheMode, w.body, w.clients, w.urls = shared, 2*kib, 10_000, 10_000 })
		if via.name == "Do" { // has neither headers nor patterns
			continue
		}
		for _, headers := range []int{3, 10, 40} {
			vary(fmt.Sprintf("shared cache entry, %d headers", headers), func(w *workload) { w.cacheMode, w.body, w.headers = shared, 2*kib, headers })
			vary(fmt.Sprintf("cache entry per caller, %d headers", headers), func(w *workload) { w.cacheMode, w.body, w.headers = perCaller, 2*kib, headers })
		}
		for _, policies := range []int{1, 1000} {
			vary(fmt.Sprintf("matched among %d policies", policies), func(w *workload) { w.policies = policies })
		}
	}
	for _, keys := range []int{1, 100_000} {
		for _, algorithm := range []string{"quota", "rate", "sliding"} {
			add(buildHandlers, workload{algorithm: algorithm, by: "ip", clients: keys}, "keys: %s by ip, %d", algorithm, keys)
		}
		for _, by := range []rules.Key{"header:X-User", "query:user", "cookie:user", "path:id", "key:user", "host"} {
			add(buildHandlers, workload{by: by, clients: keys}, "keys: quota by %s, %d", by, keys)
		}
		add(buildTransports, workload{by: "header:X-User", clients: keys}, "keys: transport, quota by header:X-User, %d", keys)
		add(buildGRPCClients, workload{by: "header:X-User", clients: keys}, "keys: gRPC client, quota by header:X-User, %d", keys)
		add(buildFunctions, workload{by: "key", urls: keys}, "keys: Do, quota by key, %d", keys)
		add(alone(buildGRPCServers), workload{by: "field:value", urls: keys}, "keys: quota by a gRPC field, %d", keys)
		add(alone(buildHandlers), workload{by: "header:X-User", clients: keys, adjustLimit: func(l *rules.Limit) { l.By = append(l.By, "ip") }},
			"keys: quota by header and ip, %d", keys)
		add(alone(buildHandlers), workload{algorithm: "rate", by: "ip", clients: keys, adjustLimit: func(l *rules.Limit) { l.Warmup = period }},
			"keys: rate with warmup by ip, %d", keys)
		add(alone(buildHandlers), workload{algorithm: "rate", by: "ip", clients: keys, adjustLimit: func(l *rules.Limit) {
			l.Rate.Per, l.Burst, l.Wait = time.Second, 1, time.Second // fast enough that no call need wait
		}}, "keys: leaky bucket by ip, %d", keys)
	}
	for _, via := range listEntryPoints() {
		add(via.build, workload{algorithm: "rate", by: via.by, draining: true}, "%s: a bucket that is not full", via.name)
	}
	add(buildHandlers, workload{by: "route", policies: 1}, "keys: quota by route")
	add(buildGRPCServerStreams, workload{}, "gRPC server stream: allowed")
	add(buildGRPCServerStreams, workload{state: rejected}, "gRPC server stream: rejected")
	add(buildGRPCClientStreams, workload{}, "gRPC client stream: allowed")
	add(buildGRPCClientStreams, workload{state: rejected}, "gRPC client stream: rejected")
	add(buildHandlers, newMixedWorkload(workload{by: "ip", cacheMode: perCaller}), "handler: mixed")
	add(buildTransports, newMixedWorkload(workload{cacheMode: perCaller}), "transport: mixed")
	add(buildGRPCServers, newMixedWorkload(workload{by: "ip", cacheMode: perCaller}), "gRPC server: mixed")
	add(buildGRPCClients, newMixedWorkload(workload{cacheMode: perCaller}), "gRPC client: mixed")
	add(buildFunctions, newMixedWorkload(workload{cacheMode: shared}), "Do: mixed")
	return rows
}

// alone returns only the Seawall implementation, for a workload that no peer supports.
func alone(build func(*fixture, workload) []implementation) func(*fixture, workload) []implementation {
	return func(s *fixture, w workload) []implementation { return build(s, w)[:1] }
}

type entryPoint struct {
	name  string
	build func(*fixture, workload) []implementation
	by    rules.Key
}

func listEntryPoints() []entryPoint {
	return []entryPoint{
		{"handler", buildHandlers, "ip"}, {"transport", buildTransports, ""},
		{"gRPC server", buildGRPCServers, ""}, {"gRPC client", buildGRPCClients, ""}, {"Do", buildFunctions, ""},
	}
}
