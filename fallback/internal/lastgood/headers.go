package lastgood

import (
	"cmp"
	"hash/crc32"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/adapter"
)

// class says how far a request header or cookie identifies the caller.
type class uint8

const (
	// classIgnored never carries identity, and is left out of keys.
	classIgnored class = iota
	// classTransport is set by HTTP and gRPC libraries on their own. It is in a
	// caller's key, but an inner transport that adds it changes no identity.
	classTransport
	// classGeneric comes from every browser or proxy. It is in a caller's key.
	classGeneric
	// classIdentifying is an unknown header, a preference cookie or a baggage member. It
	// separates private entries, but does not identify a caller.
	classIdentifying
	// classSensitive may be a credential, or the same for a group of callers. It
	// prevents sharing, but does not identify a caller.
	classSensitive
	// classCredential prevents sharing and identifies a caller.
	classCredential
)

// nameSet matches whole names and name prefixes.
type nameSet struct {
	exact    map[string]bool
	prefixes [32][]string // by the low bits of their first byte
}

func newNameSet(lists ...string) *nameSet {
	set := &nameSet{exact: map[string]bool{}}
	for name := range strings.FieldsSeq(strings.Join(lists, " ")) {
		if prefix, ok := strings.CutSuffix(name, "*"); ok {
			set.prefixes[prefix[0]%32] = append(set.prefixes[prefix[0]%32], prefix)
		} else {
			set.exact[name] = true
		}
	}
	return set
}

func (s *nameSet) contains(name string) bool {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return name != "" && slices.ContainsFunc(s.prefixes[name[0]%32], hasPrefix) || s.exact[name]
}

// containsFold is contains for a lower-case set and a name in any case.
func (s *nameSet) containsFold(name string) bool {
	var buf [maxNameLength]byte
	return len(name) <= maxNameLength && s.contains(string(appendLower(buf[:0], name)))
}

// classifyHeader returns the class of a lower-case header name.
func classifyHeader(name string) class {
	switch {
	case ignoredHeaders.contains(name):
		return classIgnored
	case transportHeaders.contains(name):
		return classTransport
	case genericHeaders.contains(name):
		return classGeneric
	}
	words := strings.FieldsFunc(name, func(r rune) bool { return r == '-' || r == '_' || r == '.' })
	isSensitive := slices.ContainsFunc(words, sensitiveWords.contains) ||
		slices.ContainsFunc(sensitiveSubstrings, func(part string) bool { return strings.Contains(name, part) })
	switch {
	case isSensitive && isCredentialName(words):
		return classCredential
	case isSensitive:
		return classSensitive
	case genericHeaderFamilies.contains(name):
		return classGeneric
	}
	return classIdentifying
}

func isCredentialName(words []string) bool {
	for _, word := range slices.Backward(words) {
		if !qualifierWords.contains(word) {
			return slices.ContainsFunc(credentialSuffixes, func(suffix string) bool { return strings.HasSuffix(word, suffix) }) &&
				!slices.ContainsFunc(words, nonCredentialWords.contains)
		}
	}
	return false
}

// listKind identifies the headers whose members are classified one by one.
type listKind uint8

const (
	notList listKind = iota
	cookieList
	baggageList
	forwardedList
	// viewerAddress is one address, which always ends in a port and has no brackets.
	viewerAddress
)

func getListKind(lowerName string) listKind {
	switch lowerName {
	case "cookie":
		return cookieList
	case "baggage":
		return baggageList
	case "forwarded", "x-forwarded-for", "x-original-forwarded-for", "x-vercel-forwarded-for":
		return forwardedList
	case "cloudfront-viewer-address":
		return viewerAddress
	}
	return notList
}

// splitMembers yields the offset and text of each name=value member of one header line.
func (kind listKind) splitMembers(line string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for rest := line; rest != ""; {
			rest = strings.TrimLeft(rest, " \t")
			start := len(line) - len(rest)
			var member string
			member, rest = kind.cutMember(rest)
			if member = strings.TrimRight(member, " \t"); member != "" && !yield(start, member) {
				return
			}
		}
	}
}

func (kind listKind) classifyMember(member string) class {
	name, value, hasValue := strings.Cut(member, "=")
	switch {
	case kind == baggageList && tracingBaggage.contains(name):
		return classIgnored
	case kind == baggageList:
		return classIdentifying
	case !hasValue, containsJoinedCookie(value):
		return classCredential
	case trackingCookies.contains(name), consentCookies.contains(name):
		return classIgnored
	case isEmptyCookieValue(value), preferenceCookies.containsFold(name):
		return classIdentifying
	case len(value) < minSecretLength && !isCredentialCookieName(name):
		return classSensitive // such as banner=closed, which many callers have
	}
	return classCredential
}

// minSecretLength is the length of the shortest cookie value that identifies a caller whatever its name.
const minSecretLength = 16

func isCredentialCookieName(name string) bool {
	return slices.ContainsFunc(credentialSuffixes, func(suffix string) bool {
		return suffix != "cookie" && len(name) >= len(suffix) && strings.EqualFold(name[len(name)-len(suffix):], suffix)
	})
}

// containsJoinedCookie reports whether a lenient parser could find another
// cookie in value, as after a proxy has joined two Cookie lines with a comma.
func containsJoinedCookie(value string) bool {
	before, _, hasEquals := strings.CutLast(value, "=")
	return hasEquals && strings.ContainsAny(before, ", \t")
}

func isEmptyCookieValue(value string) bool { return value == "" || value == `""` }

func (kind listKind) cutMember(list string) (member, rest string) {
	var i int
	switch kind {
	case cookieList:
		i = strings.IndexByte(list, ';')
	case baggageList:
		i = strings.IndexByte(list, ',')
	default:
		i = strings.IndexAny(list, ",;")
	}
	if i < 0 {
		return list, ""
	}
	return list[:i], list[i+1:]
}

// classifyForwarded classifies one member of a forwardedList. The addresses up to
// the first public one describe the client, since a private address is unique only
// within its network. Later ones are proxies, and change with each request.
// hasClient is true once that address was read; the result is its new value.
func classifyForwarded(member string, hasClient bool) (class, bool) {
	name, address, isParameter := strings.Cut(member, "=")
	switch {
	case !isParameter:
		address = member
	case strings.EqualFold(name, "by"):
		return classIgnored, hasClient
	case !strings.EqualFold(name, "for"):
		return classGeneric, hasClient
	}
	if hasClient {
		return classIgnored, true
	}
	address = strings.Trim(address, `"`)
	if bracketed, isIPv6 := strings.CutPrefix(address, "["); isIPv6 {
		address, _, _ = strings.Cut(bracketed, "]")
	} else if strings.Count(address, ":") == 1 {
		address, _, _ = strings.Cut(address, ":")
	}
	ip, err := netip.ParseAddr(address)
	return classGeneric, err == nil && ip.IsGlobalUnicast() && !ip.IsPrivate()
}

// trimPort removes the source port from one member of a forwardedList or viewerAddress.
// Each of a client's connections has a different port.
func (kind listKind) trimPort(member string) string {
	before, port, hasColon := strings.CutLast(member, ":")
	isPort := kind == viewerAddress || strings.HasSuffix(before, "]") || !strings.Contains(before, ":")
	isAddress := !strings.Contains(before, "=") || len(before) > len("for=") && strings.EqualFold(before[:len("for=")], "for=")
	if hasColon && isPort && isAddress && strings.Trim(port, `0123456789"`) == "" {
		return before
	}
	return member
}

// maxNameLength is the length of the longest header name whose description is cached.
const maxNameLength = 64

// headerInfo describes a header name.
type headerInfo struct {
	rank  uint32 // orders names more cheaply than their text would
	class class
	list  listKind
}

func describeHeader(name string) headerInfo {
	lower := appendLower(make([]byte, 0, len(name)), name)
	return headerInfo{crc32.ChecksumIEEE(lower), classifyHeader(string(lower)), getListKind(string(lower))}
}

func appendLower(dst []byte, s string) []byte {
	for i := range len(s) {
		c := s[i]
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		dst = append(dst, c)
	}
	return dst
}

// fieldSpan is one field, or one member of a Cookie or Baggage field. It holds
// offsets, so that a pooled index retains no request data.
type fieldSpan struct {
	// order is the name's rank, then the position in the request, so sorting keeps
	// the values of a name in order. Two names of one rank may come in either
	// order, which can cost a miss but never joins two callers.
	order             uint64
	index, start, end uint32
	class             class
}

func (p fieldSpan) getField(fields adapter.Fields) adapter.Field {
	f := &fields[p.index]
	return adapter.Field{Name: f.Name, Value: f.Value[p.start:p.end]}
}

// headerIndex classifies a request's headers. The zero value is ready for use.
type headerIndex struct {
	names    map[string]headerInfo // see getDescription
	spans    []fieldSpan
	maxClass class // among the fields that have a value
}

// maxCachedNames bounds the descriptions that one index caches.
const maxCachedNames = 128

// getDescription caches its results, since most requests have the same header names.
func (r *headerIndex) getDescription(name string) headerInfo {
	h, isCached := r.names[name]
	if isCached {
		return h
	}
	if h = describeHeader(name); len(name) <= maxNameLength {
		if r.names == nil || len(r.names) >= maxCachedNames {
			r.names = map[string]headerInfo{}
		}
		r.names[strings.Clone(name)] = h
	}
	return h
}

// maxRetainedSpans is the largest capacity of spans that is reused.
const maxRetainedSpans = 1024

// read indexes the fields and list members of class least or above.
func (r *headerIndex) read(fields adapter.Fields, least class) {
	if cap(r.spans) > maxRetainedSpans {
		r.spans = nil
	}
	r.spans, r.maxClass = r.spans[:0], classIgnored
	completeLists := make([]uint32, 0, 4) // ranks of the forwardedLists whose client address was read
	for i := range fields {
		h, value := r.getDescription(fields[i].Name), fields[i].Value
		add := func(c class, start, end int) {
			if c < least {
				return
			}
			r.spans = append(r.spans, fieldSpan{uint64(h.rank)<<32 | uint64(len(r.spans)), uint32(i), uint32(start), uint32(end), c})
			if end > start {
				r.maxClass = max(r.maxClass, c)
			}
		}
		if h.list == notList {
			add(h.class, 0, len(value))
			continue
		}
		for start, member := range h.list.splitMembers(value) {
			if h.list == viewerAddress {
				add(h.class, start, start+len(h.list.trimPort(member)))
				continue
			}
			if h.list != forwardedList {
				add(h.list.classifyMember(member), start, start+len(member))
				continue
			}
			hadClient := slices.Contains(completeLists, h.rank)
			memberClass, hasClient := classifyForwarded(member, hadClient)
			if hasClient && !hadClient {
				completeLists = append(completeLists, h.rank)
			}
			add(memberClass, start, start+len(h.list.trimPort(member)))
		}
	}
}

// sortSpans returns the fields that were read, in an order that does not depend on
// the order in which their names came.
func (r *headerIndex) sortSpans() []fieldSpan {
	slices.SortFunc(r.spans, func(a, b fieldSpan) int { return cmp.Compare(a.order, b.order) })
	return r.spans
}
