package shop_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

const shopRules = `
policies:
  product:
    inbound: ["GET /products/{id}"]
    timeout: 1s
    last_good: {shared: true, max_age: 5m}
    default: {body: unavailable}`

func TestProductIsServedDuringOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // a fake clock: minutes pass at once
		set, err := rules.Parse([]byte(shopRules))
		if err != nil {
			t.Fatal(err)
		}
		g, err := seawall.New(set)
		if err != nil {
			t.Fatal(err)
		}
		defer g.Close()

		isHung := false
		handler := httpmw.Middleware(g)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if isHung {
				<-r.Context().Done()
				return
			}
			_, _ = io.WriteString(w, "a kettle")
		}))
		assertResponse := func(expectedBody, expectedMarker string) {
			t.Helper()
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/1", nil))
			if body, marker := w.Body.String(), w.Header().Get(verdict.Header); body != expectedBody || marker != expectedMarker {
				t.Errorf("got %q with marker %q, expected %q with %q", body, marker, expectedBody, expectedMarker)
			}
		}

		assertResponse("a kettle", "") // fills the cache
		isHung = true
		assertResponse("a kettle", "last-good; cause=timeout")
		time.Sleep(6 * time.Minute) // past max_age
		assertResponse("unavailable", "default; cause=timeout")
	})
}
