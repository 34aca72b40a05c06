package seawall_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// serviceChain is a frontend that calls a backend over a socket. The backend queries a database.
type serviceChain struct {
	front, back *fixture
	handler     http.Handler
	value       atomic.Pointer[string] // nil while the database is down
}

func newServiceChain(t *testing.T, frontRules string) *serviceChain {
	c := &serviceChain{front: newFixture(t, frontRules), back: newFixture(t, "policies: {db: {"+lastGoodKeys+"}}")}
	server := httptest.NewServer(httpmw.Middleware(c.back.Guard)(newHandler(c.back.newGuardedFunc("db", func(context.Context) (string, error) {
		if value := c.value.Load(); value != nil {
			return *value, nil
		}
		return "", errBroken
	}))))
	t.Cleanup(server.Close)
	client := &http.Client{Transport: httpmw.Transport(c.front.Guard, server.Client().Transport)}
	c.handler = httpmw.Middleware(c.front.Guard)(newHandler(func(ctx context.Context) (string, error) {
		return fetchBody(ctx, client, server.URL)
	}))
	return c
}

func (c *serviceChain) sendRequest() *httptest.ResponseRecorder {
	return serveGet(c.handler, "/", "192.0.2.1")
}

func TestMarkerPropagatesThroughTwoServicesAndPreventsCaching(t *testing.T) {
	for name, text := range map[string]string{
		"with no policy": "{}",
		"with last_good": "policies: {in: {inbound: [/], last_good: {shared: true}}, out: {outbound: [/], last_good: {shared: true}}}",
	} {
		t.Run(name, func(t *testing.T) {
			c := newServiceChain(t, text)
			c.value.Store(new("stock"))
			assertEqual(t, "marker while healthy", c.sendRequest().Header().Get(verdict.Header), "")
			c.front.override(rules.OverrideCopies, "", "purge")

			c.value.Store(nil)
			w := c.sendRequest()
			assertEqual(t, "body", w.Body.String(), "stock")
			assertEqual(t, "marker", w.Header().Get(verdict.Header), "last-good; cause=failure")
			assertEqual(t, "caching", w.Header().Get("Cache-Control"), "no-store")

			c.back.override(rules.OverrideCopies, "", "purge")
			assertEqual(t, "status after the backend's cache is purged", c.sendRequest().Code, http.StatusInternalServerError)
		})
	}
}

func TestDegradeNeverTurnsDegradedResponseIntoError(t *testing.T) {
	for name, text := range map[string]string{
		"on the request": "policies: {in: {inbound: [/], degrade: never}, out: {outbound: [/], default: {}}}",
		"with no match":  "policies: {in: {inbound: [/], degrade: never}}",
		"on the call":    "policies: {out: {outbound: [/], degrade: never}}",
	} {
		t.Run(name, func(t *testing.T) {
			c := newServiceChain(t, text)
			c.value.Store(new("stock"))
			assertEqual(t, "a healthy body", c.sendRequest().Body.String(), "stock")
			c.value.Store(nil)
			_, err := fetchBody(t.Context(), &http.Client{Transport: inMemoryTransport(c.handler.ServeHTTP)}, "http://front.test/")
			assertErrorContains(t, err, "500", seawall.ErrDegraded.Error())
			events := c.front.Snapshot().Events
			if !slices.ContainsFunc(events, func(e observe.Event) bool { return e.Kind == observe.Block && errors.Is(e.Err, seawall.ErrDegraded) }) {
				t.Errorf("no block among %v", events)
			}
		})
	}
}

const nestedRules = `policies:
  p: {` + lastGoodKeys + `}
  plain: {}
  strict: {degrade: never, ` + defaultKeys + `}
  cached: {` + lastGoodKeys + `}
  fixed: {` + defaultKeys + `}
`

func TestMarkerPropagatesThroughNestedCalls(t *testing.T) {
	for _, outer := range []string{"p", "plain"} {
		runWithFakeClock(t, nestedRules, func(t *testing.T, f *fixture) {
			f.doWith(t.Context(), "cached", "k", succeed)
			advanceTime(7 * time.Second)
			o := f.doWith(t.Context(), outer, "k", f.newGuardedFunc("plain", f.newGuardedFunc("cached", fail)))
			o.assertDegraded(t, "real", verdict.StepLastGood, verdict.CauseFailure)
			assertEqual(t, "age", o.Age, 7*time.Second)
			f.doWith(t.Context(), outer, "k", succeed).assertSuccess(t)
		})
	}
}

func TestValueDerivedFromFallbackIsNotCached(t *testing.T) {
	runWithFakeClock(t, nestedRules, func(t *testing.T, f *fixture) {
		f.do(succeed)
		advanceTime(time.Second)
		assertEqual(t, "value", f.do(f.newGuardedFunc("fixed", fail)).value, "default")
		f.do(fail).assertDegraded(t, "real", verdict.StepLastGood, verdict.CauseFailure)
	})
}

func TestMarkerDoesNotPropagateToSiblingCalls(t *testing.T) {
	runWithFakeClock(t, nestedRules, func(t *testing.T, f *fixture) {
		f.do(func(ctx context.Context) (string, error) {
			f.doWith(ctx, "fixed", "k", fail)
			f.doWith(ctx, "cached", "k", succeed).assertSuccess(t)
			return "real", nil
		})
		f.doWith(t.Context(), "cached", "k", fail).assertDegraded(t, "real", verdict.StepLastGood, verdict.CauseFailure)
	})
}

func TestResponseHasMarkerOfLowestStep(t *testing.T) {
	runWithFakeClock(t, nestedRules, func(t *testing.T, f *fixture) {
		f.doWith(t.Context(), "cached", "k", succeed)
		h := httpmw.Middleware(f.Guard)(newHandler(func(ctx context.Context) (string, error) {
			var calls sync.WaitGroup
			for _, name := range []string{"cached", "fixed", "cached"} {
				calls.Go(func() { f.doWith(ctx, name, "k", fail) })
			}
			calls.Wait()
			return "page", nil
		}))
		assertEqual(t, "marker", serveGet(h, "/", "192.0.2.1").Header().Get(verdict.Header), "default; cause=failure")
	})
}

func TestFirstRequestHasMarkerWithLateBoundDependency(t *testing.T) {
	runWithFakeClock(t, "policies: {p: {inbound: [/other], "+defaultKeys+"}}", func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(f.newGuardedFunc("p", fail)))
		assertEqual(t, "marker of a function", serveGet(h, "/", "192.0.2.1").Header().Get(verdict.Header), "default; cause=failure")
	})
	runWithFakeClock(t, formatPolicy("outbound: [/], default: {}"), func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(func(ctx context.Context) (string, error) {
			client := &http.Client{Transport: httpmw.Transport(f.Guard, inMemoryTransport(newHandler(fail).ServeHTTP))}
			return fetchBody(ctx, client, "http://back.test/")
		}))
		assertEqual(t, "marker of a client created in the handler", serveGet(h, "/", "192.0.2.1").Header().Get(verdict.Header), "default; cause=failure")
	})
}

func TestDegradeNeverAppliesAtAnyDepth(t *testing.T) {
	runWithFakeClock(t, nestedRules, func(t *testing.T, f *fixture) {
		f.doWith(t.Context(), "cached", "k", succeed)
		for _, fn := range []callFunc{fail, f.newGuardedFunc("fixed", fail), f.newGuardedFunc("plain", f.newGuardedFunc("cached", fail))} {
			f.doWith(t.Context(), "strict", "k", fn, withFallbackFunc(succeed)).assertError(t, errBroken)
		}
		f.doWith(t.Context(), "fixed", "k", fail).assertDegraded(t, "default", verdict.StepDefault, verdict.CauseFailure)
	})
}

func TestMarkerPropagatesToServerOfAnotherGuard(t *testing.T) {
	for _, serverRules := range []string{formatPolicy("inbound: /, last_good: {shared: true}"), formatPolicy("inbound: /, breaker: {}"), formatPolicy("inbound: /other")} {
		runWithFakeClock(t, serverRules, func(t *testing.T, server *fixture) {
			client := newFixture(t, formatPolicy("read_only: true, default: {body: placeholder}"))
			dependency := succeed
			handler := httpmw.Middleware(server.Guard)(newHandler(func(ctx context.Context) (string, error) {
				return client.newGuardedFunc("p", dependency)(ctx)
			}))
			assertEqual(t, "healthy body", serveGet(handler, "/", "192.0.2.1").Body.String(), "real")

			dependency = fail
			w := serveGet(handler, "/", "192.0.2.1")
			assertEqual(t, "degraded body", w.Body.String(), "placeholder")
			assertEqual(t, "marker", w.Header().Get(verdict.Header), "default; cause=failure")
			assertEqual(t, "Cache-Control", w.Header().Get("Cache-Control"), "no-store")

			if server.Rules().Policies["p"].LastGood != nil {
				server.override(rules.OverrideBreaker, "p", "open")
				assertEqual(t, "cached body", serveGet(handler, "/", "192.0.2.1").Body.String(), "real")
			}
		})
	}
}

func TestOuterFallbackIsNotServedForInnerNeverRoute(t *testing.T) {
	withPlaceholder := seawall.WithFallback("p", func(context.Context, fallback.Request) (fallback.Answer, error) {
		return fallback.Answer{Body: []byte("placeholder")}, nil
	})
	for name, c := range map[string]struct {
		keys    string
		options []seawall.Option
	}{
		"default":  {keys: "default: {body: placeholder}"},
		"preset":   {keys: "presets: {/orders/1: {body: placeholder}, /orders/2: {body: placeholder}, /products: {body: placeholder}}"},
		"function": {options: []seawall.Option{withPlaceholder}},
	} {
		t.Run(name, func(t *testing.T) {
			outerRules := formatPolicy("inbound: /, breaker: {}, " + c.keys)
			runWithFakeClock(t, outerRules, func(t *testing.T, outer *fixture) {
				inner := newFixture(t, formatPolicy("degrade: never"))
				mux := http.NewServeMux()
				mux.Handle("/orders/{id}", httpmw.Middleware(inner.Guard, httpmw.Only("p"))(newHandler(succeed)))
				mux.Handle("/products", newHandler(succeed))
				handler := httpmw.Middleware(outer.Guard)(mux)
				serveGet(handler, "/products", "192.0.2.1")
				assertEqual(t, "healthy order", serveGet(handler, "/orders/1", "192.0.2.1").Body.String(), "real")

				outer.apply(formatPolicy("inbound: /, timeout: 1m, " + c.keys))
				outer.override(rules.OverrideBreaker, "p", "open")
				assertEqual(t, "served order", serveGet(handler, "/orders/1", "192.0.2.1").Code, http.StatusServiceUnavailable)
				assertEqual(t, "another order", serveGet(handler, "/orders/2", "192.0.2.1").Code, http.StatusServiceUnavailable)
				assertEqual(t, "products", serveGet(handler, "/products", "192.0.2.1").Body.String(), "placeholder")
				assertEqual(t, "warnings", outer.countLogLines("degrade: never", "inbound"), 1)
			}, c.options...)
		})
	}
}
