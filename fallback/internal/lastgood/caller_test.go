package lastgood_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/seawall-go/seawall/fallback/internal/lastgood"
	"github.com/seawall-go/seawall/rules"
)

// requestValues is the adapter.RequestReader of a request. Its key:user is the X-Key-User header.
type requestValues struct{ req *request }

func (v requestValues) Header(name string) (values []string) {
	for _, f := range v.req.Header {
		if f.Name == name {
			values = append(values, f.Value)
		}
	}
	return values
}

func (v requestValues) LimitKey(_ rules.KeyKind, name string) (string, bool) {
	return v.req.Header.Get("X-Key-User"), name == "user"
}

func withBy(req request, keys ...rules.Key) request {
	req.ResolveBy(keys, requestValues{&req})
	return req
}

func withPublic(req request) request { return with(req, func(req *request) { req.Public = true }) }

func withConnection(req request, id uint64) request {
	return with(req, func(req *request) {
		req.Direction, req.IsIdentityUnknown, req.ConnectionID = lastgood.Outbound, true, id
	})
}

func TestValuesCommonToManyCallersDoNotIdentify(t *testing.T) {
	for _, header := range [][2]string{
		{"X-App-Version", "4.2"}, {"X-Design-Version", "2"}, {"X-Tenant-Id", "acme"}, {"X-Tenant-Key", "acme"},
		{"X-Client-Id", "ios"}, {"X-User-Locale", "en"}, {"X-Auth-Method", "sso"}, {"X-User-Role", "admin"},
		{"Idempotency-Key", "1"}, {"Baggage", "plan=pro"}, {"Cookie", "lang=de; Theme=dark; currency=EUR"},
		{"Cookie", "AWSALB=1; _ga=2; OptanonConsent=a=1&b=2"}, {"Cookie", `session=; other=""`},
	} {
		run(t, header[0]+" "+header[1], func(t *testing.T, r *replica) {
			req := privateRequest("/p", header[:]...)
			if reason := r.store(req, cacheControl{}, "private"); reason != lastgood.UnknownCaller {
				t.Errorf("reason = %d, expected UnknownCaller", reason)
			}
			r.assertBody(req, miss)
		})
	}
}

func TestCookiesInPrivateKey(t *testing.T) {
	for cookie, expected := range map[string]string{
		"sid=a;lang=en":                           "private",
		"_ga_X1=2; sid=a; AWSALB=9; lang=en; ":    "private",
		"sid=a; lang=de":                          miss,
		"sid=a; sid=b; lang=en":                   miss,
		"sid=a; lang=en; _gateway=b":              miss,
		"sid=a; lang=en; _ga=1, admin_session=b":  miss,
		"sid=a; lang=en; _ga=1 admin_session=b":   miss,
		"sid=a; lang=en; token-without-an-equals": miss,
	} {
		run(t, cookie, func(_ *testing.T, r *replica) {
			r.store(privateRequest("/p", "Cookie", "sid=a; _ga_X1=1", "Cookie", "lang=en"), cacheControl{}, "private")
			r.assertBody(privateRequest("/p", "Cookie", cookie), expected)
		})
	}
}

func TestPerRequestHeadersAreInKeyOnlyUnderVary(t *testing.T) {
	for _, name := range []string{"Referer", "Sec-Fetch-Site", "X-Timer", "Via", "Baggage"} {
		run(t, name, func(_ *testing.T, r *replica) {
			first, second := privateRequest("/p", "Cookie", "sid=a", name, "sentry-trace_id=1"), privateRequest("/p", "Cookie", "sid=a", name, "sentry-trace_id=2")
			r.store(first, cacheControl{}, "any")
			r.assertBody(second, "any")
			r.store(first, cacheControl{Vary: []string{name}}, "first")
			r.assertBody(second, miss)
		})
	}
}

func TestSharedIgnoresAnalyticsCookiesButNotSensitiveHeaders(t *testing.T) {
	runWithFakeClock(t, func(_ *testing.T, r *replica) {
		r.store(sharedRequest("/p", "X-Tenant-Id", "acme"), cacheControl{}, "tenant")
		r.assertBody(anonymousRequest, miss)
		r.store(sharedRequest("/p", "Cookie", "_ga=1"), cacheControl{}, "all")
		r.assertBody(sharedRequest("/p", "Cookie", "_ga=2"), "all")
	})
}

func TestReturningBrowserHitRate(t *testing.T) {
	for minimum, by := range map[int][]rules.Key{850: nil, 990: {"cookie:session"}} {
		runWithFakeClock(t, func(t *testing.T, r *replica) {
			random, hitCount := rand.New(rand.NewPCG(1, 2)), 0
			for user := range 1000 {
				newRequest := func(analytics, referer, address bool) request {
					req := privateRequest("/p", "Cookie", fmt.Sprintf("_ga_AB12=%t; session=%d", analytics, user), "Referer", fmt.Sprint(referer))
					req.Peer = fmt.Append(nil, address)
					return withBy(req, by...)
				}
				r.store(newRequest(false, false, false), cacheControl{}, fmt.Sprint(user))
				if r.body(newRequest(random.IntN(10) < 8, random.IntN(10) < 5, random.IntN(10) < 1)) == fmt.Sprint(user) {
					hitCount++
				}
			}
			t.Logf("by %v: %d of 1000", by, hitCount)
			if hitCount < minimum {
				t.Errorf("by %v: %d hits, expected at least %d", by, hitCount, minimum)
			}
		})
	}
}

func TestBy(t *testing.T) {
	newRequest := func(values ...string) request {
		var header []string
		for _, value := range values {
			header = append(header, "X-Id", value)
		}
		return withBy(privateRequest("/p", header...), "header:x-id")
	}
	run(t, "every value of a repeated header is in the key", func(_ *testing.T, r *replica) {
		r.store(newRequest("a", "b"), cacheControl{}, "private")
		r.assertBody(newRequest("a", "b"), "private")
		for _, other := range []request{newRequest("a"), newRequest("b"), newRequest("a", "c"), newRequest("ab")} {
			r.assertBody(other, miss)
		}
	})
	run(t, "another list or a Caller with the same value is another caller", func(_ *testing.T, r *replica) {
		r.store(newRequest("a"), cacheControl{}, "private")
		r.assertBody(withBy(privateRequest("/p", "Cookie", "x-id=a"), "cookie:x-id"), miss)
		r.assertBody(withCaller(privateRequest("/p"), "a"), miss)
	})
	run(t, "with Caller both are required", func(_ *testing.T, r *replica) {
		for _, req := range []request{withCaller(newRequest("a"), "alice"), withCaller(newRequest("a"), ""), withCaller(newRequest(), "alice")} {
			r.store(req, cacheControl{}, "private")
		}
		r.assertBody(withCaller(newRequest("a"), "alice"), "private")
		r.assertBody(withCaller(newRequest("a"), "bob"), miss)
		r.assertBody(withCaller(newRequest("a"), ""), miss)
		r.assertBody(withCaller(newRequest(), "alice"), miss)
	})
	run(t, "it identifies a blind request", func(_ *testing.T, r *replica) {
		req := with(newRequest("a"), func(req *request) { req.IsIdentityUnknown = true })
		r.store(req, cacheControl{HasInnerCredentials: true}, "private")
		r.assertBody(req, "private")
	})
	run(t, "under shared any value is a credential", func(_ *testing.T, r *replica) {
		by := []rules.Key{"header:X-Id", "header:X-Shop"}
		r.store(withBy(sharedRequest("/p", "X-Id", "a"), by...), cacheControl{}, "partial")
		r.store(withBy(sharedRequest("/p", "X-Id", "a", "X-Shop", "1"), by...), cacheControl{}, "private")
		r.assertBody(withBy(anonymousRequest, by...), miss)
		r.store(withBy(anonymousRequest, by...), cacheControl{}, "all")
		r.assertBody(withBy(anonymousRequest, by...), "all")
	})
	run(t, "Do requires its value", func(_ *testing.T, r *replica) {
		newCall := func(user string) request {
			return withBy(with(privateRequest("k", "X-Key-User", user), func(req *request) { req.Direction = lastgood.Do }), "key:user")
		}
		r.store(newCall("alice"), cacheControl{}, "private")
		r.store(newCall(""), cacheControl{}, "unknown")
		r.assertBody(newCall("alice"), "private")
		r.assertBody(newCall("bob"), miss)
		r.assertBody(newCall(""), miss)
	})
}

func TestPublic(t *testing.T) {
	run(t, "a private response stays private", func(_ *testing.T, r *replica) {
		r.store(withPublic(alice), cacheControl{Private: true}, "private")
		r.assertBody(withPublic(alice), "private")
		r.assertBody(withPublic(bob), miss)
	})
	runWithRemote(t, "its entries are not served once it is turned off", func(t *testing.T, m *memoryRemote, a *replica) {
		a.store(withPublic(alice), cacheControl{}, "all")
		waitForReplication()
		for _, r := range []*replica{a, m.addReplica(t)} {
			r.assertBody(withPublic(bob), "all")
			r.assertBody(bob, miss)
		}
		a.store(anonymousRequest, cacheControl{}, "anonymousRequest")
		a.assertBody(bob, "anonymousRequest")
	})
}

func TestConnectionIsCredentialUnderShared(t *testing.T) {
	run(t, "gRPC connection", func(_ *testing.T, r *replica) {
		r.store(withConnection(anonymousRequest, 1), cacheControl{}, "first")
		r.assertBody(withConnection(anonymousRequest, 2), miss)
		r.DenyCaller(r.beginRequest(withConnection(anonymousRequest, 2)))
		r.assertBody(withConnection(anonymousRequest, 1), "first")
		r.store(withPublic(withConnection(anonymousRequest, 1)), cacheControl{}, "all")
		r.assertBody(withPublic(withConnection(anonymousRequest, 3)), "all")
	})
	run(t, "client certificate", func(_ *testing.T, r *replica) {
		newRequest := func(transport byte) request {
			return with(anonymousRequest, func(req *request) { req.Direction, req.Peer = lastgood.Outbound, []byte{transport} })
		}
		r.store(newRequest(1), cacheControl{HasClientCertificate: true}, "first")
		r.assertBody(newRequest(1), "first")
		r.assertBody(newRequest(2), miss)
	})
}
