package fallback_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
)

func ExampleFunc() {
	placeholder := func(_ context.Context, req fallback.Request) (fallback.Answer, error) {
		return fallback.Answer{Body: []byte("product " + req.PathValues["id"])}, nil
	}
	g, err := seawall.New(
		rules.Set{Policies: map[string]rules.Policy{"product": {
			Inbound:         []string{"GET /products/{id}"},
			FallbackTimeout: time.Second,
		}}},
		seawall.WithFallback("product", placeholder))
	if err != nil {
		panic(err)
	}
	defer g.Close()

	broken := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
	})
	w := httptest.NewRecorder()
	httpmw.Middleware(g)(broken).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/products/7", nil))
	fmt.Println(w.Code, w.Body)
	fmt.Println(w.Header().Get("Seawall-Degraded"))
	// Output:
	// 200 product 7
	// func; cause=failure
}

func ExampleLevel() {
	g, err := seawall.New(rules.Set{})
	if err != nil {
		panic(err)
	}
	defer g.Close()

	prices, err := seawall.NewTiers(g, "prices",
		fallback.Level[int]{Name: "today", Load: func(context.Context, string) (int, error) {
			return 0, errors.New("the nightly job failed")
		}},
		fallback.Level[int]{Name: "baseline", Load: func(context.Context, string) (int, error) {
			return 25, nil
		}},
	)
	if err != nil {
		panic(err)
	}
	fmt.Println(prices.Load(context.Background(), "kettle"))
	// Output: 25 <nil>
}
