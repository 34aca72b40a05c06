package conformance

var browserHeader = header{"Accept": "*/*", "Accept-Language": "en", "Referer": "https://shop.test/", "Sec-Fetch-Mode": "cors"}

// startShared starts a policy under which requests without credentials share an
// entry. A gRPC client needs public, since its connection is a credential.
func (f *fixture) startShared() {
	f.Helper()
	if f.is(grpcClient) {
		f.start(`last_good: {shared: true, public: true}`)
	} else {
		f.start(`last_good: {shared: true}`)
	}
}

// assertPrivateTo stores an entry for owner, and checks that it is served to owner and to none of others.
func (f *fixture) assertPrivateTo(owner call, others ...call) {
	f.Helper()
	owner.backend = respondWith("secret")
	f.doCall(owner).assertSuccess("secret")
	for _, other := range others {
		other.backend = failure
		f.doCall(other).assertNotCached()
	}
	owner.backend = failure
	f.doCall(owner).assertCached("secret")
}

func (f *fixture) assertPrivateByHeaders(names ...string) {
	f.Helper()
	for _, name := range names {
		f.assertPrivateTo(call{user: anonymous, header: header{name: "sid=1"}},
			call{user: anonymous, header: header{name: "sid=2"}}, call{user: anonymous, header: header{name: "SID=1"}},
			call{user: anonymous, header: header{name: ""}}, call{user: anonymous})
	}
}

var callerIdentity = []behaviour{
	{"an entry is served only to the caller that stored it", all, func(f *fixture) {
		f.start(`last_good: {}`)
		f.assertPrivateTo(call{user: "ann"}, call{user: "bob"}, call{user: anonymous})
	}},
	{"any header distinguishes callers", servers | transport, func(f *fixture) {
		f.start(`last_good: {}`)
		f.assertPrivateByHeaders("Authorization", "Cookie", "X-Api-Key")
		for _, name := range []string{"X-Never-Heard-Of", "Baggage"} {
			f.assertPrivateTo(call{header: header{name: "a=1"}}, call{header: header{name: "a=2"}}, call{})
		}
	}},
	{"an unknown header does not identify an inbound caller", servers, func(f *fixture) {
		f.start(`last_good: {}`)
		f.doCall(call{user: anonymous, header: header{"X-App-Version": "4.2"}})
		f.doCall(call{user: anonymous, header: header{"X-App-Version": "4.2"}, backend: failure}).assertNotCached()
		f.assertLogged("last_good.by", 1)
	}},
	{"a short cookie of an unknown name does not identify an inbound caller", servers, func(f *fixture) {
		f.start(`last_good: {}`)
		for _, cookie := range []string{"banner=closed", "accept_cookie=yes; logged_in=true"} {
			f.doCall(call{user: anonymous, header: header{"Cookie": cookie}})
			f.doCall(call{user: anonymous, header: header{"Cookie": cookie}, backend: failure}).assertNotCached()
		}
		for _, cookie := range []string{"banner=closed; x=0123456789abcdef", "PHPSESSID=1"} {
			f.doCall(call{user: anonymous, header: header{"Cookie": cookie}})
			f.doCall(call{user: anonymous, header: header{"Cookie": cookie}, backend: failure}).assertCached("fresh")
		}
	}},
	{"the values of by alone identify the caller", networked, func(f *fixture) {
		f.omitCallerFunc = true
		f.start(`last_good: {by: ["cookie:session", "header:x-shop"]}`)
		withCookie := func(cookie string) call { return call{header: header{"Cookie": cookie, "X-Shop": "1"}} }
		f.assertPrivateTo(withCookie("session=a; cart=1"), withCookie("session=b; cart=1"), withCookie("session=a; session=b"),
			withCookie("cart=1"), call{header: header{"Cookie": "session=a; cart=1"}})
		f.doCall(call{addr: "192.0.2.9", header: header{"Cookie": "cart=2; session=a", "X-Shop": "1", "X-New": "1"}, backend: failure}).assertCached("secret")
		f.doCall(withCookie("cart=1"))
		f.doCall(call{header: header{"Cookie": "cart=1", "X-Shop": "1"}, backend: failure}).assertNotCached()
	}},
	{"public shares a response to a request with credentials", networked, func(f *fixture) {
		f.omitCallerFunc = true
		f.start(`last_good: {shared: true, public: true}`)
		f.doCall(call{header: header{"Authorization": "ann"}})
		f.doCall(call{user: "bob", header: header{"Authorization": "bob"}, backend: failure}).assertCached("fresh")
	}},
	{"different header sets never produce the same cache key", servers | transport, func(f *fixture) {
		f.start(`last_good: {}`)
		f.assertPrivateTo(call{header: header{"X-A": "b", "X-C": "d"}},
			call{header: header{"X-A": "d", "X-C": "b"}}, call{header: header{"X-A": "bx-cd"}}, call{header: header{"X-Ab": "", "X-C": "d"}})
	}},
	{"a certificate or an address distinguishes callers", servers, func(f *fixture) {
		f.start(`last_good: {}`)
		f.assertPrivateTo(call{user: anonymous, certificate: "ann"}, call{user: anonymous, certificate: "bob"}, call{user: anonymous})
		f.assertPrivateTo(call{addr: "2001:db8::1"}, call{addr: "2001:db8::2"}, call{addr: "192.0.2.1"})
	}},
	{"tracing headers do not distinguish callers", networked, func(f *fixture) {
		f.start(`last_good: {}`)
		f.doCall(call{header: header{"Traceparent": "00-1-1-01"}})
		f.doCall(call{header: header{"Traceparent": "00-2-2-01", "Tracestate": "a=b"}, backend: failure}).assertCached("fresh")
	}},
	{"the source port and request id from a load balancer do not distinguish callers", servers, func(f *fixture) {
		f.start(`last_good: {}`)
		for name, values := range map[string][2]string{
			"X-Forwarded-For":           {"203.0.113.5:5001", "203.0.113.5:5002"},
			"Forwarded":                 {`for="[2001:db8::1]:5001"`, `for="[2001:db8::1]:5002"`},
			"Cloudfront-Viewer-Address": {"2001:db8::1:5001", "2001:db8::1:5002"},
			"Cloudfront-Viewer-Tls":     {"TLSv1.3:TLS_AES_128_GCM_SHA256:fullHandshake", "TLSv1.3:TLS_AES_128_GCM_SHA256:connectionReused"},
			"X-Client-Port":             {"5001", "5002"},
			"X-Appgw-Trace-Id":          {"1", "2"},
			"X-Kong-Request-Id":         {"1", "2"},
		} {
			f.doCall(call{item: name, header: header{name: values[0]}})
			f.doCall(call{item: name, header: header{name: values[1]}, backend: failure}).assertCached("fresh")
		}
	}},
	{"forwarded addresses distinguish callers, with or without a port", servers, func(f *fixture) {
		f.start(`last_good: {}`)
		for name, values := range map[string][2]string{
			"X-Forwarded-For":           {"203.0.113.5:5001", "203.0.113.6:5001"},
			"X-Original-Forwarded-For":  {"2001:db8::1:5001", "2001:db8::1:5002"},
			"Forwarded":                 {`for="[2001:db8::1]:5001"`, `for="[2001:db8::2]:5001"`},
			"Cloudfront-Viewer-Address": {"2001:db8::1:5001", "2001:db8::2:5001"},
		} {
			f.assertPrivateTo(call{header: header{name: values[0]}}, call{header: header{name: values[1]}})
		}
	}},
	{"no entry is stored for a request that has only generic browser headers", servers, func(f *fixture) {
		f.start(`last_good: {}`)
		f.repeatCall(2, call{user: anonymous, header: browserHeader})
		f.doCall(call{user: anonymous, header: browserHeader, backend: failure}).assertNotCached()
		f.assertLogged("shared: true", 1)
	}},
	{"no entry is stored by a client that cannot read its credentials", grpcClient, func(f *fixture) {
		f.omitCallerFunc = true
		f.start(`last_good: {}`)
		f.doCall(call{})
		f.doCall(call{backend: failure}).assertNotCached()
		f.assertLogged("shared: true", 1)
	}},
	{"a Caller function replaces the identity but not the target", networked, func(f *fixture) {
		f.hasCallerFunc = true
		f.start(`last_good: {}`)
		f.assertPrivateTo(call{header: header{"Authorization": "old"}},
			call{user: "bob", header: header{"Authorization": "old"}}, call{item: "2", header: header{"Authorization": "old"}})
		f.doCall(call{addr: "192.0.2.9", header: header{"Authorization": "new"}, backend: failure}).assertCached("secret")
	}},
	{"no entry is stored if the Caller function returns an empty string", networked, func(f *fixture) {
		f.hasCallerFunc = true
		f.start(`last_good: {}`)
		f.doCall(call{user: anonymous, header: header{"X-Hint": "a"}})
		f.doCall(call{user: anonymous, header: header{"X-Hint": "a"}, backend: failure}).assertNotCached()
	}},
	{"a shared entry is served to every caller", networked, func(f *fixture) {
		f.omitCallerFunc = true
		f.startShared()
		f.doCall(call{user: anonymous, header: browserHeader})
		f.doCall(call{user: anonymous, addr: "192.0.2.9", backend: failure}).assertCached("fresh")
	}},
	{"under shared, a response to a request with credentials is private", servers | transport, func(f *fixture) {
		f.start(`last_good: {shared: true}`)
		f.assertPrivateByHeaders("Authorization", "Cookie", "X-Api-Key", "X-Auth-Token")
		if f.is(servers) {
			f.assertPrivateTo(call{user: anonymous, certificate: "ann"}, call{user: anonymous, certificate: "bob"}, call{user: anonymous})
		}
	}},
	{"under shared, a response to an access code is not shared even before any 401", servers | transport, func(f *fixture) {
		f.start(`last_good: {shared: true}`)
		for _, name := range []string{"X-Access-Code", "X-Passcode", "X-License", "X-Invite-Code"} {
			f.doCall(call{user: anonymous, header: header{name: "1"}})
			f.doCall(call{user: anonymous, backend: failure}).assertNotCached()
		}
	}},
	{"under shared, a gRPC client does not share a response to a request with credentials", grpcClient, func(f *fixture) {
		f.omitCallerFunc = true
		f.start(`last_good: {shared: true}`)
		f.doCall(call{user: anonymous, header: header{"Authorization": "ann"}})
		f.doCall(call{user: anonymous, header: header{"Authorization": "bob"}, backend: failure}).assertNotCached()
		f.doCall(call{user: anonymous, backend: failure}).assertNotCached()
	}},
	{"disabling shared takes effect immediately, and enabling it shares no existing entry", servers | transport, func(f *fixture) {
		f.start(`last_good: {shared: true}`)
		f.doCall(call{user: anonymous, header: header{"X-Hint": "a"}})
		f.apply(`last_good: {}`)
		f.doCall(call{user: anonymous, header: header{"X-Hint": "b"}, backend: failure}).assertNotCached()
		f.doCall(call{item: "2", user: anonymous, header: header{"X-Hint": "a"}})
		f.apply(`last_good: {shared: true}`)
		f.doCall(call{item: "2", user: anonymous, header: header{"X-Hint": "b"}, backend: failure}).assertNotCached()
	}},
}
