package clientip_test

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/seawall-go/seawall/internal/clientip"
)

var mustParseAddr = netip.MustParseAddr

func newSet(prefixes ...string) *clientip.Set {
	var parsed []netip.Prefix
	for _, p := range prefixes {
		parsed = append(parsed, netip.MustParsePrefix(p))
	}
	return clientip.NewSet(parsed)
}

func TestParseCanonicalizesAddressForms(t *testing.T) {
	for expected, spellings := range map[netip.Addr][]string{
		mustParseAddr("1.2.3.4"): {"1.2.3.4", "1.2.3.4:5", "::ffff:1.2.3.4", "[::ffff:1.2.3.4]:5"},
		mustParseAddr("::1"):     {"::1", "[::1]", "[::1]:5", "[0:0::1]:65535"},
		mustParseAddr("fe80::1"): {"fe80::1%eth0", "[fe80::1%eth0]:5", "[FE80::1%2]"},
		mustParseAddr("1::2:80"): {"1::2:80"},
		{}: {
			"", "@", ":", ":80", "[]", "[]:80", "[::1", "::1]", "[::1]x", "bufconn", "shop:80", "1.2.3", "01.2.3.4",
			"1.2.3.4:", "1.2.3.4:x", "1.2.3.4:5 6.7.8.9", "::1%", "::1%a 6.7.8.9",
		},
	} {
		for _, s := range spellings {
			if got := clientip.Parse(s); got != expected {
				t.Errorf("Parse(%q) = %v, expected %v", s, got, expected)
			}
		}
	}
}

func FuzzParseAgreesWithNetip(f *testing.F) {
	f.Add("1.2.3.4:5")
	f.Add("[::ffff:1.2.3.4]:5")
	f.Add("1::2:80")
	f.Fuzz(func(t *testing.T, s string) {
		got := clientip.Parse(s)
		expected, err := netip.ParseAddr(s)
		if withPort, portErr := netip.ParseAddrPort(s); portErr == nil {
			expected, err = withPort.Addr(), nil
		}
		if got.Zone() != "" || got.Is4In6() || err == nil && expected.Zone() == "" && got != expected.Unmap() {
			t.Fatalf("Parse(%q) = %v; netip has %v", s, got, expected)
		}
	})
}

func TestGroupMasksIPv6Prefix(t *testing.T) {
	a := mustParseAddr("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")
	for bits := range 129 {
		if got, expected := [16]byte(clientip.NewClient(a, bits).Append(nil)), netip.PrefixFrom(a, bits).Masked().Addr().As16(); got != expected {
			t.Errorf("/%d: got %x, expected %x", bits, got, expected)
		}
	}
}

func TestGroupDistinguishesIPv4Addresses(t *testing.T) {
	one := clientip.NewClient(mustParseAddr("1.2.3.4"), 64)
	if one == clientip.NewClient(mustParseAddr("1.2.3.5"), 64) || one != clientip.NewClient(mustParseAddr("::ffff:1.2.3.4"), 64) {
		t.Errorf("1.2.3.4 is grouped as %x", one)
	}
}

func TestSetIgnoresMappingZonesAndHostBits(t *testing.T) {
	s := newSet("10.1.2.3/8", "::ffff:192.0.2.0/120", "fe80::/10")
	for a, expected := range map[netip.Addr]bool{
		mustParseAddr("10.0.0.0"): true, mustParseAddr("::ffff:10.9.9.9"): true, mustParseAddr("192.0.2.255"): true, mustParseAddr("fe80::1%eth0"): true,
		mustParseAddr("11.0.0.0"): false, mustParseAddr("192.0.3.0"): false, mustParseAddr("::a00:1"): false, {}: false,
	} {
		if got := s.Contains(a); got != expected {
			t.Errorf("Contains(%v) = %v", a, got)
		}
	}
	if empty := newSet(); empty != nil || empty.Contains(mustParseAddr("10.0.0.1")) {
		t.Error("NewSet without prefixes is not nil and empty")
	}
}

func randomAddr(r *rand.Rand) netip.Addr {
	var b [16]byte
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	if r.IntN(2) == 0 {
		return netip.AddrFrom4([4]byte(b[:4]))
	}
	return netip.AddrFrom16(b)
}

func randomPrefixes(r *rand.Rand, n, minBits int) []netip.Prefix {
	prefixes := make([]netip.Prefix, n)
	for i := range prefixes {
		prefixes[i] = netip.PrefixFrom(randomAddr(r), minBits+r.IntN(33-minBits))
	}
	return prefixes
}

func TestSetAgreesWithLinearSearch(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	prefixes := randomPrefixes(r, 300, 4)
	s := clientip.NewSet(prefixes)
	for range 2000 {
		a := randomAddr(r)
		if expected := slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(a) }); s.Contains(a) != expected {
			t.Fatalf("Contains(%v) is not %v", a, expected)
		}
	}
}

func TestClientLookupDoesNotAllocate(t *testing.T) {
	list, elements := []string{"1.2.3.4, 10.0.0.2"}, []string{`for="[2001:db8::1]:80";proto=https`}
	if n := testing.AllocsPerRun(20, func() {
		for _, s := range [...]string{"10.0.0.1:5", "[fe80::1%eth0]:5", "@", ""} {
			a := clientip.Parse(s)
			clientip.NewClient(clientip.ResolveForwarded(a, "X-Forwarded-For", list, proxies), 64)
			clientip.ResolveForwarded(a, "Forwarded", elements, proxies)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkParse(b *testing.B) {
	const peer = "203.0.113.57:49152"
	b.Run("clientip", func(b *testing.B) {
		for b.Loop() {
			clientip.Parse(peer)
		}
	})
	b.Run("netip", func(b *testing.B) {
		for b.Loop() {
			_, _ = netip.ParseAddrPort(peer)
		}
	})
}

func BenchmarkContainsAmong100000(b *testing.B) {
	r := rand.New(rand.NewPCG(1, 2))
	s := clientip.NewSet(randomPrefixes(r, 100_000, 16))
	probes := randomPrefixes(r, 1024, 32)
	for i := 0; b.Loop(); i++ {
		s.Contains(probes[i%1024].Addr())
	}
}
