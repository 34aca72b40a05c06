package httpmw

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/seawall-go/seawall/adapter"
)

var errHandlerReturned = errors.New("httpmw: the ResponseWriter was used after its handler returned")

// responseWriter is the http.ResponseWriter of a guarded handler. Other goroutines may
// use it, also after the handler has returned.
type responseWriter struct {
	call *call
	out  http.ResponseWriter
	rpc  *rpcRequest // nil unless the request is gRPC or Connect

	// mu guards response until hasReturned is set. After that, only the request's goroutine uses it.
	mu sync.Mutex
	response
	hasReturned   bool
	pendingWrites int32 // calls that have unlocked mu to wait for I/O

	// mode is read without mu, because an outer writer's hooks may call Header during WriteHeader.
	mode atomic.Uint32

	// writeMu guards the following fields, and out until the response is committed, against the timeout's goroutine.
	writeMu sync.Mutex
	// header is the handler's. Under a timeout it is a clone of out's.
	header http.Header
	// outerHeader is what outer middleware has set. A substitute includes it, and a cache entry does not.
	outerHeader     http.Header
	substitute      *substitute // nil unless one was sent early
	rateLimitValues [2]string
	// requestSnapshot is for OnRefusal at a timeout, when the handler may be modifying the request.
	requestSnapshot *http.Request
}

// The values of responseWriter.mode.
const (
	modeActive   = iota
	modeReplaced // a substitute was sent, so the handler's header must not be out's
	// The handler returned without writing. A framework may still write the handler's error, as Echo does.
	modeLate
	modeLateStarted // WriteHeader was called in modeLate
	modeClosed
)

// runIfActive calls fn with w.mu held, unless the handler has returned.
func (w *responseWriter) runIfActive(fn func()) (isActive bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.hasReturned {
		fn()
	}
	return !w.hasReturned
}

// close ends the handler's use of out, unless the response is still to be written.
func (w *responseWriter) close() {
	if w.isUnwritten && w.phase == phaseSending {
		w.mode.Store(modeLate)
	} else {
		w.mode.Store(modeClosed)
	}
}

// loadMode ends the late modes with the request. A server cancels the request's context
// before it reuses its buffers, but a framework's middleware may cancel it sooner.
func (w *responseWriter) loadMode() uint32 {
	mode := w.mode.Load()
	if (mode == modeLate || mode == modeLateStarted) && w.call.request.Context().Err() != nil && !w.isErrorWrittenLate() {
		return modeClosed
	}
	return mode
}

func (w *responseWriter) Header() http.Header {
	switch w.loadMode() {
	case modeActive:
		return w.header
	case modeReplaced:
		return w.bufferedHeader
	case modeClosed:
		return http.Header{}
	}
	return w.out.Header()
}

// Unwrap lets http.ResponseController set deadlines and enable full duplex.
func (w *responseWriter) Unwrap() http.ResponseWriter {
	if w.loadMode() == modeClosed {
		return nil
	}
	return w.out
}

func (w *responseWriter) WriteHeader(status int) {
	if !w.runIfActive(func() { w.handleStatus(status) }) && w.loadMode() == modeLate {
		w.mode.Store(modeLateStarted)
		w.out.WriteHeader(status)
	}
}

func (w *responseWriter) Write(p []byte) (int, error) {
	if isDirect, err := w.beginWrite(p, false); err != nil {
		return 0, err
	} else if !isDirect {
		return len(p), nil
	}
	n, err := w.out.Write(p)
	w.endWrite(func() { w.recordBody(p[:n], err) })
	return n, err
}

func (w *responseWriter) WriteString(s string) (int, error) {
	if isDirect, err := w.beginWrite(s, false); err != nil {
		return 0, err
	} else if !isDirect {
		return len(s), nil
	}
	n, err := io.WriteString(w.out, s)
	w.endWrite(func() {
		w.recordWrite(int64(n), err)
		if w.scanner != nil {
			w.scanner.scan([]byte(s[:n]))
		}
		if w.recorder != nil && !w.recorder.AppendString(s[:n]) {
			w.recorder = nil
		}
	})
	return n, err
}

// ReadFrom preserves sendfile for a response that is neither cached nor scanned.
func (w *responseWriter) ReadFrom(src io.Reader) (n int64, err error) {
	canSendFile := false
	w.runIfActive(func() {
		canSendFile = isFile(src) && w.prepareWrite("", false) == nil && w.phase == phaseSending && w.recorder == nil && w.scanner == nil
		w.pendingWrites++
	})
	defer w.runIfActive(func() {
		w.pendingWrites--
		w.hasSourceFailed = w.hasSourceFailed || err != nil && !canSendFile
	})
	if !canSendFile {
		return io.Copy(struct{ io.Writer }{w}, src)
	}
	isDirect, err := w.beginWrite("", false)
	if isDirect {
		n, err = io.Copy(w.out, src)
		w.endWrite(func() { w.recordWrite(n, err) })
	}
	return n, err
}

// isFile reports whether sendfile could serve src. Any other source may itself be
// slow or fail, which must not be attributed to the client.
func isFile(src io.Reader) bool {
	if limited, isLimited := src.(*io.LimitedReader); isLimited {
		src = limited.R
	}
	_, hasStat := src.(interface{ Stat() (fs.FileInfo, error) })
	return hasStat
}

func (w *responseWriter) Flush() { _ = w.FlushError() }

// FlushError is what http.ResponseController calls.
func (w *responseWriter) FlushError() error {
	if isDirect, err := w.beginWrite("", true); !isDirect {
		return err
	}
	defer w.endWrite(func() {})
	return http.NewResponseController(w.out).Flush()
}

// beginWrite reports whether the caller is to write data to out, and then call endWrite.
// If not, and err is nil, data has been buffered or discarded.
func (w *responseWriter) beginWrite[T string | []byte](data T, isFlush bool) (isDirect bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hasReturned {
		if w.loadMode() == modeLateStarted {
			return true, nil
		}
		return false, errHandlerReturned
	}
	if err = w.prepareWrite(data, isFlush); err != nil {
		return false, err
	}
	switch w.phase {
	case phaseSending, phaseHijacked:
		w.pendingWrites++
		w.attempt.BeginClientWait()
		return true, nil
	case phaseInspecting, phaseBuffering:
		w.bufferedBody = append(w.bufferedBody, data...)
	}
	return false, nil
}

// endWrite calls record, unless the handler returned during the write.
func (w *responseWriter) endWrite(record func()) {
	w.runIfActive(func() {
		w.pendingWrites--
		w.attempt.EndClientWait()
		record()
	})
}

func (w *responseWriter) Hijack() (conn net.Conn, buffered *bufio.ReadWriter, err error) {
	if w.call.request.ProtoMajor > 1 { // a timeout or a fallback can still replace the response
		return nil, nil, http.ErrNotSupported
	}
	err = errHandlerReturned
	w.runIfActive(func() {
		w.endInspection(nil)
		if w.endBuffering(); w.phase == phaseUnstarted {
			w.commit()
		}
		if w.phase == phaseReplaced {
			err = http.ErrHandlerTimeout
		} else if conn, buffered, err = http.NewResponseController(w.out).Hijack(); err == nil {
			w.phase, w.result = phaseHijacked, adapter.Result{}
			w.attempt.BeginClientWait() // never ended, so that idle_timeout does not apply
			w.attempt.BeginStream()
		}
	})
	return conn, buffered, err
}

// Push implements http.Pusher.
func (w *responseWriter) Push(target string, opts *http.PushOptions) error {
	if pusher, isPusher := w.Unwrap().(http.Pusher); isPusher {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}

// CloseNotify implements http.CloseNotifier, which Gin's streams require.
func (w *responseWriter) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.call.request.Context(), func() { closed <- true })
	return closed
}
