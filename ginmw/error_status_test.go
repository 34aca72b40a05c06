package ginmw_test

import (
	"bytes"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/ginmw"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/verdict"
)

func TestErrorRenderedAsClientErrorDoesNotOpenBreaker(t *testing.T) {
	for name, opts := range map[string][]ginmw.Option{
		"default": nil,
		"ClassifyResponse": {ginmw.ClassifyResponse(func(_ *gin.Context, status int, _ http.Header, _ []byte) verdict.Outcome {
			return httpmw.Outcome(status, nil)
		})},
	} {
		t.Run(name, func(t *testing.T) {
			var logged bytes.Buffer
			runWithPolicy(t, route+breaker, func(f *fixture) {
				f.router.Use(renderErrors(404), ginmw.Middleware(f.guard, opts...))
				f.serveInSequence(recordError)
				for range 40 {
					f.assertResponse("GET /items/1", 404, "rendered")
				}
			}, seawall.WithLogger(slog.New(slog.NewTextHandler(&logged, nil))))
			if count := strings.Count(logged.String(), "ginmw.ErrorStatus"); count != 1 {
				t.Errorf("got %d warnings, expected 1: %s", count, &logged)
			}
		})
	}
}

func TestErrorRenderedAsClientErrorStopsFallbacks(t *testing.T) {
	for name, render := range map[string]gin.HandlerFunc{
		"always": renderErrors(403),
		"unless written": func(c *gin.Context) {
			if c.Next(); len(c.Errors) > 0 && !c.Writer.Written() {
				c.String(403, "rendered")
			}
		},
	} {
		for _, middlewareCount := range []int{1, 2} {
			t.Run(name, func(t *testing.T) {
				runWithPolicy(t, lastGood, func(f *fixture) {
					f.router.Use(render)
					for range middlewareCount {
						f.router.Use(ginmw.Middleware(f.guard))
					}
					f.serveInSequence(writeKettle, recordError)
					f.assertResponse("GET /items/1", 200, "kettle")
					f.assertResponse("GET /items/1", 200, "kettle") // the first error precedes its status
					f.assertResponse("GET /items/1", 403, "rendered")
					f.assertResponse("GET /items/1", 403, "rendered")
				})
			})
		}
	}
}

func TestErrorWithoutRendererIsReplacedAndOpensBreaker(t *testing.T) {
	runWithPolicy(t, lastGood+breaker, func(f *fixture) {
		f.router.Use(ginmw.Middleware(f.guard))
		callCount := f.serveInSequence(writeKettle, recordError)
		for range 10 {
			f.assertResponse("GET /items/1", 200, "kettle")
		}
		if *callCount == 10 {
			f.Error("the breaker did not open")
		}
	})
}

func TestOptionKeepsFallbackAfterClientError(t *testing.T) {
	for name, option := range map[string]ginmw.Option{
		"ErrorStatus": ginmw.ErrorStatus(func(_ *gin.Context, err error) int { return map[error]int{errDatabase: 500}[err] }),
		"Classify": ginmw.Classify(func(_ *gin.Context, _ int, err error) verdict.Outcome {
			return map[error]verdict.Outcome{errDatabase: verdict.Failure}[err]
		}),
	} {
		t.Run(name, func(t *testing.T) {
			runWithPolicy(t, lastGood, func(f *fixture) {
				f.router.Use(renderErrors(404), ginmw.Middleware(f.guard, option))
				f.serveInSequence(func(c *gin.Context) { _ = c.Error(errors.New("no such item")) }, writeKettle, recordError)
				f.assertResponse("GET /items/1", 404, "rendered")
				f.assertResponse("GET /items/1", 200, "kettle")
				f.assertResponse("GET /items/1", 200, "kettle")
			})
		})
	}
}
