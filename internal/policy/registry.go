// Package policy compiles rules into an immutable [Config], and replaces it when the
// rules, an override or a binding change. Counters, breakers and permits are inherited.
package policy

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/feature"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/internal/override"
	"github.com/seawall-go/seawall/internal/tier"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

var errClosed = errors.New("seawall: the guard is closed")

// Options holds what the program configures in code.
type Options struct {
	Observe       observe.Config
	Store         fleet.Store // nil unless replicas share state
	FallbackFuncs map[string]fallback.Func
	AllowChaos    bool
	// SelectStages returns the engine's stages that a route needs.
	SelectStages func(*Route) StageSet
}

// Registry owns the current [Config] and all state that outlives one. It is safe
// for concurrent use. Calls read it without a lock.
type Registry struct {
	Clock      clock.Clock
	Observer   *observe.Observer
	Cache      *fallback.Cache
	Connection fleet.Connection // nil unless replicas share state
	AllowChaos bool

	config       atomic.Pointer[Config]
	limitKeys    *limit.KeyTable
	features     *feature.Registry
	hasStore     bool
	selectStages func(*Route) StageSet
	usage        usageFlags

	storeError, reloadError atomic.Pointer[error]

	// mu serializes changes to the configuration, and guards the fields below.
	mu        sync.Mutex
	isClosed  bool
	bindings  map[string]*Binding
	overrides override.Table
	tiers     map[string]*tier.Selector
}

// NewRegistry returns a registry with set in force. The error lists every problem in the rules.
func NewRegistry(set rules.Set, options Options) (*Registry, error) {
	r := &Registry{
		Clock: clock.New(), AllowChaos: options.AllowChaos, hasStore: options.Store != nil, selectStages: options.SelectStages,
		bindings: make(map[string]*Binding), overrides: make(override.Table), tiers: make(map[string]*tier.Selector),
	}
	for name, fn := range options.FallbackFuncs {
		r.bindings[name] = &Binding{fallbackFunc: fn}
	}
	set, err := r.validate(set)
	if err != nil {
		return nil, err
	}

	// The components may call back at once. Callbacks that need the rules wait for the lock.
	r.mu.Lock()
	defer r.mu.Unlock()
	r.limitKeys = limit.NewKeyTable(r.Clock, set.Store.MaxKeys)
	r.Cache = fallback.NewCache(r.Clock, set.Store)
	r.features = feature.NewRegistry(r.Clock, r.getBreakerStatus, r.reportFeatureChange)
	options.Observe.Clock, options.Observe.Snapshot = r.Clock, r.Snapshot
	r.Observer = observe.New(options.Observe)
	if r.hasStore {
		r.connect(options.Store, set.Fleet)
	}
	r.installLocked(set, set.Digest())
	return r, nil
}

// Config returns the configuration in force.
func (r *Registry) Config() *Config { return r.config.Load() }

// Apply replaces the rules with set, unless it is invalid or loadErr is not nil.
// loadErr is the error of reading set, which is reported like a validation error.
func (r *Registry) Apply(set rules.Set, loadErr error) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isClosed {
		return errClosed
	}
	if err = loadErr; err == nil {
		set, err = r.validate(set)
	}
	hadError := formatError(r.reloadError.Swap(new(err))) != ""
	if err != nil {
		r.Emit(&observe.Event{Kind: observe.Reject, Err: err})
		return err
	}
	digest := set.Digest()
	// The digest is the same for an unset fleet.replicas and for 1.
	isChanged := digest != r.Config().digest || set.Fleet != r.Config().Rules.Fleet
	if isChanged {
		r.installLocked(set, digest)
	}
	if isChanged || hadError {
		r.Emit(&observe.Event{Kind: observe.Reload, Subject: digest})
	}
	return nil
}

func (r *Registry) installLocked(set rules.Set, digest string) {
	r.limitKeys.SetMaxKeys(set.Store.MaxKeys)
	r.Cache.Update(set.Store)
	r.features.Apply(set.Features)
	if r.Connection != nil {
		r.Connection.SetTimeout(set.Fleet.Timeout)
	}
	r.publishLocked(r.compileRules(set, digest))
	r.warnOfUnusedRulesLocked()
}

// recompileLocked publishes the same rules again, after an override or a binding has changed.
func (r *Registry) recompileLocked() { r.publishLocked(r.Config().compiledRules) }

func (r *Registry) publishLocked(compiled *compiledRules) {
	r.applyFeatureOverridesLocked(compiled.Rules.Features)
	previous := r.Config()
	next := r.compileConfig(compiled, previous)
	r.updateUsageFlagsLocked(next)
	r.config.Store(next)
	if next.keyRetention > 0 {
		r.limitKeys.ExtendTTL(next.keyRetention)
	}
	for name, b := range r.bindings {
		b.policy.Store(next.Policies[name])
	}
	for name, selector := range r.tiers {
		selector.Update(r.getTierRulesLocked(name))
	}
	if previous == nil {
		return
	}
	previous.closeConcurrencyLimiters(next)
	// A policy without last_good gets no invalidations, so later rules must not find its old entries.
	for name, old := range previous.Policies {
		if successor := next.Policies[name]; old.LastGood != nil && (successor == nil || successor.LastGood == nil) {
			r.Cache.Purge(name, time.Now())
		}
	}
	r.Observer.RetainPolicies(func(name string) bool { return next.findPolicy(name) != nil })
}

// Close stops all goroutines. Later calls use the last rules, within this process alone.
// stopSource runs first, to stop whatever calls Apply. Only the first Close has an effect.
func (r *Registry) Close(stopSource func()) {
	r.mu.Lock()
	wasClosed := r.isClosed
	r.isClosed = true
	r.overrides.StopExpiry()
	r.mu.Unlock()
	if wasClosed {
		return
	}
	stopSource()
	r.Cache.Close()
	if r.Connection != nil {
		r.Connection.Close()
	}
	for _, selector := range r.tiers {
		selector.Close()
	}
	r.features.Close()
	r.Config().closeConcurrencyLimiters(nil)
	r.Observer.Close()
}

// Emit reports an event that belongs to no call.
func (r *Registry) Emit(event *observe.Event) {
	r.Observer.Emit(context.Background(), nil, r.Clock.Now(), event)
}

// Warn logs a fault in the use of a policy, once for each message. message should name the fix. err may be nil.
func (r *Registry) Warn(policyName, message string, err error) {
	attrs := []slog.Attr{slog.String("policy", policyName)}
	if err != nil {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	r.Observer.WarnOnce(policyName+"\x00"+message, "seawall: "+message, attrs...)
}

// connect connects to the replicas that share store.
func (r *Registry) connect(store fleet.Store, cfg rules.Fleet) {
	r.Connection = store.Join(fleet.Callbacks{
		Clock: r.Clock, Timeout: cfg.Timeout, Shared: r.receiveOverride, Removed: r.Cache.ApplyInvalidations,
		Health: func(isUp bool, err error) {
			r.storeError.Store(&err)
			if isUp {
				r.Emit(&observe.Event{Kind: observe.FleetBack})
			} else {
				r.Emit(&observe.Event{Kind: observe.FleetLost, Err: err})
			}
		},
		Missed: func(before time.Time) {
			r.Observer.WarnOnce("missed invalidations",
				"seawall: this replica may have missed invalidations from other replicas, and has dropped the cache entries that they could cover")
			r.Cache.Purge("", before)
		},
		Describe: func() (replica fleet.Replica) {
			if c := r.Config(); c != nil { // nil while NewRegistry runs
				replica.Digest = c.digest
			}
			return replica
		},
		MaxBytes: func() int64 { return int64(r.Config().Rules.Store.MaxBytes) },
		Full: func() {
			r.Observer.WarnOnce("shared store full",
				"seawall: the shared cache entries have reached store.max_bytes, so new ones stay in this process until others expire")
		},
	})
	r.Cache.Replicate(r.Connection, r.purgeAllReplicas)
}
