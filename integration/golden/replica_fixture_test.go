package golden_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/grpcmw"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// replica is a Guard in front of a backend that every adapter can call.
type replica struct {
	testservice.UnimplementedCatalogServer
	t     *testing.T
	guard *seawall.Guard
	tiers *seawall.Tiers[string]
	// backendStatus is the HTTP status of the backend. gRPC and Do return its equivalent.
	backendStatus int
	// responseHeader holds pairs of name and value that the HTTP backend adds.
	responseHeader []string
}

func startReplica(t *testing.T, server *fakeRedis, rulesText string, opts ...redisstore.Option) *replica {
	if *record { // 82456df has no such key, and shares a gRPC client's entries without it.
		rulesText = strings.ReplaceAll(rulesText, ", public: true", "")
	}
	set, err := rules.Parse([]byte(rulesText))
	requireNoError(t, err)
	guard, err := seawall.New(set, seawall.WithFleet(redisstore.New(server.client, opts...)), seawall.WithLogger(slog.New(slog.DiscardHandler)))
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, guard.Close()) })
	newLevel := func(name string) fallback.Level[string] {
		return fallback.Level[string]{Name: name, Load: func(context.Context, string) (string, error) { return name, nil }}
	}
	tiers, err := seawall.NewTiers(guard, "prices", newLevel("live"), newLevel("daily"))
	requireNoError(t, err)
	return &replica{t: t, guard: guard, tiers: tiers, backendStatus: http.StatusOK}
}

// operation acts on a replica, and describes the result.
type operation func(*replica) string

// Results that several adapters have in common.
const (
	resultOK       = "kettle"
	resultCached   = "kettle last-good"
	resultLimited  = "limited"
	resultFailed   = "failed"
	resultNotFound = "not found"
)

func describeResult(body string, marker verdict.Mark) string {
	if marker.Degraded() {
		return body + " " + marker.Step.String()
	}
	return body
}

func (r *replica) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	_, _ = io.Copy(io.Discard, req.Body)
	w.Header().Set("Content-Type", "text/plain")
	for pair := range slices.Chunk(r.responseHeader, 2) {
		w.Header().Add(pair[0], pair[1])
	}
	w.WriteHeader(r.backendStatus)
	_, _ = io.WriteString(w, resultOK)
}

func (r *replica) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	served := req.Clone(req.Context())
	served.Body = cmp.Or[io.ReadCloser](req.Body, http.NoBody)
	r.ServeHTTP(w, served)
	resp := w.Result()
	resp.Request = req
	if req.URL.Scheme == "https" {
		resp.TLS = new(tls.ConnectionState) // no client certificate
	}
	return resp, served.Body.Close()
}

// httpRequest describes a request. Its zero fields have defaults.
type httpRequest struct {
	method, url, body string
	header            []string // pairs of name and value
	peer              string   // for the middleware
	stripPrefix       string   // for the middleware: removed by outer middleware
	host              string   // for the transport: replaces the URL's host in the Host header
}

const productURL = "http://shop.test/products/7"

func (h httpRequest) addHeader(req *http.Request) {
	for pair := range slices.Chunk(h.header, 2) {
		req.Header.Add(pair[0], pair[1])
	}
}

// serve sends the request through the middleware.
func (h httpRequest) serve(r *replica) string {
	req := httptest.NewRequest(cmp.Or(h.method, http.MethodGet), cmp.Or(h.url, productURL), strings.NewReader(h.body))
	req.RequestURI, req.URL.Scheme, req.URL.Host = req.URL.RequestURI(), "", "" // as a server receives it
	req.RemoteAddr = cmp.Or(h.peer, "192.0.2.1:1234")
	h.addHeader(req)
	middleware := httpmw.Middleware(r.guard, httpmw.Key("tenant", func(*http.Request) string { return "acme" }))
	w := httptest.NewRecorder()
	http.StripPrefix(h.stripPrefix, middleware(r)).ServeHTTP(w, req)
	return r.describeResponse(w.Result())
}

// send sends the request through the transport.
func (h httpRequest) send(r *replica) string {
	req, err := http.NewRequestWithContext(r.t.Context(), cmp.Or(h.method, http.MethodGet), cmp.Or(h.url, productURL), strings.NewReader(h.body))
	requireNoError(r.t, err)
	req.Host = cmp.Or(h.host, req.Host)
	h.addHeader(req)
	resp, err := httpmw.Transport(r.guard, r).RoundTrip(req)
	if err != nil {
		return describeError(err)
	}
	return r.describeResponse(resp)
}

func (r *replica) describeResponse(resp *http.Response) string {
	body, err := io.ReadAll(resp.Body)
	requireNoError(r.t, errors.Join(err, resp.Body.Close()))
	switch resp.StatusCode {
	case http.StatusOK:
		return describeResult(string(body), verdict.ParseMark(resp.Header.Get(verdict.Header)))
	case http.StatusTooManyRequests:
		return resultLimited
	case http.StatusNotFound:
		return resultNotFound
	case http.StatusInternalServerError:
		return resultFailed
	}
	return resp.Status
}

var errBackend = status.Error(codes.Internal, "backend failed")

func describeError(err error) string {
	switch {
	case errors.Is(err, seawall.ErrLimited), status.Code(err) == codes.ResourceExhausted:
		return resultLimited
	case status.Code(err) == codes.NotFound:
		return resultNotFound
	case status.Code(err) == codes.Internal:
		return resultFailed
	}
	return err.Error()
}

func (r *replica) Get(ctx context.Context, _ *testservice.Query) (*testservice.Item, error) {
	switch r.backendStatus {
	case http.StatusOK:
		err := errors.Join(grpc.SetHeader(ctx, metadata.Pairs("x-region", "eu")), grpc.SetTrailer(ctx, metadata.Pairs("x-stock", "3")))
		return &testservice.Item{Name: resultOK}, err
	case http.StatusNotFound:
		return nil, status.Error(codes.NotFound, "no such item")
	}
	return nil, errBackend
}

// grpcRequest describes a call of Catalog.Get.
type grpcRequest struct {
	metadata []string // pairs of name and value
	opts     []grpc.CallOption
}

// serve makes the call through the server interceptor.
func (g grpcRequest) serve(r *replica) string {
	return g.invoke(r, grpcmw.ServerOptions(r.guard), nil)
}

// send makes the call through the client interceptor.
func (g grpcRequest) send(r *replica) string {
	return g.invoke(r, nil, grpcmw.DialOptions(r.guard))
}

func (g grpcRequest) invoke(r *replica, serverOpts []grpc.ServerOption, dialOpts []grpc.DialOption) string {
	listener, server := bufconn.Listen(1<<16), grpc.NewServer(serverOpts...)
	testservice.RegisterCatalogServer(server, r)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn, err := grpc.NewClient("passthrough:///catalog.test:50051", append(dialOpts,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...)
	requireNoError(r.t, err)
	defer func() { requireNoError(r.t, conn.Close()) }()

	var trailer metadata.MD
	query := &testservice.Query{Sku: "sku-7", Buyer: &testservice.Buyer{AccountId: 42, Plan: testservice.Buyer_PRO, Device: []byte{0, 255}}}
	ctx := metadata.AppendToOutgoingContext(r.t.Context(), g.metadata...)
	item, err := testservice.NewCatalogClient(conn).Get(ctx, query, append(g.opts, grpc.Trailer(&trailer))...)
	if err != nil {
		return describeError(err)
	}
	marker, _ := grpcmw.Degraded(trailer)
	return describeResult(item.GetName(), marker)
}

// product is cached by Do. The name of its type is part of the cache key.
type product struct {
	Name  string
	Cents int
}

// callDo returns an operation that gets value through Do. A result that differs from value is shown in full.
func callDo[T any](value T, opts ...seawall.DoOption) operation {
	return func(r *replica) string {
		var info seawall.Info
		actual, err := seawall.Do(r.t.Context(), r.guard, "shop", "sku-7", func(context.Context) (zero T, _ error) {
			if r.backendStatus != http.StatusOK {
				return zero, errBackend
			}
			return value, nil
		}, append(opts, seawall.Report(&info))...)
		if err != nil {
			return describeError(err)
		}
		if fmt.Sprint(actual) != fmt.Sprint(value) {
			return fmt.Sprint(actual)
		}
		return describeResult(resultOK, info.Mark)
	}
}

// withStatus returns an operation that runs op while the backend returns httpStatus.
func withStatus(httpStatus int, op operation) operation {
	return func(r *replica) string {
		r.backendStatus = httpStatus
		defer func() { r.backendStatus = http.StatusOK }()
		return op(r)
	}
}

// withResponseHeader returns an operation that runs op while the backend sends these pairs of name and value.
func withResponseHeader(op operation, pairs ...string) operation {
	return func(r *replica) string {
		r.responseHeader = pairs
		defer func() { r.responseHeader = nil }()
		return op(r)
	}
}

// sequence returns an operation that runs ops in order, and has the result of the last.
func sequence(ops ...operation) operation {
	return func(r *replica) (result string) {
		for _, op := range ops {
			result = op(r)
		}
		return result
	}
}
