package policy

import (
	"context"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/concurrency"
	"github.com/seawall-go/seawall/internal/latency"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/internal/retry"
	"github.com/seawall-go/seawall/internal/table"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

const (
	// maxHosts bounds the targets of one outbound route.
	maxHosts = 4096
	// sampleInterval spaces the latency samples of a busy target, since each costs a reading of the clock.
	sampleInterval = time.Millisecond
)

// Target is the health of one route and, for outbound calls, one host.
type Target struct {
	// Name is the pattern and the host, for events.
	Name        string
	Breaker     *breaker.Breaker // nil if the policy has none
	Latency     latency.Tracker
	RetryBudget retry.Budget

	pattern, host string
	nextSampleAt  atomic.Int64
}

// ShouldSample selects attempts as they start. Selecting them as they end would favour fast ones.
func (t *Target) ShouldSample(now clock.Time) bool {
	next := t.nextSampleAt.Load()
	return int64(now) >= next && t.nextSampleAt.CompareAndSwap(next, int64(now.Add(sampleInterval)))
}

// RouteState is the state of one route. It is inherited across reloads.
type RouteState struct {
	// Baseline is the route's baseline in its policy's concurrency limiter, and EdgeBaseline in the edge's.
	Baseline, EdgeBaseline concurrency.Baseline

	registry *Registry
	pattern  string
	policy   atomic.Pointer[Policy]
	mu       sync.Mutex // ensures that a target created during a reload gets the new parameters
	// lastTarget is the only target or, if there is one for each host, the most recently used.
	lastTarget    atomic.Pointer[Target]
	targetsByHost *table.Map[*Target]
}

func newRouteState(r *Registry, p *Policy, id routeID) *RouteState {
	s := &RouteState{registry: r, pattern: id.pattern}
	s.policy.Store(p)
	if id.direction == Outbound && p.IsDeclared {
		s.targetsByHost = table.NewMap[*Target](maxHosts)
	}
	return s
}

// GetTarget returns the target for host, and creates it on first use.
func (s *RouteState) GetTarget(host string) *Target {
	t := s.lastTarget.Load()
	if t != nil && (s.targetsByHost == nil || t.host == host) {
		return t
	}
	if s.targetsByHost == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lastTarget.CompareAndSwap(nil, s.newTarget(""))
		return s.lastTarget.Load()
	}
	lowerHost := strings.ToLower(host)
	t = s.targetsByHost.GetOrCreate(lowerHost, func() *Target { return s.newTarget(strings.Clone(lowerHost)) })
	s.lastTarget.Store(t)
	return t
}

func (s *RouteState) newTarget(host string) *Target {
	t := &Target{Name: strings.TrimSpace(s.pattern + " " + host), pattern: s.pattern, host: host}
	if p := s.policy.Load(); p.Breaker != nil {
		t.Breaker = breaker.New(*p.Breaker, p.Timeout, s.registry.Clock, func(ctx context.Context, change breaker.Change) {
			s.reportBreakerChange(ctx, t, change)
		})
	}
	return t
}

func (s *RouteState) allTargets() iter.Seq[*Target] {
	if s.targetsByHost != nil {
		return s.targetsByHost.All()
	}
	return func(yield func(*Target) bool) {
		if t := s.lastTarget.Load(); t != nil {
			yield(t)
		}
	}
}

// updatePolicy gives the state to p, which has a breaker if and only if its predecessor had one.
func (s *RouteState) updatePolicy(p *Policy) {
	s.mu.Lock()
	s.policy.Store(p)
	s.mu.Unlock()
	if p.Breaker != nil {
		for t := range s.allTargets() {
			t.Breaker.Update(*p.Breaker, p.Timeout)
		}
	}
}

func (s *RouteState) reportBreakerChange(ctx context.Context, t *Target, change breaker.Change) {
	p := s.policy.Load()
	event := observe.Event{Policy: p.Name, Subject: t.Name, Detail: change.Reason, DryRun: ratelimit.IsDryRun(p.Enforce)}
	switch change.To {
	case breaker.Open:
		event.Kind, event.Cause, event.Delay = observe.Trip, verdict.CauseFailure, change.OpenFor
	case breaker.Closed:
		event.Kind = observe.Recover
	default:
		return
	}
	s.registry.Observer.Emit(ctx, p.Counters, s.registry.Clock.Now(), &event)
}

// NeverPaths records which paths of an inbound route reach an inner adapter whose
// policy has degrade: never. A rejected request does not reach the inner adapter,
// so only earlier requests can show that it would have.
type NeverPaths struct {
	isReached atomic.Bool // by any path
	// pathHashes holds recent paths. The lowest bit is set if the path reached the policy.
	pathHashes atomic.Pointer[[1024]atomic.Uint64]
}

func (n *NeverPaths) findCell(path string) (cell *atomic.Uint64, hash uint64) {
	if n.pathHashes.Load() == nil {
		n.pathHashes.CompareAndSwap(nil, new([1024]atomic.Uint64))
	}
	cells, hash := n.pathHashes.Load(), xxhash.Sum64String(path)
	return &cells[hash>>32%uint64(len(cells))], hash &^ 1
}

// Record stores whether a request for path reached such a policy.
func (n *NeverPaths) Record(path string, hasReached bool) {
	switch cell, hash := n.findCell(path); {
	case hasReached:
		n.isReached.Store(true)
		cell.Store(hash | 1)
	case cell.Load()&^1 != hash:
		cell.Store(hash)
	}
}

// MayReach reports whether some path has reached such a policy, and path is not known to avoid it.
func (n *NeverPaths) MayReach(path string) bool {
	if n == nil || !n.isReached.Load() {
		return false
	}
	cell, hash := n.findCell(path)
	return cell.Load() != hash
}
