package echomw_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/labstack/echo/v5"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/echomw"
	"github.com/seawall-go/seawall/verdict"
)

// serveInSequence registers a route whose requests run handlers in order, and then the last one repeatedly.
func (f *fixture) serveInSequence(handlers ...echo.HandlerFunc) (callCount *int) {
	callCount = new(int)
	f.router.Any("/items/:id", func(c *echo.Context) error {
		*callCount++
		return handlers[min(*callCount, len(handlers))-1](c)
	})
	return callCount
}

func writeKettle(c *echo.Context) error { return c.String(200, "kettle") }
func returnError(*echo.Context) error   { return errDatabase }
func writeNothing(*echo.Context) error  { return nil }

// renderErrors returns an error handler that does not check Response.Committed.
func renderErrors(status int) echo.HTTPErrorHandler {
	return func(c *echo.Context, _ error) { _ = c.String(status, "rendered") }
}

func TestFailureIsReplacedAndOpensBreaker(t *testing.T) {
	for name, fail := range map[string]echo.HandlerFunc{
		"error":     returnError,
		"HTTPError": func(*echo.Context) error { return echo.ErrBadGateway.Wrap(errDatabase) },
		"JSON":      func(c *echo.Context) error { return c.JSON(500, "failed") },
	} {
		t.Run(name, func(t *testing.T) {
			runWithPolicy(t, lastGood+breaker, func(f *fixture) {
				f.router.Use(echomw.Middleware(f.guard))
				callCount := f.serveInSequence(writeKettle, fail)
				for range 10 {
					f.assertResponse("GET /items/1", 200, "kettle")
					if seen := f.outer.Load(); seen.status != 200 || seen.size != len("kettle") {
						f.Errorf("outer middleware saw %+v, expected the fallback", seen)
					}
				}
				if *callCount == 10 {
					f.Error("the breaker did not open")
				}
			})
		})
	}
}

func TestResponseEqualsUnguardedResponse(t *testing.T) {
	files := fstest.MapFS{"kettle.txt": {Data: []byte("a kettle")}}
	for name, handler := range map[string]echo.HandlerFunc{
		"body":          writeKettle,
		"nothing":       writeNothing,
		"no content":    func(c *echo.Context) error { return c.NoContent(204) },
		"file":          func(c *echo.Context) error { return c.FileFS("kettle.txt", files) },
		"error":         returnError,
		"client error":  func(*echo.Context) error { return echo.ErrForbidden },
		"error in body": func(c *echo.Context) error { _ = writeKettle(c); return errDatabase },
		"hook": func(c *echo.Context) error {
			response, _ := echo.UnwrapResponse(c.Response())
			response.Before(func() { response.Header().Set("Allow", "hook") })
			return c.String(201, fmt.Sprint(response.Status, response.Size, response.Committed))
		},
	} {
		for _, request := range []string{"GET /items/1", "HEAD /items/1", "POST /items/1", "GET /items/1/missing"} {
			observe := func(policy string) (result string) {
				runWithPolicy(t, policy, func(f *fixture) {
					if policy != breaker {
						f.router.Use(echomw.Middleware(f.guard))
					}
					f.router.Match([]string{"GET", "HEAD"}, "/items/:id", handler)
					resp := f.send(request)
					defer resp.Body.Close()
					body, err := io.ReadAll(resp.Body)
					time.Sleep(time.Millisecond)
					seen := f.outer.Load()
					result = fmt.Sprintf("%d %q %q %v, outer %d %v", resp.StatusCode, resp.Header["Allow"], body, err, seen.status, seen.err)
				})
				return result
			}
			expected := observe(breaker)
			for _, policy := range []string{`inbound: "/other", ` + breaker, `inbound: "/items/", timeout: 1s, last_good: {}`} {
				if got := observe(policy); got != expected {
					t.Errorf("%s, %s, %s:\n     got %s\nexpected %s", name, request, policy, got, expected)
				}
			}
		}
	}
}

func TestErrorHandlerDecidesStatusAndWritesOnce(t *testing.T) {
	for status, expected := range map[int]string{404: "rendered", 500: "kettle"} {
		runWithPolicy(t, lastGood, func(f *fixture) {
			f.router.HTTPErrorHandler = renderErrors(status)
			f.router.Use(echomw.Middleware(f.guard))
			f.serveInSequence(writeKettle, returnError)
			f.assertResponse("GET /items/1", 200, "kettle")
			expectedStatus := map[int]int{404: 404, 500: 200}[status]
			f.assertResponse("GET /items/1", expectedStatus, expected)
			// Outer middleware sees a fallback, but returns before Echo renders an error.
			f.assertOuter(map[int]observation{404: {500, 0, errDatabase}, 500: {200, len(expected), errDatabase}}[status])
		})
	}
}

func TestClassifyReceivesReturnedError(t *testing.T) {
	runWithPolicy(t, lastGood, func(f *fixture) {
		f.router.Use(echomw.Middleware(f.guard, echomw.Classify(func(_ *echo.Context, status int, err error) verdict.Outcome {
			if status == 500 && !errors.Is(err, errDatabase) {
				return verdict.Failure
			}
			return verdict.Success
		})))
		f.serveInSequence(writeKettle, returnError, func(*echo.Context) error { return io.EOF })
		for _, expected := range []int{200, 500, 200} {
			f.assertResponse("GET /items/1", expected, anyBody)
		}
	})
}

func TestEmptyResponseCountsAsSuccess(t *testing.T) {
	runWithPolicy(t, route+breaker, func(f *fixture) {
		f.router.Use(echomw.Middleware(f.guard))
		f.serveInSequence(writeNothing, writeNothing, writeNothing, writeNothing, writeNothing, returnError, returnError, writeNothing)
		for _, expected := range []int{200, 200, 200, 200, 200, 500, 500, 200} {
			f.assertResponse("POST /items/1", expected, anyBody)
		}
	})
}

func TestTruncatedBodyIsNotCached(t *testing.T) {
	runWithPolicy(t, lastGood, func(f *fixture) {
		f.router.Use(echomw.Middleware(f.guard))
		f.serveInSequence(writeKettle, func(c *echo.Context) error {
			return c.Stream(200, "text/plain", io.MultiReader(strings.NewReader("ket"), iotest.ErrReader(errDatabase)))
		}, returnError)
		for _, expected := range []string{"kettle", "ket", "kettle"} {
			f.assertResponse("GET /items/1", 200, expected)
		}
	})
}

func setUser(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c *echo.Context) error {
		c.Set("user", c.Request().Header.Get("X-User"))
		return next(c)
	}
}

func TestRejectionSkipsHandler(t *testing.T) {
	runWithPolicy(t, route+`limits: [{quota: 1/h, by: "key:user"}]`, func(f *fixture) {
		f.router.Use(setUser, echomw.Middleware(f.guard, echomw.Key("user", func(c *echo.Context) string { return c.Get("user").(string) })))
		callCount := f.serveInSequence(writeKettle)
		f.assertResponse("GET /items/1", 200, "kettle", "X-User", "ann")
		f.assertResponse("GET /items/1", 200, "kettle", "X-User", "bob")
		f.assertResponse("HEAD /items/1", 429, "", "X-User", "ann")
		f.assertOuter(observation{status: 429})
		if *callCount != 2 {
			f.Errorf("the handler ran %d times, expected 2", *callCount)
		}
	})
}

func TestOnlyCountsByRouteAndParameter(t *testing.T) {
	for by, expected := range map[string][]int{"route": {200, 429, 200}, "path:id": {200, 200, 429}} {
		runWithPolicy(t, `limits: [{quota: 1/h, by: "`+by+`"}]`, func(f *fixture) {
			guard := echomw.Middleware(f.guard, echomw.Only("items"))
			f.router.GET("/a/:id", writeKettle, guard)
			f.router.GET("/b/:id", writeKettle, guard)
			for i, path := range []string{"/a/1", "/a/2", "/b/1"} {
				f.assertResponse("GET "+path, expected[i], anyBody)
			}
		})
	}
}

func TestTimeoutRespondsWhileHandlerRuns(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s`, func(f *fixture) {
		f.router.Use(echomw.Middleware(f.guard))
		f.serveInSequence(useContextForAMinute)
		start := time.Now()
		if f.assertResponse("GET /items/1", 504, anyBody); time.Since(start) != time.Second {
			f.Errorf("the response took %v, expected 1s", time.Since(start))
		}
		time.Sleep(time.Hour)
		if seen := f.outer.Load(); seen.status != 504 || !errors.Is(seen.err, http.ErrHandlerTimeout) {
			f.Errorf("outer middleware saw %+v, expected 504 and the handler's write error", seen)
		}
	})
}

// useContextForAMinute changes c every second, so that the race detector finds any use of c by a timeout.
func useContextForAMinute(c *echo.Context) error {
	for range 60 {
		time.Sleep(time.Second)
		c.Set("user", "changed")
		c.Response().Header().Set("X-Handler", "changed")
		c.SetRequest(c.Request().WithContext(c.Request().Context()))
		c.SetPathValues(echo.PathValues{{Name: "id", Value: "changed"}})
		echo.ResolveResponseStatus(c.Response(), nil)
	}
	return writeKettle(c)
}

func TestTimeoutWithWriterThatCannotFlush(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s`, func(f *fixture) {
		f.router.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c *echo.Context) error {
				response, _ := echo.UnwrapResponse(c.Response())
				response.ResponseWriter = struct{ http.ResponseWriter }{response.ResponseWriter}
				return next(c)
			}
		}, echomw.Middleware(f.guard))
		f.serveInSequence(useContextForAMinute)
		f.assertResponse("GET /items/1", 504, anyBody)
	})
}

func TestEventStreamIsFlushedAndOutlastsTimeout(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s`, func(f *fixture) {
		f.router.Use(echomw.Middleware(f.guard))
		f.serveInSequence(func(c *echo.Context) error {
			c.Response().Header().Set("Content-Type", "text/event-stream")
			for c.Request().Context().Err() == nil {
				fmt.Fprint(c.Response(), "data:tick\n\n")
				c.Response().(http.Flusher).Flush()
				time.Sleep(time.Minute)
			}
			return nil
		})
		resp := f.send("GET /items/1")
		lines := bufio.NewScanner(resp.Body)
		for _, expected := range []string{"data:tick", "", "data:tick"} {
			if lines.Scan(); lines.Text() != expected {
				f.Errorf("got the line %q, expected %q", lines.Text(), expected)
			}
		}
		resp.Body.Close()
		if time.Sleep(time.Hour); f.outer.Load() == nil {
			f.Error("the stream did not end with its client")
		}
	})
}

func TestHijackOutlastsTimeout(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s`, func(f *fixture) {
		f.router.Use(echomw.Middleware(f.guard))
		f.serveInSequence(func(c *echo.Context) error {
			conn, _, err := c.Response().(http.Hijacker).Hijack()
			if err != nil {
				return err
			}
			defer conn.Close()
			time.Sleep(time.Minute)
			_, err = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: text\r\n\r\nupgraded")
			return err
		})
		f.assertResponse("GET /items/1", 101, "upgraded", "Connection", "Upgrade", "Upgrade", "text")
	})
}

func TestOnRefusalReceivesCopyOfContext(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s, limits: [{quota: 1/h}]`, func(f *fixture) {
		f.router.Use(setUser, echomw.Middleware(f.guard, echomw.OnRefusal(func(c *echo.Context, refusal *seawall.Refusal) error {
			return c.JSON(echomw.CauseStatus, fmt.Sprintf("%s %s %s %s", refusal.Cause, c.Get("user"), c.Param("id"), c.Path()))
		}, "user")))
		f.serveInSequence(useContextForAMinute)
		f.assertResponse("GET /items/7", 504, `"timeout ann 7 /items/:id"`, "X-User", "ann")
		if header := f.assertResponse("GET /items/7", 429, `"limit ann 7 /items/:id"`, "X-User", "ann"); header.Get("Retry-After") == "" {
			f.Error("the rejection has no Retry-After")
		}
		time.Sleep(time.Hour)
	})
}

func TestOnRefusalErrorGoesToErrorHandler(t *testing.T) {
	runWithPolicy(t, route+`limits: [{quota: 1/h}]`, func(f *fixture) {
		f.router.Use(echomw.Middleware(f.guard, echomw.OnRefusal(func(*echo.Context, *seawall.Refusal) error {
			return echo.NewHTTPError(418, "later")
		})))
		f.serveInSequence(writeKettle)
		f.assertResponse("GET /items/1", 200, "kettle")
		f.assertResponse("GET /items/1", 418, `{"message":"later"}`)
	})
}

func TestClassifyResponseReceivesContextAndBody(t *testing.T) {
	runWithPolicy(t, lastGood, func(f *fixture) {
		f.router.Use(echomw.Middleware(f.guard, echomw.ClassifyResponse(func(c *echo.Context, _ int, _ http.Header, bodyPrefix []byte) verdict.Outcome {
			if string(bodyPrefix) == "error in "+c.Param("id") {
				return verdict.Failure
			}
			return verdict.Success
		})))
		f.serveInSequence(writeKettle, func(c *echo.Context) error { return c.String(200, "error in 1") })
		f.assertResponse("GET /items/1", 200, "kettle")
		f.assertResponse("GET /items/1", 200, "kettle")
	})
}
