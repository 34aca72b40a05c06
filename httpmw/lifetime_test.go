package httpmw_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/seawall-go/seawall/httpmw"
)

// blockingWriter blocks in Write and Flush until release is closed.
type blockingWriter struct {
	header           http.Header
	entered, release chan struct{}
}

func (w *blockingWriter) Header() http.Header { return w.header }
func (w *blockingWriter) WriteHeader(int)     {}

func (w *blockingWriter) Flush() {
	close(w.entered)
	<-w.release
}

func (w *blockingWriter) Write(p []byte) (int, error) {
	w.Flush()
	return len(p), nil
}

func TestWriteThatOutlivesHandlerReachesNoCacheEntry(t *testing.T) {
	for name, write := range map[string]func(http.ResponseWriter){
		"Write":       func(w http.ResponseWriter) { _, _ = w.Write([]byte("secret")) },
		"WriteString": func(w http.ResponseWriter) { _, _ = io.WriteString(w, "secret") },
		"Flush":       flush,
		"ReadFrom":    func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(strings.NewReader("secret")) },
		"ReadFrom a file": func(w http.ResponseWriter) {
			if file, err := os.Open("doc.go"); err == nil {
				defer file.Close()
				_, _ = w.(io.ReaderFrom).ReadFrom(io.LimitReader(file, 10))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			middleware := httpmw.Middleware(newGuard(t, `policies: {p: {inbound: /, timeout: 1m, last_good: {}}}`))
			serve := func(w http.ResponseWriter, user string, handler http.HandlerFunc) {
				r := httptest.NewRequest(http.MethodGet, "/", nil)
				r.Header.Set("Authorization", user)
				middleware(handler).ServeHTTP(w, r)
			}
			for range 20 { // the engine's pool drops calls at random under the race detector
				slow := &blockingWriter{make(http.Header), make(chan struct{}), make(chan struct{})}
				done := make(chan struct{})
				serve(httptest.NewRecorder(), "alice", respondOK("alice's"))
				serve(slow, "alice", func(w http.ResponseWriter, _ *http.Request) {
					go func() {
						defer close(done)
						write(w)
						w.Header().Set("X-Secret", "1")
						w.WriteHeader(http.StatusTeapot)
						if _, _, err := http.NewResponseController(w).Hijack(); err == nil {
							t.Error("Hijack succeeded after the handler returned")
						}
					}()
					<-slow.entered
				})
				serve(httptest.NewRecorder(), "bob", func(w http.ResponseWriter, _ *http.Request) {
					fmt.Fprint(w, "bob's")
					close(slow.release)
					<-done
				})
				for _, user := range []string{"alice", "bob"} {
					w := httptest.NewRecorder()
					serve(w, user, failingHandler)
					if w.Body.String() != user+"'s" || w.Header().Get("X-Secret") != "" {
						t.Fatalf("the entry of %s is %q with header %v", user, w.Body, w.Header())
					}
				}
			}
		})
	}
}

func TestErrorWrittenAfterMiddlewareReturnsReachesClient(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		unwritten := make(chan http.ResponseWriter, 1)
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(w, r)
				select {
				case inner := <-unwritten:
					respond(http.StatusNotFound, "missing", "X-Error: 1")(inner, r)
				default:
				}
			})
		}
		s.start(allFeatures)
		s.get(respondOK("good"), "/")
		s.get(func(w http.ResponseWriter, _ *http.Request) { unwritten <- w }, "/").assertResponse(404, "missing").assertField("X-Error", "1")
		s.get(failingHandler, "/").assertLastGood("good")
	})
}

func TestOuterWriteHeaderHookMayUseInnerWriter(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		inner := make(chan http.ResponseWriter, 1)
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(hookedWriter{w, func() { (<-inner).Header().Set("X-Hook", "1") }}, r)
			})
		}
		s.start(`last_good: {}`)
		s.get(func(w http.ResponseWriter, r *http.Request) { inner <- w; respondOK("good")(w, r) }, "/").assertField("X-Hook", "1")
	})
}

type hookedWriter struct {
	http.ResponseWriter
	beforeHeader func()
}

func (w hookedWriter) WriteHeader(status int) {
	w.beforeHeader()
	w.ResponseWriter.WriteHeader(status)
}
