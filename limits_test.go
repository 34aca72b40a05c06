package seawall_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/rules"
)

func TestEachKeyKindDistinguishesCalls(t *testing.T) {
	for by, c := range map[string]struct{ same, other string }{
		"route":    {"http://b.test/items/2", "http://a.test/search"},
		"host":     {"http://A.test.:8080/search", "http://b.test/items/1?q=x"},
		"path:id":  {"http://a.test/items/%31", "http://a.test/items/2?q=x"},
		"query:q":  {"http://a.test/search?z=1&%71=%78&q=y", "http://a.test/items/1?q=y"},
		"query:no": {"http://a.test/search?no=", "http://a.test/search?no=192.0.2.1"},
	} {
		t.Run(by, func(t *testing.T) {
			runWithFakeClock(t, formatPolicy(`inbound: ["/items/{id}", /search], limits: {quota: 1/m, by: "`+by+`"}`), func(t *testing.T, f *fixture) {
				h := httpmw.Middleware(f.Guard)(newHandler(succeed))
				assertEqual(t, "first", serveGet(h, "http://a.test/items/1?q=x", "192.0.2.1").Code, http.StatusOK)
				assertEqual(t, "same key", serveGet(h, c.same, "192.0.2.1").Code, http.StatusTooManyRequests)
				assertEqual(t, "other key", serveGet(h, c.other, "192.0.2.1").Code, http.StatusOK)
			})
		})
	}
}

func TestExceptScalesBurstUnlessBurstIsOne(t *testing.T) {
	for burst, expected := range map[string]int{"1": 1, "2": 20} {
		runWithFakeClock(t, formatPolicy("limits: {rate: 10/s, by: key, except: {k: 100/s}, burst: "+burst+"}"), func(t *testing.T, f *fixture) {
			assertEqual(t, "admitted", f.countAdmitted(30), expected)
		})
	}
}

func TestRejectedCallConsumesNoLaterLimit(t *testing.T) {
	runWithFakeClock(t, formatPolicy(`limits: [{quota: 3/m}, {quota: 2/m, by: key}, {quota: 1/m, by: "key:user"}]`), func(t *testing.T, f *fixture) {
		assertEqual(t, "the first user", f.countAdmitted(50, seawall.Key("user", "ann")), 1)
		assertEqual(t, "the second", f.countAdmitted(50, seawall.Key("user", "bo")), 1)
		assertEqual(t, "the third, on the same key", f.countAdmitted(1, seawall.Key("user", "cy")), 0)
		f.doWith(t.Context(), "p", "other", succeed, seawall.Key("user", "di")).assertSuccess(t)
	})
}

func (o doResult) getRetryAfter(t *testing.T) time.Duration {
	t.Helper()
	o.assertError(t, seawall.ErrLimited)
	rejection, _ := errors.AsType[*seawall.Refusal](o.err)
	return rejection.RetryAfter
}

func TestRetryAfterCoversAllExhaustedLimits(t *testing.T) {
	for long, expected := range map[string]time.Duration{
		"quota: 2/m":                         time.Minute,
		"quota: 2/m, enforce: 100%":          time.Minute,
		"quota: 3/m, enforce: 100%, by: key": time.Minute, // the rejected call consumes the last unit of this quota
		"quota: 2/m, enforce: 0%":            time.Second,
		"quota: 2/m, enforce: 0%, by: key":   time.Second,
	} {
		runWithFakeClock(t, formatPolicy("limits: [{quota: 2/s}, {"+long+"}, {quota: 9/h}]"), func(t *testing.T, f *fixture) {
			f.countAdmitted(2)
			delay := f.do(succeed).getRetryAfter(t)
			assertEqual(t, long, delay.Round(time.Millisecond), expected)
			advanceTime(delay)
			f.do(succeed).assertSuccess(t)
		})
	}
}

func TestQueuedCallRespectsDeadlineAndCancelsReservation(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: {rate: 1/s, wait: 5s}"), func(t *testing.T, f *fixture) {
		start := time.Now()
		f.do(succeed)
		shortCtx, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
		defer cancel()
		f.doWith(shortCtx, "p", "k", succeed).assertError(t, seawall.ErrLimited)
		assertEqual(t, "time to reject", time.Since(start), 0)

		cancelledCtx, cancelCall := context.WithCancel(t.Context())
		time.AfterFunc(500*time.Millisecond, cancelCall)
		f.doWith(cancelledCtx, "p", "k", succeed).assertError(t, context.Canceled)
		f.do(succeed).assertSuccess(t)
		assertEqual(t, "time to the next token", time.Since(start).Round(time.Millisecond), time.Second)
	})
}

func TestRouteRejectionsConsumeNoGlobalLimit(t *testing.T) {
	for _, limit := range []string{"rate: 2/s", "quota: 2/h"} {
		runWithFakeClock(t, "edge: {limits: {rate: 100/s}}\n"+formatPolicy("inbound: /export, limits: {"+limit+"}"), func(t *testing.T, f *fixture) {
			handler := httpmw.Middleware(f.Guard)(http.NotFoundHandler())
			getStatus := func(path string) int {
				w := httptest.NewRecorder()
				handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
				return w.Code
			}
			for range 200 {
				getStatus("/export")
			}
			assertEqual(t, limit+": another route", getStatus("/other"), http.StatusNotFound)
		})
	}
}

func TestUserRejectionsConsumeNoTenantLimit(t *testing.T) {
	runWithFakeClock(t, formatPolicy(`limits: [{quota: 100/m, by: "key:tenant"}, {quota: 2/m, by: "key:user"}]`), func(t *testing.T, f *fixture) {
		tenant := seawall.Key("tenant", "shop")
		assertEqual(t, "user over the limit", f.countAdmitted(200, tenant, seawall.Key("user", "ann")), 2)
		assertEqual(t, "another user of the tenant", f.countAdmitted(2, tenant, seawall.Key("user", "bob")), 2)
	})
}

func TestRejectedCallerConsumesNoOtherKeyInAnyLimitOrder(t *testing.T) {
	for _, userLimit := range []string{"quota: 2/h", "quota: 2/h, sliding: true", "rate: 2/h", "rate: 2/h, wait: 1s", "quota: 2/h, enforce: 100%"} {
		for _, by := range [][2]string{{"ip", "header:User"}, {"header:Tenant", "header:User"}, {"route", "query:user"}} {
			text := formatPolicy(`inbound: /, limits: [{quota: 5/m, by: "` + by[0] + `"}, {` + userLimit + `, by: "` + by[1] + `"}]`)
			runWithFakeClock(t, text, func(t *testing.T, f *fixture) {
				handler := httpmw.Middleware(f.Guard)(newHandler(succeed))
				countServed := func(user string) (n int) {
					for range 50 {
						req, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?user="+user, nil), httptest.NewRecorder()
						req.Header = http.Header{"Tenant": {"shop"}, "User": {user}}
						if handler.ServeHTTP(w, req); w.Code == http.StatusOK {
							n++
						}
					}
					return n
				}
				assertEqual(t, text, [3]int{countServed("ann"), countServed("bob"), countServed("cy")}, [3]int{2, 2, 1})
			})
		}
	}
}

func TestAdmittedCallComputesEachKeyOnce(t *testing.T) {
	runWithFakeClock(t, formatPolicy(`inbound: /, limits: [{quota: 9/m, by: ip}, {quota: 1/h, by: "key:user"}]`), func(t *testing.T, f *fixture) {
		keyFuncCalls := 0
		user := httpmw.Key("user", func(req *http.Request) string { keyFuncCalls++; return req.URL.Path })
		handler := httpmw.Middleware(f.Guard, user)(newHandler(succeed))
		for _, path := range []string{"/ann", "/bob", "/cy"} {
			assertEqual(t, path, serveGet(handler, "http://a.test"+path, "192.0.2.1").Code, http.StatusOK)
		}
		assertEqual(t, "calls of the key function", keyFuncCalls, 3)
	})
}

func TestRejectedUserConsumesNoRefilledTenantToken(t *testing.T) {
	runWithFakeClock(t, formatPolicy(`limits: [{quota: 1/m, by: "key:user"}, {rate: 3600/h, burst: 1, by: "key:tenant"}]`), func(t *testing.T, f *fixture) {
		tenant := seawall.Key("tenant", "shop")
		assertEqual(t, "user over the limit", f.countAdmitted(9, tenant, seawall.Key("user", "ann")), 1)
		advanceTime(time.Second)
		assertEqual(t, "the same, when the tenant has a token", f.countAdmitted(9, tenant, seawall.Key("user", "ann")), 0)
		assertEqual(t, "another user of the tenant", f.countAdmitted(1, tenant, seawall.Key("user", "bob")), 1)
	})
}

func TestExceptNormalizesHostsAndAddresses(t *testing.T) {
	for _, limit := range []string{
		`by: host, except: {Shop.Example: 3/h}`,
		`by: ip, except: {"2001:db8::3": 3/h, "2001:db8::1": 5/h, "2001:db8::2": 7/h}`, // one prefix
	} {
		runWithFakeClock(t, formatPolicy("inbound: /, limits: {quota: 1/h, "+limit+"}"), func(t *testing.T, f *fixture) {
			served := 0
			handler := httpmw.Middleware(f.Guard)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served++ }))
			for range 10 {
				req := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://shop.example/", nil)
				req.RemoteAddr = "[2001:db8::9]:1234"
				handler.ServeHTTP(httptest.NewRecorder(), req)
			}
			assertEqual(t, limit, served, 3)
		})
	}
}

func TestExceptMatchesFirstKeyOnly(t *testing.T) {
	runWithFakeClock(t, formatPolicy(`limits: {quota: 2/30d, by: ["key:plan", "key:user"], except: {pro: 20/30d}}`), func(t *testing.T, f *fixture) {
		assertEqual(t, "free user named pro", f.countAdmitted(30, seawall.Key("plan", "free"), seawall.Key("user", "pro")), 2)
		assertEqual(t, "user named pro without a plan", f.countAdmitted(30, seawall.Key("plan", ""), seawall.Key("user", "pro")), 2)
		assertEqual(t, "pro plan", f.countAdmitted(30, seawall.Key("plan", "pro"), seawall.Key("user", "ann")), 20)
	})
}

func TestExceptMatchesAddressesAndValuesBesideIP(t *testing.T) {
	for _, by := range []string{`[ip, "query:plan", "query:user"]`, `["query:plan", ip, "query:user"]`} {
		runWithFakeClock(t, formatPolicy(`inbound: /, limits: {quota: 1/h, by: `+by+`, except: {pro: 3/h, 192.0.2.7: 5/h}}`), func(t *testing.T, f *fixture) {
			handler := httpmw.Middleware(f.Guard)(newHandler(succeed))
			countServed := func(query, address string) (admittedCount int) {
				for range 10 {
					if serveGet(handler, "/?"+query, address).Code == http.StatusOK {
						admittedCount++
					}
				}
				return admittedCount
			}
			assertEqual(t, "pro plan", countServed("plan=pro", "192.0.2.1"), 3)
			assertEqual(t, "listed address", countServed("plan=free", "192.0.2.7"), 5)
			assertEqual(t, "user named pro", countServed("plan=free&user=pro", "192.0.2.1"), 1)
			assertEqual(t, "plan named like the address", countServed("plan=192.0.2.7", "192.0.2.1"), 1)
		})
	}
}

// sendWithHeader serves one request with the given header names and values, and returns its status.
func sendWithHeader(handler http.Handler, method, target string, header ...string) int {
	req, w := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	handler.ServeHTTP(w, req)
	return w.Code
}

func TestEquivalentAuthorizationValuesShareOneCounter(t *testing.T) {
	runWithFakeClock(t, formatPolicy(`inbound: /, limits: {quota: 1/h, by: "header:Authorization", except: {"bearer pro": 2/h}}`), func(t *testing.T, f *fixture) {
		handler := httpmw.Middleware(f.Guard)(newHandler(succeed))
		send := func(value string) int { return sendWithHeader(handler, http.MethodGet, "/", "Authorization", value) }
		assertEqual(t, "first request", send("Bearer t"), http.StatusOK)
		for _, variant := range []string{"Bearer t", "bearer t", "BEARER  t", "Bearer\tt", " Bearer t "} {
			assertEqual(t, variant, send(variant), http.StatusTooManyRequests)
		}
		assertEqual(t, "token in another case", send("Bearer T"), http.StatusOK)
		assertEqual(t, "exception", [3]int{send("Bearer pro"), send("BEARER pro"), send("bearer pro")}, [3]int{200, 200, 429})
	})
}

func TestPreflightHasSeparateCounterAndIsNeutral(t *testing.T) {
	for _, by := range []string{"", ", by: ip"} {
		runWithFakeClock(t, formatPolicy("inbound: /, limits: {quota: 3/h"+by+"}, breaker: {consecutive: 3, open_for: 1m}"), func(t *testing.T, f *fixture) {
			handler := httpmw.Middleware(f.Guard)(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if req.Method == http.MethodOptions {
					w.WriteHeader(http.StatusNoContent)
				} else {
					w.WriteHeader(http.StatusInternalServerError)
				}
			}))
			sendPreflight := func() int {
				return sendWithHeader(handler, http.MethodOptions, "/", "Origin", "https://a.test", "Access-Control-Request-Method", "GET")
			}
			assertEqual(t, "request", sendWithHeader(handler, http.MethodGet, "/"), http.StatusInternalServerError)
			for range 2 {
				assertEqual(t, "preflight", sendPreflight(), http.StatusNoContent)
				assertEqual(t, "request", sendWithHeader(handler, http.MethodGet, "/"), http.StatusInternalServerError)
			}
			assertEqual(t, "breaker", f.getBreakerSnapshot().State, "open")
			assertEqual(t, "preflight at an open breaker", sendPreflight(), http.StatusNoContent)
			assertEqual(t, "preflight past its own quota", sendPreflight(), http.StatusTooManyRequests)
		})
	}
}

func TestMethodOverrideIsLimitedByBothPolicies(t *testing.T) {
	const text = `
edge: {limits: {quota: 100/h}}
policies:
  search: {inbound: "GET /search/{term}", limits: {quota: 1/h, by: "path:term"}}
  submit: {inbound: "POST /search/submit", limits: {quota: 1/h}}`
	runWithFakeClock(t, text, func(t *testing.T, f *fixture) {
		handler := httpmw.Middleware(f.Guard)(newHandler(succeed))
		assertEqual(t, "GET", sendWithHeader(handler, http.MethodGet, "/search/a"), http.StatusOK)
		for _, name := range []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"} {
			assertEqual(t, name, sendWithHeader(handler, http.MethodPost, "/search/a", name, "get"), http.StatusTooManyRequests)
		}
		assertEqual(t, "_method", sendWithHeader(handler, http.MethodPost, "/search/a?_method=GET"), http.StatusTooManyRequests)
		assertEqual(t, "plain POST", sendWithHeader(handler, http.MethodPost, "/search/a"), http.StatusOK)
		assertEqual(t, "another term", sendWithHeader(handler, http.MethodPost, "/search/b", "X-HTTP-Method-Override", "GET"), http.StatusOK)
		assertEqual(t, "blocked by search", f.getPolicySnapshot("search").Traffic.Blocked, 4)

		assertEqual(t, "both policies", sendWithHeader(handler, http.MethodPost, "/search/submit", "X-HTTP-Method-Override", "GET"), http.StatusOK)
		assertEqual(t, "the POST's own limit", sendWithHeader(handler, http.MethodPost, "/search/submit"), http.StatusTooManyRequests)
		assertEqual(t, "the GET's limit", sendWithHeader(handler, http.MethodGet, "/search/submit"), http.StatusTooManyRequests)
	})
}

// statusCase is a request, and the status that it gets after the cases before it.
type statusCase struct {
	method, path, peer, viewerAddress string
	expected                          int
}

func assertStatusSequence(t *testing.T, rulesText string, cases []statusCase) {
	t.Helper()
	set, err := rules.Parse([]byte(rulesText))
	if err != nil {
		t.Fatal(err)
	}
	g, err := seawall.New(set, seawall.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	handler := httpmw.Middleware(g)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for i, c := range cases {
		request, recorder := httptest.NewRequest(c.method, c.path, nil), httptest.NewRecorder()
		if c.peer != "" {
			request.RemoteAddr = c.peer
			request.Header.Set("CloudFront-Viewer-Address", c.viewerAddress)
		}
		if handler.ServeHTTP(recorder, request); recorder.Code != c.expected {
			t.Errorf("case %d, %+v: status is %d", i, c, recorder.Code)
		}
	}
}

func TestLimitsApplyToPatternsInOtherRouterSyntax(t *testing.T) {
	assertStatusSequence(t, `
edge: {exempt: /files/public/*}
policies:
  users: {inbound: "GET|POST /users/:id", limits: {quota: 1/h, by: "path:id"}}
  files: {inbound: /files/*filepath, limits: {quota: 1/h}}
  batch: {inbound: "/v1/items:batch", limits: {quota: 1/h}}
`, []statusCase{
		{method: "GET", path: "/users/7", expected: 200},
		{method: "POST", path: "/users/7", expected: 429},
		{method: "PUT", path: "/users/7", expected: 200},
		{method: "POST", path: "/users/8", expected: 200},
		{method: "GET", path: "/users/8", expected: 429},
		{method: "GET", path: "/files/a", expected: 200},
		{method: "GET", path: "/files/b/c", expected: 429},
		{method: "GET", path: "/files/public/b/c", expected: 200},
		{method: "POST", path: "/v1/items:batch", expected: 200},
		{method: "POST", path: "/v1/items:batch", expected: 429},
		{method: "POST", path: "/v1/items:get", expected: 200},
	})
}

func TestViewerAddressIdentifiesClientBehindPrivateProxy(t *testing.T) {
	assertStatusSequence(t, `
edge: {trusted_proxies: private, client_ip_header: CloudFront-Viewer-Address, limits: {quota: 1/h, by: ip}}
`, []statusCase{
		{"GET", "/", "10.0.0.1:1", "2001:db8:b:1:11:22:33:44:50003", 200},
		{"GET", "/", "10.0.0.1:1", "2001:db8:b:2:11:22:33:44:50003", 200},
		{"GET", "/", "100.64.0.1:1", "2001:db8:b:1::44:443", 429},
		{"GET", "/", "203.0.113.7:1", "2001:db8:b:3::1:443", 200},
		{"GET", "/", "203.0.113.7:1", "2001:db8:b:4::1:443", 429}, // a public peer's header is ignored
	})
}

// unresponsiveStore never responds, but still reports that it is up.
type unresponsiveStore struct {
	fleet.Connection
	timeout time.Duration
}

func (s *unresponsiveStore) Join(fleet.Callbacks) fleet.Connection { return s }
func (s *unresponsiveStore) SetTimeout(d time.Duration)            { s.timeout = d }
func (s *unresponsiveStore) Up() bool                              { return true }
func (s *unresponsiveStore) Close()                                {}

func (s *unresponsiveStore) ReplicaCount() int { return 1 }

func (s *unresponsiveStore) Add(string, []byte, *limit.Spec, time.Duration, int64) bool { return false }

func (s *unresponsiveStore) Delay(string, []byte, *limit.Spec, clock.Time) time.Duration { return 0 }

func (s *unresponsiveStore) waitForTimeout(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	<-ctx.Done()
	return ctx.Err()
}

func (s *unresponsiveStore) Take(ctx context.Context, _ string, _ []byte, _ *limit.Spec, _ clock.Time, _ time.Duration) (limit.Decision, error) {
	return limit.Decision{}, s.waitForTimeout(ctx)
}

func (s *unresponsiveStore) Get(ctx context.Context, _ []fleet.Name) ([]fleet.Entry, error) {
	return nil, s.waitForTimeout(ctx)
}

func TestCallWaitsOnceForUnresponsiveStore(t *testing.T) {
	text := "fleet: {timeout: 1s}\n" + formatPolicy(`read_only: true, last_good: {shared: true},
  limits: [{quota: 9/s, fleet: true}, {quota: 9/m, fleet: true}, {quota: 1/h, fleet: true}]`)
	runWithFakeClock(t, text, func(t *testing.T, f *fixture) {
		for _, expected := range []error{errBroken, seawall.ErrLimited} {
			start := time.Now()
			f.do(fail).assertError(t, expected)
			assertEqual(t, "duration", time.Since(start), time.Second)
		}
	}, seawall.WithFleet(new(unresponsiveStore)))
}

// slowStore admits every call after latency.
type slowStore struct {
	unresponsiveStore
	latency time.Duration
}

func (s *slowStore) Join(fleet.Callbacks) fleet.Connection { return s }

func (s *slowStore) Take(ctx context.Context, _ string, _ []byte, _ *limit.Spec, _ clock.Time, _ time.Duration) (limit.Decision, error) {
	select {
	case <-time.After(s.latency):
		return limit.Decision{OK: true, Remaining: 1}, nil
	case <-ctx.Done():
		return limit.Decision{}, ctx.Err()
	}
}

func TestSharedLimitsOfCallShareOneTimeout(t *testing.T) {
	limits := formatPolicy("limits: [{quota: 9/s, fleet: true}, {quota: 9/m, fleet: true}, {quota: 1/h, fleet: true}]")
	for _, c := range []struct {
		onError            string
		latency, wait      time.Duration
		admitted, warnings int
	}{
		{"local", 300 * time.Millisecond, 900 * time.Millisecond, 3, 0},
		{"local", 700 * time.Millisecond, time.Second, 1, 1},
		{"local", 2 * time.Second, 6 * time.Second, 3, 0}, // as in a process that was paused
		{"allow", 700 * time.Millisecond, time.Second, 3, 1},
		{"refuse", 700 * time.Millisecond, time.Second, 0, 1},
	} {
		runWithFakeClock(t, "fleet: {timeout: 1s, on_error: "+c.onError+"}\n"+limits, func(t *testing.T, f *fixture) {
			start := time.Now()
			assertEqual(t, c.onError+": admitted", f.countAdmitted(3), c.admitted)
			assertEqual(t, c.onError+": duration per call", time.Since(start)/3, c.wait)
			advanceTime(0)
			assertEqual(t, c.onError+": warnings", f.countLogLines("fleet.timeout"), c.warnings)
		}, seawall.WithFleet(&slowStore{latency: c.latency}))
	}
}

func TestQueueTimeDoesNotCountTowardsStoreTimeout(t *testing.T) {
	text := "fleet: {timeout: 1s, on_error: refuse}\n" +
		formatPolicy("limits: [{quota: 9/s, fleet: true}, {rate: 1/m, wait: 2m}, {quota: 9/h, fleet: true}]")
	runWithFakeClock(t, text, func(t *testing.T, f *fixture) {
		assertEqual(t, "admitted", f.countAdmitted(2), 2)
	}, seawall.WithFleet(&slowStore{latency: 400 * time.Millisecond}))
}

func TestRetryAfterCoversLocalLimitsWhileStoreIsDown(t *testing.T) {
	text := "fleet: {replicas: 2}\n" + formatPolicy("limits: [{quota: 4/s, fleet: true}, {quota: 4/m, fleet: true}]")
	runWithFakeClock(t, text, func(t *testing.T, f *fixture) {
		f.countAdmitted(2)
		advanceTime(f.do(succeed).getRetryAfter(t))
		f.do(succeed).assertSuccess(t)
	}, seawall.WithFleet(new(unresponsiveStore)))
}
