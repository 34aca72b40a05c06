package echomw

import (
	"fmt"
	"net/http"
	"sync/atomic"
)

// unrenderedErrorKey is a header key without values, which marks the status of an error that outer middleware
// or Echo will render. A fallback or a timeout may have the same status, but never has the handler's header.
const unrenderedErrorKey = "Seawall-Unrendered-Error"

// outerWriter is the writer that httpmw sends to.
type outerWriter struct {
	http.ResponseWriter
	hasStatus bool // a final status has been written
	// hidesResponse is set when the handler has returned nil without writing. That is a success,
	// but httpmw would expect an error to follow if it found an echo.Response through Unwrap.
	hidesResponse atomic.Bool
}

func (w *outerWriter) Unwrap() http.ResponseWriter {
	if w.hidesResponse.Load() {
		return nil
	}
	return w.ResponseWriter
}

// WriteHeader ignores the status of an unrendered error, and a second final status, which Echo would log as an error.
func (w *outerWriter) WriteHeader(status int) {
	if w.hasStatus {
		return
	}
	if _, isUnrendered := w.Header()[unrenderedErrorKey]; !isUnrendered {
		w.hasStatus = status >= http.StatusOK || status == http.StatusSwitchingProtocols
		w.ResponseWriter.WriteHeader(status)
	}
}

// FlushError recovers the panic of an echo.Response whose writer cannot flush. On the
// timeout's goroutine, no recovery middleware would.
func (w *outerWriter) FlushError() (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("%w: %v", http.ErrNotSupported, value)
		}
	}()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// closedWriter discards an error that is rendered after the response, by code that ignores Response.Committed.
type closedWriter struct{ http.ResponseWriter }

func (closedWriter) WriteHeader(int)               {}
func (closedWriter) Write(p []byte) (int, error)   { return len(p), nil }
func (w closedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// discardWriter receives an error's response when only its status is needed.
type discardWriter struct{ header http.Header }

func (w discardWriter) Header() http.Header       { return w.header }
func (discardWriter) WriteHeader(int)             {}
func (discardWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardWriter) Flush()                      {}
