package rules_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/seawall-go/seawall/rules"
)

// checkInvariants checks the contracts of Resolve, YAML and Digest for any text that Parse
// accepts.
func checkInvariants(t *testing.T, text string) {
	set, err := rules.Parse([]byte(text))
	if err != nil {
		if len(extractProblems(t, err)) == 0 {
			t.Fatal("an error with no problems")
		}
		return
	}
	resolved := mustResolve(t, set)
	assertEqual(t, mustResolve(t, resolved), resolved)
	assertEqual(t, mustResolve(t, mustParse(t, string(set.YAML()))), resolved)
	assertEqual(t, mustParse(t, string(resolved.YAML())), resolved)
	assertEqual(t, resolved.Digest(), set.Digest())
}

func FuzzParse(f *testing.F) {
	f.Add(readShopRules(f))
	f.Add("x-a: &a {timeout: 1s}\npolicies: {p: {<<: *a, default: {body: !!binary /w==}}}")
	f.Add(policyFile("limits: [{rate: 0.3/s, by: ip, except: {'::1': 1/d}}, {quota: 1/h, name: p-1}], concurrency: {wait: 1s}"))
	f.Add("tiers: {t: {level: 2}}\nfeatures: {f: {enabled: no}}")
	f.Fuzz(checkInvariants)
}

func FuzzValues(f *testing.F) {
	templates := []struct{ before, seed, after string }{
		{"fleet: {timeout: ", "1h 30.5 min", "}"},
		{"fleet: {replicas: ", "1_0e1", "}"},
		{"store: {max_bytes: ", "1.5 GiB", "}"},
		{"edge: {deny: ", "::ffff:1.2.3.4/100", "}"},
		{"edge: {limits: {rate: 1/s, by: ", "header:X-User", "}}"},
		{"policies: {p: {enforce: ", "0.00001%", "}}"},
		{"policies: {p: {breaker: {window: ", "10 calls", "}}}"},
		{"policies: {p: {message: ", "a\nb", "}}"},
		{"policies: {", "name", ": {limits: {rate: 1/s}}}"},
	}
	for i, p := range templates {
		f.Add(uint8(i), p.seed)
	}
	f.Fuzz(func(t *testing.T, i uint8, value string) {
		p := templates[int(i)%len(templates)]
		checkInvariants(t, p.before+strconv.Quote(value)+p.after)
	})
}

func FuzzParseRate(f *testing.F) {
	for _, seed := range []string{"100/s", "600-M", "0.3 per 2 hours", "1_000 req/1m30s", "1e3rps"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rate, err := rules.ParseRate(text)
		if err != nil {
			return
		}
		if again, err := rules.ParseRate(rate.String()); again != rate || rate.Count < 1 || rate.Per < time.Millisecond {
			t.Errorf("%q is %v, which reads back as %v, %v", text, rate, again, err)
		}
	})
}
