package conformance

import (
	"strings"
	"time"

	"github.com/seawall-go/seawall/verdict"
)

var streams = []behaviour{
	{"a healthy stream is admitted once, outlives the timeout and is not slow", networked, func(f *fixture) {
		f.start(`timeout: 1500ms, limits: {quota: 1/m}, breaker: {slow_after: 1s}`)
		x := f.doCall(call{kind: stream, backend: backend{messageCount: 5}}).assertAttempts(1).assertDuration(5 * time.Second)
		x.assert(x.err == nil && strings.Join(x.received, "") == "01234", "each message once")
		f.assertBreakerCounts(1, 0)
		assertEqual(f, "slow calls", f.getBreakerSnapshot().Slow, 0)
		f.doCall(call{kind: stream, backend: backend{messageCount: 1}}).assertRejected(verdict.CauseLimit)
	}},
	{"a stream is never retried, and no message is repeated", clients, func(f *fixture) {
		f.start(`timeout: 1500ms, retry: {}`)
		x := f.doCall(call{kind: stream, backend: backend{messageCount: 3, status: 503}}).assertAttempts(1)
		assertEqual(f, "messages", strings.Join(x.received, ""), "012")
	}},
	{"a stream is never stored", networked, func(f *fixture) {
		f.start(`read_only: true, last_good: {}`)
		f.doCall(call{kind: stream, backend: backend{messageCount: 2}})
		f.doCall(call{kind: stream, backend: failure}).assertNotCached()
	}},
	{"a stream holds its policy's fixed permit until it ends", networked, func(f *fixture) {
		f.start(`concurrency: {max: 1}, timeout: 1s`)
		x := f.startCall(call{kind: stream, backend: backend{messageCount: 1 << 30}})
		f.advanceTime(5 * time.Second)
		f.doCall(call{}).assertRejected(verdict.CauseOverload)
		x.cancelAndWait()
		f.doCall(call{}).assertSuccess("fresh")
	}},
	{"a stream holds no adaptive permit and no global permit", networked, func(f *fixture) {
		f.extraSections = `edge: {concurrency: {max: 1}}`
		f.start(`concurrency: {adaptive: true, max: 1}`)
		f.startCall(call{kind: stream, backend: backend{messageCount: 1 << 30}})
		f.assertPermits(0, 0)
		f.doCall(call{}).assertSuccess("fresh")
	}},
	{"a cancelled stream is neutral", networked, func(f *fixture) {
		f.start(countingBreaker)
		f.doCall(call{kind: stream, backend: backend{messageCount: 1 << 30}, timeout: 5500 * ms})
		f.startCall(call{kind: stream, backend: backend{messageCount: 1 << 30}}).cancelAndWait()
		f.assertBreakerCounts(0, 0)
	}},
	{"a stream's outcome is its final status", overGRPC, func(f *fixture) {
		f.start(countingBreaker + `, read_only: true, default: {body: '"default"'}`)
		f.doCall(call{kind: stream, backend: backend{messageCount: 2, status: 503}}).assertBackendError(503)
		f.assertBreakerCounts(1, 1)
	}},
}
