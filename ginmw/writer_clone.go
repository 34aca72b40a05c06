package ginmw

import (
	"reflect"
	"sync"

	"github.com/gin-gonic/gin"
)

// Gin's own writer is part of its Context, and Context.Copy reads it without a lock. The timeout's
// goroutine therefore must not write to it, so httpmw sends to a clone, which is assigned back afterwards.
// Gin has no method that marks a response as sent without sending its header again, and does
// not export the writer's type, so the assignment needs reflection. It names no field.
var (
	ginWriterType = reflect.TypeOf(new(gin.Context).Copy().Writer)
	clonePool     = sync.Pool{New: func() any { return reflect.New(ginWriterType.Elem()).Interface() }}
)

// cloneWriter returns a clone of w if it is Gin's own writer, and otherwise w.
func cloneWriter(w gin.ResponseWriter) gin.ResponseWriter {
	if reflect.TypeOf(w) != ginWriterType {
		return w
	}
	clone := clonePool.Get().(gin.ResponseWriter)
	reflect.ValueOf(clone).Elem().Set(reflect.ValueOf(w).Elem())
	return clone
}

// restoreWriter gives w the status and size of clone, the result of cloneWriter(w), and releases clone.
func restoreWriter(w, clone gin.ResponseWriter) {
	if reflect.TypeOf(w) != ginWriterType {
		return
	}
	state := reflect.ValueOf(clone).Elem()
	if !w.Written() { // a handler may have responded through a reference that outer middleware retained
		reflect.ValueOf(w).Elem().Set(state)
	}
	state.SetZero()
	clonePool.Put(clone)
}
