package ginmw

import (
	"errors"
	"net/http"

	"github.com/gin-gonic/gin"
)

// sendErrorStatus reports err, for which the handlers have set no status, to httpmw.
func (c *call) sendErrorStatus(err *gin.Error) {
	status := c.findErrorStatus(err)
	if status == 0 {
		status = http.StatusInternalServerError
		if c.config.classify == nil { // which receives err, and decides for itself
			if c.isNeutral = c.config.hasSeenClientError.Load(); !c.isNeutral {
				c.statusObservers = append(c.statusObservers, c.config)
			}
		}
	}
	c.inner.sendStatus(status)
}

// findErrorStatus returns the status that outer middleware is expected to write for err, or 0 if it is unknown.
func (c *call) findErrorStatus(err *gin.Error) int {
	if fn := c.config.getErrorStatus; fn != nil {
		if status := fn(c.gin, err.Err); status != 0 {
			return status
		}
	}
	type statusCoder interface {
		error
		StatusCode() int
	}
	if coder, hasStatus := errors.AsType[statusCoder](err); hasStatus && coder.StatusCode() >= http.StatusBadRequest {
		return coder.StatusCode()
	}
	if err.IsType(gin.ErrorTypeBind) {
		return http.StatusBadRequest
	}
	return 0
}

// observeStatus receives the status that outer middleware has written for an error of unknown status.
func (cfg *config) observeStatus(status int) {
	if status >= http.StatusBadRequest && status < http.StatusInternalServerError && !cfg.hasSeenClientError.Swap(true) {
		cfg.logger.Warn("ginmw: outer middleware rendered a recorded error as a 4xx, so errors of unknown status no longer "+
			"open breakers or get fallbacks; to restore that, return every error's status from ginmw.ErrorStatus", "status", status)
	}
}

// observingWriter reports the status that outer middleware writes after a Middleware has returned.
type observingWriter struct {
	gin.ResponseWriter
	observers []*config
	// hidesFallback makes middleware that checks Written render its error, which a closedWriter discards.
	hidesFallback bool
}

func (w *observingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w *observingWriter) Written() bool               { return !w.hidesFallback && w.ResponseWriter.Written() }

func (w *observingWriter) WriteHeader(status int) {
	for _, cfg := range w.observers {
		cfg.observeStatus(status)
	}
	w.hidesFallback = false
	w.ResponseWriter.WriteHeader(status)
}
