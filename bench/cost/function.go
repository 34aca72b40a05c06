package main

import (
	"context"
	"fmt"

	"github.com/failsafe-go/failsafe-go"
	"github.com/patrickmn/go-cache"

	"github.com/seawall-go/seawall"
)

// query is a guarded function call. It returns a string, which is immutable and so can be cached
// without cloning.
type query = func(ctx context.Context, key string, fn func(context.Context) (string, error)) (string, error)

func buildFunctions(s *fixture, w workload) []implementation {
	p := w.policy()
	p.ReadOnly = true
	g := s.guard(w, p, nil, nil)
	implementations := []implementation{newFunctionImplementation("seawall", w, func(ctx context.Context, key string, fn func(context.Context) (string, error)) (string, error) {
		return seawall.Do(ctx, g, policyName, key, fn)
	})}
	stack, executorFor := newBaseline[string](w), failsafeByKey(w, failedByError[string], failsafe.With[string])
	limitKey := keyedBy(w, func(key string) string { return key })
	if w.isSupportedByBaseline() {
		implementations = append(implementations, newFunctionImplementation("ulule+gobreaker", w, withLastGoodValue(w, s.telemetry(w),
			func(ctx context.Context, key string, fn func(context.Context) (string, error)) (string, error) {
				return stack.run(ctx, limitKey(key), func() (string, error) { return fn(ctx) })
			})))
	}
	return append(implementations, newFunctionImplementation("failsafe-go", w, withLastGoodValue(w, s.telemetry(w),
		func(ctx context.Context, key string, fn func(context.Context) (string, error)) (string, error) {
			return executorFor(key).WithContext(ctx).GetWithExecution(func(e failsafe.Execution[string]) (string, error) { return fn(e.Context()) })
		})))
}

func withLastGoodValue(w workload, tel *telemetry, next query) query {
	entries := newCache(w)
	return func(ctx context.Context, key string, fn func(context.Context) (string, error)) (string, error) {
		value, err := next(ctx, key, fn)
		tel.count(ctx, w.state)
		if entries == nil {
			return value, err
		}
		if err == nil {
			entries.Set(key, value, cache.DefaultExpiration)
		} else if old, ok := entries.Get(key); ok {
			return old.(string), nil
		}
		return value, err
	}
}

func newFunctionImplementation(name string, w workload, do query) implementation {
	b := newBackend(w)
	var texts []string
	for _, response := range b.responses {
		texts = append(texts, string(response))
	}
	keys := make([]string, w.urls)
	for i := range keys {
		keys[i] = fmt.Sprint("product:", i)
	}
	caller := func() func(int) bool {
		var call int
		var reached bool
		fn := func(context.Context) (string, error) {
			reached = true
			if _, ok := b.respond(call); !ok {
				return "", errFailed
			}
			return selectResponse(w.mix, texts, call), nil
		}
		return func(i int) bool {
			call, reached = i, false
			value, err := do(context.Background(), keys[w.mix.client(i)%len(keys)], fn)
			return w.isExpectedState(i, classifyCall(reached, err)) && (err != nil || len(value) == b.size(i))
		}
	}
	b.prepare(caller())
	return implementation{name, caller}
}

// classifyCall derives a call's state from whether it reached the backend and from err.
func classifyCall(reached bool, err error) state {
	switch {
	case reached && err == nil:
		return allowed
	case reached:
		return failing
	case err == nil:
		return degraded
	}
	return rejected
}
