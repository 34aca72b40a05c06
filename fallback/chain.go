package fallback

import (
	"context"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/verdict"
)

// maxRunningFuncs bounds the fallback functions of one chain that run at once, so
// that a function which hangs cannot create goroutines without limit.
const maxRunningFuncs = 10_000

// Chain is one policy's fallbacks: the last-good [Cache], a preset, a function and the
// default, in that order. A Guard builds it from the rules; programs do not use it directly.
type Chain struct {
	// Presets is keyed by path, by path and query, or by the key of seawall.Do.
	Presets map[string]Answer
	// Func, if not nil, has FuncTimeout to return. OnPanic receives its panics.
	Func        Func
	FuncTimeout time.Duration
	OnPanic     func(error)
	// Default, if not nil, is the last step.
	Default *Answer

	runningFuncCount atomic.Int32
}

// HasSteps reports whether the chain has a preset, a function or a default.
func (c *Chain) HasSteps() bool { return len(c.Presets) > 0 || c.Func != nil || c.Default != nil }

// Query selects steps of a [Chain] for one call that has no real response.
type Query struct {
	Cause verdict.Cause
	// FirstStep and LastStep bound the steps that are tried. The zero values select none.
	FirstStep, LastStep verdict.Step
	// CacheRequest finds the last-good response.
	CacheRequest *CacheRequest
	// Path and RawQuery find the preset. An escaped path also matches when unescaped.
	Path, RawQuery string
	IsPathEscaped  bool
	// Func is the chain's function, or one that replaces it for this call. Call provides its arguments.
	Func Func
	Call Call
	// IsDryRun makes Func count as successful without being called.
	IsDryRun bool
}

// Call provides the arguments of a [Func], which are built only if it runs.
type Call interface {
	NewFuncRequest(cause verdict.Cause) (context.Context, Request)
}

// Resolve returns the first step of query that has a response. ctx bounds a read of the shared store.
func (c *Chain) Resolve(ctx context.Context, query *Query) (response adapter.Fallback, isFound bool) {
	for step := query.FirstStep; step <= query.LastStep; step++ {
		var answer Answer
		switch step {
		case verdict.StepLastGood:
			response, isFound = query.CacheRequest.find(ctx)
		case verdict.StepPreset:
			answer, isFound = c.findPreset(query)
		case verdict.StepFunc:
			if isFound = query.Func != nil; isFound && !query.IsDryRun {
				answer, isFound = c.runFunc(query)
			}
		case verdict.StepDefault:
			if isFound = c.Default != nil; isFound {
				answer = *c.Default
			}
		}
		if !isFound {
			continue
		}
		if step != verdict.StepLastGood {
			response = adapter.Fallback{Status: answer.Status, ContentType: answer.ContentType, Header: answer.Header, Trailer: answer.Trailer, Body: answer.Body}
		}
		response.Mark = verdict.Mark{Step: step, Cause: query.Cause}
		return response, true
	}
	return adapter.Fallback{}, false
}

func (c *Chain) findPreset(query *Query) (preset Answer, isFound bool) {
	if len(c.Presets) == 0 {
		return preset, false
	}
	paths := []string{query.Path}
	if unescaped, err := url.PathUnescape(query.Path); err == nil && query.IsPathEscaped {
		paths = append(paths, unescaped)
	}
	for _, path := range paths {
		if preset, isFound = c.Presets[path+"?"+query.RawQuery]; isFound {
			break
		}
		if preset, isFound = c.Presets[path]; isFound {
			break
		}
	}
	return preset, isFound
}

// runFunc calls query.Func on its own goroutine, so that it cannot delay the call past FuncTimeout.
func (c *Chain) runFunc(query *Query) (answer Answer, isFound bool) {
	// The function would take a body that was dropped for an empty one.
	if query.CacheRequest.isBodyDropped || c.runningFuncCount.Load() >= maxRunningFuncs {
		return answer, false
	}
	ctx, request := query.Call.NewFuncRequest(query.Cause)
	ctx, cancel := context.WithTimeout(ctx, c.FuncTimeout)
	defer cancel()

	fn, answers := query.Func, make(chan Answer, 1)
	c.runningFuncCount.Add(1)
	go func() {
		defer c.runningFuncCount.Add(-1)
		defer close(answers)
		defer func() {
			if value := recover(); value != nil {
				c.OnPanic(fmt.Errorf("%v", value))
			}
		}()
		if answer, err := fn(ctx, request); err == nil {
			answers <- answer
		}
	}()
	select {
	case answer, isFound = <-answers:
	case <-ctx.Done():
	}
	return answer, isFound
}
