package httpmw_test

import (
	"net/http"
	"testing"
)

func TestClientFollowsCachedRedirectDuringOutage(t *testing.T) {
	for _, cache := range []string{`{}`, `{shared: true}`} {
		for status, freshness := range map[int]string{301: "private", 308: "public", 302: "max-age=60", 307: "max-age=60"} {
			runOnSockets(t, everyLayout, func(s *fixture) {
				s.anonymous = cache != `{}` && freshness != "private"
				s.start(`last_good: ` + cache)
				s.client.CheckRedirect = nil
				s.get(respondOK("outdated"), "/old")
				for range 2 {
					s.get(func(w http.ResponseWriter, r *http.Request) {
						if r.URL.Path == "/old" {
							respond(status, "moved", "Location: /new", "Cache-Control: "+freshness)(w, r)
						} else {
							respondOK("good")(w, r)
						}
					}, "/old").assertResponse(200, "good")
					s.get(failingHandler, "/old").assertLastGood("good")
				}
			})
		}
	}
}

func TestUncacheableRedirectLeavesNoEntry(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		for _, redirect := range []http.HandlerFunc{
			respond(302, ""), respond(307, "", "Cache-Control: max-age=0"), respond(303, "", "Cache-Control: max-age=60"),
			respond(301, "", "Cache-Control: no-store"), respond(308, "", "Set-Cookie: a=b"),
		} {
			s.get(respondOK("old"), "/")
			s.get(redirect, "/")
			s.get(failingHandler, "/").assertNoFallback()
		}
	})
}

func TestCachedRedirectToSignInPageDeniesOnlyItsCaller(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {shared: true, public: true}`)
		s.get(respondOK("secret"), "/", "Authorization: ann")
		s.get(respond(302, "sign in", "Location: /login", "Cache-Control: max-age=60"), "/", "Authorization: ann")
		s.get(failingHandler, "/", "Authorization: bob").assertLastGood("secret")
		s.get(respondOK("newer secret"), "/", "Authorization: bob")
		s.get(failingHandler, "/", "Authorization: ann").assertMarked(302, "sign in", "last-good; cause=failure")
		s.get(failingHandler, "/", "Authorization: ann", "Accept: text/csv").assertNoFallback()
	})
}

func TestRedirectIsNotCachedAfterWriteInFlight(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				s.fetch(s.newRequest(http.MethodPut, "/", nil))
				respond(301, "", "Location: /new")(w, r)
			}
		}, "/")
		s.get(failingHandler, "/").assertNoFallback()
	})
}
