package seawall_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

const defaultKeys = "read_only: true, default: {body: default}"

func newFallbackResponse(body string) fallback.Answer { return fallback.Answer{Body: []byte(body)} }

func TestFallbackStepsRunInOrder(t *testing.T) {
	fn := seawall.WithFallback("p", func(_ context.Context, req fallback.Request) (fallback.Answer, error) {
		if req.Path == "d" {
			return fallback.Answer{}, errors.New("no response")
		}
		return newFallbackResponse("func"), nil
	})
	keys := defaultKeys + ", last_good: {}, presets: {a: {body: preset}, b: {body: preset}}"
	runWithFakeClock(t, formatPolicy(keys), func(t *testing.T, f *fixture) {
		f.doWith(t.Context(), "p", "a", newConstantFunc("last-good", nil))
		for i, key := range []string{"a", "b", "c", "d"} {
			step := verdict.StepLastGood + verdict.Step(i)
			f.doWith(t.Context(), "p", key, fail).assertDegraded(t, step.String(), step, verdict.CauseFailure)
			e := f.getEvents(observe.Degrade)[i]
			assertEqual(t, "event", e, observe.Event{
				Kind: observe.Degrade, Time: e.Time, Policy: "p", Cause: verdict.CauseFailure, Step: step, Err: errBroken,
			})
		}
	}, fn)
}

func TestFallbackFunctionReceivesEachCause(t *testing.T) {
	for cause, keys := range map[verdict.Cause]string{
		verdict.CauseLimit:           "limits: {quota: 1/m}",
		verdict.CauseFeatureDegraded: "feature: f",
		verdict.CauseOverload:        "concurrency: {max: 1}",
		verdict.CauseBreakerOpen:     "breaker: {consecutive: 1}",
		verdict.CauseTimeout:         "timeout: 1s",
	} {
		t.Run(cause.String(), func(t *testing.T) {
			runWithFakeClock(t, "features: {f: {degraded: true}}\n"+formatPolicy("read_only: true, "+keys), func(t *testing.T, f *fixture) {
				f.do(fail)
				if cause == verdict.CauseOverload {
					defer f.startBlockedCalls(1)()
				}
				returnCause := seawall.Fallback(func(_ context.Context, c verdict.Cause) (string, error) { return c.String(), nil })
				f.do(hang, returnCause).assertDegraded(t, cause.String(), verdict.StepFunc, cause)
			})
		})
	}
}

func TestWriteNeverReceivesFallback(t *testing.T) {
	runWithFakeClock(t, formatPolicy("last_good: {}, presets: {k: {}}, default: {}"), func(t *testing.T, f *fixture) {
		callFallback := seawall.Fallback(func(context.Context, verdict.Cause) (string, error) { return "own", nil })
		f.do(succeed)
		f.do(fail).assertError(t, errBroken)
		f.do(fail, seawall.Idempotent(), callFallback).assertError(t, errBroken)
		assertEqual(t, "cache entries", f.Snapshot().Store.Copies, 0)
		assertEqual(t, "warnings", f.countLogLines("fallbacks never apply", "read_only: true"), 1)
	})
}

func TestPresetKeyThatIsNotPathIsLogged(t *testing.T) {
	runWithFakeClock(t, formatPolicy("inbound: /products/, presets: {products/1: {}, /products/2: {}}"), func(t *testing.T, f *fixture) {
		assertEqual(t, "warnings", [...]int{f.countLogLines("never applies"), f.countLogLines("never applies", "products/1")}, [...]int{1, 1})
	})
}

func TestPresetsAndDefaultsDecodeIntoValueType(t *testing.T) {
	keys := `read_only: true, presets: {good: {body: '{"Name":"kettle"}'}, bad: {body: '{"Colour":"red"}'}}, default: {body: '{"Name":"any"}'}`
	runWithFakeClock(t, formatPolicy(keys), func(t *testing.T, f *fixture) {
		for _, c := range [][2]string{{"good", "kettle"}, {"bad", "any"}, {"bad", "any"}, {"other", "any"}} {
			actual, err := seawall.Do(t.Context(), f.Guard, "p", c[0], newConstantFunc(product{}, errBroken))
			assertNoError(t, err)
			assertEqual(t, c[0], actual.Name, c[1])
		}
		assertEqual(t, "warnings", f.countLogLines("preset fallback does not fit"), 1)
	})
}

func TestUndecodableDefaultReturnsOriginalError(t *testing.T) {
	for _, body := range []string{"default", "''"} {
		runWithFakeClock(t, formatPolicy("read_only: true, default: {body: "+body+"}"), func(t *testing.T, f *fixture) {
			_, err := seawall.Do(t.Context(), f.Guard, "p", "k", newConstantFunc(0, errBroken))
			assertEqual(t, "error", err, errBroken)
			assertEqual(t, "degrades", len(f.getEvents(observe.Degrade)), 0)
		})
	}
}

func TestSetPresetsOverridesRulesAndPersistsAcrossApply(t *testing.T) {
	keys := "read_only: true, presets: {k: {body: rules}, other: {body: rules}}"
	runWithFakeClock(t, formatPolicy(keys), func(t *testing.T, f *fixture) {
		presets := map[string]fallback.Answer{"k": newFallbackResponse("code"), "hot": newFallbackResponse("code")}
		assertNoError(t, f.SetPresets("p", presets))
		clear(presets)
		f.apply(formatPolicy(keys + ", timeout: 1s"))
		f.do(fail).assertDegraded(t, "code", verdict.StepPreset, verdict.CauseFailure)
		assertEqual(t, "a key only in the rules", f.doWith(t.Context(), "p", "other", fail).value, "rules")

		assertNoError(t, f.SetPresets("p", nil))
		f.do(fail).assertDegraded(t, "rules", verdict.StepPreset, verdict.CauseFailure)
		f.doWith(t.Context(), "p", "hot", fail).assertError(t, errBroken)
	})
}

func TestSetPresetsPreservesPolicyState(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, limits: {quota: 2/m}, breaker: {consecutive: 1, open_for: 1m}"), func(t *testing.T, f *fixture) {
		f.do(fail)
		advanceTime(time.Second)
		assertNoError(t, f.SetPresets("p", map[string]fallback.Answer{"k": newFallbackResponse("code")}))
		f.do(succeed).assertDegraded(t, "code", verdict.StepPreset, verdict.CauseBreakerOpen)
		f.do(succeed).assertDegraded(t, "code", verdict.StepPreset, verdict.CauseLimit)
	})
}

func withFallbackFunc(fn callFunc) seawall.DoOption {
	return seawall.Fallback(func(ctx context.Context, _ verdict.Cause) (string, error) { return fn(ctx) })
}

func TestFallbackFunctionTimesOut(t *testing.T) {
	for keys, timeout := range map[string]time.Duration{"": 100 * time.Millisecond, "fallback_timeout: 1s": time.Second} {
		runWithFakeClock(t, formatPolicy(defaultKeys+", "+keys), func(t *testing.T, f *fixture) {
			f.do(fail, withFallbackFunc(withDelay(timeout-1, succeed))).assertDegraded(t, "real", verdict.StepFunc, verdict.CauseFailure)
			for _, overrun := range []callFunc{hang, withDelay(time.Minute, succeed)} {
				start := time.Now()
				f.do(fail, withFallbackFunc(overrun)).assertDegraded(t, "default", verdict.StepDefault, verdict.CauseFailure)
				assertEqual(t, "duration", time.Since(start), timeout)
			}
			advanceTime(time.Minute)
		})
	}
}

func TestFallbackFunctionThatFailsOrPanicsIsSkipped(t *testing.T) {
	runWithFakeClock(t, formatPolicy(defaultKeys), func(t *testing.T, f *fixture) {
		panics := func(context.Context) (string, error) { panic("boom") }
		exits := func(context.Context) (string, error) { runtime.Goexit(); return "", nil }
		for _, fn := range []callFunc{newConstantFunc("part", errBroken), panics, panics, exits} {
			f.do(fail, withFallbackFunc(fn)).assertDegraded(t, "default", verdict.StepDefault, verdict.CauseFailure)
		}
		assertEqual(t, "warnings", f.countLogLines("panicked", "boom"), 1)
	})
}

func TestGuardedCallFromFallbackFunctionIsRejected(t *testing.T) {
	runWithFakeClock(t, "policies: {p: {read_only: true}, other: {outbound: [/], limits: {quota: 1/m}, "+defaultKeys+"}}", func(t *testing.T, f *fixture) {
		client := &http.Client{Transport: httpmw.Transport(f.Guard, inMemoryTransport(func(http.ResponseWriter, *http.Request) {
			t.Error("a fallback's request was sent")
		}))}
		var nestedCall, request doResult
		f.do(fail, withFallbackFunc(func(ctx context.Context) (string, error) {
			nestedCall = f.doWith(ctx, "other", "k", succeed)
			request.value, request.err = fetchBody(ctx, client, "http://other.test/")
			return "own", nil
		})).assertDegraded(t, "own", verdict.StepFunc, verdict.CauseFailure)
		nestedCall.assertError(t, seawall.ErrOverloaded)
		request.assertError(t, seawall.ErrOverloaded)
		f.doWith(t.Context(), "other", "k", succeed).assertSuccess(t) // the rejected calls consumed no quota
	})
}

func TestFallbackFunctionInheritsContextValuesButNotDeadline(t *testing.T) {
	type key struct{}
	runWithFakeClock(t, formatPolicy("read_only: true"), func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), key{}, "value"), 5*time.Second)
		defer cancel()
		f.doWith(ctx, "p", "k", hang, withFallbackFunc(func(ctx context.Context) (string, error) {
			return ctx.Value(key{}).(string), ctx.Err()
		})).assertDegraded(t, "value", verdict.StepFunc, verdict.CauseFailure)
	})
}

func TestCallFallbackReplacesPolicyFallback(t *testing.T) {
	fn := seawall.WithFallback("p", func(context.Context, fallback.Request) (fallback.Answer, error) {
		return newFallbackResponse("policy"), nil
	})
	runWithFakeClock(t, formatPolicy(defaultKeys), func(t *testing.T, f *fixture) {
		assertEqual(t, "with its own", f.do(fail, withFallbackFunc(newConstantFunc("own", nil))).value, "own")
		assertEqual(t, "with its own failing", f.do(fail, withFallbackFunc(fail)).value, "default")
		assertEqual(t, "with none", f.do(fail).value, "policy")
	}, fn)
}

func TestFallbackOfWrongTypeReturnsErrorBeforeCall(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true"), func(t *testing.T, f *fixture) {
		o := f.do(succeed, seawall.Fallback(func(context.Context, verdict.Cause) (int, error) { return 0, nil }))
		assertErrorContains(t, o.err, "int", "string")
		assertEqual(t, "value", o.value, "")
	})
}

func TestFallbackFunctionMayRetainRequest(t *testing.T) {
	var requests []fallback.Request
	fn := seawall.WithFallback("p", func(_ context.Context, req fallback.Request) (fallback.Answer, error) {
		requests = append(requests, req)
		return newFallbackResponse("func"), nil
	})
	runWithFakeClock(t, formatPolicy(`inbound: ["GET /products/{id}"]`), func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(fail))
		ids := []string{"a", "b"}
		for _, id := range ids {
			req := httptest.NewRequest(http.MethodGet, "http://shop.test/products/"+id+"?lang=en", nil)
			req.Header.Set("X-User", id)
			h.ServeHTTP(httptest.NewRecorder(), req)
		}
		for i, id := range ids {
			req := requests[i]
			assertEqual(t, "request",
				[...]string{req.Policy, req.Method, req.Host, req.Path, req.Query, req.PathValues["id"], req.Header.Get("x-user")},
				[...]string{"p", "GET", "shop.test", "/products/" + id, "lang=en", id, id})
		}
	}, fn)
}

const lastGoodKeys = "read_only: true, last_good: {max_age: 1m}"

type product struct {
	Name   string
	Tags   []string
	Stock  map[string]int
	Parent *product
}

func TestCacheServesLatestValueUntilMaxAge(t *testing.T) {
	runWithFakeClock(t, formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		f.do(newConstantFunc("older", nil))
		advanceTime(time.Second)
		f.do(newConstantFunc("newer", nil))
		for age := 11 * time.Second; age < time.Minute; age += 11 * time.Second {
			advanceTime(11 * time.Second)
			o := f.do(fail)
			o.assertDegraded(t, "newer", verdict.StepLastGood, verdict.CauseFailure)
			assertEqual(t, "age", o.Age, age)
			assertEqual(t, "age in the event", f.getEvents(observe.Degrade)[age/(11*time.Second)-1].Age, age)
		}
		advanceTime(6 * time.Second)
		f.do(fail).assertError(t, errBroken)
	})
}

func TestCacheIsNotUsedWhenCallSucceeds(t *testing.T) {
	runWithFakeClock(t, formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		f.do(newConstantFunc("old", nil))
		f.do(succeed).assertSuccess(t)
	})
}

func TestCacheEntryIsScopedToPolicyKeyAndType(t *testing.T) {
	runWithFakeClock(t, "policies: {p: {"+lastGoodKeys+"}, q: {"+lastGoodKeys+"}}", func(t *testing.T, f *fixture) {
		f.do(newConstantFunc("7", nil))
		f.doWith(t.Context(), "q", "k", fail).assertError(t, errBroken)
		for _, key := range []string{"", "K", "k/", "k?", "%6b", "./k"} {
			f.doWith(t.Context(), "p", key, fail).assertError(t, errBroken)
		}
		if n, err := seawall.Do(t.Context(), f.Guard, "p", "k", newConstantFunc(0, errBroken)); !errors.Is(err, errBroken) {
			t.Errorf("the cached string was decoded as the int %d", n)
		}
		f.do(fail).assertDegraded(t, "7", verdict.StepLastGood, verdict.CauseFailure)
	})
}

// assertEntryIsImmutable calls mutate on each value that Do returns, and checks that the cache entry does not change.
func assertEntryIsImmutable[T any](t *testing.T, newValue func() T, mutate func(T)) {
	runWithFakeClock(t, formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		fn := newConstantFunc(newValue(), nil)
		for range 3 {
			actual, err := seawall.Do(t.Context(), f.Guard, "p", "k", fn)
			if err != nil || !reflect.DeepEqual(actual, newValue()) {
				t.Fatalf("got %+v, %v; expected %+v", actual, err, newValue())
			}
			mutate(actual)
			fn = newConstantFunc(actual, errBroken)
		}
	})
}

func TestMutatingReturnedValueDoesNotChangeCacheEntry(t *testing.T) {
	assertEntryIsImmutable(t, func() []byte { return []byte("\x00\xffraw") }, func(b []byte) { clear(b) })
	assertEntryIsImmutable(t, func() map[string][]int { return map[string][]int{"a": {1}} }, func(m map[string][]int) { m["a"][0]++ })
	assertEntryIsImmutable(t,
		func() *product {
			return &product{"kettle", []string{"steel"}, map[string]int{"york": 3}, &product{Name: "kitchen"}}
		},
		func(p *product) { p.Name, p.Tags[0], p.Stock["york"], p.Parent.Name = "", "", 0, "" })
}

func TestMutatingReturnedValueDoesNotChangeDefault(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, default: {body: text}"), func(t *testing.T, f *fixture) {
		for range 2 {
			actual, _ := seawall.Do(t.Context(), f.Guard, "p", "k", newConstantFunc([]byte(nil), errBroken))
			assertEqual(t, "default", string(actual), "text")
			clear(actual)
		}
	})
}

func TestValueThatDoesNotRoundTripIsNotCachedAndIsLoggedOnce(t *testing.T) {
	type account struct {
		Name    string
		balance int
	}
	runWithFakeClock(t, formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		for balance := range 3 { // balance 0 round-trips, so the first value is cached
			advanceTime(time.Second)
			actual, err := seawall.Do(t.Context(), f.Guard, "p", "k", newConstantFunc(account{"ann", balance}, nil))
			assertNoError(t, err)
			assertEqual(t, "returned value", actual, account{"ann", balance})
		}
		if actual, err := seawall.Do(t.Context(), f.Guard, "p", "k", newConstantFunc(account{}, errBroken)); err == nil {
			t.Errorf("got the cached value %+v, expected none", actual)
		}
		assertEqual(t, "warnings", f.countLogLines("cannot cache type", "balance"), 1)
	})
}

func TestCacheStaysWithinMaxBytes(t *testing.T) {
	runWithFakeClock(t, "store: {max_bytes: 256KiB, max_body: 4KiB}\n"+formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		value := product{Name: strings.Repeat("x", 2000)}
		for i := range 500 {
			_, err := seawall.Do(t.Context(), f.Guard, "p", strconv.Itoa(i), newConstantFunc(value, nil))
			assertNoError(t, err)
		}
		if s := f.Snapshot().Store; s.Copies == 0 || s.Bytes < int64(s.Copies)*2000 || s.Bytes > 256<<10 {
			t.Errorf("the store snapshot is %+v", s)
		}
	})
}

func TestValueOverMaxBodyIsReturnedAndInvalidatesEntry(t *testing.T) {
	runWithFakeClock(t, "store: {max_body: 1KiB}\n"+formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		f.do(succeed)
		advanceTime(time.Second)
		assertEqual(t, "length", len(f.do(newConstantFunc(strings.Repeat("x", 1025), nil)).value), 1025)
		f.do(fail).assertError(t, errBroken)
	})
}

func TestValueOfFailedOrCancelledCallIsNotCached(t *testing.T) {
	runWithFakeClock(t, formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		f.do(succeed)
		f.do(newConstantFunc("part", errBroken))
		ctx, cancel := context.WithCancel(t.Context())
		f.doWith(ctx, "p", "k", func(context.Context) (string, error) { cancel(); return "part", nil })
		f.do(fail).assertDegraded(t, "real", verdict.StepLastGood, verdict.CauseFailure)
	})
}

func TestSlowOlderCallDoesNotRestoreInvalidatedEntry(t *testing.T) {
	runWithFakeClock(t, formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		go f.do(withDelay(2*time.Second, succeed))
		advanceTime(time.Second)
		f.do(fail, seawall.Classify(func(error) verdict.Outcome { return verdict.Success }))
		advanceTime(2 * time.Second)
		f.do(fail).assertError(t, errBroken)
	})
}
