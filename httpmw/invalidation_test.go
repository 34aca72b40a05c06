package httpmw_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestGoneOrForbiddenInvalidatesEntry(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {}`)
		for _, status := range []int{404, 410, 401, 403} {
			for _, method := range []string{"GET", "HEAD"} {
				s.get(respondOK("old"), "/")
				s.get(respond(status, ""), "/", "Authorization: another user")
				s.get(failingHandler, "/").assertLastGood("old")
				s.setHandler(respond(status, ""))
				s.do(s.newRequest(method, "/", nil)).assertResponse(status, "")
				s.get(failingHandler, "/").assertNoFallback()
			}
		}
	})
}

// readPolicyOnly matches no write, which shows that a write invalidates without a policy.
const readPolicyOnly = `policies: {site: {inbound: GET /, outbound: GET /, last_good: {}}}`

func TestSuccessfulWriteInvalidatesEntriesOfAllCallers(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.startWithRules(readPolicyOnly)
		for method, status := range map[string]int{"DELETE": 204, "PUT": 201, "PATCH": 200, "POST": 303, "PURGE": 202} {
			s.get(respondOK("old"), "/a", "Authorization: ann")
			s.get(respondOK("old"), "/a?view=full", "Authorization: bob")
			s.get(respondOK("old"), "/ab")
			s.setHandler(respond(status, ""))
			s.do(s.newRequest(method, "/a", nil, "Authorization: cat")).assertResponse(status, "")
			s.get(failingHandler, "/a", "Authorization: ann").assertNoFallback()
			s.get(failingHandler, "/a?view=full", "Authorization: bob").assertNoFallback()
			s.get(failingHandler, "/ab").assertLastGood("old")
		}
	})
}

func TestWriteWithImplicitStatusInvalidatesEntry(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.startWithRules(readPolicyOnly)
		for _, emptyHandler := range []http.HandlerFunc{
			func(http.ResponseWriter, *http.Request) {},
			func(w http.ResponseWriter, _ *http.Request) { flush(w) },
		} {
			s.get(respondOK("old"), "/a")
			s.setHandler(emptyHandler)
			s.do(s.newRequest("DELETE", "/a", nil)).assertResponse(200, "")
			s.get(failingHandler, "/a").assertNoFallback()
		}
	})
}

func TestWriteToURLVariantInvalidatesEntry(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.startWithRules(readPolicyOnly)
		for _, variant := range [][2]string{
			{"site.test", "/%61"}, {"SITE.test", "/a"}, {"site.test:80", "/a"}, {"site.test", "/a?force=1"},
			{"site.test", "/a/"}, {"site.test", "/b/..//a"},
		} {
			s.get(respondOK("old"), "/a")
			write := s.newRequest("DELETE", variant[1], nil)
			write.Host, write.URL.Host = variant[0], variant[0]
			s.do(write)
			assertEqual(s, "status after a DELETE of "+write.URL.String(), s.get(failingHandler, "/a").StatusCode, 500)
		}
	})
}

func TestUnappliedWritePreservesEntry(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.startWithRules(readPolicyOnly)
		s.get(respondOK("good"), "/a")
		for method, status := range map[string]int{"OPTIONS": 204, "DELETE": 403, "PUT": 409, "POST": 400, "GET": 400, "PATCH": 307, "LINK": 308, "MOVE": 301} {
			s.setHandler(respond(status, ""))
			s.do(s.newRequest(method, "/a", nil, "Authorization: another user"))
			s.get(failingHandler, "/a").assertLastGood("good")
		}
	})
}

func TestInvalidationIgnoresReferer(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {}`)
		for _, identityHeader := range []string{"Authorization", "X-Unheard-Of"} {
			for _, status := range []int{404, 410, 401, 403} {
				s.get(respondOK("ann's"), "/", identityHeader+": ann", "Referer: /inbox")
				s.get(respondOK("bob's"), "/", identityHeader+": bob", "Referer: /inbox")
				s.get(respond(status, ""), "/", identityHeader+": ann", "Referer: /search", "Sec-Fetch-Mode: cors")
				s.get(failingHandler, "/", identityHeader+": ann", "Referer: /inbox").assertNoFallback()
				s.get(failingHandler, "/", identityHeader+": bob", "Referer: /inbox").assertLastGood("bob's")
			}
		}
	})
}

func TestForbiddenCallerGetsNoSharedEntryWithOtherReferer(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		s.get(respondOK("good", "Cache-Control: public"), "/", "Authorization: ann", "Referer: /inbox")
		s.get(respond(403, ""), "/", "Authorization: ann", "Referer: /search")
		s.get(failingHandler, "/", "Authorization: ann", "Referer: /inbox").assertNoFallback()
		s.get(failingHandler, "/", "Authorization: bob", "Referer: /inbox").assertLastGood("good")
	})
}

func TestForbiddenInvalidatesOnlyItsOwnSession(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		const alice, bob = "Cookie: consent=yes; sid=alice", "Cookie: consent=yes; sid=bob"
		s.anonymous = true
		for _, otherDevice := range []string{"X-Forwarded-For: 192.0.2.2", "User-Agent: b"} {
			s.start(`last_good: {}`)
			s.get(respondOK("alice's"), "/", alice)
			s.get(respond(403, ""), "/", bob, otherDevice)
			s.get(failingHandler, "/", alice).assertLastGood("alice's")
			s.get(respond(403, ""), "/", alice, otherDevice)
			s.get(failingHandler, "/", alice).assertNoFallback()

			s.start(`last_good: {shared: true}`)
			s.get(respond(403, ""), "/", bob, otherDevice)
			s.get(respondOK("good", "Cache-Control: public"), "/", alice)
			s.get(failingHandler, "/", bob, otherDevice).assertNoFallback()
		}
	})
}

func TestRepeatedUnauthorizedDeniesOnlyItsCaller(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		s.get(respondOK("good"), "/")
		for range 3 {
			s.get(respond(401, ""), "/", "Authorization: ann").assertResponse(401, "")
		}
		s.get(failingHandler, "/", "Authorization: ann").assertNoFallback()
		s.get(failingHandler, "/").assertLastGood("good")
	})
}

func TestOtherVariantPreservesEntry(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("json", "Vary: Accept"), "/", "Accept: application/json")
		for _, field := range []string{"Cache-Control: no-store", "Vary: Origin"} {
			s.get(respondOK("html", field), "/", "Accept: text/html")
			s.get(failingHandler, "/", "Accept: application/json").assertLastGood("json")
		}
	})
}

func TestPrivateResponseInvalidatesSharedEntry(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		sendGet := func(h http.HandlerFunc, fields ...string) response {
			s.setHandler(h)
			r := s.newRequest(http.MethodGet, "/", nil)
			r.Header = make(http.Header)
			if len(fields) > 0 {
				r.Header.Set(fields[0], fields[1])
			}
			return s.do(r)
		}
		private := respondOK("new", "Cache-Control: private, no-store")
		sendGet(respondOK("old"))
		sendGet(private, "X-Unheard-Of", "ann") // may be private to this caller only
		sendGet(failingHandler).assertLastGood("old")
		sendGet(private)
		sendGet(failingHandler).assertNoFallback()
	})
}

func TestForbiddenWithRetryAfterIsThrottling(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(`last_good: {}, breaker: {}`)
		s.get(respondOK("good"), "/")
		s.get(respond(403, "wait", "Retry-After: 60"), "/").assertLastGood("good")
		s.get(respond(403, "wait", "Retry-After: 60"), "/uncached").assertResponse(403, "wait")
		s.assertBreakerCounts(1, 0)
	})
}

func TestQueryIsReadKeyedByBodyAndContentType(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.anonymous = true
		s.start(`last_good: {shared: true}`)
		query := func(h http.HandlerFunc, body, contentType string) response {
			s.setHandler(h)
			return s.do(s.newRequest("QUERY", "/", strings.NewReader(body), "Content-Type: "+contentType))
		}
		s.get(respondOK("page"), "/")
		query(respondOK("rows"), "a", "application/sql")
		query(failingHandler, "a", "application/sql").assertLastGood("rows")
		query(failingHandler, "b", "application/sql").assertNoFallback()
		query(failingHandler, "a", "application/jsonpath").assertNoFallback()
		query(failingHandler, "", "application/sql").assertNoFallback()
		s.get(failingHandler, "/").assertLastGood("page")
	})
}
