// Package redistest starts Redis servers for tests, on free loopback ports.
//
// With redis-server on PATH the servers are real. Without it, [Start] returns a
// miniredis, and a test that needs a real server is skipped, or fails if
// SEAWALL_REQUIRE_REDIS is 1.
package redistest

import (
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

const serverExecutable = "redis-server"

// Start returns the address of a server that runs until the test ends.
func Start(t testing.TB) string {
	t.Helper()
	if checkInstalled(t) {
		return StartServer(t).Addr
	}
	return StartMiniredis(t)
}

// HasRealServer reports whether [Start] returns a real server.
func HasRealServer() bool {
	_, err := exec.LookPath(serverExecutable)
	return err == nil
}

// StartMiniredis returns the address of a miniredis whose keys expire in real time,
// or later on a busy machine.
func StartMiniredis(t testing.TB) string {
	t.Helper()
	m := miniredis.RunT(t)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		const step = 5 * time.Millisecond
		for t.Context().Err() == nil {
			time.Sleep(step)
			m.FastForward(step)
		}
	}()
	t.Cleanup(func() { <-exited })
	return m.Addr()
}

// StartUnresponsive returns an address that accepts connections and never replies, like
// a frozen server. It needs no redis-server.
func StartUnresponsive(t testing.TB) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l.Addr().String()
}

// Client returns a client with default options, closed when the test ends.
func Client(t testing.TB, addr string) *redis.Client {
	return closeOnCleanup(t, redis.NewClient(&redis.Options{Addr: addr}))
}

// WaitUntil fails the test unless done returns true within timeout.
func WaitUntil(t testing.TB, timeout time.Duration, description string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > timeout {
			t.Fatalf("timed out after %v waiting for %s", timeout, description)
		}
	}
}

func closeOnCleanup[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func checkInstalled(t testing.TB) bool {
	t.Helper()
	found := HasRealServer()
	if !found && os.Getenv("SEAWALL_REQUIRE_REDIS") == "1" {
		t.Fatal("SEAWALL_REQUIRE_REDIS is set, and " + serverExecutable + " is not on PATH")
	}
	return found
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
