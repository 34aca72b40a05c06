package redisstore_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/rules"
)

// startSyncedService starts a replica, and returns once it has every override of first.
func startSyncedService(t *testing.T, first *service, addr, yaml string) *service {
	t.Helper()
	last := rules.Override{Kind: rules.OverrideBreaker, Name: "api", Value: "closed", By: fmt.Sprint(time.Now().UnixNano())}
	first.applyOverride(last)
	late := startFailingService(t, addr, yaml)
	redistest.WaitUntil(t, recoveryTimeout, "the overrides", func() bool {
		overrides := late.Snapshot().Overrides
		return len(overrides) > 0 && overrides[0].By == last.By
	})
	return late
}

func buildAPIRules(limits string) string {
	return `{fleet: {timeout: 10s}, policies: {api: {inbound: ["/"], limits: [` + limits + `]}}}`
}

func (s *service) setLimit(limit, value string) {
	s.t.Helper()
	s.applyOverride(rules.Override{Kind: rules.OverrideLimit, Name: "api", Limit: limit, Value: value})
}

func (s *service) applyRules(yaml string) {
	s.t.Helper()
	if err := s.Apply(parseRules(s.t, yaml)); err != nil {
		s.t.Fatal(err)
	}
}

func (s *service) waitForLimits(expected string) {
	s.t.Helper()
	redistest.WaitUntil(s.t, recoveryTimeout, "the limits "+expected, func() bool {
		var actual []string
		for _, l := range s.Snapshot().Policies[0].Limits {
			actual = append(actual, fmt.Sprint(l.Rate, l.By))
		}
		return fmt.Sprint(actual) == expected
	})
}

func TestLimitOverrideFollowsReorderedLimit(t *testing.T) {
	t.Parallel()
	const all, perClient = "{quota: 1000/m}", "{quota: 10/m, by: ip}"
	for before, name := range map[string]string{all: "api", all + ", " + perClient: "api-1"} {
		addr, after := redistest.Start(t), buildAPIRules(perClient+", "+all)
		first := startService(t, addr, buildAPIRules(before))
		first.setLimit(name, "5000/m")
		first.applyRules(after)
		startSyncedService(t, first, addr, after).waitForLimits("[10/m[ip] 5000/m[]]")
		first.setLimit("api-1", "20/m")
		late := startSyncedService(t, first, addr, after)
		late.waitForLimits("[20/m[ip] 5000/m[]]")
		first.setLimit("api-2", "")
		late.waitForLimits("[20/m[ip] 1000/m[]]")
		startSyncedService(t, first, addr, after).waitForLimits("[20/m[ip] 1000/m[]]")
	}
}

func TestPurgeAppliesToFirstRequestOfNewReplica(t *testing.T) {
	t.Parallel()
	const yaml = `{fleet: {timeout: 10s}, policies: {api: {inbound: ["/"], last_good: {shared: true}}}}`
	purge := rules.Override{Kind: rules.OverrideCopies, Name: "api", Value: "purge"}
	hold, end := purge, purge
	hold.Until, end.Value = time.Now().Add(time.Hour), ""
	for _, overrides := range [][]rules.Override{{purge}, {purge, end}, {hold, end}} {
		addr := redistest.Start(t)
		first := startService(t, addr, yaml)
		first.sendRequest("GET /wrong")
		startFailingService(t, addr, yaml).waitForStatus("GET /wrong", http.StatusOK)
		for _, o := range overrides {
			first.applyOverride(o)
		}
		startSyncedService(t, first, addr, yaml)
		for range 20 {
			late := startFailingService(t, addr, yaml)
			if late.sendRequest("GET /wrong").Code == http.StatusOK {
				t.Fatalf("after %v, a new replica served the entry", overrides)
			}
			_ = late.Close()
		}
	}
}

func TestRunningAndLateReplicasAgreeOnWhichLimitIsOverridden(t *testing.T) {
	t.Parallel()
	const trial, main = "{name: trial, quota: 10/m, by: ip, enforce: 0%}", "{name: main, quota: 1000/m, by: ip}"
	const perClient, rest = "{quota: 10/m, by: ip}", "{quota: 1000/m}, {rate: 50/s}"
	for name, c := range map[string]struct {
		limit    string
		limits   []string // the override is made under the first
		expected string
	}{
		"removed":      {"trial", []string{trial + "," + main, main}, "[1000/m[ip]]"},
		"duplicates":   {"api-2", []string{"{rate: 9/s, burst: 1}, {rate: 9/s}"}, "[9/s[] 5/m[]]"},
		"another kind": {"api-1", []string{perClient + "," + rest, "{quota: 10/m, by: ip, sliding: true}," + rest}, "[10/m[ip] 1000/m[] 50/s[]]"},
		"index reused": {"api-1", []string{perClient + "," + rest, rest}, "[1000/m[] 50/s[]]"},
		"rolled back":  {"api-1", []string{perClient + "," + rest, rest, perClient + "," + rest}, "[5/m[ip] 1000/m[] 50/s[]]"},
	} {
		t.Run(name, func(t *testing.T) {
			addr, last := redistest.Start(t), buildAPIRules(c.limits[len(c.limits)-1])
			first := startService(t, addr, buildAPIRules(c.limits[0]))
			first.setLimit(c.limit, "5/m")
			behind := startSyncedService(t, first, addr, buildAPIRules(rest))
			behind.applyRules(last)
			for _, limits := range c.limits {
				first.applyRules(buildAPIRules(limits))
			}
			for _, s := range []*service{first, behind, startSyncedService(t, first, addr, last)} {
				s.waitForLimits(c.expected)
			}
		})
	}
}
