package grpcmw_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall/grpcmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

func getToken(ctx context.Context) string {
	return append(metadata.ValueFromIncomingContext(ctx, "authorization"), metadata.ValueFromOutgoingContext(ctx, "authorization")...)[0]
}

// invokeWrite calls a unary or streaming method that is not marked NO_SIDE_EFFECTS.
func invokeWrite(ctx context.Context, f *fixture, method string) error {
	if method == "Upload" || method == "Chat" {
		_, err := drainStream(openStream(ctx, f, method))
		return err
	}
	return f.conn.Invoke(ctx, "/seawall.test.Catalog/"+method, &pb.Query{Sku: "a"}, new(pb.Item))
}

func TestSuccessfulWriteInvalidatesCallersEntriesOfService(t *testing.T) {
	for name, tc := range map[string]struct {
		lastGood string
		opts     []grpcmw.Option
	}{
		"metadata": {lastGood: `{shared: true}`},
		"by":       {lastGood: `{by: ["header:authorization"]}`},
		"Caller":   {lastGood: `{}`, opts: []grpcmw.Option{grpcmw.Caller(getToken)}},
	} {
		for _, pattern := range []string{"/seawall.test.Catalog/", pb.Catalog_Get_FullMethodName} { // the write matches the first only
			for _, method := range []string{"Put", "Buy", "Upload", "Chat"} {
				t.Run(name+pattern+" "+method, func(t *testing.T) {
					forEachSide(t, func(t *testing.T, s side) {
						g := newGuard(t, `policies: {p: {inbound: `+pattern+`, outbound: `+pattern+`, last_good: `+tc.lastGood+`}}`)
						var f *fixture
						if s == server {
							f = serveOnLoopback(t, grpcmw.ServerOptions(g.Guard, tc.opts...))
						} else {
							f = serveOnLoopback(t, nil, grpcmw.DialOptions(g.Guard, tc.opts...)...)
						}
						assertWriteInvalidates(t, f, method)
					})
				})
			}
		}
	}
}

func assertWriteInvalidates(t *testing.T, f *fixture, method string) {
	alice, bob := withMetadata(t, "authorization", "alice"), withMetadata(t, "authorization", "bob")
	f.stream = func(s grpc.ServerStream) error {
		item, err := f.Get(s.Context(), nil)
		if err != nil {
			return err
		}
		return s.SendMsg(item)
	}
	f.get(alice).assertReply(t, "real a", "")
	f.get(bob).assertReply(t, "real a", "")

	f.setError(status.Error(codes.FailedPrecondition, ""))
	assertCode(t, invokeWrite(alice, f, method), codes.FailedPrecondition)
	f.setError(errUnavailable)
	f.get(alice).assertReply(t, "real a", lastGoodMarker)

	f.setError(nil)
	assertCode(t, invokeWrite(alice, f, method), codes.OK)
	f.setError(errUnavailable)
	f.get(alice).assertCode(t, codes.Unavailable)
	f.get(bob).assertReply(t, "real a", lastGoodMarker)
}

func TestReadOnlyMethodInvalidatesNothing(t *testing.T) {
	forEachSide(t, func(t *testing.T, s side) {
		f := s.startOnLoopback(t, `last_good: {}, read_only: true`, grpcmw.Caller(getToken))
		f.stream = func(grpc.ServerStream) error { return nil }
		alice := withMetadata(t, "authorization", "alice")
		f.get(alice).assertReply(t, "real a", "")
		assertCode(t, invokeWrite(alice, f, "Buy"), codes.OK)
		assertCode(t, invokeWrite(alice, f, "Chat"), codes.OK)
		f.setError(errUnavailable)
		f.get(alice).assertReply(t, "real a", lastGoodMarker)
	})
}

func TestWriteWithOnlyDialCredentialsInvalidatesEntries(t *testing.T) {
	for _, method := range []string{"Buy", "Upload"} {
		t.Run(method, func(t *testing.T) {
			f, opts := serveOnLoopback(t, nil), grpcmw.DialOptions(newGuard(t, outboundRules(sharedCache)).Guard)
			f.stream = func(s grpc.ServerStream) error { return s.SendMsg(&pb.Item{}) }
			alice := &fixture{conn: dial(t, f.conn.Target(), append(opts, grpc.WithPerRPCCredentials(token("alice")))...)}
			alice.get(t.Context()).assertReply(t, "real a", "")
			assertCode(t, invokeWrite(t.Context(), alice, method), codes.OK)
			f.setError(errUnavailable)
			alice.get(t.Context()).assertCode(t, codes.Unavailable)
		})
	}
}
