package main

import (
	"context"
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall/examples/grpc/shop"
	"github.com/seawall-go/seawall/grpcmw"
)

const (
	// eventDelay is the time allowed for a call's events to be printed before its response.
	eventDelay = 30 * time.Millisecond
	// recoveryDelay exceeds open_for in the rules, including jitter.
	recoveryDelay = 1300 * time.Millisecond
)

func runScenario(out *log.Logger, service *stock, storefront, scraper app) {
	out.Print("Healthy: the server responds, and the client caches the response.")
	storefront.get("kettle")

	out.Print("Traffic spike: the server rejects only the scraper.")
	for range 5 {
		scraper.get("teapot")
	}
	storefront.get("kettle")

	out.Print("Outage: reads get the cached response or the default, the breaker opens, and a write fails.")
	service.down.Store(true)
	for range 4 {
		storefront.get("kettle")
	}
	storefront.get("teapot")
	storefront.reserve("kettle")

	out.Print("Recovery: a probe succeeds, and the breaker closes.")
	service.down.Store(false)
	time.Sleep(recoveryDelay)
	storefront.reserve("kettle")
	storefront.get("kettle")
}

// app is a client of the stock service.
type app struct {
	name   string
	client shop.StockClient
	out    *log.Logger
}

func (a app) context() context.Context {
	return metadata.AppendToOutgoingContext(context.Background(), "x-app", a.name)
}

func (a app) get(sku string) {
	var trailer metadata.MD
	level, err := a.client.Get(a.context(), &shop.GetRequest{Sku: sku}, grpc.Trailer(&trailer))
	text := level.GetLabel()
	if marker, _ := grpcmw.Degraded(trailer); marker.Degraded() {
		text += " (" + marker.String() + ")"
	}
	a.printResult("gets "+sku, text, err)
}

func (a app) reserve(sku string) {
	level, err := a.client.Reserve(a.context(), &shop.ReserveRequest{Sku: sku, Count: 1})
	a.printResult("reserves "+sku, level.GetLabel(), err)
}

func (a app) printResult(action, text string, err error) {
	if err != nil {
		s := status.Convert(err)
		text = s.Code().String() + ": " + s.Message()
	}
	time.Sleep(eventDelay)
	a.out.Printf("  %s %s: %s", a.name, action, text)
}
