package httpmw_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/seawall-go/seawall/httpmw"
)

// serverLayouts are the positions of the Guard in a server. Each returns the frontend for backend.
var serverLayouts = map[string]func(f *fixture, backend http.Handler) http.Handler{
	"middleware": func(f *fixture, backend http.Handler) http.Handler { return httpmw.Middleware(f.guard)(backend) },
	"chi":        (*fixture).newRouter,
	"before-proxy": func(f *fixture, backend http.Handler) http.Handler {
		return httpmw.Middleware(f.guard)(newReverseProxy(f.startServer(backend)))
	},
	"behind-proxy": func(f *fixture, backend http.Handler) http.Handler {
		return newReverseProxy(httpmw.Transport(f.guard, f.startServer(backend)))
	},
}

func newReverseProxy(transport http.RoundTripper) http.Handler {
	return &httputil.ReverseProxy{
		Transport: transport, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "backend.test"}) },
	}
}

func echoMessages(w http.ResponseWriter, r *http.Request) {
	conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		kind, message, err := conn.ReadMessage()
		if err != nil || conn.WriteMessage(kind, message) != nil {
			return
		}
	}
}

// assertWebSocketEcho sends two messages to frontend, and sleeps for delay after each.
func (f *fixture) assertWebSocketEcho(frontend http.Handler, delay time.Duration) {
	returned := make(chan struct{})
	transport := f.startServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(returned)
		frontend.ServeHTTP(w, r)
	}))
	conn, _, err := (&websocket.Dialer{NetDialContext: transport.DialContext}).Dial("ws://site.test/", nil)
	requireNoError(f.T, err)
	for _, message := range []string{"one", "two"} {
		requireNoError(f.T, conn.WriteMessage(websocket.TextMessage, []byte(message)))
		_, actual, err := conn.ReadMessage()
		requireNoError(f.T, err)
		assertEqual(f, "echo", string(actual), message)
		time.Sleep(delay)
	}
	f.waitForPermitsInUse(1)
	conn.Close()
	f.waitForPermitsInUse(0)
	<-returned
	assertEqual(f, "failures", f.getPolicySnapshot().Traffic.Failed, 0)
}

func TestWebSocketEcho(t *testing.T) {
	for name, newFrontend := range serverLayouts {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, allFeatures)
			f.assertWebSocketEcho(newFrontend(f, http.HandlerFunc(echoMessages)), 0)
		})
	}
}

func TestWebSocketOutlivesTimeout(t *testing.T) {
	for name, newFrontend := range serverLayouts {
		t.Run(name, func(t *testing.T) {
			runWithFakeClock(t, allFeatures, func(f *fixture) {
				f.assertWebSocketEcho(newFrontend(f, http.HandlerFunc(echoMessages)), 2*time.Minute)
			})
		})
	}
}
