package rules_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/seawall-go/seawall/rules"
)

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func readShopRules(t testing.TB) string { return readFile(t, "../testdata/shop.yaml") }

func mustParse(t testing.TB, text string) rules.Set {
	t.Helper()
	set, err := rules.Parse([]byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%.2000s", err, text)
	}
	return set
}

func mustResolve(t testing.TB, set rules.Set) rules.Set {
	t.Helper()
	resolved, err := set.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	return resolved
}

func extractProblems(t testing.TB, err error) []rules.Problem {
	t.Helper()
	invalid, ok := errors.AsType[*rules.Error](err)
	if !ok {
		t.Fatalf("error is %v, expected a *rules.Error", err)
	}
	return invalid.Problems
}

func assertEqual[T any](t testing.TB, got, expected T) {
	t.Helper()
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("got      %+v\nexpected %+v", got, expected)
	}
}

// policyFile returns a rules file with one policy, p, that has the given keys.
func policyFile(keys string) string { return "policies: {p: {" + keys + "}}" }

func TestParseShopRules(t *testing.T) {
	set := mustParse(t, readShopRules(t))
	assertEqual(t, set.Edge.Deny, []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("198.51.100.7/32")})
	assertEqual(t, set.Edge.Limits, []rules.Limit{
		{Quota: rules.PerMinute(600), By: []rules.Key{"ip"}},
		{Rate: rules.PerSecond(2000), Burst: 400, Warmup: 30 * time.Second},
	})
	assertEqual(t, set.Policies["stock"], rules.Policy{
		Outbound: []string{"/shop.Stock/Get"}, ReadOnly: true, Timeout: 1500 * time.Millisecond,
		Breaker: &rules.Breaker{
			Window: rules.Window{Calls: 10}, MinCalls: 10, Errors: 50, SlowAfter: time.Second, Slow: 50,
			Consecutive: 5, OpenFor: 30 * time.Second, Probes: 3,
		},
		Retry:    &rules.Retry{Attempts: 4, Backoff: time.Second, MaxBackoff: 4 * time.Second, Budget: 20},
		LastGood: &rules.LastGood{MaxAge: 10 * time.Second, Shared: true},
		Default:  &rules.Answer{Body: `{"available":false}`},
	})
	assertEqual(t, set.Policies["product"].Limits[0].Except, map[string]rules.Rate{"sku-1": rules.PerSecond(50)})
	assertEqual(t, set.Policies["bank"].Breaker.Window, rules.Window{Span: 10 * time.Second})
	assertEqual(t, set.Policies["export"].Enforce, new(rules.Percent(0)))
	assertEqual(t, set.Store, rules.Store{MaxBytes: 64 * rules.MiB, MaxBody: rules.MiB, MaxKeys: 1_000_000})
	assertEqual(t, set.Features["comment"].OffWhen, []rules.Condition{{CPU: 80, For: time.Minute}, {BreakerOpen: "stock"}})
}

func TestFeaturesAloneAreValid(t *testing.T) {
	text := readShopRules(t)
	set := mustParse(t, text[strings.Index(text, "\nfeatures:"):strings.Index(text, "\ntiers:")])
	assertEqual(t, len(set.Features), 2)
}

func TestEmptyRuleSetIsValid(t *testing.T) {
	assertEqual(t, mustParse(t, "{}"), rules.Set{})
	assertEqual(t, string(rules.Set{}.YAML()), "{}\n")
}

func TestParseIgnoresEncodingAndLineEndings(t *testing.T) {
	text := readShopRules(t)
	utf16Data := []byte{0xff, 0xfe}
	for _, u := range utf16.Encode([]rune(text)) {
		utf16Data = append(utf16Data, byte(u), byte(u>>8))
	}
	for name, saved := range map[string]string{
		"CRLF":            strings.ReplaceAll(text, "\n", "\r\n"),
		"byte-order mark": "\ufeff" + text,
		"UTF-16":          string(utf16Data),
		"markers":         "---\n" + text + "...\n",
		"closing dashes":  text + "---\n# nothing more\n",
		"trailing spaces": strings.ReplaceAll(text, "\n", "  \n"),
	} {
		t.Run(name, func(t *testing.T) { assertEqual(t, mustParse(t, saved), mustParse(t, text)) })
	}
}

func TestAnchorsAliasesAndMerges(t *testing.T) {
	set := mustParse(t, `
x-base: &base {timeout: 1s, breaker: {}, retry: {}}
x-quick: &quick {<<: *base, timeout: 10ms, message: quick}
policies:
  a: {timeout: 2s, <<: *base, retry: null, limits: &limits [{rate: 1/s}]}
  b: {<<: [*quick, *base], limits: *limits}
`)
	limits := []rules.Limit{{Rate: rules.PerSecond(1)}}
	assertEqual(t, set.Policies, map[string]rules.Policy{
		"a": {Timeout: 2 * time.Second, Breaker: &rules.Breaker{}, Limits: limits},
		"b": {Timeout: 10 * time.Millisecond, Breaker: &rules.Breaker{}, Retry: &rules.Retry{}, Message: "quick", Limits: limits},
	})
}

func TestParsePreservesScalarText(t *testing.T) {
	p := mustParse(t, policyFile(`message: no, default: {body: 1.10}, limits: {rate: 1/s, by: "query:n", except: {007: 2/s, null: 3/s}}`)).Policies["p"]
	assertEqual(t, p.Message, "no")
	assertEqual(t, p.Default.Body, "1.10")
	assertEqual(t, p.Limits[0].Except, map[string]rules.Rate{"007": rules.PerSecond(2), "null": rules.PerSecond(3)})
}

func TestOversizedFilesAreRejected(t *testing.T) {
	nestedAliases := "x-0: &a0 [x]\n"
	merges := "x-0: &a0 {timeout: 1s}\n"
	for i := 1; i < 25; i++ {
		aliases := strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9)
		nestedAliases += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, aliases)
		merges += fmt.Sprintf("x-%d: &a%[1]d {<<: [%s]}\n", i, aliases)
	}
	for name, c := range map[string]struct{ text, expected string }{
		"size":      {"{}" + strings.Repeat(" ", rules.MaxFileSize), "larger than 4MiB"},
		"aliases":   {nestedAliases, "after alias expansion"},
		"merges":    {merges + "policies: {p: *a24}", "after alias expansion"},
		"long text": {"x-a: &a " + strings.Repeat("x", 1<<15) + "\nx-b: [" + strings.Repeat("*a,", 600) + "]", "after alias expansion"},
		"cycle":     {"policies: &a {p: {<<: *a}}", "contains itself"},
		"nesting":   {"edge: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "nest more than"},
		"unclosed":  {strings.Repeat("[", 20_000), "depth"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := rules.Parse([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.expected) {
				t.Errorf("got %v, expected %q", err, c.expected)
			}
		})
	}
}

func generatePrefixes(n int) string {
	var b strings.Builder
	b.WriteString("edge:\n  deny:\n")
	for i := range n {
		fmt.Fprintf(&b, "  - 10.%d.%d.%d\n", i>>16, i>>8&255, i&255)
	}
	return b.String()
}

func generatePolicies(n int) string {
	var b strings.Builder
	b.WriteString("policies:\n")
	for i := range n {
		fmt.Fprintf(&b, "  p%d: {inbound: 'GET /api/r%[1]d/{id}', limits: {rate: 9/s, by: ip}, breaker: {}}\n", i)
	}
	return b.String()
}

func TestParseLargeFile(t *testing.T) {
	set := mustParse(t, generatePrefixes(5000)+generatePolicies(1000))
	assertEqual(t, len(set.Edge.Deny), 5000)
	assertEqual(t, len(set.Policies), 1000)
}

func BenchmarkParse(b *testing.B) {
	for _, c := range []struct{ name, text string }{
		{"shop", readShopRules(b)},
		{"10000 prefixes", generatePrefixes(10_000)},
		{"100000 prefixes", generatePrefixes(100_000)},
		{"1000 policies", generatePolicies(1000)},
		{"10000 policies", generatePolicies(10_000)},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				mustParse(b, c.text)
			}
		})
	}
}
