package ginmw_test

import (
	"errors"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/gin-gonic/gin"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/rules"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.TestMode)
	m.Run()
}

// fixture is a router with outer middleware that records what it sees, and a server on a fake clock.
type fixture struct {
	*testing.T
	guard  *seawall.Guard
	router *gin.Engine
	client *http.Client
	// outer is what the outermost middleware saw at the end of the latest request.
	outer atomic.Pointer[observation]
}

type observation struct {
	status, size int
	err          error
	isAborted    bool
}

// runWithPolicy runs test with the policy "items", whose keys are given in YAML flow style.
func runWithPolicy(t *testing.T, policy string, test func(f *fixture), opts ...seawall.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		set, err := rules.Parse([]byte("policies: {items: {" + policy + "}}"))
		if err != nil {
			t.Fatal(err)
		}
		f := &fixture{T: t, router: gin.New()}
		if f.guard, err = seawall.New(set, append([]seawall.Option{seawall.WithLogger(slog.New(slog.DiscardHandler))}, opts...)...); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = f.guard.Close() })
		f.router.Use(func(c *gin.Context) {
			c.Next()
			seen := observation{status: c.Writer.Status(), size: c.Writer.Size(), isAborted: c.IsAborted()}
			if last := c.Errors.Last(); last != nil {
				seen.err = last.Err
			}
			f.outer.Store(&seen)
		}, gin.RecoveryWithWriter(nil))
		server := httptest.NewTestServer(t, f.router)
		server.Config.ErrorLog = log.New(failingWriter{t}, "", 0) // such as a superfluous WriteHeader
		f.client = server.Client()
		test(f)
	})
}

type failingWriter struct{ t *testing.T }

func (w failingWriter) Write(p []byte) (int, error) {
	w.t.Errorf("unexpected log line: %s", p)
	return len(p), nil
}

// send sends request, such as "GET /items/1", with header given as names and values.
func (f *fixture) send(request string, header ...string) *http.Response {
	f.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, _ := http.NewRequest(method, "http://shop.test"+path, nil)
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := f.client.Do(req)
	if err != nil {
		f.Fatal(err)
	}
	return resp
}

// anyBody makes assertResponse skip the comparison of the body.
const anyBody = "*"

func (f *fixture) assertResponse(request string, expectedStatus int, expectedBody string, header ...string) http.Header {
	f.Helper()
	resp := f.send(request, header...)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != expectedStatus || expectedBody != anyBody && strings.TrimSpace(string(body)) != expectedBody {
		f.Errorf("%s: got %d %q (error %v), expected %d %q", request, resp.StatusCode, body, err, expectedStatus, expectedBody)
	}
	synctest.Wait()
	return resp.Header
}

func (f *fixture) assertOuter(expected observation) {
	f.Helper()
	if got := *f.outer.Load(); got != expected {
		f.Errorf("outer middleware saw %+v, expected %+v", got, expected)
	}
}

const (
	route    = `inbound: "/items/{id}", `
	lastGood = route + `last_good: {shared: true}, `
	breaker  = `breaker: {min_calls: 2}`
)

var errDatabase = errors.New("the database is down")
