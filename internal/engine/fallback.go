package engine

import (
	"context"
	"errors"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

// isFallbackEligible reports whether the fallback chain applies to the attempt, dry runs included.
func (a *attempt) isFallbackEligible() bool {
	return a.isRead && !a.request.IsStream && (a.policy.HasFallback || a.fallbackFunc != nil) &&
		!a.forbidsDegradation && !a.isInFallback() && !a.hasReachedNever()
}

func (a *attempt) canFallBack() bool { return !a.isDryRun && a.isFallbackEligible() }

// newFallbackQuery returns the steps that may respond for cause, and what they need.
func (a *attempt) newFallbackQuery(cause verdict.Cause) (query fallback.Query) {
	switch {
	case cause == verdict.CauseDenied,
		cause == verdict.CauseLimit && a.isInbound() && !a.policy.DegradeOnLimit,
		errors.Is(a.ctx.Err(), context.Canceled):
		return query
	case cause == verdict.CauseFeatureOff:
		query.FirstStep = verdict.StepDefault
	default:
		a.buildCacheKey()
		query.FirstStep = verdict.StepLastGood
	}
	query.Cause, query.LastStep = cause, verdict.StepDefault
	query.Path, query.RawQuery, query.IsPathEscaped = a.request.Path, a.request.Query, a.route.Direction != policy.Function
	query.CacheRequest, query.Func, query.Call = &a.cacheRequest, a.fallbackFunc, fallbackCall{a.call}
	if a.route.NeverPaths.MayReach(a.request.Path) {
		query.LastStep = verdict.StepLastGood // has entries only for requests that did not reach that policy
		a.Warn("this policy's route contains one with degrade: never, so its presets, function and default serve only paths "+
			"that are known to avoid that route: give that route an inbound pattern of its own", nil)
	}
	return query
}

// runFallbackChain returns the first step of the chain that handler can decode, and sets
// its marker in summary. It replaces refusal or, if that is nil, a failure with err.
func (a *attempt) runFallbackChain[R any](handler adapter.Handler[R], refusal *verdict.Refusal, err error, summary *adapter.Summary) (response R, isFound bool) {
	cause, retryAfter := verdict.CauseFailure, time.Duration(0)
	if refusal != nil {
		cause, retryAfter = refusal.Cause, refusal.RetryAfter
	}
	if a.isDryRun && cause == verdict.CauseFailure {
		a.reportDryRunFallback(cause)
	}
	if !a.canFallBack() {
		return response, false
	}
	query := a.newFallbackQuery(cause)
	for {
		substitute, isFound := a.policy.Chain.Resolve(a.sharedStore.LimitContext(a.ctx), &query)
		if !isFound {
			return response, false
		}
		substitute.RetryAfter = retryAfter
		if decoded, isValid := a.decodeFallback(handler, &substitute); isValid {
			summary.Mark, summary.Age = substitute.Mark, substitute.Age
			a.parentScope.addMarker(substitute.Mark, substitute.Age)
			a.reportFallback(&substitute, err)
			return decoded, true
		}
		query.FirstStep = substitute.Mark.Step + 1
	}
}

func (c *call) decodeFallback[R any](handler adapter.Handler[R], substitute *adapter.Fallback) (R, bool) {
	response, err := handler.DecodeFallback(*substitute)
	if err != nil {
		c.Warn("the "+substitute.Mark.Step.String()+" fallback does not fit the response's type, and is skipped: correct it", err)
	}
	return response, err == nil
}

// validateFallbacks decodes the preset and default of a remote procedure after its first
// success, so that one of the wrong type is logged before the outage that needs it.
func (a *attempt) validateFallbacks[R any](handler adapter.Handler[R]) {
	if !a.isRead || !a.isRPC() || a.result.Err != nil || a.request.IsStream || !a.policy.ShouldValidateFallbacks(a.request.Path) {
		return
	}
	for _, step := range [...]verdict.Step{verdict.StepPreset, verdict.StepDefault} {
		query := fallback.Query{FirstStep: step, LastStep: step, Path: a.request.Path}
		if substitute, isFound := a.policy.Chain.Resolve(a.ctx, &query); isFound {
			a.decodeFallback(handler, &substitute)
		}
	}
}

// reportDryRunFallback reports the step that would respond if the call were not a dry run, once for each call.
func (a *attempt) reportDryRunFallback(cause verdict.Cause) {
	if !a.isFallbackEligible() || a.hasReportedDryRunFallback.Swap(true) {
		return
	}
	query := a.newFallbackQuery(cause)
	query.IsDryRun = true
	if substitute, isFound := a.policy.Chain.Resolve(a.sharedStore.LimitContext(a.ctx), &query); isFound {
		a.reportFallback(&substitute, nil)
	}
}

func (c *call) reportFallback(substitute *adapter.Fallback, err error) {
	c.engine.Observer.Emit(c.ctx, c.policy.Counters, c.engine.Clock.Now(), &observe.Event{
		Kind: observe.Degrade, Policy: c.policy.Name, Cause: substitute.Mark.Cause, Step: substitute.Mark.Step,
		DryRun: c.isDryRun, Age: substitute.Age, Err: err,
	})
}

// warnIfFallbackIsUnused logs a function or remote procedure that has fallbacks, given that it is not a read.
func (c *call) warnIfFallbackIsUnused() {
	if (c.policy.HasFallback || c.fallbackFunc != nil) && c.request.Method == "" && !c.request.IsStream &&
		c.policy.ShouldWarn(policy.WarnNotRead) {
		c.Warn("fallbacks never apply to this call, which may write: set read_only: true, or mark a gRPC method NO_SIDE_EFFECTS", nil)
	}
}

// fallbackCall implements [fallback.Call].
type fallbackCall struct{ *call }

func (c fallbackCall) NewFuncRequest(cause verdict.Cause) (context.Context, fallback.Request) {
	request := fallback.Request{
		Policy: c.policy.Name, Cause: cause,
		Method: c.request.Method, Host: c.request.Host, Path: c.request.Path, Query: c.request.Query,
	}
	request.Header, request.Body = c.cacheRequest.CloneContent()
	if pattern, path := c.findPattern(); pattern != nil {
		request.PathValues = make(map[string]string)
		for _, name := range pattern.Wildcards() {
			request.PathValues[name] = pattern.WildcardValue(path, name)
		}
	}
	// The caller's deadline may be the reason for the fallback.
	return &requestScope{Context: context.WithoutCancel(c.ctx), isInFallback: true}, request
}

// earlyResponder lets timers and handles, which are not generic, use an [adapter.EarlyResponder].
type earlyResponder interface {
	isSupported(handler adapter.RequestReader) bool
	// respond sends a fallback, or else refusal, which is nil after a failure with err.
	// It returns false if it has neither.
	respond(a *attempt, refusal *verdict.Refusal, err error) bool
}

type typedResponder[R any] struct{}

func (typedResponder[R]) isSupported(handler adapter.RequestReader) bool {
	_, isSupported := handler.(adapter.EarlyResponder[R])
	return isSupported
}

func (typedResponder[R]) respond(a *attempt, refusal *verdict.Refusal, err error) bool {
	responder, isSupported := a.reader.(adapter.EarlyResponder[R])
	if !isSupported {
		return false
	}
	var summary adapter.Summary
	a.summarize(&summary)
	response, isFound := a.runFallbackChain(a.reader.(adapter.Handler[R]), refusal, err, &summary)
	if !isFound {
		if summary.Refusal = refusal; refusal == nil {
			return false
		}
	}
	a.mu.Lock()
	a.responseOwner = ownerEngine
	a.mu.Unlock()
	responder.SendEarlyResponse(response, summary)
	return true
}
