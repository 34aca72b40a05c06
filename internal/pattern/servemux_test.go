package pattern_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/pattern"
)

// muxPair holds the same patterns in a Table and in a ServeMux.
type muxPair struct {
	table    pattern.Table[string]
	mux      http.ServeMux
	patterns []*pattern.Pattern
}

func (w *muxPair) register(s string) (ok bool) {
	defer func() { ok = recover() == nil }()
	w.mux.HandleFunc(s, func(http.ResponseWriter, *http.Request) {})
	return
}

func (w *muxPair) add(t *testing.T, p *pattern.Pattern) {
	t.Helper()
	err := w.table.Add(p, p.String())
	if accepted := w.register(p.String()); accepted != (err == nil) || accepted == slices.ContainsFunc(w.patterns, p.ConflictsWith) {
		t.Fatalf("adding %q to %q: ServeMux accepts: %v; Add: %v", p, w.patterns, accepted, err)
	}
	if err == nil {
		w.patterns = append(w.patterns, p)
	}
}

// check compares the two on a clean path.
func (w *muxPair) check(t *testing.T, method, host, path string) {
	t.Helper()
	serve := func(path string) (*http.Request, int) {
		u, _ := url.Parse(path)
		r, rec := &http.Request{Method: method, Host: host, URL: u}, httptest.NewRecorder()
		w.mux.ServeHTTP(rec, r)
		return r, rec.Code
	}
	expected, code := serve(path)
	m, _ := w.table.Match(method, host, path)
	switch {
	case code/100 == 3:
		expected, _ = serve(path + "/")
	case m.Value != expected.Pattern && (expected.Pattern == "" || strings.HasSuffix(expected.Pattern, "/") || strings.HasSuffix(expected.Pattern, "...}")):
		// Unlike ServeMux, a table also strips a slash to find something narrower.
		expected, _ = serve(strings.TrimSuffix(path, "/"))
	}
	if m.Value != expected.Pattern {
		t.Fatalf("%s %s%s among %q: got %q, ServeMux %q", method, host, path, w.patterns, m.Value, expected.Pattern)
	}
	if m.Pattern == nil {
		return
	}
	for _, name := range m.Pattern.Wildcards() {
		if got := m.Pattern.WildcardValue(m.Path, name); got != expected.PathValue(name) {
			t.Fatalf("%s under %q: %s is %q, ServeMux %q", path, m.Value, name, got, expected.PathValue(name))
		}
	}
}

func pickRandom(r *rand.Rand, from ...string) string { return from[r.IntN(len(from))] }

func randomPattern(r *rand.Rand) string {
	s := pickRandom(r, "", "", "GET ", "HEAD ", "POST ") + pickRandom(r, "", "", "", "h")
	for i := range r.IntN(3) {
		s += "/" + pickRandom(r, "a", "b", "%61", "c%20d", fmt.Sprintf("{w%d}", i))
	}
	return s + "/" + pickRandom(r, "a", "b", "e", "f", "g", "h", "i", "j", "{last}", "{last}", "", "{rest...}", "{$}")
}

func randomPath(r *rand.Rand) (s string) {
	for range r.IntN(4) {
		s += "/" + pickRandom(r, "a", "a", "b", "%62", "c%20d", "z")
	}
	return s + "/" + pickRandom(r, "a", "b", "e", "z", "", "")
}

func TestAgreesWithServeMux(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 150 {
		var w muxPair
		for range 1 + r.IntN(40) {
			w.add(t, mustParse(t, randomPattern(r)))
		}
		for range 60 {
			w.check(t, pickRandom(r, "GET", "HEAD", "POST", "PUT"), pickRandom(r, "h", "other"), randomPath(r))
		}
	}
}

func FuzzPatternsAgreeWithServeMux(f *testing.F) {
	f.Add("GET /a/{x}", "/{y}/b")
	f.Add("/a/{$}", "HEAD /a/{rest...}")
	f.Add("[::1]:80/", "POST\t/%61/")
	f.Fuzz(func(t *testing.T, a, b string) {
		var w muxPair
		for _, s := range []string{a, b} {
			p, err := pattern.Parse(s)
			if err != nil {
				return
			}
			// Hosts differ by design, and ServeMux takes a literal %2F for {$}.
			head, _, _ := strings.Cut(s, "/")
			if strings.TrimRight(head, " \t") == head && head != "" || strings.Contains(strings.ToUpper(s), "%2F") {
				return
			}
			w.add(t, p)
		}
	})
}

func FuzzMatch(f *testing.F) {
	f.Add("GET", "shop", "/products/1")
	f.Add("", "[::1]:80", "/files/%2e%2e//checkout/")
	f.Add("OPTIONS", ":", "*")
	tab := buildTable(f, append(shopPatterns, "[::1]:80/pay/{id...}")...)
	f.Fuzz(func(t *testing.T, method, host, path string) {
		m, ok := tab.Match(method, host, path)
		if tab.MatchClean(method, host, path) && (!ok || strings.Contains(path+"/", "/../") || strings.Contains(path, "//")) {
			t.Fatalf("%q is exempt", path)
		}
		if ok && m.Pattern.String() != m.Value {
			t.Fatalf("%q has the value of %q", m.Pattern, m.Value)
		}
		if ok {
			m.Pattern.WildcardValue(m.Path, "id")
		}
		if u, err := url.Parse("http://shop/"); err == nil && !ok && !strings.Contains(path, "%") && u.JoinPath(path).Path == "/checkout" {
			t.Fatalf("%q bypasses /checkout", path)
		}
	})
}
