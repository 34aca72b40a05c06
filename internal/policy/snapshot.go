package policy

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/internal/feature"
	"github.com/seawall-go/seawall/internal/override"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/observe"
)

// Snapshot returns the current state, without the traffic and events that the observer adds.
func (r *Registry) Snapshot() observe.Snapshot {
	c := r.Config()
	if c == nil { // metrics are being collected while NewRegistry runs
		return observe.Snapshot{}
	}
	s := observe.Snapshot{
		Time: time.Now(), Overrides: slices.Clone(c.overrides), Features: r.features.Snapshot(),
		Misconfigurations: c.Diagnosis.listFindings(),
		Rules:             observe.Rules{Digest: c.digest, Applied: c.appliedAt, Error: formatError(r.reloadError.Load())},
	}
	for _, selector := range c.tiers {
		s.Tiers = append(s.Tiers, selector.Snapshot())
	}
	if c.unmatched[Inbound].Edge != nil {
		s.Policies = append(s.Policies, c.edge.snapshot())
	}
	for _, name := range slices.Sorted(maps.Keys(c.Policies)) {
		s.Policies = append(s.Policies, c.Policies[name].snapshot())
	}
	stats := r.Cache.Stats()
	s.Store = observe.Store{
		Copies: stats.Copies, Bytes: stats.Bytes, MaxBytes: stats.MaxBytes, Hits: stats.Hits, Misses: stats.Misses,
		Keys: r.limitKeys.Len(), MaxKeys: c.Rules.Store.MaxKeys,
	}
	if r.Connection != nil {
		s.Fleet = observe.Fleet{Configured: true, Up: r.Connection.Up(), Error: formatError(r.storeError.Load()), Replicas: r.Connection.ReplicaCount()}
	}
	return s
}

func formatError(err *error) string {
	if err == nil || *err == nil {
		return ""
	}
	return (*err).Error()
}

func (p *Policy) snapshot() observe.Policy {
	s := observe.Policy{Name: p.Name, Inbound: slices.Clone(p.Inbound), Outbound: slices.Clone(p.Outbound), Enforce: 100}
	if p.Enforce != nil {
		s.Enforce = float64(*p.Enforce)
	}
	for _, l := range p.limiters {
		s.Limits = append(s.Limits, l.Snapshot())
	}
	if p.Permits != nil {
		permits := p.Permits.Snapshot()
		s.Slots = &observe.Slots{InUse: permits.InUse, Queued: permits.Queued, Limit: permits.Limit, Adaptive: p.Permits.IsAdaptive()}
	}
	for target := range p.allBreakerTargets() {
		s.Breakers = append(s.Breakers, p.describeBreaker(target, target.Breaker.Snapshot()))
	}
	if s.Breakers == nil && (p.Breaker != nil || p.ForcedBreaker != "") { // no call has created a target yet
		s.Breakers = append(s.Breakers, p.describeBreaker(new(Target), breaker.Snapshot{State: breaker.Closed}))
	}
	slices.SortFunc(s.Breakers, func(a, b observe.Breaker) int {
		return cmp.Or(cmp.Compare(a.Route, b.Route), cmp.Compare(a.Host, b.Host))
	})
	return s
}

func (p *Policy) describeBreaker(target *Target, b breaker.Snapshot) observe.Breaker {
	s := observe.Breaker{
		Route: target.pattern, Host: target.host, State: b.State.String(), NextProbe: b.NextProbe,
		Calls: b.Calls, Failures: b.Failures, Slow: b.Slow, Consecutive: b.Consecutive,
	}
	if p.ForcedBreaker != "" {
		s.State, s.Forced, s.NextProbe = p.ForcedBreaker, true, 0
	}
	return s
}

// GetFeatureState returns the state of the named feature. One that the rules do not declare is on.
func (r *Registry) GetFeatureState(name string) fallback.State {
	if flag := r.features.Flag(name); flag != nil {
		return flag.State()
	}
	r.Observer.WarnOnce(name, "seawall: the rules do not declare this feature, so it is on: add it under features",
		slog.String("feature", name))
	return fallback.On
}

// getBreakerStatus evaluates a feature's breaker_open condition.
func (r *Registry) getBreakerStatus(policyName string) (status feature.BreakerStatus) {
	p := r.Config().findPolicy(policyName)
	if p == nil {
		return status
	}
	if p.ForcedBreaker != "" || ratelimit.IsDryRun(p.Enforce) {
		return feature.BreakerStatus{Open: p.ForcedBreaker == override.BreakerOpen}
	}
	for target := range p.allBreakerTargets() {
		isOpen, isProbing := target.Breaker.Status()
		status.Open, status.Probing = status.Open || isOpen, status.Probing || isProbing
	}
	return status
}

func (r *Registry) reportFeatureChange(change feature.Change) {
	r.Emit(&observe.Event{
		Kind: observe.Switch, Subject: change.Name,
		Detail: change.From.String() + " to " + change.To.String() + ": " + change.Reason,
	})
}
