package echomw_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/fstest"

	"github.com/labstack/echo/v5"
	"github.com/labstack/echo/v5/middleware"

	"github.com/seawall-go/seawall/echomw"
	"github.com/seawall-go/seawall/verdict"
)

// policiesWithoutFallback covers no matching policy, and a status that httpmw sends at once or buffers.
var policiesWithoutFallback = []string{`inbound: "/other", ` + breaker, route + breaker, route + `timeout: 1s`, lastGood}

func mapErrorTo422(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c *echo.Context) error {
		err := next(c)
		if errors.Is(err, errDatabase) {
			return echo.NewHTTPError(422, "mapped")
		}
		return err
	}
}

func TestOuterStaticMiddlewareServesIndexForUnknownPath(t *testing.T) {
	for _, policy := range policiesWithoutFallback {
		runWithPolicy(t, policy, func(f *fixture) {
			files := fstest.MapFS{"index.html": {Data: []byte("index")}}
			f.router.Use(middleware.StaticWithConfig(middleware.StaticConfig{HTML5: true, Filesystem: files}), echomw.Middleware(f.guard))
			for _, request := range []string{"GET /app/page", "GET /items/1"} {
				if got := f.assertResponse(request, 200, "index").Get("Content-Type"); got != "text/html; charset=utf-8" {
					f.Errorf("%s, %s: got Content-Type %q, expected HTML", policy, request, got)
				}
			}
		})
	}
}

func TestOuterMiddlewareMapsError(t *testing.T) {
	for _, policy := range policiesWithoutFallback {
		runWithPolicy(t, policy, func(f *fixture) {
			f.router.Use(mapErrorTo422, echomw.Middleware(f.guard))
			f.serveInSequence(returnError)
			f.assertResponse("GET /items/1", 422, `{"message":"mapped"}`)
			f.assertResponse("HEAD /items/1", 422, "")
		})
	}
}

func TestMappedErrorOpensBreakerOnlyIfMapperIsOutside(t *testing.T) {
	for isOutside, expectedStatus := range map[bool]int{true: 503, false: 422} {
		runWithPolicy(t, route+breaker, func(f *fixture) {
			if isOutside {
				f.router.Use(mapErrorTo422, echomw.Middleware(f.guard))
			} else {
				f.router.Use(echomw.Middleware(f.guard), mapErrorTo422)
			}
			f.serveInSequence(returnError)
			for range 10 {
				f.send("GET /items/1").Body.Close()
			}
			f.assertResponse("GET /items/1", expectedStatus, anyBody)
		})
	}
}

func TestFallbackWithStatusOfErrorIsSent(t *testing.T) {
	runWithPolicy(t, route+`default: {status: 500, body: fallback}`, func(f *fixture) {
		f.router.Use(mapErrorTo422, echomw.Middleware(f.guard))
		f.serveInSequence(returnError)
		f.assertResponse("GET /items/1", 500, "fallback")
		f.assertResponse("HEAD /items/1", 500, "")
	})
}

func TestErrorWithDegradationMarkerIsRendered(t *testing.T) {
	runWithPolicy(t, route+breaker, func(f *fixture) {
		f.router.Use(mapErrorTo422, echomw.Middleware(f.guard))
		f.serveInSequence(func(c *echo.Context) error {
			c.Response().Header().Set(verdict.Header, verdict.Mark{Step: verdict.StepLastGood, Cause: verdict.CauseTimeout}.String())
			return errDatabase
		})
		f.assertResponse("GET /items/1", 422, `{"message":"mapped"}`)
	})
}

func TestErrorRenderedBelow400IsNotCached(t *testing.T) {
	for _, status := range []int{200, 302} {
		runWithPolicy(t, lastGood, func(f *fixture) {
			f.router.HTTPErrorHandler = renderErrors(status)
			f.router.Use(echomw.Middleware(f.guard))
			f.serveInSequence(writeKettle, returnError, func(c *echo.Context) error { return c.NoContent(500) })
			f.assertResponse("GET /items/1", 200, "kettle")
			f.assertResponse("GET /items/1", status, "rendered")
			f.assertResponse("GET /items/1", 200, "kettle")
		})
	}
}

func TestBeforeHookOfHandlerRunsForError(t *testing.T) {
	for _, policy := range policiesWithoutFallback {
		runWithPolicy(t, policy, func(f *fixture) {
			f.router.Use(echomw.Middleware(f.guard))
			f.serveInSequence(func(c *echo.Context) error {
				response, _ := echo.UnwrapResponse(c.Response())
				response.Before(func() { response.Header().Add("Set-Cookie", "session=1") })
				return echo.ErrForbidden
			})
			if cookies := f.assertResponse("GET /items/1", 403, anyBody)["Set-Cookie"]; len(cookies) != 1 {
				f.Errorf("%s: got the cookies %q, expected one", policy, cookies)
			}
		})
	}
}

func TestClassifyResponseReceivesStatusOfErrorAndNoBody(t *testing.T) {
	runWithPolicy(t, route+breaker, func(f *fixture) {
		var got string
		f.router.HTTPErrorHandler = renderErrors(409)
		f.router.Use(echomw.Middleware(f.guard, echomw.ClassifyResponse(func(_ *echo.Context, status int, header http.Header, bodyPrefix []byte) verdict.Outcome {
			got = fmt.Sprintf("%d %q %q %q", status, header.Get("X-Handler"), header.Get("Content-Type"), bodyPrefix)
			return verdict.Success
		})))
		f.serveInSequence(func(c *echo.Context) error {
			c.Response().Header().Set("X-Handler", "set")
			return errDatabase
		})
		f.assertResponse("GET /items/1", 409, "rendered")
		if expected := `409 "set" "" ""`; got != expected {
			f.Errorf("ClassifyResponse received %s, expected %s", got, expected)
		}
	})
}
