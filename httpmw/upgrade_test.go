package httpmw_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
)

// rawEcho sends its 101 through the ResponseWriter, and then hijacks the connection.
func rawEcho(w http.ResponseWriter, _ *http.Request) {
	addFields(w.Header(), []string{"Connection: Upgrade", "Upgrade: echo"})
	w.WriteHeader(http.StatusSwitchingProtocols)
	if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
		defer conn.Close()
		_, _ = io.Copy(conn, buffered) // until the client disconnects
	}
}

func TestBodyOf101IsWritable(t *testing.T) {
	runOnSockets(t, everyLayout, restrictToHTTP1(func(s *fixture) {
		s.start(allFeatures)
		s.setHandler(rawEcho)
		conn := s.open(s.newRequest("GET", "/", nil, "Connection: Upgrade", "Upgrade: echo")).Body.(io.ReadWriteCloser)
		fmt.Fprint(conn, "ping")
		actual, err := io.ReadAll(io.LimitReader(conn, 4))
		requireNoError(s.T, err)
		assertEqual(s, "echo", string(actual), "ping")
		s.waitForPermitsInUse(1)
		conn.Close()
		s.waitForPermitsInUse(0)
		s.get(failingHandler, "/").assertNoFallback()
	}))
}

func TestStreamRequestHeadersDoNotDisableTimeout(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, restrictToHTTP1(func(s *fixture) {
		s.start(`timeout: 1s`)
		s.get(blockUntilCancelled, "/", "Connection: Upgrade", "Upgrade: websocket", "Accept: text/event-stream").assertStatus(504)
	}))
}

func TestHijackFailsAfterTimeout(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`timeout: 1s`)
		s.get(func(w http.ResponseWriter, r *http.Request) {
			blockUntilCancelled(w, r)
			_, _, err := http.NewResponseController(w).Hijack()
			assertEqual(s, "rejected", errors.Is(err, http.ErrHandlerTimeout) || errors.Is(err, http.ErrNotSupported), true)
		}, "/").assertStatus(504)
	})
}
