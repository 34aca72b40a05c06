package httpmw_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
)

// disabledFeature rejects every call of the policies that name it, so a rejection proves a match.
const disabledFeature = "features: {closed: {enabled: false}}\n"

func (r response) isRejected() bool {
	return r.StatusCode == http.StatusServiceUnavailable || errors.Is(r.err, seawall.ErrOff)
}

func TestPathVariantsMatchSamePolicy(t *testing.T) {
	runOnSockets(t, []layout{asMiddleware, asTransport}, func(s *fixture) {
		s.startWithRules(disabledFeature + `policies:
  product: {inbound: "GET /products/{id}", outbound: "GET /products/{id}", feature: closed}
  rest: {inbound: /, outbound: /}`)
		for _, target := range []string{
			"/products/1", "/products/1?a=/b", "/%70roducts/1", "/products/a%2Fb", "/products/1/", "//products/1", "/products//1",
			"/./products/1", "/a/../products/1", "/../products/1", "/products/..", "/products/.", "/products/%2e%2e", "/products%2F1",
		} {
			assertEqual(s, target+" rejected", s.get(respondOK(""), target).isRejected(), true)
		}
		assertEqual(s, "HEAD rejected", s.do(s.newRequest("HEAD", "/products/1", nil)).isRejected(), true)
		s.do(s.newRequest("POST", "/products/1", nil)).assertResponse(200, "")
		for _, target := range []string{"/products", "/products/1/reviews", "/productsx/1"} {
			s.get(respondOK(""), target).assertResponse(200, "")
		}
	})
}

func TestOnlyCleanPathIsExempt(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.sections = disabledFeature + `edge: {exempt: [GET /healthz, /static/]}`
		s.start(`feature: closed`)
		for target, exempt := range map[string]bool{
			"/healthz": true, "/healthz?full=1": true, "/static/a.css": true,
			"/files/../healthz": false, "//healthz": false, "/healthz/": false, "/healthz/..": false, "/files?/healthz": false,
			"/static/../files": false, "/static/%2e%2e/files": false, "/static/..%2Ffiles": false, "/static%2Fa.css": false,
		} {
			assertEqual(s, target+" exempt", !s.get(respondOK(""), target).isRejected(), exempt)
		}
		assertEqual(s, "POST rejected", s.do(s.newRequest("POST", "/healthz", nil)).isRejected(), true)
	})
}

func TestHostPatternIgnoresCaseAndMatchesPort(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.startWithRules(disabledFeature + `policies: {site: {inbound: &hosts [bank.test/, "search.test:9200/"], outbound: *hosts, feature: closed}}`)
		for host, matches := range map[string]bool{
			"bank.test": true, "BANK.Test": true, "bank.test:8080": true, "bank.test.": true, "search.test:9200": true,
			"search.test": false, "search.test:9201": false, "a.bank.test": false,
		} {
			req := s.newRequest("GET", "", nil)
			req.Host, req.URL.Host = host, host
			assertEqual(s, host+" rejected", s.do(req).isRejected(), matches)
		}
	})
}

func TestBreakerIsPerRoute(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.startWithRules(`policies: {site: {inbound: [/a/, /b/], outbound: [/a/, /b/], breaker: {consecutive: 1, open_for: 1h}}}`)
		s.get(failingHandler, "/a/1")
		assertEqual(s, "the unhealthy route is served", s.get(respondOK(""), "/a/2").StatusCode == http.StatusOK, false)
		s.get(respondOK(""), "/b/1").assertResponse(200, "")
	})
}

func TestBreakerIsPerHost(t *testing.T) {
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.start(`breaker: {consecutive: 1, open_for: 1h}`)
		s.get(failingHandler, "/")
		s.setHandler(respondOK(""))
		for host, open := range map[string]bool{"site.test": true, "SITE.test:80": true, "site.test:81": false, "other.test": false} {
			req := s.newRequest("GET", "/", nil)
			req.URL.Host = host
			assertEqual(s, host+" open", errors.Is(s.do(req).err, seawall.ErrOpen), open)
		}
	})
}

func TestOnlySkipsMatchingAndGlobalRules(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.options = []httpmw.Option{httpmw.Only("named")}
		s.startWithRules(disabledFeature + `edge: {deny: 127.0.0.0/8, exempt: /healthz}
policies: {named: {limits: {quota: 1/h}}, site: {inbound: /, outbound: /, feature: closed}}`)
		s.get(respondOK(""), "/").assertResponse(200, "")
		actual := s.get(respondOK(""), "/healthz")
		assertEqual(s, "limited", actual.StatusCode == http.StatusTooManyRequests || errors.Is(actual.err, seawall.ErrLimited), true)
	})
}

func TestOnlyPanicsOnUndefinedPolicy(t *testing.T) {
	g := newGuard(t, `{}`)
	for name, construct := range map[string]func(){
		"Middleware": func() { httpmw.Middleware(g, httpmw.Only("absent")) },
		"Transport":  func() { httpmw.Transport(g, nil, httpmw.Only("absent")) },
	} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%s did not panic", name)
				}
			}()
			construct()
		}()
	}
}

func TestGlobalRulesApplyToUnmatchedRequests(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.startWithRules(`edge: {limits: {quota: 1/h, by: ip}}`)
		s.get(respondOK(""), "/").assertResponse(200, "")
		tunnel := s.newRequest(http.MethodConnect, "", nil)
		tunnel.Host = "site.test:443"
		s.do(tunnel).assertStatus(429)
	})
}

func TestClientAddressComesFromConfiguredHeader(t *testing.T) {
	const denied = "198.51.100.7"
	for i, c := range []struct {
		header string
		fields []string
		denied bool
	}{
		{"X-Forwarded-For", []string{"X-Forwarded-For: " + denied}, true},
		{"X-Forwarded-For", []string{"X-Forwarded-For: 192.0.2.1," + denied + ":4711 , 10.0.0.1"}, true},
		{"X-Forwarded-For", []string{"X-Forwarded-For: 192.0.2.1", "X-Forwarded-For: " + denied, "X-Forwarded-For: 10.0.0.1"}, true},
		{"X-Forwarded-For", []string{"X-Forwarded-For: nonsense, ::ffff:" + denied}, true},
		{"X-Forwarded-For", []string{"X-Forwarded-For: " + denied, "X-Forwarded-For: 192.0.2.1"}, false},
		{"X-Forwarded-For", []string{"X-Forwarded-For: " + denied + ", nonsense"}, false},
		{"X-Forwarded-For", []string{"X-Real-Ip: " + denied, "Forwarded: for=" + denied, "True-Client-Ip: " + denied}, false},
		{"x-real-ip", []string{"X-Real-Ip: " + denied, "X-Forwarded-For: 192.0.2.1"}, true},
		{"Forwarded", []string{`Forwarded: for=192.0.2.1, proto=https;For="` + denied + `:1", for=10.0.0.1`}, true},
		{"Forwarded", []string{"X-Forwarded-For: " + denied}, false},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			runOnSockets(t, middlewareOnly, func(s *fixture) {
				s.startWithRules(`edge: {trusted_proxies: [127.0.0.0/8, 10.0.0.0/8], deny: ` + denied + `, client_ip_header: ` + c.header + `}`)
				assertEqual(s, fmt.Sprint(c.fields, " denied"), s.get(respondOK(""), "/", c.fields...).StatusCode == http.StatusForbidden, c.denied)
			})
		})
	}
}
