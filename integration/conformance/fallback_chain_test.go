package conformance

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func newFallbackResponse(text string) fallback.Answer {
	return fallback.Answer{Body: []byte(strconv.Quote(text))}
}

// withFallbackFunc gives the policy a fallback function whose body is the result of fn.
func withFallbackFunc(fn func(context.Context, fallback.Request) (string, error)) seawall.Option {
	return seawall.WithFallback(policyName, func(ctx context.Context, req fallback.Request) (fallback.Answer, error) {
		text, err := fn(ctx, req)
		return newFallbackResponse(text), err
	})
}

// stockPolicy is the policy of the nested calls that callStock makes.
const stockPolicy = `stock: {read_only: true, default: {body: '"none"'}}`

func (f *fixture) callStock(ctx context.Context, err error) (string, error) {
	return seawall.Do(ctx, f.guard, "stock", "1", func(context.Context) (string, error) { return "plenty", err })
}

var errBroken = errors.New("broken")

var fallbackChain = []behaviour{
	{"the steps run in order", all, func(f *fixture) {
		var funcErr error
		f.start(allFallbacks, withFallbackFunc(func(context.Context, fallback.Request) (string, error) { return "func", funcErr }))
		f.doCall(call{})
		f.doCall(call{backend: failure}).assertCached("fresh")
		f.advanceTime(6 * time.Minute)
		f.doCall(call{backend: failure}).assertDegraded("preset; cause=failure", "preset")
		f.apply(`default: {body: '"default"'}`)
		f.doCall(call{backend: failure}).assertDegraded("func; cause=failure", "func")
		funcErr = errBroken
		f.doCall(call{backend: failure}).assertDegraded("default; cause=failure", "default")
		f.apply(``)
		f.doCall(call{backend: failure}).assertBackendError(503)
	}},
	{"a preset is served only for its target", overHTTP | function, func(f *fixture) {
		f.start(allFallbacks)
		f.doCall(call{item: "2", backend: failure}).assertDegraded("default; cause=failure", "default")
	}},
	{"SetPresets adds presets", all, func(f *fixture) {
		f.start(``)
		assertEqual(f, "error", f.guard.SetPresets(policyName, map[string]fallback.Answer{f.target: newFallbackResponse("coded")}), nil)
		f.doCall(call{backend: failure}).assertDegraded("preset; cause=failure", "coded")
	}},
	{"a fallback function receives the cause", all, func(f *fixture) {
		f.start(`breaker: {consecutive: 2}, timeout: 1s`, withFallbackFunc(func(_ context.Context, req fallback.Request) (string, error) {
			return req.Policy + " " + req.Path + " " + req.Cause.String(), nil
		}))
		f.doCall(call{backend: failure}).assertDegraded("func; cause=failure", "shop "+f.target+" failure")
		f.doCall(call{backend: hang}).assertDegraded("func; cause=timeout", "shop "+f.target+" timeout")
		f.doCall(call{}).assertDegraded("func; cause=breaker-open", "shop "+f.target+" breaker-open")
	}},
	{"the next step runs if a fallback function panics", all, func(f *fixture) {
		f.start(`default: {body: '"default"'}`, withFallbackFunc(func(context.Context, fallback.Request) (string, error) { panic("oops") }))
		f.doCall(call{backend: failure}).assertDegraded("default; cause=failure", "default")
	}},
	{"a fallback function times out after 100ms", all, func(f *fixture) {
		f.start(`default: {body: '"default"'}`, withFallbackFunc(func(context.Context, fallback.Request) (string, error) {
			time.Sleep(time.Minute)
			return "late", nil
		}))
		f.doCall(call{backend: failure}).assertDegraded("default; cause=failure", "default").assertDuration(100 * ms)
		f.advanceTime(time.Minute)
	}},
	{"a fallback function cannot make guarded calls", all, func(f *fixture) {
		f.extraPolicies = stockPolicy
		f.start(`default: {body: '"default"'}`, withFallbackFunc(func(ctx context.Context, _ fallback.Request) (string, error) {
			return f.callStock(ctx, nil)
		}))
		f.doCall(call{backend: failure}).assertDegraded("default; cause=failure", "default")
	}},
	{"a write never receives a fallback", all, func(f *fixture) {
		f.hasWrites = true
		f.start(allFallbacks+`, timeout: 1s, breaker: {consecutive: 4}`,
			withFallbackFunc(func(context.Context, fallback.Request) (string, error) { return "func", nil }))
		f.doCall(call{kind: write})
		f.doCall(call{kind: idempotentWrite})
		for _, kind := range []kind{write, idempotentWrite} {
			f.doCall(call{kind: kind, backend: failure}).assertBackendError(503)
			f.doCall(call{kind: kind, backend: hang}).assertRejected(verdict.CauseTimeout)
		}
		f.doCall(call{kind: write}).assertRejected(verdict.CauseBreakerOpen)
	}},
	{"a fallback that can never apply is logged once, with the fix", overGRPC | function, func(f *fixture) {
		f.hasWrites = true
		f.start(`default: {body: '"default"'}`)
		f.repeatCall(3, call{kind: write, backend: failure})
		f.assertLogged("read_only: true", 1)
	}},
	{"read_only makes every call a read", networked, func(f *fixture) {
		f.start(`read_only: true, last_good: {}`)
		f.doCall(call{kind: write})
		f.doCall(call{kind: write, backend: failure}).assertCached("fresh")
		f.doCall(call{kind: write, item: "2", backend: failure}).assertNotCached()
		f.doCall(call{kind: read, backend: failure}).assertNotCached()
	}},
	{"a fallback that does not decode into the reply is skipped", overGRPC, func(f *fixture) {
		f.start(`default: {body: '{"no": "such field"}'}`)
		f.doCall(call{backend: failure}).assertBackendError(503)
	}},
	{"a cancelled call runs no fallback", all, func(f *fixture) {
		f.start(allFallbacks)
		f.startCall(call{backend: hang}).cancelAndWait()
		assertEqual(f, "degrades", len(f.getEvents(observe.Degrade)), 0)
	}},
	{"a response derived from a fallback has a marker and is not stored", servers | function, func(f *fixture) {
		f.extraPolicies = stockPolicy
		f.start(`last_good: {}`)
		f.doCall(call{backend: respondWith("whole")})
		patched := backend{body: "patched", onAttempt: func(ctx context.Context) { _, _ = f.callStock(ctx, errBroken) }}
		f.doCall(call{backend: patched}).assertDegraded("default; cause=failure", "patched")
		f.doCall(call{backend: failure}).assertCached("whole")
	}},
	{"degrade never propagates to nested calls", servers | function, func(f *fixture) {
		f.extraPolicies = stockPolicy
		f.start(`degrade: never`)
		errs := make(chan error, 1)
		x := f.doCall(call{backend: backend{onAttempt: func(ctx context.Context) {
			_, err := f.callStock(ctx, errBroken)
			errs <- err
		}}})
		assertEqual(f, "the inner call's error", <-errs, errBroken)
		x.assert(x.code == http.StatusOK && x.marker == "", "no degradation marker")
	}},
	{"degrade never takes precedence over a fallback function", all, func(f *fixture) {
		f.start(`degrade: never`, withFallbackFunc(func(context.Context, fallback.Request) (string, error) { return "func", nil }))
		f.doCall(call{backend: failure}).assertBackendError(503)
	}},
}
