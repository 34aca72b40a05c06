package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/go-chi/chi/v5"

	"github.com/seawall-go/seawall/fallback"
)

type cents int

type product struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	Price    cents  `json:"price_cents,omitempty"`
	Comments string `json:"comments,omitempty"`
}

// stock is everything that the shop sells, by id, at its list price.
var stock = map[string]product{
	"1": {Name: "Kettle", Price: 4000},
	"2": {Name: "Teapot", Price: 2500},
	"3": {Name: "Toaster", Price: 3500},
	"4": {Name: "Cafetiere", Price: 2000},
	"5": {Name: "Milk jug", Price: 1000},
}

// The values of catalogue.fault.
const (
	healthy int32 = iota
	dead
	hung
	failing
	pricesMissing
)

// catalogue simulates the service that the shop depends on. It does not use Seawall.
type catalogue struct{ fault atomic.Int32 }

func (c *catalogue) newRouter() http.Handler {
	r := chi.NewRouter()
	r.Use(http.NewCrossOriginProtection().Handler)
	r.Get("/products/{id}", c.serveProduct)
	r.Post("/break/dead", c.handleSetFault(dead, "The catalogue drops every connection."))
	r.Post("/break/hung", c.handleSetFault(hung, "The catalogue never responds."))
	r.Post("/break/500", c.handleSetFault(failing, "The catalogue returns 500."))
	r.Post("/break/prices", c.handleSetFault(pricesMissing, "Yesterday's prices are missing."))
	r.Post("/restore", c.handleSetFault(healthy, "The catalogue is healthy."))
	return r
}

func (c *catalogue) handleSetFault(fault int32, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		c.fault.Store(fault)
		fmt.Fprintln(w, message)
	}
}

func (c *catalogue) serveProduct(w http.ResponseWriter, r *http.Request) {
	switch c.fault.Load() {
	case dead:
		panic(http.ErrAbortHandler)
	case hung:
		<-r.Context().Done()
	case failing:
		http.Error(w, "the database is unavailable", http.StatusInternalServerError)
	default:
		handleJSON(findProduct)(w, r)
	}
}

func findProduct(r *http.Request) (any, error) {
	id := chi.URLParam(r, "id")
	p, ok := stock[id]
	if !ok {
		return nil, errNoProduct
	}
	return product{ID: id, Name: p.Name}, nil
}

// priceLevels returns the price lists that a nightly job generates, newest first.
func (c *catalogue) priceLevels() []fallback.Level[cents] {
	applyDiscount := func(percent cents) func(context.Context, string) (cents, error) {
		return func(_ context.Context, id string) (cents, error) {
			return stock[id].Price * (100 - percent) / 100, nil
		}
	}
	checkReady := func(context.Context) error {
		if c.fault.Load() == pricesMissing {
			return errors.New("the nightly price job has not finished")
		}
		return nil
	}
	return []fallback.Level[cents]{
		{Name: "yesterday", Ready: checkReady, Load: applyDiscount(15)},
		{Name: "two days ago", Load: applyDiscount(10)},
		{Name: "last week", Load: applyDiscount(5)},
		{Name: "list prices", Load: applyDiscount(0)},
	}
}
