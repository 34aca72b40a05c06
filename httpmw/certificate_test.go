package httpmw_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/seawall-go/seawall/httpmw"
)

func TestResponseToClientCertificateIsNotShared(t *testing.T) {
	var isDown atomic.Bool
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isDown.Load() {
			failingHandler(w, r)
			return
		}
		fmt.Fprintf(w, "certificates=%d resumed=%t", len(r.TLS.PeerCertificates), r.TLS.DidResume)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	defer server.Close()

	newBase := func(certificates []tls.Certificate, sessions tls.ClientSessionCache) *http.Transport {
		base := server.Client().Transport.(*http.Transport).Clone()
		base.TLSClientConfig.Certificates, base.TLSClientConfig.ClientSessionCache, base.DisableKeepAlives = certificates, sessions, true
		return base
	}
	fetch := func(t *testing.T, transport http.RoundTripper) string {
		resp, err := (&http.Client{Transport: transport}).Get(server.URL)
		requireNoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		requireNoError(t, err)
		return string(body)
	}
	certificates := server.TLS.Certificates
	resuming := newBase(certificates, tls.NewLRUClientSessionCache(1))
	fetch(t, resuming)
	dialing := newBase(certificates, nil)
	dialing.DialTLSContext = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := tls.Dial(network, address, dialing.TLSClientConfig)
		return struct{ net.Conn }{conn}, err
	}
	stateHiding := transportFunc(func(r *http.Request) (*http.Response, error) {
		resp, err := newBase(certificates, nil).RoundTrip(r)
		if err == nil {
			resp.TLS = nil
		}
		return resp, err
	})
	for name, c := range map[string]struct {
		base   http.RoundTripper
		body   string
		shared bool
	}{
		"no certificate": {newBase(nil, nil), "certificates=0 resumed=false", true},
		"certificate":    {newBase(certificates, nil), "certificates=1 resumed=false", false},
		"wrapped":        {transportFunc(newBase(certificates, nil).RoundTrip), "certificates=1 resumed=false", false},
		"hidden state":   {stateHiding, "certificates=1 resumed=false", false},
		"resumed":        {resuming, "certificates=1 resumed=true", false},
		"custom dialer":  {dialing, "certificates=1 resumed=false", false},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuard(t, `policies: {p: {outbound: /, last_good: {shared: true}}}`)
			alice, bob := httpmw.Transport(g, c.base), httpmw.Transport(g, newBase(nil, nil))
			isDown.Store(false)
			fetch(t, alice)
			isDown.Store(true)
			if body := fetch(t, alice); body != c.body {
				t.Errorf("the first transport got %q, expected %q", body, c.body)
			}
			if body := fetch(t, bob); (body == c.body) != c.shared {
				t.Errorf("the second transport got %q, expected shared = %t", body, c.shared)
			}
		})
	}
}
