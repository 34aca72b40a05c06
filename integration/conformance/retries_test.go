package conformance

import (
	"context"
	"errors"
	"time"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

var thenSuccess = []backend{{}}

var retries = []behaviour{
	{"a failed read is retried until it succeeds", outbound, func(f *fixture) {
		f.start(`retry: {}, concurrency: {max: 1}, ` + countingBreaker)
		f.doCall(call{backend: failure, laterAttempts: []backend{failure, {}}}).assertSuccess("fresh").assertAttempts(3)
		f.assertBreakerCounts(3, 2)
	}},
	{"after three attempts the caller receives the last response", outbound, func(f *fixture) {
		f.start(`retry: {}`)
		f.doCall(call{backend: failure, laterAttempts: []backend{failure, {status: 500}}}).assertBackendError(500).assertAttempts(3)
	}},
	{"backoff doubles up to max_backoff", outbound, func(f *fixture) {
		f.start(`retry: {attempts: 5, backoff: 1s, max_backoff: 4s}`)
		at := f.doCall(call{backend: failure}).assertAttempts(5).getAttemptTimes()
		for i, expected := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 4 * time.Second} {
			assertBetween(f, "backoff", at[i+1]-at[i], expected*4/5, min(expected*6/5, 4*time.Second))
		}
	}},
	{"a 404 is not retried", outbound, func(f *fixture) {
		f.start(`retry: {}`)
		f.doCall(call{backend: backend{status: 404}}).assertBackendError(404).assertAttempts(1)
	}},
	{"a write that fails or times out is not retried", outbound, func(f *fixture) {
		f.hasWrites = true
		f.start(`retry: {}, timeout: 1s`)
		f.doCall(call{kind: write, backend: failure}).assertBackendError(503).assertAttempts(1)
		f.doCall(call{kind: write, backend: hang}).assertRejected(verdict.CauseTimeout).assertAttempts(1)
	}},
	{"an idempotent write is retried", outbound, func(f *fixture) {
		f.hasWrites = true
		f.start(`retry: {}`)
		f.doCall(call{kind: idempotentWrite, backend: failure, laterAttempts: thenSuccess}).assertSuccess("fresh").assertAttempts(2)
	}},
	{"a write with an idempotency key is retried", transport, func(f *fixture) {
		f.start(`retry: {}`)
		f.doCall(call{kind: write, header: header{"Idempotency-Key": "k"}, backend: failure, laterAttempts: thenSuccess}).assertSuccess("fresh")
	}},
	{"each attempt has its own timeout", outbound, func(f *fixture) {
		f.start(`retry: {}, timeout: 1s`)
		f.doCall(call{backend: hang, laterAttempts: []backend{{latency: 900 * ms}}}).assertSuccess("fresh").assertAttempts(2)
		f.doCall(call{backend: failure, laterAttempts: []backend{hang}}).assertRejected(verdict.CauseTimeout).assertAttempts(3)
		f.doCall(call{backend: hang, laterAttempts: []backend{failure}}).assertBackendError(503).assertAttempts(3)
	}},
	{"an open breaker ends the call without a backoff", outbound, func(f *fixture) {
		f.start(`retry: {backoff: 1s}, breaker: {consecutive: 1, open_for: 1m}`)
		f.doCall(call{backend: failure}).assertBackendError(503).assertAttempts(1).assertDuration(0)
		f.doCall(call{}).assertRejected(verdict.CauseBreakerOpen).assertDuration(0)
	}},
	{"each attempt consumes quota, and a rejection is not retried", outbound, func(f *fixture) {
		f.start(`retry: {attempts: 5}, limits: {quota: 2/m}`)
		f.doCall(call{backend: failure}).assertAttempts(2)
		f.doCall(call{}).assertRejected(verdict.CauseLimit).assertAttempts(0).assertDuration(0)
	}},
	{"the permit is released during backoff", outbound, func(f *fixture) {
		f.start(`retry: {backoff: 1s}, concurrency: {max: 1}`)
		waiting := f.startCall(call{backend: failure, laterAttempts: thenSuccess})
		f.doCall(call{}).assertSuccess("fresh")
		waiting.wait().assertSuccess("fresh")
	}},
	{"fallbacks run once, after the last attempt", outbound, func(f *fixture) {
		f.start(`retry: {}, last_good: {}`)
		f.doCall(call{backend: failure, laterAttempts: []backend{respondWith("second try")}}).assertSuccess("second try")
		f.doCall(call{backend: failure}).assertCached("second try").assertAttempts(3)
		assertEqual(f, "degrades", len(f.getEvents(observe.Degrade)), 1)
	}},
	{"the backend's retry delay replaces the backoff", clients, func(f *fixture) {
		f.start(`retry: {max_backoff: 5s}`)
		for _, status := range []int{503, 429} {
			f.doCall(call{backend: backend{status: status, retryAfter: 3 * time.Second}, laterAttempts: thenSuccess}).assertSuccess("fresh").assertDuration(3 * time.Second)
		}
	}},
	{"a retry delay beyond max_backoff or the deadline returns the response immediately", clients, func(f *fixture) {
		f.start(`retry: {max_backoff: 5s}`)
		f.doCall(call{backend: backend{status: 503, retryAfter: 6 * time.Second}}).assertBackendError(503).assertAttempts(1).assertDuration(0)
		f.doCall(call{backend: backend{status: 503, retryAfter: 3 * time.Second}, timeout: 2 * time.Second}).assertBackendError(503).assertDuration(0)
	}},
	{"a 429 without a retry delay is not retried", clients, func(f *fixture) {
		f.start(`retry: {}`)
		f.doCall(call{backend: backend{status: 429}}).assertBackendError(429).assertAttempts(1)
	}},
	{"a backoff that would exceed the deadline is not started", outbound, func(f *fixture) {
		f.start(`retry: {backoff: 1s}`)
		f.doCall(call{backend: failure, timeout: 500 * ms}).assertBackendError(503).assertDuration(0)
	}},
	{"cancellation ends the backoff", outbound, func(f *fixture) {
		f.start(`retry: {backoff: 1s}`)
		x := f.startCall(call{backend: failure}).cancelAndWait().assertAttempts(1).assertDuration(0)
		x.assert(errors.Is(x.err, context.Canceled) || x.code == 499, "a cancellation error")
	}},
	{"the budget limits retries to 10% of calls plus a reserve of ten", outbound, func(f *fixture) {
		f.start(`retry: {backoff: 1ms}`)
		assertBetween(f, "attempts for 100 calls", f.countAdmitted(100, call{backend: failure}), 118, 120)
		f.advanceTime(12 * time.Second)
		f.doCall(call{backend: failure}).assertAttempts(3)
	}},
	{"Classify determines what is retried", outbound, func(f *fixture) {
		f.classify = func(status int) verdict.Outcome { return map[int]verdict.Outcome{409: verdict.Failure}[status] }
		f.start(`retry: {}`)
		f.doCall(call{backend: backend{status: 409}, laterAttempts: []backend{failure}}).assertBackendError(503).assertAttempts(2)
	}},
	{"a server never runs its handler twice", servers, func(f *fixture) {
		f.start(`outbound: other.test/, retry: {}`)
		f.doCall(call{backend: failure}).assertBackendError(503).assertAttempts(1)
	}},
}
