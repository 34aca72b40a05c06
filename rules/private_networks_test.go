package rules_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/rules"
)

func TestPrivateTrustsOnlyNonPublicAddresses(t *testing.T) {
	trusted := mustParse(t, "edge: {trusted_proxies: private}").Edge.TrustedProxies
	for expected, addresses := range map[bool]string{
		true:  "127.0.0.2 ::1 10.255.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.1.1 100.64.0.1 100.127.255.255 fc00::1 fd12::1 fe80::1",
		false: "11.0.0.1 172.15.255.255 172.32.0.0 192.169.0.1 100.63.255.255 100.128.0.0 203.0.113.7 2001:db8::1 ::2",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(netip.MustParseAddr(address)) }) != expected {
				t.Errorf("%s: expected trusted to be %t", address, expected)
			}
		}
	}
}

func TestPrivateHasDigestOfItsPrefixes(t *testing.T) {
	expected := rules.Set{Edge: rules.Edge{TrustedProxies: append(rules.PrivateNetworks(), netip.MustParsePrefix("203.0.113.0/24"))}}.Digest()
	for _, list := range []string{"[private, 203.0.113.0/24]", "[203.0.113.0/24, Private, 10.0.0.0/8]", "[&p private, *p, 203.0.113.0/24]"} {
		set := mustParse(t, "edge: {trusted_proxies: "+list+"}")
		assertEqual(t, set.Digest(), expected)
		assertEqual(t, mustParse(t, string(mustResolve(t, set).YAML())).Digest(), expected)
	}
}

func TestInvalidUseOfPrivateReportsFix(t *testing.T) {
	assertProblems(t, strings.Clone, map[string]string{
		"edge: {trusted_proxies: [private, privat]}": `edge.trusted_proxies[1]: "privat" is not an address`,
		"edge: {allow: private}":                     "only trusted_proxies also accepts private",
	})
}

func TestClientIPHeaderIsValidWithoutTrustedProxies(t *testing.T) {
	assertEqual(t, mustParse(t, "edge: {client_ip_header: X-Real-IP}").Edge.ClientIPHeader, "X-Real-IP")
}
