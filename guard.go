package seawall

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/engine"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

// Guard enforces a set of rules, and holds their counters, breakers and cache. One Guard
// serves a whole program, through any number of adapters. It is safe for concurrent use.
type Guard struct {
	engine       *engine.Engine
	logger       *slog.Logger // nil without WithLogger
	stopWatching func()       // stops reloading the source of the rules
}

// New returns a guard that enforces set. The error lists every problem in the rules.
func New(set rules.Set, opts ...Option) (*Guard, error) {
	options := policy.Options{FallbackFuncs: make(map[string]fallback.Func)}
	for _, opt := range opts {
		opt(&options)
	}
	e, err := engine.New(set, options)
	if err != nil {
		return nil, err
	}
	return &Guard{engine: e, logger: options.Observe.Logger, stopWatching: func() {}}, nil
}

// Apply replaces the rules while calls are being served: all of them or, with an
// error, none. Whatever still exists keeps its counts, breaker states, permits and
// cache entries, even if its parameters change. Overrides stay in force.
func (g *Guard) Apply(set rules.Set) error { return g.engine.Apply(set, nil) }

// Rules returns the rules in force, with their defaults filled in and without overrides.
func (g *Guard) Rules() rules.Set {
	set, _ := g.engine.Config().Rules.Resolve() // a deep copy of rules that are known to be valid
	return set
}

// Override makes an operator's change: it sets a feature flag, pins a tier, forces or resets
// a breaker, changes a limit's rate or purges cache entries. It replaces any earlier override
// of the same subject, and an empty Value only ends that override. The change is logged,
// outlives [Guard.Apply], and reaches all replicas that share a store.
func (g *Guard) Override(o rules.Override) error { return g.engine.Override(o) }

// SetPresets replaces the presets that code gives to a policy, by path or by the key of
// [Do]. They take precedence over presets in the rules. Call it again whenever the
// list of hot keys changes. The values must not be modified afterwards.
func (g *Guard) SetPresets(policy string, presets map[string]fallback.Answer) error {
	return g.engine.SetPresets(policy, presets)
}

// Feature returns the state of a feature flag. A feature that the rules do not declare
// is on, and is logged once. Reading a flag does not mark a response as degraded.
func (g *Guard) Feature(_ context.Context, name string) fallback.State {
	return g.engine.GetFeatureState(name)
}

// Snapshot returns the state of every policy, breaker, feature and tier, and recent
// events. It contains no cached body and no rate limit key. In its errors, the user
// info and query values of URLs are redacted.
func (g *Guard) Snapshot() observe.Snapshot {
	snapshot := g.engine.Snapshot()
	g.engine.Observer.FillSnapshot(&snapshot)
	return snapshot
}

// Subscribe calls fn with each event, in order, on a dedicated goroutine. A subscriber
// that falls far behind misses events; it never delays a call.
func (g *Guard) Subscribe(fn func(observe.Event)) (cancel func()) {
	return g.engine.Observer.Subscribe(fn)
}

// Logger returns the logger that was passed to [WithLogger], or else [slog.Default].
func (g *Guard) Logger() *slog.Logger { return cmp.Or(g.logger, slog.Default()) }

// Close stops the guard's goroutines. Calls in flight and later calls are guarded by
// the last rules, within this process alone. Close does not close the Redis client,
// and may be called again.
func (g *Guard) Close() error {
	g.engine.Close(g.stopWatching)
	return nil
}
