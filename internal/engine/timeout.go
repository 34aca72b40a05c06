package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/verdict"
)

func (c *call) hasTimeout() bool { return c.policy.Timeout > 0 && !c.isDryRun && !c.request.IsStream }

// startTimeout returns a context that ends when the policy's timeout or idle_timeout expires.
func (a *attempt) startTimeout(parent context.Context) context.Context {
	timeout, generation := a.policy.Timeout, a.startGeneration
	t := &timeoutContext{Context: parent, deadline: a.engine.Clock.Wall(a.now.Add(timeout)), isDeadlineFixed: !a.request.MayStream}
	a.timeoutCtx = t
	if a.hasTimeout() {
		t.timer = time.AfterFunc(timeout, func() { a.expire(generation) })
	} else {
		t.isDeadlineFixed = false
		t.isDisabled.Store(true)
	}
	return t
}

// expire runs on the timer's goroutine.
func (a *attempt) expire(generation uint64) {
	if !a.lockIfActive(generation) {
		return
	}
	if a.isStream {
		a.mu.Unlock()
		return
	}
	var fx effects
	a.recordOutcomeLocked(&adapter.Result{Outcome: verdict.Failure}, &fx)
	a.hasTimedOut = a.hasTimedOut || a.ctx.Err() == nil
	// A server's handler keeps its permits until it returns. A transport may stay blocked on its caller's upload.
	if a.phase == phasePending || a.route.Direction == policy.Outbound {
		a.releaseLocked(eventEnd, &fx)
	}
	respondsEarly := a.phase == phaseRunning && a.responseOwner == ownerUndecided && a.responder.isSupported(a.reader)
	if respondsEarly {
		a.responseOwner = ownerEngine
	}
	a.unlockAndApply(&fx, func() {
		a.timeoutCtx.cancelWith(context.DeadlineExceeded)
		if respondsEarly {
			a.responder.respond(a, a.newRefusal(verdict.CauseTimeout, nil), nil)
		}
	})
}

// timeoutContext is like context.WithTimeout, but a stream can disable its timeout.
//
// Value reads the parent, not cancelCtx, so the context package cannot find cancelCtx's
// state. Derived contexts therefore call Err, which returns DeadlineExceeded, where
// cancelCtx would return Canceled.
type timeoutContext struct {
	context.Context
	timer           *time.Timer // nil if only idle_timeout applies
	deadline        time.Time
	isDeadlineFixed bool // the timeout cannot be disabled, so Deadline may return it
	isDisabled      atomic.Bool

	mu        sync.Mutex
	err       error           // why the context ended, unless its parent ended first
	cancelCtx context.Context // created when Done is first needed
	cancel    context.CancelFunc
	// isErrObserved is true once Err has returned err. isDoneObserved is true if Done
	// has been called, and the response has made no progress since the channel closed.
	isErrObserved, isDoneObserved bool
}

type timeoutKey struct{}

func getTimeoutContext(ctx context.Context) *timeoutContext {
	t, _ := ctx.Value(timeoutKey{}).(*timeoutContext)
	return t
}

// getCancelContext returns a context that ends when t does.
func (t *timeoutContext) getCancelContext() context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.isDoneObserved = true
	if t.cancelCtx == nil {
		if t.cancelCtx, t.cancel = context.WithCancel(t.Context); t.err != nil {
			t.cancel()
		}
	}
	return t.cancelCtx
}

func (t *timeoutContext) cancelWith(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil && t.Context.Err() == nil {
		t.err = err
	}
	if t.cancel != nil {
		t.cancel()
	}
}

func (t *timeoutContext) Done() <-chan struct{} { return t.getCancelContext().Done() }

func (t *timeoutContext) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.err != nil:
		t.isErrObserved = true
		return t.err
	case t.cancelCtx != nil && t.cancelCtx.Err() == nil: // the parent's end may not have closed Done yet
		return nil
	}
	return t.Context.Err()
}

func (t *timeoutContext) Deadline() (time.Time, bool) {
	deadline, hasDeadline := t.Context.Deadline()
	if t.isDeadlineFixed && (!hasDeadline || t.deadline.Before(deadline)) {
		return t.deadline, true
	}
	return deadline, hasDeadline
}

func (t *timeoutContext) Value(key any) any {
	if key == (timeoutKey{}) {
		return t
	}
	return t.Context.Value(key)
}

// AfterFunc saves each derived context a goroutine.
func (t *timeoutContext) AfterFunc(fn func()) func() bool {
	return context.AfterFunc(t.getCancelContext(), fn)
}

func (t *timeoutContext) recordProgress() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.isDoneObserved = t.isDoneObserved && t.err == nil
}

func (t *timeoutContext) mayHaveTruncated() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.isErrObserved || t.isDoneObserved && t.err != nil
}

func (t *timeoutContext) disableTimeout() {
	if t.timer != nil {
		t.timer.Stop()
	}
	t.isDisabled.Store(true)
}

// release ends the context. Work that was detached from it then sees no deadline.
func (t *timeoutContext) release() {
	t.disableTimeout()
	t.cancelWith(context.Canceled)
}

// getRemainingTime returns the time until ctx's deadline or, if that is earlier, until
// the timeout of the request that ctx belongs to.
func getRemainingTime(ctx context.Context) (remaining time.Duration, hasDeadline bool) {
	// A context with its own Done channel may have been detached from the request.
	return findRemainingTime(ctx, func(t *timeoutContext) bool { return ctx.Done() == t.Done() })
}

// getWaitBudget is getRemainingTime for deciding whether to wait. It assumes that a context
// with its own Done channel, such as that of an http.Client with a Timeout, ends with its
// request, until it has outlived the timeout. A wrong assumption costs only the wait.
func getWaitBudget(ctx context.Context) (remaining time.Duration, hasDeadline bool) {
	return findRemainingTime(ctx, func(t *timeoutContext) bool {
		return ctx.Done() == t.Done() || ctx.Done() != nil && time.Until(t.deadline) > 0
	})
}

func findRemainingTime(ctx context.Context, endsWith func(*timeoutContext) bool) (time.Duration, bool) {
	deadline, hasDeadline := ctx.Deadline()
	for t := getTimeoutContext(ctx); t != nil && endsWith(t); t = getTimeoutContext(t.Context) {
		if !t.isDisabled.Load() && (!hasDeadline || t.deadline.Before(deadline)) {
			deadline, hasDeadline = t.deadline, true
		}
	}
	if !hasDeadline {
		return 0, false
	}
	return time.Until(deadline), true
}
