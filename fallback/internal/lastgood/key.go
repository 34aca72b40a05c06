package lastgood

import (
	"crypto/sha256"
	"encoding/binary"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/seawall-go/seawall/internal/fleet"
)

// visibilityKind says who may be served an entry. It is the first byte of the entry's key.
type visibilityKind uint8

const (
	visibilityNone visibilityKind = iota
	visibilityShared
	visibilityPrivate
)

// The other type prefixes of key parts. Names in the remote store are digests of these
// bytes, so the values must not change.
const (
	tagHashed = 3 + iota
	tagExact
	tagNamed
	tagPath
	tagQuery
	tagVariantGroup
	tagOwner
	tagBy
	tagRoute
	tagWriter
)

// maxExact is the longest part of a key that is stored as it is, not as a digest.
const maxExact = 1024

// keyBuilder builds the keys of one request. A key is a base (visibility and target),
// followed by a variation if the response has a Vary list. Every part is delimited, so
// different requests never produce the same bytes.
type keyBuilder struct {
	headers    headerIndex
	classified bool // headers has read the current request
	key        []byte
	base       int // the length of the base
}

// classifyHeaders reads req.Header on first use. A request with an explicit
// identity, or a public response, seldom needs it.
func (k *keyBuilder) classifyHeaders(req *Request) *headerIndex {
	if !k.classified {
		k.classified = true
		k.headers.read(req.Header, classTransport)
	}
	return &k.headers
}

// buildBase builds the base of req's key for a visibility.
func (k *keyBuilder) buildBase(req *Request, visibility visibilityKind) {
	b := append(resetBuffer(k.key), byte(visibility))
	if visibility == visibilityShared {
		k.key = hashIfLong(appendTarget(b, req), 0)
	} else {
		b = appendInstance(b, req)
		k.key = hashIfLong(k.appendCaller(appendTarget(b, req), req), len(b))
	}
	k.base = len(k.key)
}

// appendInstance appends the part of a caller that has a meaning in this process
// alone: the outbound adapter and its connection. It is never hashed, so the
// entries of one instance have a common key prefix.
func appendInstance(b []byte, req *Request) []byte {
	if req.Direction != Outbound || req.isNamed() {
		return append(b, 0)
	}
	return binary.AppendUvarint(appendBlob(b, req.Peer), req.ConnectionID)
}

func appendTarget(b []byte, req *Request) []byte {
	b = appendText(append(b, req.Direction), req.Policy)
	b = appendText(b, req.Host)
	b = appendText(b, req.Path)
	b = appendText(b, req.Query)
	b = appendText(b, req.Variant)
	return appendBlob(b, req.Body)
}

func (k *keyBuilder) appendCaller(b []byte, req *Request) []byte {
	if req.isNamed() {
		return appendExplicitIdentity(b, req)
	}
	return k.appendCredentials(appendBlob(b, req.Peer), req, classTransport, nil)
}

func appendExplicitIdentity(b []byte, req *Request) []byte {
	return appendBlob(append(appendText(append(b, tagNamed), req.Caller), tagBy), req.by.encoded)
}

// appendCredentials appends req's certificate and its fields of class least or
// above, except those in skip, which may be nil.
func (k *keyBuilder) appendCredentials(b []byte, req *Request, least class, skip *nameSet) []byte {
	b = appendBlob(b, req.Certificate)
	for _, p := range k.classifyHeaders(req).sortSpans() {
		if f := p.getField(req.Header); p.class >= least && (skip == nil || !skip.containsFold(f.Name)) {
			b = appendText(appendText(append(b, 1), f.Name), f.Value)
		}
	}
	return append(b, 0)
}

// addVariation ends the key with req's values of the named headers, whatever their class.
func (k *keyBuilder) addVariation(req *Request, names []string) {
	b := k.key[:k.base]
	for _, name := range names {
		b = binary.AppendUvarint(append(b, tagExact), uint64(len(name)))
		b = appendLower(b, name)
		// Without a credential or a name, a tracking cookie may be all that separates two users.
		omitsTracking := visibilityKind(b[0]) == visibilityPrivate && strings.EqualFold(name, "cookie") && (req.isNamed() || req.hasTokens(k, classCredential))
		for i := range req.Header {
			switch f := &req.Header[i]; {
			case len(f.Name) != len(name) || !strings.EqualFold(f.Name, name):
			case omitsTracking:
				b = appendCookiesExceptTracking(b, f.Value)
			default:
				b = appendText(append(b, 1), f.Value)
			}
		}
		b = append(b, 0)
	}
	k.key = hashIfLong(b, k.base)
}

func appendCookiesExceptTracking(b []byte, line string) []byte {
	for _, member := range cookieList.splitMembers(line) {
		if name, _, _ := strings.Cut(member, "="); cookieList.classifyMember(member) != classIgnored || consentCookies.contains(name) {
			b = appendText(append(b, 1), member)
		}
	}
	return b
}

func appendText[T string | []byte](b []byte, s T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// appendBlob appends p, or its digest if it is long, without copying it first.
func appendBlob(b, p []byte) []byte {
	if len(p) > maxExact/2 {
		return appendDigest(b, p)
	}
	return appendText(append(b, tagExact), p)
}

func appendDigest(b, p []byte) []byte {
	sum := sha256.Sum256(p)
	return append(append(b, tagHashed), sum[:]...)
}

// hashIfLong replaces b[from:] by its digest if it is long.
func hashIfLong(b []byte, from int) []byte {
	if len(b)-from <= maxExact {
		return b
	}
	return appendDigest(b[:from], b[from:])
}

// scope is the extent of an invalidation. Every entry is in one group of each scope.
type scope uint8

const (
	// byPath is every entry of a path.
	byPath scope = iota
	// byQuery is every entry of a path with one query.
	byQuery
	// byVariantGroup is the variants that have one base.
	byVariantGroup
	// byOwner is one caller's entries of a target, which the remote store never has.
	byOwner
	localScopes
	scopes = byOwner // the number of scopes in the remote store
)

// tag is the in-process abbreviation of a group's name. Groups whose tags collide are
// invalidated together. No entry is served by its tag.
type tag uint64

func getTag(n fleet.Name) tag { return tag(binary.BigEndian.Uint64(n[:])) }

// getGroupNames names the groups of the entries whose base k holds.
func (k *keyBuilder) getGroupNames(req *Request) [scopes]fleet.Name {
	return [scopes]fleet.Name{
		byPath:         getURLName(tagPath, req.Direction, req.Host, req.Path, ""),
		byQuery:        getURLName(tagQuery, req.Direction, req.Host, req.Path, req.Query),
		byVariantGroup: k.getVariantGroup(),
	}
}

func (k *keyBuilder) getVariantGroup() fleet.Name {
	var buf [1 + maxExact]byte
	return sha256.Sum256(append(append(buf[:0], tagVariantGroup), k.key[:k.base]...))
}

// getURLName ignores the host's case, a default port, and the path's escapes, dots
// and duplicate slashes, so that a write invalidates every variant of the URL.
func getURLName(kind, direction uint8, host, urlPath, query string) fleet.Name {
	host = strings.TrimSuffix(strings.TrimSuffix(host, ":80"), ":443")
	if plain, err := url.PathUnescape(urlPath); err == nil {
		urlPath = plain
	}
	var buf [256]byte
	b := binary.AppendUvarint(append(buf[:0], kind, direction), uint64(len(host)))
	return sha256.Sum256(appendText(appendText(appendLower(b, host), path.Clean(urlPath)), query))
}

// getRemoteNames returns the remote store's names for the base, and for the whole key.
func (k *keyBuilder) getRemoteNames() (head, variant fleet.Name) {
	return sha256.Sum256(k.key[:k.base]), sha256.Sum256(k.key)
}

// getOwnerName names the group of the entries that req's caller has for req's target. It is
// coarser than the key: a rejected credential must not get the old body from another
// address or with another Accept header. It is the same on every replica.
func (k *keyBuilder) getOwnerName(req *Request) fleet.Name {
	var buf [maxExact]byte
	b := appendTarget(append(buf[:0], tagOwner), req)
	switch {
	case req.isNamed():
		b = appendExplicitIdentity(b, req)
	case req.hasTokens(k, classCredential):
		b = k.appendCredentials(appendAddress(b, nil), req, classIdentifying, nil)
	default:
		b = k.appendCredentials(appendAddress(b, req), req, classTransport, occasionalHeaders)
	}
	return sha256.Sum256(b)
}

// getLocalOwner narrows owner to req's outbound adapter and connection.
func getLocalOwner(owner tag, req *Request) tag {
	var buf [64]byte
	if instance := appendInstance(buf[:0], req); len(instance) > 1 {
		return owner ^ tag(xxhash.Sum64(instance))
	}
	return owner
}

// appendAddress appends the client address of req, or none if req is nil or not inbound.
func appendAddress(b []byte, req *Request) []byte {
	if req == nil || req.Direction != Inbound {
		return appendBlob(b, nil)
	}
	return appendBlob(b, req.Peer)
}

// maxVary bounds the work of matching a request against a Vary list.
const maxVary = 32

// encodingHeader is the one name that some entries of a variant group may vary by and
// others not. Many compressors declare it only when they do compress, and
// their two kinds of client would otherwise keep removing each other's entries.
const encodingHeader = "accept-encoding"

func isEncoding(name string) bool {
	return len(name) == len(encodingHeader) && strings.EqualFold(name, encodingHeader)
}

// canonicalizeVary puts vary in dst, in order, with no repeats, and with
// encodingHeader last.
func canonicalizeVary(dst, vary []string) []string {
	dst = slices.DeleteFunc(append(dst[:0], vary...), isEncoding)
	encoded := len(dst) < len(vary)
	slices.Sort(dst)
	dst = slices.Compact(dst)
	if encoded {
		dst = append(dst, encodingHeader)
	}
	return dst
}

func withoutEncoding(vary []string) []string {
	if n := len(vary); n > 0 && vary[n-1] == encodingHeader {
		return vary[:n-1]
	}
	return vary
}

// isSameVary reports whether entries with these canonical lists can be one variant group.
func isSameVary(a, b []string) bool {
	return slices.EqualFunc(withoutEncoding(a), withoutEncoding(b), strings.EqualFold)
}

// variesBy reports whether vary names a header of class least or above.
func variesBy(vary []string, least class) bool {
	return slices.ContainsFunc(vary, func(name string) bool { return describeHeader(name).class >= least })
}

// adoptVary removes the variants that have another Vary list. The latest response
// determines the list, so it reports false if a later response has another one.
func (x *index) adoptVary(variantGroup tag, vary []string, requestTime logicalTime) bool {
	if e := x.groups[byVariantGroup][variantGroup]; e == nil || isSameVary(e.vary, vary) {
		return true
	}
	requestTime.sequence++ // With equal request times, the response that ends last takes precedence.
	x.removeGroup(byVariantGroup, variantGroup, requestTime)
	return x.groups[byVariantGroup][variantGroup] == nil
}

// findMatches returns the entries in a variant group that match req. Either may be nil. k
// holds the variant group's base.
func (x *index) findMatches(k *keyBuilder, req *Request, variantGroup tag) (matches [2]*entry) {
	e := x.groups[byVariantGroup][variantGroup]
	if e == nil {
		return matches
	}
	names := withoutEncoding(e.vary)
	return [2]*entry{x.findVariant(k, req, names...), x.findVariant(k, req, append(slices.Clip(names), encodingHeader)...)}
}

// findVariant returns req's entry that varies by names, or nil.
func (x *index) findVariant(k *keyBuilder, req *Request, names ...string) *entry {
	k.addVariation(req, names)
	return x.get(k.key)
}
