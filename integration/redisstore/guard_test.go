package redisstore_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

func buildLimitRules(fleet, limit string) string {
	return fmt.Sprintf(`
fleet: {%s}
policies:
  api:
    inbound: ["/"]
    limits: [{%s, by: "header:X-User", fleet: true}]
`, fleet, limit)
}

func TestGuardsShareOneLimit(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	for _, limit := range []string{"quota: 30/h", "quota: 30/h, sliding: true", "rate: 1/h, burst: 30"} {
		yaml := buildLimitRules("timeout: 10s", limit)
		a, b, c := startService(t, addr, yaml), startService(t, addr, yaml), startService(t, addr, yaml)
		if ann, bob := countServed("ann", a, b, c), countServed("bob", a, b, c); ann != 30 || bob != 30 {
			t.Errorf("%s: served %d and %d, expected 30 each", limit, ann, bob)
		}
		w := startService(t, addr, yaml).sendRequest("GET /", "X-User: ann")
		if w.Code != http.StatusTooManyRequests || w.Header().Get("Retry-After") == "" || !strings.Contains(w.Header().Get("RateLimit"), "r=0") {
			t.Errorf("%s: a new replica responded with %d %v", limit, w.Code, w.Header())
		}
		if actual := countServed("ann", startService(t, addr, yaml, redisstore.Prefix("other"))); actual != 30 {
			t.Errorf("%s: another service served %d", limit, actual)
		}
	}
}

func TestNewRulesAndOverridesAdmitOnlyTheDifference(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	yaml := buildLimitRules("timeout: 10s", "quota: 10/h")
	a, b := startService(t, addr, yaml), startService(t, addr, yaml)
	countServed("ann", a, b)
	for _, step := range []struct{ quota, expected int }{{10, 0}, {15, 5}} {
		if err := a.Apply(parseRules(t, buildLimitRules("timeout: 10s", fmt.Sprintf("quota: %d/h", step.quota)))); err != nil {
			t.Fatal(err)
		}
		if actual := countServed("ann", a, b); actual != step.expected {
			t.Errorf("at %d: served %d, expected %d", step.quota, actual, step.expected)
		}
	}
	a.applyOverride(rules.Override{Kind: rules.OverrideLimit, Name: "api", Limit: "api", Value: "40/h"})
	b.waitForEvent(observe.Override)
	if actual := countServed("ann", b); actual != 25 {
		t.Errorf("after the override: served %d, expected 25", actual)
	}
}

func TestOnErrorDecidesWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	for mode, expected := range map[string]struct{ served, then int }{
		"local":  {10, http.StatusTooManyRequests},
		"allow":  {320, http.StatusOK},
		"refuse": {0, http.StatusServiceUnavailable},
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := startService(t, redistest.StartUnresponsive(t), buildLimitRules("replicas: 3, on_error: "+mode, "quota: 30/h"))
			assertCompletesInTime(t, "the requests", func() {
				if actual, then := countServed("ann", s), s.sendRequest("GET /", "X-User: ann").Code; actual != expected.served || then != expected.then {
					t.Errorf("served %d and then responded with %d, expected %+v", actual, then, expected)
				}
			})
			s.waitForEvent(observe.FleetLost)
			if fleet := s.Snapshot().Fleet; fleet.Up || fleet.Error == "" {
				t.Errorf("snapshot: %+v", fleet)
			}
		})
	}
}

func TestGuardStartsWithoutRedisAndConnectsLater(t *testing.T) {
	t.Parallel()
	server := redistest.StartServer(t)
	server.Stop()
	a := startService(t, server.Addr, buildLimitRules("replicas: 3, timeout: 200ms", "quota: 30/h"))
	if actual := countServed("ann", a); actual != 10 {
		t.Errorf("served %d, expected a third", actual)
	}
	a.waitForEvent(observe.FleetLost)
	server.Restart()
	a.waitForEvent(observe.FleetBack)
	yaml := buildLimitRules("replicas: 3, timeout: 10s", "quota: 30/h")
	if err := a.Apply(parseRules(t, yaml)); err != nil {
		t.Fatal(err)
	}
	redistest.WaitUntil(t, recoveryTimeout, "the recovery", func() bool { return a.Snapshot().Fleet.Up })
	if actual := countServed("bob", a, startService(t, server.Addr, yaml)); actual != 30 {
		t.Errorf("served %d, expected 30", actual)
	}
}

func TestCancelledRequestDoesNotBypassSharedLimit(t *testing.T) {
	t.Parallel()
	s := startService(t, redistest.Start(t), `
fleet: {timeout: 10s, on_error: allow}
policies:
  job: {limits: [{quota: 5/h, fleet: true}]}
`)
	ran := runConcurrently(16, 10, func(int) (ran bool) {
		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		_, _ = seawall.Do(ctx, s.Guard, "job", "", func(context.Context) (int, error) {
			ran = true
			return 0, nil
		})
		return ran
	})
	if ran > 5 {
		t.Errorf("%d calls ran under a quota of 5", ran)
	}
}

func TestSharedLimitRequiresStore(t *testing.T) {
	t.Parallel()
	_, err := seawall.New(parseRules(t, buildLimitRules("", "quota: 1/s")))
	if err == nil || !strings.Contains(err.Error(), "WithFleet") {
		t.Errorf("error: %v", err)
	}
}

func TestOverridesReachRunningAndNewGuards(t *testing.T) {
	t.Parallel()
	const yaml = `
features: {comment: {}}
tiers: {prices: {level: auto}}
policies:
  api: {inbound: ["/"], breaker: {}}
`
	addr := redistest.Start(t)
	a, b := startService(t, addr, yaml), startService(t, addr, yaml)
	overrides := []rules.Override{
		{Kind: rules.OverrideFeature, Name: "comment", Value: "off"},
		{Kind: rules.OverrideBreaker, Name: "api", Value: "open"},
		{Kind: rules.OverrideTier, Name: "prices", Value: "2"},
	}
	addTiers(a)
	addTiers(b)
	for _, o := range overrides {
		a.applyOverride(o)
	}
	late := startService(t, addr, yaml)
	addTiers(late)
	waitUntil := func(s *service, feature fallback.State, status, level int) {
		t.Helper()
		redistest.WaitUntil(t, recoveryTimeout, "the overrides", func() bool {
			return s.Feature(t.Context(), "comment") == feature && s.sendRequest("GET /").Code == status && s.Snapshot().Tiers[0].Level == level
		})
	}
	waitUntil(b, fallback.Off, http.StatusServiceUnavailable, 2)
	waitUntil(late, fallback.Off, http.StatusServiceUnavailable, 2)
	for _, o := range overrides {
		o.Value = ""
		late.applyOverride(o)
	}
	waitUntil(a, fallback.On, http.StatusOK, 1)
}

func addTiers(s *service) {
	level := func(name string) fallback.Level[string] {
		return fallback.Level[string]{Name: name, Load: func(context.Context, string) (string, error) { return name, nil }}
	}
	if _, err := seawall.NewTiers(s.Guard, "prices", level("today"), level("yesterday")); err != nil {
		s.t.Fatal(err)
	}
}

func TestReorderedLimitsKeepTheirCounts(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	both := func(first, second string) string {
		return buildLimitRules("timeout: 10s", first+`, by: "header:X-User", fleet: true}, {`+second)
	}
	const small, trial = "rate: 1/h, burst: 5", "rate: 2/h, burst: 30, enforce: 0%"
	if actual := countServed("bob", startService(t, addr, both(small, trial))); actual != 5 {
		t.Fatalf("served %d, expected 5", actual)
	}
	if actual := countServed("bob", startService(t, addr, both(trial, small))); actual != 0 {
		t.Errorf("after reordering, served %d more", actual)
	}
}
