package rules_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/rules"
)

const spacedRules = `edge:
  deny: [192.0.2.0/24, 198.51.100.7]
  exempt:
    - GET /healthz
policies:
  product:  # sells
    inbound: ["GET /products/{id}"]
    message: Busy  # for now
    limits:
      - rate: 500 per second
        by: path:id
        except: {a: 5/s, b: 6/s}
    presets:
      /products/a: {body: '{"id":1}', status: 203}
    breaker: {}
    retry: null
    default:
      body: '{}'
`

// Each ASCII space is replaced in turn with a no-break space. One is also inserted before the
// colon of each key, and at the end of each line.
func TestNoBreakSpaceIsIgnoredOrReportedWithLine(t *testing.T) {
	digest := func(text string) (string, error) {
		set, err := rules.Parse([]byte(text))
		return set.Digest(), err
	}
	expected, err := digest(spacedRules)
	if err != nil {
		t.Fatal(err)
	}
	for i, c := range spacedRules {
		before, after := spacedRules[:i], spacedRules[i:]
		switch {
		case c == ' ':
			after = after[1:]
		case c != '\n' && !strings.HasPrefix(after, ": ") && !strings.HasPrefix(after, ":\n"):
			continue
		}
		text, line := before+"\u00a0"+after, 1+strings.Count(before, "\n")
		got, err := digest(text)
		reportsSpace := func(p rules.Problem) bool { return p.Line == line && strings.Contains(p.Message, "no-break space") }
		if err == nil && got != expected || err != nil && !slices.ContainsFunc(extractProblems(t, err), reportsSpace) {
			t.Errorf("line %d as %+q: digest %s, expected %s; error %v", line, strings.Split(text, "\n")[line-1], got, expected, err)
		}
	}
}

func TestNoBreakSpaceInsideTextIsPreserved(t *testing.T) {
	for written, expected := range map[string]string{
		"Un\u00a0instant\u202f!":  "Un\u00a0instant\u202f!",
		"'\u00a0Note:\u00a0busy'": "\u00a0Note:\u00a0busy",
	} {
		set, err := rules.Parse([]byte(policyFile("message: " + written)))
		if got := set.Policies["p"].Message; err != nil || got != expected {
			t.Errorf("%+q: got %+q, %v", written, got, err)
		}
	}
}

func TestNoBreakSpaceIsNotReportedForUnrelatedError(t *testing.T) {
	_, err := rules.Parse([]byte("features:\n  f: {impact: 'Note:\u00a0slow'}\nedge: *nowhere"))
	assertOneProblem(t, err, "define &name")
}
