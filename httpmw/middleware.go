package httpmw

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/clientip"
	"github.com/seawall-go/seawall/verdict"
)

// Middleware guards the requests that a handler receives. It applies the global inbound
// rules and the policy with the most specific inbound pattern, or the policy of [Only].
func Middleware(g *seawall.Guard, opts ...Option) func(http.Handler) http.Handler {
	cfg := newConfig(opts)
	endpoint := g.Inbound(cfg.policyName)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			path, rpc := getReceivedPath(r), parseRPCRequest(r)
			if rpc != nil && isHealthCheck(r, path) {
				next.ServeHTTP(out, r)
				return
			}
			c := &serverCall{config: cfg, request: r, next: next}
			w := &c.writer
			w.call, w.out, w.rpc = &c.call, out, rpc
			fallback, summary, _ := endpoint.Execute(r.Context(), &adapter.Request{ // the error is summary.Refusal
				Method: c.getMethod(), Host: r.Host, Path: path, Query: r.URL.RawQuery,
				Peer: clientip.Parse(r.RemoteAddr), IsRead: c.isRead(), IsRPC: rpc != nil, MayStream: true,
			}, adapter.Handler[*adapter.Fallback](c))
			switch {
			case w.substitute != nil: // sent early
			case fallback != nil || summary.Refusal != nil:
				w.sendSubstitute(fallback, &summary, false)
			case w.phase == phaseBuffering:
				w.flushBuffer(&summary)
			case w.needsAbortPanic:
				panic(http.ErrAbortHandler)
			}
		})
	}
}

// serverCall is the [adapter.Handler] of one inbound request. Its response is a fallback, or nil
// for the one that the handler writes. It is one allocation with all that the handler
// receives, and is never reused, since a handler's goroutines may outlive the request.
type serverCall struct {
	call
	next         http.Handler
	writer       responseWriter
	innerRequest http.Request
}

func (c *serverCall) BuildCacheKey(key *adapter.CacheKey) bool {
	r := c.request
	key.Header = key.Header.AppendMap(r.Header)
	if r.TLS != nil {
		key.Variant = "https"
		if len(r.TLS.PeerCertificates) > 0 {
			key.Certificate = r.TLS.PeerCertificates[0].Raw
		}
	}
	isComplete := c.completeCacheKey(key, r.ContentLength != 0 && c.hasBody(), r.ProtoMajor > 1)
	// Outer middleware may have stripped a prefix or a token that distinguishes this request.
	if path, query, _ := strings.Cut(r.RequestURI, "?"); r.RequestURI != "" && (query != r.URL.RawQuery || path != getReceivedPath(r)) {
		key.Variant += "\n" + r.RequestURI
	}
	return isComplete
}

func (c *serverCall) SendRequest(ctx context.Context, attempt adapter.Attempt) (*adapter.Fallback, adapter.Result) {
	w, r, info := &c.writer, &c.innerRequest, attempt.Info()
	if info.IsExempt {
		c.next.ServeHTTP(w.out, c.request)
		return nil, adapter.Result{}
	}
	*r = *c.request.WithContext(ctx)
	var upload *requestBody
	if c.body != nil {
		r.Body = preserveSizeLimit(c.body, r.Body)
	} else if r.ContentLength != 0 && c.hasBody() {
		upload = &requestBody{ReadCloser: r.Body, attempt: attempt}
		r.Body = preserveSizeLimit(upload, r.Body)
	}
	w.begin(attempt, &info)

	isPanicking := true
	defer func() {
		// net/http and outer middleware read these from their own request.
		c.request.Pattern, c.request.MultipartForm = r.Pattern, r.MultipartForm
		if isPanicking {
			w.flushOnPanic()
		}
		w.close()
	}()
	c.next.ServeHTTP(w, r)
	isPanicking = false

	w.finish()
	if w.result.Outcome == verdict.Failure && upload.hasFailed() {
		w.result.SetOutcome(verdict.Neutral)
	}
	return nil, w.result
}

func (c *serverCall) DecodeFallback(fallback adapter.Fallback) (*adapter.Fallback, error) {
	return &fallback, validateFallback(&fallback, c.writer.rpc)
}

func (c *serverCall) DiscardResponse(*adapter.Fallback) {}

func (c *serverCall) SendEarlyResponse(fallback *adapter.Fallback, summary adapter.Summary) {
	defer recoverAndLog(c.request, "an outer ResponseWriter")
	c.writer.sendSubstitute(fallback, &summary, true)
}

// getReceivedPath returns the escaped path. The request line usually has it, which saves escaping.
func getReceivedPath(r *http.Request) string {
	path, uri := r.URL.Path, r.RequestURI
	if r.URL.RawPath == "" && path != "" && strings.HasPrefix(uri, path) && (len(uri) == len(path) || uri[len(path)] == '?') {
		return path
	}
	return cmp.Or(r.URL.EscapedPath(), "/")
}
