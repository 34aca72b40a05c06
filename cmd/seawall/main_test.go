package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/rules"
)

const shopPath = "../../testdata/shop.yaml"

func runCommand(t *testing.T, expectedStatus int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	if status := run(args, &out, &errs); status != expectedStatus {
		t.Errorf("%q: status %d, expected %d\n%s", args, status, expectedStatus, &errs)
	}
	return out.String(), errs.String()
}

func writeRules(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestCheckReportsOnEveryFile(t *testing.T) {
	bad := writeRules(t, "fleet:\n  timeout: 5\n  replicas: 0\n")
	stdout, stderr := runCommand(t, 1, "check", bad, "absent.yaml", shopPath)
	for _, expected := range []string{bad + ":2: fleet.timeout: ", bad + ":3: fleet.replicas: ", "absent.yaml"} {
		if !strings.Contains(stderr, expected) {
			t.Errorf("stderr lacks %q:\n%s", expected, stderr)
		}
	}
	if !strings.HasPrefix(stdout, shopPath+": ok, digest ") {
		t.Errorf("stdout is %q", stdout)
	}
}

func TestCheckPrintOutputsEquivalentResolvedRules(t *testing.T) {
	printed, _ := runCommand(t, 0, "check", shopPath, "-print")
	set, err := rules.Parse([]byte(printed))
	if err != nil {
		t.Fatal(err)
	}
	if probes := set.Policies["product"].Breaker.Probes; probes != 3 {
		t.Errorf("probes is %d, expected the default", probes)
	}
	if checked, _ := runCommand(t, 0, "check", shopPath); !strings.Contains(checked, set.Digest()) {
		t.Errorf("%q lacks the digest %s", checked, set.Digest())
	}
}

func TestMatchPrintsPolicy(t *testing.T) {
	for request, expected := range map[string]string{
		"/products/a%20b?x=1":                          `policy product, by the pattern "GET /products/{id}", id="a b"`,
		"get https://shop.test/products/7/comments":    "policy comments,",
		"POST //checkout":                              "policy checkout,",
		"DELETE /checkout":                             "no policy: only the edge section applies",
		"/healthz":                                     `exempt, by the pattern "GET /healthz"`,
		"/export/../healthz":                           "policy export,",
		"POST /grpc.health.v1.Health/Check":            "exempt",
		"POST /grpc.health.v1.Health/Other":            "no policy",
		"POST /grpc.health.v1.Health/../checkout":      "policy checkout,",
		"-outbound https://BANK.internal":              "policy bank,",
		"-outbound search.internal:9200/q":             "policy search,",
		"-outbound http://search.internal/q":           "no policy: no rules apply to the call",
		"-outbound POST stock.test:443/shop.Stock/Get": "policy stock,",
	} {
		if got, _ := runCommand(t, 0, append([]string{"match", shopPath}, strings.Fields(request)...)...); !strings.HasPrefix(got, expected) {
			t.Errorf("%s: got %q, expected %q", request, got, expected)
		}
	}
}

func TestMatchOutboundUsesDefaultPortOfScheme(t *testing.T) {
	file := writeRules(t, "policies: {plain: {outbound: 'a.test:80/'}, secure: {outbound: 'a.test:443/'}}")
	for url, expected := range map[string]string{"http://a.test/": "policy plain,", "https://a.test/": "policy secure,"} {
		if got, _ := runCommand(t, 0, "match", "-outbound", file, url); !strings.HasPrefix(got, expected) {
			t.Errorf("%s: got %q, expected %q", url, got, expected)
		}
	}
}

func TestMatchAgreesWithCheckOnOtherRouterSyntax(t *testing.T) {
	file := writeRules(t, "edge: {exempt: /static/*}\npolicies: {user: {inbound: 'get,post /users/:id'}}")
	printed, _ := runCommand(t, 0, "check", "-print", file)
	for request, expected := range map[string]string{
		"POST /users/7": `policy user, by the pattern "POST /users/{id}", id="7"`,
		"PUT /users/7":  "no policy",
		"/static/a/b":   `exempt, by the pattern "/static/"`,
	} {
		for _, file := range []string{file, writeRules(t, printed)} {
			if got, _ := runCommand(t, 0, "match", file, request); !strings.HasPrefix(got, expected) {
				t.Errorf("%s: got %q, expected %q", request, got, expected)
			}
		}
	}
}

func TestInvalidArgumentsPrintUsage(t *testing.T) {
	for _, args := range [][]string{{}, {"lint"}, {"check"}, {"check", "-x", shopPath}, {"match", shopPath}, {"match", shopPath, "/%zz"}, {"match", shopPath, "GET"}} {
		if _, stderr := runCommand(t, 2, args...); !strings.Contains(stderr, "usage:") {
			t.Errorf("%q: stderr is %q", args, stderr)
		}
	}
	if stdout, _ := runCommand(t, 0, "check", "-h"); stdout != usage {
		t.Errorf("help is %q", stdout)
	}
}
