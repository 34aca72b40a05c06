package ginmw_test

import (
	"bufio"
	"errors"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/ginmw"
	"github.com/seawall-go/seawall/verdict"
)

// serveInSequence registers a route whose requests run handlers in order, and then the last one repeatedly.
func (f *fixture) serveInSequence(handlers ...gin.HandlerFunc) (callCount *int) {
	callCount = new(int)
	f.router.Any("/items/:id", func(c *gin.Context) {
		*callCount++
		handlers[min(*callCount, len(handlers))-1](c)
	})
	return callCount
}

func writeKettle(c *gin.Context) { c.String(200, "kettle") }
func recordError(c *gin.Context) { _ = c.Error(errDatabase) }

// renderErrors is outer middleware that does not check c.Writer.Written, like the one in Gin's documentation.
func renderErrors(status int) gin.HandlerFunc {
	return func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.String(status, "rendered")
		}
	}
}

func TestFailureIsReplacedAndOpensBreaker(t *testing.T) {
	for name, fail := range map[string]gin.HandlerFunc{
		"Error":                      recordError,
		"AbortWithError":             func(c *gin.Context) { _ = c.AbortWithError(502, errDatabase) },
		"Error, then an empty write": func(c *gin.Context) { recordError(c); _, _ = c.Writer.Write(nil) },
		"AbortWithStatus":            func(c *gin.Context) { c.AbortWithStatus(500) },
		"Status":                     func(c *gin.Context) { c.Status(503) },
		"JSON":                       func(c *gin.Context) { c.JSON(500, "failed") },
	} {
		t.Run(name, func(t *testing.T) {
			runWithPolicy(t, lastGood+breaker, func(f *fixture) {
				f.router.Use(renderErrors(500), ginmw.Middleware(f.guard))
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
	file := filepath.Join(t.TempDir(), "kettle.txt")
	if err := os.WriteFile(file, []byte("a kettle"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, handler := range map[string]gin.HandlerFunc{
		"body":              writeKettle,
		"nothing":           func(*gin.Context) {},
		"status only":       func(c *gin.Context) { c.Status(201) },
		"changed status":    func(c *gin.Context) { c.Status(500); c.JSON(202, "queued") },
		"no content":        func(c *gin.Context) { c.JSON(204, nil) },
		"file":              func(c *gin.Context) { c.File(file) },
		"redirect":          func(c *gin.Context) { c.Redirect(304, "/") },
		"error":             recordError,
		"abort":             func(c *gin.Context) { _ = c.AbortWithError(500, errDatabase) },
		"error in body":     func(c *gin.Context) { writeKettle(c); recordError(c); c.Abort() },
		"empty body":        func(c *gin.Context) { _, _ = c.Writer.Write(nil) },
		"error, empty body": func(c *gin.Context) { recordError(c); _, _ = c.Writer.Write(nil) },
		"late length":       func(c *gin.Context) { _ = c.AbortWithError(500, errDatabase); c.Header("Content-Length", "0") },
		"panic":             func(*gin.Context) { panic("handler") },
		"writer state": func(c *gin.Context) {
			for range 2 {
				state := fmt.Sprintln(c.Writer.Status(), c.Writer.Size(), c.Writer.Written())
				_, _ = c.Writer.WriteString(state)
				c.Status(500)
			}
		},
	} {
		for _, request := range []string{"GET /items/1", "HEAD /items/1", "POST /items/1", "GET /items/1/missing"} {
			observe := func(policy string) (result string) {
				runWithPolicy(t, policy, func(f *fixture) {
					f.router.HandleMethodNotAllowed = true
					if f.router.Use(renderErrors(502)); policy != breaker {
						f.router.Use(ginmw.Middleware(f.guard))
					}
					f.router.Match([]string{"GET", "HEAD"}, "/items/:id", handler)
					resp := f.send(request)
					defer resp.Body.Close()
					body, err := io.ReadAll(resp.Body)
					time.Sleep(time.Millisecond)
					seen := f.outer.Load()
					result = fmt.Sprintf("%d %q %q %v, outer %d %d %v %t", resp.StatusCode, resp.Header["Allow"], body, err,
						seen.status, seen.size, seen.err, seen.isAborted)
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

type statusError int

func (e statusError) Error() string   { return http.StatusText(int(e)) }
func (e statusError) StatusCode() int { return int(e) }

func TestRecordedErrorIsClassifiedByStatus(t *testing.T) {
	errMissing := errors.New("no such item")
	for expected, handler := range map[int]gin.HandlerFunc{
		500: recordError,
		400: func(c *gin.Context) { _ = c.Error(errDatabase).SetType(gin.ErrorTypeBind) },
		409: func(c *gin.Context) { _ = c.Error(fmt.Errorf("saving: %w", statusError(409))) },
		404: func(c *gin.Context) { _ = c.Error(errMissing) },
		422: func(c *gin.Context) { c.Status(422); recordError(c) },
		502: func(c *gin.Context) { _ = c.AbortWithError(502, errDatabase) },
	} {
		runWithPolicy(t, route+breaker, func(f *fixture) {
			var status int
			var err error
			f.router.Use(renderErrors(expected), ginmw.Middleware(f.guard,
				ginmw.ErrorStatus(func(_ *gin.Context, err error) int { return map[error]int{errMissing: 404}[err] }),
				ginmw.Classify(func(_ *gin.Context, s int, e error) verdict.Outcome {
					status, err = s, e
					return verdict.Success
				})))
			f.serveInSequence(handler)
			f.assertResponse("GET /items/1", expected, "rendered")
			if status != expected || err == nil || !errors.Is(f.outer.Load().err, err) {
				f.Errorf("Classify received %d and %v, expected %d and the recorded error", status, err, expected)
			}
		})
	}
}

func TestTruncatedBodyIsNotCached(t *testing.T) {
	newSource := func() io.Reader { return io.MultiReader(strings.NewReader("ket"), iotest.ErrReader(errDatabase)) }
	for _, truncate := range []gin.HandlerFunc{
		func(c *gin.Context) { c.DataFromReader(200, -1, "text/plain", struct{ io.Reader }{newSource()}, nil) },
		func(c *gin.Context) { _, _ = io.Copy(c.Writer, struct{ io.Reader }{newSource()}) },
	} {
		runWithPolicy(t, lastGood, func(f *fixture) {
			f.router.Use(ginmw.Middleware(f.guard))
			f.serveInSequence(writeKettle, truncate, recordError)
			for _, expected := range []string{"kettle", "ket", "kettle"} {
				f.assertResponse("GET /items/1", 200, expected)
			}
		})
	}
}

func TestCompleteResponseAfterRecordedErrorIsCached(t *testing.T) {
	for _, respond := range []gin.HandlerFunc{
		func(c *gin.Context) { recordError(c); c.AbortWithStatusJSON(200, 7) },
		func(c *gin.Context) { c.Status(200); recordError(c); c.JSON(200, 7); c.Abort() },
		func(c *gin.Context) { recordError(c); c.Abort(); _, _ = c.Writer.WriteString("7") },
	} {
		for _, middlewareCount := range []int{1, 2} {
			runWithPolicy(t, lastGood+breaker, func(f *fixture) {
				for range middlewareCount {
					f.router.Use(ginmw.Middleware(f.guard))
				}
				callCount := f.serveInSequence(respond, respond, respond, respond, recordError)
				for range 5 {
					f.assertResponse("GET /items/1", 200, "7")
				}
				if *callCount != 5 {
					f.Errorf("the handler ran %d times, expected 5", *callCount)
				}
			})
		}
	}
}

func TestFailedRenderAfterAbortIsNotCached(t *testing.T) {
	for _, middlewareCount := range []int{1, 2} {
		runWithPolicy(t, lastGood, func(f *fixture) {
			for range middlewareCount {
				f.router.Use(ginmw.Middleware(f.guard))
			}
			f.router.SetHTMLTemplate(template.Must(template.New("item").Parse("ket{{.Missing}}")))
			f.serveInSequence(writeKettle, func(c *gin.Context) { recordError(c); c.Abort(); c.HTML(200, "item", 7) }, recordError)
			for _, expected := range []string{"kettle", "ket", "kettle"} {
				f.assertResponse("GET /items/1", 200, expected)
			}
		})
	}
}

func TestNestedTimeoutDoesNotRaceWithRecordedErrors(t *testing.T) {
	runWithPolicy(t, `timeout: 1s`, func(f *fixture) {
		f.router.Use(ginmw.Middleware(f.guard), ginmw.Middleware(f.guard, ginmw.Only("items")))
		f.serveInSequence(func(c *gin.Context) {
			for range 3 {
				time.Sleep(time.Second)
				recordError(c)
			}
		})
		f.assertResponse("GET /items/1", 504, anyBody)
		time.Sleep(time.Hour)
	})
}

func TestRejectionAbortsChain(t *testing.T) {
	runWithPolicy(t, route+`limits: [{quota: 1/h, by: "key:user"}]`, func(f *fixture) {
		f.router.Use(func(c *gin.Context) { c.Set("user", c.GetHeader("X-User")) },
			ginmw.Middleware(f.guard, ginmw.Key("user", func(c *gin.Context) string { return c.GetString("user") })))
		callCount := f.serveInSequence(writeKettle)
		f.assertResponse("GET /items/1", 200, "kettle", "X-User", "ann")
		f.assertResponse("GET /items/1", 200, "kettle", "X-User", "bob")
		f.assertResponse("HEAD /items/1", 429, "", "X-User", "ann")
		f.assertOuter(observation{status: 429, isAborted: true})
		if *callCount != 2 {
			f.Errorf("the handler ran %d times, expected 2", *callCount)
		}
	})
}

func TestOnlyCountsByRouteAndParameter(t *testing.T) {
	for by, expected := range map[string][]int{"route": {200, 429, 200}, "path:id": {200, 200, 429}} {
		runWithPolicy(t, `limits: [{quota: 1/h, by: "`+by+`"}]`, func(f *fixture) {
			f.router.Use(ginmw.Middleware(f.guard, ginmw.Only("items")))
			f.router.GET("/a/:id", writeKettle).GET("/b/:id", writeKettle)
			for i, path := range []string{"/a/1", "/a/2", "/b/1"} {
				f.assertResponse("GET "+path, expected[i], anyBody)
			}
		})
	}
}

func TestTimeoutRespondsWhileHandlerRuns(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s`, func(f *fixture) {
		f.router.Use(renderErrors(500), ginmw.Middleware(f.guard))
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

func TestCopyDoesNotRaceWithTimeout(t *testing.T) {
	for _, middlewareCount := range []int{1, 2} {
		runWithPolicy(t, route+`timeout: 1s, default: {status: 203, body: kettle}`, func(f *fixture) {
			for range middlewareCount {
				f.router.Use(ginmw.Middleware(f.guard))
			}
			f.serveInSequence(func(c *gin.Context) {
				_ = c.Copy()
				time.Sleep(time.Second)
				_ = c.Copy()
				time.Sleep(time.Second)
				if c.Copy().Writer.Written() {
					f.Error("the timeout's goroutine wrote to the writer that Copy reads")
				}
			})
			f.assertResponse("GET /items/1", 203, "kettle")
			time.Sleep(time.Hour)
			f.assertOuter(observation{status: 203, size: len("kettle")})
		})
	}
}

func TestPanicAfterTimeoutLeavesSentStatus(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s, default: {status: 203, body: kettle}`, func(f *fixture) {
		f.router.Use(ginmw.Middleware(f.guard))
		f.serveInSequence(func(*gin.Context) { time.Sleep(time.Minute); panic("handler") })
		f.assertResponse("GET /items/1", 203, "kettle")
		time.Sleep(time.Hour)
		if seen := f.outer.Load(); seen.status != 203 || seen.size != len("kettle") {
			f.Errorf("outer middleware saw %+v, expected the fallback", seen)
		}
	})
}

func TestResponseThroughRetainedOuterWriterIsKept(t *testing.T) {
	runWithPolicy(t, route+breaker, func(f *fixture) {
		var retained gin.ResponseWriter
		f.router.Use(func(c *gin.Context) { retained = c.Writer }, ginmw.Middleware(f.guard))
		f.serveInSequence(func(*gin.Context) { http.Error(retained, "missing", http.StatusNotFound) })
		f.assertResponse("GET /items/1", 404, "missing")
		f.assertOuter(observation{status: 404, size: len("missing\n")})
	})
}

// useContextForAMinute changes c every second, so that the race detector finds any use of c by a timeout.
func useContextForAMinute(c *gin.Context) {
	for range 60 {
		time.Sleep(time.Second)
		c.Set("user", "changed")
		c.Header("X-Handler", "changed")
		c.Request = c.Request.WithContext(c.Request.Context())
		c.Status(c.Writer.Status())
		c.AddParam("id", "changed")
	}
	writeKettle(c)
}

func TestEventStreamIsFlushedAndOutlastsTimeout(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s`, func(f *fixture) {
		f.router.Use(ginmw.Middleware(f.guard))
		f.serveInSequence(func(c *gin.Context) {
			c.Stream(func(io.Writer) bool { // until the client disconnects
				if c.Writer.Written() {
					time.Sleep(time.Minute)
				}
				c.SSEvent("", "tick")
				return true
			})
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

func TestHijackSendsWrittenStatusAndOutlastsTimeout(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s`, func(f *fixture) {
		f.router.Use(ginmw.Middleware(f.guard))
		f.serveInSequence(func(c *gin.Context) {
			c.Header("Connection", "Upgrade")
			c.Header("Upgrade", "text")
			c.AbortWithStatus(101)
			conn, _, err := c.Writer.Hijack()
			if err != nil {
				f.Error(err)
				return
			}
			defer conn.Close()
			time.Sleep(time.Minute)
			_, _ = io.WriteString(conn, "upgraded")
		})
		f.assertResponse("GET /items/1", 101, "upgraded", "Connection", "Upgrade", "Upgrade", "text")
	})
}

func TestOnRefusalReceivesCopyOfContext(t *testing.T) {
	runWithPolicy(t, route+`timeout: 1s, limits: [{quota: 1/h}]`, func(f *fixture) {
		f.router.Use(func(c *gin.Context) { c.Set("user", c.GetHeader("X-User")) },
			ginmw.Middleware(f.guard, ginmw.OnRefusal(func(c *gin.Context, refusal *seawall.Refusal) {
				c.AbortWithStatusJSON(ginmw.CauseStatus, fmt.Sprintf("%s %s %s %s", refusal.Cause, c.GetString("user"), c.Param("id"), c.FullPath()))
			})))
		f.serveInSequence(useContextForAMinute)
		f.assertResponse("GET /items/7", 504, `"timeout ann 7 /items/:id"`, "X-User", "ann")
		if header := f.assertResponse("GET /items/7", 429, `"limit ann 7 /items/:id"`, "X-User", "ann"); header.Get("Retry-After") == "" {
			f.Error("the rejection has no Retry-After")
		}
		time.Sleep(time.Hour)
	})
}

func TestOnRefusalSetsStatusOrLeavesDefault(t *testing.T) {
	for expected, write := range map[int]gin.HandlerFunc{
		418: func(c *gin.Context) { c.Status(418) },
		503: func(c *gin.Context) { c.AbortWithStatus(503) },
		429: func(*gin.Context) {},
	} {
		runWithPolicy(t, route+`limits: [{quota: 1/h}]`, func(f *fixture) {
			f.router.Use(ginmw.Middleware(f.guard, ginmw.OnRefusal(func(c *gin.Context, _ *seawall.Refusal) { write(c) })))
			f.serveInSequence(writeKettle)
			f.assertResponse("GET /items/1", 200, "kettle")
			f.assertResponse("GET /items/1", expected, anyBody)
		})
	}
}

func TestClassifyResponseReceivesContextAndBody(t *testing.T) {
	runWithPolicy(t, lastGood, func(f *fixture) {
		f.router.Use(ginmw.Middleware(f.guard, ginmw.ClassifyResponse(func(c *gin.Context, _ int, _ http.Header, bodyPrefix []byte) verdict.Outcome {
			if string(bodyPrefix) == "error in "+c.Param("id") {
				return verdict.Failure
			}
			return verdict.Success
		})))
		f.serveInSequence(writeKettle, func(c *gin.Context) { c.String(200, "error in 1") })
		f.assertResponse("GET /items/1", 200, "kettle")
		f.assertResponse("GET /items/1", 200, "kettle")
	})
}
