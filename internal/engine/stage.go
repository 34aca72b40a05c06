package engine

import (
	"errors"
	"math/bits"
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/concurrency"
	"github.com/seawall-go/seawall/internal/override"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// stages lists every stage, in the order in which an attempt passes them.
var stages = [...]stage{
	limitStage{},
	methodOverrideStage{},
	featureStage{},
	cacheKeyStage{}, // may wait for the request's body, so it precedes the permits
	// The policy's permit comes first, so that calls which queue for one slow
	// route hold nothing that other routes need.
	concurrencyStage{isEdge: false},
	concurrencyStage{isEdge: true},
	breakerStage{},
}

// stage admits or rejects an attempt before it is sent. Its methods run with no lock held.
type stage interface {
	// isConfigured reports whether attempts on route pass this stage. It runs when rules are compiled.
	isConfigured(route *policy.Route) bool
	// acquire admits a, or returns a rejection. If it takes a resource, it returns
	// the events at the first of which the resource is released.
	acquire(a *attempt) (releaseOn event, rejected *rejection)
	// release runs exactly once for each acquire that returned an event.
	release(a *attempt, m measurement)
}

// event is a set of points in the life of an attempt.
type event uint8

const (
	eventOutcome      event = 1 << iota // the outcome is known, although the response may still be read
	eventStream                         // the response has become a stream
	eventFirstMessage                   // a stream has shown that its target is healthy
	eventEnd                            // the attempt uses no more capacity; releases every stage
)

// holdsNothing provides release for a stage that takes no resource.
type holdsNothing struct{}

func (holdsNothing) release(*attempt, measurement) {}

func selectStages(route *policy.Route) (set policy.StageSet) {
	for i, s := range stages {
		if s.isConfigured(route) {
			set |= 1 << i
		}
	}
	return set
}

// firstIndex returns the index of the first stage in set, which is not empty.
func firstIndex(set policy.StageSet) int { return bits.TrailingZeros16(uint16(set)) }

// acquireStages passes a through its route's stages. It returns nil if all admit it.
func (a *attempt) acquireStages() *verdict.Refusal {
	for remaining := a.route.Stages; remaining != 0; remaining &= remaining - 1 {
		i := firstIndex(remaining)
		releaseOn, rejected := stages[i].acquire(a)
		if releaseOn != 0 {
			a.heldStages, a.releaseOn[i] = a.heldStages|1<<i, releaseOn|eventEnd
		}
		if rejected != nil && a.reject(rejected) {
			return &rejected.Refusal
		}
	}
	return nil
}

// rejection is a stage's decision to reject an attempt.
type rejection struct {
	verdict.Refusal
	at      clock.Time     // zero means the attempt's latest reading of the clock
	owner   *policy.Policy // whose rule fired: the call's policy, or the edge
	subject string         // the name of the limit, feature or breaker
}

// defaultRetryAfter is the delay of a temporary rejection whose stage cannot give one.
const defaultRetryAfter = time.Second

// reject reports r, and returns false if the attempt continues because the call is a dry run.
func (a *attempt) reject(r *rejection) bool {
	c := a.call
	if r.RetryAfter <= 0 && (r.Cause == verdict.CauseLimit || r.Cause == verdict.CauseOverload || r.Cause == verdict.CauseBreakerOpen) {
		r.RetryAfter = defaultRetryAfter
	}
	isDryRun := c.isDryRun && r.owner == c.policy
	a.reportRejection(r, isDryRun)
	if isDryRun {
		a.reportDryRunFallback(r.Cause)
	}
	return !isDryRun
}

// reportRejection emits the event of r, and sets the fields that come from its policy.
func (a *attempt) reportRejection(r *rejection, isDryRun bool) {
	c := a.call
	_ = c.setPolicyFields(&r.Refusal, r.owner) // returns its argument
	c.engine.Observer.Emit(c.ctx, r.owner.Counters, max(r.at, a.now), &observe.Event{
		Kind: observe.Block, Policy: r.owner.Name, Cause: r.Cause, DryRun: isDryRun, Subject: r.subject, Delay: r.RetryAfter, Err: r.Err,
	})
}

func (c *call) setPolicyFields(refusal *verdict.Refusal, owner *policy.Policy) *verdict.Refusal {
	refusal.Policy = owner.Name
	if refusal.Cause != verdict.CauseDenied {
		refusal.Message = c.policy.Message
	}
	return refusal
}

// newRefusal returns a rejection by the call's own policy, and emits no event.
func (c *call) newRefusal(cause verdict.Cause, err error) *verdict.Refusal {
	return c.setPolicyFields(&verdict.Refusal{Cause: cause, Err: err}, c.policy)
}

var errCallInFallback = errors.New("a fallback function may not make guarded calls")

// checkAccess rejects denied clients, and calls from a fallback function. It runs once for each call.
func (a *attempt) checkAccess() *verdict.Refusal {
	var r *rejection
	switch c := a.call; {
	case c.route.Edge != nil && c.policy.Config.Deny.Contains(c.address):
		r = &rejection{Cause: verdict.CauseDenied, owner: c.route.Edge}
	case c.isInFallback() && c.policy.IsDeclared:
		r = &rejection{Cause: verdict.CauseOverload, Err: errCallInFallback, owner: c.policy}
	}
	if r != nil && a.reject(r) {
		return &r.Refusal
	}
	return nil
}

// featureStage rejects the calls of a policy whose feature flag is not on.
type featureStage struct{ holdsNothing }

func (featureStage) isConfigured(route *policy.Route) bool { return route.Policy.FeatureFlag != nil }

func (featureStage) acquire(a *attempt) (event, *rejection) {
	p, cause := a.policy, verdict.CauseFeatureOff
	switch p.FeatureFlag.State() {
	case fallback.On:
		return 0, nil
	case fallback.Degraded:
		cause = verdict.CauseFeatureDegraded
	}
	return 0, &rejection{Cause: cause, owner: p, subject: p.Feature}
}

// concurrencyStage takes a concurrency permit of the policy, or of the edge.
type concurrencyStage struct{ isEdge bool }

// findOwner returns the policy whose permit the stage takes, or nil, and the route's baseline there.
func (s concurrencyStage) findOwner(route *policy.Route) (*policy.Policy, *concurrency.Baseline) {
	switch {
	case s.isEdge:
		return route.Edge, &route.State.EdgeBaseline
	case route.Policy == route.Edge:
		return nil, nil
	}
	return route.Policy, &route.State.Baseline
}

func (s concurrencyStage) isConfigured(route *policy.Route) bool {
	owner, _ := s.findOwner(route)
	return owner != nil && owner.Permits != nil
}

func (s concurrencyStage) acquire(a *attempt) (event, *rejection) {
	c := a.call
	owner, _ := s.findOwner(c.route)
	priority, mayWait := c.policy.Priority, !c.isDryRun || s.isEdge
	if c.isDryRun && priority == rules.Low {
		priority = rules.Normal // otherwise a dry run would make the edge reject more of the policy's calls
	}
	isAcquired, hasWaited := owner.Permits.Acquire(c.ctx, priority, mayWait, a.now)
	if hasWaited {
		a.now = c.engine.Clock.Now()
	}
	switch {
	case !isAcquired:
		return 0, &rejection{Cause: verdict.CauseOverload, RetryAfter: owner.Permits.RetryAfter(), Err: c.ctx.Err(), owner: owner}
	case s.isEdge || owner.Permits.IsAdaptive(): // a long stream must not look like queued work
		return eventStream, nil
	}
	return eventEnd, nil
}

func (s concurrencyStage) release(a *attempt, m measurement) {
	owner, class := s.findOwner(a.route)
	owner.Permits.Release(class, m.duration, m.outcome, m.endedAt)
}

// forcedRetryAfter is the delay of a breaker that an operator holds open, since the hold may end at any time.
const forcedRetryAfter = 5 * time.Second

// breakerStage checks the circuit breaker of the attempt's target, and reports the outcome to it.
type breakerStage struct{}

func (breakerStage) isConfigured(route *policy.Route) bool {
	p := route.Policy
	return p.ForcedBreaker == override.BreakerOpen || p.ForcedBreaker == "" && p.Breaker != nil
}

func (breakerStage) acquire(a *attempt) (event, *rejection) {
	c, target, retryAfter := a.call, a.getTarget(), forcedRetryAfter
	if c.isPreflight { // does not indicate health, and a browser needs it to read a fallback
		return 0, nil
	}
	if c.policy.ForcedBreaker == "" {
		var clientID uint64 // lets an inbound breaker distinguish one client's failures from those of all clients
		if c.isInbound() {
			clientID = c.client.ID()
		}
		var isAllowed bool
		a.breakerPermit, retryAfter, isAllowed = target.Breaker.Allow(c.ctx, clientID, a.now)
		switch {
		case isAllowed && a.breakerPermit.IsProbe():
			return eventOutcome | eventFirstMessage, nil
		case isAllowed:
			return eventOutcome, nil
		}
	}
	return 0, &rejection{Cause: verdict.CauseBreakerOpen, RetryAfter: retryAfter, owner: c.policy, subject: target.Name}
}

func (breakerStage) release(a *attempt, m measurement) {
	a.target.Breaker.Report(a.ctx, a.breakerPermit, m.outcome, m.duration, m.endedAt)
}
