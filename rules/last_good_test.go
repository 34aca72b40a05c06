package rules_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/rules"
)

func lastGoodFile(keys string) string { return policyFile("last_good: {" + keys + "}") }

func TestLastGoodByAcceptsScalarOrList(t *testing.T) {
	for keys, expected := range map[string][]rules.Key{
		"by: cookie:session":                     {"cookie:session"},
		"by: ['Header: X-User', key:tenant]":     {"header:X-User", "key:tenant"},
		"by: [cookie:a, cookie:A], shared: true": {"cookie:a", "cookie:A"},
		"by: []":                                 nil,
	} {
		assertEqual(t, mustResolve(t, mustParse(t, lastGoodFile(keys))).Policies["p"].LastGood.By, expected)
	}
}

func TestInvalidLastGoodReportsLineAndFix(t *testing.T) {
	const forms = "write header:NAME, cookie:NAME or key:NAME"
	wrap := func(keys string) string {
		return "policies:\n  p:\n    last_good:\n      " + strings.ReplaceAll(keys, "; ", "\n      ")
	}
	assertProblems(t, wrap, map[string]string{
		"by: ip":                        `line 4: policies.p.last_good.by[0]: "ip" cannot identify the caller of a cache entry: ` + forms,
		"by:; - cookie:a; - query:user": `line 6: policies.p.last_good.by[1]: "query:user" cannot identify`,
		"by: route":                     forms,
		"by: host":                      forms,
		"by: path:id":                   forms,
		"by: field:user":                forms,
		"by: session":                   forms,
		"by: key":                       "write key:NAME",
		"by: cookie":                    "write cookie:NAME",
		"by: header:Host":               forms,
		"by: 'cookie:a, cookie:b'":      "as a list",
		"by: [cookie: a]":               "no space after the colon",
		"by: [header:a, header:A]":      "twice",
		"max_age: 1m; public: true":     "line 5: policies.p.last_good.public: requires shared: add shared: true",
		"shared: false; public: true":   "requires shared",
		"shared: maybe; public: true":   "neither true nor false",
		"shard: true; public: true":     `did you mean "shared"?`,
		"shared: true; public: true; by: cookie:a": "line 6: policies.p.last_good.by: contradicts public",
		"public: true; by: cookie:a":               "contradicts public",
	})
}

func TestResolveAndDigestDoNotModifyLastGoodBy(t *testing.T) {
	text := lastGoodFile("by: [key:tenant, header:X-User]")
	set := mustParse(t, text)
	zeroRecursively(reflect.ValueOf(mustResolve(t, set)))
	set.Digest()
	assertEqual(t, set, mustParse(t, text))
}

func TestLastGoodDigestDependsOnMeaningOnly(t *testing.T) {
	seen := map[string]string{}
	for _, equivalent := range [][]string{
		{"", "by: [], public: false"},
		{"shared: true"},
		{"shared: true, public: true"},
		{"by: cookie:a", "by: [Cookie:a]"},
		{"by: cookie:A"},
		{"by: [header:X-User, cookie:a]", "by: [cookie:a, header:x-user]"},
	} {
		digest := mustParse(t, lastGoodFile(equivalent[0])).Digest()
		if other, ok := seen[digest]; ok {
			t.Errorf("%q and %q have the same digest", equivalent[0], other)
		}
		seen[digest] = equivalent[0]
		for _, keys := range equivalent[1:] {
			assertEqual(t, mustParse(t, lastGoodFile(keys)).Digest(), digest)
		}
	}
}
