package grpcmw_test

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

func TestLimitCountsEachKeyValueSeparately(t *testing.T) {
	type call struct {
		query *pb.Query
		pairs []string
	}
	buyerCall := func(b *pb.Buyer) call { return call{query: &pb.Query{Buyer: b}} }
	pairs := func(pairs ...string) call { return call{&pb.Query{}, pairs} }
	skus := [2]call{{query: &pb.Query{Sku: "a"}}, {query: &pb.Query{Sku: "b"}}}
	accounts := [2]call{buyerCall(&pb.Buyer{AccountId: 1}), buyerCall(&pb.Buyer{AccountId: 2})}
	bySku := grpcmw.Key("sku", func(_ context.Context, _ string, req any) string { return req.(*pb.Query).GetSku() })

	for key, calls := range map[string][2]call{
		"field:sku":              skus,
		"key:sku":                skus,
		"field:buyer.account_id": accounts,
		"field:buyer.accountId":  accounts,
		"field:buyer.device":     {buyerCall(&pb.Buyer{Device: []byte{1}}), buyerCall(&pb.Buyer{Device: []byte{2}})},
		"header:X-User":          {pairs("x-user", "a"), pairs("x-user", "b")},
		"cookie:id":              {pairs("cookie", "x=1; id=a"), pairs("cookie", "x=1", "cookie", "id=b")},
	} {
		t.Run(key, func(t *testing.T) {
			forEachSide(t, func(t *testing.T, s side) {
				f := s.startOnLoopback(t, `limits: [{quota: 1/h, by: "`+key+`"}]`, bySku)
				for _, code := range []codes.Code{codes.OK, codes.ResourceExhausted} {
					for _, c := range append(calls[:], pairs()) { // a missing value is limited too
						f.query(withMetadata(t, c.pairs...), c.query).assertCode(t, code)
					}
				}
			})
		})
	}
}

func TestEnumFieldIsKeyedByItsName(t *testing.T) {
	f := server.startOnLoopback(t, `limits: [{quota: 1/h, by: "field:buyer.plan", except: {PRO: 2/h}}]`)
	for _, code := range []codes.Code{codes.OK, codes.OK, codes.ResourceExhausted} {
		f.query(t.Context(), &pb.Query{Buyer: &pb.Buyer{Plan: pb.Buyer_PRO}}).assertCode(t, code)
	}
}

func TestNonScalarFieldIsLoggedAndStillLimited(t *testing.T) {
	for _, field := range []string{"missing", "buyer", "filters", "filters.key", "sku.x", "buyer.missing"} {
		f := server.startOnLoopback(t, `limits: [{quota: 1/h, by: "field:`+field+`"}]`)
		f.query(t.Context(), &pb.Query{Sku: "a"}).assertCode(t, codes.OK)
		f.query(t.Context(), &pb.Query{Sku: "b"}).assertCode(t, codes.ResourceExhausted)
		if !f.guard.hasLogged("field:" + field) {
			t.Errorf("%s was not logged", field)
		}
	}
}

func TestForwardingMetadataAppliesOnlyFromTrustedPeer(t *testing.T) {
	for proxy, second := range map[string]codes.Code{"127.0.0.1": codes.OK, "10.0.0.1": codes.ResourceExhausted} {
		g := newGuard(t, `edge: {trusted_proxies: [`+proxy+`], limits: [{quota: 1/h, by: ip}]}`)
		f := serveOnLoopback(t, grpcmw.ServerOptions(g.Guard))
		f.get(withMetadata(t, "x-forwarded-for", "192.0.2.1")).assertCode(t, codes.OK)
		f.get(withMetadata(t, "x-forwarded-for", "192.0.2.2")).assertCode(t, second)
		f.get(withMetadata(t, "x-forwarded-for", "192.0.2.3, 192.0.2.1")).assertCode(t, codes.ResourceExhausted)
	}
}

func TestInboundHostIsAuthority(t *testing.T) {
	for name, text := range map[string]string{
		"pattern": `policies: {p: {inbound: ["a.test/"], ` + hourlyQuota + `}}`,
		"key":     inboundRules(`limits: [{quota: 1/h, by: host}]`),
		"edge":    `edge: {limits: [{quota: 1/h, by: host}]}`,
		"exempt":  `edge: {exempt: ["POST b.test/"], ` + hourlyQuota + `}`,
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuard(t, inboundRules(twoFailureBreaker)) // needs no host, until the reload
			f := serveOnLoopback(t, grpcmw.ServerOptions(g.Guard))
			if err := g.Apply(parseRules(t, text)); err != nil {
				t.Fatal(err)
			}
			a, b := fixture{conn: dial(t, f.conn.Target(), grpc.WithAuthority("a.test"))}, fixture{conn: dial(t, f.conn.Target(), grpc.WithAuthority("b.test"))}
			a.get(t.Context()).assertCode(t, codes.OK)
			a.get(t.Context()).assertCode(t, codes.ResourceExhausted)
			b.get(t.Context()).assertCode(t, codes.OK)
		})
	}
}

// invokeNoop is an invoker that succeeds without opening a connection.
func invokeNoop(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
	return nil
}

func TestOutboundHostIsParsedFromDialTarget(t *testing.T) {
	for target, host := range map[string]string{
		"stock.test:50051":                "stock.test:50051",
		"stock.test":                      "stock.test:443",
		"dns:///Stock.test:1":             "stock.test:1",
		"dns://127.0.0.1:53/stock.test:1": "stock.test",
		"passthrough:///[::1]:1":          "[::1]:1",
		"dns:///[::1]":                    "[::1]:443",
		":50051":                          "localhost:50051",
	} {
		g := newGuard(t, `policies: {p: {outbound: ["`+host+`/"], `+hourlyQuota+`}}`)
		intercept, matched, other := grpcmw.UnaryClientInterceptor(g.Guard), dial(t, target), dial(t, "other.test:1")
		for i, cc := range []*grpc.ClientConn{matched, other, other, matched} {
			err := intercept(t.Context(), "/a.B/C", nil, nil, cc, invokeNoop)
			if errors.Is(err, seawall.ErrLimited) != (i == 3) {
				t.Errorf("%s as %s: call %d got %v", target, host, i, err)
			}
		}
	}
}

func TestUnixSocketsAreCountedSeparately(t *testing.T) {
	intercept := grpcmw.UnaryClientInterceptor(newGuard(t, outboundRules(`limits: [{quota: 1/h, by: host}]`)).Guard)
	for i, target := range []string{"unix:///run/a.sock", "unix:///run/b.sock", "unix:///run/a.sock"} {
		err := intercept(t.Context(), pb.Catalog_Get_FullMethodName, nil, nil, dial(t, target), invokeNoop)
		if (err != nil) != (i == 2) {
			t.Errorf("call %d got %v", i, err)
		}
	}
}
