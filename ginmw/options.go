package ginmw

import (
	"log/slog"
	"net/http"
	"sync/atomic"

	"github.com/gin-gonic/gin"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/verdict"
)

// Option configures a [Middleware].
type Option func(*config)

type config struct {
	httpOptions                []httpmw.Option
	getErrorStatus             func(*gin.Context, error) int
	needsCopy, needsPathValues bool
	classify                   func(*gin.Context, int, error) verdict.Outcome
	logger                     *slog.Logger

	// hasSeenClientError is set once outer middleware has rendered an error of unknown status as a 4xx.
	hasSeenClientError atomic.Bool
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
func Key(name string, fn func(*gin.Context) string) Option {
	return withHTTPOption(httpmw.Key(name, func(r *http.Request) string { return fn(getCall(r).gin) }))
}

// Caller identifies the caller for last-good cache entries, as [httpmw.Caller] does.
func Caller(fn func(*gin.Context) string) Option {
	return withHTTPOption(httpmw.Caller(func(r *http.Request) string { return fn(getCall(r).gin) }))
}

// Classify replaces the classifier of a response's status, as [httpmw.Classify] does.
// err is the last error that the handlers have recorded so far, or nil.
func Classify(fn func(c *gin.Context, status int, err error) verdict.Outcome) Option {
	return func(cfg *config) { cfg.classify = fn }
}

// classifyStatus is the classifier that every Middleware gives to httpmw.
func classifyStatus(r *http.Request, status int, _ error) verdict.Outcome {
	current := getCall(r)
	switch fn := current.config.classify; {
	case current.isNeutral:
		return verdict.Neutral
	case fn == nil:
		return httpmw.Outcome(status, nil)
	case current.getLastError() != nil:
		return fn(current.gin, status, current.getLastError().Err)
	default:
		return fn(current.gin, status, nil)
	}
}

// ErrorStatus provides the status that outer middleware will write for err, which a handler
// has recorded without setting a status. If fn returns 0, the default applies: the result
// of the error's StatusCode method, or 400 for a binding error. Any other error has an unknown
// status. It counts as 500 until outer middleware renders one as a 4xx, and is neutral from then on.
func ErrorStatus(fn func(c *gin.Context, err error) int) Option {
	return func(cfg *config) { cfg.getErrorStatus = fn }
}

// ClassifyResponse classifies a response by its header and the start of its body too, as [httpmw.ClassifyResponse] does.
func ClassifyResponse(fn func(c *gin.Context, status int, header http.Header, bodyPrefix []byte) verdict.Outcome) Option {
	return withHTTPOption(httpmw.ClassifyResponse(func(r *http.Request, status int, header http.Header, bodyPrefix []byte) verdict.Outcome {
		current := getCall(r)
		if current.isNeutral {
			return verdict.Neutral
		}
		return fn(current.gin, status, header, bodyPrefix)
	}))
}

// CauseStatus stands for the status of the refusal's cause, such as 429, in the function of [OnRefusal].
const CauseStatus = -1

// OnRefusal writes rejections and timeouts, as [httpmw.OnRefusal] does. At a timeout the
// handler is still using the context, so c is always a copy, made before the handler ran.
func OnRefusal(fn func(c *gin.Context, refusal *seawall.Refusal)) Option {
	option := httpmw.OnRefusal(func(w http.ResponseWriter, r *http.Request, refusal *seawall.Refusal) {
		c, writer := getCall(r).ginCopy, &innerWriter{ResponseWriter: w, status: CauseStatus, size: notWritten}
		c.Request, c.Writer = r, writer
		fn(c, refusal)
		writer.sendStatus(writer.status)
	})
	return func(cfg *config) { cfg.httpOptions, cfg.needsCopy = append(cfg.httpOptions, option), true }
}
