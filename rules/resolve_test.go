package rules_test

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/rules"
)

func TestEmptySectionsUseDefaults(t *testing.T) {
	set := mustParse(t, policyFile("breaker: {}, retry: {}, concurrency: {}, last_good: {}, default: {}")+"\nfeatures: {f: {}}\ntiers: {t: {}}")
	assertEqual(t, mustResolve(t, set), rules.Set{
		Edge:  rules.Edge{ClientIPHeader: "X-Forwarded-For", IPv6Prefix: 64},
		Fleet: rules.Fleet{Timeout: 25 * time.Millisecond, OnError: rules.OnErrorLocal},
		Policies: map[string]rules.Policy{"p": {
			Priority: rules.Normal, Degrade: rules.DegradeAuto, FallbackTimeout: 100 * time.Millisecond,
			Breaker: &rules.Breaker{
				Window: rules.Window{Calls: 100}, MinCalls: 20, Errors: 50, OpenFor: time.Second, MaxOpenFor: 15 * time.Second, Probes: 3,
			},
			Retry:       &rules.Retry{Attempts: 3, Backoff: 50 * time.Millisecond, MaxBackoff: 2 * time.Second, Budget: 10},
			Concurrency: &rules.Concurrency{Adaptive: true},
			LastGood:    &rules.LastGood{MaxAge: 5 * time.Minute},
			Default:     &rules.Answer{Status: 200},
		}},
		Store:    rules.Store{MaxBytes: 64 * rules.MiB, MaxBody: rules.MiB, MaxKeys: 1_000_000},
		Features: map[string]rules.Feature{"f": {Enabled: new(true), Recover: rules.RecoverAuto}},
		Tiers:    map[string]rules.Tier{"t": {CheckEvery: time.Second}},
	})
}

func TestDefaultsDependOnExplicitValues(t *testing.T) {
	for keys, expected := range map[string]string{
		"breaker: {open_for: 5s}":          "max_open_for: 5s",
		"breaker: {max_open_for: 200ms}":   " open_for: 200ms",
		"breaker: {window: 10}":            "min_calls: 10",
		"breaker: {slow_after: 1s}":        "slow: 50%",
		"retry: {backoff: 5s}":             "max_backoff: 5s",
		"retry: {max_backoff: 10ms}":       " backoff: 10ms",
		"concurrency: {max: 4, queue: 2}":  "wait: 1s",
		"concurrency: {max: 4, wait: 5ms}": "queue: 4",
		"concurrency: {wait: 5ms}":         "queue: 100",
		"chaos: {latency: 1s}":             "delayed: 100%",
	} {
		if got := mustResolve(t, mustParse(t, policyFile(keys))).YAML(); !strings.Contains(string(got), expected+"\n") {
			t.Errorf("%s lacks %q:\n%s", keys, expected, got)
		}
	}
	assertEqual(t, mustResolve(t, mustParse(t, "store: {max_bytes: 8KiB}")).Store.MaxBody, 8*rules.KiB)
}

func TestLimitsGetUniqueNames(t *testing.T) {
	for limits, expected := range map[string][]string{
		"{rate: 1/s}": {"p"},
		"{rate: 1/s}, {rate: 1/s, name: x}, {rate: 1/s}":   {"p-1", "x", "p-3"},
		"{rate: 1/s}, {rate: 1/s}, {rate: 1/s, name: p-1}": {"p-2", "p-3", "p-1"},
	} {
		var got []string
		for _, l := range mustResolve(t, mustParse(t, policyFile("limits: ["+limits+"]"))).Policies["p"].Limits {
			got = append(got, l.Name)
		}
		assertEqual(t, got, expected)
	}
	assertEqual(t, mustResolve(t, mustParse(t, "edge: {limits: {rate: 1/s}}")).Edge.Limits[0].Name, "edge")
}

func TestResolveCanonicalizesAddressesAndKeys(t *testing.T) {
	edge := mustResolve(t, mustParse(t, `edge:
  deny: [10.1.2.3/8, "::ffff:192.0.2.0/120"]
  limits:
    - {rate: 1/s, by: IP, except: {"::ffff:192.0.2.1": 2/s}}
    - {rate: 1/s, by: "Header: x-user"}
`)).Edge
	assertEqual(t, edge.Deny, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("192.0.2.0/24")})
	assertEqual(t, edge.Limits[0].Except, map[string]rules.Rate{"192.0.2.1": rules.PerSecond(2)})
	assertEqual(t, edge.Limits[1].By, []rules.Key{"header:x-user"})
}

// zeroRecursively zeroes all memory reachable from v.
func zeroRecursively(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			zeroRecursively(v.Elem())
		}
	case reflect.Slice:
		for i := range v.Len() {
			zeroRecursively(v.Index(i))
		}
	case reflect.Map:
		for _, key := range v.MapKeys() {
			zeroRecursively(v.MapIndex(key))
		}
		v.Clear()
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				zeroRecursively(value)
			}
		}
	}
	if v.CanSet() {
		v.SetZero()
	}
}

func TestResolveAndDigestDoNotModifyReceiver(t *testing.T) {
	set := mustParse(t, readShopRules(t))
	zeroRecursively(reflect.ValueOf(mustResolve(t, set)))
	set.Digest()
	assertEqual(t, set, mustParse(t, readShopRules(t)))
}

func TestYAMLRoundTripsArbitraryText(t *testing.T) {
	for _, text := range []string{"null", "~", "<<", "yes", "1e3", "a: b", "# c", " a\n\tb \n\n", "\r\n", "\x00", "\xff\xfe", "\u2028", "\ufeff", "茶"} {
		set := rules.Set{Policies: map[string]rules.Policy{"p": {Presets: map[string]rules.Answer{text: {Body: text}}}}}
		assertEqual(t, mustParse(t, string(set.YAML())), set)
	}
}

func TestDigestIsEqualForEquivalentRules(t *testing.T) {
	for a, b := range map[string]string{
		"{}":                                            "policies:\nedge: {deny: [], ipv6_prefix: 64}",
		"policies: {a: {}, b: {}}":                      `{"$schema": "x", "policies": {"b": {}, "a": {}}}`,
		"edge: {deny: [10.0.0.1, 192.0.2.0/24]}":        "edge: {deny: [192.0.2.9/24, 10.0.0.1/32, 10.0.0.1]}",
		policyFile("inbound: [/a, /b]"):                 policyFile("inbound: [/b, /a], enforce: 100%, priority: NORMAL, message: "),
		policyFile("timeout: 1m, read_only: true"):      policyFile("read_only: yes, timeout: 60 seconds"),
		policyFile("limits: {rate: 9/s, by: header:a}"): policyFile("limits: [{rate: 9-S, burst: 9, by: [header:A], name: p}]"),
	} {
		if mustParse(t, a).Digest() != mustParse(t, b).Digest() {
			t.Errorf("digests differ:\n%s\n%s", a, b)
		}
	}
}

func TestDigestDiffersForDifferentRules(t *testing.T) {
	seen := map[string]string{}
	for _, keys := range []string{
		"", "breaker: {}", "breaker: {probes: 4}", "enforce: 0%", "chaos: {}", "inbound: /a", "outbound: /a",
		"limits: {rate: 1/s}", "limits: {quota: 1/s}", "limits: {rate: 60/m}", "default: {}", "message: a", "message: A",
	} {
		digest := mustParse(t, policyFile(keys)).Digest()
		if other, ok := seen[digest]; ok || len(digest) != 12 {
			t.Errorf("%q has digest %s, as has %q", keys, digest, other)
		}
		seen[digest] = keys
	}
}

func TestExceptAcceptsAddressesAndValuesWithSeveralKeys(t *testing.T) {
	for by, value := range map[string]string{"[key:plan, ip]": "pro", "[ip, key:plan]": "2001:DB8::1", "[ip, key:user]": "ann", "[host, ip]": "192.0.2.7"} {
		set := mustResolve(t, mustParse(t, policyFile("limits: {rate: 1/s, by: "+by+", except: {'"+value+"': 2/s}}")))
		assertEqual(t, set.Policies["p"].Limits[0].Except, map[string]rules.Rate{value: rules.PerSecond(2)})
	}
}
