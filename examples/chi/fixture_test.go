package main

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

const testToken = "test-admin-token"

// outputBuffer collects the program's output. It is safe for concurrent use.
type outputBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *outputBuffer) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *outputBuffer) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// instance is the running program. Its addresses are parsed from its output.
type instance struct {
	*testing.T
	out                           *outputBuffer
	client                        *http.Client
	shop, catalogue, admin, rules string
	stop                          func()
}

func startShop(t *testing.T, cfg config) *instance {
	t.Helper()
	cfg.addr, cfg.adminAddr, cfg.token = anyLoopbackPort, anyLoopbackPort, testToken
	in := &instance{T: t, out: new(outputBuffer), client: &http.Client{Transport: new(http.Transport)}}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx, cfg, in.out, slog.New(slog.DiscardHandler)); err != nil {
			t.Error(err)
		}
	}()
	in.stop = func() {
		in.client.CloseIdleConnections()
		cancel()
		<-done
	}
	t.Cleanup(in.stop)
	in.shop = in.waitForOutput(`The shop is at (\S+)\.`)
	in.catalogue = in.waitForOutput(`(\S+)/restore`)
	in.admin = in.waitForOutput(`Admin page +(\S+)/`)
	in.rules = in.waitForOutput(`Rules +(.+)`)
	return in
}

// waitUntil polls, because these tests run on real sockets and the real clock.
func (in *instance) waitUntil(description string, condition func() bool) {
	in.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(25 * time.Millisecond) {
		if in.Failed() || time.Now().After(deadline) {
			in.Fatalf("timed out waiting for %s. The program printed:\n%s", description, in.out)
		}
	}
}

// waitForOutput waits for output that matches, and returns its last group.
func (in *instance) waitForOutput(pattern string) string {
	in.Helper()
	var match []string
	in.waitUntil(pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(in.out.String())
		return match != nil
	})
	return match[len(match)-1]
}

type response struct {
	status int
	header http.Header
	marker string
	body   string
}

func (in *instance) send(method, url, body string) response {
	in.Helper()
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		in.Fatal(err)
	}
	if strings.HasPrefix(url, in.admin+"/") {
		req.Header.Set("Authorization", "Bearer "+testToken)
	}
	resp, err := in.client.Do(req)
	if err != nil {
		in.Fatal(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		in.Fatal(err)
	}
	return response{resp.StatusCode, resp.Header, resp.Header.Get("Seawall-Degraded"), string(text)}
}

func (in *instance) get(path string) response { return in.send(http.MethodGet, in.shop+path, "") }

func (in *instance) checkout() response { return in.send(http.MethodPost, in.shop+"/checkout", "") }

func (in *instance) postToCatalogue(path string) { in.send(http.MethodPost, in.catalogue+path, "") }

// waitForResponse requests path until the response has status 200 and that degradation marker.
func (in *instance) waitForResponse(path, marker string) (got response) {
	in.Helper()
	in.waitUntil(path+" with marker "+marker, func() bool {
		got = in.get(path)
		return got.status == http.StatusOK && got.marker == marker
	})
	return got
}

// applyOverride makes a change through the admin API.
func (in *instance) applyOverride(json string) {
	in.Helper()
	if got := in.send(http.MethodPost, in.admin+"/api/overrides", json); got.status != http.StatusOK {
		in.Fatalf("%s: %v", json, got)
	}
}

// sendUntilRejected requests a product repeatedly, and returns the first 429 response.
func (in *instance) sendUntilRejected() response {
	in.Helper()
	for range 2000 {
		if got := in.get("/products/1"); got.status == http.StatusTooManyRequests {
			return got
		}
	}
	in.Fatal("none of 2000 requests was rejected")
	return response{}
}
