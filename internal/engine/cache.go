package engine

import (
	"cmp"
	"strconv"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/verdict"
)

// cacheKeyStage builds the cache key before SendRequest can change the request. It rejects nothing.
type cacheKeyStage struct{ holdsNothing }

func (cacheKeyStage) isConfigured(route *policy.Route) bool {
	return route.Policy.LastGood != nil || route.Policy.Chain.Func != nil
}

func (cacheKeyStage) acquire(a *attempt) (event, *rejection) {
	a.buildCacheKey()
	return 0, nil
}

// buildCacheKey runs once for a read whose cache entry or fallback function needs the request's content.
func (a *attempt) buildCacheKey() {
	if !a.hasCacheKey && a.isRead && !a.request.IsStream && (cacheKeyStage{}).isConfigured(a.route) {
		a.hasCacheKey = true
		target := a.newCacheTarget()
		a.now = a.engine.Cache.Prepare(&a.cacheRequest, &target, a.fallbackFunc != nil, a.now)
	}
}

func (c *call) newCacheTarget() fallback.Target {
	target := fallback.Target{
		Request: &c.request, Reader: c.reader, Direction: uint8(c.route.Direction), Client: c.address,
		EndpointID: c.endpoint.id, PolicyName: c.policy.Name, Rules: c.policy.LastGood,
	}
	if c.route.Pattern != nil {
		target.Pattern = c.route.Pattern.String()
	}
	return target
}

// takeInvalidationLocked returns the invalidation of result, or zero if it is not to be applied, or has been.
func (a *attempt) takeInvalidationLocked(result *adapter.Result) adapter.Invalidation {
	invalidation := result.Invalidation
	// A 404 that was derived from a fallback says nothing about the real data.
	if invalidation == 0 || invalidation == a.lastInvalidation || invalidation != adapter.Written && a.isDerivedFromFallback(result) {
		return 0
	}
	a.lastInvalidation = invalidation
	return invalidation
}

// invalidate runs before the caller can see the response that causes it.
func (c *call) invalidate(invalidation adapter.Invalidation) {
	switch {
	case invalidation == 0:
	case invalidation == adapter.Written:
		if !c.isRead && c.engine.HasCache(c.route.Direction) {
			target := c.newCacheTarget()
			c.engine.Cache.InvalidateWrite(&target, c.engine.Config().AllCacheRules)
		}
	case c.cacheRequest.Invalidate(invalidation):
		c.Warn("last_good no longer shares the entries of route "+strconv.Quote(cmp.Or(c.newCacheTarget().Pattern, c.policy.Name))+
			", which returned 401 or 403 to a request without credentials: remove shared and set last_good.by "+
			"to what identifies a caller, or set public: true if anyone may see its responses", nil)
	}
}

func (h *attemptHandle) applyInvalidation(result adapter.Result) {
	if a := h.lock(); a != nil {
		invalidation := a.takeInvalidationLocked(&result)
		a.unlockAndApply(new(effects), func() { a.invalidate(invalidation) })
	}
}

func (h *attemptHandle) RecordResponse(result adapter.Result, head adapter.ResponseHead) adapter.Recorder {
	if result.Invalidation != 0 { // that of a redirect must precede its own entry
		h.applyInvalidation(result)
	}
	a := h.lock()
	if a == nil {
		return nil
	}
	if !a.cacheRequest.IsCacheable() || result.Outcome != verdict.Success || a.policy.IsCachingSuspended ||
		a.ctx.Err() != nil || a.isDeclaredStream(&result) || a.isDerivedFromFallback(&result) {
		a.mu.Unlock()
		return nil
	}
	// An entry could be served to a later request before that reached the inner degrade: never.
	isCallerUnknown := a.recorder.Start(&a.cacheRequest, &head, a.hasReachedNever())
	isRecording, engine, p := a.recorder.IsRecording(), a.engine, a.policy
	a.mu.Unlock()
	if isRecording {
		return (*recorderHandle)(h)
	}
	if isCallerUnknown && p.ShouldWarn(policy.WarnUnknownCaller) {
		engine.Warn(p.Name, "last_good does not cache a response whose caller it cannot identify: "+suggestCallerFix(p), nil)
	}
	return nil
}

func suggestCallerFix(p *policy.Policy) string {
	const fix = "set last_good.by, or pass the adapter a Caller function"
	switch cfg := p.LastGood; {
	case len(cfg.By) > 0:
		return "a request lacks a value of last_good.by; each key: needs a Key function of that name"
	case !cfg.Shared:
		return "set shared: true if the response is the same for everyone, " + fix
	case !cfg.Public:
		return "set public: true if the response is the same whatever the credentials, " + fix
	}
	return fix
}

// finishRecording stores the response of a finished attempt, if it is complete, successful and real.
func (a *attempt) finishRecording(result *adapter.Result) {
	if !a.recorder.IsRecording() {
		return
	}
	isComplete := result.IsComplete || a.measurement.outcome == verdict.Success && !a.hasTimedOut
	if result.Outcome == verdict.Success && isComplete && !a.isStream && !a.isDerivedFromFallback(result) {
		a.recorder.Store()
	} else {
		a.recorder.Discard()
	}
}

// recorderHandle implements [adapter.Recorder].
type recorderHandle attemptHandle

// use calls fn with the attempt's recorder, unless the attempt has finished.
func (h *recorderHandle) use(fn func(*fallback.Recorder)) {
	if a := (*attemptHandle)(h).lock(); a != nil {
		defer a.mu.Unlock()
		fn(&a.recorder)
	}
}

func (h *recorderHandle) Append(p []byte) (isRecording bool) {
	h.use(func(r *fallback.Recorder) { isRecording = r.Append(p) })
	return isRecording
}

func (h *recorderHandle) AppendString(s string) (isRecording bool) {
	h.use(func(r *fallback.Recorder) { isRecording = r.AppendString(s) })
	return isRecording
}

func (h *recorderHandle) AddTrailer(trailer adapter.Fields) {
	h.use(func(r *fallback.Recorder) { r.AddTrailer(trailer) })
}

func (h *recorderHandle) Discard() { h.use((*fallback.Recorder).Discard) }
