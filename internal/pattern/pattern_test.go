package pattern_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/pattern"
)

func mustParse(t testing.TB, s string) *pattern.Pattern {
	t.Helper()
	p, err := pattern.Parse(s)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// buildTable maps each pattern to its own text.
func buildTable(t testing.TB, patterns ...string) *pattern.Table[string] {
	t.Helper()
	var tab pattern.Table[string]
	for _, s := range patterns {
		if err := tab.Add(mustParse(t, s), s); err != nil {
			t.Fatal(err)
		}
	}
	return &tab
}

func TestParseRejectsInvalidPatternWithFix(t *testing.T) {
	for text, expected := range map[string]string{
		"":               "no path",
		"bank.internal":  "no path",
		"GET":            "no path",
		"GET,POST /a":    "one method",
		"GET POST /a":    "not a host",
		"https://bank/a": "no scheme",
		"*.example.com/": "not a host",
		"{host}/":        "not a host",
		"::1/":           "not a host",
		"[1.2.3.4]/":     "not a host",
		":80/":           "not a host",
		"bank:/":         "port",
		"bank:0/":        "port",
		"bank:65536/":    "port",
		"/a//b":          `write "/a/b"`,
		"/a/../b/":       `write "/b/"`,

		"/search?q=1":     "no query",
		"/a{x}":           "whole segment",
		"/{x":             "whole segment",
		"/{}":             "cannot name",
		"/{...}":          "cannot name",
		"/{1x}":           "cannot name",
		"/{id:[0-9]+}":    "cannot name",
		"/{x}/{x...}":     "rename",
		"/{rest...}/more": "must come last",
		"/{$}/":           "must come last",
	} {
		if _, err := pattern.Parse(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Parse(%q) = %v, expected an error with %q", text, err, expected)
		}
	}
}

func TestWildcardsHaveUnescapedValues(t *testing.T) {
	p := mustParse(t, "GET /user/{id}/{rest...}")
	if got := p.Wildcards(); !slices.Equal(got, []string{"id", "rest"}) {
		t.Errorf("Wildcards() = %q", got)
	}
	for name, expected := range map[string]string{"id": "a/b", "rest": "c d/e/", "user": "", "": "", "other": ""} {
		if got := p.WildcardValue("/user/a%2Fb/c%20d/e/", name); got != expected {
			t.Errorf("Value(%q) = %q, expected %q", name, got, expected)
		}
	}
}

func TestConflictNamesBothPatternsAndLeavesTableUnchanged(t *testing.T) {
	for _, pair := range [][2]string{
		{"/a/{x}", "/a/{y}"},
		{"/a/{x}", "/{y}/b"},
		{"GET /a/", "/a/b"},
		{"Bank./a/b", "bank/a/b"},
		{"[::1]:080/a/b", "[0::1]:80/a/b"},
	} {
		tab := buildTable(t, pair[0])
		err := tab.Add(mustParse(t, pair[1]), pair[1])
		c, ok := errors.AsType[*pattern.ConflictError](err)
		if !ok || c.Existing.String() != pair[0] || c.Pattern.String() != pair[1] ||
			!strings.Contains(err.Error(), pair[0]) || !strings.Contains(err.Error(), pair[1]) {
			t.Errorf("%q: got %v", pair, err)
		}
		if m, _ := tab.Match("GET", "bank", "/a/b"); m.Value == pair[1] {
			t.Errorf("%q: the rejected pattern matches", pair)
		}
	}
}
