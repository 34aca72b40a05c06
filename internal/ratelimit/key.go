package ratelimit

import (
	"cmp"
	"encoding/binary"
	"net/textproto"
	"net/url"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/rules"
)

// Each part of a key begins with a tag, so that a value which a client chose cannot
// equal an address. Keys in Redis are digests of these bytes.
const (
	tagValue     = 'v'
	tagAddress   = 'a'
	tagMissing   = 'm'
	tagPreflight = 'p'
)

// keyedLimit is a limit as it applies to one attempt.
type keyedLimit struct {
	*Limiter
	key        []byte
	spec       *limit.Spec
	isEnforced bool
}

// resolveKey fills in k for l. The key is valid until the next evaluation.
func (e *Evaluator) resolveKey(k *keyedLimit, l *Limiter) {
	k.Limiter, k.spec, k.key, k.isEnforced = l, &l.spec, nil, l.IsEdge || !e.IsDryRun
	if len(l.keyParts) > 0 || l.Enforce != nil || e.IsPreflight {
		e.buildKey(k)
	}
}

func (e *Evaluator) buildKey(k *keyedLimit) {
	l, start := k.Limiter, len(e.keyBuffer)
	for i, part := range l.keyParts {
		var value string
		if part.kind != rules.ByIP {
			value = part.normalize(e.Call.FindKeyValue(part.kind, part.name))
		}
		switch {
		case value != "":
			e.keyBuffer = appendTagged(e.keyBuffer, tagValue, value)
		case e.IsInbound: // a missing value is neither unlimited nor one count for all clients
			e.keyBuffer = e.Client.Append(append(e.keyBuffer, tagAddress))
		default:
			e.keyBuffer = appendTagged(e.keyBuffer, tagMissing, e.Call.DescribeTarget())
		}
		if l.exceptByValue != nil && k.spec == &l.spec {
			k.spec = cmp.Or(e.findException(l, i, value), &l.spec)
		}
	}
	k.key = e.keyBuffer[start:]
	if k.isEnforced && l.Enforce != nil {
		subject := k.key
		if len(subject) == 0 {
			subject = e.Call.AppendSubject(e.keyBuffer[len(e.keyBuffer):])
		}
		k.isEnforced = IsEnforced(*l.Enforce, subject)
	}
	if e.IsPreflight {
		e.keyBuffer = append(e.keyBuffer, tagPreflight)
		k.key = e.keyBuffer[start:]
	}
}

// normalize gives all spellings of one credential the same value. Servers ignore the case
// of an authorization scheme, and the amount of white space after it.
func (part keyPart) normalize(value string) string {
	if part.kind != rules.ByHeader || part.name != "Authorization" && part.name != "Proxy-Authorization" {
		return value
	}
	value = strings.TrimSpace(value)
	end := strings.IndexAny(value, " \t")
	if end < 0 {
		return value
	}
	scheme, credentials := textproto.CanonicalMIMEHeaderKey(value[:end]), strings.TrimSpace(value[end:])
	if scheme == value[:end] && value[end:len(value)-len(credentials)] == " " {
		return value
	}
	return scheme + " " + credentials
}

func appendTagged(key []byte, tag byte, value string) []byte {
	return append(binary.AppendUvarint(append(key, tag), uint64(len(value))), value...)
}

// findException returns the spec that except gives to the value of key part index, or
// nil. An address matches ip. Other values match only the first part that is not ip,
// so that a user who is named after a plan does not get that plan's rate.
func (e *Evaluator) findException(l *Limiter, index int, value string) *limit.Spec {
	switch kind := l.keyParts[index].kind; {
	case kind == rules.ByIP && e.IsInbound:
		return l.exceptByIP[e.Client]
	case value == "", index != l.exceptIndex():
		return nil
	case kind != rules.ByHost:
		return l.exceptByValue[value]
	case l.exceptByHost[value] != nil:
		return l.exceptByHost[value]
	}
	return l.exceptByHost[StripPort(value)]
}

// StripPort returns host without its port and trailing dot.
func StripPort(host string) string {
	return strings.TrimSuffix((&url.URL{Host: host}).Hostname(), ".")
}

// IsEnforced reports whether subject is within the fraction that a rule is enforced on.
// The hash has no seed, so all replicas agree, and raising fraction only adds subjects.
func IsEnforced(fraction rules.Percent, subject []byte) bool {
	const bucketCount = 1_000_000
	return float64(xxhash.Sum64(subject)%bucketCount) < float64(fraction)*(bucketCount/100)
}

// IsDryRun reports whether a rule with this value of enforce is enforced on no call.
func IsDryRun(enforce *rules.Percent) bool { return enforce != nil && *enforce == 0 }
