package echomw

import (
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/verdict"
)

// Option configures a [Middleware].
type Option func(*config)

type config struct {
	httpOptions                []httpmw.Option
	copiedKeys                 []string
	needsCopy, needsPathValues bool
}

func withHTTPOption(option httpmw.Option) Option {
	return func(cfg *config) { cfg.httpOptions = append(cfg.httpOptions, option) }
}

// Only gives every request the named policy, as [httpmw.Only] does. A limit that is by
// path:name then counts by the route's parameter, and one by route by its template.
func Only(policy string) Option {
	option := httpmw.Only(policy)
	return func(cfg *config) { cfg.httpOptions, cfg.needsPathValues = append(cfg.httpOptions, option), true }
}

// Key provides the value for limits that are by key:name, as [httpmw.Key] does.
func Key(name string, fn func(*echo.Context) string) Option {
	return withHTTPOption(httpmw.Key(name, func(r *http.Request) string { return fn(getCall(r).echo) }))
}

// Caller identifies the caller for last-good cache entries, as [httpmw.Caller] does.
func Caller(fn func(*echo.Context) string) Option {
	return withHTTPOption(httpmw.Caller(func(r *http.Request) string { return fn(getCall(r).echo) }))
}

// Classify replaces the classifier of a response's status, as [httpmw.Classify] does.
// err is the error that the handler has returned, or nil.
func Classify(fn func(c *echo.Context, status int, err error) verdict.Outcome) Option {
	return withHTTPOption(httpmw.Classify(func(r *http.Request, status int, _ error) verdict.Outcome {
		current := getCall(r)
		return fn(current.echo, status, current.err)
	}))
}

// ClassifyResponse classifies a response by its header and the start of its body too, as [httpmw.ClassifyResponse] does.
// For an error that the handler returns without writing, fn receives the error's status, the handler's header and no body.
func ClassifyResponse(fn func(c *echo.Context, status int, header http.Header, bodyPrefix []byte) verdict.Outcome) Option {
	return withHTTPOption(httpmw.ClassifyResponse(func(r *http.Request, status int, header http.Header, bodyPrefix []byte) verdict.Outcome {
		return fn(getCall(r).echo, status, header, bodyPrefix)
	}))
}

// CauseStatus stands for the status of the refusal's cause, such as 429, in the function of [OnRefusal].
const CauseStatus = -1

// OnRefusal writes rejections and timeouts, as [httpmw.OnRefusal] does. An error from fn goes to
// Echo's HTTPErrorHandler. At a timeout the handler is still using the context, so c is always a
// new one, with the request, the route and the values that c.Get had for keys before the handler ran.
func OnRefusal(fn func(c *echo.Context, refusal *seawall.Refusal) error, keys ...string) Option {
	option := httpmw.OnRefusal(func(w http.ResponseWriter, r *http.Request, refusal *seawall.Refusal) {
		c := getCall(r).echoCopy
		response := echo.NewResponse(w, c.Logger())
		response.Status = CauseStatus
		c.SetRequest(r)
		c.SetResponse(response)
		if err := fn(c, refusal); err != nil {
			c.Echo().HTTPErrorHandler(c, err)
		}
	})
	return func(cfg *config) {
		cfg.httpOptions, cfg.needsCopy, cfg.copiedKeys = append(cfg.httpOptions, option), true, keys
	}
}
