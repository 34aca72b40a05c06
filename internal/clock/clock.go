// Package clock reads monotonic time at half the cost of time.Now, which also
// reads the wall clock. A call reads it once and passes the reading to each stage.
package clock

import (
	"context"
	"time"
)

// Time is an instant: the nanoseconds since its Clock was made.
type Time int64

// Add returns the instant d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Clock follows the time package, and so the fake clock of testing/synctest
// when it is made inside a bubble.
type Clock struct{ start time.Time }

// New returns a clock that starts now.
func New() Clock { return Clock{time.Now()} }

// Now returns the current instant.
func (c Clock) Now() Time { return Time(time.Since(c.start)) }

// Wall returns t as a time.Time.
func (c Clock) Wall(t Time) time.Time { return c.start.Add(time.Duration(t)) }

// Sleep waits for duration. It returns false if ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
