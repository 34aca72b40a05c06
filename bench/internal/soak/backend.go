package soak

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/seawall-go/seawall/internal/testservice"
)

type fault int32

const (
	none fault = iota
	failing
	hanging
)

// backend handles every guarded call: HTTP, gRPC and direct.
type backend struct {
	testservice.UnimplementedCatalogServer
	fault atomic.Int32
}

func (b *backend) work(ctx context.Context) (string, error) {
	switch fault(b.fault.Load()) {
	case failing:
		return "", errors.New("backend failure")
	case hanging:
		<-ctx.Done()
		return "", ctx.Err()
	default:
		return strings.Repeat("x", 1024), nil
	}
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	page, err := b.work(r.Context())
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
	}
	_, _ = io.WriteString(w, page) // some callers cancel deliberately
}

func (b *backend) Get(ctx context.Context, _ *testservice.Query) (*testservice.Item, error) {
	name, err := b.work(ctx)
	if err != nil {
		return nil, err
	}
	return &testservice.Item{Name: name}, nil
}

// Watch sends one item, then blocks until the stream is cancelled.
func (b *backend) Watch(q *testservice.Query, stream grpc.ServerStreamingServer[testservice.Item]) error {
	item, err := b.Get(stream.Context(), q)
	if err != nil {
		return err
	}
	if err := stream.Send(item); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}
