package httpmw_test

import (
	"compress/gzip"
	"context"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// allFeatures enables every feature that could affect a healthy response.
const allFeatures = `limits: {quota: 1000/m}, concurrency: {max: 9}, breaker: {slow_after: 1m}, timeout: 1m, last_good: {}`

// fixture is a Guard with one policy, which matches every request.
type fixture struct {
	*testing.T
	guard        *seawall.Guard
	http2        bool
	hasFakeClock bool // connections are then in memory
}

func newFixture(t *testing.T, policyKeys string) *fixture {
	t.Helper()
	guard, err := seawall.New(parseRules(t, policyKeys), seawall.WithLogger(slog.New(slog.DiscardHandler)))
	requireNoError(t, err)
	t.Cleanup(func() { guard.Close() })
	return &fixture{T: t, guard: guard}
}

func parseRules(t *testing.T, policyKeys string) rules.Set {
	t.Helper()
	set, err := rules.Parse([]byte("policies: {site: {inbound: /, outbound: /, " + policyKeys + "}}"))
	requireNoError(t, err)
	return set
}

func runWithFakeClock(t *testing.T, policyKeys string, check func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, policyKeys)
		f.hasFakeClock = true
		check(f)
	})
}

func runForEachProtocol(t *testing.T, check func(t *testing.T, http2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { check(t, false) })
	t.Run("HTTP2", func(t *testing.T) { check(t, true) })
}

// startServer returns a transport that connects to a new server for handler, whatever the URL's host is.
func (f *fixture) startServer(handler http.Handler) *http.Transport {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!f.http2)
	protocols.SetUnencryptedHTTP2(f.http2)
	server := httptest.NewTestServer(f, handler)
	server.Config.Protocols, server.Config.ErrorLog = protocols, log.New(io.Discard, "", 0)
	transport := &http.Transport{Protocols: protocols, DisableCompression: true}
	if f.hasFakeClock {
		transport.DialContext = server.Client().Transport.(*http.Transport).DialContext
	} else {
		server.Start()
		transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
		}
	}
	f.Cleanup(transport.CloseIdleConnections)
	return transport
}

// response is an http.Response with its decoded body.
type response struct {
	*http.Response
	fixture *fixture
	body    string
}

// sendGet sends a GET with a session cookie. The response must be unencoded, or have acceptEncoding.
func (f *fixture) sendGet(transport http.RoundTripper, path, acceptEncoding string) response {
	f.Helper()
	req, err := http.NewRequestWithContext(f.Context(), http.MethodGet, "http://site.test"+path, nil)
	requireNoError(f.T, err)
	req.Header = http.Header{"Cookie": {"session=1"}, "X-Visitor": {"1"}, "Accept-Encoding": {acceptEncoding}}
	resp, err := transport.RoundTrip(req)
	requireNoError(f.T, err)
	defer resp.Body.Close()
	var reader io.Reader = resp.Body
	if encoding := resp.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		assertEqual(f, "Content-Encoding", encoding, acceptEncoding)
		reader, err = gzip.NewReader(resp.Body)
		requireNoError(f.T, err)
	}
	body, err := io.ReadAll(reader)
	requireNoError(f.T, err)
	if f.hasFakeClock {
		synctest.Wait()
	}
	return response{resp, f, string(body)}
}

func (r response) assertResponse(status int, body, marker string) {
	r.fixture.Helper()
	if r.StatusCode != status || r.body != body || r.Header.Get(verdict.Header) != marker {
		r.fixture.Fatalf("got %d %q with %v, expected %d %q with marker %q", r.StatusCode, r.body, r.Header, status, body, marker)
	}
}

func (f *fixture) getPolicySnapshot() observe.Policy {
	policies := f.guard.Snapshot().Policies
	return policies[len(policies)-1]
}

func (f *fixture) assertBreakerCounts(calls, failures int) {
	f.Helper()
	var actual [3]int
	for _, b := range f.getPolicySnapshot().Breakers {
		actual = [3]int{actual[0] + b.Calls, actual[1] + b.Failures, actual[2] + b.Slow}
	}
	assertEqual(f, "calls, failures and slow calls", actual, [3]int{calls, failures, 0})
}

func (f *fixture) waitForPermitsInUse(expected int) {
	f.Helper()
	for deadline := time.Now().Add(time.Minute); f.getPolicySnapshot().Slots.InUse != expected; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("timed out waiting for %d permits in use", expected)
		}
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T comparable](f *fixture, description string, actual, expected T) {
	f.Helper()
	if actual != expected {
		f.Errorf("%s = %v, expected %v", description, actual, expected)
	}
}
