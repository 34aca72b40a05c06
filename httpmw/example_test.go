package httpmw_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
)

func ExampleMiddleware() {
	g, err := seawall.New(rules.Set{Policies: map[string]rules.Policy{"search": {
		Inbound: []string{"GET /search"},
		Limits:  []rules.Limit{{Quota: rules.PerMinute(2), By: []rules.Key{"ip"}}},
	}}})
	if err != nil {
		panic(err)
	}
	defer g.Close()

	mux := http.NewServeMux()
	mux.HandleFunc("GET /search", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a kettle") })
	handler := httpmw.Middleware(g)(mux)

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/search", nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 200
	// 429
}

// The catalogue fails after its first response, which the client then gets again.
func ExampleTransport() {
	var down atomic.Bool
	catalogue := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Swap(true) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, "a kettle")
	}))
	defer catalogue.Close()

	g, err := seawall.New(rules.Set{Policies: map[string]rules.Policy{"catalogue": {
		Outbound: []string{"GET /products/{id}"},
		Breaker:  &rules.Breaker{},
		LastGood: &rules.LastGood{},
	}}})
	if err != nil {
		panic(err)
	}
	defer g.Close()
	client := &http.Client{Transport: httpmw.Transport(g, nil)}

	for range 2 {
		resp, err := client.Get(catalogue.URL + "/products/7")
		if err != nil {
			panic(err)
		}
		body, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		if err != nil {
			panic(err)
		}
		fmt.Printf("%d %s [%s]\n", resp.StatusCode, body, resp.Header.Get("Seawall-Degraded"))
	}
	// Output:
	// 200 a kettle []
	// 200 a kettle [last-good; cause=failure]
}

func ExampleKey() {
	g, err := seawall.New(rules.Set{Policies: map[string]rules.Policy{
		"export": {Limits: []rules.Limit{{Quota: rules.PerMinute(1), By: []rules.Key{"key:user"}}}},
	}})
	if err != nil {
		panic(err)
	}
	defer g.Close()

	// Authentication, outside the middleware, has checked the password.
	user := httpmw.Key("user", func(r *http.Request) string {
		name, _, _ := r.BasicAuth()
		return name
	})
	export := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) })
	handler := httpmw.Middleware(g, httpmw.Only("export"), user)(export)

	for _, name := range []string{"ada", "ada", "bob"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/export", nil)
		r.SetBasicAuth(name, "secret")
		handler.ServeHTTP(w, r)
		fmt.Println(name, w.Code)
	}
	// Output:
	// ada 202
	// ada 429
	// bob 202
}
