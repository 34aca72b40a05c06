package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestScrapeContainsAlertAndDashboardMetrics(t *testing.T) {
	t.Parallel()
	in := startShop(t, config{traffic: true})
	var scrape string
	in.waitUntil("traffic", func() bool {
		scrape = in.send(http.MethodGet, in.admin+"/metrics", "").body
		return regexp.MustCompile(`(?m)^seawall_calls_total\{.*\} [1-9]`).MatchString(scrape)
	})
	for _, file := range []string{"alerts/seawall.rules.yaml", "grafana-dashboard.json"} {
		text, err := os.ReadFile("../../docs/" + file)
		if err != nil {
			t.Fatal(err)
		}
		names := regexp.MustCompile(`\bseawall_\w+`).FindAllString(string(text), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", file)
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if series, label := `^`+name+`[{ ]`, `[{,]`+name+`="`; !regexp.MustCompile(`(?m)` + series + `|` + label).MatchString(scrape) {
				t.Errorf("%s uses %s, which is neither a metric nor a label in the scrape", file, name)
			}
		}
	}
}

func TestOTLPEndpointVariableEnablesSpanExport(t *testing.T) {
	received := new(outputBuffer)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/traces" {
			_, _ = io.Copy(received, r.Body)
		}
	}))
	defer collector.Close()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.URL)

	in := startShop(t, config{})
	in.applyOverride(`{"kind":"breaker","name":"catalogue","value":"open"}`)
	in.get("/products/1")
	in.stop() // flushes the batched spans
	for _, expected := range []string{"service.name", "seawall.block", "breaker-open", "/products/1"} {
		if !strings.Contains(received.String(), expected) {
			t.Errorf("the collector did not get %q", expected)
		}
	}
}
