package seawall_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// backgroundWorkRules makes a Guard start every type of goroutine and timer that it has.
const backgroundWorkRules = `
edge: {concurrency: {adaptive: true}}
features: {f: {off_when: [{cpu: 100%, for: 1h}, {breaker_open: p}]}}
policies:
  p: {read_only: true, timeout: 1s, concurrency: {adaptive: true}, breaker: {}, retry: {}, last_good: {}}
`

func TestNewReportsAllValidationErrors(t *testing.T) {
	g, err := seawall.New(rules.Set{Policies: map[string]rules.Policy{
		"a": {Timeout: -time.Second},
		"b": {Feature: "undeclared"},
	}})
	problems, _ := errors.AsType[*rules.Error](err)
	if g != nil || problems == nil || len(problems.Problems) != 2 {
		t.Fatalf("got %v and %v, expected two problems", g, err)
	}
}

func TestGuardCopiesRules(t *testing.T) {
	set := parseRules(t, formatPolicy("limits: {quota: 2/h}"))
	f := openFixture(t, func(logger seawall.Option) (*seawall.Guard, error) { return seawall.New(set, logger) })
	set.Policies["p"].Limits[0].Quota.Count = 100
	f.Rules().Policies["p"].Limits[0].Quota.Count = 100
	assertNoError(t, f.SetPresets("p", nil)) // reads the rules again
	assertEqual(t, "admitted", f.countAdmitted(5), 2)
}

func TestGuardsHaveIndependentState(t *testing.T) {
	for _, f := range []*fixture{newFixture(t, formatPolicy("limits: {quota: 2/h}")), newFixture(t, formatPolicy("limits: {quota: 2/h}"))} {
		assertEqual(t, "admitted", f.countAdmitted(5), 2)
	}
}

func TestCloseStopsAllGoroutinesAndTimers(t *testing.T) {
	runWithFakeClock(t, backgroundWorkRules, func(t *testing.T, f *fixture) {
		s := newTierFixture(t, f)
		assertNoError(t, f.Override(rules.Override{Kind: rules.OverrideFeature, Name: "f", Value: "off", Until: time.Now().Add(time.Minute)}))
		f.do(succeed)
		f.do(hang)
		assertNoError(t, f.Close())
		checks, lines := s.checks.Load(), f.countLogLines()
		advanceTime(time.Hour)
		assertEqual(t, "readiness checks", s.checks.Load(), checks)
		assertEqual(t, "lines logged", f.countLogLines(), lines)
	})
}

func TestClosedGuardEnforcesRulesAndRejectsChanges(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: {quota: 3/m}, timeout: 1s, "+lastGoodKeys), func(t *testing.T, f *fixture) {
		f.do(succeed)
		release := f.startBlockedCalls(1)
		assertNoError(t, f.Close())
		release()
		f.do(hang).assertDegraded(t, "real", verdict.StepLastGood, verdict.CauseTimeout)
		f.do(succeed).assertDegraded(t, "real", verdict.StepLastGood, verdict.CauseLimit)
		assertEqual(t, "blocked", f.getPolicySnapshot("p").Traffic.Blocked, 1)

		_, err := seawall.NewTiers(f.Guard, "late", fallback.Level[string]{
			Name: "only", Load: newLevelLoader("only"), Ready: func(context.Context) error { return nil },
		})
		assertErrorContains(t, err, "closed")
		assertErrorContains(t, f.Apply(parseRules(t, formatPolicy(""))), "closed")
		assertErrorContains(t, f.SetPresets("p", nil), "closed")
		assertErrorContains(t, f.Override(rules.Override{Kind: rules.OverrideBreaker, Name: "p", Value: "open"}), "closed")
		f.Subscribe(func(e observe.Event) { t.Errorf("a closed guard reported %v", e) })
		f.do(succeed)
	})
}

func TestCloseIsSafeConcurrentlyWithAllMethods(t *testing.T) {
	sets := []rules.Set{parseRules(t, backgroundWorkRules), parseRules(t, backgroundWorkRules+"store: {max_keys: 10}\n")}
	for round := range 30 {
		runWithFakeClock(t, backgroundWorkRules, func(t *testing.T, f *fixture) {
			expiry := time.Now().Add(time.Duration(round%3) * time.Millisecond)
			var group sync.WaitGroup
			for _, operation := range []func(i int){
				func(int) { f.do(succeed) },
				func(int) { f.do(hang) },
				func(i int) { _ = f.Apply(sets[i%2]) },
				func(int) { _ = f.SetPresets("p", nil) },
				func(int) {
					_ = f.Override(rules.Override{Kind: rules.OverrideBreaker, Name: "p", Value: "open", Until: expiry})
				},
				func(int) { f.Subscribe(func(observe.Event) { f.Snapshot() }) },
				func(int) { f.Inbound("p") },
				func(i int) { _, _ = seawall.NewTiers(f.Guard, string(rune('a'+i)), new(tierFixture).buildLevels()...) },
				func(int) { _ = f.Close() },
				func(int) { _ = f.Close() },
			} {
				group.Go(func() {
					for i := range 3 {
						time.Sleep(time.Duration(round%2) * time.Millisecond)
						operation(i)
					}
				})
			}
			group.Wait()
			assertEqual(t, "permits in use", f.getPolicySnapshot("p").Slots.InUse, 0)
		})
	}
}

func TestSnapshotReportsCountersAndState(t *testing.T) {
	keys := "limits: {quota: 9/m, by: key}, concurrency: {max: 4}, breaker: {consecutive: 2, open_for: 30s}, " + lastGoodKeys
	runWithFakeClock(t, formatPolicy(keys), func(t *testing.T, f *fixture) {
		defer f.startBlockedCalls(1)()
		f.repeatCall(3, succeed)
		f.repeatCall(3, fail)
		advanceTime(10 * time.Second)

		s := f.Snapshot()
		p := s.Policies[0]
		assertEqual(t, "passed, failed, blocked, degraded",
			[...]uint64{p.Traffic.Passed, p.Traffic.Failed, p.Traffic.Blocked, p.Traffic.Degraded}, [...]uint64{3, 2, 1, 3})
		assertEqual(t, "permits", *p.Slots, observe.Slots{InUse: 1, Limit: 4})
		assertEqual(t, "limit", p.Limits[0].Algorithm+" "+p.Limits[0].Rate, "quota 9/m")
		assertEqual(t, "breaker", p.Breakers[0], observe.Breaker{State: "open", Calls: 5, Failures: 2, Consecutive: 2, NextProbe: 20 * time.Second})
		assertEqual(t, "entries, hits, keys", [...]int{s.Store.Copies, int(s.Store.Hits), s.Store.Keys}, [...]int{1, 3, 1})
		assertEqual(t, "fleet", s.Fleet, observe.Fleet{})
		assertEqual(t, "the latest event", s.Events[0].Kind, observe.Degrade)
	})
}

func TestSnapshotHasBreakerPerPatternAndHost(t *testing.T) {
	runWithFakeClock(t, formatPolicy("outbound: [/], breaker: {consecutive: 1}"), func(t *testing.T, f *fixture) {
		client := &http.Client{Transport: httpmw.Transport(f.Guard, inMemoryTransport(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Host == "bad.test" {
				w.WriteHeader(http.StatusBadGateway)
			}
		}))}
		for _, host := range []string{"good.test", "bad.test", "GOOD.test"} {
			_, _ = fetchBody(t.Context(), client, "http://"+host+"/")
		}
		var actual []string
		for _, b := range f.getPolicySnapshot("p").Breakers {
			actual = append(actual, b.Route+" "+b.Host+" "+b.State)
		}
		assertEqual(t, "breakers", strings.Join(actual, ", "), "/ bad.test:80 open, / good.test:80 closed")
	})
}

func TestSnapshotContainsNoValueKeyOrAddress(t *testing.T) {
	runWithFakeClock(t, formatPolicy("inbound: [/], limits: [{quota: 1/m, by: ip}], "+lastGoodKeys), func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(newConstantFunc("secret page", nil)))
		for range 2 {
			f.doWith(t.Context(), "p", "secret key", newConstantFunc("secret value", nil))
			serveGet(h, "/secret", "192.0.2.1")
		}
		text, err := json.Marshal(f.Snapshot())
		assertNoError(t, err)
		if strings.Contains(string(text), "secret") || strings.Contains(string(text), "192.0.2") {
			t.Errorf("the snapshot is %s", text)
		}
	})
}

func TestSubscriberReceivesEventsInOrderAndMayCallGuard(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {consecutive: 1, open_for: 1h}"), func(t *testing.T, f *fixture) {
		var kinds []string
		f.Subscribe(func(e observe.Event) {
			kinds = append(kinds, e.Kind.String())
			if e.Kind == observe.Block && f.getBreakerSnapshot().State == "open" {
				f.override(rules.OverrideBreaker, "p", "reset")
			}
		})
		f.repeatCall(2, fail)
		advanceTime(0)
		assertEqual(t, "events", strings.Join(kinds, " "), "trip block recover override")
		f.do(succeed).assertSuccess(t)
	})
}

func TestBlockedSubscriberDelaysNoCallAndCancelStopsEvents(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: {quota: 1/m}"), func(t *testing.T, f *fixture) {
		eventCount, unblock := 0, make(chan struct{})
		cancel := f.Subscribe(func(observe.Event) { eventCount++; <-unblock })
		assertEqual(t, "admitted", f.countAdmitted(5000), 1)
		advanceTime(0)
		cancel()
		close(unblock)
		f.do(succeed).assertError(t, seawall.ErrLimited)
		advanceTime(0)
		assertEqual(t, "events received", eventCount, 1)
	})
}

func TestSubscriberMayCloseGuard(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: {quota: 1/m}"), func(t *testing.T, f *fixture) {
		closed := make(chan error)
		f.Subscribe(func(observe.Event) { closed <- f.Close() })
		f.repeatCall(2, succeed)
		assertNoError(t, <-closed)
	})
}

// logFunc is an io.Writer that calls itself for each log line.
type logFunc func()

func (f logFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestLogHandlerMayCallSnapshot(t *testing.T) {
	const text = "features: {f: {}}\n"
	var g *seawall.Guard
	var snapshots []observe.Snapshot
	log := logFunc(func() { snapshots = append(snapshots, g.Snapshot()) })
	g, err := seawall.New(parseRules(t, text+formatPolicy("breaker: {consecutive: 1}")), seawall.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	assertNoError(t, err)
	defer g.Close()
	_, err = seawall.NewTiers(g, "prices", new(tierFixture).buildLevels()...)
	assertNoError(t, err)

	_, _ = seawall.Do(t.Context(), g, "p", "", fail)
	for _, o := range []rules.Override{
		{Kind: rules.OverrideBreaker, Name: "p", Value: "reset"},
		{Kind: rules.OverrideFeature, Name: "f", Value: "off"},
		{Kind: rules.OverrideTier, Name: "prices", Value: "2"},
	} {
		assertNoError(t, g.Override(o))
	}
	assertNoError(t, g.Apply(parseRules(t, text+formatPolicy("timeout: 1s"))))
	last := snapshots[len(snapshots)-1]
	assertEqual(t, "the digest, as the reload is logged", last.Rules.Digest, g.Snapshot().Rules.Digest)
	assertEqual(t, "overrides", len(last.Overrides), 2)
}

// assertMisconfiguration checks that the snapshot and one error in the log name fix, or that neither has a finding if fix is "".
func assertMisconfiguration(t *testing.T, f *fixture, fix string) {
	t.Helper()
	findings := f.Snapshot().Misconfigurations
	if fix == "" {
		assertEqual(t, "findings", strings.Join(findings, "; "), "")
		return
	}
	assertEqual(t, "finding count", len(findings), 1)
	assertEqual(t, findings[0], strings.Contains(findings[0], fix), true)
	assertEqual(t, "errors in the log", f.countLogLines("level=ERROR", fix), 1)
}

func sendForwarded(handler http.Handler, peer string, clientIndex int) int {
	req, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	req.RemoteAddr = peer + ":1234"
	req.Header.Set("X-Forwarded-For", "203.0.113."+strconv.Itoa(clientIndex))
	handler.ServeHTTP(w, req)
	return w.Code
}

func TestUntrustedProxyIsReportedAndIgnored(t *testing.T) {
	limited := formatPolicy("inbound: /, limits: {quota: 1/h, by: ip}")
	for peer, requestCount := range map[string]int{"10.0.0.1": 2, "198.51.100.1": 10} {
		runWithFakeClock(t, limited, func(t *testing.T, f *fixture) {
			handler := httpmw.Middleware(f.Guard)(newHandler(succeed))
			assertEqual(t, "first client", sendForwarded(handler, peer, 0), http.StatusOK)
			for i := 1; i < requestCount; i++ {
				assertEqual(t, "another client", sendForwarded(handler, peer, i), http.StatusTooManyRequests)
			}
			assertMisconfiguration(t, f, "trusted_proxies: private")

			f.apply("edge: {trusted_proxies: [" + peer + "]}\n" + limited)
			assertEqual(t, "after the fix", sendForwarded(handler, peer, 99), http.StatusOK)
			assertMisconfiguration(t, f, "")
		})
	}
}

func TestOccasionalForwardingHeaderIsNotReported(t *testing.T) {
	runWithFakeClock(t, formatPolicy("inbound: /, limits: {quota: 1/h, by: ip}"), func(t *testing.T, f *fixture) {
		handler := httpmw.Middleware(f.Guard)(newHandler(succeed))
		for i := range 40 {
			sendForwarded(handler, "198.51.100.1", i)
			serveGet(handler, "/", "198.51.100.2")
		}
		assertMisconfiguration(t, f, "")

		sendForwarded(handler, "10.0.0.1", 0)
		assertMisconfiguration(t, f, "trusted_proxies")
		advanceTime(time.Hour)
		assertMisconfiguration(t, f, "")
	})
}

func TestClientIPHeaderWithoutTrustedProxiesIsReported(t *testing.T) {
	runWithFakeClock(t, "edge: {client_ip_header: CF-Connecting-IP}", func(t *testing.T, f *fixture) {
		assertMisconfiguration(t, f, "trusted_proxies: private")
	})
}

func TestAlwaysEmptyKeyIsReportedUntilItHasValue(t *testing.T) {
	runWithFakeClock(t, formatPolicy(`inbound: /, limits: {quota: 1000/h, by: "key:user"}`), func(t *testing.T, f *fixture) {
		user := ""
		handler := httpmw.Middleware(f.Guard, httpmw.Key("user", func(*http.Request) string { return user }))(newHandler(succeed))
		sendRequests := func(count int) {
			for range count {
				serveGet(handler, "/", "192.0.2.1")
			}
		}
		sendRequests(99)
		assertMisconfiguration(t, f, "")
		sendRequests(1)
		assertMisconfiguration(t, f, "Key function")

		user = "ann"
		sendRequests(1)
		user = ""
		sendRequests(200)
		assertMisconfiguration(t, f, "")
	})
}
