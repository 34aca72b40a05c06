package engine

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/verdict"
)

// requestScope is the context that links an attempt to the guarded calls made inside it,
// through any Guard. Restrictions propagate inwards, and degradation markers outwards.
// A nil *requestScope is valid, and ignores updates.
type requestScope struct {
	context.Context
	parent             *requestScope
	state              atomic.Pointer[scopeState] // nil until an inner call reports something
	forbidsDegradation bool                       // under degrade: never
	isInFallback       bool                       // inside a fallback function
}

// scopeState is what inner calls have reported. It is immutable.
type scopeState struct {
	// mark has the latest step of the fallback chain that any inner call used, and age the oldest cache entry.
	mark verdict.Mark
	age  time.Duration
	// failureCause is why the latest inner call ended without a response.
	failureCause verdict.Cause
	// innerForbidsDegradation is true if the request has reached an inner server adapter under degrade: never.
	innerForbidsDegradation bool
	// hasSlowClient is true if an inner call timed out while it waited for its caller,
	// as a reverse proxy's does when the proxy's own client is slow.
	hasSlowClient bool
}

type scopeKey struct{}

func (s *requestScope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

func getScope(ctx context.Context) *requestScope {
	s, _ := ctx.Value(scopeKey{}).(*requestScope)
	return s
}

// emptyScopeState is the state of a scope to which nothing has been reported.
var emptyScopeState scopeState

// load returns the current state, which must not be modified.
func (s *requestScope) load() *scopeState {
	if s == nil {
		return &emptyScopeState
	}
	return cmp.Or(s.state.Load(), &emptyScopeState)
}

// update applies modify to the state of s and of all scopes around it.
func (s *requestScope) update(modify func(*scopeState)) {
	for s != nil {
		old, updated := s.state.Load(), new(scopeState)
		if old != nil {
			*updated = *old
		}
		if modify(updated); s.state.CompareAndSwap(old, updated) {
			s = s.parent
		}
	}
}

func (s *requestScope) addMarker(mark verdict.Mark, age time.Duration) {
	s.update(func(state *scopeState) {
		if mark.Step > state.mark.Step {
			state.mark = mark
		}
		state.age = max(state.age, age)
	})
}

// ForbidsDegradation reports whether ctx belongs to a call under degrade: never.
func ForbidsDegradation(ctx context.Context) bool {
	s := getScope(ctx)
	return s != nil && s.forbidsDegradation
}

// MarkDegraded adds mark to the responses of the guarded calls that ctx belongs to.
func MarkDegraded(ctx context.Context, mark verdict.Mark) { getScope(ctx).addMarker(mark, 0) }

func (c *call) isInFallback() bool { return c.parentScope != nil && c.parentScope.isInFallback }

// innermostScope returns the attempt's own scope, or else the one that its call was made in.
func (a *attempt) innermostScope() *requestScope {
	if a.scope != nil {
		return a.scope
	}
	return a.parentScope
}

func (a *attempt) markSlowClient() {
	a.innermostScope().update(func(s *scopeState) { s.hasSlowClient = true })
}

// propagateMarker passes on the marker of a response that a dependency degraded.
// Under degrade: never, it returns the rejection that replaces the response.
func (a *attempt) propagateMarker(result *adapter.Result) *verdict.Refusal {
	switch {
	case !result.Mark.Degraded():
	case a.forbidsDegradation:
		return a.rejectDegraded()
	default:
		a.innermostScope().addMarker(result.Mark, result.Age)
	}
	return nil
}

func (a *attempt) rejectDegraded() *verdict.Refusal {
	r := &rejection{Cause: verdict.CauseFailure, Err: verdict.ErrDegraded, at: a.engine.Clock.Now(), owner: a.policy}
	a.reportRejection(r, false)
	return &r.Refusal
}

// isDerivedFromFallback reports whether the response is degraded, or was made from one that is.
func (a *attempt) isDerivedFromFallback(result *adapter.Result) bool {
	return result.Mark.Degraded() || a.scope.load().mark.Degraded()
}

// hasReachedNever reports whether a server's request has reached an inner adapter under degrade: never.
func (a *attempt) hasReachedNever() bool {
	return a.isInbound() && a.scope.load().innerForbidsDegradation
}

// recordNeverPath remembers the result of hasReachedNever for later requests, which may be rejected first.
func (a *attempt) recordNeverPath() {
	if a.isInbound() && a.isRead && a.policy.Chain.HasSteps() {
		a.route.NeverPaths.Record(a.request.Path, a.hasReachedNever())
	}
}
