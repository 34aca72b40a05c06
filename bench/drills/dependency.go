package main

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// health is the state of a dependency.
type health string

const (
	healthy health = "up"
	dead    health = "dead" // refuses connections
	hung    health = "hung" // accepts requests and never responds
	failing health = "500s"
)

const productSize = 2048

// credentialHeaders returns the headers that callers authenticate with.
func credentialHeaders() []string { return []string{"Authorization", "Cookie", "X-Api-Key"} }

// label returns the prefix of a product page, which identifies the path and the caller.
func label(path string, h http.Header) string {
	var caller string
	for _, name := range credentialHeaders() {
		caller += h.Get(name)
	}
	return path + " for " + caller + ";"
}

// dependency serves products on a loopback port of its own.
type dependency struct {
	addr   string
	calls  atomic.Int64
	health atomic.Value

	mu     sync.Mutex
	server *http.Server // nil while dead
}

func startDependency() (*dependency, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	d := &dependency{addr: listener.Addr().String()}
	d.health.Store(healthy)
	d.serve(listener)
	return d, nil
}

func (d *dependency) serve(listener net.Listener) {
	server := &http.Server{Handler: d}
	d.server = server
	go func() { _ = server.Serve(listener) }() // ends when the dependency dies
}

func (d *dependency) setHealth(h health) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.health.Store(h)
	switch {
	case h == dead && d.server != nil:
		server := d.server
		d.server = nil
		return server.Close()
	case h != dead && d.server == nil:
		listener, err := net.Listen("tcp", d.addr)
		if err != nil {
			return err
		}
		d.serve(listener)
	}
	return nil
}

func (d *dependency) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.calls.Add(1)
	switch d.health.Load() {
	case healthy:
		// With the other credential headers, the guard must detect that the response is private.
		if r.Header.Get("Cookie") != "" {
			w.Header().Set("Cache-Control", "private")
		}
		writeProduct(w, product(label(r.URL.Path, r.Header)))
	case hung:
		<-r.Context().Done()
	default:
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func product(label string) []byte {
	return fmt.Append(nil, label, strings.Repeat(".", max(0, productSize-len(label))))
}

func writeProduct(w http.ResponseWriter, page []byte) {
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("Content-Length", strconv.Itoa(len(page)))
	_, _ = w.Write(page) // the load generator counts disconnected clients
}
