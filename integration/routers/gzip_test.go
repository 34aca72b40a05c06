package routers_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/ginmw"
	"github.com/seawall-go/seawall/rules"
)

// gin-contrib/gzip does not compress an error response, but still appends a gzip header to it at a flush.
func TestGinTimeoutBehindGzipIsCompleteAndOnTime(t *testing.T) {
	gin.SetMode(gin.TestMode)
	synctest.Test(t, func(t *testing.T) {
		g, err := seawall.New(rules.Set{Policies: map[string]rules.Policy{"slow": {Inbound: []string{"/slow"}, Timeout: time.Second}}})
		if err != nil {
			t.Fatal(err)
		}
		defer g.Close()
		router := gin.New()
		router.Use(gzip.Gzip(gzip.DefaultCompression), ginmw.Middleware(g))
		router.GET("/slow", func(*gin.Context) { time.Sleep(time.Minute) })

		start := time.Now()
		resp, err := httptest.NewTestServer(t, router).Client().Get("http://shop.test/slow")
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if duration := time.Since(start); err != nil || resp.StatusCode != http.StatusGatewayTimeout || !json.Valid(body) || duration != time.Second {
			t.Errorf("got %d %q (error %v) after %v, expected 504 with a JSON body after 1s", resp.StatusCode, body, err, duration)
		}
		time.Sleep(time.Hour)
	})
}
