package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall/examples/grpc/shop"
)

// stock is an ordinary gRPC service. It does not import Seawall.
type stock struct {
	shop.UnimplementedStockServer
	down atomic.Bool // simulates a database outage

	mu        sync.Mutex
	inventory map[string]int32
}

func (s *stock) Get(_ context.Context, req *shop.GetRequest) (*shop.Level, error) {
	return s.removeItems(req.GetSku(), 0)
}

func (s *stock) Reserve(_ context.Context, req *shop.ReserveRequest) (*shop.Level, error) {
	if req.GetCount() < 1 {
		return nil, status.Error(codes.InvalidArgument, "reserve at least one")
	}
	return s.removeItems(req.GetSku(), req.GetCount())
}

func (s *stock) removeItems(sku string, count int32) (*shop.Level, error) {
	if s.down.Load() {
		return nil, status.Error(codes.Unavailable, "database is down")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	remaining, ok := s.inventory[sku]
	switch {
	case !ok:
		return nil, status.Errorf(codes.NotFound, "we do not sell %q", sku)
	case count > remaining:
		return nil, status.Errorf(codes.FailedPrecondition, "only %d left", remaining)
	}
	remaining -= count
	s.inventory[sku] = remaining
	return &shop.Level{Count: remaining, Label: fmt.Sprintf("%d in stock", remaining)}, nil
}
