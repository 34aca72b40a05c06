package conformance

import (
	"fmt"

	"github.com/seawall-go/seawall/verdict"
)

func newProxiedCall(proxy, hops string) call {
	return call{addr: proxy, header: header{"X-Forwarded-For": hops}}
}

var globalRules = []behaviour{
	{"forwarding headers from an untrusted peer are ignored", servers, func(f *fixture) {
		f.extraSections = `edge: {trusted_proxies: 10.0.0.0/8, limits: {quota: 1/m, by: ip}}`
		f.start(``)
		f.doCall(newProxiedCall("192.0.2.1", "198.51.100.1")).assertSuccess("fresh")
		f.doCall(newProxiedCall("192.0.2.1", "198.51.100.2")).assertRejected(verdict.CauseLimit)
		f.doCall(call{addr: "198.51.100.1"}).assertSuccess("fresh")
	}},
	{"behind trusted proxies the client is the rightmost untrusted hop", servers, func(f *fixture) {
		f.extraSections = `edge: {trusted_proxies: 10.0.0.0/8, limits: {quota: 1/m, by: ip}}`
		f.start(``)
		f.doCall(newProxiedCall("10.0.0.1", "203.0.113.1, 198.51.100.1, 10.0.0.2")).assertSuccess("fresh")
		f.doCall(newProxiedCall("10.0.0.3", "203.0.113.2, 198.51.100.1")).assertRejected(verdict.CauseLimit)
		f.doCall(newProxiedCall("10.0.0.1", "198.51.100.1, 198.51.100.2")).assertSuccess("fresh")
	}},
	{"an IPv6 prefix is one client, and so are both forms of an IPv4 address", servers, func(f *fixture) {
		f.start(`limits: {quota: 1/m, by: ip}`)
		f.doCall(call{addr: "2001:db8:0:1::"}).assertSuccess("fresh")
		for i := range 10 {
			f.doCall(call{addr: fmt.Sprintf("2001:db8:0:1:%x::%x", i<<12, i)}).assertRejected(verdict.CauseLimit)
		}
		f.doCall(call{addr: "2001:db8:0:2::"}).assertSuccess("fresh")
		f.doCall(call{addr: "::ffff:192.0.2.1"}).assertSuccess("fresh")
		f.doCall(call{addr: "::ffff:192.0.2.2"}).assertSuccess("fresh")
		f.doCall(call{addr: "192.0.2.1"}).assertRejected(verdict.CauseLimit)
	}},
	{"deny takes precedence over allow and over limits", servers, func(f *fixture) {
		f.extraSections = `edge: {trusted_proxies: 10.0.0.0/8, deny: 198.51.100.0/24, allow: 198.51.100.7, limits: {quota: 1/m}}`
		f.start(``)
		f.doCall(call{addr: "198.51.100.7"}).assertRejected(verdict.CauseDenied)
		f.doCall(newProxiedCall("10.0.0.1", "198.51.100.8")).assertRejected(verdict.CauseDenied)
		f.doCall(call{}).assertSuccess("fresh")
	}},
	{"allow bypasses rate limits but not concurrency limits", servers, func(f *fixture) {
		f.extraSections = `edge: {allow: 198.51.100.0/24, limits: {quota: 1/m}}`
		f.start(`limits: {quota: 1/m}, concurrency: {max: 1}`)
		allowedClient := call{addr: "198.51.100.7"}
		assertEqual(f, "admitted", f.countAdmitted(5, allowedClient), 5)
		f.startCall(call{backend: hang}).assertAttempts(1)
		f.doCall(allowedClient).assertRejected(verdict.CauseOverload)
	}},
	{"a call that its policy rejects consumes no global quota", servers, func(f *fixture) {
		f.extraSections = `edge: {limits: {quota: 4/h}}`
		f.start(`limits: {quota: 2/h, by: ip}`)
		assertEqual(f, "admitted during the traffic spike", f.countAdmitted(100, call{}), 2)
		assertEqual(f, "another client", f.countAdmitted(2, call{addr: "192.0.2.2"}), 2)
		f.doCall(call{addr: "192.0.2.3"}).assertRejected(verdict.CauseLimit)
	}},
	{"global rules do not apply to outbound calls", outbound, func(f *fixture) {
		f.extraSections = `edge: {deny: ["0.0.0.0/0", "::/0"], limits: {quota: 1/h}}`
		f.start(``)
		assertEqual(f, "admitted", f.countAdmitted(3, call{}), 3)
	}},
	{"health checks always reach the handler, consume no quota and receive no fallback", servers, func(f *fixture) {
		f.extraSections = `edge: {exempt: GET /items/health, deny: 198.51.100.7, limits: {quota: 1/h}, concurrency: {max: 1}}`
		f.start(`last_good: {shared: true}, default: {body: '"default"'}`)
		probe := call{kind: healthCheck}
		assertEqual(f, "probes", f.countAdmitted(5, probe), 5)
		f.startCall(call{backend: hang}).assertAttempts(1)
		f.doCall(probe).assertSuccess("fresh")
		f.doCall(call{kind: healthCheck, addr: "198.51.100.7"}).assertSuccess("fresh")
		f.doCall(call{kind: healthCheck, backend: failure}).assertNotCached()
	}},
}
