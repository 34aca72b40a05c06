// Command quickstart is the README's first program.
package main

import (
	"fmt"
	"log"
	"net/http"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
)

func main() {
	g, err := seawall.New(rules.Set{
		Edge: rules.Edge{TrustedProxies: rules.PrivateNetworks()}, // find clients behind a load balancer
		Policies: map[string]rules.Policy{"product": {
			Inbound:  []string{"GET /products/{id}"},
			Limits:   []rules.Limit{{Rate: rules.PerSecond(10), By: []rules.Key{"ip"}}},
			Breaker:  &rules.Breaker{},
			LastGood: &rules.LastGood{Shared: true}, // the same response for everyone
		}},
	})
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("GET /products/{id}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "a kettle") })
	log.Fatal(http.ListenAndServe("localhost:8080", httpmw.Middleware(g)(http.DefaultServeMux)))
}
