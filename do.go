package seawall

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/codec"
	"github.com/seawall-go/seawall/internal/engine"
	"github.com/seawall-go/seawall/internal/scratch"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// Do calls fn under the named policy, on the caller's goroutine. fn should return when
// its context ends, which is how the policy's timeout reaches it.
//
// Under read_only: true the call is a read, which may be retried and degraded. key is then
// the cache key of its last-good value, so it must contain everything that the value
// depends on, including the user. A degraded value comes with a nil error; [Report] tells
// it from a real one. Each cached value that is returned is a new copy.
//
// The error is fn's own or a [*Refusal]. By default every error is a failure, except
// sql.ErrNoRows; see [Classify].
func Do[T any](ctx context.Context, g *Guard, policy, key string, fn func(context.Context) (T, error), opts ...DoOption) (value T, err error) {
	h := &functionHandler[T]{engine: g.engine, fn: fn, policyName: policy, key: key}
	for _, opt := range opts {
		opt(&h.doConfig)
	}
	call := engine.FunctionCall{PolicyName: policy, Key: key, IsIdempotent: h.isIdempotent, NeedsMarker: h.info != nil}
	if h.fallback != nil {
		if call.Fallback, err = h.adaptFallback(); err != nil {
			return value, err
		}
	}
	var summary adapter.Summary
	err = g.engine.ExecuteFunction[T](ctx, &call, h, &value, &summary)
	if h.info != nil {
		*h.info = Info{Attempts: summary.AttemptCount}
		if err == nil {
			h.info.Mark, h.info.Age = summary.Mark, summary.Age
		}
	}
	return value, err
}

// functionHandler is the adapter for [Do].
type functionHandler[T any] struct {
	doConfig
	engine          *engine.Engine
	fn              func(context.Context) (T, error)
	policyName, key string
	hasCacheKey     bool
	// fallbackValue receives the result of the function from [Fallback], which needs no encoding.
	fallbackValue *T
}

func (h *functionHandler[T]) Header(string) []string { return nil }

func (h *functionHandler[T]) LimitKey(kind rules.KeyKind, name string) (string, bool) {
	switch {
	case kind == rules.ByRoute:
		return h.policyName, true
	case name == "":
		return h.key, true
	}
	value, isSet := h.keys[name]
	return value, isSet && kind == rules.ByKey
}

func (h *functionHandler[T]) BuildCacheKey(key *adapter.CacheKey) bool {
	key.Variant, h.hasCacheKey = reflect.TypeFor[T]().String(), true
	return true
}

func (h *functionHandler[T]) SendRequest(ctx context.Context, attempt adapter.Attempt) (value T, result adapter.Result) {
	if value, result.Err = h.fn(ctx); result.Err != nil {
		if refusal, isRefusal := errors.AsType[*Refusal](result.Err); isRefusal {
			result.SetRejection(refusal.Cause)
		} else if !errors.Is(result.Err, sql.ErrNoRows) {
			result.Outcome = verdict.Failure
		}
	}
	if h.classify != nil {
		result.SetOutcome(h.classify(result.Err))
	}
	switch {
	case result.Outcome != verdict.Success:
	case result.Err != nil: // a real response, which contradicts the cached value
		result.Invalidation = adapter.Gone
	case h.hasCacheKey && attempt.Info().IsCacheable:
		h.record(attempt, value)
	}
	return value, result
}

func (h *functionHandler[T]) record(attempt adapter.Attempt, value T) {
	if text, isText := codec.AsString(&value); isText {
		if recorder := attempt.RecordResponse(adapter.Result{}, adapter.ResponseHead{Size: int64(len(text))}); recorder != nil {
			recorder.AppendString(text)
		}
		return
	}
	var head adapter.ResponseHead
	var data []byte
	if bytes, isBytes := any(&value).(*[]byte); isBytes {
		data = *bytes
	} else {
		buffer := scratch.Get()
		defer scratch.Put(buffer)
		var err error
		if data, err = codec.Append(*buffer, value); err != nil {
			h.engine.Warn(h.policyName, "last_good cannot cache type "+reflect.TypeFor[T]().String()+" because it does not round-trip "+
				"through JSON: export its fields, or implement json.Marshaler and json.Unmarshaler", err)
			head.Header = adapter.Fields{{Name: "Cache-Control", Value: "no-store"}} // invalidates the earlier value
		}
		*buffer = data
	}
	head.Size = int64(len(data))
	if recorder := attempt.RecordResponse(adapter.Result{}, head); recorder != nil {
		recorder.Append(data)
	}
}

func (h *functionHandler[T]) DecodeFallback(response adapter.Fallback) (T, error) {
	switch {
	case response.Mark.Step == verdict.StepLastGood:
		return codec.Decode[T](response.Body)
	case response.Mark.Step == verdict.StepFunc && h.fallbackValue != nil:
		return *h.fallbackValue, nil
	}
	return codec.DecodeJSON[T](response.Body)
}

func (h *functionHandler[T]) DiscardResponse(T) {}

func (h *functionHandler[T]) CanReplay() bool { return true }

// adaptFallback returns the function from [Fallback] as a step of the fallback chain.
func (h *functionHandler[T]) adaptFallback() (fallback.Func, error) {
	fn, isSameType := h.fallback.(typedFallback[T])
	if !isSameType {
		return nil, fmt.Errorf("seawall: the fallback returns %s, but the function returns %s", h.fallback.resultType(), reflect.TypeFor[T]())
	}
	value := new(T)
	h.fallbackValue = value
	return func(ctx context.Context, request fallback.Request) (_ fallback.Answer, err error) {
		*value, err = fn(ctx, request.Cause)
		return fallback.Answer{}, err
	}, nil
}
