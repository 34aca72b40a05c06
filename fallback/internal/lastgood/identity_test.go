package lastgood_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/fallback/internal/lastgood"
)

func TestCredentialsMakeEntryPrivate(t *testing.T) {
	callers := map[string]func(request, string) request{
		"named":       withCaller,
		"certificate": func(req request, callerName string) request { req.Certificate = []byte(callerName); return req },
		"long certificate": func(req request, callerName string) request {
			req.Certificate = []byte(strings.Repeat("c", 2000) + callerName)
			return req
		},
	}
	for _, name := range []string{
		"Authorization", "authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "Apikey", "x-auth-token",
		"X-Session-Id", "X-Hub-Signature-256", "X-User", "X-Forwarded-User", "X-Forwarded-Client-Cert",
		"X-Client-Secret", "Cf-Access-Jwt-Assertion", "X-Amzn-Oidc-Data", "x-uid",
	} {
		callers[name] = func(req request, callerName string) request { req.Header = fields(name, callerName); return req }
	}
	for name, as := range callers {
		run(t, name, func(_ *testing.T, r *replica) {
			for _, req := range []request{privateRequest("/a"), sharedRequest("/b")} {
				r.store(as(req, "alice"), cacheControl{}, "hers")
				r.assertBody(as(req, "alice"), "hers")
				r.assertBody(as(req, "bob"), miss)
				r.assertBody(req, miss)
			}
		})
	}
}

func TestKeyIncludesEveryPartOfRequest(t *testing.T) {
	long := strings.Repeat("x", 3000)
	changes := map[string]func(*request){
		"policy":          func(req *request) { req.Policy += "s" },
		"side":            func(req *request) { req.Direction = lastgood.Outbound },
		"host":            func(req *request) { req.Host += "s" },
		"path":            func(req *request) { req.Path += "s" },
		"query":           func(req *request) { req.Query += "s" },
		"form":            func(req *request) { req.Variant += "s" },
		"body":            func(req *request) { req.Body = append(slices.Clip(req.Body), 0) },
		"peer":            func(req *request) { req.Peer = []byte{192, 0, 2, 2} },
		"moved boundary":  func(req *request) { req.Host, req.Path = req.Host+"/", req.Path[1:] },
		"unknown header":  func(req *request) { req.Header = append(fields("X-Zq", "1"), req.Header...) },
		"empty header":    func(req *request) { req.Header = append(fields("X-Zq", ""), req.Header...) },
		"baggage":         func(req *request) { req.Header = append(fields("Baggage", "user=bob"), req.Header...) },
		"forwarded":       func(req *request) { req.Header = append(fields("X-Forwarded-For", "::1"), req.Header...) },
		"order of values": func(req *request) { req.Header = fields("X-User", "b", "X-User", "a") },
		"joined values":   func(req *request) { req.Header = fields("X-User", "ab") },
	}
	for name, change := range changes {
		run(t, name, func(_ *testing.T, r *replica) {
			short := privateRequest("/p", "X-User", "a", "X-User", "b")
			for _, req := range []request{short, with(query(short, long), func(req *request) { req.Body = []byte(long) })} {
				r.store(req, cacheControl{}, "hers")
				r.assertBody(with(req, change), miss)
				r.assertBody(req, "hers")
			}
		})
	}
}

func TestKeyIgnoresHeaderOrderAndNonIdentityHeaders(t *testing.T) {
	runWithFakeClock(t, func(_ *testing.T, r *replica) {
		r.store(privateRequest("/p", "Cookie", "a", "Accept", "*/*", "Traceparent", "1", "X-Zq", "z"), cacheControl{}, "hers")
		r.assertBody(privateRequest("/p", "X-Zq", "z", "Accept", "*/*", "Traceparent", "2", "X-Request-Id", "7", "Range", "bytes=0-1",
			"If-None-Match", "e", "Cache-Control", "no-cache", "Connection", "close", "grpc-timeout", "1S",
			"grpc-previous-rpc-attempts", "1", "Cookie", "a"), "hers")
	})
}

func TestNoEntryForUnidentifiedCaller(t *testing.T) {
	browser := privateRequest("/p", "User-Agent", "Mozilla", "Accept", "*/*", "Accept-Language", "en", "Accept-Encoding", "br",
		"Sec-Fetch-User", "?1", "Sec-Ch-Ua-Mobile", "?0", "Referer", "/", "X-Forwarded-For", "::1", "Via", "1.1 p",
		"X-Envoy-Internal", "true", "Traceparent", "1", "Authorization", "")
	grpc := privateRequest("/p", ":authority", "shop", "content-type", "application/grpc", "user-agent", "grpc-go")
	unknownIdentity := with(privateRequest("/p", "x-who", "a"), func(req *request) { req.Direction, req.IsIdentityUnknown = lastgood.Outbound, true })
	for name, c := range map[string]struct {
		req      request
		t        cacheControl
		isStored bool
	}{
		"browser":                      {req: browser},
		"gRPC server":                  {req: grpc},
		"gRPC client":                  {req: unknownIdentity},
		"nobody":                       {req: withCaller(privateRequest("/p", "Cookie", "a"), "")},
		"nobody with a cookie":         {req: withCaller(sharedRequest("/p", "Cookie", "a"), "")},
		"hidden":                       {req: privateRequest("/p", "Cookie", "a"), t: cacheControl{HasInnerCredentials: true}},
		"hidden and shared":            {req: sharedRequest("/p"), t: cacheControl{HasInnerCredentials: true}},
		"hidden and varying":           {req: sharedRequest("/p"), t: cacheControl{HasInnerCredentials: true, Public: true, Vary: []string{"Authorization"}}},
		"private and anonymousRequest": {req: sharedRequest("/p"), t: cacheControl{Private: true}},
		"outbound":                     {req: with(browser, func(req *request) { req.Direction = lastgood.Outbound }), isStored: true},
		"named and blind":              {req: withCaller(unknownIdentity, "alice"), t: cacheControl{HasInnerCredentials: true}, isStored: true},
		"shared and blind":             {req: with(unknownIdentity, func(req *request) { req.Shared = true }), isStored: true},
		"shared browser":               {req: with(browser, func(req *request) { req.Shared = true }), isStored: true},
		"shared nobody":                {req: withCaller(sharedRequest("/p"), ""), isStored: true},
		"hidden and public":            {req: sharedRequest("/p"), t: cacheControl{HasInnerCredentials: true, Public: true, Vary: []string{"Accept-Encoding"}}, isStored: true},
		"Do":                           {req: with(privateRequest("k"), func(req *request) { req.Direction = lastgood.Do }), isStored: true},
	} {
		run(t, name, func(t *testing.T, r *replica) {
			reason, body := lastgood.UnknownCaller, miss
			if c.isStored {
				reason, body = 0, "it"
			}
			if actual := r.store(c.req, c.t, "it"); actual != reason {
				t.Errorf("reason %d, expected %d", actual, reason)
			}
			r.assertBody(c.req, body)
		})
	}
}

func TestSharing(t *testing.T) {
	run(t, "a public response goes to all", func(_ *testing.T, r *replica) {
		r.store(alice, cacheControl{Public: true}, "all")
		r.assertBody(bob, "all")
		r.assertBody(anonymousRequest, "all")
	})
	run(t, "private wins over public", func(_ *testing.T, r *replica) {
		req := sharedRequest("/p", "X-User", "1")
		r.store(req, cacheControl{Public: true, Private: true}, "hers")
		r.assertBody(req, "hers")
		r.assertBody(anonymousRequest, miss)
	})
	run(t, "turning it off hides shared entries", func(_ *testing.T, r *replica) {
		r.store(anonymousRequest, cacheControl{}, "all")
		r.assertBody(privateRequest("/p"), miss)
		r.assertBody(privateRequest("/p", "Cookie", "bob"), miss)
	})
	run(t, "turning it on shares no earlier entry", func(_ *testing.T, r *replica) {
		r.store(privateRequest("/p", "X-User", "1"), cacheControl{Public: true}, "hers")
		r.assertBody(anonymousRequest, miss)
	})
	run(t, "the more recent of own and shared wins", func(_ *testing.T, r *replica) {
		r.store(alice, cacheControl{}, "hers")
		r.store(anonymousRequest, cacheControl{}, "all")
		r.assertBody(alice, "all")
		r.store(alice, cacheControl{}, "hers again")
		r.assertBody(alice, "hers again")
		r.assertBody(bob, "all")
	})
	run(t, "a name replaces the identity, not the target", func(_ *testing.T, r *replica) {
		r.store(withCaller(privateRequest("/p", "Cookie", "1"), "alice"), cacheControl{}, "hers")
		r.assertBody(withCaller(privateRequest("/p", "Cookie", "2"), "alice"), "hers")
		r.assertBody(withCaller(privateRequest("/q", "Cookie", "1"), "alice"), miss)
	})
}

func TestVary(t *testing.T) {
	by := func(names ...string) cacheControl { return cacheControl{Vary: names} }
	speaking := func(language string) request { return sharedRequest("/p", "Accept-Language", language) }
	run(t, "variants live side by side", func(_ *testing.T, r *replica) {
		r.store(speaking("en"), by("Accept-Language", "Origin"), "hello")
		r.store(speaking("de"), by("Origin", "Accept-Language", "Origin"), "hallo")
		r.assertBody(speaking("en"), "hello")
		r.assertBody(speaking("de"), "hallo")
		r.assertBody(speaking(""), miss)
		r.assertBody(sharedRequest("/p"), miss)
	})
	run(t, "a star matches nothing", func(t *testing.T, r *replica) {
		r.store(speaking("en"), by(), "old")
		if reason := r.store(speaking("en"), by("*"), "new"); reason != lastgood.NotStorable {
			t.Errorf("refusal %d", reason)
		}
		r.assertBody(speaking("en"), miss)
	})
	run(t, "the latest list holds", func(_ *testing.T, r *replica) {
		slow := r.beginRequest(speaking("fr"))
		time.Sleep(time.Second)
		r.store(speaking("en"), by(), "any")
		r.store(speaking("de"), by("Accept-Language"), "hallo")
		r.storeResponse(slow, by(), "late")
		r.assertBody(speaking("fr"), miss)
		r.assertBody(speaking("de"), "hallo")
		r.store(speaking("en"), by(), "any again")
		r.assertBody(speaking("de"), "any again")
	})
	run(t, "a compressor need not declare it on plain responses", func(_ *testing.T, r *replica) {
		gzip := sharedRequest("/p", "Accept-Encoding", "gzip")
		r.store(sharedRequest("/p"), by(), "plain")
		time.Sleep(time.Second)
		r.store(gzip, by("Accept-Encoding"), "packed")
		r.assertBody(sharedRequest("/p"), "plain")
		r.assertBody(gzip, "packed")
		r.InvalidateGone(r.beginRequest(gzip))
		r.assertBody(gzip, miss)
	})
	run(t, "it holds for ignored headers and named callers", func(_ *testing.T, r *replica) {
		for _, as := range []func(id string) request{
			func(id string) request { return privateRequest("/p", "Cookie", "a", "X-Request-Id", id) },
			func(id string) request { return withCaller(privateRequest("/p", "x-request-id", id), "alice") },
			func(id string) request { return sharedRequest("/p", "X-Request-Id", strings.Repeat("0", 2000)+id) },
		} {
			r.store(as("1"), by("X-Request-Id"), "one")
			r.assertBody(as("1"), "one")
			r.assertBody(as("2"), miss)
		}
	})
}

func TestSameCallerIgnoresOnlyTransportHeaders(t *testing.T) {
	req := privateRequest("/p", "Cookie", "a", "X-Zq", "1", "Accept", "*/*")
	for expected, sent := range map[bool][][]string{
		true: {
			{"Cookie", "a", "X-Zq", "1", "Accept", "*/*"},
			{"X-Zq", "1", "Traceparent", "1", "User-Agent", "go", "Accept-Encoding", "gzip", "Cookie", "a"},
		},
		false: {
			{"Cookie", "a", "X-Zq", "1", "Authorization", "b"},
			{"Cookie", "a", "X-Zq", "1", "Baggage", "user=b"},
			{"Cookie", "a", "X-Zq", "1", "X-Forwarded-For", "::1"},
			{"Cookie", "a", "Cookie", "b", "X-Zq", "1"},
			{"Cookie", "b", "X-Zq", "1"},
			{"X-Zq", "1"},
		},
	} {
		for _, header := range sent {
			if req.SameCaller(fields(header...)) != expected {
				t.Errorf("%v: expected %v", header, expected)
			}
		}
	}
}

func TestResetLeavesBorrowedHeadersAlone(t *testing.T) {
	req := withCaller(sharedRequest("/p", "Cookie", "a"), "alice")
	borrowed := req.Header
	req.Reset()
	if len(req.Header) != 0 || req.HasCaller || req.Shared || req.Path != "" || borrowed.Get("Cookie") != "a" {
		t.Errorf("after Reset: %+v, borrowed %v", req, borrowed)
	}
}

func TestResetDoesNotReuseBorrowedBody(t *testing.T) {
	borrowed := []byte("alice")
	req := request{Body: borrowed}
	req.Reset()
	if req.Body = append(req.Body, "bob"...); string(borrowed) != "alice" {
		t.Errorf("the next request overwrote the adapter's slice with %q", borrowed)
	}
}
