package policy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/override"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

var featureStates = map[string]fallback.State{"on": fallback.On, "degraded": fallback.Degraded, "off": fallback.Off}

// Override validates o, puts it in force and sends it to the other replicas.
func (r *Registry) Override(o rules.Override) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosed {
		return errClosed
	}
	limiters := r.Config().getLimiters(o.Name)
	last := r.overrides.FindLatest(o, limiters)
	if err := r.validateOverrideLocked(o, last); err != nil {
		return fmt.Errorf("seawall: cannot override %s %q: %w", o.Kind, o.Name, err)
	}
	replacesActive := last != nil && last.Value != ""
	if o.Kind == rules.OverrideCopies && o.Value == "" && !replacesActive {
		return nil // there is no hold to end, and the record of a purge must stay
	}
	entry := &override.Entry{Override: o, Version: time.Now().UnixNano()}
	if last != nil {
		entry.Version = max(entry.Version, last.Version+1) // another replica's clock may be ahead
	}
	if replacesActive {
		entry.Limit, entry.Limits = last.Limit, last.Limits // gives both the same subject
	} else if o.Kind == rules.OverrideLimit {
		entry.Limits = ratelimit.ListIdentities(limiters)
	}
	if r.Connection != nil {
		entry.Replicate(r.Connection)
	}
	r.applyOverrideLocked(entry)
	return nil
}

// validateOverrideLocked checks o. last is the previous override of the same subject, or nil.
func (r *Registry) validateOverrideLocked(o rules.Override, last *override.Entry) error {
	if !o.Until.IsZero() && time.Until(o.Until) <= 0 {
		return fmt.Errorf("until %s has passed", o.Until.Format(time.RFC3339))
	}
	if o.Value == "" && last != nil {
		return nil // an override can be ended even if the rules no longer have its subject
	}
	p := r.Config().findPolicy(o.Name)
	errUndefined := fmt.Errorf("policy %q is not defined in the rules", o.Name)
	var isValid bool
	var validValues string
	switch o.Kind {
	case rules.OverrideFeature:
		if r.features.Flag(o.Name) == nil {
			return fmt.Errorf("feature %q is not defined in the rules", o.Name)
		}
		_, isValid = featureStates[o.Value]
		validValues = "on, degraded or off"
	case rules.OverrideTier:
		if r.tiers[o.Name] == nil {
			return fmt.Errorf("tiers %q are not defined by the program", o.Name)
		}
		level, err := strconv.Atoi(o.Value)
		levelCount := len(r.tiers[o.Name].Snapshot().Levels)
		isValid, validValues = err == nil && level >= 1 && level <= levelCount, "a level from 1 to "+strconv.Itoa(levelCount)
	case rules.OverrideBreaker:
		if p == nil || !p.IsDeclared {
			return errUndefined
		}
		isValid = slices.Contains([]string{override.BreakerOpen, override.BreakerClosed, override.BreakerReset}, o.Value)
		validValues = "open, closed or reset"
	case rules.OverrideLimit:
		if p == nil {
			return errUndefined
		}
		return validateLimitOverride(p, o)
	case rules.OverrideCopies:
		if o.Name != "" && (p == nil || !p.IsDeclared) {
			return errUndefined
		}
		isValid, validValues = o.Value == override.CachePurge, override.CachePurge
	default:
		return fmt.Errorf("kind %q is not defined: use feature, tier, breaker, limit or copies", o.Kind)
	}
	if !isValid && o.Value != "" {
		return fmt.Errorf("value %q is not valid: use %s", o.Value, validValues)
	}
	return nil
}

func validateLimitOverride(p *Policy, o rules.Override) error {
	i := slices.IndexFunc(p.Limits, func(l rules.Limit) bool { return l.Name == o.Limit })
	if i < 0 {
		return fmt.Errorf("the policy has no limit named %q", o.Limit)
	}
	if o.Value == "" {
		return nil
	}
	rate, err := rules.ParseRate(o.Value)
	if err != nil {
		return err
	}
	// The new rate must pass the same validation as one in the rules.
	l := rules.Limit{Rate: rate}
	if p.Limits[i].Quota.Count > 0 {
		l = rules.Limit{Quota: rate, Sliding: p.Limits[i].Sliding}
	}
	_, err = rules.Set{Edge: rules.Edge{Limits: []rules.Limit{l}}}.Resolve()
	return err
}

// receiveOverride applies an override from the shared store, which may repeat one.
func (r *Registry) receiveOverride(value []byte, version int64) {
	entry := override.Decode(value, version)
	if entry == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	last := r.overrides.Get(entry)
	if r.isClosed || last != nil && last.Version >= version {
		return
	}
	hasEnded := entry.Value == "" || entry.Value == override.BreakerReset
	if last != nil || !hasEnded || !time.Unix(0, version).Before(r.Clock.Wall(0)) {
		r.applyOverrideLocked(entry)
		return
	}
	// An override that ended before this process started is stored without an event.
	entry.Value = ""
	r.overrides.Put(entry)
	if entry.Kind == rules.OverrideLimit {
		r.recompileLocked() // it may supersede an active override that has another subject
	}
}

// purgeAllReplicas replaces invalidations that could not be queued for the other
// replicas. As an override it is logged, and reaches replicas that start later.
func (r *Registry) purgeAllReplicas() {
	o := rules.Override{Kind: rules.OverrideCopies, Value: override.CachePurge, By: "seawall, whose invalidation queue overflowed"}
	r.mu.Lock()
	if last := r.overrides.FindLatest(o, nil); last != nil && time.Until(last.Until) > 0 && last.Value != "" {
		o.Until = last.Until // continues an operator's hold
	}
	r.mu.Unlock()
	_ = r.Override(o) // fails only after Close
}

func (r *Registry) applyOverrideLocked(entry *override.Entry) {
	detail := cmp.Or(entry.Value, "ended")
	r.overrides.Put(entry)
	r.applyImmediateEffect(entry)
	if !override.IsPersistent(entry.Override) {
		entry.Value = ""
	}
	if entry.Value != "" && !entry.Until.IsZero() {
		detail += " until " + entry.Until.Format(time.RFC3339)
		entry.Expiry = time.AfterFunc(time.Until(entry.Until), func() { r.expireOverride(entry) })
	}
	if entry.By != "" {
		detail += ", by " + entry.By
	}
	r.publishOverrideLocked(entry, detail)
}

func (r *Registry) applyImmediateEffect(entry *override.Entry) {
	switch {
	case entry.Kind == rules.OverrideCopies && entry.Value == override.CachePurge:
		r.Cache.Purge(entry.Name, time.Unix(0, entry.Version))
	case entry.Kind == rules.OverrideFeature && entry.Value == "":
		r.features.Recover(entry.Name)
	case entry.Kind == rules.OverrideBreaker && entry.Value == override.BreakerReset:
		if p := r.Config().Policies[entry.Name]; p != nil {
			for target := range p.allBreakerTargets() {
				target.Breaker.Reset(context.Background())
			}
		}
	}
}

func (r *Registry) expireOverride(entry *override.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.isClosed && r.overrides.Get(entry) == entry {
		entry.Value = ""
		r.publishOverrideLocked(entry, "expired")
	}
}

func (r *Registry) publishOverrideLocked(entry *override.Entry, detail string) {
	r.recompileLocked()
	limitName := entry.Limit
	if entry.Kind == rules.OverrideLimit {
		limitName = entry.FindLimitName(r.Config().getLimiters(entry.Name))
	}
	subject := strings.TrimSpace(string(entry.Kind) + " " + entry.Name + " " + limitName)
	r.Emit(&observe.Event{Kind: observe.Override, Subject: subject, Detail: detail})
}

func (r *Registry) applyFeatureOverridesLocked(features map[string]rules.Feature) {
	for name := range features {
		if state, isForced := featureStates[r.overrides.GetValue(rules.OverrideFeature, name)]; isForced {
			r.features.Force(name, state)
		} else {
			r.features.ClearOverride(name)
		}
	}
}
