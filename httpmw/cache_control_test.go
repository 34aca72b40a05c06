package httpmw_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

func TestResponseHeadersLimitEntryLifetime(t *testing.T) {
	const policy = 300
	cases := []struct {
		fields  []string
		seconds int
	}{
		{[]string{"Cache-Control: max-age=10"}, policy},
		{[]string{"Cache-Control: private, max-age=0"}, policy},
		{[]string{"Cache-Control: max-age=86400"}, policy},
		{[]string{"Cache-Control: x-no-store, no-storey"}, policy},
		{[]string{"Cache-Control: no-store"}, 0},
		{[]string{"Cache-Control: public,NO-STORE"}, 0},
		{[]string{"cache-control: no-store"}, 0},
		{[]string{"Cache-Control: max-age=60", "Cache-Control: no-store"}, 0},
		{[]string{"Cache-Control: no-store, stale-if-error=60"}, 0},
		{[]string{"Cache-Control: no-cache"}, 0},
		{[]string{"Cache-Control: no-cache, max-age=60, stale-if-error=60"}, 0},
		{[]string{"Cache-Control: must-revalidate"}, 0},
		{[]string{"Cache-Control: max-age=soon, must-revalidate"}, 0},
		{[]string{"Cache-Control: max-age=-5, must-revalidate"}, 0},
		{[]string{`Cache-Control: note="a, max-age=60, b", must-revalidate`}, 0},
		{[]string{"Cache-Control: max-age=60, must-revalidate"}, 60},
		{[]string{`Cache-Control: Max-Age="60" , Proxy-Revalidate`}, 60},
		{[]string{"Cache-Control: max-age=60, must-revalidate, stale-if-error=100"}, 60},
		{[]string{"Cache-Control: max-age=200, s-maxage=60"}, 60},
		{[]string{"Cache-Control: max-age=200, max-age=60, must-revalidate"}, 60},
		{[]string{"Cache-Control: stale-if-error=0"}, 0},
		{[]string{"Cache-Control: stale-if-error=30"}, 30},
		{[]string{"Cache-Control: max-age=10, stale-if-error=30"}, 40},
		{[]string{"Cache-Control: stale-if-error=86400"}, policy},
		{[]string{"Cache-Control: max-age=99999999999999999999, stale-if-error=99999999999999999999"}, policy},
		{[]string{"Age: 100"}, policy - 100},
		{[]string{"Age: 100, 5"}, policy - 100},
		{[]string{"Age: 99999999999999999999"}, 0},
		{[]string{"Age: -100"}, policy},
		{[]string{"Age: 50", "Cache-Control: max-age=60, must-revalidate"}, 10},
		{[]string{"Vary: *"}, 0},
		{[]string{"Vary: Accept, *"}, 0},
		{[]string{"Seawall-Degraded: last-good; cause=timeout"}, 0},
	}
	runWithFakeClock(t, bothAdapters, restrictToHTTP1(func(s *fixture) {
		s.start(`last_good: {}`)
		for i, c := range cases {
			target := fmt.Sprint("/", i)
			s.get(respondOK("good", c.fields...), target)
			if c.seconds > 0 {
				time.Sleep(time.Duration(c.seconds)*time.Second - time.Millisecond)
				assertEqual(s, fmt.Sprint("status within the lifetime of ", c.fields), s.get(failingHandler, target).StatusCode, 200)
				time.Sleep(2 * time.Millisecond)
			}
			assertEqual(s, fmt.Sprint("status after the lifetime of ", c.fields), s.get(failingHandler, target).StatusCode, 500)
		}
	}))
}

func TestAgeIncludesInitialAge(t *testing.T) {
	runWithFakeClock(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("good", "Age: 100", "Cache-Control: max-age=60"), "/")
		time.Sleep(20 * time.Second)
		s.get(failingHandler, "/").assertLastGood("good").assertField("Age", "120").assertField("Cache-Control", "no-store")
	})
}

func TestNoStoreInvalidatesEarlierEntry(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("old"), "/")
		s.get(respondOK("new", "Cache-Control: no-store"), "/")
		s.get(failingHandler, "/").assertNoFallback()
	})
}

func TestRequestNoStorePreventsCaching(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("good"), "/", "Cache-Control: max-age=0, No-Store")
		s.get(failingHandler, "/").assertNoFallback()
	})
}

func TestSharingDependsOnCredentialsAndCacheControl(t *testing.T) {
	cases := []struct {
		requestField, cacheControl string
		shared                     bool
	}{
		{"Accept: */*", "max-age=5", true},
		{"Accept: */*", "private", false},
		{"Accept: */*", `Private="X-Name"`, false},
		{"Accept: */*", "public, private", false},
		{"Authorization: ann", "max-age=5", false},
		{"Authorization: ann", "public", true},
		{"Authorization: ann", "not-public", false},
		{"Authorization: ann", `note="a, public, b"`, false},
		{"Authorization: ann", `note="a\", public, b"`, false},
		{"Proxy-Authorization: ann", "max-age=5", false},
		{"Cookie: sid=ann", "max-age=5", false},
		{"Cookie: sid=ann", "public", true},
		{"x-api-key: ann", "max-age=5", false},
	}
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.anonymous = true
		s.start(`last_good: {shared: true}`)
		for i, c := range cases {
			target := fmt.Sprint("/", i)
			s.get(respondOK("ann's", "Cache-Control: "+c.cacheControl), target, c.requestField)
			assertEqual(s, fmt.Sprint("shared ", c), s.get(failingHandler, target, "X-Visitor: 2").StatusCode == http.StatusOK, c.shared)
			// An inbound private entry needs a credential. A transport is a caller itself.
			if actual := s.get(failingHandler, target, c.requestField); c.shared || c.requestField != "Accept: */*" || s.layout == asTransport {
				actual.assertLastGood("ann's")
			} else {
				actual.assertNoFallback()
			}
		}
	})
}

func TestVaryAppliesToSharedEntries(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.anonymous = true
		s.start(`last_good: {shared: true}`)
		for _, language := range []string{"en", "fr"} {
			s.get(respondOK(language, "Vary: origin ,accept-LANGUAGE", "Vary: X-Theme"), "/", "Accept-Language: "+language)
		}
		s.get(failingHandler, "/", "Accept-Language: en", "X-Visitor: 2").assertLastGood("en")
		s.get(failingHandler, "/", "Accept-Language: fr").assertLastGood("fr")
		s.get(failingHandler, "/", "Accept-Language: de").assertNoFallback()
		s.get(failingHandler, "/", "Accept-Language: en", "Accept-Language: de").assertNoFallback()
		s.get(failingHandler, "/", "Accept-Language: en", "X-Theme: dark").assertNoFallback()
		s.get(failingHandler, "/").assertNoFallback()
	})
}

func TestCredentialsFromInnerTransportPreventCaching(t *testing.T) {
	for name, addCredential := range map[string]func(*http.Request){
		"header":   func(r *http.Request) { r.Header.Set("Authorization", "ann") },
		"unknown":  func(r *http.Request) { r.Header.Set("X-Never-Heard-Of", "ann") },
		"replaced": func(r *http.Request) { r.Header.Set("X-Visitor", "ann") },
		"query":    func(r *http.Request) { r.URL.RawQuery = "key=ann" },
		"path":     func(r *http.Request) { r.URL.Path = "/users/ann" + r.URL.Path },
	} {
		t.Run(name, func(t *testing.T) {
			runOnSockets(t, transportOnly, restrictToHTTP1(func(s *fixture) {
				s.innerTransport = modifyRequests(addCredential)
				s.start(`last_good: {}`)
				s.get(respondOK("ann's"), "/me")
				s.get(failingHandler, "/me").assertNoFallback()
				s.apply(`last_good: {shared: true}`)
				s.get(respondOK("ann's"), "/me")
				s.get(failingHandler, "/me").assertNoFallback()
			}))
		})
	}
}

func TestInnerTracingAndRoutingPreserveIdentity(t *testing.T) {
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.innerTransport = modifyRequests(func(r *http.Request) {
			addFields(r.Header, []string{"Traceparent: 00-1-1-01", "User-Agent: shop"})
			r.URL.Host = "replica-2.test"
		})
		s.start(`last_good: {}`)
		s.get(respondOK("good"), "/")
		s.get(failingHandler, "/").assertLastGood("good")
	})
}

func modifyRequests(change func(*http.Request)) func(http.RoundTripper) http.RoundTripper {
	return func(base http.RoundTripper) http.RoundTripper {
		return transportFunc(func(r *http.Request) (*http.Response, error) {
			r = r.Clone(r.Context())
			change(r)
			return base.RoundTrip(r)
		})
	}
}

func TestPrivateEntryBelongsToItsTransport(t *testing.T) {
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.start(`last_good: {}`)
		s.get(respondOK("good"), "/")
		s.client.Transport = s.guardTransport(s.frontend.transport)
		s.get(failingHandler, "/").assertNoFallback()
	})
}
