package admin_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

func (f *fixture) callStock(value string, err error) error {
	_, err = seawall.Do(f.Context(), f.guard, "stock", "key", func(context.Context) (string, error) { return value, err })
	return err
}

func TestOverrideExpiresAfterRequestedDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, shopRules)
		reply := f.sendAsOperator(200, "POST", "/api/overrides", `{"kind":"feature","name":"comment","value":"off","for":"15m","by":"deploy"}`)
		actual := decodeJSON[[]rules.Override](t, reply)
		if len(actual) != 1 || actual[0].By != "deploy" || time.Until(actual[0].Until) != 15*time.Minute {
			t.Errorf("overrides: %v", actual)
		}
		if state := f.guard.Feature(t.Context(), "comment"); state != fallback.Off {
			t.Errorf("the feature is %s", state)
		}
		f.assertPageContains("/", "feature comment off 15m left , by deploy")
		time.Sleep(16 * time.Minute)
		if actual := f.getBody("/api/overrides"); actual != "[]\n" {
			t.Errorf("later: %s", actual)
		}
	})
}

func TestEveryOverrideKindIsApplied(t *testing.T) {
	f := newFixture(t, shopRules)
	load := func(context.Context, string) (int, error) { return 0, nil }
	prices, err := seawall.NewTiers(f.guard, "prices", fallback.Level[int]{Name: "new", Load: load}, fallback.Level[int]{Name: "old", Load: load})
	if err := errors.Join(err, f.callStock("cached", nil)); err != nil {
		t.Fatal(err)
	}
	getBreaker := func() observe.Breaker { return f.guard.Snapshot().Policies[1].Breakers[0] }
	for _, step := range []struct {
		body      string
		isApplied func() bool
	}{
		{`"kind":"tier","name":"prices","value":"2"`, func() bool { return prices.Level() == "old" }},
		{`"kind":"limit","name":"product","limit":"product","value":"3/s"`, func() bool { return f.guard.Snapshot().Policies[0].Limits[0].Rate == "3/s" }},
		{`"kind":"copies","value":"purge"`, func() bool { return f.guard.Snapshot().Store.Copies == 0 }},
		{`"kind":"breaker","name":"stock","value":"open"`, func() bool { return getBreaker().State == "open" }},
		{`"kind":"breaker","name":"stock","value":""`, func() bool { return getBreaker().State == "closed" }},
	} {
		before := step.isApplied()
		f.sendAsOperator(200, "POST", "/api/overrides", "{"+step.body+"}")
		if before || !step.isApplied() {
			t.Errorf("%s changed nothing", step.body)
		}
	}
	f.assertPageContains("/", "prices is down to level 2 of 2: old.", "prices level 2 pinned", "3/s quota (product) overridden")
}

func TestInvalidOverrideIsRejectedWithReason(t *testing.T) {
	f := newFixture(t, shopRules)
	const comment = `{"kind":"feature","name":"comment"`
	for body, reason := range map[string]string{
		``:                                       "not an override",
		featureOffForm:                           "not an override",
		comment + `}`:                            `"value" is missing`,
		comment + `,"value":"of"}`:               "on, degraded or off",
		comment + `,"value":"off"}{}`:            "nothing else",
		comment + `,"value":"off","ttl":"5m"}`:   `unknown field "ttl"`,
		comment + `,"value":"off","for":"5"}`:    "a duration such as",
		comment + `,"value":"off","for":"-5m"}`:  "a duration such as",
		`{"kind":"tier","name":"x","value":"1"}`: "not defined",
		comment + `,"value":"off","until":"2001-01-01T00:00:00Z"}`:            "has passed",
		comment + `,"value":"off","until":"2201-01-01T00:00:00Z","for":"5m"}`: "not both",
	} {
		actual := decodeJSON[map[string]string](t, f.sendAsOperator(http.StatusBadRequest, "POST", "/api/overrides", body))["error"]
		if !strings.Contains(actual, reason) {
			t.Errorf("%s: %q, expected %q", body, actual, reason)
		}
	}
	if actual := f.guard.Snapshot().Overrides; len(actual) != 0 {
		t.Errorf("overrides: %v", actual)
	}
}

func TestOversizedBodyAndUnsupportedMethodAreRejected(t *testing.T) {
	f := newFixture(t, shopRules)
	long := strings.Repeat("x", 1<<20)
	f.sendAsOperator(http.StatusRequestEntityTooLarge, "POST", "/api/overrides", `{"by":"`+long+`"}`)
	f.sendAsOperator(http.StatusRequestEntityTooLarge, "POST", "/", featureOffForm+"&pad="+long)
	f.sendAsOperator(http.StatusMethodNotAllowed, "POST", "/api/snapshot", "")
	f.sendAsOperator(http.StatusMethodNotAllowed, "DELETE", "/api/overrides", "")
}

func TestRulesEndpointReturnsYAMLAndDigest(t *testing.T) {
	f := newFixture(t, shopRules)
	actual := decodeJSON[map[string]string](t, f.getBody("/api/rules"))
	set, err := rules.Parse([]byte(actual["yaml"]))
	if expected := f.guard.Snapshot().Rules.Digest; err != nil || set.Digest() != expected || actual["digest"] != expected {
		t.Errorf("%v: %v, expected digest %s", err, actual, expected)
	}
}

func TestResponsesContainNoCachedBodyOrCredential(t *testing.T) {
	f := newFixture(t, `
edge:
  limits: {rate: 5/s, by: "header:X-Api-Key", except: {private-key: 50/s}}
policies:
  stock:
    read_only: true
    last_good: {}
    limits: {rate: 5/s, by: key, except: {private-user: 50/s}}
  product:
    inbound: GET /products/{id}
    limits: {rate: 5/s, by: "path:id", except: {sku-1: 50/s}}
`)
	if err := errors.Join(f.callStock("private-body", nil), f.callStock("", errors.New("GET /?key=private-query failed"))); err != nil {
		t.Fatal(err)
	}
	for _, target := range []string{"/", "/?rules", "/api/snapshot", "/api/rules"} {
		if body := f.getBody(target); strings.Contains(body, "private-") || strings.Contains(body, secret) {
			t.Errorf("%s shows a secret", target)
		}
	}
	f.assertPageContains("/", "stock served by last-good: the call failed")
	f.assertPageContains("/?rules", "sku-1", "(hidden 1)")
	if _, ok := f.guard.Rules().Edge.Limits[0].Except["private-key"]; !ok {
		t.Error("showing the rules changed them")
	}
}

func TestSnapshotRoundTripsThroughJSON(t *testing.T) {
	f := newFixture(t, shopRules)
	if err := errors.Join(f.callStock("cached", nil), f.callStock("", errors.New("down"))); err != nil {
		t.Fatal(err)
	}
	sent := f.getBody("/api/snapshot")
	var s observe.Snapshot
	if err := json.Unmarshal([]byte(sent), &s); err != nil {
		t.Fatal(err)
	}
	var expected bytes.Buffer
	reencoded, err := json.Marshal(s)
	if err = errors.Join(err, json.Compact(&expected, []byte(sent))); err != nil || len(s.Events) == 0 || string(reencoded) != expected.String() {
		t.Errorf("error %v; sent\n%s\nand read\n%s", err, &expected, reencoded)
	}
	if json.Unmarshal([]byte(`{"events": [{"kind": "bloc"}]}`), &s) == nil {
		t.Error("an unknown kind was read")
	}
}
