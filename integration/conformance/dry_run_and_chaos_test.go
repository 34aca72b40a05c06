package conformance

import (
	"errors"
	"strconv"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func (f *fixture) assertDryRunEvent(kind observe.Kind, cause verdict.Cause) {
	f.Helper()
	var found bool
	for _, e := range f.getEvents(kind) {
		found = found || e.Cause == cause
		if !e.DryRun {
			f.Errorf("%v is not marked as a dry run", e)
		}
	}
	if !found {
		f.Errorf("no %v for %v among %v", kind, cause, f.getEvents(kind))
	}
}

// findRejectedPlans sends two calls for each of 40 keys, and returns the keys that had a rejection.
func (f *fixture) findRejectedPlans() (rejected map[int]bool) {
	rejected = make(map[int]bool)
	for i := range 40 {
		if f.countAdmitted(2, call{plan: strconv.Itoa(i)}) < 2 {
			rejected[i] = true
		}
	}
	return rejected
}

// dryRunAndChaos covers the keys enforce and chaos.
var dryRunAndChaos = []behaviour{
	{"a dry run rejects nothing and reports each rejection", all, func(f *fixture) {
		f.extraSections = `features: {f: {enabled: false}}`
		f.start(`enforce: 0%, feature: f, limits: {quota: 1/m}, concurrency: {max: 1, queue: 1}, breaker: {consecutive: 1}`)
		f.doCall(call{backend: failure}).assertBackendError(503)
		f.startCall(call{backend: hang}).assertAttempts(1)
		f.doCall(call{}).assertSuccess("fresh").assertDuration(0)
		for _, cause := range []verdict.Cause{verdict.CauseLimit, verdict.CauseFeatureOff, verdict.CauseOverload, verdict.CauseBreakerOpen} {
			f.assertDryRunEvent(observe.Block, cause)
		}
		f.assertDryRunEvent(observe.Trip, verdict.CauseFailure)
	}},
	{"a dry run does not enforce the timeout", all, func(f *fixture) {
		f.start(`enforce: 0%, timeout: 1s`)
		f.doCall(call{backend: backend{latency: 2 * time.Second}}).assertSuccess("fresh")
		f.assertDryRunEvent(observe.Block, verdict.CauseTimeout)
	}},
	{"a dry run serves no fallback", all, func(f *fixture) {
		f.start(`enforce: 0%, ` + allFallbacks)
		f.doCall(call{})
		f.doCall(call{backend: failure}).assertBackendError(503)
		f.assertDryRunEvent(observe.Degrade, verdict.CauseFailure)
	}},
	{"a dry run does not retry", outbound, func(f *fixture) {
		f.start(`enforce: 0%, retry: {}`)
		f.doCall(call{backend: failure}).assertBackendError(503).assertAttempts(1).assertDuration(0)
		f.assertDryRunEvent(observe.Retry, verdict.CauseFailure)
	}},
	{"a dry-run limit does not queue calls, while another limit is enforced", all, func(f *fixture) {
		f.start(`limits: [{rate: 1/s, burst: 1, wait: 1500ms, enforce: 0%}, {quota: 4/m}]`)
		for range 4 {
			f.doCall(call{}).assertSuccess("fresh").assertDuration(0)
		}
		f.assertDryRunEvent(observe.Block, verdict.CauseLimit)
		f.doCall(call{}).assertRejected(verdict.CauseLimit)
	}},
	{"global rules are enforced when the policy is a dry run", servers, func(f *fixture) {
		f.extraSections = `edge: {limits: {quota: 1/m}}`
		f.start(`enforce: 0%`)
		assertEqual(f, "admitted", f.countAdmitted(3, call{}), 1)
	}},
	{"enforce selects a fraction of keys, and raising it only adds keys", all, func(f *fixture) {
		f.start(`limits: {quota: 1/m, by: "key:plan", enforce: 30%}`)
		few := f.findRejectedPlans()
		assertBetween(f, "keys enforced at 30%", len(few), 5, 20)
		f.advanceTime(2 * time.Minute)
		f.apply(`limits: {quota: 1/m, by: "key:plan", enforce: 70%}`)
		more := f.findRejectedPlans()
		assertBetween(f, "keys enforced at 70%", len(more), 21, 35)
		for key := range few {
			assertEqual(f, "still enforced", more[key], true)
		}
	}},
	{"chaos has no effect without WithChaos", all, func(f *fixture) {
		f.start(`chaos: {errors: 100%, latency: 1s}`)
		f.doCall(call{}).assertSuccess("fresh").assertDuration(0)
	}},
	{"injected errors skip the backend and count as failures", all, func(f *fixture) {
		f.start(`chaos: {errors: 100%}, `+countingBreaker, seawall.WithChaos())
		x := f.doCall(call{}).assertAttempts(0)
		x.assert(x.code == 503 || errors.Is(x.err, seawall.ErrChaos), "a failure")
		f.assertBreakerCounts(1, 1)
		f.apply(`chaos: {errors: 100%}, default: {body: '"default"'}`)
		f.doCall(call{}).assertDegraded("default; cause=failure", "default")
	}},
	{"injected latency counts towards the timeout", all, func(f *fixture) {
		f.start(`chaos: {latency: 300ms}, timeout: 1s`, seawall.WithChaos())
		f.doCall(call{}).assertSuccess("fresh").assertDuration(300 * ms)
		f.apply(`chaos: {latency: 5s}, timeout: 1s`)
		f.doCall(call{}).assertRejected(verdict.CauseTimeout).assertDuration(time.Second).assertAttempts(0)
	}},
	{"injected errors are retried", outbound, func(f *fixture) {
		f.start(`chaos: {errors: 100%}, retry: {}, `+countingBreaker, seawall.WithChaos())
		f.doCall(call{})
		f.assertBreakerCounts(3, 3)
	}},
	{"chaos has no effect in a dry run", all, func(f *fixture) {
		f.start(`enforce: 0%, chaos: {errors: 100%}`, seawall.WithChaos())
		f.doCall(call{}).assertSuccess("fresh")
	}},
}
