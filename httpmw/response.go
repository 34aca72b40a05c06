package httpmw

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/caching"
	"github.com/seawall-go/seawall/verdict"
)

const (
	// maxBufferedBytes bounds the part of a body that is buffered, to classify or to replace it.
	maxBufferedBytes = 64 << 10
	// bodyPrefixBytes is the part of a body that [ClassifyResponse] receives. net/http's server buffers as much.
	bodyPrefixBytes = 4 << 10
)

type phase uint8

const (
	phaseUnstarted  phase = iota
	phaseInspecting       // the start of the body is needed to classify the response
	phaseBuffering        // a failure, which a fallback or a timeout may still replace
	phaseSending
	phaseHijacked
	phaseReplaced // a substitute was sent, and the handler's writes are discarded
)

// response is the state of the response that a handler is writing.
type response struct {
	attempt  adapter.Attempt
	result   adapter.Result
	recorder adapter.Recorder // nil unless the response is being cached
	scanner  *statusScanner   // nil unless the status comes at the end

	bufferedHeader http.Header // as it was when the status was written
	bufferedBody   []byte
	status         int
	lateStatus     int   // a different status that the handler wrote after the first
	declaredBytes  int64 // the Content-Length, or -1
	writtenBytes   int64
	innerStatus    int // the status of innerRejection

	protocol       protocol
	phase          phase
	innerRejection verdict.Cause // why a Middleware inside this one rejected the request

	isHeaderCloned, isCacheable, isReplaceable, expectsStream bool

	hasExplicitStatus bool // the handler called WriteHeader
	// isUnwritten is true if the handler returned without a status or a body. That is an
	// empty 200 only if no framework writes an error later, so it is never cached.
	isUnwritten     bool
	isStream        bool
	hasSourceFailed bool // reading the source of the body failed
	hasWriteFailed  bool
	rejectsWrites   bool // with http.ErrHandlerTimeout
	needsAbortPanic bool // there is no other way to abort the response
}

// begin prepares w for the handler. The timeout may already have expired.
func (w *responseWriter) begin(attempt adapter.Attempt, info *adapter.AttemptInfo) {
	w.attempt, w.isHeaderCloned, w.isCacheable, w.isReplaceable = attempt, info.HasTimeout, info.IsCacheable, info.IsReplaceable
	if w.expectsStream = info.ExpectsStream; info.HasTimeout {
		w.writeMu.Lock()
		defer w.writeMu.Unlock()
	}
	w.header = w.out.Header()
	if len(w.header) > 0 && (info.IsReplaceable || info.IsCacheable) {
		w.outerHeader = maps.Clone(w.header)
		w.removeBodyFields(w.outerHeader) // a cache entry stores these with its body
	}
	if info.HasTimeout {
		w.header = w.header.Clone()
		if r := w.call.request; w.call.config.onRefusal != nil {
			w.requestSnapshot = r.Clone(r.Context())
			w.requestSnapshot.Body = http.NoBody
		}
	}
}

// publishHeader returns out's header, with the handler's fields in it.
func (w *responseWriter) publishHeader() http.Header {
	if w.isHeaderCloned {
		return w.overwriteOuterHeader(w.header)
	}
	return w.header
}

// overwriteOuterHeader makes out's header equal to h, a clone of the handler's, and returns it. It first adds
// to h what the handler has set through an outer writer, as session libraries do with their cookies.
func (w *responseWriter) overwriteOuterHeader(h http.Header) http.Header {
	outer := w.out.Header()
	if w.isHeaderCloned && len(outer) > 0 {
		for name, values := range outer {
			switch initial := w.outerHeader[name]; {
			case slices.Equal(values, initial) || isBodyField(name):
			case slices.Equal(h[name], initial):
				h[name] = values
			default:
				h[name] = append(h[name], slices.DeleteFunc(slices.Clone(values), func(value string) bool {
					return slices.Contains(initial, value) || slices.Contains(h[name], value)
				})...)
			}
		}
	}
	return replaceHeader(outer, h)
}

func (w *responseWriter) handleStatus(status int) {
	w.endInspection(nil)
	switch {
	case w.phase == phaseSending:
		w.out.WriteHeader(status) // net/http logs it as superfluous
		if status >= http.StatusMultipleChoices && status != w.status {
			w.lateStatus = status
		}
	case w.phase != phaseUnstarted:
	case status >= 100 && status < 200 && status != http.StatusSwitchingProtocols:
		w.writeMu.Lock()
		defer w.writeMu.Unlock()
		if w.substitute == nil {
			h := w.publishHeader()
			w.out.WriteHeader(status)
			if w.isHeaderCloned { // the handler may delete these fields before its final status
				replaceHeader(h, w.outerHeader)
			}
		}
	default:
		w.hasExplicitStatus = true
		w.start(status)
	}
}

// prepareWrite advances to a phase that accepts data, or a flush.
func (w *responseWriter) prepareWrite[T string | []byte](data T, isFlush bool) error {
	if w.phase == phaseUnstarted {
		w.start(http.StatusOK)
	}
	if w.phase == phaseInspecting {
		// A GraphQL response is one document, so a flush does not make it a stream.
		if missingBytes := w.protocol.getPrefixSize() - len(w.bufferedBody); len(data) >= missingBytes {
			w.endInspection([]byte(data[:missingBytes]))
		} else if isFlush && w.protocol != protocolGraphQL {
			w.endInspection(nil)
		}
	}
	if isFlush || len(w.bufferedBody)+len(data) > maxBufferedBytes {
		w.endBuffering()
	}
	// After idle_timeout, only an RPC's status may follow.
	if w.rejectsWrites || w.isStream && w.phase == phaseSending && w.scanner == nil && w.attempt.IsTruncated() {
		return http.ErrHandlerTimeout
	}
	return nil
}

// start handles the handler's final status.
func (w *responseWriter) start(status int) {
	w.status, w.hasSourceFailed = status, false // an earlier failure was not of this body
	contentType := getFirst(w.header, "Content-Type")
	w.protocol, w.isStream = detectProtocol(contentType), isStream(status, contentType)
	w.isStream = w.isStream || w.expectsStream
	if w.call.needsBodyPrefix(status, w.protocol) && !w.isUnwritten && !w.isStream {
		w.phase, w.bufferedHeader = phaseInspecting, w.header.Clone()
		return
	}
	w.dispatch(nil)
}

// endInspection classifies the response if it is being inspected. unbuffered is the start of the write in progress.
func (w *responseWriter) endInspection(unbuffered []byte) {
	if w.phase != phaseInspecting {
		return
	}
	latest := maps.Clone(w.header) // fields set after the status are trailers, or are ignored
	replaceHeader(w.header, w.bufferedHeader)
	w.phase = phaseUnstarted // in case the classifier panics
	w.dispatch(append(w.bufferedBody, unbuffered...))
	if w.phase == phaseSending && len(w.bufferedBody) > 0 {
		w.attempt.BeginClientWait()
		n, err := w.out.Write(w.bufferedBody)
		w.attempt.EndClientWait()
		w.recordBody(w.bufferedBody[:n], err)
	}
	copyTrailers(w.Header(), latest)
}

// attributeRejection corrects the result if status passes on the rejection of an inner adapter.
func (w *responseWriter) attributeRejection(status int) {
	if w.innerRejection != 0 && w.status == w.innerStatus {
		w.result.SetRejection(w.innerRejection)
		w.result.Invalidation = w.call.findInvalidation(getRejectionStatus(w.innerRejection), w.isCacheable)
	} else if w.result.Outcome == verdict.Failure && (status == http.StatusBadGateway || status == http.StatusServiceUnavailable) {
		// These two statuses refer to a dependency. A 500 may be unrelated to its rejection.
		if cause := w.attempt.Summary().DownstreamCause; cause != 0 {
			w.result.SetRejection(cause)
		}
	}
}

// dispatch classifies the response, and then buffers it, sends it or has it replaced.
func (w *responseWriter) dispatch(bodyPrefix []byte) {
	status, scanner := inspectResponse(w.status, w.protocol, w.header, bodyPrefix)
	w.scanner = scanner
	w.call.classifyResponse(&w.result, status, w.header, bodyPrefix, scanner == nil, w.isCacheable)
	w.attributeRejection(status)
	if w.isUnwritten && w.result.Outcome == verdict.Success && w.isErrorWrittenLate() {
		w.result.SetOutcome(verdict.Neutral)
	}
	w.declaredBytes = -1
	if value := getFirst(w.header, "Content-Length"); value != "" {
		if length, err := strconv.ParseInt(value, 10, 64); err == nil {
			w.declaredBytes = length
		}
	}
	if w.result.IsFailed() && w.isReplaceable {
		w.phase, w.bufferedHeader = phaseBuffering, w.header.Clone()
		return
	}
	summary, isCommitted := w.commit()
	if !isCommitted {
		w.rejectsWrites = w.rejectsWrites || w.isStream // which would never end
		return
	}
	h := w.publishHeader()
	switch {
	case w.isStream && (w.result.Outcome == verdict.Success || status == http.StatusSwitchingProtocols):
		w.attempt.BeginStream()
	case w.isCacheable && !w.isUnwritten && w.call.isStorable(status):
		w.recorder = recordResponse(w.attempt, &w.result, adapter.ResponseHead{Status: status, Size: w.declaredBytes}, w.header, w.outerHeader)
	}
	w.phase = phaseSending
	w.addSummaryFields(h, &summary)
	if w.hasExplicitStatus { // otherwise the first write sends it, and may sniff the content type
		w.out.WriteHeader(w.status)
	}
}

// commit reports whether the handler's response may be sent. If not, the engine has replaced it.
func (w *responseWriter) commit() (summary adapter.Summary, isCommitted bool) {
	if summary, isCommitted = w.attempt.CommitResponse(w.result); !isCommitted {
		w.writeMu.Lock()
		defer w.writeMu.Unlock()
		// There is no substitute yet if the timeout's goroutine is still running the fallback chain.
		w.phase, w.rejectsWrites = phaseReplaced, w.substitute == nil || w.substitute.cause == verdict.CauseTimeout
		w.bufferedHeader = w.header.Clone()
		w.mode.Store(modeReplaced)
	}
	return summary, isCommitted
}

// addSummaryFields adds the quota and the degradation marker to the header of the handler's response.
func (w *responseWriter) addSummaryFields(h http.Header, summary *adapter.Summary) {
	w.call.config.addRateLimitFields(h, &summary.Quota, &w.rateLimitValues)
	if w.result.Mark.Degraded() {
		caching.Forbid(h)
	} else if summary.Mark.Degraded() {
		setMarker(h, summary.Mark, summary.Age)
	}
}

// endBuffering sends or replaces a buffered failure, if there is one, while its handler still runs.
func (w *responseWriter) endBuffering() {
	if w.phase == phaseBuffering {
		if summary, isCommitted := w.commit(); isCommitted {
			w.flushBuffer(&summary)
		}
	}
}

// flushBuffer sends the buffered failure as the handler wrote it.
func (w *responseWriter) flushBuffer(summary *adapter.Summary) {
	latest := maps.Clone(w.header) // fields set after the status are trailers, or are ignored
	w.phase = phaseSending
	h := w.overwriteOuterHeader(w.bufferedHeader)
	w.addSummaryFields(h, summary)
	w.out.WriteHeader(w.status)
	if len(w.bufferedBody) > 0 {
		_, _ = w.out.Write(w.bufferedBody) // an error means that the client has disconnected
	}
	copyTrailers(h, latest)
}

// recordBody records a write that sent p and returned err.
func (w *responseWriter) recordBody(p []byte, err error) {
	w.recordWrite(int64(len(p)), err)
	w.scanner.scan(p)
	if w.recorder != nil && !w.recorder.Append(p) {
		w.recorder = nil
	}
}

func (w *responseWriter) recordWrite(byteCount int64, err error) {
	w.attempt.RecordProgress()
	w.writtenBytes += byteCount
	if err != nil && !errors.Is(err, http.ErrBodyNotAllowed) {
		w.discardRecording()
		w.hasWriteFailed = w.hasWriteFailed || !errors.Is(err, http.ErrContentLength)
	}
}

func (w *responseWriter) discardRecording() {
	if w.recorder != nil {
		w.recorder.Discard()
	}
}

// detach makes the response inaccessible to the handler's goroutines. If one is still writing, the body is incomplete.
func (w *responseWriter) detach() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hasReturned, w.hasWriteFailed = true, w.hasWriteFailed || w.pendingWrites > 0
}

// finish completes the response and its result when the handler has returned.
func (w *responseWriter) finish() {
	w.detach()
	hasSourceFailed := w.hasSourceFailed // which start resets
	if w.isUnwritten = w.phase == phaseUnstarted; w.isUnwritten {
		w.start(http.StatusOK)
	}
	w.endInspection(nil)
	if w.phase == phaseReplaced && !w.isHeaderCloned && w.substitute != nil { // the handler may have retained out's header
		w.setTrailers(w.substitute.trailer)
	}
	if w.phase != phaseSending {
		return
	}
	if w.isHeaderCloned {
		copyTrailers(w.out.Header(), w.header)
	}
	var trailer adapter.Fields
	if w.recorder != nil || w.scanner != nil {
		trailer = collectTrailers(w.header)
	}
	if w.recorder != nil && trailer != nil {
		w.recorder.AddTrailer(trailer)
	}
	if w.scanner != nil && !w.hasWriteFailed {
		status := cmp.Or(w.scanner.findStatus(trailer), http.StatusInternalServerError)
		w.call.classify(&w.result, status, nil)
		w.result.Invalidation = w.call.findInvalidation(status, w.isCacheable)
		if w.attributeRejection(status); status != http.StatusOK {
			w.discardRecording()
		}
	}
	if w.call.isBodyAllowed(w.status) {
		w.checkTruncation(hasSourceFailed)
	}
	if w.hasWriteFailed {
		w.result = adapter.Result{Outcome: verdict.Neutral}
	}
}

// checkTruncation prevents a truncated body from counting as a success. Without a
// Content-Length, there is only indirect evidence of truncation.
func (w *responseWriter) checkTruncation(hasSourceFailed bool) {
	w.result.IsComplete = w.writtenBytes == w.declaredBytes
	switch {
	case w.result.IsComplete || w.result.Outcome != verdict.Success:
	case w.declaredBytes >= 0:
		w.result.Outcome = verdict.Failure
	case w.attempt.IsTruncated():
		w.abort()
		w.notifyOuterMiddleware(func(outer *response) { outer.hasSourceFailed = true })
	case w.isStream:
	case hasSourceFailed:
		w.result.Outcome = verdict.Failure
		w.notifyOuterMiddleware(func(outer *response) { outer.hasSourceFailed = true })
	case w.lateStatus != 0:
		w.call.classify(&w.result, w.lateStatus, nil)
		w.discardRecording()
	}
}

// abort sends what has been written, and then makes the client's read fail. A deadline lets
// outer middleware finish, so a panic is the last resort, and only under a server, which recovers it.
func (w *responseWriter) abort() {
	controller := http.NewResponseController(w.out)
	_ = controller.Flush() // an error means that the client has disconnected
	err := controller.SetWriteDeadline(time.Unix(1, 0))
	w.needsAbortPanic = errors.Is(err, http.ErrNotSupported) && w.call.request.Context().Value(http.ServerContextKey) != nil
}

// flushOnPanic leaves out as it would be without the middleware, for whoever recovers the panic. No fallback runs.
func (w *responseWriter) flushOnPanic() {
	w.detach()
	w.endInspection(nil)
	if w.phase != phaseUnstarted && w.phase != phaseBuffering {
		return
	}
	summary, isCommitted := w.attempt.CommitResponse(adapter.Result{})
	if isCommitted && w.phase == phaseBuffering {
		w.flushBuffer(&summary)
	} else if isCommitted {
		w.publishHeader()
		w.phase, w.isUnwritten = phaseSending, true
	}
}
