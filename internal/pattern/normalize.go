package pattern

import (
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"
)

// parseHost checks a pattern's host and port and makes them canonical.
func parseHost(s string) (host, port string, err error) {
	if s == "" {
		return "", "", nil
	}
	name, port := splitHost(s)
	if !isValidHost(name) {
		return "", "", fmt.Errorf("%q is not a host; write a name with no wildcard, an IPv4 address or [an IPv6 address], or begin the path with /", s)
	}
	if name != s {
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return "", "", fmt.Errorf("%q has no valid port; write a number from 1 to 65535, or no port to match any", s)
		}
	}
	return string(appendHost(nil, name)), port, nil
}

func isValidHost(name string) bool {
	if _, ok := parseIPv6Literal(name); ok {
		return true
	}
	return strings.Trim(name, ".") != "" && containsOnly(name, "-._~")
}

// splitHost separates a port, if there is one, and drops its leading zeros.
func splitHost(s string) (name, port string) {
	colon := strings.LastIndexByte(s, ':')
	if colon < 0 || s[len(s)-1] == ']' {
		return s, ""
	}
	port = s[colon+1:]
	for port != "" && port[0] == '0' {
		port = port[1:]
	}
	return s[:colon], port
}

// appendHost appends the canonical form of the host name.
func appendHost(dst []byte, name string) []byte {
	if addr, ok := parseIPv6Literal(name); ok {
		return addr.Unmap().WithZone("").AppendTo(dst)
	}
	start := len(dst)
	dst = append(dst, strings.TrimSuffix(name, ".")...)
	for i := start; i < len(dst); i++ {
		if c := dst[i]; 'A' <= c && c <= 'Z' {
			dst[i] = c + 'a' - 'A'
		}
	}
	return dst
}

func parseIPv6Literal(name string) (netip.Addr, bool) {
	if len(name) < 2 || name[0] != '[' || name[len(name)-1] != ']' {
		return netip.Addr{}, false
	}
	addr, err := netip.ParseAddr(name[1 : len(name)-1])
	return addr, err == nil && addr.Is6()
}

// nextSegment splits a path that begins with a slash into its first segment
// and the rest, which is empty or begins with a slash.
func nextSegment(p string) (segment, rest string) {
	if i := strings.IndexByte(p[1:], '/'); i >= 0 {
		return p[1 : i+1], p[i+1:]
	}
	return p[1:], ""
}

// isPlainPath reports whether p is known to be clean and has no escapes, so that routers can
// differ only in how they treat its trailing slash.
func isPlainPath(p string) bool {
	if p == "" || p[0] != '/' {
		return false
	}
	for i := 1; i < len(p); i++ {
		if c := p[i]; c <= '/' && (c == '%' || c >= '.' && p[i-1] == '/') {
			return false
		}
	}
	return true
}

// cleanPath resolves empty, "." and ".." segments and keeps a trailing slash.
func cleanPath(p string) string {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	cleaned := path.Clean(p)
	switch {
	case cleaned == "/" || !strings.HasSuffix(p, "/"):
		return cleaned
	case cleaned == p[:len(p)-1]:
		return p
	}
	return cleaned + "/"
}

// unescapeStructure decodes the dots and slashes in p and nothing else, so the
// result is still an escaped path.
func unescapeStructure(p string) string {
	if !strings.Contains(p, "%2") {
		return p
	}
	for _, escape := range [...][2]string{{"%2e", "."}, {"%2E", "."}, {"%2f", "/"}, {"%2F", "/"}} {
		p = strings.ReplaceAll(p, escape[0], escape[1])
	}
	return p
}

// isUnambiguousPath reports whether all routers interpret p in the same way: it is clean and
// has only the required escapes. A backslash or double escaping makes it ambiguous, since a
// server behind a proxy may treat either as a slash.
func isUnambiguousPath(p string) bool {
	if isPlainPath(p) {
		return strings.IndexByte(p, '\\') < 0
	}
	u := url.URL{Path: unescape(p)}
	return cleanPath(p) == p && u.EscapedPath() == p && !strings.ContainsAny(u.Path, `\%`)
}
