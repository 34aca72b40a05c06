package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
)

// writeEditedRules writes the shop's rules with some text replaced, and returns the path.
func writeEditedRules(t *testing.T, oldNew ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "seawall.yaml")
	if err := os.WriteFile(path, []byte(strings.NewReplacer(oldNew...).Replace(builtInRules)), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTrafficSpikeGets429(t *testing.T) {
	t.Parallel()
	in := startShop(t, config{})
	if got := in.sendUntilRejected(); got.header.Get("Retry-After") == "" {
		t.Errorf("the first rejection is %v", got)
	}
	in.waitForOutput(`seawall\.block +policy=product cause=limit`)
}

func TestCachedProductIsServedDuringCatalogueOutage(t *testing.T) {
	t.Parallel()
	for fault, cause := range map[string]string{"dead": "failure", "hung": "timeout", "500": "failure"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			in := startShop(t, config{rules: writeEditedRules(t, "open_for: 2s", "open_for: 300ms", "timeout: 500ms", "timeout: 200ms")})
			fresh := in.waitForResponse("/products/1", "")

			in.postToCatalogue("/break/" + fault)
			for _, cause := range []string{cause, "breaker-open"} {
				if got := in.waitForResponse("/products/1", "last-good; cause="+cause); got.body != fresh.body || got.header.Get("Age") == "" {
					t.Errorf("got %v, expected an Age header and %s", got, fresh.body)
				}
			}
			if got := in.get("/products/2"); got.status != http.StatusServiceUnavailable {
				t.Errorf("an uncached product: %v", got)
			}
			if got := in.checkout(); got.status != http.StatusServiceUnavailable || got.marker != "" {
				t.Errorf("the checkout degraded: %v", got)
			}
			in.waitForOutput(`seawall\.degrade +policy=catalogue cause=` + cause + ` step=last-good`)
			in.waitForOutput(`seawall\.trip +policy=catalogue`)

			in.postToCatalogue("/restore")
			in.waitUntil("the breaker to close", func() bool {
				return in.get("/products/1").marker == "" && strings.Contains(in.out.String(), "seawall.recover")
			})
		})
	}
}

func TestOpenBreakerServesPresetRecommendations(t *testing.T) {
	t.Parallel()
	in := startShop(t, config{})
	in.applyOverride(`{"kind":"breaker","name":"catalogue","value":"open"}`)
	if got := in.waitForResponse("/recommendations", "preset; cause=feature-degraded"); got.body != popularProducts {
		t.Errorf("got %s", got.body)
	}
}

func TestMissingPricesUseNextTierExceptAtCheckout(t *testing.T) {
	t.Parallel()
	in := startShop(t, config{rules: writeEditedRules(t, "{level: auto}", "{check_every: 50ms}")})
	in.postToCatalogue("/break/prices")
	if got := in.waitForResponse("/products/1", "tier; cause=failure"); !strings.Contains(got.body, `"price_cents":3600`) {
		t.Errorf("got %s", got.body)
	}
	if got := in.checkout(); got.status != http.StatusServiceUnavailable {
		t.Errorf("checkout on old prices: %v", got)
	}
	in.postToCatalogue("/restore")
	in.waitForResponse("/products/1", "")
	if got := in.checkout(); !strings.Contains(got.body, `"price_cents":3400`) {
		t.Errorf("checkout after recovery: %v", got)
	}
}

func TestRulesFileEditDisablesComments(t *testing.T) {
	t.Parallel()
	in := startShop(t, config{})
	in.waitForResponse("/products/1/comments", "")
	if err := os.WriteFile(in.rules, []byte(strings.Replace(builtInRules, "enabled: true", "enabled: false", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	getComments, page := in.waitForResponse("/products/1/comments", "default; cause=feature-off"), in.waitForResponse("/products/1", "")
	if getComments.body != `{"comments":[]}` || strings.Contains(page.body, "comments") {
		t.Errorf("comments %s, product %s", getComments.body, page.body)
	}
	in.stop()
	if _, err := os.Stat(in.rules); !os.IsNotExist(err) {
		t.Errorf("the temporary rules file still exists: %v", err)
	}
}

func TestReplicasShareLimitsCacheEntriesAndOverrides(t *testing.T) {
	t.Parallel()
	// The long Redis timeout prevents a busy test machine from looking like a Redis outage.
	rules := writeEditedRules(t, "fleet: false", "fleet: true", "\nedge:", "\nfleet: {timeout: 5s}\nedge:")
	cfg := config{redis: miniredis.RunT(t).Addr(), rules: rules}
	first, second := startShop(t, cfg), startShop(t, cfg)
	for range 5 {
		first.checkout()
	}
	if got := second.checkout(); got.status != http.StatusTooManyRequests {
		t.Errorf("a sixth checkout, at another replica: %v", got)
	}

	second.postToCatalogue("/break/dead")
	second.waitUntil("the first replica's cache entry", func() bool { return strings.HasPrefix(second.get("/products/1").marker, "last-good") })

	first.applyOverride(`{"kind":"feature","name":"comment","value":"off"}`)
	second.waitForResponse("/products/1/comments", "default; cause=feature-off")
}
