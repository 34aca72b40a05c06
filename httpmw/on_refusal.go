package httpmw

import (
	"cmp"
	"log"
	"net/http"
	"runtime/debug"

	"github.com/seawall-go/seawall/verdict"
)

// rejectionWriter buffers what the function of [OnRefusal] writes, so that its length is known.
type rejectionWriter struct {
	header http.Header
	status int
	body   []byte
}

func (w *rejectionWriter) Header() http.Header { return w.header }

func (w *rejectionWriter) WriteHeader(status int) {
	if w.status == 0 && status >= 200 && status <= 599 {
		w.status = status
	}
}

func (w *rejectionWriter) Write(p []byte) (int, error) {
	w.body = append(w.body, p...)
	return len(p), nil
}

// callOnRefusal returns what the function of [OnRefusal] writes, and copies its fields to h. A panic leaves h unchanged.
func (w *responseWriter) callOnRefusal(h http.Header, refusal *verdict.Refusal) (status int, body []byte) {
	r := cmp.Or(w.requestSnapshot, w.call.request)
	defer recoverAndLog(r, "the OnRefusal function")
	buffer := rejectionWriter{header: h.Clone()}
	w.call.config.onRefusal(&buffer, r, refusal)
	replaceHeader(h, buffer.header)
	return buffer.status, buffer.body
}

// recoverAndLog is deferred around code that may run on a timer's goroutine, where a panic
// would end the process. It logs the panic where net/http logs a handler's.
func recoverAndLog(r *http.Request, source string) {
	if value := recover(); value != nil {
		logger := log.Default()
		if server, isServer := r.Context().Value(http.ServerContextKey).(*http.Server); isServer {
			logger = cmp.Or(server.ErrorLog, logger)
		}
		logger.Printf("httpmw: %s panicked: %v\n%s", source, value, debug.Stack())
	}
}
