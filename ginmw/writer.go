package ginmw

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

// notWritten is the Size of a gin.ResponseWriter whose header has not been written.
const notWritten = -1

// innerWriter is a gin.ResponseWriter over one of httpmw's. As in Gin, WriteHeader only sets the status.
type innerWriter struct {
	http.ResponseWriter
	pusher        http.Pusher
	status, size  int
	sentStatus    atomic.Int64 // the status that httpmw has received, or 0
	hasCopyFailed bool

	// gin is nil while the writer's caller may be the goroutine of a timeout, which must not read it.
	gin *gin.Context
	// priorErrorCount is len(gin.Errors) at the start of the response. Those errors cannot have truncated it.
	priorErrorCount int
	hasStarted      bool
}

// recordStart runs when a status is set, as a renderer first does, or else at the first write.
// Inner middleware that buffers the body may delay that write until the renderer has failed.
func (w *innerWriter) recordStart() {
	if w.gin != nil {
		w.priorErrorCount, w.hasStarted = len(w.gin.Errors), true
	}
}

func (w *innerWriter) getSentStatus() int { return int(w.sentStatus.Load()) }

func (w *innerWriter) Status() int                 { return w.status }
func (w *innerWriter) Size() int                   { return w.size }
func (w *innerWriter) Written() bool               { return w.size != notWritten }
func (w *innerWriter) Pusher() http.Pusher         { return w.pusher }
func (w *innerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *innerWriter) WriteHeader(status int) {
	if status > 0 && !w.Written() {
		w.status = status
		w.recordStart()
	}
}

// WriteHeaderNow delays an error status, because AbortWithError records its error afterwards.
func (w *innerWriter) WriteHeaderNow() {
	if w.size = max(w.size, 0); w.status < http.StatusBadRequest {
		w.sendStatus(w.status)
	}
}

func (w *innerWriter) sendStatus(status int) {
	if w.getSentStatus() == 0 {
		w.sentStatus.Store(int64(status))
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *innerWriter) startBody() {
	if !w.hasStarted {
		w.recordStart()
	}
	w.size = max(w.size, 0)
	w.sendStatus(w.status)
}

// Write sends no status for an empty p, which gin-contrib/gzip writes after a handler has only recorded an error.
func (w *innerWriter) Write(p []byte) (int, error) {
	if w.size = max(w.size, 0); len(p) == 0 {
		return 0, nil
	}
	w.startBody()
	n, err := w.ResponseWriter.Write(p)
	w.size += n
	return n, err
}

func (w *innerWriter) WriteString(s string) (int, error) {
	w.startBody()
	n, err := io.WriteString(w.ResponseWriter, s)
	w.size += n
	return n, err
}

// ReadFrom records whether an io.Copy has left the body truncated.
func (w *innerWriter) ReadFrom(src io.Reader) (int64, error) {
	n, err := io.Copy(struct{ io.Writer }{w}, src)
	w.hasCopyFailed = w.hasCopyFailed || err != nil && w.Written()
	return n, err
}

func (w *innerWriter) Flush() {
	w.startBody()
	_ = http.NewResponseController(w.ResponseWriter).Flush() // http.Flusher cannot report an error
}

func (w *innerWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.size = max(w.size, 0)
	}
	return conn, buffered, err
}

func (w *innerWriter) CloseNotify() <-chan bool {
	if notifier, isNotifier := w.ResponseWriter.(interface{ CloseNotify() <-chan bool }); isNotifier {
		return notifier.CloseNotify()
	}
	return nil
}

// outerWriter is the writer that httpmw sends to. It records the status and the
// body's size, which differ from innerWriter's if httpmw has replaced the response.
type outerWriter struct {
	gin.ResponseWriter
	inner        *innerWriter
	status, size int
}

func (w *outerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// WriteHeader ignores a second final status, which Gin would use if it has not sent the first.
func (w *outerWriter) WriteHeader(status int) {
	if w.status < http.StatusOK {
		w.status = status
		w.ResponseWriter.WriteHeader(status)
	}
}

// Write declares the length of a rejection, which is one write. gin-contrib/gzip
// sends an error uncompressed, but would append a gzip header to it at a flush.
func (w *outerWriter) Write(p []byte) (int, error) {
	if w.status >= http.StatusBadRequest && w.status != w.inner.getSentStatus() && w.Header().Get("Content-Encoding") != "" {
		w.Header().Set("Content-Length", strconv.Itoa(len(p)))
	}
	n, err := w.ResponseWriter.Write(p)
	w.size += n
	return n, err
}

func (w *outerWriter) WriteString(s string) (int, error) {
	n, err := w.ResponseWriter.WriteString(s)
	w.size += n
	return n, err
}

// Hijack first sends any status that was written, such as a WebSocket library's 101.
func (w *outerWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.status != 0 {
		w.WriteHeaderNow()
	}
	return w.ResponseWriter.Hijack()
}

// closedWriter discards an error that outer middleware renders after a fallback or a rejection.
type closedWriter struct{ gin.ResponseWriter }

func (closedWriter) WriteHeader(int)                   {}
func (closedWriter) Write(p []byte) (int, error)       { return len(p), nil }
func (closedWriter) WriteString(s string) (int, error) { return len(s), nil }
