package seawall

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/seawall-go/seawall/verdict"
)

// DoOption configures one call of [Do].
type DoOption func(*doConfig)

type doConfig struct {
	info         *Info
	classify     func(error) verdict.Outcome
	fallback     interface{ resultType() reflect.Type }
	keys         map[string]string
	isIdempotent bool
}

// Info describes where the value of a [Do] came from.
type Info struct {
	// Mark has the fallback step that responded, and the cause. It is zero for a real
	// value, unless that was derived from a guarded call which was itself degraded.
	verdict.Mark
	// Age is the age of a last-good value.
	Age time.Duration
	// Attempts is the number of attempts that were made.
	Attempts int
}

// Format prints all fields. Without it, fmt would call the embedded Mark's String
// method, which returns only the marker.
func (i Info) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "{Step:%s Cause:%s Age:%s Attempts:%d}", i.Step, i.Cause, i.Age, i.Attempts)
}

// Report fills in info when Do returns.
func Report(info *Info) DoOption {
	return func(c *doConfig) { c.info = info }
}

// Classify replaces the classification of the function's error, which may be nil. An
// error that is classified as a success, such as "not found", goes to the caller and
// invalidates the last-good value. A cancelled call is neutral regardless.
func Classify(fn func(err error) verdict.Outcome) DoOption {
	return func(c *doConfig) { c.classify = fn }
}

// Fallback makes fn the third step of this call's fallback chain, in place of any
// function from [WithFallback]. T must be the type that Do returns.
func Fallback[T any](fn func(ctx context.Context, cause verdict.Cause) (T, error)) DoOption {
	return func(c *doConfig) { c.fallback = typedFallback[T](fn) }
}

type typedFallback[T any] func(context.Context, verdict.Cause) (T, error)

func (typedFallback[T]) resultType() reflect.Type { return reflect.TypeFor[T]() }

// Idempotent declares a write safe to repeat, so that retry applies to it.
func Idempotent() DoOption {
	return func(c *doConfig) { c.isIdempotent = true }
}

// Key gives this call's value for limits that are by key:name.
func Key(name, value string) DoOption {
	return func(c *doConfig) {
		if c.keys == nil {
			c.keys = make(map[string]string)
		}
		c.keys[name] = value
	}
}
