package policy

import (
	"iter"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/internal/concurrency"
	"github.com/seawall-go/seawall/internal/feature"
	"github.com/seawall-go/seawall/internal/pattern"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/internal/table"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

// Policy is one compiled policy of a [Config].
type Policy struct {
	rules.Policy
	Name   string
	Config *Config
	// IsDeclared is false for the edge, and for outbound calls that match no policy.
	IsDeclared bool
	// ForbidsDegradation is true under degrade: never.
	ForbidsDegradation bool
	// HasFallback is true if the policy has last_good, or Chain has any step.
	HasFallback bool

	Counters    *observe.PolicyCounters // nil for outbound calls that match no policy
	FeatureFlag *feature.Flag           // nil without feature
	Permits     *concurrency.Limiter    // nil without concurrency
	Chain       fallback.Chain
	// NamedRoutes holds the routes of calls that select the policy by name.
	NamedRoutes [directionCount]*Route

	// ForcedBreaker is the state that an operator holds the breakers in, or "".
	ForcedBreaker string
	// IsCachingSuspended is true while an operator's purge forbids new cache entries.
	IsCachingSuspended bool

	limiters []*ratelimit.Limiter
	routes   map[routeID]*Route

	isUsedByFunction *atomic.Bool // inherited across reloads
	loggedWarnings   atomic.Uint32
	validatedPaths   *table.Map[*atomic.Bool] // nil unless the chain has presets or a default
}

// Warning is a fault that calls can detect. It is one bit of a set.
type Warning uint32

// The warnings that are too frequent to format for each call.
const (
	WarnNotRead Warning = 1 << iota
	WarnUnknownKey
	WarnUnknownCaller
)

// ShouldWarn returns true the first time that it is called with w.
func (p *Policy) ShouldWarn(w Warning) bool {
	return p.loggedWarnings.Load()&uint32(w) == 0 && p.loggedWarnings.Or(uint32(w))&uint32(w) == 0
}

// maxValidatedPaths bounds the methods that ShouldValidateFallbacks remembers.
const maxValidatedPaths = 4096

// ShouldValidateFallbacks returns true the first time that it is called with path, if the policy has presets or a default.
func (p *Policy) ShouldValidateFallbacks(path string) bool {
	return p.validatedPaths != nil && !p.validatedPaths.GetOrCreate(path, func() *atomic.Bool { return new(atomic.Bool) }).Swap(true)
}

// compilePolicy returns a policy that inherits the state of old, which may be nil.
func (r *Registry) compilePolicy(c *Config, name string, policyRules rules.Policy, old *Policy) *Policy {
	if old == nil {
		old = &Policy{isUsedByFunction: new(atomic.Bool)}
	}
	p := &Policy{
		Policy: policyRules, Name: name, Config: c, IsDeclared: name != rules.EdgeName,
		ForbidsDegradation: policyRules.Degrade == rules.DegradeNever,
		isUsedByFunction:   old.isUsedByFunction,
		Counters:           r.Observer.PolicyCounters(name),
		FeatureFlag:        r.features.Flag(policyRules.Feature),
		ForcedBreaker:      r.overrides.GetValue(rules.OverrideBreaker, name),
		IsCachingSuspended: r.overrides.GetValue(rules.OverrideCopies, name) != "" || r.overrides.GetValue(rules.OverrideCopies, "") != "",
		limiters:           ratelimit.Compile(&c.Rules, name, &policyRules, r.limitKeys, old.limiters),
	}
	limitOverrides := r.overrides.FindForLimits(name, p.limiters)
	for _, l := range p.limiters {
		if o := limitOverrides[l.Name]; o != nil {
			if rate, err := rules.ParseRate(o.Value); err == nil {
				l.OverrideRate(rate)
			}
		}
	}
	c.keyRetention = max(c.keyRetention, ratelimit.ComputeRetention(p.limiters, old.limiters))

	switch {
	case p.Concurrency == nil:
	case old.Permits == nil:
		p.Permits = concurrency.New(*p.Concurrency, r.Clock)
	default:
		p.Permits = old.Permits
		p.Permits.Update(*p.Concurrency)
	}
	r.buildChain(p)
	return p
}

func (r *Registry) buildChain(p *Policy) {
	convert := func(a rules.Answer) fallback.Answer {
		return fallback.Answer{Status: a.Status, ContentType: a.ContentType, Body: []byte(a.Body)}
	}
	chain := &p.Chain
	chain.Presets, chain.FuncTimeout = make(map[string]fallback.Answer, len(p.Presets)), p.FallbackTimeout
	chain.OnPanic = func(err error) { r.Warn(p.Name, "the fallback function panicked, and was skipped", err) }
	for key, preset := range p.Presets {
		chain.Presets[key] = convert(preset)
	}
	if b := r.bindings[p.Name]; b != nil {
		maps.Copy(chain.Presets, b.presets)
		chain.Func = b.fallbackFunc
	}
	if p.Default != nil {
		chain.Default = new(convert(*p.Default))
	}
	p.HasFallback = p.LastGood != nil || chain.HasSteps()
	if len(chain.Presets) > 0 || chain.Default != nil {
		p.validatedPaths = table.NewMap[*atomic.Bool](maxValidatedPaths)
	}
}

// allBreakerTargets yields the targets that have a circuit breaker.
func (p *Policy) allBreakerTargets() iter.Seq[*Target] {
	return func(yield func(*Target) bool) {
		for _, route := range p.routes {
			for target := range route.State.allTargets() {
				if target.Breaker != nil && !yield(target) {
					return
				}
			}
		}
	}
}

func (p *Policy) isAdaptive() bool { return p.Concurrency != nil && p.Concurrency.Adaptive }

// Route is one selector of a policy, in one direction: a pattern, or the policy's name.
type Route struct {
	Policy    *Policy
	Direction Direction
	Pattern   *pattern.Pattern // nil if the policy is selected by name
	Edge      *Policy          // nil unless global inbound rules apply
	Limits    ratelimit.Sequence
	State     *RouteState
	// NeverPaths is inherited across reloads. It is nil unless the direction is inbound.
	NeverPaths *NeverPaths
	// CountsByAddress is true for an inbound route with a limit by ip.
	CountsByAddress bool
	// NeedsDuration is true if a rule needs the duration of every attempt.
	NeedsDuration bool
	// Stages is the result of [Options.SelectStages].
	Stages StageSet
}

// StageSet is a bit set of the engine's stages.
type StageSet uint16

// MaxStages is the capacity of a [StageSet].
const MaxStages = 16

type routeID struct {
	direction Direction
	pattern   string
}

// addRoute adds a route to p that inherits the state of the same route of old, which may be nil.
func (r *Registry) addRoute(p *Policy, id routeID, usesEdge bool, old *Policy) *Route {
	route, limiters := &Route{Policy: p, Direction: id.direction}, p.limiters
	route.NeedsDuration = p.Timeout > 0 || p.isAdaptive() || p.Breaker != nil && breaker.NeedsTiming(p.Breaker)
	if c, edge := p.Config, p.Config.edge; usesEdge && (len(edge.limiters) > 0 || edge.Permits != nil || c.Deny != nil || c.Allow != nil) {
		route.Edge, route.NeedsDuration = edge, route.NeedsDuration || edge.isAdaptive()
		if p != edge {
			limiters = slices.Concat(edge.limiters, p.limiters)
		}
	}
	route.Limits = ratelimit.NewSequence(limiters)
	route.CountsByAddress = id.direction == Inbound &&
		slices.ContainsFunc(limiters, func(l *ratelimit.Limiter) bool { return l.UsesKey(rules.ByIP) })

	var oldRoute *Route
	if old != nil {
		oldRoute = old.routes[id]
	}
	if oldRoute != nil && (old.Breaker == nil) == (p.Breaker == nil) {
		route.State = oldRoute.State
		route.State.updatePolicy(p)
	} else {
		route.State = newRouteState(r, p, id)
	}
	if oldRoute != nil {
		route.NeverPaths = oldRoute.NeverPaths
	} else if id.direction == Inbound {
		route.NeverPaths = new(NeverPaths)
	}

	if p.routes == nil {
		p.routes = make(map[routeID]*Route)
	}
	p.routes[id] = route
	return route
}
