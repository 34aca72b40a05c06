package grpcmw_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

const (
	sharedCache    = `last_good: {shared: true}`
	lastGoodMarker = "last-good; cause=failure"
)

func TestCachedReplyHasOnlyMetadataOfSuccessfulCall(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		synctest.Test(t, func(t *testing.T) {
			f := s.start(t, serveInMemory, sharedCache, nil)
			respondWith := func(label string, err error) {
				f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
					_ = grpc.SetHeader(ctx, metadata.Pairs("head", label, "x-request-id", label))
					_ = grpc.SetTrailer(ctx, metadata.Pairs("tail-bin", label+"\xff"))
					return &pb.Item{Name: label}, err
				})
			}
			respondWith("good", nil)
			assertValues(t, f.get(t.Context()).assertReply(t, "good", "").header, "x-request-id", "good")

			respondWith("failed", errUnavailable)
			time.Sleep(7 * time.Second)
			res := f.get(t.Context()).assertReply(t, "good", lastGoodMarker)
			assertValues(t, res.header, "head", "good")
			assertValues(t, res.header, "x-request-id", "")
			assertValues(t, res.trailer, "tail-bin", "good\xff")
			if mark, age := grpcmw.Degraded(res.trailer); mark.String() != lastGoodMarker || age != 7*time.Second {
				t.Errorf("marker is %v, age is %v", mark, age)
			}

			// Without a cache entry, the failure passes unchanged.
			res = f.query(t.Context(), &pb.Query{Sku: "other"}).assertCode(t, codes.Unavailable)
			assertValues(t, res.header, "head", "failed")
			assertValues(t, res.trailer, "tail-bin", "failed\xff")
		})
	})
}

func TestEqualRequestsWithMapsShareCacheEntry(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		f := s.startOnLoopback(t, sharedCache)
		q := &pb.Query{Sku: "a", Filters: map[string]string{}}
		for i := range 20 {
			q.Filters[strconv.Itoa(i)] = "x"
		}
		f.query(t.Context(), q)
		f.setError(errUnavailable)
		for range 5 {
			f.query(t.Context(), q).assertReply(t, "real a", lastGoodMarker).item.Name = "modified by the caller"
		}
		f.get(t.Context()).assertCode(t, codes.Unavailable)
	})
}

func TestOnlyReadsAreDegraded(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		for policy, expected := range map[string]codes.Code{sharedCache: codes.Unavailable, sharedCache + ", read_only: true": codes.OK} {
			f := s.startOnLoopback(t, policy)
			_, _ = f.client.Buy(t.Context(), &pb.Query{})
			f.setError(errUnavailable)
			_, err := f.client.Buy(t.Context(), &pb.Query{})
			assertCode(t, err, expected)
			_, err = f.client.Put(t.Context(), &pb.Query{}) // the same message, to another method
			assertCode(t, err, codes.Unavailable)
		}
	})
}

func TestStatusCodesThatInvalidateCacheEntry(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		for code, after := range map[codes.Code]codes.Code{
			codes.NotFound: codes.Unavailable, codes.Unauthenticated: codes.Unavailable,
			codes.PermissionDenied: codes.Unavailable, codes.InvalidArgument: codes.OK,
		} {
			f := s.startOnLoopback(t, sharedCache)
			f.get(t.Context())
			f.setError(status.Error(code, ""))
			f.get(t.Context()).assertCode(t, code)
			f.setError(errUnavailable)
			f.get(t.Context()).assertCode(t, after)
		}
	})
}

func TestServerCacheKeyIncludesMetadata(t *testing.T) {
	for _, policy := range []string{`last_good: {}`, sharedCache} {
		f := server.startOnLoopback(t, policy)
		f.get(withMetadata(t, "authorization", "a", "traceparent", "1"))
		f.setError(status.Error(codes.Unauthenticated, ""))
		f.get(withMetadata(t, "authorization", "other-user"))
		f.setError(errUnavailable)
		f.get(withMetadata(t, "authorization", "a", "traceparent", "2")).assertReply(t, "real a", lastGoodMarker)
		f.get(withMetadata(t, "authorization", "b")).assertCode(t, codes.Unavailable)
		f.get(t.Context()).assertCode(t, codes.Unavailable)
	}
}

func newCertificate(t *testing.T) tls.Certificate {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{"catalog.test"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	leaf, _ := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

func TestServerCacheKeyIncludesClientCertificate(t *testing.T) {
	serverCertificate, roots := newCertificate(t), x509.NewCertPool()
	roots.AddCert(serverCertificate.Leaf)
	creds := grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{serverCertificate}, ClientAuth: tls.RequestClientCert}))
	f := serveOnLoopback(t, append(grpcmw.ServerOptions(newGuard(t, inboundRules(sharedCache)).Guard), creds))
	connectAs := func(certificates ...tls.Certificate) *fixture {
		config := &tls.Config{ServerName: "catalog.test", RootCAs: roots, Certificates: certificates}
		return &fixture{conn: dial(t, f.conn.Target(), grpc.WithTransportCredentials(credentials.NewTLS(config)))}
	}
	alice := newCertificate(t)
	connectAs(alice).get(t.Context()).assertReply(t, "real a", "")
	f.setError(status.Error(codes.Internal, ""))
	connectAs(alice).get(t.Context()).assertReply(t, "real a", lastGoodMarker)
	connectAs(newCertificate(t)).get(t.Context()).assertCode(t, codes.Internal)
	connectAs().get(t.Context()).assertCode(t, codes.Internal)
}

type token string

func (t token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": string(t)}, nil
}

func (token) RequireTransportSecurity() bool { return false }

func TestClientDoesNotCacheWithUnreadableCredentials(t *testing.T) {
	for name, tc := range map[string]struct {
		policy string
		opts   []grpc.CallOption
	}{
		"dial credentials": {policy: `last_good: {}`},
		"call credentials": {policy: sharedCache, opts: []grpc.CallOption{grpc.PerRPCCredentials(token("a"))}},
	} {
		t.Run(name, func(t *testing.T) {
			f := client.startOnLoopback(t, tc.policy)
			f.get(t.Context(), tc.opts...).assertReply(t, "real a", "")
			f.setError(errUnavailable)
			f.get(t.Context(), tc.opts...).assertCode(t, codes.Unavailable)
			f.get(t.Context()).assertCode(t, codes.Unavailable)
			if !f.guard.hasLogged("Caller") {
				t.Error("the log does not name the Caller option")
			}
		})
	}
}

func TestClientCacheKeyIncludesMetadataUnderShared(t *testing.T) {
	f := client.startOnLoopback(t, sharedCache)
	f.get(withMetadata(t, "x-api-key", "a")).assertReply(t, "real a", "")
	f.setError(errUnavailable)
	f.get(withMetadata(t, "x-api-key", "a")).assertReply(t, "real a", lastGoodMarker)
	f.get(withMetadata(t, "x-api-key", "b")).assertCode(t, codes.Unavailable)
	f.get(t.Context()).assertCode(t, codes.Unavailable)
}

func TestCallerOptionScopesCacheEntry(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		f := s.startOnLoopback(t, `last_good: {}`, grpcmw.Caller(func(ctx context.Context) string {
			return append(metadata.ValueFromIncomingContext(ctx, "name"), metadata.ValueFromOutgoingContext(ctx, "name")...)[0]
		}))
		f.get(withMetadata(t, "name", "a"), grpc.PerRPCCredentials(token("old")))
		f.setError(errUnavailable)
		f.get(withMetadata(t, "name", "a"), grpc.PerRPCCredentials(token("new"))).assertReply(t, "real a", lastGoodMarker)
		f.get(withMetadata(t, "name", "b")).assertCode(t, codes.Unavailable)
		f.get(withMetadata(t, "name", "")).assertCode(t, codes.Unavailable)
	})
}

func TestResponseMetadataControlsCacheVisibility(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		for _, tc := range []struct {
			request, response []string
			expected          codes.Code
		}{
			{nil, []string{"set-cookie", "a=b"}, codes.Unavailable},
			{nil, []string{"cache-control", "max-age=0, No-Store"}, codes.Unavailable},
			{nil, []string{"cache-control", "private"}, codes.Unavailable},
			{[]string{"authorization", "a"}, []string{"cache-control", "public"}, codes.OK},
		} {
			f := s.startOnLoopback(t, sharedCache)
			f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
				return &pb.Item{}, grpc.SetHeader(ctx, metadata.Pairs(tc.response...))
			})
			f.get(withMetadata(t, tc.request...))
			f.setError(errUnavailable)
			f.get(t.Context()).assertCode(t, tc.expected)
		}
	})
}

func TestReplyAboveMaxBodyIsSentButNotCached(t *testing.T) {
	f := serveOnLoopback(t, grpcmw.ServerOptions(newGuard(t, "store: {max_body: 1KiB}\n"+inboundRules(sharedCache)).Guard))
	f.setHandler(func(context.Context, *pb.Query) (*pb.Item, error) {
		return &pb.Item{Name: "big", Picture: make([]byte, 2048)}, nil
	})
	f.get(t.Context()).assertReply(t, "big", "")
	f.setError(errUnavailable)
	f.get(t.Context()).assertCode(t, codes.Unavailable)
}

type jsonCodec struct{}

func (jsonCodec) Name() string                       { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func TestNonProtobufCodecIsGuardedButNotCached(t *testing.T) {
	const policy = sharedCache + `, ` + twoFailureBreaker
	frontend, backend := newGuard(t, outboundRules(policy+`, default: {body: '{}'}`)), newGuard(t, inboundRules(policy))
	f := serveOnLoopback(t, append(grpcmw.ServerOptions(backend.Guard), grpc.ForceServerCodec(jsonCodec{})), grpcmw.DialOptions(frontend.Guard)...)
	var reply struct{ Name string }
	call := func() error {
		return f.conn.Invoke(t.Context(), pb.Catalog_Get_FullMethodName, map[string]string{"sku": "a"}, &reply, grpc.ForceCodec(jsonCodec{}))
	}
	if err := call(); err != nil || reply.Name != "real a" {
		t.Fatalf("got %v, %v", reply, err)
	}
	f.setError(status.Error(codes.Internal, ""))
	for _, code := range []codes.Code{codes.Internal, codes.Internal, codes.Unavailable} {
		assertCode(t, call(), code)
	}
}

func TestReplyWithSetCookieRemovesEarlierEntryOnlyWithNoStore(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		for cacheControl, expected := range map[string]codes.Code{"max-age=60": codes.OK, "no-store": codes.Unavailable} {
			f := s.startOnLoopback(t, sharedCache)
			f.get(t.Context()).assertReply(t, "real a", "")
			f.setHandler(func(ctx context.Context, _ *pb.Query) (*pb.Item, error) {
				return &pb.Item{Name: "welcome"}, grpc.SetHeader(ctx, metadata.Pairs("set-cookie", "a=b", "cache-control", cacheControl))
			})
			f.get(t.Context()).assertReply(t, "welcome", "")
			f.setError(errUnavailable)
			if res := f.get(t.Context()).assertCode(t, expected); expected == codes.OK {
				res.assertReply(t, "real a", lastGoodMarker)
			}
		}
	})
}

func TestFallbackFunctionReceivesMetadataWithCallerOption(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		echo := seawall.WithFallback("p", func(_ context.Context, req fallback.Request) (fallback.Answer, error) {
			return fallback.Answer{Body: []byte(`{"name":"` + req.Header.Get("language") + `"}`)}, nil
		})
		ann := grpcmw.Caller(func(context.Context) string { return "ann" })
		f := s.start(t, serveOnLoopback, `last_good: {}`, []seawall.Option{echo}, ann)
		f.setError(errUnavailable)
		f.get(withMetadata(t, "language", "de")).assertReply(t, "de", "func; cause=failure")
	})
}
