package pattern_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/seawall-go/seawall/internal/pattern"
)

// generateCrossedPatterns returns patterns whose first segment alternates between a literal
// and a wildcard.
func generateCrossedPatterns(n int) (patterns []string) {
	for i := range n / 2 {
		patterns = append(patterns, fmt.Sprintf("/a%d/x", i), fmt.Sprintf("/{tenant}/b%d", i))
	}
	return patterns
}

func TestAddFindsConflictInLargeTable(t *testing.T) {
	tab := buildTable(t, generateCrossedPatterns(10_000)...)
	for text, expected := range map[string]string{"/{other}/b4999": "/{tenant}/b4999", "GET /{tenant}/x": "/a0/x", "/a77/{id}": "/{tenant}/b0"} {
		conflict, ok := errors.AsType[*pattern.ConflictError](tab.Add(mustParse(t, text), text))
		if !ok || conflict.Existing.String() != expected {
			t.Errorf("%s: got %v, expected a conflict with %s", text, conflict, expected)
		}
	}
}

func TestAddReportsSameConflictAsPairwiseComparison(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 4 {
		var tab pattern.Table[int]
		var added []*pattern.Pattern
		for range 600 {
			text := pickRandom(r, "", "GET ", "HEAD ", "POST ") + pickRandom(r, "", "", "h", "h:80")
			for i := range 2 + r.IntN(3) {
				text += "/" + pickRandom(r, "a", "b", "c", "d", fmt.Sprintf("{w%d}", i))
			}
			p := mustParse(t, text+pickRandom(r, "", "", "", "/", "/{$}"))
			var got, expected *pattern.Pattern
			if conflict, ok := errors.AsType[*pattern.ConflictError](tab.Add(p, 0)); ok {
				got = conflict.Existing
			}
			if i := slices.IndexFunc(added, p.ConflictsWith); i >= 0 {
				expected = added[i]
			} else {
				added = append(added, p)
			}
			if got != expected {
				t.Fatalf("%s conflicts with %v, expected %v", p, got, expected)
			}
		}
	}
}
