package httpmw_test

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"
)

// gzipWithEarlyHeader sets Content-Encoding before the handler runs, and sets no Vary.
func gzipWithEarlyHeader(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept-Encoding") != "gzip" {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		defer zipped.Close()
		next.ServeHTTP(gzipWriter{w, zipped}, r)
	})
}

type gzipWriter struct {
	http.ResponseWriter
	zipped io.Writer
}

func (w gzipWriter) Write(p []byte) (int, error) { return w.zipped.Write(p) }

// getDecoded is get for a client that accepts one encoding, and decodes no other.
func (s *fixture) getDecoded(h http.Handler, target, encoding string) response {
	s.Helper()
	actual := s.get(h.ServeHTTP, target, "Accept-Encoding: "+encoding)
	if used := actual.Header.Get("Content-Encoding"); used == "" || used == "identity" {
		return actual
	}
	actual.assertField("Content-Encoding", encoding)
	zipped, err := gzip.NewReader(strings.NewReader(actual.body))
	requireNoError(s.T, err)
	plain, err := io.ReadAll(zipped)
	requireNoError(s.T, err)
	actual.body = string(plain)
	return actual
}

// assertEntriesDecode stores an entry in one encoding, and requests it in both.
func (s *fixture) assertEntriesDecode(inner func(http.Handler) http.Handler) {
	good := inner(respondOK("good", "Content-Type: text/plain"))
	for storedEncoding, other := range map[string]string{"gzip": "identity", "identity": "gzip"} {
		s.getDecoded(good, "/"+storedEncoding, storedEncoding).assertResponse(200, "good")
		s.getDecoded(inner(failingHandler), "/"+storedEncoding, storedEncoding).assertLastGood("good")
		if actual := s.getDecoded(inner(failingHandler), "/"+storedEncoding, other); actual.StatusCode == http.StatusOK {
			actual.assertLastGood("good")
		} else {
			actual.assertNoFallback()
		}
	}
	s.apply(`default: {body: default}`)
	s.getDecoded(inner(failingHandler), "/", "gzip").assertMarked(200, "default", "default; cause=failure")
}

func TestFallbackDecodesWithInnerCompressor(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		s.assertEntriesDecode(gzipWithEarlyHeader)
	})
}

func TestFallbackDecodesWithOuterCompressor(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.outer = gzipWithEarlyHeader
		s.start(`last_good: {shared: true}, timeout: 1m`)
		s.assertEntriesDecode(func(h http.Handler) http.Handler { return h })
		s.apply(`timeout: 5ms, default: {body: default}`)
		s.getDecoded(http.HandlerFunc(blockUntilCancelled), "/", "gzip").assertMarked(200, "default", "default; cause=timeout")
	})
}

func TestBodyDecodedByNetHTTPIsCachedDecoded(t *testing.T) {
	runOnSockets(t, transportOnly, func(s *fixture) {
		s.start(`last_good: {shared: true}`)
		s.frontend.transport.DisableCompression = false
		assertEqual(s, "decoded", s.get(gzipWithEarlyHeader(respondOK("good")).ServeHTTP, "/").assertResponse(200, "good").Uncompressed, true)
		s.get(failingHandler, "/").assertLastGood("good").assertField("Content-Encoding")
	})
}
