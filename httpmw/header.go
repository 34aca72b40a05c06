package httpmw

import (
	"cmp"
	"encoding/json"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/caching"
	"github.com/seawall-go/seawall/verdict"
)

// getFirst is Header.Get for a name that is already canonical.
func getFirst(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// replaceHeader makes dst a shallow copy of src, and returns it.
func replaceHeader(dst, src http.Header) http.Header {
	clear(dst)
	maps.Copy(dst, src)
	return dst
}

// recordResponse starts the cache entry of a response with header h, of which outer middleware has set outer.
func recordResponse(attempt adapter.Attempt, result *adapter.Result, head adapter.ResponseHead, h, outer http.Header) adapter.Recorder {
	head.Header = make(adapter.Fields, 0, len(h))
	for name, values := range h {
		if name == "Content-Type" && len(values) == 0 { // the handler forbids sniffing, which could detect HTML
			head.Header = append(head.Header, adapter.Field{Name: name})
		}
		for _, value := range values {
			if field := (adapter.Field{Name: name, Value: value}); slices.Contains(outer[name], value) {
				head.OuterHeader = append(head.OuterHeader, field)
			} else if !strings.HasPrefix(name, http.TrailerPrefix) {
				head.Header = append(head.Header, field)
			}
		}
	}
	if head.Header.Get(verdict.Header) != "" { // parseMarker finds only the canonical name
		return nil
	}
	return attempt.RecordResponse(*result, head)
}

// setFallbackHeader writes the fields of f over h, and returns the status of f.
func setFallbackHeader(h http.Header, f *adapter.Fallback) int {
	setFields(h, f.Header)
	switch {
	case f.ContentType != "":
		h["Content-Type"] = []string{f.ContentType}
	case f.Mark.Step == verdict.StepLastGood || len(f.Body) == 0 || f.Header.Get("Content-Type") != "":
	case json.Valid(f.Body):
		h["Content-Type"] = []string{"application/json"}
	default: // never a type that a browser executes, since a fallback function may echo its request
		h["Content-Type"] = []string{"text/plain; charset=utf-8"}
	}
	if (f.Status == http.StatusTooManyRequests || f.Status == http.StatusServiceUnavailable) && f.RetryAfter > 0 && f.Header.Get("Retry-After") == "" {
		setRetryAfter(h, f.RetryAfter)
	}
	setMarker(h, f.Mark, f.Age)
	return cmp.Or(f.Status, http.StatusOK)
}

// setFields replaces the values in h, but appends to the lists that several layers contribute to.
func setFields(h http.Header, fields adapter.Fields) {
	for i, f := range fields {
		name := http.CanonicalHeaderKey(f.Name)
		if name == "Vary" || name == "Link" || name == "Via" || fields[:i].Get(name) != "" {
			h[name] = append(h[name], f.Value)
		} else {
			h[name] = []string{f.Value}
		}
	}
}

func setMarker(h http.Header, mark verdict.Mark, age time.Duration) {
	h[verdict.Header] = []string{mark.String()}
	if mark.Step == verdict.StepLastGood || age > 0 {
		h["Age"] = []string{strconv.FormatInt(int64(age/time.Second), 10)}
	}
	caching.Forbid(h)
}

func setRetryAfter(h http.Header, delay time.Duration) {
	h["Retry-After"] = []string{strconv.FormatInt(ceilSeconds(delay), 10)}
}

// isBodyField reports whether a field describes one particular body.
func isBodyField(name string) bool {
	switch http.CanonicalHeaderKey(name) {
	case "Etag", "Last-Modified", "Content-Length", "Content-Range", "Content-Language", "Content-Location",
		"Content-Digest", "Repr-Digest", "Unencoded-Digest", "Digest", "Content-Md5", "Content-Encoding":
		return true
	}
	return false
}

// ceilSeconds rounds up, so that a client that waits for the result has waited for d.
func ceilSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// findTrailers yields the entries of a handler's header that net/http sends as trailers.
// One that is declared and not set has no values.
func findTrailers(h http.Header) iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		for _, line := range h["Trailer"] {
			for name := range strings.SplitSeq(line, ",") {
				name = http.CanonicalHeaderKey(strings.TrimSpace(name))
				if !yield(name, h[name]) {
					return
				}
			}
		}
		for key, values := range h {
			if strings.HasPrefix(key, http.TrailerPrefix) && !yield(key, values) {
				return
			}
		}
	}
}

func copyTrailers(dst, src http.Header) {
	for key, values := range findTrailers(src) {
		if dst[key] = values; len(values) == 0 {
			delete(dst, key) // HTTP/2 never ends a response whose only trailer is empty
		}
	}
}

// collectTrailers returns the trailers in a handler's header, with canonical names.
func collectTrailers(h http.Header) (trailer adapter.Fields) {
	for key, values := range findTrailers(h) {
		for _, value := range values {
			trailer = append(trailer, adapter.Field{Name: http.CanonicalHeaderKey(strings.TrimPrefix(key, http.TrailerPrefix)), Value: value})
		}
	}
	return trailer
}
