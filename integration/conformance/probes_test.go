package conformance

import (
	"time"

	"github.com/seawall-go/seawall/verdict"
)

// startHalfOpen starts a policy whose breaker is half-open and closes after one successful probe.
func (f *fixture) startHalfOpen(breaker, policy string) {
	f.Helper()
	f.start(`breaker: {consecutive: 1, probes: 1, open_for: 1s, ` + breaker + `}, ` + policy)
	f.doCall(call{backend: failure})
	f.advanceTime(2 * time.Second)
	f.assertBreakerState("half-open")
}

func (f *fixture) assertRecoveryAfter(d time.Duration) {
	f.Helper()
	f.advanceTime(d)
	f.doCall(call{}) // the breaker may detect an expired probe only on the next call
	f.advanceTime(2 * time.Second)
	f.doCall(call{}).assertSuccess("fresh")
	f.assertBreakerState("closed")
}

// assertOpenPeriods fails one call for each element of seconds, and checks the open period that follows.
func (f *fixture) assertOpenPeriods(seconds ...int) {
	f.Helper()
	for _, s := range seconds {
		f.doCall(call{backend: failure}).assertBackendError(503)
		open, minimum := f.getBreakerSnapshot().NextProbe, time.Duration(s)*time.Second
		assertBetween(f, "open period", open, minimum, minimum*6/5)
		f.advanceTime(open + ms)
	}
}

var probes = []behaviour{
	{"concurrent probes are limited to the value of probes", all, func(f *fixture) {
		f.startHalfOpen(``, ``)
		probe := f.startCall(call{backend: backend{latency: time.Second}})
		f.doCall(call{}).assertRejected(verdict.CauseBreakerOpen)
		probe.wait().assertSuccess("fresh")
		f.assertBreakerState("closed")
	}},
	{"the open period doubles up to 15s while probes fail", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 1}`)
		f.assertOpenPeriods(1, 2, 4, 8, 15, 15)
	}},
	{"open_for alone gives a constant open period", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 1, open_for: 5s}`)
		f.assertOpenPeriods(5, 5, 5)
	}},
	{"a retry after the open breaker's retry delay is admitted", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 1, open_for: 5s}`)
		f.doCall(call{backend: failure})
		f.advanceTime(f.doCall(call{}).assertRejected(verdict.CauseBreakerOpen).retryDelay)
		f.doCall(call{}).assertSuccess("fresh")
	}},
	{"cancelled probes neither close nor open it", all, func(f *fixture) {
		f.startHalfOpen(``, ``)
		for range 100 {
			f.startCall(call{backend: hang}).cancelAndWait().assertAttempts(1)
		}
		f.assertBreakerState("half-open")
		f.assertRecoveryAfter(0)
	}},
	{"a probe that hangs expires after 10s", all, func(f *fixture) {
		f.startHalfOpen(``, ``)
		f.startCall(call{backend: hang})
		f.assertRecoveryAfter(10*time.Second + ms)
	}},
	{"a probe that ignores its context expires at the timeout", all, func(f *fixture) {
		f.startHalfOpen(``, `timeout: 1s`)
		f.startCall(call{backend: backend{latency: time.Minute, ignoresContext: true}})
		f.assertRecoveryAfter(time.Second + ms)
		f.advanceTime(time.Minute)
		f.assertBreakerState("closed")
	}},
	{"a probe that panics is a failure", all, func(f *fixture) {
		f.startHalfOpen(``, ``)
		f.doCall(call{backend: backend{panics: true}}).assertPanic()
		f.assertBreakerState("open")
		f.assertRecoveryAfter(0)
	}},
	{"a slow probe is a failure", all, func(f *fixture) {
		f.startHalfOpen(`slow_after: 1s`, ``)
		f.doCall(call{backend: backend{latency: 2 * time.Second}}).assertSuccess("fresh")
		f.assertBreakerState("open")
	}},
	{"a probe that streams indefinitely is a success", networked, func(f *fixture) {
		f.startHalfOpen(``, ``)
		f.startCall(call{kind: stream, backend: backend{messageCount: 1 << 30}})
		f.advanceTime(time.Second)
		f.assertBreakerState("closed")
	}},
	{"a call that started before the trip is not a probe", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 1, probes: 1, open_for: 1s}`)
		early := f.startCall(call{backend: backend{latency: 3 * time.Second}})
		f.doCall(call{backend: failure})
		early.wait().assertSuccess("fresh")
		f.assertBreakerState("half-open")
	}},
}
