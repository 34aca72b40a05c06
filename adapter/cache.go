package adapter

import (
	"io"
	"strings"
	"time"

	"github.com/seawall-go/seawall/verdict"
)

// Field is one value of an HTTP header or of a gRPC metadata entry.
type Field struct{ Name, Value string }

// Fields is a list of fields. A name with several values is repeated.
type Fields []Field

// Get returns the first value of the named field, ignoring case, or "".
func (fs Fields) Get(name string) string {
	for _, f := range fs {
		if strings.EqualFold(f.Name, name) {
			return f.Value
		}
	}
	return ""
}

// AppendMap appends HTTP headers or gRPC metadata to fs, and returns the result.
func (fs Fields) AppendMap(header map[string][]string) Fields {
	if len(header) == 0 { // even an empty range draws a random number
		return fs
	}
	for name, values := range header {
		for _, value := range values {
			fs = append(fs, Field{name, value})
		}
	}
	return fs
}

// Fallback is the response of one step of the fallback chain. Its slices are shared, and must not be modified.
type Fallback struct {
	// Mark has the step and the cause. Age is the age of a last-good response.
	Mark verdict.Mark
	Age  time.Duration
	// RetryAfter is the delay of the rejection that the fallback replaces, or zero.
	RetryAfter time.Duration
	// Status is an HTTP status, or zero.
	Status int
	// ContentType is empty if Header has it, or if it is to be detected.
	ContentType     string
	Header, Trailer Fields
	// Body is what was recorded, for the step last-good. For other steps it is what
	// the rules or the program gave, which is JSON if responses are typed.
	Body []byte
}

// CacheKeyBuilder is a [Handler] whose responses can be cached as last-good responses.
type CacheKeyBuilder interface {
	// BuildCacheKey describes the request and its caller, before SendRequest can change them. It
	// returns false if the request cannot be distinguished from others, and so has no cache entry. The
	// engine also calls it after a remote procedure has written, and then reads only the caller.
	BuildCacheKey(key *CacheKey) bool
}

// CacheKey is what identifies a request and its caller, beyond its [Request]. The
// slices are reused, so append to them.
type CacheKey struct {
	// Variant is any further part of the target, such as the URL's scheme or the response's type.
	Variant string
	// Body is the request's body or message. Use BodyBuffer if it may be large.
	Body []byte
	// Header is every request header or metadata entry. The values of one name are adjacent.
	// It may stay empty if Caller is not empty, NeedsHeader is false and no response has a Vary field.
	Header Fields
	// Certificate is the client's raw TLS certificate.
	Certificate []byte
	// HasCaller is true if the program identifies callers. Caller then replaces all
	// other identity, and "" means an anonymous caller.
	HasCaller bool
	Caller    string
	// IsIdentityUnknown is true if the call may have credentials that the adapter cannot read.
	IsIdentityUnknown bool
	// ConnectionID, if not zero, identifies an outbound connection that may hold such credentials.
	ConnectionID uint64

	// NeedsHeader is set by the engine if a fallback function will receive Header.
	NeedsHeader bool
	// BodyBuffer is set by the engine.
	BodyBuffer BodyBuffer
}

// BodyBuffer fills [CacheKey.Body] within store.max_body and the budget for buffers.
type BodyBuffer interface {
	// Read sets Body to the content of r, whose length is size, or unknown if size is not
	// positive. Unless rest is nil, it replaces r and yields what r would have.
	Read(r io.Reader, size int64) (rest io.Reader, isComplete bool)
	// Reserve reports whether the adapter may append size bytes to Body.
	Reserve(size int) bool
}

// ResponseHead is what is known of a response before its body. The cache obeys Cache-Control,
// Vary, Age, Date and Set-Cookie, and stores no field that belongs to one exchange.
type ResponseHead struct {
	// Status is an HTTP status, or zero. A 304 renews the entry that it validates, and takes no
	// body. A temporary redirect is stored only if it has a max-age.
	Status int
	// Size is the length of the body, or not positive if that is unknown.
	Size int64
	// Header and Trailer are stored with the entry. OuterHeader, which outer middleware
	// sets again for each response, is only obeyed.
	Header, Trailer, OuterHeader Fields
	// SentHeader is the request's header as it was finally sent, or nil if it cannot
	// differ from [CacheKey.Header].
	SentHeader Fields
	// HasInnerCredentials is true if the request had credentials that are not in its [CacheKey].
	HasInnerCredentials bool
	// HasClientCertificate is true if an outbound connection may have presented one.
	HasClientCertificate bool
}

// Recorder receives the body of a response for the cache. Like an [Attempt], it is safe
// for concurrent use, and does nothing once the attempt has finished.
type Recorder interface {
	// Append adds to the body. It returns false if recording has ended.
	Append(p []byte) bool
	AppendString(s string) bool
	// AddTrailer adds trailers that were not known at the start.
	AddTrailer(trailer Fields)
	// Discard ends recording, and leaves any earlier entry as it is.
	Discard()
}

// Invalidation is what a response means for existing cache entries. The zero value is nothing.
type Invalidation uint8

const (
	// Written is a successful write. It invalidates all entries of its URL or, after a
	// remote procedure call, the caller's entries of that service.
	Written Invalidation = iota + 1
	// Gone invalidates the entry that the request would have been served, as a 404 does.
	Gone
	// Forbidden denies the caller all entries of the target, as a 401 or 403 does. If the
	// request had no credentials, the route's entries are no longer shared.
	Forbidden
	// Redirected is like Forbidden, but the route stays shared. A temporary redirect often leads to a sign-in page.
	Redirected
)
