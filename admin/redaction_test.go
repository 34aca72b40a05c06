package admin_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
)

func TestTransportErrorIsRedactedOnPageAndInAPI(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer server.Close()
	resp, transportErr := server.Client().Get(strings.Replace(server.URL, "://", "://SECRET:SECRET@", 1) + "/ready?api_key=SECRET")
	if transportErr == nil {
		resp.Body.Close()
		t.Fatal("the request succeeded")
	}

	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, shopRules)
		load := func(context.Context, string) (int, error) { return 0, nil }
		_, err := seawall.NewTiers(f.guard, "prices",
			fallback.Level[int]{Name: "new", Load: load, Ready: func(context.Context) error { return transportErr }},
			fallback.Level[int]{Name: "old", Load: load})
		if err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		for _, target := range []string{"/", "/api/snapshot"} {
			if body := f.getBody(target); strings.Contains(body, "SECRET") || !strings.Contains(body, "/ready?api_key=REDACTED") {
				t.Errorf("%s does not show the redacted error", target)
			}
		}
	})
}
