package soak

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/bench/internal/redisproc"
	"github.com/seawall-go/seawall/grpcmw"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/redisstore"
)

// service is one guard with every adapter on it.
type service struct {
	guard     *seawall.Guard
	rulesFile string
	redis     *redisproc.Server
	backend   backend
	events    [observe.Override + 1]atomic.Int64 // by kind

	front, back *httptest.Server
	catalog     testservice.CatalogClient

	closers []func()
}

func (s *service) onClose(f func()) { s.closers = append(s.closers, f) }

func (s *service) close() {
	for _, f := range slices.Backward(s.closers) {
		f()
	}
}

func (s *service) start(ctx context.Context) error {
	if err := s.startGuard(ctx); err != nil {
		return err
	}
	s.startHTTP()
	return s.startGRPC()
}

func (s *service) startGuard(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "soak")
	if err != nil {
		return err
	}
	s.onClose(func() { _ = os.RemoveAll(dir) })
	s.rulesFile = filepath.Join(dir, "seawall.yaml")
	if err := s.writeRules(buildRules(0)); err != nil {
		return err
	}
	if s.redis, err = redisproc.Start(ctx); err != nil {
		return err
	}
	s.onClose(s.redis.Stop)
	// go-redis keeps as many connections as were ever busy at once since the last
	// restart, in two pools. One for pipelines would use 256 KiB, a tenth of the heap.
	const buffer = 1 << 10
	client := redis.NewClient(&redis.Options{
		Addr: s.redis.Addr, ReadBufferSize: buffer, WriteBufferSize: buffer,
		PipelineReadBufferSize: buffer, PipelineWriteBufferSize: buffer,
	})
	s.onClose(func() { _ = client.Close() })
	s.guard, err = seawall.Load(s.rulesFile, seawall.WithFleet(redisstore.New(client)),
		seawall.WithLogger(slog.New(slog.NewTextHandler(io.Discard, nil))))
	if err != nil {
		return err
	}
	s.onClose(func() { _ = s.guard.Close() })
	s.guard.Subscribe(func(e observe.Event) { s.events[e.Kind].Add(1) })
	return nil
}

// startHTTP puts a guarded handler in front, which calls the backend through a guarded client.
func (s *service) startHTTP() {
	s.back = httptest.NewServer(&s.backend)
	s.onClose(s.back.Close)
	client := &http.Client{Transport: httpmw.Transport(s.guard, s.back.Client().Transport)}
	s.front = httptest.NewServer(httpmw.Middleware(s.guard)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		resp, err := fetch(r.Context(), client, r.Method, s.back.URL+"/backend"+r.URL.Path, nil)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer resp.Body.Close()
		w.WriteHeader(resp.StatusCode)
		_, _ = io.Copy(w, resp.Body) // some callers cancel deliberately
	})))
	s.onClose(s.front.Close)
	for _, server := range []*httptest.Server{s.front, s.back} {
		server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = callers
	}
}

func (s *service) closeIdleConnections() {
	s.front.Client().CloseIdleConnections()
	s.back.Client().CloseIdleConnections()
}

func (s *service) startGRPC() error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpcmw.ServerOptions(s.guard)...)
	testservice.RegisterCatalogServer(server, &s.backend)
	go func() { _ = server.Serve(listener) }() // ends with Stop
	s.onClose(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(),
		append(grpcmw.DialOptions(s.guard), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		return err
	}
	s.onClose(func() { _ = conn.Close() })
	s.catalog = testservice.NewCatalogClient(conn)
	return nil
}

func fetch(ctx context.Context, client *http.Client, method, url string, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	if header != nil {
		req.Header = header
	}
	return client.Do(req)
}
