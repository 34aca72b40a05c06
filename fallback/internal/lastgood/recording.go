package lastgood

import (
	"net/http"
	"slices"
	"weak"

	"github.com/seawall-go/seawall/adapter"
)

// Record begins to record the response to req, whose body has size bytes, or -1 if
// that is not known. req must not change until the recording ends. A response that
// is not storable or too large also removes the entry it would have replaced.
func (s *Store) Record(r *Recording, req *Request, status int, t CacheControl, size int64) SkipReason {
	if r.store != nil {
		r.Discard()
	}
	requestTime := s.getRequestTime(req)
	r.classified = false
	if isRedirect(status) {
		var isAdmitted bool
		if requestTime, isAdmitted = s.admitRedirect(&r.keyBuilder, req, status, &t); !isAdmitted {
			r.Discard()
			return NotStorable
		}
	}
	r.visibility = t.getVisibility(req, &r.keyBuilder, s.isShared(req))
	reason := s.getSkipReason(req, &t, r.visibility, size)
	// A redirect gives its caller no access to a shared entry, unless it is that entry.
	if !isRedirect(status) || reason == 0 && r.visibility == visibilityShared {
		s.removeDenial(&r.keyBuilder, req, requestTime)
	} else if reason != 0 {
		r.Discard()
		return reason
	}
	if reason != 0 {
		if req.Shared && !t.HasInnerCredentials && !t.HasClientCertificate && req.isAnonymous(&r.keyBuilder) {
			r.visibility = visibilityShared // An anonymous caller's response supersedes the shared entry, even if it is private.
		}
		s.removeSuperseded(&r.keyBuilder, req, r.visibility)
		r.Discard()
		return reason
	}
	if r.visibility == visibilityShared && req.Shared {
		s.recordSharedEntry(req)
	}
	r.store, r.question, r.status, r.size = s, req, status, size
	r.timestamps = timestamps{requestTime, req.StartTime.Add(-max(t.Age, 0)), t.MaxAge, req.MaxAge}
	r.buildBase(req, r.visibility)
	if r.vary = r.vary[:0]; len(t.Vary) > 0 {
		r.vary = canonicalizeVary(r.vary, t.Vary)
		r.addVariation(req, r.vary)
	}
	if r.entry = s.index.get(r.key); r.entry != nil {
		r.body = r.entry.getBodyRef()
	}
	return 0
}

func (s *Store) getSkipReason(req *Request, t *CacheControl, visibility visibilityKind, size int64) SkipReason {
	switch {
	case !t.isStorable(req):
		return NotStorable
	case visibility == visibilityNone:
		return UnknownCaller
	case size > s.maxBody.Load():
		return TooLarge
	}
	return 0
}

// RecordResponse calls Record with what head's fields say about caching, and adds
// the fields to the recording. If forbidsEntry is true, head counts as no-store.
func (s *Store) RecordResponse(r *Recording, req *Request, head *adapter.ResponseHead, forbidsEntry bool) SkipReason {
	if r.store != nil {
		r.Discard() // before parsing, since it resets r.fields
	}
	if requestForbidsStoring(req.Header) {
		return NotStorable
	}
	if head.Status == http.StatusNotModified {
		return s.recordRenewal(r, req, head, forbidsEntry)
	}
	fields := &r.fields
	fields.parse(head.Header)
	fields.parse(head.OuterHeader)
	fields.parse(head.Trailer)
	t := parseCacheControl(fields.cacheControl)
	t.NoStore, t.Vary = t.NoStore || forbidsEntry, fields.vary
	// A response that sets a cookie is not stored. With no-store, it must still invalidate the earlier entry.
	if fields.setsCookie && !t.NoStore {
		fields.reset()
		return NotStorable
	}
	t.Age = getInitialAge(fields.age, fields.date, s.clock.Wall(req.StartTime))
	t.HasInnerCredentials = head.HasInnerCredentials || head.SentHeader != nil && !req.SameCaller(head.SentHeader)
	t.HasClientCertificate = head.HasClientCertificate
	size := head.Size
	if size <= 0 {
		size = -1
	}
	reason := s.Record(r, req, head.Status, t, size)
	r.AddFields(&r.Header, head.Header)
	return reason
}

// AddFields appends the storable fields to stored, which is r.Header or r.Trailer.
func (r *Recording) AddFields(stored *adapter.Fields, fields adapter.Fields) {
	if r.store == nil {
		return
	}
	for _, field := range fields {
		if isStoredField(field.Name) && !isHopByHop(field.Name, r.fields.connection) {
			*stored = append(*stored, field)
		}
	}
}

// SkipReason is why a response is not recorded. Zero means that it is recorded.
type SkipReason uint8

// The reasons for a SkipReason.
const (
	// NotStorable is a response whose headers, or whose request's, forbid storing it.
	NotStorable SkipReason = iota + 1
	// UnknownCaller is a private response whose caller cannot be identified.
	UnknownCaller
	// TooLarge is a body past max_body.
	TooLarge
)

// Recording captures one response as it is written. The zero value is ready for
// [Store.Record], and so is one that has ended. Its methods do nothing unless it has
// begun. It is not safe for concurrent use.
type Recording struct {
	// Header and Trailer are the response's fields. Append to them before Commit.
	// They are emptied when the recording ends.
	Header, Trailer adapter.Fields

	fields   cacheFields
	store    *Store // nil unless recording
	question *Request
	keyBuilder
	visibility visibilityKind
	vary       []string
	status     int
	timestamps timestamps
	size       int64 // as announced, or -1

	// entry had the key when recording began, and body is its body. While the
	// response equals that, nothing is buffered. After that diverged is set, and
	// the bytes are in buffer or, past SmallBuffer, in lease.
	entry    *entry
	body     bodyRef
	diverged bool
	buffer   []byte
	lease    *lease
	written  int
}

// Write appends p to the body. It reports false if the recording has ended. A
// body past max_body ends it and removes the entry that it would have replaced.
// An exhausted budget ends it and leaves that entry as it is.
func (r *Recording) Write(p []byte) bool { return writeBody(r, p) }

// WriteString is Write for a string.
func (r *Recording) WriteString(s string) bool { return writeBody(r, s) }

func writeBody[T string | []byte](r *Recording, p T) bool {
	s := r.store
	if s == nil {
		return false
	}
	if int64(r.written)+int64(len(p)) > s.maxBody.Load() {
		s.removeSuperseded(&r.keyBuilder, r.question, r.visibility)
		r.Discard()
		return false
	}
	end := r.written + len(p)
	data, ok := r.loadBytes()
	if ok && !r.diverged && end <= len(data) && string(data[r.written:end]) == string(p) {
		r.written = end
		return true
	}
	if ok && (!r.diverged || end > len(data)) {
		data, ok = r.growBuffer(data, end)
	}
	if !ok {
		r.Discard()
		return false
	}
	r.written += copy(data[r.written:], p)
	return true
}

// loadBytes returns a slice that starts with the r.written bytes of the body. It
// reports false if the lease was revoked or the previous body was collected.
func (r *Recording) loadBytes() ([]byte, bool) {
	if r.lease != nil {
		buffer := r.lease.getBuffer()
		return buffer, buffer != nil
	}
	if r.diverged {
		return r.buffer, true
	}
	if previous := r.body.load(); previous != nil {
		return previous.data, true
	}
	return nil, r.written == 0
}

// growBuffer moves the body from data to a new buffer of at least n bytes. It
// reports false if the budget is exhausted.
func (r *Recording) growBuffer(data []byte, n int) ([]byte, bool) {
	s := r.store
	switch {
	case r.size >= int64(n):
		n = int(r.size)
	case !r.diverged && n <= len(data):
		n = len(data) // The response is likely the size of the previous one.
	default:
		n = max(n, min(2*r.written, int(s.maxBody.Load())))
	}
	if n > SmallBuffer || r.lease != nil {
		granted := s.responseBuffers.grow(r.lease, n, s.clock.Now())
		if granted == nil {
			return nil, false
		}
		r.lease = granted
	}
	// Grow rounds the capacity up to the size that is really allocated.
	buffer := slices.Grow([]byte(nil), n)[:n]
	copy(buffer, data[:r.written])
	r.body, r.diverged, r.buffer = bodyRef{}, true, nil
	if r.lease != nil {
		s.responseBuffers.setBuffer(r.lease, buffer)
	} else {
		r.buffer = buffer
	}
	return buffer, true
}

// finishBody returns the recorded body, which is the previous one if they are
// equal, or nil if its bytes are lost. Spare capacity does not take it past maxSize.
func (r *Recording) finishBody(maxSize int64) *body {
	if previous := r.body.load(); previous != nil && len(previous.data) == r.written {
		return previous
	}
	data, ok := r.loadBytes()
	if !ok {
		return nil
	}
	const maxSpareDivisor = 4
	if data = data[:r.written]; !r.diverged || cap(data)-len(data) > len(data)/maxSpareDivisor {
		data = append([]byte(nil), data...)
	}
	if int64(cap(data)) > maxSize {
		data = append(make([]byte, 0, len(data)), data...)
	}
	return newBody(data)
}

// Commit ends the recording and stores the response, unless its body is not of the
// declared size, or a later response or invalidation supersedes it.
func (r *Recording) Commit() {
	if s := r.store; s != nil && (r.size < 0 || r.size == int64(r.written)) {
		s.storeRecording(r)
	}
	r.Discard()
}

// Discard ends the recording and leaves the earlier entry as it was.
func (r *Recording) Discard() {
	if r.lease != nil {
		r.store.responseBuffers.release(r.lease)
	}
	// A Recording is pooled, and any of these strings may be part of a large request.
	clear(r.Header)
	clear(r.Trailer)
	clear(r.vary)
	r.fields.reset()
	r.Header, r.Trailer = r.Header[:0], r.Trailer[:0]
	if cap(r.key) > SmallBuffer {
		r.key = nil
	}
	r.store, r.question, r.entry, r.body = nil, nil, nil, bodyRef{}
	r.diverged, r.buffer, r.lease, r.written = false, nil, nil, 0
}

// body is a response body. It is immutable, so entries and readers share it.
type body struct {
	data []byte
	self weak.Pointer[body] // set if data is longer than SmallBuffer
}

func newBody(data []byte) *body {
	b := &body{data: data}
	if len(data) > SmallBuffer {
		b.self = weak.Make(b)
	}
	return b
}

// bodyRef is a recording's reference to the previous body. It is weak if that
// body is large: a stalled recording would otherwise retain it, outside every
// budget, after its entry was replaced or evicted.
type bodyRef struct {
	small *body
	large weak.Pointer[body]
}

func (b *body) newRef() bodyRef {
	if b == nil || len(b.data) <= SmallBuffer {
		return bodyRef{small: b}
	}
	return bodyRef{large: b.self}
}

// load returns nil if there is no previous body, or it was garbage collected.
func (r bodyRef) load() *body {
	if r.small != nil {
		return r.small
	}
	return r.large.Value()
}
