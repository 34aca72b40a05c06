package tier

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// One failed check makes a level unready. It recovers after minPasses consecutive
// passes, plus one for each failure within repeatWindow of a recovery.
const (
	minPasses    = 2
	maxPasses    = 10
	repeatWindow = time.Minute
)

// Level is one source of the value. If Ready is nil, the level is always ready.
type Level struct {
	Name  string
	Ready func(context.Context) error
}

// levelState is a Level and the results of its readiness checks.
type levelState struct {
	Level
	ready          atomic.Bool
	firstCheckDone chan struct{}
	checkRequested chan struct{}

	// Selector.mu guards these fields.
	unreadyReason          string
	passes, requiredPasses int // requiredPasses is 0 until a check fails
	recoveredAt            time.Time
}

func newLevelState(level Level) *levelState {
	l := &levelState{Level: level, firstCheckDone: make(chan struct{}), checkRequested: make(chan struct{}, 1)}
	if l.Ready == nil {
		l.ready.Store(true)
		close(l.firstCheckDone)
	} else {
		l.unreadyReason = "its first check has not returned"
	}
	return l
}

func (l *levelState) recordFailure(reason string) {
	if l.ready.Swap(false) {
		if time.Since(l.recoveredAt) < repeatWindow {
			l.requiredPasses = min(l.requiredPasses+1, maxPasses)
		} else {
			l.requiredPasses = minPasses
		}
	}
	l.unreadyReason, l.passes, l.requiredPasses = reason, 0, max(l.requiredPasses, minPasses)
}

func (l *levelState) recordPass() {
	if l.ready.Load() {
		return
	}
	if l.passes++; l.passes < l.requiredPasses {
		l.unreadyReason = fmt.Sprintf("passed %d of %d required consecutive checks", l.passes, l.requiredPasses)
		return
	}
	if l.requiredPasses > 0 {
		l.recoveredAt = time.Now()
	}
	l.unreadyReason = ""
	l.ready.Store(true)
}

// runCheck returns the result of l.Ready, or an error if it panics or exceeds timeout.
// returned is closed when l.Ready has ended, which may be later.
func (l *levelState) runCheck(ctx context.Context, timeout time.Duration) (returned <-chan struct{}, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	done := make(chan struct{})
	result := errors.New("its check exited without returning")
	go func() {
		defer close(done)
		defer func() {
			if v := recover(); v != nil {
				result = fmt.Errorf("its check panicked: %v", v)
			}
		}()
		result = l.Ready(ctx)
	}()
	select {
	case <-done:
		if ctx.Err() == nil {
			return done, result
		}
	case <-ctx.Done():
	}
	return done, fmt.Errorf("its check timed out after %v", timeout)
}
