package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/url"
	"strconv"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/httpmw"
)

// popularProducts is the preset response for /recommendations.
const popularProducts = `{"products":[{"id":"1","name":"Kettle"},{"id":"2","name":"Teapot"}],"hot":true}` + "\n"

var errNoProduct = errors.New("product not found")

// shop has the HTTP handlers. They contain no fallback logic: the rules configure it.
type shop struct {
	guard     *seawall.Guard
	catalogue *http.Client
	prices    *seawall.Tiers[cents]
}

func newShop(g *seawall.Guard, catalogueTransport http.RoundTripper, priceLevels []fallback.Level[cents]) (*shop, error) {
	prices, err := seawall.NewTiers(g, "daily-prices", priceLevels...)
	if err != nil {
		return nil, err
	}
	err = g.SetPresets("recommendations", map[string]fallback.Answer{"/recommendations": {Body: []byte(popularProducts)}})
	if err != nil {
		return nil, err
	}
	return &shop{guard: g, prices: prices, catalogue: &http.Client{Transport: httpmw.Transport(g, catalogueTransport)}}, nil
}

func (s *shop) newRouter() http.Handler {
	r := chi.NewRouter()
	r.Use(middleware.Recoverer, httpmw.Middleware(s.guard))
	r.Get("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	r.Get("/products/{id}", handleJSON(s.getProduct))
	r.Get("/products/{id}/comments", handleJSON(s.getComments))
	r.Get("/recommendations", handleJSON(s.getRecommendations))
	r.Post("/checkout", handleJSON(s.checkout))
	return r
}

// getProduct checks a feature flag in code, and omits the comments link if it is off.
func (s *shop) getProduct(r *http.Request) (any, error) {
	p, err := s.fetchPricedProduct(r.Context(), chi.URLParam(r, "id"))
	if s.guard.Feature(r.Context(), "comment") != fallback.Off {
		p.Comments = "/products/" + p.ID + "/comments"
	}
	return p, err
}

// getComments does not check the flag: its policy names the feature, so the middleware calls it only
// while the feature is on.
func (s *shop) getComments(*http.Request) (any, error) {
	return map[string][]string{"comments": {"Does what it says.", "Arrived a day early."}}, nil
}

// getRecommendations selects a product for the user. If it fails, or its feature is degraded, the
// middleware responds with popularProducts.
func (s *shop) getRecommendations(r *http.Request) (any, error) {
	productNumber := crc32.ChecksumIEEE([]byte(r.Header.Get("X-User")))%uint32(len(stock)) + 1
	p, err := s.fetchProduct(r.Context(), strconv.Itoa(int(productNumber)))
	return map[string][]product{"products": {p}}, err
}

// checkout makes the same calls as getProduct. Its policy has degrade: never, so they return an
// error instead of a cached product or an older price.
func (s *shop) checkout(r *http.Request) (any, error) {
	p, err := s.fetchPricedProduct(r.Context(), cmp.Or(r.FormValue("product"), "1"))
	return struct {
		Order   string  `json:"order"`
		Product product `json:"product"`
	}{rand.Text()[:8], p}, err
}

func (s *shop) fetchPricedProduct(ctx context.Context, id string) (product, error) {
	p, err := s.fetchProduct(ctx, id)
	if err == nil {
		p.Price, err = s.prices.Load(ctx, id)
	}
	return p, err
}

// fetchProduct is a plain HTTP call. Because ctx is the inbound request's context, a degradation marker
// on the catalogue's response propagates to the shop's response.
func (s *shop) fetchProduct(ctx context.Context, id string) (p product, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://catalogue.internal/products/"+url.PathEscape(id), nil)
	if err != nil {
		return p, err
	}
	resp, err := s.catalogue.Do(req)
	if err != nil {
		return p, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(resp.Body).Decode(&p)
	case http.StatusNotFound:
		err = errNoProduct
	default:
		err = fmt.Errorf("the catalogue returned status %s", resp.Status)
	}
	return p, err
}

// handleJSON returns a handler that encodes the result of handle as JSON.
func handleJSON(handle func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, err := handle(r)
		switch {
		case errors.Is(err, errNoProduct):
			w.WriteHeader(http.StatusNotFound)
			body = map[string]string{"error": err.Error()}
		case err != nil:
			w.WriteHeader(http.StatusServiceUnavailable)
			body = map[string]string{"error": "service unavailable"}
		}
		_ = json.NewEncoder(w).Encode(body) // fails only if the client has disconnected
	}
}
