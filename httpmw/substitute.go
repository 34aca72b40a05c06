package httpmw

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/caching"
	"github.com/seawall-go/seawall/verdict"
)

// substitute is a fallback or a rejection, which is sent in place of the handler's response.
type substitute struct {
	cause   verdict.Cause
	status  int
	body    []byte
	trailer adapter.Fields
}

// sendSubstitute sends summary.Refusal, or fallback if that is nil. If isEarly is true,
// the handler is still running, and the client must not have to wait for it.
func (w *responseWriter) sendSubstitute(fallback *adapter.Fallback, summary *adapter.Summary, isEarly bool) {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	h, r := w.out.Header(), w.call.request
	if w.header != nil { // the handler has started
		replaceHeader(h, w.outerHeader)
	}
	w.removeBodyFields(h)
	if summary.Refusal != nil || fallback.Mark.Step != verdict.StepLastGood {
		delete(h, "Content-Disposition")
	}
	isEncodedOutside := h["Content-Encoding"] != nil

	w.call.config.addRateLimitFields(h, &summary.Quota, &w.rateLimitValues)
	var s substitute
	if summary.Refusal != nil {
		s = w.formatRejection(h, summary.Refusal, isEarly)
		// The status alone would look like the handler's own.
		w.notifyOuterMiddleware(func(outer *response) { outer.innerRejection, outer.innerStatus = s.cause, s.status })
	} else {
		s = substitute{fallback.Mark.Cause, setFallbackHeader(h, fallback), fallback.Body, fallback.Trailer}
	}
	if len(s.trailer) > 0 {
		w.setTrailers(s.trailer)
	}
	// Without a length, an early response would end only when the handler returns.
	if (isEarly || r.Method == http.MethodHead) && !isEncodedOutside {
		h["Content-Length"] = []string{strconv.Itoa(len(s.body))}
	}
	if isEarly && r.ProtoMajor == 1 {
		h["Connection"] = []string{"close"} // the connection's next request would wait for the handler
		if h["Content-Encoding"] == nil && w.mayCompressOutside() {
			h["Content-Encoding"] = []string{"identity"} // compressors skip an encoded body
		}
	}
	if isEarly {
		w.substitute = new(s)
	}
	// An error from here on means that the client has disconnected, or that out lacks the feature.
	w.out.WriteHeader(s.status)
	if w.call.isBodyAllowed(s.status) {
		_, _ = w.out.Write(s.body)
	}
	if isEarly {
		controller := http.NewResponseController(w.out)
		_ = controller.Flush()
		// A client that has its response may stop its upload without ending it. A
		// handler that is reading it would then never release its concurrency permit.
		if r.ContentLength != 0 {
			_ = controller.SetReadDeadline(time.Unix(1, 0))
		}
	}
}

// setTrailers makes trailer the only trailers of out, except those of outer middleware.
func (w *responseWriter) setTrailers(trailer adapter.Fields) {
	h := w.out.Header()
	maps.DeleteFunc(h, func(key string, _ []string) bool {
		return w.header != nil && strings.HasPrefix(key, http.TrailerPrefix) && w.outerHeader[key] == nil
	})
	for _, f := range trailer {
		h.Add(http.TrailerPrefix+f.Name, f.Value)
	}
}

// formatRejection writes the fields of refusal over h, and returns the rest of it in the request's protocol.
func (w *responseWriter) formatRejection(h http.Header, refusal *verdict.Refusal, isEarly bool) substitute {
	caching.Forbid(h)
	if refusal.RetryAfter > 0 {
		setRetryAfter(h, refusal.RetryAfter)
	}
	if w.rpc != nil {
		return w.rpc.formatRejection(h, refusal, isEarly)
	}
	if w.call.config.onRefusal != nil {
		if status, body := w.callOnRefusal(h, refusal); status != 0 || len(body) > 0 {
			return substitute{cause: refusal.Cause, status: cmp.Or(status, getRejectionStatus(refusal.Cause)), body: body}
		}
	}
	h["Content-Type"] = []string{"application/problem+json"}
	return substitute{cause: refusal.Cause, status: getRejectionStatus(refusal.Cause), body: encodeProblem(refusal)}
}

func getRejectionStatus(cause verdict.Cause) int {
	switch cause {
	case verdict.CauseDenied:
		return http.StatusForbidden
	case verdict.CauseLimit:
		return http.StatusTooManyRequests
	case verdict.CauseTimeout:
		return http.StatusGatewayTimeout
	}
	return http.StatusServiceUnavailable
}

// problem is the body of a rejection, by RFC 9457.
type problem struct {
	Title   string `json:"title"`
	Status  int    `json:"status"`
	Detail  string `json:"detail,omitempty"`
	Cause   string `json:"cause"`
	encoded []byte
}

// latestProblem saves encoding the same rejection for each request of a traffic spike.
var latestProblem atomic.Pointer[problem]

func encodeProblem(refusal *verdict.Refusal) []byte {
	p := latestProblem.Load()
	if p == nil || p.Cause != refusal.Cause.String() || p.Detail != refusal.Message {
		status := getRejectionStatus(refusal.Cause)
		p = &problem{Title: http.StatusText(status), Status: status, Detail: refusal.Message, Cause: refusal.Cause.String()}
		p.encoded, _ = json.Marshal(p) // strings and a number cannot fail
		p.encoded = append(p.encoded, '\n')
		latestProblem.Store(p)
	}
	return p.encoded
}
