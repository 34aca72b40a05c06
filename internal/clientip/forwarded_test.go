package clientip_test

import (
	"strings"
	"testing"

	"github.com/seawall-go/seawall/internal/clientip"
)

const peer = "10.0.0.1"

var proxies = newSet("10.0.0.0/8", "fd00::/8")

func TestForwardedReturnsRightmostUntrustedHop(t *testing.T) {
	const list, rfc, viewer = "X-Forwarded-For", "Forwarded", "Cloudfront-Viewer-Address"
	for _, c := range []struct{ name, header, lines, expected string }{
		{"forged prefix", list, "6.6.6.6, 1.2.3.4, 10.0.0.2", "1.2.3.4"},
		{"several lines", list, "6.6.6.6\n1.2.3.4,10.0.0.3\n10.0.0.2", "1.2.3.4"},
		{"ports and brackets", list, "[2001:db8::1]:80,\t[fd00::1] , 10.0.0.2:80", "2001:db8::1"},
		{"mapped proxy", list, "1.2.3.4, ::ffff:10.0.0.2", "1.2.3.4"},
		{"all trusted", list, "10.0.0.3, 10.0.0.2", "10.0.0.3"},
		{"unreadable hop", list, "6.6.6.6, unknown, 10.0.0.2", "10.0.0.2"},
		{"empty hop", list, "6.6.6.6, ", peer},
		{"empty line", list, "6.6.6.6\n", peer},
		{"huge", list, "1.2.3.4" + strings.Repeat(",10.0.0.2", 50_000), "1.2.3.4"},
		{"single value", "X-Real-Ip", "1.2.3.4", "1.2.3.4"},
		{"single value sent twice", "X-Real-Ip", "6.6.6.6\n1.2.3.4", "1.2.3.4"},
		{"elements", rfc, "for=6.6.6.6, proto=https;For=1.2.3.4;by=10.0.0.9\nfor=10.0.0.2", "1.2.3.4"},
		{"quoted node", "forwarded", `for="[2001:db8::1]:80"`, "2001:db8::1"},
		{"obfuscated port", rfc, `for="1.2.3.4:_abc"`, "1.2.3.4"},
		{"obfuscated node", rfc, "for=6.6.6.6, for=_hidden, for=10.0.0.2", "10.0.0.2"},
		{"element with no node", rfc, "for=6.6.6.6, proto=https", peer},
		{"element with two nodes", rfc, "for=1.2.3.4;host=a;for=6.6.6.6", peer},
		{"node inside a quoted host", rfc, `for=1.2.3.4;host="a\",for=6.6.6.6;b=\"\\"`, "1.2.3.4"},
		{"quote left open by the client", rfc, `for="6.6.6.6, for=1.2.3.4`, "1.2.3.4"},
		{"unmatched quote in the last element", rfc, `for=6.6.6.6;a=b, for=1.2.3.4;host="a`, peer},
		{"viewer IPv4", viewer, "1.2.3.4:50003", "1.2.3.4"},
		{"viewer IPv6", viewer, "2001:db8:b:1:11:22:33:44:50003", "2001:db8:b:1:11:22:33:44"},
		{"viewer compressed", viewer, "2001:db8::44:50003", "2001:db8::44"},
		{"viewer port that is a valid group", "CloudFront-Viewer-Address", "2001:db8::1:2:3:4:5:443", "2001:db8:0:1:2:3:4:5"},
		{"viewer short port", viewer, "2001:db8::1:2:3:4:443", "2001:db8::1:2:3:4"},
		{"viewer trailing zeros", viewer, "2001:db8:::443", "2001:db8::"},
		{"viewer brackets", viewer, "[2001:db8::1]:443", "2001:db8::1"},
		{"viewer without port", viewer, "1.2.3.4", "1.2.3.4"},
		{"viewer sent twice", viewer, "6.6.6.6:1, 2001:db8::1:443", "2001:db8::1"},
		{"viewer invalid port", viewer, "2001:db8:b:1:11:22:33:44:http", peer},
		{"last group in another header", list, "2001:db8::1:443", "2001:db8::1:443"},
		{"bare address", rfc, "1.2.3.4", peer},
	} {
		if got := clientip.ResolveForwarded(mustParseAddr(peer), c.header, strings.Split(c.lines, "\n"), proxies); got != mustParseAddr(c.expected) {
			t.Errorf("%s: got %v, expected %s", c.name, got, c.expected)
		}
	}
	if got := clientip.ResolveForwarded(mustParseAddr(peer), list, nil, proxies); got != mustParseAddr(peer) {
		t.Errorf("no header: got %v", got)
	}
}

func FuzzForwardedIgnoresClientSuppliedHops(f *testing.F) {
	f.Add("6.6.6.6")
	f.Add(`for="6.6.6.6\`)
	f.Add(`for=10.0.0.9;host="`)
	f.Fuzz(func(t *testing.T, forged string) {
		for header, added := range map[string]string{
			"X-Forwarded-For": "1.2.3.4, 10.0.0.2",
			"Forwarded":       `for="1.2.3.4:5";proto=https, for=10.0.0.2`,
		} {
			for _, lines := range [][]string{{forged, added}, {forged + ", " + added}} {
				if got := clientip.ResolveForwarded(mustParseAddr(peer), header, lines, proxies); got != mustParseAddr("1.2.3.4") {
					t.Fatalf("%s %q gives %v", header, lines, got)
				}
			}
			if got := clientip.ResolveForwarded(mustParseAddr(peer), header, []string{forged}, proxies); !got.IsValid() {
				t.Fatalf("%s %q gives no address", header, forged)
			}
		}
	})
}
