package httpmw

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/caching"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// methodQuery is a read with a body, by RFC 10008.
const methodQuery = "QUERY"

// call translates a request, and classifies its responses, for both adapters.
type call struct {
	config  *config
	request *http.Request
	// body, unless it is nil, replaces request.Body, which has been read from.
	body io.ReadCloser
}

func (c *call) getMethod() string { return cmp.Or(c.request.Method, http.MethodGet) }

func (c *call) isRead() bool {
	method := c.getMethod()
	return method == http.MethodGet || method == http.MethodHead || method == methodQuery
}

func (c *call) hasBody() bool { return c.request.Body != nil && c.request.Body != http.NoBody }

func (c *call) isBodyAllowed(status int) bool {
	return c.request.Method != http.MethodHead && status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

func (c *call) Header(name string) []string { return c.request.Header[name] }

func (c *call) LimitKey(kind rules.KeyKind, name string) (value string, isSupported bool) {
	switch kind {
	case rules.ByCookie:
		if cookie, err := c.request.Cookie(name); err == nil {
			return cookie.Value, true
		}
		return "", true
	case rules.ByPath:
		return c.request.PathValue(name), true
	case rules.ByRoute:
		return c.request.Pattern, true
	case rules.ByKey:
		if fn := c.config.keyFuncs[name]; fn != nil {
			return fn(c.request), true
		}
	}
	return "", false
}

// completeCacheKey adds the caller, the method and, if includesBody is true, the body to key.
// mayBeDuplex is false if the connection cannot carry a bidirectional stream.
func (c *call) completeCacheKey(key *adapter.CacheKey, includesBody, mayBeDuplex bool) bool {
	r := c.request
	if c.config.getCaller != nil {
		key.HasCaller, key.Caller = true, c.config.getCaller(r)
	}
	if r.Method == methodQuery {
		key.Variant += fmt.Sprintf(" %s %q %q", r.Method, r.Header["Content-Type"], r.Header["Content-Encoding"])
	} else if !c.isRead() {
		key.Variant += " " + r.Method
	}
	if !includesBody {
		return true
	}
	var rest io.Reader
	var isComplete bool
	if mayBeDuplex && r.ContentLength <= 0 && detectProtocol(getFirst(r.Header, "Content-Type")) >= protocolConnectStream {
		rest, isComplete = readDuplexBody(key.BodyBuffer, r.Body)
	} else {
		rest, isComplete = key.BodyBuffer.Read(r.Body, r.ContentLength)
	}
	if rest != nil {
		c.body = readCloser{rest, r.Body}
	}
	return isComplete
}

// validateFallback rejects a fallback that net/http would panic on, or that the client cannot decode.
func validateFallback(f *adapter.Fallback, rpc *rpcRequest) error {
	if f.Status != 0 && (f.Status < 200 || f.Status > 599) {
		return fmt.Errorf("status %d is not a final HTTP status", f.Status)
	}
	if contentType := cmp.Or(f.ContentType, f.Header.Get("Content-Type")); f.Mark.Step != verdict.StepLastGood && !rpc.canDecode(contentType) {
		return fmt.Errorf("a gRPC or Connect client cannot decode a fallback with content type %q", contentType)
	}
	return nil
}

// Outcome is the default classifier: a transport's error and any 5xx except 501
// and 505 are failures, 429 is neutral, and any other status is a success. A
// [*seawall.Refusal] is neutral too, unless its cause is a timeout or a failure.
func Outcome(status int, err error) verdict.Outcome {
	var result adapter.Result
	classifyByDefault(&result, status, err)
	return result.Outcome
}

func classifyByDefault(result *adapter.Result, status int, err error) {
	result.Outcome, result.IsThrottled, result.Err = verdict.Success, status == http.StatusTooManyRequests, err
	switch {
	case err != nil:
		result.Outcome = verdict.Failure
		if refusal, isRefusal := errors.AsType[*seawall.Refusal](err); isRefusal {
			result.SetRejection(refusal.Cause)
		}
	case status >= 500 && status != http.StatusNotImplemented && status != http.StatusHTTPVersionNotSupported:
		result.Outcome = verdict.Failure
	case result.IsThrottled:
		result.Outcome = verdict.Neutral
	}
}

// classify sets the outcome of result from status, or from a transport's error.
func (c *call) classify(result *adapter.Result, status int, err error) {
	classifyByDefault(result, status, err)
	if c.config.classify != nil {
		result.SetOutcome(c.config.classify(c.request, status, err))
	}
}

// needsBodyPrefix reports whether the start of the body decides the outcome of a response that is not a stream.
func (c *call) needsBodyPrefix(status int, p protocol) bool {
	return p == protocolGraphQL && status == http.StatusOK || c.config.classifyResponse != nil && p < protocolConnectStream && c.isBodyAllowed(status)
}

// classifyResponse sets result from the start of a response. isFinal is false if its real status is still to come.
func (c *call) classifyResponse(result *adapter.Result, status int, h http.Header, bodyPrefix []byte, isFinal, isCacheable bool) {
	c.classify(result, status, nil)
	if fn := c.config.classifyResponse; fn != nil && isFinal {
		if getFirst(h, "Content-Encoding") != "" {
			bodyPrefix = decompress(bodyPrefix)
		}
		result.SetOutcome(fn(c.request, status, h, slices.Clip(bodyPrefix[:min(len(bodyPrefix), bodyPrefixBytes)])))
	}
	if result.Invalidation = c.findInvalidation(status, isCacheable); result.Invalidation == adapter.Written && result.IsFailed() {
		result.Invalidation = 0
	}
	result.Mark, result.Age = parseMarker(h)
}

// findInvalidation returns what status means for cache entries. A cacheable request is a read, whatever its method.
func (c *call) findInvalidation(status int, isCacheable bool) adapter.Invalidation {
	if !isCacheable {
		// Other redirects send the write elsewhere, as routers do before any handler has run.
		isApplied := status < http.StatusMultipleChoices || status == http.StatusFound || status == http.StatusSeeOther
		if method := c.request.Method; isApplied && !c.isRead() && method != http.MethodOptions && method != http.MethodTrace {
			return adapter.Written
		}
		return 0
	}
	switch status {
	case http.StatusNotFound, http.StatusGone, http.StatusUnavailableForLegalReasons,
		http.StatusMovedPermanently, http.StatusPermanentRedirect:
		return adapter.Gone
	case http.StatusUnauthorized, http.StatusForbidden:
		return adapter.Forbidden
	case http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect:
		return adapter.Redirected
	}
	return 0
}

// isStorable reports whether a response with status may become or renew a cache entry.
func (c *call) isStorable(status int) bool {
	switch status {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent, http.StatusNotModified,
		http.StatusMovedPermanently, http.StatusPermanentRedirect, http.StatusFound, http.StatusTemporaryRedirect:
		return c.request.Method != http.MethodHead
	}
	return false
}

// isStream reports whether a response that is not a failure has no expected end.
func isStream(status int, contentType string) bool {
	if status == http.StatusSwitchingProtocols || contentType == "" || contentType == "application/json" {
		return status == http.StatusSwitchingProtocols
	}
	switch parseMediaType(contentType) {
	case "text/event-stream", "application/x-ndjson", "application/jsonl", "application/json-seq", "multipart/x-mixed-replace":
		return true
	}
	for part := range strings.SplitSeq(contentType, ";") { // as in application/json;stream=watch
		if name, _, _ := strings.Cut(part, "="); strings.EqualFold(strings.TrimSpace(name), "stream") {
			return true
		}
	}
	return false
}

// parseMarker returns the degradation marker and the age of a response that is already degraded.
func parseMarker(h http.Header) (mark verdict.Mark, age time.Duration) {
	if value := getFirst(h, verdict.Header); value != "" {
		seconds, _, _ := strings.Cut(getFirst(h, "Age"), ",") // the first member of a list counts
		age, _ = caching.Seconds(seconds)
		mark = verdict.ParseMark(value)
	}
	return mark, age
}
