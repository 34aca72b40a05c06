package interop

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"

	"github.com/seawall-go/seawall/httpmw"
)

func TestEchoWritesReturnedErrorAndEntryStays(t *testing.T) {
	respond := func(status int, body string) echo.HandlerFunc {
		return func(c *echo.Context) error { return c.String(status, body) }
	}
	steps := []struct {
		handler echo.HandlerFunc
		status  int
		body    string
	}{
		{respond(200, "good"), 200, "good"},
		{func(*echo.Context) error { return errors.New("failed") }, 500, `{"message":"Internal Server Error"}`},
		{func(*echo.Context) error { return echo.ErrNotFound }, 404, `{"message":"Not Found"}`},
		{func(*echo.Context) error { panic("failed") }, 500, `{"message":"Internal Server Error"}`},
		{respond(503, "outage"), 200, "good"},
	}
	for name, c := range map[string]struct {
		policy string
		outer  []echo.MiddlewareFunc
	}{
		"last_good":         {policy: `last_good: {shared: true}`},
		"timeout":           {policy: `last_good: {shared: true}, timeout: 1m`},
		"cancelled context": {`last_good: {shared: true}`, []echo.MiddlewareFunc{echomiddleware.ContextTimeout(time.Minute)}},
		"gzip":              {`last_good: {shared: true}`, []echo.MiddlewareFunc{echomiddleware.Gzip()}},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuard(t, `policies: {p: {inbound: /, breaker: {}, `+c.policy+`}}`)
			var index atomic.Int32
			e := echo.New()
			e.Use(echomiddleware.Recover())
			e.Use(c.outer...)
			e.Use(echo.WrapMiddleware(httpmw.Middleware(g)))
			e.GET("/", func(c *echo.Context) error { return steps[index.Add(1)-1].handler(c) })
			server := httptest.NewServer(e)
			defer server.Close()
			for i, step := range steps {
				resp, err := server.Client().Get(server.URL)
				if err != nil {
					t.Fatal(err)
				}
				body, err := io.ReadAll(resp.Body)
				resp.Body.Close()
				if err != nil || resp.StatusCode != step.status || strings.TrimSpace(string(body)) != step.body {
					t.Errorf("step %d: got %d %q and error %v, expected %d %q", i, resp.StatusCode, body, err, step.status, step.body)
				}
				if contentType := resp.Header.Get("Content-Type"); step.status != http.StatusOK && contentType != "application/json" {
					t.Errorf("step %d: Content-Type = %q, expected Echo's application/json", i, contentType)
				}
			}
			server.Close() // waits for the handlers
			policies := g.Snapshot().Policies
			if b := policies[len(policies)-1].Breakers[0]; b.Calls != 3 || b.Failures != 2 {
				t.Errorf("counted %d calls and %d failures, expected 3 and 2: a returned error is neutral", b.Calls, b.Failures)
			}
		})
	}
}
