package httpmw_test

import (
	"net/http"
	"net/url"
	"testing"
)

func TestCredentialsWrittenIntoRequestURLPreventCaching(t *testing.T) {
	for name, addCredential := range map[string]func(u *url.URL, user string){
		"query":    func(u *url.URL, user string) { u.RawQuery = "token=" + user },
		"userinfo": func(u *url.URL, user string) { u.User = url.User(user) },
	} {
		t.Run(name, func(t *testing.T) {
			runWithFakeClock(t, transportOnly, func(s *fixture) {
				user := "ann"
				s.innerTransport = func(base http.RoundTripper) http.RoundTripper {
					return transportFunc(func(r *http.Request) (*http.Response, error) {
						r = r.WithContext(r.Context()) // a copy that shares its URL
						addCredential(r.URL, user)
						return base.RoundTrip(r)
					})
				}
				s.start(`last_good: {}`)
				s.get(respondOK("ann's orders"), "/")
				user = "bob"
				s.get(failingHandler, "/").assertNoFallback()
			})
		})
	}
}
