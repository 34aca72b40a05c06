package fallback

import (
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback/internal/lastgood"
	"github.com/seawall-go/seawall/verdict"
)

// Recorder copies one response into a [Cache] as it passes. The zero value is not
// recording, and its methods then do nothing. It is not safe for concurrent use.
type Recorder struct {
	recording   lastgood.Recording
	isRecording bool
}

// Start begins to record the response to request, unless head forbids that. If forbidsEntry is
// true, the response is treated as no-store. It returns true for isCallerUnknown if
// the response could be cached, but only for a caller that the key does not identify.
func (r *Recorder) Start(request *CacheRequest, head *adapter.ResponseHead, forbidsEntry bool) (isCallerUnknown bool) {
	r.Discard()
	if !request.isCacheable {
		return false
	}
	reason := request.cache.store.RecordResponse(&r.recording, &request.key, head, forbidsEntry)
	r.isRecording = reason == 0
	r.AddTrailer(head.Trailer)
	return reason == lastgood.UnknownCaller
}

// IsRecording reports whether a recording has started, and has not been stored or discarded.
func (r *Recorder) IsRecording() bool { return r.isRecording }

// Append adds to the body. It returns false if recording has ended.
func (r *Recorder) Append(p []byte) bool { return r.recording.Write(p) }

// AppendString is like Append.
func (r *Recorder) AppendString(s string) bool { return r.recording.WriteString(s) }

// AddTrailer adds trailers. A cookie or a degradation marker among them discards the recording.
func (r *Recorder) AddTrailer(trailer Fields) {
	if trailer.Get("Set-Cookie") != "" || trailer.Get(verdict.Header) != "" {
		r.Discard()
	}
	r.recording.AddFields(&r.recording.Trailer, trailer)
}

// Store ends the recording, and makes the response the cache entry.
func (r *Recorder) Store() {
	r.recording.Commit()
	r.Discard()
}

// Discard ends the recording, and leaves any earlier entry as it is.
func (r *Recorder) Discard() {
	if r.isRecording {
		r.isRecording = false
		r.recording.Discard()
	}
}
