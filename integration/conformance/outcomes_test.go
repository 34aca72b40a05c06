package conformance

import (
	"time"

	"github.com/seawall-go/seawall/verdict"
)

// countingBreaker counts outcomes. No test makes enough calls to open it.
const countingBreaker = `breaker: {window: 1000, min_calls: 1000}`

var outcomes = []behaviour{
	{"a successful response is unmodified", all, func(f *fixture) {
		f.start(`limits: {rate: 9/s}, concurrency: {max: 1}, breaker: {}, timeout: 1s, last_good: {}, default: {body: '"default"'}`)
		f.doCall(call{backend: backend{latency: 20 * ms}}).assertSuccess("fresh").assertAttempts(1).assertDuration(20 * ms)
		f.assertBreakerCounts(1, 0)
	}},
	{"server errors are failures and reach the caller unmodified", all, func(f *fixture) {
		f.start(countingBreaker)
		for i, status := range []int{500, 502, 503, 504, 507} {
			f.doCall(call{backend: backend{status: status}}).assertBackendError(status)
			f.assertBreakerCounts(i+1, i+1)
		}
	}},
	{"client errors and 501 are successes", networked, func(f *fixture) {
		f.start(countingBreaker + `, default: {body: '"default"'}`)
		for i, status := range []int{400, 401, 403, 404, 409, 412, 416, 501} {
			f.doCall(call{backend: backend{status: status}}).assertBackendError(status)
			f.assertBreakerCounts(i+1, 0)
		}
	}},
	{"a 404 never opens a breaker", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 2}`)
		f.repeatCall(30, call{backend: backend{status: 404}})
		f.assertBreakerCounts(30, 0)
	}},
	{"a 429 is neutral", networked, func(f *fixture) {
		f.start(`breaker: {consecutive: 1}`)
		f.doCall(call{backend: backend{status: 429}}).assertBackendError(429)
		f.assertBreakerCounts(0, 0)
	}},
	{"rejections by the Guard never open a breaker", all, func(f *fixture) {
		f.start(`limits: {quota: 20/m}, concurrency: {max: 1}, breaker: {consecutive: 1}`)
		permitHolder := f.startCall(call{backend: backend{latency: time.Second}})
		assertEqual(f, "admitted", f.countAdmitted(40, call{}), 0)
		permitHolder.wait().assertSuccess("fresh")
		f.assertBreakerCounts(1, 0)
	}},
	{"a panic is a failure, propagates and runs no fallback", all, func(f *fixture) {
		f.start(countingBreaker + `, concurrency: {max: 1}, timeout: 1s, last_good: {}, default: {body: '"default"'}`)
		f.doCall(call{})
		f.doCall(call{backend: backend{panics: true}}).assertPanic()
		f.assertBreakerCounts(2, 1)
	}},
	{"the policy's timeout is a failure", all, func(f *fixture) {
		f.start(countingBreaker + `, timeout: 1s`)
		f.doCall(call{backend: hang}).assertRejected(verdict.CauseTimeout).assertDuration(time.Second)
		f.assertBreakerCounts(1, 1)
	}},
	{"a success after the timeout is counted once, as a failure", all, func(f *fixture) {
		f.start(countingBreaker + `, timeout: 1s`)
		f.doCall(call{backend: backend{latency: 2 * time.Second, ignoresContext: true}})
		f.advanceTime(2 * time.Second)
		f.assertBreakerCounts(1, 1)
	}},
	{"a cancelled call is not counted, regardless of the backend's status", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 1}, timeout: 1m, concurrency: {max: 1}`)
		for range 100 {
			x := f.startCall(call{backend: hang})
			f.advanceTime(100 * ms)
			x.cancelAndWait().assertAttempts(1)
		}
		f.assertBreakerCounts(0, 0)
	}},
	{"deadlines shorter than a healthy backend's latency are not counted", all, func(f *fixture) {
		f.start(`breaker: {}`)
		shortLatency := backend{latency: 20 * ms}
		f.repeatCall(50, call{backend: shortLatency, timeout: 5 * ms})
		f.assertBreakerCounts(0, 0)
		f.repeatCall(5, call{backend: shortLatency})
		f.repeatCall(50, call{backend: shortLatency, timeout: 5 * ms})
		f.assertBreakerCounts(5, 0)
	}},
	{"a hung backend opens the breaker through its callers' deadlines", all, func(f *fixture) {
		f.start(`breaker: {}`)
		f.repeatCall(10, call{backend: backend{latency: 20 * ms}})
		f.repeatCall(10, call{backend: hang, timeout: 500 * ms})
		f.assertBreakerState("open")
	}},
	{"without a latency baseline, an expired deadline of at least 1s is a failure", all, func(f *fixture) {
		f.start(countingBreaker)
		f.doCall(call{backend: hang, timeout: 900 * ms})
		f.assertBreakerCounts(0, 0)
		f.doCall(call{backend: hang, timeout: 1100 * ms})
		f.assertBreakerCounts(1, 1)
	}},
	{"a deadline below a slow backend's baseline latency is not counted", all, func(f *fixture) {
		f.start(countingBreaker)
		f.repeatCall(3, call{backend: backend{latency: 3 * time.Second}})
		f.doCall(call{backend: backend{latency: 3 * time.Second}, timeout: 2 * time.Second})
		f.assertBreakerCounts(3, 0)
	}},
	{"a failure that a fallback replaces is counted", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 3}, default: {body: '"default"'}`)
		for range 3 {
			f.doCall(call{backend: failure}).assertDegraded("default; cause=failure", "default")
		}
		f.assertBreakerState("open")
		assertEqual(f, "failed", f.getPolicySnapshot().Traffic.Failed, 3)
	}},
	{"Classify replaces the default classification", all, func(f *fixture) {
		f.classify = func(status int) verdict.Outcome {
			return map[int]verdict.Outcome{409: verdict.Failure, 500: verdict.Success, 503: verdict.Neutral}[status]
		}
		f.start(countingBreaker + `, default: {body: '"default"'}`)
		f.doCall(call{backend: backend{status: 500}}).assertBackendError(500)
		f.assertBreakerCounts(1, 0)
		f.doCall(call{backend: backend{status: 503}}).assertBackendError(503)
		f.assertBreakerCounts(1, 0)
		f.doCall(call{backend: backend{status: 409}}).assertDegraded("default; cause=failure", "default")
		f.assertBreakerCounts(2, 1)
	}},
	{"a cancelled call is neutral regardless of Classify", all, func(f *fixture) {
		f.classify = func(int) verdict.Outcome { return verdict.Failure }
		f.start(countingBreaker)
		f.startCall(call{backend: hang}).cancelAndWait()
		f.assertBreakerCounts(0, 0)
	}},
}
