package admin_test

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
)

// requestProducts sends n requests for a product, and waits until the history includes them.
func (f *fixture) requestProducts(n int) {
	shop := httpmw.Middleware(f.guard)(http.NotFoundHandler())
	for range n {
		sendRequest(shop, "GET", "/products/1", "")
	}
	time.Sleep(7 * time.Second)
}

func TestIdlePageListsEveryComponent(t *testing.T) {
	f := newFixture(t, shopRules)
	f.assertPageContains("/", "No alerts", "product", "GET /products/{id}", "10/m quota", "stock", "0 of 7 permits", "of 64 MiB", "Redis not in use",
		"comment on", "Owner community", "Impact Product pages show no reviews.", f.guard.Snapshot().Rules.Digest)
}

func TestPageShowsRejectionsAndCauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, shopRules)
		_ = f.callStock("", errors.New("down"))
		_ = f.callStock("", errors.New("down"))
		f.requestProducts(40)
		f.assertPageContains("/", "2 alerts", "stock has an open breaker and fails 100% of calls. product rejects 75% of calls (rate limit exceeded).",
			"1.7 passed 5 blocked 0 failed", "open · probe in", "2 of 2 failed", "stock breaker opened for 1m (errors)")
		if n := strings.Count(f.getBody("/"), "rejected: rate limit exceeded"); n != 1 {
			t.Errorf("the rejections occupy %d event rows, expected 1", n)
		}
	})
}

func TestEdgeRejectionRateIsFractionOfAllRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "edge: {limits: {quota: 9/m}}"+shopRules)
		f.requestProducts(10)
		f.assertPageContains("/", "edge rejects 10% of calls (rate limit exceeded).")
	})
}

func TestRejectedRulesAreShownWithTheirError(t *testing.T) {
	f := newFixture(t, shopRules)
	if f.guard.Apply(rules.Set{Policies: map[string]rules.Policy{"p": {Timeout: -1}}}) == nil {
		t.Fatal("invalid rules were applied")
	}
	f.assertPageContains("/", "New rules were rejected", "policies.p.timeout")
}

func TestNamesAndMessagesAreEscaped(t *testing.T) {
	const markup = "<img src=x onerror=alert(1)>'"
	f := newFixture(t, strings.ReplaceAll(`
policies:
  "M": {message: "M", limits: {name: "M", rate: 1/s}}
features:
  "M": {owner: "M", impact: "M"}`, "M", markup))
	if err := f.guard.Override(rules.Override{Kind: rules.OverrideFeature, Name: markup, Value: "off", By: markup}); err != nil {
		t.Fatal(err)
	}
	escaped := url.QueryEscape(markup)
	for _, body := range []string{
		f.getBody("/"), f.getBody("/?rules"), f.getBody("/?q=" + escaped), f.getBody("/api/snapshot"),
		f.sendAsOperator(400, "POST", "/", "kind=tier&value=1&name="+escaped),
	} {
		if strings.Contains(body, "<img") || !strings.Contains(body, "img src=x") {
			t.Errorf("the markup is unescaped or missing: %.200s", body)
		}
	}
}

func TestContentSecurityPolicyAllowsOnlyInlineStyleAndScript(t *testing.T) {
	w := sendRequest(newFixture(t, shopRules).handler, "GET", "/", "", "Authorization", "Bearer "+secret)
	policy, page := w.Header().Get("Content-Security-Policy"), w.Body.String()
	for _, tag := range []string{"style", "script"} {
		sum := sha256.Sum256([]byte(regexp.MustCompile(`(?s)<` + tag + `>(.*?)</` + tag + `>`).FindStringSubmatch(page)[1]))
		if expected := tag + "-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "';"; !strings.Contains(policy, expected) {
			t.Errorf("the policy %q lacks %q", policy, expected)
		}
	}
	if !strings.HasPrefix(policy, "default-src 'none'") || w.Header().Get("Cache-Control") != "no-store" {
		t.Errorf("headers: %v", w.Header())
	}
	if external := regexp.MustCompile(`(src|href|action)="[^?d][^"]*"`).FindString(page); external != "" {
		t.Errorf("the page refers to %s", external)
	}
}

func TestLongPolicyListNamesAllAndDetailsHighestSeverity(t *testing.T) {
	yaml := "policies:\n"
	for i := range 1000 {
		yaml += fmt.Sprintf("  p%d: {inbound: /route%[1]d/, breaker: {}}\n", i)
	}
	f := newFixture(t, yaml)
	f.sendAsOperator(http.StatusSeeOther, "POST", "/", "kind=breaker&name=p777&value=open")
	page := f.getBody("/?keep=p888")
	names := regexp.MustCompile(`>p\d+</`).FindAllString(page, -1)
	if len(names) < 1000 || len(page) > 300<<10 {
		t.Errorf("%d names in %d bytes", len(names), len(page))
	}
	for _, row := range []string{`id="policy:p777"`, `id="policy:p888"`} {
		if !strings.Contains(page, row) {
			t.Errorf("no row with %s", row)
		}
	}
	if found := f.getBody("/?q=ROUTE999"); strings.Count(found, `id="policy:`) != 1 || !strings.Contains(found, `id="policy:p999"`) {
		t.Error("the filter did not find p999 alone")
	}
}
