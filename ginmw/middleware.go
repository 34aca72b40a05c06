// Package ginmw guards the routes of a Gin router.
//
//	router.Use(ginmw.Middleware(g))
//
// It translates between Gin and [httpmw.Middleware], whose documentation applies.
package ginmw

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
)

// Middleware guards the handlers that follow it. It applies the global inbound rules
// and the policy with the most specific inbound pattern, or the policy of [Only].
// A request that is not admitted aborts the chain.
func Middleware(g *seawall.Guard, opts ...Option) gin.HandlerFunc {
	cfg := &config{logger: g.Logger(), httpOptions: []httpmw.Option{httpmw.Classify(classifyStatus)}}
	for _, opt := range opts {
		opt(cfg)
	}
	guarded := httpmw.Middleware(g, cfg.httpOptions...)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		getCall(r).runHandlers(w, r)
	}))
	return func(c *gin.Context) {
		original := c.Request
		current := &call{Context: original.Context(), config: cfg, gin: c, errorCount: len(c.Errors)}
		current.outer = outerWriter{inner: &current.inner}
		current.inner = innerWriter{gin: c, pusher: c.Writer.Pusher(), status: c.Writer.Status(), size: notWritten}
		if cfg.needsCopy {
			current.ginCopy = c.Copy()
		}
		current.request = *original.WithContext(current)
		current.request.Pattern = c.FullPath()
		if cfg.needsPathValues {
			for _, param := range c.Params {
				current.request.SetPathValue(param.Key, param.Value)
			}
		}
		if parent, isNested := original.Context().Value(callKey{}).(*call); isNested && parent.inner.gin == c {
			parent.inner.gin = nil
			defer parent.resumeAfter(current)
		}
		current.serveRequest(guarded)
		current.finishResponse()
	}
}

// call is the state of one request. It is also the request's context, which is how
// httpmw's callbacks find it. It is never reused, since a context may outlive its request.
type call struct {
	context.Context
	config *config
	// gin belongs to the handlers while they run, so the timeout's goroutine uses ginCopy.
	gin, ginCopy *gin.Context
	errorCount   int // len(gin.Errors) before the handlers ran
	request      http.Request
	outer        outerWriter
	inner        innerWriter

	isReplaced bool // this Middleware or a nested one has sent a fallback or a rejection
	isNeutral  bool // the handlers' error has an unknown status, which may be a 4xx
	// statusObservers are the Middlewares, this one or nested ones, that have assumed 500 for the handlers' error.
	statusObservers []*config
}

type callKey struct{}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func getCall(r *http.Request) *call { return r.Context().Value(callKey{}).(*call) }

// resumeAfter takes over what nested, the call of a Middleware among c's handlers, has recorded.
func (c *call) resumeAfter(nested *call) {
	c.inner.gin, c.isReplaced, c.statusObservers = c.gin, nested.isReplaced, nested.statusObservers
	c.inner.priorErrorCount, c.inner.hasStarted = nested.inner.priorErrorCount, c.inner.Written()
	if len(c.statusObservers) > 0 && c.config.classify == nil && c.config.getErrorStatus == nil {
		c.statusObservers = append(c.statusObservers, c.config) // nested's fallback may have hidden the error from c
	}
}

// serveRequest runs guarded with a writer that the timeout's goroutine can use while a handler calls Copy.
func (c *call) serveRequest(guarded http.Handler) {
	out := c.gin.Writer
	clone := cloneWriter(out)
	c.outer.ResponseWriter = clone
	defer func() {
		c.outer.ResponseWriter = out
		restoreWriter(out, clone)
	}()
	guarded.ServeHTTP(&c.outer, &c.request)
}

// runHandlers runs the rest of the chain with w and r, and reports to w any status that it has not written.
func (c *call) runHandlers(w http.ResponseWriter, r *http.Request) {
	original, out := c.gin.Request, c.gin.Writer
	defer func() {
		// Outer middleware reads the parsed forms, and net/http removes their temporary files.
		parsed := c.gin.Request
		original.Form, original.PostForm, original.MultipartForm = parsed.Form, parsed.PostForm, parsed.MultipartForm
		c.gin.Request, c.gin.Writer = original, out
	}()
	c.inner.ResponseWriter = w
	c.gin.Request, c.gin.Writer = r, &c.inner
	c.gin.Next()

	err, status := c.getLastError(), c.inner.status
	if err != nil && c.inner.Written() && c.inner.getSentStatus() == 0 {
		w.Header().Del("Content-Length") // gin-contrib/gzip sets it to 0 after the status, and outer middleware may render err
	}
	switch {
	case c.inner.getSentStatus() != 0:
		// A renderer that fails records its error and aborts. httpmw takes a second status as truncation.
		hasRenderFailed := err != nil && len(c.gin.Errors) > c.inner.priorErrorCount && c.gin.IsAborted()
		if status < http.StatusMultipleChoices && (c.inner.hasCopyFailed || hasRenderFailed) {
			w.WriteHeader(http.StatusInternalServerError)
		}
	case err != nil && status == http.StatusOK:
		c.sendErrorStatus(err)
	case status != http.StatusOK || c.inner.Written(): // outer middleware may still write an unwritten 200, so it is not cached
		c.inner.sendStatus(status)
	}
}

// getLastError returns the last error that the handlers have recorded, or nil.
func (c *call) getLastError() *gin.Error {
	if len(c.gin.Errors) <= c.errorCount {
		return nil
	}
	return c.gin.Errors.Last()
}

// finishResponse leaves the context as outer middleware expects it, once httpmw has returned.
func (c *call) finishResponse() {
	out := c.outer.ResponseWriter
	if c.inner.ResponseWriter == nil { // the handlers did not run
		c.gin.Abort()
	}
	isReplaced := c.outer.status != c.inner.getSentStatus() || c.outer.size != max(c.inner.size, 0)
	if !isReplaced {
		out.WriteHeader(c.inner.status) // httpmw has sent another if it came from sendErrorStatus
	}
	if c.outer.size == 0 && (isReplaced || c.inner.Written()) { // otherwise Gin or outer middleware writes the response
		out.WriteHeaderNow()
	}
	if c.isReplaced = c.isReplaced || isReplaced; c.isReplaced && len(c.gin.Errors) > 0 {
		c.gin.Writer = closedWriter{out}
	}
	if len(c.statusObservers) > 0 {
		c.gin.Writer = &observingWriter{ResponseWriter: c.gin.Writer, observers: c.statusObservers, hidesFallback: c.isReplaced}
	}
}
