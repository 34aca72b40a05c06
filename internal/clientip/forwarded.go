package clientip

import (
	"net/netip"
	"slices"
	"strings"
)

// ResolveForwarded returns the client behind peer, which must be a trusted proxy. values are the
// lines of the named header: RFC 7239 elements if it is "Forwarded", and otherwise a list of
// one or more addresses.
//
// Each proxy appends the address of its own peer, so hops are read from right to left, and the
// first untrusted one is the client. If all are trusted, the leftmost is the client. An
// invalid or empty hop ends the search, and the result is the proxy that reported it.
func ResolveForwarded(peer netip.Addr, header string, values []string, trusted *Set) netip.Addr {
	cutLastHop := cutLastAddress
	if strings.EqualFold(header, "Forwarded") {
		cutLastHop = cutLastElement
	} else if strings.EqualFold(header, "CloudFront-Viewer-Address") {
		cutLastHop = cutLastAddressWithPort
	}
	client := peer
	for _, line := range slices.Backward(values) {
		for more := true; more; {
			var hop netip.Addr
			if line, hop, more = cutLastHop(line); !hop.IsValid() {
				return client
			}
			if client = hop; !trusted.Contains(hop) {
				return client
			}
		}
	}
	return client
}

// cutLastAddress removes the last hop from a list of addresses.
func cutLastAddress(list string) (rest string, hop netip.Addr, more bool) {
	comma := strings.LastIndexByte(list, ',')
	return list[:max(comma, 0)], Parse(strings.TrimSpace(list[comma+1:])), comma >= 0
}

// cutLastAddressWithPort is cutLastAddress for a header that appends the port to an IPv6
// address without brackets, so that the last group of "2001:db8::1:443" is the port.
func cutLastAddressWithPort(list string) (rest string, hop netip.Addr, more bool) {
	if withoutPort, ok := strings.CutSuffix(strings.TrimRight(list, "0123456789 \t"), ":"); ok {
		list = withoutPort
	}
	return cutLastAddress(list)
}

// cutLastElement removes the last hop from a list of RFC 7239 elements. The hop is invalid
// unless the element has exactly one "for" parameter.
func cutLastElement(list string) (rest string, hop netip.Addr, more bool) {
	rest, element, more := cutLast(list, ',')
	found := false
	for element != "" {
		var pair string
		element, pair, _ = cutLast(element, ';')
		if name, node, _ := strings.Cut(pair, "="); strings.EqualFold(name, "for") {
			if found {
				return rest, netip.Addr{}, more
			}
			hop, found = parseNode(node), true
		}
	}
	return rest, hop, more
}

// cutLast cuts s at its last separator outside quotes. It scans from the right, so that an
// unclosed quote from the client cannot hide a proxy's element. If the last part has an
// unmatched quote, it returns empty strings.
func cutLast(s string, separator byte) (before, after string, found bool) {
	quoted := false
	for i := len(s) - 1; i >= 0; i-- {
		switch {
		case s[i] == separator && !quoted:
			return s[:i], strings.TrimSpace(s[i+1:]), true
		case s[i] == '"':
			quoted = !quoted || i > 0 && s[i-1] == '\\'
		}
	}
	if quoted {
		return "", "", false
	}
	return "", strings.TrimSpace(s), false
}

// parseNode reads the value of a "for" parameter.
func parseNode(node string) netip.Addr {
	if len(node) >= 2 && node[0] == '"' && node[len(node)-1] == '"' {
		node = node[1 : len(node)-1]
	}
	if host, obfuscatedPort, ok := strings.Cut(node, ":_"); ok && isIdentifier(obfuscatedPort) {
		node = host
	}
	return Parse(node)
}
