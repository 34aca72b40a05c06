package rules_test

import (
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/rules"
)

// assertOneProblem checks that err has exactly one problem, and that it contains expected.
func assertOneProblem(t *testing.T, err error, expected string) {
	t.Helper()
	if problems := extractProblems(t, err); len(problems) != 1 || !strings.Contains(problems[0].String(), expected) {
		t.Errorf("got %v\nexpected one problem with %q", err, expected)
	}
}

func assertProblems(t *testing.T, wrap func(string) string, cases map[string]string) {
	t.Helper()
	for text, expected := range cases {
		t.Run(text, func(t *testing.T) {
			_, err := rules.Parse([]byte(wrap(text)))
			assertOneProblem(t, err, expected)
		})
	}
}

func TestInvalidFileReportsFix(t *testing.T) {
	assertProblems(t, strings.Clone, map[string]string{
		"":                                     "the file is empty",
		"# only this\n":                        "the file is empty",
		"---\n":                                "the file is empty",
		"- edge":                               "line 1: expected keys and values, found a list",
		"edge:\n\tdeny: []":                    "line 2: the line is indented with a tab",
		"edge: {}\n---\nstore: {}":             "line 3: a second YAML document",
		"edge: {}\nstore: {}\nedge: {}":        "line 3: edge: duplicate key, first defined on line 1",
		"edge: {}\n# caf\xe9 au lait\n":        "line 2: not plain text",
		"edge: {}\nstore:\u00a0{}\nfleet:":     "no-break space",
		"```yaml\nedge: {}\n```":               "Markdown fence",
		"edge:\n  exempt: [GET /a/{id}]":       "quote text that contains a comma or a bracket",
		"edge: *nowhere":                       "define &name",
		"edge: {<<: 5}":                        "<< merges only keys and values",
		"edge: {{ .Edge }}":                    "a key must be plain text",
		"fleet: {replicas: !env N}":            `the tag "!env" is not supported`,
		"polices: {}":                          `polices: unknown key: did you mean "policies"?`,
		"breaker: {}":                          "it belongs under policies.NAME;",
		"edge: {store: {}}":                    "it belongs under the top level",
		"edge: {zebra: 1}":                     "the keys here are trusted_proxies,",
		"fleet: {replicas:3}":                  "put a space after the colon",
		"policies: [{a: {}}]":                  "with no dash before it",
		"policies:\n  p:\n    breaker:\n":      `line 3: policies.p.breaker: write "breaker: {}"`,
		"policies:\n  p:\n    enforce:\n":      "has no value",
		"policies: {p: {}, breaker: {}}":       "indent it under the policy",
		"policies: {edge: {}}":                 "rename the policy",
		"policies: {café: {}}":                 "not valid in an HTTP header",
		"policies: {a.b: {timeout: 1}}":        `policies["a.b"].timeout`,
		"features: {' a': {}}":                 "a leading or trailing space",
		"edge: {deny: [10.0.0.0/33]}":          `edge.deny[0]: "10.0.0.0/33" is not an address`,
		"edge: {ipv6_prefix: 129}":             "from 1 to 128",
		"edge: {client_ip_header: 'a, b'}":     "not a valid header name",
		"edge: {exempt: [/a, /a]}":             "edge.exempt[1]: pattern",
		"fleet: {on_error: alow}":              `did you mean "allow"?`,
		"store: {max_body: 1GiB}":              "exceeds max_bytes",
		"store: {max_bytes: 64}":               "from 1KiB",
		"tiers: {t: {level: 0}}":               "counted from 1",
		"features: {f: {off_when: {}}}":        "has neither cpu nor breaker_open",
		"features: {f: {off_when: {cpu: 0%}}}": "is always true",
		"features: {f: {off_when: {cpu: 9%, breaker_open: p}}}":           "make them two conditions",
		"features: {f: {off_when: {breaker_open: q}}}\n" + policyFile(""): `"q" is not under policies`,
		"features: {comment: {}}\n" + policyFile("feature: coment"):       `did you mean "comment"?`,
		"featurs: {comment: {}}\n" + policyFile("feature: comment"):       `did you mean "features"?`,
		"policies:\n  z: {inbound: '/{a}/x'}\n  a: {inbound: '/x/{b}'}":   "the other is policies.z.inbound[0], on line 2",
	})
}

func TestInvalidPolicyReportsFix(t *testing.T) {
	assertProblems(t, policyFile, map[string]string{
		"inbound: GET/a":                                       `write "GET /a"`,
		"inbound: products":                                    "there is no path",
		"inbound: 'GET /a, GET /b'":                            "as a list",
		"inbound: 'GET /a /b'":                                 "as a list",
		"outbound: [a.test/, A.test/]":                         "conflicts",
		"Timeout: 1s":                                          `did you mean "timeout"?`,
		"timeout: [1s]":                                        "expected one value",
		"timeout: 400d":                                        "out of range",
		"priority: high":                                       "one of normal, low, critical",
		"enforce: 101%":                                        "from 0% to 100%",
		"max_age: 1m":                                          "belongs under policies.NAME.last_good",
		"breaker: true":                                        `write "breaker: {}"`,
		"breaker: {errors: 0.5}":                               "could mean 0.5% or 50%",
		"breaker: {errors: 0%}":                                "cannot be zero",
		"breaker: {probes: 0}":                                 "remove the key for the default, 3",
		"breaker: {window: 0}":                                 "cannot be zero",
		"breaker: {window: 1e9}":                               "from 1 to 100000",
		"breaker: {window: 10, min_calls: 11}":                 "11 exceeds the window of 10 calls",
		"breaker: {window: lots, min_calls: 500}":              "is not a window",
		"breaker: {slow: 50%}":                                 "add slow_after",
		"breaker: {slow_after: 1, slow: 50%}":                  "has no unit",
		"breaker: {open_for: 9s, max_open_for: 1s}":            "less than open_for",
		"retry: {budget: 0%}":                                  "cannot be zero",
		"retry: {backoff: 2s, max_backoff: 1s}":                "less than backoff",
		"inbound: /, retry: {}":                                "never retried",
		"concurrency: {max: 0}":                                "rejects every call",
		"concurrency: {adaptive: false}":                       "false requires max",
		"concurrency: {queue: 1, wait: 0s}":                    "cannot be zero",
		"chaos: {delayed: 5%}":                                 "add latency",
		"default: {body: {a: 1}}":                              "put it in single quotes",
		"default: {status: 99}":                                "from 200 to 599",
		"default: {status: 204, body: x}":                      "has no body",
		"default: {content_type: json}":                        "not a media type",
		"presets: {/a: }":                                      "has no response",
		"message: Busy, try later":                             "a comma ends a value",
		"limits: [{name: a, rate: 1/s}, {name: a, rate: 2/s}]": "another limit here",
	})
}

func TestInvalidLimitReportsFix(t *testing.T) {
	assertProblems(t, func(keys string) string { return policyFile("inbound: '/{id}', limits: [{" + keys + "}]") }, map[string]string{
		"":                                                     "has neither rate nor quota",
		"rate: 0/s":                                            "rejects every call",
		"rte: 1/s, burst: 2":                                   `did you mean "rate"?`,
		"rate: 1/s, quota: 1/s":                                "keep one",
		"rate: 1/s, sliding: true":                             "change rate to quota",
		"rate: 1/s, burst: 0":                                  "a burst of 0",
		"quota: 1/s, burst: 2":                                 "change quota to rate",
		"quota: 1/s, wait: 1s":                                 "change quota to rate",
		"quota: 1/s, warmup: 1s":                               "change quota to rate",
		"quota: 1e9/d, sliding: true":                          "stores a timestamp per call",
		"rate: 1/s, name: 'a\"b'":                              "not valid in an HTTP header",
		"rate: 1/s, by: user":                                  "is not a key",
		"rate: 1/s, by: header":                                "header:NAME",
		"rate: 1/s, by: 'ip:4'":                                "takes no name",
		"rate: 1/s, by: 'query:a, ip'":                         "as a list",
		"rate: 1/s, by: {header: X-User}":                      "no space after the colon",
		"rate: 1/s, by: header:Host":                           "write host alone",
		"rate: 1/s, by: [header:a, header:A]":                  "twice",
		"rate: 1/s, by: path:sku":                              "no pattern has the wildcard {sku}: add it to one, or use one of id",
		"rate: 1/s, except: {a: 2/s}":                          "add by",
		"rate: 1/s, by: ip, except: {bob: 2/s}":                "not an address",
		"rate: 1/s, by: ip, except: {'::1': 2/s, '0::1': 3/s}": "duplicate of another address",
	})
}

func TestOneErrorListsEveryProblemInLineOrder(t *testing.T) {
	_, err := rules.Parse([]byte(`store: {max_keys: 0}
policies:
  b:
    inbound: [/same]
    limits:
      - rate: 0/s
      - quota: 5/m
        burst: 2
    timeout: 30
  a:
    inbound: [/same]
    breaker: {errors: 50}
    priorty: low
`))
	var got []rules.Problem
	for _, p := range extractProblems(t, err) {
		got = append(got, rules.Problem{Line: p.Line, Path: p.Path})
	}
	assertEqual(t, got, []rules.Problem{
		{Line: 1, Path: "store.max_keys"},
		{Line: 6, Path: "policies.b.limits[0].rate"},
		{Line: 8, Path: "policies.b.limits[1].burst"},
		{Line: 9, Path: "policies.b.timeout"},
		{Line: 11, Path: "policies.a.inbound[0]"},
		{Line: 12, Path: "policies.a.breaker.errors"},
		{Line: 13, Path: "policies.a.priorty"},
	})
}

func TestProblemsBeyondLimitAreCounted(t *testing.T) {
	_, err := rules.Parse([]byte("edge: {deny: [" + strings.Repeat("x,", 1200) + "]}"))
	assertEqual(t, len(extractProblems(t, err)), 1000)
	assertEqual(t, strings.HasSuffix(err.Error(), "and 200 more"), true)
}

func TestResolveValidatesGoLiterals(t *testing.T) {
	for expected, p := range map[string]rules.Policy{
		"policies.p.timeout: 5ns is out of range":      {Timeout: 5},
		"policies.p.timeout: -1s is out of range":      {Timeout: -time.Second},
		"policies.p.enforce: NaN% is out of range":     {Enforce: new(rules.Percent(math.NaN()))},
		"policies.p.limits[0].rate: 5/0s has a period": {Limits: []rules.Limit{{Rate: rules.Rate{Count: 5}}}},
		"policies.p.concurrency.max: -1":               {Concurrency: &rules.Concurrency{Max: -1}},
		"policies.p.breaker.window: has both":          {Breaker: &rules.Breaker{Window: rules.Window{Calls: 5, Span: time.Second}}},
		"the other is policies.p.inbound[0])":          {Inbound: []string{"/a", "/a"}},
	} {
		_, err := rules.Set{Policies: map[string]rules.Policy{"p": p}}.Resolve()
		assertOneProblem(t, err, expected)
		assertEqual(t, extractProblems(t, err)[0].Line, 0)
	}
	_, err := rules.Set{Edge: rules.Edge{Deny: []netip.Prefix{{}}}}.Resolve()
	assertOneProblem(t, err, "edge.deny[0]: is not a valid prefix")
}

func TestProblemsRedactExceptKeys(t *testing.T) {
	for except, expected := range map[string]string{
		"{s3cret: fast}":             "except[hidden]",
		"{s3cret: 1/s, s3cret: 2/s}": "except[hidden]",
		"s3cret":                     "expected keys and values",
	} {
		_, err := rules.Parse([]byte(policyFile(`limits: {rate: 1/s, by: "header:X-Key", except: ` + except + `}`)))
		assertOneProblem(t, err, expected)
		if strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the key is in %q", err)
		}
	}
}

func TestTooManyPatternsAreOneProblem(t *testing.T) {
	_, err := rules.Set{Policies: map[string]rules.Policy{
		"a": {Inbound: []string{"/a"}},
		"b": {Inbound: make([]string, 100_000)},
		"c": {Inbound: []string{"/c"}, Outbound: []string{"/c"}},
	}}.Resolve()
	assertOneProblem(t, err, "policies.b.inbound: the rules have more than 100000 inbound patterns")
}

func TestProblemsRedactMisindentedExceptKeys(t *testing.T) {
	const limit = "edge:\n  limits:\n    - quota: 1/m\n      by: header:X-Key\n      except:\n"
	for misindented, expected := range map[string]string{
		"      s3cret: 2/m":                "line 6: edge.limits[0]: unknown key: if it belongs to except",
		"        2/m: s3cret":              "line 6: edge.limits[0].except[hidden]: the value is not a rate",
		"        a: 2/m\n          s3cret": "line 6: edge.limits[0].except[hidden]: the value is not a rate",
	} {
		_, err := rules.Parse([]byte(limit + misindented))
		if assertOneProblem(t, err, expected); strings.Contains(err.Error(), "s3cret") {
			t.Errorf("quoted in %v", err)
		}
	}
}
