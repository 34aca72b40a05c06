package conformance

import (
	"slices"
	"time"

	"github.com/seawall-go/seawall/verdict"
)

// rejectionCase describes how to trigger a rejection with one cause.
type rejectionCase struct {
	cause     verdict.Cause
	appliesTo adapters
	policy    string
	// trigger runs after one successful call, and returns a call that is rejected with cause.
	trigger func(f *fixture, policy string) call
	// retryDelay is the minimum retry delay of the rejection.
	retryDelay time.Duration
}

var rejectionCases = []rejectionCase{
	{verdict.CauseDenied, servers, ``, reloadWith(`edge: {deny: 192.0.2.1}`), 0},
	{verdict.CauseFeatureOff, all, `feature: f,`, reloadWith(`features: {f: {enabled: false}}`), 0},
	{verdict.CauseFeatureDegraded, all, `feature: f,`, reloadWith(`features: {f: {degraded: true}}`), 0},
	{verdict.CauseLimit, all, `limits: {quota: 1/m},`, func(*fixture, string) call { return call{} }, time.Minute},
	{verdict.CauseTimeout, all, `timeout: 1s,`, func(*fixture, string) call { return call{backend: hang} }, 0},
	{verdict.CauseOverload, all, `concurrency: {max: 1},`, func(f *fixture, _ string) call {
		f.startCall(call{item: "2", backend: hang})
		return call{}
	}, ms},
	{verdict.CauseBreakerOpen, all, `breaker: {consecutive: 1, open_for: 30s},`, func(f *fixture, _ string) call {
		f.doCall(call{backend: failure})
		return call{}
	}, 30 * time.Second},
}

func reloadWith(extraSections string) func(*fixture, string) call {
	return func(f *fixture, policy string) call {
		f.extraSections = extraSections
		f.apply(policy)
		return call{}
	}
}

func (c rejectionCase) triggerRejection(f *fixture, policy string) *exchange {
	f.Helper()
	f.extraSections = `features: {f: {}}`
	f.start(c.policy + policy)
	f.doCall(call{}).assertSuccess("fresh")
	return f.doCall(c.trigger(f, c.policy+policy))
}

const allFallbacks = `last_good: {}, presets: {$TARGET: {body: '"preset"'}}, default: {body: '"default"'}`

func (c rejectionCase) rows() []behaviour {
	return []behaviour{
		{c.cause.String() + " has its status, message and delay", c.appliesTo, func(f *fixture) {
			x := c.triggerRejection(f, `message: Try later.`).assertRejected(c.cause)
			x.assert(x.text == "Try later." || c.cause == verdict.CauseDenied, "the policy's message")
			x.assert(x.retryDelay >= c.retryDelay && (x.retryDelay == 0) == (c.retryDelay == 0), "a delay of %v", c.retryDelay)
		}},
		{c.cause.String() + " runs only the fallback steps that apply to it", c.appliesTo, func(f *fixture) {
			switch x := c.triggerRejection(f, allFallbacks); {
			case c.cause == verdict.CauseDenied, c.cause == verdict.CauseLimit && f.is(servers):
				x.assertRejected(c.cause)
			case c.cause == verdict.CauseFeatureOff:
				x.assertDegraded("default; cause=feature-off", "default")
			default:
				x.assertDegraded("last-good; cause="+c.cause.String(), "fresh")
			}
		}},
	}
}

var causes = func() (rows []behaviour) {
	for _, c := range rejectionCases {
		rows = append(rows, c.rows()...)
	}
	return slices.Concat(rows, []behaviour{
		{"an inbound limit runs fallbacks with degrade_on_limit", servers, func(f *fixture) {
			f.start(`limits: {quota: 1/m}, degrade_on_limit: true, last_good: {}`)
			f.doCall(call{})
			f.doCall(call{}).assertDegraded("last-good; cause=limit", "fresh").assertAttempts(0)
			f.doCall(call{item: "2"}).assertRejected(verdict.CauseLimit)
		}},
		{"a 429 from the backend runs fallbacks", networked, func(f *fixture) {
			f.start(`last_good: {}`)
			f.doCall(call{})
			f.doCall(call{backend: backend{status: 429}}).assertCached("fresh")
			f.doCall(call{item: "2", backend: backend{status: 429}}).assertBackendError(429)
		}},
	})
}()
