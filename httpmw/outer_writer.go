package httpmw

import (
	"io"
	"maps"
	"net/http"
	"reflect"
	"strings"
)

// findWriter returns the first of w and the writers that it wraps that is a T.
func findWriter[T any](w http.ResponseWriter) (found T, isFound bool) {
	for ; w != nil && !isFound; w = unwrapWriter(w) {
		found, isFound = w.(T)
	}
	return found, isFound
}

func unwrapWriter(w http.ResponseWriter) http.ResponseWriter {
	if wrapper, isWrapper := w.(interface{ Unwrap() http.ResponseWriter }); isWrapper {
		return wrapper.Unwrap()
	}
	return nil
}

// notifyOuterMiddleware calls update on the response of the nearest [Middleware]
// outside this one, if there is one and its handler has not returned.
func (w *responseWriter) notifyOuterMiddleware(update func(outer *response)) {
	if outer, isFound := findWriter[*responseWriter](w.out); isFound {
		outer.runIfActive(func() { update(&outer.response) })
	}
}

// isErrorWrittenLate reports whether an outer writer has the hooks of echo.Response. A handler
// there that writes nothing has returned an error, which is written after the middleware returns.
func (w *responseWriter) isErrorWrittenLate() bool {
	_, isFound := findWriter[interface {
		Before(func())
		After(func())
	}](w.out)
	return isFound
}

// mayCompressOutside reports whether an outer writer has to be closed, as a compressor
// does. The body that it encodes would not end until the handler returns.
func (w *responseWriter) mayCompressOutside() bool {
	_, isFound := findWriter[io.Closer](w.out)
	return isFound
}

// removeBodyFields deletes from h the fields that outer middleware has set for the handler's body.
func (w *responseWriter) removeBodyFields(h http.Header) {
	if len(h) > 0 {
		keepsEncoding := h["Content-Encoding"] != nil && w.mayEncodeOutside()
		maps.DeleteFunc(h, func(name string, _ []string) bool {
			return isBodyField(name) && (!keepsEncoding || !strings.EqualFold(name, "Content-Encoding"))
		})
	}
}

// mayEncodeOutside reports whether an outer writer could apply a Content-Encoding that outer
// middleware has set. If not, that field describes a body that the handler encodes.
func (w *responseWriter) mayEncodeOutside() bool {
	for out := w.out; out != nil; out = unwrapWriter(out) {
		t := reflect.TypeOf(out)
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if _, isOwn := out.(*responseWriter); !isOwn && !strings.HasPrefix(t.PkgPath(), "net/http") {
			return true
		}
	}
	return false
}
