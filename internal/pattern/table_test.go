package pattern_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/pattern"
)

func TestMatchHostWithAnyCaseAndOptionalPort(t *testing.T) {
	tab := buildTable(t, "/a", "Bank.internal/", "bank.internal:8443/a", "[::1]/", "[2001:DB8::1]:80/", "10.0.0.1/")
	for _, c := range []struct{ host, path, expected string }{
		{"bank.internal", "/a", "Bank.internal/"},
		{"BANK.Internal.:443", "/a", "Bank.internal/"},
		{"bank.internal:8443", "/a", "bank.internal:8443/a"},
		{"bank.internal.:08443", "/a", "bank.internal:8443/a"},
		{"bank.internal:8443", "/b", "Bank.internal/"},
		{"bank.internal:443", "", "Bank.internal/"},
		{"[::1]", "/a", "[::1]/"},
		{"[0:0::1]:9", "/a", "[::1]/"},
		{"[2001:db8::1]:80", "/a", "[2001:DB8::1]:80/"},
		{"[2001:db8::1]:81", "/a", "/a"},
		{"[::ffff:10.0.0.1]:1", "/a", "10.0.0.1/"},
		{"bank.internal.example", "/a", "/a"},
		{"", "/b", ""},
	} {
		if m, _ := tab.Match("GET", c.host, c.path); m.Value != c.expected {
			t.Errorf("%s %s got %q, expected %q", c.host, c.path, m.Value, c.expected)
		}
	}
}

var shopPatterns = []string{
	"/checkout", "/products/{id}", "/products/{id}/comments", "/products/new",
	"/files/", "/files/secret", "/export/", "/both", "/both/", "/home/{$}",
}

func TestPathVariantsMatchSamePattern(t *testing.T) {
	spellings := map[string][]string{
		"/checkout": {
			"/checkout/", "//checkout", "/checkout//", "/./checkout", "/x/../checkout", "/../checkout", "/checkout/.",
			"/%63heckout", "/%2e/checkout", "/x/%2E%2e/checkout", "/%2Fcheckout", "/checkout%2f", "/x%2F..%2Fcheckout",
			"checkout", "/files/../checkout", "/a/b/../../checkout/",
		},
		"/products/{id}": {
			"/products/1/", "/products//1", "/products/..", "/products/.", "/products/../", "/products%2F1",
			"/products/%2e%2e", "/products/1%2Fcomments", "/products/..%2Fcheckout", "/products/%zz",
		},
		"/products/{id}/comments": {"/products//comments", "/products/./comments", "/products/../comments", "/products/1//comments/"},
		"/products/new":           {"/products/new/", "/products/n%65w", "/products/new%2F", "/products/./new"},
		"/files/":                 {"/files", "/files/../healthz", "/files/..", "/files/..%2Fcheckout", "//files/a"},
		"/files/secret":           {"/files/secret/", "/files//secret", "/files/a/../secret", "/files/a%2F..%2Fsecret"},
		"/both":                   {"/both", "//both"},
		"/both/":                  {"/both/", "/both//"},
		"/home/{$}":               {"/home", "/home//"},
	}
	for _, general := range [][]string{nil, {"/"}, {"/", "/{$}"}} {
		tab := buildTable(t, append(general, shopPatterns...)...)
		for expected, paths := range spellings {
			for _, path := range paths {
				if m, _ := tab.Match("GET", "shop", path); m.Value != expected {
					t.Errorf("beside %q, %s got %q, expected %q", general, path, m.Value, expected)
				}
			}
		}
	}
}

func TestPathVariantsHaveSameWildcardValue(t *testing.T) {
	tab := buildTable(t, "/", "/products/{id}", "/files/{id...}")
	for _, path := range []string{"/products/7", "/products/7/", "/products//7", "/products/%37", "/files/./7", "/files/x/../7"} {
		m, _ := tab.Match("GET", "", path)
		if got := m.Pattern.WildcardValue(m.Path, "id"); got != "7" {
			t.Errorf("%s has id %q", path, got)
		}
	}
}

func TestMatchCleanRejectsAmbiguousPaths(t *testing.T) {
	tab := buildTable(t, "GET /healthz", "/static/", "/café")
	for expected, paths := range map[bool][]string{
		true: {"/healthz", "/static/", "/static/a.css", "/static/.well-known/a", "/static/a%20b", "/caf%C3%A9"},
		false: {
			"", "*", "healthz", "/healthz/", "//healthz", "/files/../healthz", "/%68ealthz", "/static", "/static//a", "/static/../checkout",
			"/static/%2e%2e/checkout", "/static/..%2Fcheckout", "/static/..%5Ccheckout", `/static/a\..\..\b`, "/static/%252e%252e/a", "/static/%zz",
		},
	} {
		for _, path := range paths {
			if got := tab.MatchClean("HEAD", "shop", path); got != expected {
				t.Errorf("MatchClean(%q) = %v", path, got)
			}
		}
	}
	if tab.MatchClean("POST", "shop", "/healthz") {
		t.Error("another method is exempt")
	}
}

func TestGRPCMethodMatchesAsPost(t *testing.T) {
	tab := buildTable(t, "/shop.Stock/", "POST /shop.Stock/Get", "GET /shop.Stock/Put")
	for method, expected := range map[string]string{"/shop.Stock/Get": "POST /shop.Stock/Get", "/shop.Stock/Put": "/shop.Stock/", "/shop.Cart/Get": ""} {
		if m, _ := tab.Match("POST", "", method); m.Value != expected {
			t.Errorf("%s got %q, expected %q", method, m.Value, expected)
		}
	}
}

func TestEmptyTableMatchesNothing(t *testing.T) {
	var tab pattern.Table[int]
	if _, ok := tab.Match("GET", "shop", "/"); ok || tab.MatchClean("GET", "shop", "/") {
		t.Error("matched")
	}
}

func TestHugePathsAreMatched(t *testing.T) {
	tab := buildTable(t, shopPatterns...)
	for _, padding := range []string{"/", "/.", "/a/..", "/%2e%2e", "/%2f"} {
		if m, _ := tab.Match("GET", "", strings.Repeat(padding, 50_000)+"/checkout"); m.Value != "/checkout" {
			t.Errorf("padded with %s: got %q", padding, m.Value)
		}
	}
}

func TestMatchDoesNotAllocate(t *testing.T) {
	tab := buildTable(t, append(shopPatterns, "bank.internal/", "[::1]/")...)
	for _, c := range [][2]string{
		{"shop", "/products/1"}, {"shop", "/products/1/"}, {"shop", "/files/a/b.css"}, {"shop", "/nothing"},
		{"shop", "/.well-known/a"}, {"Bank.Internal:443", "/pay"}, {"[::1]:80", "/"},
	} {
		if n := testing.AllocsPerRun(20, func() { tab.Match("GET", c[0], c[1]); tab.MatchClean("GET", c[0], c[1]) }); n != 0 {
			t.Errorf("%s allocates %v times", c, n)
		}
	}
}

func generateRoutes(n int) []string {
	shapes := []string{"GET /api/r%d/{id}", "POST /api/r%d", "GET /api/r%d/{id}/comments", "/static%d/"}
	patterns := make([]string, n)
	for i := range patterns {
		patterns[i] = fmt.Sprintf(shapes[i%len(shapes)], i/len(shapes))
	}
	return patterns
}

func BenchmarkMatch(b *testing.B) {
	for _, n := range []int{100, 1000} {
		tab := buildTable(b, generateRoutes(n)...)
		for _, c := range [][2]string{{"exact", "/api/r17/12345"}, {"deep", "/api/r17/12345/comments"}, {"subtree", "/static17/css/site.css"}, {"miss", "/api/other/12345"}} {
			b.Run(fmt.Sprint(n, "/", c[0]), func(b *testing.B) {
				for b.Loop() {
					tab.Match("GET", "shop.example:443", c[1])
				}
			})
		}
	}
}

func BenchmarkAdd(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		for name, patterns := range map[string][]string{"ordinary": generateRoutes(n), "crossed": generateCrossedPatterns(n)} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for b.Loop() {
					buildTable(b, patterns...)
				}
			})
		}
	}
}
