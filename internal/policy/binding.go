package policy

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/pattern"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/internal/tier"
	"github.com/seawall-go/seawall/rules"
)

// Binding is what code has attached to a policy by name. A reload cannot remove a bound policy.
type Binding struct {
	policy atomic.Pointer[Policy]

	// These are guarded by Registry.mu.
	isUsed       [directionCount]bool
	fallbackFunc fallback.Func
	presets      map[string]fallback.Answer
}

// Policy returns the current version of the bound policy.
func (b *Binding) Policy() *Policy { return b.policy.Load() }

// NewUndefinedError returns the error for a policy name that the rules do not define.
func NewUndefinedError(name string) error {
	if name == rules.EdgeName {
		return fmt.Errorf("seawall: %q is not a policy: it applies by itself to inbound requests", name)
	}
	return fmt.Errorf("seawall: the rules have no policy %q: add it under policies", name)
}

// Bind records that an adapter selects the named policy for all its calls in one direction.
func (r *Registry) Bind(policyName string, direction Direction) (*Binding, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b, err := r.getBindingLocked(policyName)
	if err == nil && !b.isUsed[direction] {
		b.isUsed[direction] = true
		r.updateUsageFlagsLocked(r.Config())
	}
	return b, err
}

// BindFunction records that seawall.Do uses p, so that a reload cannot remove it.
// It takes no lock, since Do may be called from a log handler.
func (p *Policy) BindFunction() {
	if !p.isUsedByFunction.Load() {
		p.isUsedByFunction.Store(true)
	}
}

// SetPresets replaces the presets that code gives to the named policy.
func (r *Registry) SetPresets(policyName string, presets map[string]fallback.Answer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosed {
		return errClosed
	}
	b, err := r.getBindingLocked(policyName)
	if err != nil {
		return err
	}
	b.presets = maps.Clone(presets)
	r.recompileLocked()
	return nil
}

func (r *Registry) getBindingLocked(policyName string) (*Binding, error) {
	if r.bindings[policyName] == nil {
		p := r.Config().Policies[policyName]
		if p == nil {
			return nil, NewUndefinedError(policyName)
		}
		r.bindings[policyName] = new(Binding)
		r.bindings[policyName].policy.Store(p)
	}
	return r.bindings[policyName], nil
}

// AddTiers starts checking the readiness of levels, and registers them under name for rules and overrides.
func (r *Registry) AddTiers(name string, levels []tier.Level, onChange func(tier.Change)) (selector *tier.Selector, err error) {
	r.mu.Lock()
	cfg := r.getTierRulesLocked(name)
	r.mu.Unlock()
	selector = tier.NewSelector(name, levels, cfg, onChange) // runs the program's checks, so not under the lock

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.isClosed:
		err = errClosed
	case r.tiers[name] != nil:
		err = fmt.Errorf("seawall: tiers %q exist already", name)
	default:
		r.tiers[name] = selector
		r.recompileLocked()
		return selector, nil
	}
	selector.Close()
	return nil, err
}

func (r *Registry) getTierRulesLocked(name string) rules.Tier {
	cfg := r.Config().Rules.Tiers[name]
	if level, err := strconv.Atoi(r.overrides.GetValue(rules.OverrideTier, name)); err == nil {
		cfg.Level = rules.Level(level)
	}
	return cfg
}

// validate resolves set, and checks that it has all that the program depends on.
func (r *Registry) validate(set rules.Set) (rules.Set, error) {
	set, err := set.Resolve()
	if err != nil {
		return set, err
	}
	var problems []error
	boundNames := slices.Collect(maps.Keys(r.bindings))
	if current := r.Config(); current != nil {
		for name, p := range current.Policies {
			if p.isUsedByFunction.Load() && r.bindings[name] == nil {
				boundNames = append(boundNames, name)
			}
		}
	}
	slices.Sort(boundNames)
	for _, name := range boundNames {
		if _, ok := set.Policies[name]; !ok {
			problems = append(problems, fmt.Errorf("%w, since the program uses it by name", NewUndefinedError(name)))
		}
	}
	for _, l := range listLimits(&set) {
		if l.Fleet && !r.hasStore {
			problems = append(problems, fmt.Errorf(
				"seawall: limit %q has fleet: true, but there is no store: pass seawall.WithFleet, or remove it", l.Name))
		}
	}
	return set, errors.Join(problems...)
}

// listLimits returns the limits of the edge and of all policies, in a fixed order.
func listLimits(set *rules.Set) []rules.Limit {
	limits := slices.Clone(set.Edge.Limits)
	for _, name := range slices.Sorted(maps.Keys(set.Policies)) {
		limits = append(limits, set.Policies[name].Limits...)
	}
	return limits
}

// warnOfUnusedRulesLocked logs rules that are valid but can never apply.
func (r *Registry) warnOfUnusedRulesLocked() {
	for name, p := range r.Config().Policies {
		if p.Chaos != nil && !r.AllowChaos {
			r.Warn(name, "chaos does nothing unless the program passes seawall.WithChaos", nil)
		}
		if p.HasFallback && p.ForbidsDegradation {
			r.Warn(name, "fallbacks never apply under degrade: never: remove them, or remove that line", nil)
		}
		if p.HasFallback && !p.ReadOnly && p.matchesOnlyWrites() {
			r.Warn(name, "fallbacks never apply, since every pattern is a write: set read_only: true if these calls change nothing", nil)
		}
		for key := range p.Presets {
			if !p.ReadOnly && len(p.Inbound)+len(p.Outbound) > 0 && !strings.HasPrefix(key, "/") {
				r.Warn(name, "the preset "+strconv.Quote(key)+" never applies: begin a path with a slash, or set read_only: true for a key of Do", nil)
			}
		}
	}
	for name := range r.Config().Rules.Tiers {
		if len(r.tiers) > 0 && r.tiers[name] == nil { // at start, the program has not created any yet
			r.Observer.WarnOnce("tiers "+name, "seawall: the program has no tiers of this name, so these rules do nothing: correct it",
				slog.String("tiers", name))
		}
	}
}

func (p *Policy) matchesOnlyWrites() bool {
	for _, route := range p.routes {
		if route.Pattern != nil && slices.Contains([]string{"", "GET", "HEAD", "QUERY"}, route.Pattern.Method()) {
			return false
		}
	}
	return len(p.Inbound)+len(p.Outbound) > 0
}

// usageFlags summarizes the rules and bindings, so that calls skip costly work that no policy needs.
type usageFlags struct {
	hasCache       [directionCount]atomic.Bool
	readsHostField atomic.Bool
}

// HasCache reports whether any policy caches responses in the given direction, so that a write must invalidate.
func (r *Registry) HasCache(direction Direction) bool { return r.usage.hasCache[direction].Load() }

// ReadsInboundHost reports whether any rule depends on the host of an inbound call.
func (r *Registry) ReadsInboundHost() bool { return r.usage.readsHostField.Load() }

func (r *Registry) updateUsageFlagsLocked(c *Config) {
	var hasInboundCache, hasOutboundCache bool
	readsHost := c.edge.readsHost() || slices.ContainsFunc(c.Rules.Edge.Exempt, hasHost)
	for name, p := range c.Policies {
		b := r.bindings[name]
		isInbound := len(p.Inbound) > 0 || b != nil && b.isUsed[Inbound]
		isOutbound := len(p.Outbound) > 0 || b != nil && b.isUsed[Outbound]
		hasInboundCache = hasInboundCache || isInbound && p.LastGood != nil
		hasOutboundCache = hasOutboundCache || isOutbound && p.LastGood != nil
		readsHost = readsHost || isInbound && p.readsHost()
	}
	r.usage.hasCache[Inbound].Store(hasInboundCache)
	r.usage.hasCache[Outbound].Store(hasOutboundCache)
	r.usage.readsHostField.Store(readsHost)
}

func (p *Policy) readsHost() bool {
	return p.HasFallback || slices.ContainsFunc(p.Inbound, hasHost) ||
		slices.ContainsFunc(p.limiters, func(l *ratelimit.Limiter) bool { return l.UsesKey(rules.ByHost) })
}

func hasHost(patternText string) bool {
	p, err := pattern.Parse(patternText)
	return err == nil && p.HasHost()
}
