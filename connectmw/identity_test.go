package connectmw_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect"

	"github.com/seawall-go/seawall/connectmw"
	pb "github.com/seawall-go/seawall/internal/testservice"
)

func (f *fixture) newCertificateClient() *connect.Client[pb.Query, pb.Item] {
	publicKey, privateKey, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, publicKey, privateKey)
	if err != nil {
		f.Fatal(err)
	}
	transport := f.server.Client().Transport.(*http.Transport).Clone()
	transport.TLSClientConfig.Certificates = []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: privateKey}}
	f.Cleanup(transport.CloseIdleConnections)
	return f.newClient(&http.Client{Transport: transport}, getPath)
}

func requestCertificates(s *httptest.Server) { s.TLS = &tls.Config{ClientAuth: tls.RequestClientCert} }

func TestUnreadableCertificateDisablesCache(t *testing.T) {
	for _, policy := range []string{`last_good: {}`, `last_good: {shared: true}`} {
		forEachSide(t, func(f *fixture) {
			f.configure = requestCertificates
			f.start(policy)
			ann, bob := f.newCertificateClient(), f.newCertificateClient()
			for _, header := range [][]string{nil, {"Authorization", "the application's token"}} {
				f.unary.Store(nil)
				f.call(ann, header...).assertItem("real", "")
				f.setError(newUnavailableError())
				_ = f.call(bob, header...).assertCode(connect.CodeUnavailable)
			}
			if !f.hasLogged("last_good.by") {
				f.Error("the fix was not logged")
			}
		})
	}
}

func TestRecordIdentitySeparatesCertificates(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		f.configure, f.wrapHandler = requestCertificates, connectmw.RecordIdentity
		f.start(`last_good: {shared: true}`)
		ann, bob := f.newCertificateClient(), f.newCertificateClient()
		f.call(ann).assertItem("real", "")
		f.setError(newUnavailableError())
		_ = f.call(bob).assertCode(connect.CodeUnavailable)
		f.call(ann).assertItem("real", cachedMarker)
	})
}

func TestRecordIdentitySeparatesTokensThatAuthenticationRemoves(t *testing.T) {
	forEachProtocol(t, func(f *fixture) {
		f.wrapHandler = func(next http.Handler) http.Handler {
			return connectmw.RecordIdentity(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				r.Header.Del("Authorization")
				next.ServeHTTP(w, r)
			}))
		}
		f.start(`last_good: {shared: true}`)
		f.get("Authorization", "ann").assertItem("real", "")
		f.setError(newUnavailableError())
		_ = f.get("Authorization", "bob").assertCode(connect.CodeUnavailable)
		_ = f.get().assertCode(connect.CodeUnavailable)
		f.get("Authorization", "ann").assertItem("real", cachedMarker)
	})
}

func TestWriteInvalidatesEntriesOfCaller(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		f.start(`last_good: {}`, connectmw.Caller(func(_ context.Context, req connectmw.Request) string { return req.Header.Get("X-User") }))
		f.get("X-User", "ann").assertItem("real", "")
		f.get("X-User", "bob").assertItem("real", "")
		f.call(f.newClient(f.server.Client(), buyPath), "X-User", "ann").assertItem("real", "")
		f.setError(newUnavailableError())
		_ = f.get("X-User", "ann").assertCode(connect.CodeUnavailable)
		f.get("X-User", "bob").assertItem("real", cachedMarker)
	})
}

func TestPrivateHeaderInCallInfoPreventsSharing(t *testing.T) {
	forEachSide(t, func(f *fixture) {
		f.start(publicCache)
		f.setHandler(func(ctx context.Context, _ *request) (*response, error) {
			info, _ := connect.CallInfoForHandlerContext(ctx)
			info.ResponseHeader().Set("Cache-Control", "private")
			return connect.NewResponse(&pb.Item{Name: "secret"}), nil
		})
		f.get().assertItem("secret", "")
		f.setError(newUnavailableError())
		_ = f.get().assertCode(connect.CodeUnavailable)
	})
}
