// Package clientip determines the IP address of the client that sent a request.
//
// Every address that it returns has no zone, and an IPv4 address is never in
// its IPv6-mapped form, so one client has one address.
package clientip

import (
	"encoding/binary"
	"math"
	"net/netip"
	"strings"

	"github.com/gaissmai/bart"
)

// Parse returns the address in "1.2.3.4:5", "[::1]:5", "[::1]" or a bare
// address, and the zero Addr if there is none.
func Parse(hostport string) netip.Addr {
	host := stripPort(hostport)
	// The peer of a Unix socket is "" or "@", and a failed parse allocates.
	if len(host) < len("::") {
		return netip.Addr{}
	}
	// Keeping a zone would allocate too.
	if zone := strings.IndexByte(host, '%'); zone >= 0 {
		if !isIdentifier(host[zone+1:]) {
			return netip.Addr{}
		}
		host = host[:zone]
	}
	addr, _ := netip.ParseAddr(host)
	return addr.Unmap()
}

// stripPort returns s without its port and brackets. Any other extra text remains and fails to
// parse, so that two concatenated addresses are not accepted as the first one.
func stripPort(s string) string {
	colon := len(s) - 1
	for colon >= 0 && '0' <= s[colon] && s[colon] <= '9' {
		colon--
	}
	if colon > 0 && colon < len(s)-1 && s[colon] == ':' {
		if host := s[:colon]; host[colon-1] == ']' || strings.IndexByte(host, ':') < 0 {
			s = host
		}
	}
	if len(s) > 2 && s[0] == '[' && s[len(s)-1] == ']' {
		return s[1 : len(s)-1]
	}
	return s
}

// isIdentifier reports whether s could be an interface name or an obfuscated port.
func isIdentifier(s string) bool {
	return s != "" && !strings.ContainsAny(s, ":,;[]\"\t ")
}

// Client identifies one client by the two halves of an IPv6 address. Unlike a [16]byte, they
// are passed in registers.
type Client struct{ hi, lo uint64 }

// NewClient returns a's client: a whole IPv4 address, or the first ipv6Bits of an
// IPv6 one, since its owner can choose the rest freely.
func NewClient(a netip.Addr, ipv6Bits int) Client {
	if a.Is4() || a.Is4In6() {
		v4 := a.As4()
		return Client{lo: 0xffff<<32 | uint64(binary.BigEndian.Uint32(v4[:]))}
	}
	v6 := a.As16()
	return Client{maskPrefix(v6[:8], ipv6Bits), maskPrefix(v6[8:], ipv6Bits-64)}
}

// maskPrefix decodes eight bytes, and clears all but the first n bits.
func maskPrefix(half []byte, n int) uint64 {
	return binary.BigEndian.Uint64(half) &^ (uint64(math.MaxUint64) >> max(n, 0))
}

// Append appends the client's sixteen bytes.
func (c Client) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, c.hi), c.lo)
}

// ID returns a non-zero hash of the client.
func (c Client) ID() uint64 {
	const multiplier = 0x9e3779b97f4a7c15 // odd, so no bit of the prefix is lost
	return max(c.hi*multiplier^c.lo, 1)
}

// mappedBits is the length of the prefix that maps IPv4 into IPv6.
const mappedBits = 96

// Set is an immutable set of networks, safe for concurrent use. A nil *Set is empty.
type Set struct{ table bart.Lite }

// NewSet returns the set of the given networks, and nil if there are none.
func NewSet(prefixes []netip.Prefix) *Set {
	if len(prefixes) == 0 {
		return nil
	}
	s := &Set{}
	for _, p := range prefixes {
		if p.Addr().Is4In6() && p.Bits() >= mappedBits {
			p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
		}
		s.table.Insert(p)
	}
	return s
}

// Contains reports whether a is in any of the networks.
func (s *Set) Contains(a netip.Addr) bool {
	return s != nil && s.table.Contains(a.Unmap().WithZone(""))
}
