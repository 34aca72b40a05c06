// Package echomw guards the routes of an Echo v5 router.
//
//	e.Use(echomw.Middleware(g))
//
// It translates between Echo and [httpmw.Middleware], whose documentation applies.
package echomw

import (
	"cmp"
	"context"
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
)

// Middleware guards the handler that it wraps. It applies the global inbound rules and
// the policy with the most specific inbound pattern, or the policy of [Only].
//
// It classifies the handler's error by the status that Echo's HTTPErrorHandler writes for it
// to a discarded response. It then returns the error, which outer middleware or Echo renders
// unless a fallback or a timeout has replaced the response.
func Middleware(g *seawall.Guard, opts ...Option) echo.MiddlewareFunc {
	cfg := &config{}
	for _, opt := range opts {
		opt(cfg)
	}
	guarded := httpmw.Middleware(g, cfg.httpOptions...)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		getCall(r).runHandler(w, r)
	}))
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			original := c.Request()
			current := &call{Context: original.Context(), echo: c, next: next}
			current.outer.ResponseWriter = c.Response()
			if cfg.needsCopy {
				current.echoCopy = copyContext(c, cfg.copiedKeys)
			}
			current.request = *original.WithContext(current)
			current.request.Pattern = c.Path()
			if cfg.needsPathValues {
				for _, param := range c.PathValues() {
					current.request.SetPathValue(param.Name, param.Value)
				}
			}
			guarded.ServeHTTP(&current.outer, &current.request)
			if current.err != nil {
				delete(c.Response().Header(), unrenderedErrorKey)
				if current.outer.hasStatus {
					c.SetResponse(closedWriter{c.Response()})
				}
			}
			return current.err
		}
	}
}

// call is the state of one request. It is also the request's context, which is how
// httpmw's callbacks find it. It is never reused, since a context may outlive its request.
type call struct {
	context.Context
	// echo belongs to the handler while it runs, so the timeout's goroutine uses echoCopy.
	echo, echoCopy *echo.Context
	next           echo.HandlerFunc
	err            error // what next returned
	request        http.Request
	outer          outerWriter
	inner          echo.Response
}

type callKey struct{}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func getCall(r *http.Request) *call { return r.Context().Value(callKey{}).(*call) }

// runHandler runs the handler with w and r, and reports the status of its error to w.
func (c *call) runHandler(w http.ResponseWriter, r *http.Request) {
	original := c.echo.Request()
	defer func() {
		// Outer middleware reads the parsed forms, and net/http removes their temporary files.
		parsed := c.echo.Request()
		original.Form, original.PostForm, original.MultipartForm = parsed.Form, parsed.PostForm, parsed.MultipartForm
		c.echo.SetRequest(original)
		c.echo.SetResponse(c.outer.ResponseWriter)
	}()
	c.inner = *echo.NewResponse(w, c.echo.Logger())
	c.inner.Status = http.StatusOK
	c.echo.SetRequest(r)
	c.echo.SetResponse(&c.inner)

	switch c.err = c.next(c.echo); {
	case c.err == nil:
		c.outer.hidesResponse.Store(!c.inner.Committed)
	case !c.inner.Committed:
		c.reportErrorStatus()
	case c.inner.Status < http.StatusMultipleChoices: // httpmw takes a second status as truncation
		w.WriteHeader(cmp.Or(echo.StatusCode(c.err), http.StatusInternalServerError))
	}
}

// reportErrorStatus gives httpmw the status of c.err to classify. outerWriter does not send that status.
func (c *call) reportErrorStatus() {
	rendered := echo.NewResponse(discardWriter{c.inner.Header().Clone()}, c.echo.Logger())
	c.echo.SetResponse(rendered)
	c.echo.Echo().HTTPErrorHandler(c.echo, c.err)
	c.echo.SetResponse(&c.inner)

	header := c.inner.Header()
	header[unrenderedErrorKey] = nil
	header.Del("Content-Length") // httpmw would classify the missing body as truncated
	// httpmw would cache a 200 or a redirect without its body and Location, but never caches an unwritten response.
	if rendered.Status >= http.StatusBadRequest {
		c.inner.WriteHeader(rendered.Status)
	}
}

// copyContext returns a context with the route of c and its values for keys. Echo cannot list a context's keys.
func copyContext(c *echo.Context, keys []string) *echo.Context {
	copied := c.Echo().NewContext(c.Request(), nil)
	copied.InitializeRoute(new(c.RouteInfo()), new(c.PathValues()))
	copied.SetLogger(c.Logger())
	for _, key := range keys {
		copied.Set(key, c.Get(key))
	}
	return copied
}
