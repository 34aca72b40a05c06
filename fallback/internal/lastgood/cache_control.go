package lastgood

import (
	"net/http"
	"net/textproto"
	"slices"
	"strings"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/caching"
)

// cacheFields holds the response fields that the cache obeys.
type cacheFields struct {
	cacheControl, vary, connection []string
	age, date                      string
	setsCookie                     bool
}

func (f *cacheFields) parse(fields adapter.Fields) {
	for _, field := range fields {
		is := func(name string) bool { return len(field.Name) == len(name) && strings.EqualFold(field.Name, name) }
		switch {
		case is("Cache-Control"):
			f.cacheControl = append(f.cacheControl, field.Value)
		case is("Vary"):
			for name := range strings.SplitSeq(field.Value, ",") {
				if name = strings.TrimSpace(name); name != "" {
					f.vary = append(f.vary, textproto.CanonicalMIMEHeaderKey(name))
				}
			}
		case is("Content-Encoding"): // whether or not the compressor says so
			f.vary = append(f.vary, "Accept-Encoding")
		case is("Connection"):
			f.connection = append(f.connection, field.Value)
		case is("Age") && f.age == "":
			f.age, _, _ = strings.Cut(field.Value, ",") // the first member of a list counts
		case is("Date") && f.date == "":
			f.date = field.Value
		case is("Set-Cookie"):
			f.setsCookie = true
		}
	}
}

// reset keeps the arrays, but no string, since that may be part of a large request.
func (f *cacheFields) reset() {
	clear(f.cacheControl)
	clear(f.vary)
	clear(f.connection)
	*f = cacheFields{cacheControl: f.cacheControl[:0], vary: f.vary[:0], connection: f.connection[:0]}
}

// parseCacheControl reads the lines of a response's Cache-Control field.
func parseCacheControl(lines []string) CacheControl {
	d := parseDirectives(lines)
	c := CacheControl{NoStore: d.noStore || d.noCache, Private: d.private, Public: d.public && !d.private}
	freshness := d.maxAge.value
	if d.sharedMaxAge.set && !d.private {
		freshness = d.sharedMaxAge.value
	}
	c.hasFreshness = freshness > 0
	switch {
	case d.mustRevalidate:
		c.MaxAge = freshness
	case d.staleIfError.set:
		c.MaxAge = freshness + d.staleIfError.value
	case d.sharedMaxAge.set && !d.private: // implies proxy-revalidate
		c.MaxAge = freshness
	default:
		return c
	}
	c.NoStore = c.NoStore || c.MaxAge == 0
	return c
}

// requestForbidsStoring reports whether a request has Cache-Control: no-store.
func requestForbidsStoring(header adapter.Fields) bool {
	for _, f := range header {
		if len(f.Name) == len("Cache-Control") && strings.EqualFold(f.Name, "Cache-Control") && parseDirectives([]string{f.Value}).noStore {
			return true
		}
	}
	return false
}

// directives is a Cache-Control field.
type directives struct {
	noStore, noCache, private, public, mustRevalidate bool
	maxAge, sharedMaxAge, staleIfError                seconds
}

type seconds struct {
	value time.Duration
	set   bool
}

// read takes the least of repeated values, and zero for one that is not a number.
func (s *seconds) read(text string) {
	value, _ := caching.Seconds(strings.Trim(text, `" `))
	if !s.set || value < s.value {
		s.value, s.set = value, true
	}
}

func parseDirectives(lines []string) (d directives) {
	for _, line := range lines {
		quoted := false
		for item := range strings.SplitSeq(line, ",") {
			// A word inside quotes may restrict, which is safe, but never permit.
			inQuotes := quoted
			quoted = endsInQuotes(item, quoted)
			name, value, _ := strings.Cut(item, "=")
			if inQuotes {
				value = "0"
			}
			switch strings.ToLower(strings.TrimSpace(name)) {
			case "no-store":
				d.noStore = true
			case "no-cache":
				d.noCache = true
			case "private":
				d.private = true
			case "public":
				d.public = d.public || !inQuotes
			case "must-revalidate", "proxy-revalidate":
				d.mustRevalidate = true
			case "max-age":
				d.maxAge.read(value)
			case "s-maxage":
				d.sharedMaxAge.read(value)
			case "stale-if-error":
				d.staleIfError.read(value)
			}
		}
	}
	return d
}

// endsInQuotes reports whether a quoted string is open after text, given whether one was before it.
func endsInQuotes(text string, quoted bool) bool {
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '"':
			quoted = !quoted
		case text[i] == '\\' && quoted:
			i++
		}
	}
	return quoted
}

// isStoredField reports whether a response's field describes the response, rather
// than the connection or the one request that it was sent for.
func isStoredField(name string) bool {
	if name == "Content-Type" { // fast path for the most common field
		return true
	}
	var buf [32]byte // longer than any name or prefix below
	lower := buf[:copy(buf[:], name)]
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c - 'A' + 'a'
		}
	}
	switch name := string(lower); name {
	case "connection", "keep-alive", "proxy-connection", "proxy-authenticate", "proxy-authentication-info",
		"authentication-info", "te", "transfer-encoding", "upgrade", "trailer", "content-length", "date", "age",
		"set-cookie", "retry-after", "server-timing", "traceparent", "tracestate", "traceresponse",
		"x-request-id", "request-id", "x-correlation-id", "x-trace-id", "x-amzn-requestid", "x-amzn-trace-id",
		"endpoint-load-metrics-bin":
		return false
	default:
		name = strings.TrimPrefix(name, "x-")
		return !strings.HasPrefix(name, "ratelimit") && !strings.HasPrefix(name, "rate-limit")
	}
}

// getInitialAge returns a response's age at requestTime, from its Age and Date
// fields, by RFC 9111, 4.2.3. Either field may be empty or invalid.
func getInitialAge(ageField, dateField string, requestTime time.Time) time.Duration {
	age, _ := caching.Seconds(ageField)
	if dateField != "" {
		if date, err := http.ParseTime(dateField); err == nil {
			age = max(age, requestTime.Sub(date).Truncate(time.Second)) // the resolution of Date
		}
	}
	return age
}

// isHopByHop reports whether the lines of a Connection field list name.
func isHopByHop(name string, connection []string) bool {
	for _, line := range connection {
		for option := range strings.SplitSeq(line, ",") {
			if strings.EqualFold(strings.TrimSpace(option), name) {
				return true
			}
		}
	}
	return false
}

// CacheControl is what a response and its transport say about caching it.
type CacheControl struct {
	NoStore, Private, Public bool
	// HasInnerCredentials is true if an inner transport added credentials, whose values are
	// not part of the key.
	HasInnerCredentials bool
	// HasClientCertificate says that the transport may have presented a client
	// certificate, which is a credential of that transport.
	HasClientCertificate bool
	// Vary names the request headers that selected this response, one per element.
	Vary []string
	// MaxAge shortens the policy's, unless it is zero.
	MaxAge time.Duration
	// Age is how old the response was on arrival.
	Age time.Duration

	hasFreshness bool // max-age or s-maxage is positive
}

// getTTL returns the maximum age of an entry, given the policy's maxAge and the response's
// own limit, which is zero if it set none.
func getTTL(maxAge, limit time.Duration) time.Duration {
	if limit == 0 {
		return maxAge
	}
	return min(maxAge, limit)
}

func (t *CacheControl) isStorable(req *Request) bool {
	return !t.NoStore && t.Age <= getTTL(req.MaxAge, t.MaxAge) &&
		len(t.Vary) <= maxVary && !slices.Contains(t.Vary, "*")
}

// getVisibility returns who may be given the response to req. shared is req.Shared, unless
// the route has become private.
func (t *CacheControl) getVisibility(req *Request, k *keyBuilder, shared bool) visibilityKind {
	switch {
	case req.isKeyOnly(), shared && t.isShareable(req, k):
		return visibilityShared
	case req.isIdentified(k, t.HasInnerCredentials || req.IsIdentityUnknown && (t.Private || !shared || variesBy(t.Vary, classIdentifying))):
		return visibilityPrivate
	}
	return visibilityNone
}

func (t *CacheControl) isShareable(req *Request, k *keyBuilder) bool {
	public := t.Public || req.Public
	switch {
	case t.Private:
		return false
	case t.HasInnerCredentials:
		// The header values that the dependency selected by are unknown.
		return public && !slices.ContainsFunc(t.Vary, func(name string) bool { return describeHeader(name).class != classTransport })
	case req.IsIdentityUnknown && variesBy(t.Vary, classIdentifying):
		return false
	}
	return public || !t.HasClientCertificate && !req.hasCredentials(k)
}
