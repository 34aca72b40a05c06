package protorpc

import (
	"context"
	"log/slog"
	"net/http"
	"runtime"
	"runtime/debug"

	"github.com/seawall-go/seawall/adapter"
)

// ServerHandler is the handler of a unary call to a server.
type ServerHandler[R any] interface {
	adapter.Handler[R]
	adapter.CacheKeyBuilder
}

// ExecuteAsync calls execute on a new goroutine, with handler as an [adapter.EarlyResponder]. It
// returns the results of execute or, if the timeout expires first, the engine's early
// response. handler then still runs and holds its permits, so it must not be reused.
//
// A panic continues on the caller's goroutine, unless ExecuteAsync has returned. It is logged
// in both cases, since a recovery interceptor cannot read the stack of another goroutine.
func ExecuteAsync[R any](ctx context.Context, logger *slog.Logger, path string, handler ServerHandler[R],
	execute func(adapter.Handler[R]) (R, adapter.Summary, error),
) (R, adapter.Summary, error) {
	responder := &earlyResponder[R]{handler, make(chan completion[R], 2)} // an early response and the end of execute
	go func() {
		end := completion[R]{isAborted: true}
		defer func() {
			if end.panicValue = recover(); end.panicValue != nil && end.panicValue != http.ErrAbortHandler { //nolint:errorlint // as in net/http
				logger.ErrorContext(ctx, "seawall: a handler panicked", "method", path, "panic", end.panicValue, "stack", string(debug.Stack()))
			}
			responder.completions <- end
		}()
		end.response, end.summary, end.err = execute(responder)
		end.isAborted = false
	}()
	first := <-responder.completions
	if first.panicValue != nil {
		panic(first.panicValue)
	} else if first.isAborted {
		runtime.Goexit()
	}
	return first.response, first.summary, first.err
}

type completion[R any] struct {
	response   R
	summary    adapter.Summary
	err        error
	isAborted  bool // by a panic or runtime.Goexit
	panicValue any
}

type earlyResponder[R any] struct {
	ServerHandler[R]
	completions chan completion[R]
}

func (r *earlyResponder[R]) SendEarlyResponse(response R, summary adapter.Summary) {
	early := completion[R]{response: response, summary: summary}
	if summary.Refusal != nil {
		early.err = summary.Refusal
	}
	r.completions <- early
}
