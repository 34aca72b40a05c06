package httpmw_test

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/httpmw"
)

func TestPermanentErrorGetsOneAttempt(t *testing.T) {
	newServer := func(start func(*httptest.Server), clientAuth tls.ClientAuthType) *httptest.Server {
		server := httptest.NewUnstartedServer(respondOK("good"))
		server.Config.ErrorLog, server.TLS = log.New(io.Discard, "", 0), &tls.Config{ClientAuth: clientAuth, MaxVersion: tls.VersionTLS13}
		start(server)
		t.Cleanup(server.Close)
		return server
	}
	secure, plain := newServer((*httptest.Server).StartTLS, tls.NoClientCert), newServer((*httptest.Server).Start, tls.NoClientCert)
	mutual := newServer((*httptest.Server).StartTLS, tls.RequireAndVerifyClientCert)
	failWith := func(err error) http.RoundTripper {
		return transportFunc(func(*http.Request) (*http.Response, error) { return nil, &net.OpError{Op: "dial", Err: err} })
	}
	for name, c := range map[string]struct {
		base             http.RoundTripper
		url              string
		expectedAttempts int
	}{
		"untrusted certificate": {new(http.Transport), secure.URL, 1},
		"no client certificate": {mutual.Client().Transport, mutual.URL, 1},
		"server without TLS":    {new(http.Transport), "https://" + plain.Listener.Addr().String(), 1},
		"unknown host":          {failWith(&net.DNSError{IsNotFound: true}), baseURL, 1},
		"DNS timeout":           {failWith(&net.DNSError{IsTimeout: true}), baseURL, 3},
		"closed connection":     {failWith(io.EOF), baseURL, 3},
	} {
		attemptCount := 0
		client := &http.Client{Transport: httpmw.Transport(newGuard(t, `policies: {site: {outbound: /, retry: {attempts: 3, backoff: 1ms}}}`),
			transportFunc(func(r *http.Request) (*http.Response, error) {
				attemptCount++
				return c.base.RoundTrip(r)
			}))}
		if _, err := client.Get(c.url); err == nil || attemptCount != c.expectedAttempts {
			t.Errorf("%s: %d attempts ended with error %v, expected %d and an error", name, attemptCount, err, c.expectedAttempts)
		}
	}
}

func TestUnreplayableUploadsDoNotSpendRetryBudget(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(`retry: {attempts: 2}`)
		received := s.recordBodies(failingHandler)
		for range 30 {
			s.do(s.newRequest(http.MethodPut, "/", io.MultiReader(strings.NewReader("a")))).assertNoFallback()
		}
		assertEqual(s, "attempts of the uploads", len(received()), 30)
		received = s.recordBodies(failingHandler)
		for range 5 {
			s.do(s.newRequest(http.MethodGet, "/", nil))
		}
		assertEqual(s, "attempts of the reads", len(received()), 10)
	})
}
