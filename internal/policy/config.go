package policy

import (
	"maps"
	"net/textproto"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/clientip"
	"github.com/seawall-go/seawall/internal/pattern"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/internal/tier"
	"github.com/seawall-go/seawall/rules"
)

// Direction is how a call enters the engine. Its values are part of cache keys in Redis.
type Direction uint8

// The directions.
const (
	Inbound  Direction = iota + 1 // a request that a server received
	Outbound                      // a request that a client sends
	Function                      // a call of seawall.Do

	directionCount = Function + 1
)

// compiledRules is the part of a [Config] that depends on the rules alone.
type compiledRules struct {
	Rules                       rules.Set
	TrustedProxies, Deny, Allow *clientip.Set
	ClientIPHeader              string
	Diagnosis                   *Diagnosis

	digest    string
	appliedAt time.Time
	exempt    pattern.Table[struct{}]
}

func (r *Registry) compileRules(set rules.Set, digest string) *compiledRules {
	edge := &set.Edge
	compiled := &compiledRules{
		Rules: set, digest: digest, appliedAt: time.Now(), Diagnosis: newDiagnosis(r, &set),
		TrustedProxies: clientip.NewSet(edge.TrustedProxies), Deny: clientip.NewSet(edge.Deny), Allow: clientip.NewSet(edge.Allow),
		ClientIPHeader: textproto.CanonicalMIMEHeaderKey(edge.ClientIPHeader),
	}
	for _, text := range edge.Exempt {
		mustAddPattern(&compiled.exempt, text, struct{}{})
	}
	return compiled
}

// mustAddPattern adds a pattern of validated rules, which is well formed and has no conflict.
func mustAddPattern[V any](table *pattern.Table[V], text string, value V) *pattern.Pattern {
	p, err := pattern.Parse(text)
	if err == nil {
		err = table.Add(p, value)
	}
	if err != nil {
		panic("seawall: validation accepted an invalid pattern: " + err.Error())
	}
	return p
}

// Config is the rules, the overrides and the program's bindings, compiled and linked
// to their counters, breakers and permits. It is immutable: a call uses one Config
// from start to end, and a reload builds a new one that inherits the state.
type Config struct {
	*compiledRules
	// Policies holds the declared policies by name.
	Policies map[string]*Policy

	edge      *Policy // the global inbound rules; also the policy of inbound calls that match none
	routes    [directionCount]pattern.Table[*Route]
	unmatched [directionCount]*Route
	// keyRetention is how long inherited limit keys must be retained, if longer than before.
	keyRetention time.Duration

	// Snapshots read these, and take no lock, so that a log handler may request one.
	overrides []rules.Override
	tiers     []*tier.Selector
}

// compileConfig links compiled to the state of previous, which may be nil. The caller holds r.mu.
func (r *Registry) compileConfig(compiled *compiledRules, previous *Config) *Config {
	c := &Config{compiledRules: compiled, Policies: make(map[string]*Policy, len(compiled.Rules.Policies))}
	edgeRules := rules.Policy{Priority: rules.Normal, Limits: c.Rules.Edge.Limits, Concurrency: c.Rules.Edge.Concurrency}
	c.edge = r.compilePolicy(c, rules.EdgeName, edgeRules, previous.findPolicy(rules.EdgeName))
	c.unmatched[Inbound] = r.addRoute(c.edge, routeID{direction: Inbound}, true, previous.findPolicy(rules.EdgeName))
	c.unmatched[Outbound] = r.addRoute(&Policy{Config: c}, routeID{direction: Outbound}, false, nil)

	for name, policyRules := range c.Rules.Policies {
		old := previous.findPolicy(name)
		p := r.compilePolicy(c, name, policyRules, old)
		c.Policies[name] = p
		for direction, patterns := range map[Direction][]string{Inbound: p.Inbound, Outbound: p.Outbound, Function: nil} {
			for _, text := range patterns {
				route := r.addRoute(p, routeID{direction, text}, direction == Inbound, old)
				route.Pattern = mustAddPattern(&c.routes[direction], text, route)
			}
			p.NamedRoutes[direction] = r.addRoute(p, routeID{direction: direction}, false, old)
		}
	}
	for _, p := range append(c.listPolicies(), c.unmatched[Outbound].Policy) {
		for _, route := range p.routes {
			route.Stages = r.selectStages(route)
		}
	}
	c.overrides = r.overrides.ListActive(c.getLimiters)
	for _, name := range slices.Sorted(maps.Keys(r.tiers)) {
		c.tiers = append(c.tiers, r.tiers[name])
	}
	return c
}

// Match returns the route of a request, and the variant of path that matched its pattern.
// A request that matches no pattern gets a route with no policy of its own, and an exempt one gets nil.
func (c *Config) Match(direction Direction, method, host, path string) (route *Route, matchedPath string) {
	if direction == Inbound && len(c.Rules.Edge.Exempt) > 0 && c.exempt.MatchClean(method, host, path) {
		return nil, ""
	}
	if match, ok := c.routes[direction].Match(method, host, path); ok {
		return match.Value, match.Path
	}
	return c.unmatched[direction], ""
}

// findPolicy returns the named policy or the edge, or nil. c may be nil.
func (c *Config) findPolicy(name string) *Policy {
	switch {
	case c == nil:
		return nil
	case name == rules.EdgeName:
		return c.edge
	}
	return c.Policies[name]
}

// listPolicies returns the declared policies and the edge, in no order.
func (c *Config) listPolicies() []*Policy {
	return append(slices.Collect(maps.Values(c.Policies)), c.edge)
}

func (c *Config) getLimiters(policyName string) []*ratelimit.Limiter {
	if p := c.findPolicy(policyName); p != nil {
		return p.limiters
	}
	return nil
}

// closeConcurrencyLimiters closes those that next, which may be nil, has not inherited.
func (c *Config) closeConcurrencyLimiters(next *Config) {
	for _, old := range c.listPolicies() {
		if successor := next.findPolicy(old.Name); old.Permits != nil && (successor == nil || successor.Permits != old.Permits) {
			old.Permits.Close()
		}
	}
}

// AllCacheRules yields the last_good section of each policy that has one.
func (c *Config) AllCacheRules(yield func(*rules.LastGood) bool) {
	for _, p := range c.Policies {
		if p.LastGood != nil && !yield(p.LastGood) {
			return
		}
	}
}
