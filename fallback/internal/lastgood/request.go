package lastgood

import (
	"net/textproto"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
)

// The values of [Request.Direction].
const (
	Inbound  = 1
	Outbound = 2
	Do       = 3
)

// maxRetained is the largest buffer that a reused value holds on to.
const maxRetained = 128 << 10

// Request is the target and the caller of one call. It is filled in before the call
// starts.
type Request struct {
	// Policy and Direction are part of every key.
	Policy    string
	Direction uint8
	// Route is the pattern that the call matched, or "" if its policy was chosen by name.
	Route string
	// Host, Path and Query are the target as received.
	Host, Path, Query string
	// CacheKey is the part of the target and of the identity that the adapter provides.
	adapter.CacheKey
	// Peer is the address of an inbound client, or the instance of an outbound adapter.
	Peer []byte
	// Shared, Public and MaxAge are the policy's.
	Shared bool
	Public bool
	MaxAge time.Duration
	// StartTime is when the call began. An entry's age counts from then.
	StartTime clock.Time

	by       byValues // see ResolveBy
	isRPC    bool     // see Store.BeginRPC
	sequence uint64   // see Store.Begin; 0 if that was not called

	// The arrays that Reset lends to Header and Body.
	ownHeader adapter.Fields
	ownBody   []byte
}

// maxRetainedFields is the largest capacity of Header that is reused.
const maxRetainedFields = 256

// Reset empties req for another call, and drops all references to the request. Header,
// Body and Peer become empty slices to append to. An adapter may have assigned
// its own slice to Header or Body, so their arrays are neither modified nor reused.
func (req *Request) Reset() {
	clear(req.ownHeader[:cap(req.ownHeader)])
	header := ensureCapacity(req.ownHeader, cap(req.Header), maxRetainedFields)
	body := ensureCapacity(req.ownBody, cap(req.Body), SmallBuffer)
	*req = Request{
		Header: header, ownHeader: header, Body: body, ownBody: body,
		Peer: req.Peer[:0], by: byValues{encoded: resetBuffer(req.by.encoded)},
	}
}

// ensureCapacity returns buffer, or an empty replacement if capacity is larger than its own and at most limit.
func ensureCapacity[S ~[]E, E any](buffer S, capacity, limit int) S {
	if cap(buffer) < capacity && capacity <= limit {
		return make(S, 0, capacity)
	}
	return buffer
}

func resetBuffer(b []byte) []byte {
	if cap(b) > maxRetained {
		return nil
	}
	return b[:0]
}

var headerIndexPairs = sync.Pool{New: func() any { return new([2]headerIndex) }}

// SameCaller reports whether sent, the headers as an inner transport left them,
// name the same caller as req. Tracing, User-Agent, Accept-Encoding and the like
// may differ. It is safe for concurrent use.
func (req *Request) SameCaller(sent adapter.Fields) bool {
	if slices.Equal(req.Header, sent) {
		return true
	}
	pair := headerIndexPairs.Get().(*[2]headerIndex)
	defer headerIndexPairs.Put(pair)
	for i, fields := range [...]adapter.Fields{req.Header, sent} {
		pair[i].read(fields, classGeneric)
	}
	return slices.EqualFunc(pair[0].sortSpans(), pair[1].sortSpans(), func(a, b fieldSpan) bool {
		return a.getField(req.Header) == b.getField(sent)
	})
}

// isKeyOnly reports whether req is a call of Do without a caller, whose entry is always
// shared.
func (req *Request) isKeyOnly() bool { return req.Direction == Do && !req.hasExplicitIdentity() }

// hasExplicitIdentity reports whether Caller or by replaces all other identity.
func (req *Request) hasExplicitIdentity() bool { return req.HasCaller || req.by.configured }

// isNamed reports whether the explicit identity has a value for each of its parts.
func (req *Request) isNamed() bool {
	return req.hasExplicitIdentity() && (!req.HasCaller || req.Caller != "") && !req.by.missing
}

// hasExplicitValue reports whether any part of the explicit identity has a value.
func (req *Request) hasExplicitValue() bool {
	return req.HasCaller && req.Caller != "" || req.by.present
}

// hasTokens reports whether req has a certificate, or a header of class least or above.
func (req *Request) hasTokens(k *keyBuilder, least class) bool {
	return len(req.Certificate) > 0 || k.classifyHeaders(req).maxClass >= least
}

// hasCredentials reports whether req has anything that may be a credential.
func (req *Request) hasCredentials(k *keyBuilder) bool {
	return req.hasExplicitValue() || req.ConnectionID != 0 || req.hasTokens(k, classSensitive)
}

// isAnonymous reports whether req's identity is visible, and nothing in it distinguishes
// the caller.
func (req *Request) isAnonymous(k *keyBuilder) bool {
	return !req.IsIdentityUnknown && !req.hasCredentials(k) && !req.hasTokens(k, classIdentifying)
}

// isIdentified reports whether req may have a private entry.
func (req *Request) isIdentified(k *keyBuilder, hasInnerCredentials bool) bool {
	switch {
	case req.hasExplicitIdentity():
		return req.isNamed()
	case hasInnerCredentials, req.Direction == Do:
		return false
	case req.IsIdentityUnknown:
		// A connection may send other credentials with each call, so it is a
		// caller only where the policy declares the response the same for all.
		return req.ConnectionID != 0 && req.Shared
	case req.Direction == Inbound:
		return req.hasTokens(k, classCredential)
	}
	return true // The caller is this process.
}

// byValues holds a request's values for last_good.by.
type byValues struct {
	// encoded has each key and all of its values. It includes the keys, so that
	// an entry is not found under another list after a reload.
	encoded    []byte
	configured bool
	// present and missing say that at least one key has a value, and has none.
	present, missing bool
}

// ResolveBy makes the values of keys in source the identity of req's caller,
// together with Caller if req is Named. Every value of a repeated header or cookie
// is included, since the handler may use any of them.
func (req *Request) ResolveBy(keys []rules.Key, source adapter.RequestReader) {
	by := byValues{encoded: req.by.encoded[:0], configured: len(keys) > 0}
	for _, key := range keys {
		by.encoded = appendText(by.encoded, string(key))
		hasValue := false
		add := func(value string, isEmpty bool) {
			by.encoded, hasValue = appendText(append(by.encoded, 1), value), hasValue || !isEmpty
		}
		switch kind, name := key.Split(); kind {
		case rules.ByHeader:
			for _, value := range source.Header(textproto.CanonicalMIMEHeaderKey(name)) {
				add(value, value == "")
			}
		case rules.ByCookie:
			for _, line := range source.Header("Cookie") {
				for _, member := range cookieList.splitMembers(line) {
					if cookie, value, _ := strings.Cut(member, "="); strings.TrimSpace(cookie) == name {
						add(value, isEmptyCookieValue(value))
					}
				}
			}
		default:
			value, known := source.LimitKey(kind, name)
			add(value, value == "" || !known)
		}
		by.encoded = append(by.encoded, 0)
		by.present, by.missing = by.present || hasValue, by.missing || !hasValue
	}
	req.by = by
}
