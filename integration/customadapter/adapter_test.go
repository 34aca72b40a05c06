// Package customadapter shows that docs/architecture.md is enough to write an inbound adapter in under
// 100 lines. The adapter serves a made-up protocol over TCP, with one line for each message:
//
//	request:  <name>
//	response: OK <value> | DEGRADED <marker> <value> | REJECTED <cause> <retry delay> | ERROR <message>
package customadapter

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

type lookupFunc func(ctx context.Context, name string) (string, error)

// serveConnection writes one response for each request on conn, until the client closes it.
func serveConnection(ctx context.Context, endpoint *seawall.Endpoint, conn net.Conn, lookup lookupFunc) {
	defer conn.Close()
	peer := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
	for scanner := bufio.NewScanner(conn); scanner.Scan(); {
		name := scanner.Text()
		request := adapter.Request{Path: "/" + name, Peer: peer, IsRead: true}
		value, summary, err := endpoint.Execute[string](ctx, &request, &lineHandler{lookup, name})
		switch {
		case summary.Refusal != nil:
			fmt.Fprintf(conn, "REJECTED %s %s\n", summary.Refusal.Cause, summary.Refusal.RetryAfter)
		case err != nil:
			fmt.Fprintf(conn, "ERROR %q\n", err)
		case summary.Mark.Degraded():
			fmt.Fprintf(conn, "DEGRADED %s %q\n", summary.Mark, value)
		default:
			fmt.Fprintf(conn, "OK %q\n", value)
		}
	}
}

type lineHandler struct {
	lookup lookupFunc
	name   string
}

func (h *lineHandler) Header(string) []string { return nil }

func (h *lineHandler) LimitKey(rules.KeyKind, string) (string, bool) { return "", false }

func (h *lineHandler) SendRequest(ctx context.Context, attempt adapter.Attempt) (string, adapter.Result) {
	value, err := h.lookup(ctx, h.name)
	if err != nil {
		return "", adapter.Result{Outcome: verdict.Failure, Err: err}
	}
	if recorder := attempt.RecordResponse(adapter.Result{}, adapter.ResponseHead{}); recorder != nil {
		recorder.AppendString(value)
	}
	return value, adapter.Result{}
}

func (h *lineHandler) DecodeFallback(f adapter.Fallback) (string, error) { return string(f.Body), nil }

func (h *lineHandler) DiscardResponse(string) {}

func (h *lineHandler) BuildCacheKey(*adapter.CacheKey) bool { return true }

const testRules = `
policies:
  lookup:
    inbound: /{name}
    limits: {quota: 5/h, by: ip}
    timeout: 200ms
    last_good: {shared: true}
`

func TestLineProtocolAdapter(t *testing.T) {
	set, err := rules.Parse([]byte(testRules))
	if err != nil {
		t.Fatal(err)
	}
	guard, err := seawall.New(set, seawall.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	defer guard.Close()
	var isBlocked atomic.Bool
	lookup := func(ctx context.Context, name string) (string, error) {
		if name == "invalid" {
			return "", errors.New("lookup failed")
		}
		if isBlocked.Load() {
			<-ctx.Done()
			return "", ctx.Err()
		}
		return "value of " + name, nil
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var server sync.WaitGroup
	defer server.Wait()
	defer listener.Close()
	endpoint := guard.Inbound("")
	server.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			server.Go(func() { serveConnection(t.Context(), endpoint, conn, lookup) })
		}
	})
	// Each request has its own connection, so the limit must count by address, not by port.
	assertResponse := func(name, expected string) {
		t.Helper()
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
		fmt.Fprintln(conn, name)
		response, err := bufio.NewReader(conn).ReadString('\n')
		if !regexp.MustCompile("^" + expected + "\n$").MatchString(response) {
			t.Errorf("request %q: response %q, error %v; expected %q", name, response, err, expected)
		}
	}

	assertResponse("a", `OK "value of a"`)
	assertResponse("invalid", `ERROR "lookup failed"`)
	isBlocked.Store(true)
	assertResponse("a", `DEGRADED last-good.*timeout "value of a"`)
	assertResponse("b", `REJECTED timeout 0s`)
	isBlocked.Store(false)
	assertResponse("b", `OK "value of b"`)
	assertResponse("b", `REJECTED limit 59m[0-9.]+s`)
}
