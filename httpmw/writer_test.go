package httpmw_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestFirstEventArrivesWhileHandlerRuns(t *testing.T) {
	runOnSockets(t, everyLayout, func(s *fixture) {
		s.start(allFeatures)
		for _, contentType := range []string{"text/event-stream", "application/x-ndjson"} {
			seen := make(chan struct{})
			s.setHandler(func(w http.ResponseWriter, r *http.Request) {
				respondOK("one\n", "Content-Type: "+contentType)(w, r)
				assertEqual(s, "Flush", http.NewResponseController(w).Flush(), nil)
				<-seen
				fmt.Fprint(w, "two\n")
			})
			events := bufio.NewScanner(s.open(s.newRequest("GET", "/", nil)).Body)
			events.Scan()
			assertEqual(s, "first event", events.Text(), "one")
			close(seen)
			events.Scan()
			assertEqual(s, "second event", events.Text(), "two")
		}
	})
}

func TestDeadlinesReachConnection(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.start(allFeatures)
		s.setHandler(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			assertEqual(s, "EnableFullDuplex", control.EnableFullDuplex(), nil)
			assertEqual(s, "SetWriteDeadline", control.SetWriteDeadline(time.Now().Add(time.Hour)), nil)
			assertEqual(s, "SetReadDeadline", control.SetReadDeadline(time.Now().Add(time.Millisecond)), nil)
			_, err := io.ReadAll(r.Body)
			fmt.Fprint(w, errors.Is(err, os.ErrDeadlineExceeded))
		})
		s.do(s.newRequest("POST", "/", s.newStalledUpload())).assertResponse(200, "true")
	})
}

// newStalledUpload sends one byte and then nothing, until the test ends.
func (s *fixture) newStalledUpload() io.Reader {
	r, w := io.Pipe()
	s.Cleanup(func() { w.Close() })
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader("x"), r), r}
}

// readFromSpy counts the bytes that sendfile could have sent.
type readFromSpy struct {
	http.ResponseWriter
	sent *int64
}

func (w readFromSpy) ReadFrom(src io.Reader) (int64, error) {
	file := src
	if limited, ok := src.(*io.LimitedReader); ok {
		file = limited.R
	}
	n, err := io.Copy(w.ResponseWriter, src)
	if _, ok := file.(syscall.Conn); ok {
		*w.sent += n
	}
	return n, err
}

func TestFileUsesSendfile(t *testing.T) {
	content := strings.Repeat("x", 100<<10)
	path := filepath.Join(t.TempDir(), "a.txt")
	requireNoError(t, os.WriteFile(path, []byte(content), 0o600))
	copyFile := func(w http.ResponseWriter, _ *http.Request) {
		if f, err := os.Open(path); err == nil {
			defer f.Close()
			_, _ = io.Copy(w, f) // the body is checked
		}
	}
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		sent := make(chan int64, 1)
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				var n int64
				next.ServeHTTP(readFromSpy{w, &n}, r)
				sent <- n
			})
		}
		s.start(``)
		for _, serve := range []http.HandlerFunc{copyFile, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, path) }} {
			s.apply(`timeout: 1m, breaker: {}, default: {body: default}`)
			s.get(serve, "/").assertResponse(200, content)
			assertEqual(s, "bytes sent as a file", <-sent, int64(len(content)))

			s.apply(`last_good: {}`)
			s.get(serve, "/").assertResponse(200, content)
			<-sent
			s.get(failingHandler, "/").assertLastGood(content)
			<-sent
		}
	})
}

func TestCloseNotifyReportsDisconnect(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.start(allFeatures)
		s.setHandler(func(w http.ResponseWriter, _ *http.Request) {
			closed := w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
			flush(w)
			<-closed
		})
		s.open(s.newRequest("POST", "/", nil)).Body.Close()
		s.waitForHandlers()
	})
}

func TestRetainedWriterReachesNoOtherResponse(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.start(allFeatures)
		retained := make(chan http.ResponseWriter, 1)
		s.get(func(w http.ResponseWriter, _ *http.Request) { retained <- w }, "/")
		s.get(func(w http.ResponseWriter, _ *http.Request) {
			stale := <-retained
			stale.Header().Set("X-Stale", "a")
			_, err := fmt.Fprint(stale, "stale")
			fmt.Fprint(w, err != nil)
		}, "/").assertResponse(200, "true").assertField("X-Stale")
	})
}
