package admin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/admin"
	"github.com/seawall-go/seawall/rules"
)

func ExampleHandler() {
	g, err := seawall.New(rules.Set{Features: map[string]rules.Feature{"comment": {}}})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	mux := http.NewServeMux()
	mux.Handle("/seawall/", admin.Handler(g, admin.Token("a long random secret")))

	r := httptest.NewRequest(http.MethodPost, "/seawall/api/overrides",
		strings.NewReader(`{"kind": "feature", "name": "comment", "value": "off", "for": "15m"}`))
	r.Header.Set("Authorization", "Bearer a long random secret")
	mux.ServeHTTP(httptest.NewRecorder(), r)

	fmt.Println(g.Feature(r.Context(), "comment"))
	// Output: off
}

func ExampleAuthorize() {
	g, err := seawall.New(rules.Set{})
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()

	// Admit those whose client certificate the server has verified.
	h := admin.Handler(g, admin.Authorize(func(r *http.Request) (string, bool) {
		if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
			return "", false
		}
		return r.TLS.VerifiedChains[0][0].Subject.CommonName, true
	}))

	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code)
	// Output: 403
}
