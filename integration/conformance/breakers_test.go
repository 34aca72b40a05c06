package conformance

import (
	"fmt"
	"time"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// alternateOutcomes sends pairs of calls, one with the script bad and one that succeeds, interval apart.
func (f *fixture) alternateOutcomes(pairs int, bad backend, interval time.Duration) {
	for range pairs {
		f.doCall(call{backend: bad})
		f.doCall(call{})
		f.advanceTime(interval)
	}
}

var breakers = []behaviour{
	{"by default it opens when half of 20 calls fail", all, func(f *fixture) {
		f.start(`breaker: {}`)
		f.repeatCall(10, call{})
		f.repeatCall(9, call{backend: failure})
		f.assertBreakerState("closed")
		f.doCall(call{backend: failure}).assertBackendError(503)
		f.doCall(call{}).assertRejected(verdict.CauseBreakerOpen)
	}},
	{"five failures in ten calls open it for 30s, and three probes close it", all, func(f *fixture) {
		f.start(`breaker: {window: 10, errors: 50%, open_for: 30s, probes: 3}`)
		f.repeatCall(4, call{backend: failure})
		f.repeatCall(10, call{})
		f.repeatCall(4, call{backend: failure})
		f.assertBreakerState("closed")
		f.doCall(call{backend: failure})
		f.advanceTime(30*time.Second - ms)
		f.doCall(call{}).assertRejected(verdict.CauseBreakerOpen)
		f.advanceTime(6*time.Second + 2*ms)
		for range 3 {
			f.assertBreakerState("half-open")
			f.doCall(call{}).assertSuccess("fresh")
		}
		f.assertBreakerState("closed")
		f.doCall(call{backend: failure})
		f.assertBreakerState("closed")
	}},
	{"it opens when half of the calls exceed slow_after", all, func(f *fixture) {
		f.start(`breaker: {window: 10, slow_after: 1s, slow: 50%}`)
		f.repeatCall(10, call{backend: backend{latency: 999 * ms}})
		f.repeatCall(4, call{backend: backend{latency: 1001 * ms}})
		f.assertBreakerState("closed")
		f.doCall(call{backend: backend{latency: 1001 * ms}}).assertSuccess("fresh")
		f.assertBreakerState("open")
	}},
	{"slow calls and consecutive failures do not open it by default", all, func(f *fixture) {
		f.start(`breaker: {}`)
		f.repeatCall(30, call{backend: backend{latency: 20 * time.Second}})
		f.repeatCall(15, call{backend: failure})
		f.assertBreakerState("closed")
	}},
	{"five consecutive failures open it, even over an hour", all, func(f *fixture) {
		f.start(`breaker: {window: 10s, consecutive: 5}`)
		f.repeatCall(4, call{backend: failure})
		f.doCall(call{})
		for range 5 {
			f.advanceTime(12 * time.Minute)
			f.assertBreakerState("closed")
			f.doCall(call{backend: failure})
		}
		f.assertBreakerState("open")
	}},
	{"failures that last longer than the window open it", all, func(f *fixture) {
		f.start(`breaker: {window: 10s, min_calls: 5}, timeout: 15s`)
		for range 5 {
			f.startCall(call{backend: hang})
		}
		f.advanceTime(15 * time.Second)
		f.assertBreakerState("open")
	}},
	{"failures expire from a time window", all, func(f *fixture) {
		f.start(`breaker: {window: 10s, min_calls: 5}`)
		f.repeatCall(4, call{backend: failure})
		f.advanceTime(12 * time.Second)
		f.repeatCall(4, call{backend: failure})
		f.assertBreakerState("closed")
	}},
	{"a 50% error rate opens it when sustained for 5s, but not for 4s", all, func(f *fixture) {
		f.start(`breaker: {window: 4, errors: 50%, sustained: 5s, open_for: 1m}`)
		f.alternateOutcomes(2, failure, 0)
		f.alternateOutcomes(9, failure, 500*ms)
		f.assertBreakerState("closed")
		f.repeatCall(4, call{})
		f.advanceTime(time.Second)
		f.alternateOutcomes(2, failure, 0)
		f.alternateOutcomes(10, failure, 500*ms)
		f.assertBreakerState("closed")
		f.alternateOutcomes(1, failure, 0)
		f.assertBreakerState("open")
	}},
	{"failures of one client do not open it for other clients", servers, func(f *fixture) {
		f.start(`breaker: {window: 10, consecutive: 5}`)
		for range 10 {
			f.doCall(call{addr: "192.0.2.1"}).assertSuccess("fresh")
			f.repeatCall(10, call{addr: "198.51.100.66", backend: failure})
		}
		f.assertBreakerState("closed")
	}},
	{"failures of many clients open it", servers, func(f *fixture) {
		f.start(`breaker: {window: 10}`)
		for _, script := range []backend{{}, failure} {
			for i := range 10 {
				f.doCall(call{addr: fmt.Sprint("192.0.2.", i%5), backend: script})
			}
		}
		f.assertBreakerState("open")
	}},
	{"a reload does not close it, and applies changed fields", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 1, open_for: 10s}`)
		f.doCall(call{backend: failure})
		f.apply(`breaker: {consecutive: 1, open_for: 10s}`)
		f.apply(`breaker: {consecutive: 2, open_for: 10s, probes: 1}`)
		f.doCall(call{}).assertRejected(verdict.CauseBreakerOpen)
		f.advanceTime(13 * time.Second)
		f.doCall(call{})
		f.doCall(call{backend: failure})
		f.assertBreakerState("closed")
	}},
	{"overrides force it open, force it closed and reset it", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 1, open_for: 1h}`)
		setOverride := func(value string, until time.Time) {
			assertEqual(f, "error", f.guard.Override(rules.Override{Kind: rules.OverrideBreaker, Name: policyName, Value: value, Until: until}), nil)
		}
		setOverride("open", time.Now().Add(time.Minute))
		f.doCall(call{}).assertRejected(verdict.CauseBreakerOpen)
		f.advanceTime(time.Minute + ms)
		f.doCall(call{backend: failure}).assertBackendError(503)
		setOverride("closed", time.Time{})
		assertEqual(f, "admitted", f.countAdmitted(3, call{backend: failure}), 3)
		setOverride("reset", time.Time{})
		f.doCall(call{}).assertSuccess("fresh")
	}},
	{"a slow subscriber that takes snapshots blocks no call and receives events in order", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 1, probes: 1}`)
		kinds := make(chan observe.Kind, 10)
		f.guard.Subscribe(func(e observe.Event) {
			f.guard.Snapshot()
			time.Sleep(time.Minute)
			kinds <- e.Kind
		})
		f.doCall(call{backend: failure}).assertDuration(0)
		f.doCall(call{}).assertDuration(0)
		f.advanceTime(2 * time.Second)
		f.doCall(call{}).assertSuccess("fresh").assertDuration(0)
		for _, expected := range []observe.Kind{observe.Trip, observe.Block, observe.Recover} {
			assertEqual(f, "event", <-kinds, expected)
		}
	}},
}
