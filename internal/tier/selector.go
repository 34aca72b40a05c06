// Package tier selects the first level of a tiered value that is ready. Readiness is
// checked in the background, so a request only loads the selection.
package tier

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/eventqueue"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

const (
	defaultCheckInterval = time.Second
	// recoveryCheckInterval caps the interval while a level is recovering.
	recoveryCheckInterval = time.Second
	// A check's timeout is the check interval, clamped to this range.
	minTimeout = 2 * time.Second
	maxTimeout = 30 * time.Second
)

// Change is a change of level, and its reason. From and To are indexes, and Level is the name of To.
type Change struct {
	From, To int
	Level    string
	Reason   string
}

// Selector selects the level of one tier. It is safe for concurrent use.
type Selector struct {
	name          string
	levels        []*levelState
	selection     atomic.Pointer[selection]
	checkInterval atomic.Int64 // a time.Duration
	onChange      func(Change)
	changes       eventqueue.Queue[Change]
	cancel        context.CancelFunc
	pollers       sync.WaitGroup

	mu          sync.Mutex
	pinnedLevel rules.Level
	started     bool
}

type selection struct {
	index  int
	pinned bool
}

// NewSelector waits up to two seconds for the first check of levels, which must not be
// empty. onChange is called in order and outside the lock. If the initial index is
// not 0, it is first called before NewSelector returns.
func NewSelector(name string, levels []Level, cfg rules.Tier, onChange func(Change)) *Selector {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Selector{name: name, onChange: onChange, cancel: cancel}
	s.selection.Store(&selection{})
	for _, l := range levels {
		s.levels = append(s.levels, newLevelState(l))
	}
	s.Update(cfg)

	for _, l := range s.levels {
		if l.Ready != nil {
			s.pollers.Go(func() { s.pollLevel(ctx, l) })
		}
	}
	startupCtx, cancelStartup := context.WithTimeout(ctx, minTimeout)
	defer cancelStartup()
	for _, l := range s.levels {
		select {
		case <-l.firstCheckDone:
		case <-startupCtx.Done():
		}
	}
	s.updateAndNotify(func() { s.started = true })
	return s
}

// Update applies cfg immediately. A cfg.Level beyond the last level pins the last.
func (s *Selector) Update(cfg rules.Tier) {
	s.updateAndNotify(func() {
		s.pinnedLevel = cfg.Level
		interval := int64(cmp.Or(cfg.CheckEvery, defaultCheckInterval))
		if old := s.checkInterval.Swap(interval); old != interval && s.started {
			for _, l := range s.levels {
				select {
				case l.checkRequested <- struct{}{}:
				default:
				}
			}
		}
	})
}

// Current returns the index of the pinned level, else of the first that is ready, else of the last.
func (s *Selector) Current() (index int, pinned bool) {
	current := s.selection.Load()
	return current.index, current.pinned
}

// IsReady reports whether the level at index is ready.
func (s *Selector) IsReady(index int) bool {
	return index >= 0 && index < len(s.levels) && s.levels[index].ready.Load()
}

// Snapshot describes the tier.
func (s *Selector) Snapshot() observe.Tier {
	s.mu.Lock()
	defer s.mu.Unlock()
	index, pinned := s.Current()
	t := observe.Tier{Name: s.name, Level: index + 1, Pinned: pinned}
	for _, l := range s.levels {
		t.Levels = append(t.Levels, observe.TierLevel{Name: l.Name, Ready: l.ready.Load(), Error: l.unreadyReason})
	}
	return t
}

// Close stops the checks. It cancels running checks without waiting for them.
func (s *Selector) Close() {
	s.cancel()
	s.pollers.Wait()
}

// pollLevel checks l until ctx ends. Each level has its own goroutine, so a slow check delays no other.
func (s *Selector) pollLevel(ctx context.Context, l *levelState) {
	markChecked := sync.OnceFunc(func() { close(l.firstCheckDone) })
	for {
		returned, err := l.runCheck(ctx, min(max(time.Duration(s.checkInterval.Load()), minTimeout), maxTimeout))
		if ctx.Err() != nil {
			return
		}
		delay := time.Duration(s.checkInterval.Load())
		if err != nil {
			reason := fmt.Sprint(err) // recovers if err.Error panics
			s.updateAndNotify(func() { l.recordFailure(reason) })
		} else if s.updateAndNotify(l.recordPass); !l.ready.Load() {
			delay = min(delay, recoveryCheckInterval)
		}
		markChecked()

		// Wait for a check that ignores its context, so that such checks do not accumulate.
		select {
		case <-returned:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(delay):
		case <-l.checkRequested:
		case <-ctx.Done():
			return
		}
	}
}

// updateAndNotify calls update with s.mu held, reselects the level and delivers any change.
func (s *Selector) updateAndNotify(update func()) {
	s.mu.Lock()
	update()
	if s.started {
		s.selectLevelLocked()
	}
	s.mu.Unlock()
	s.changes.Flush(s.onChange)
}

func (s *Selector) selectLevelLocked() {
	last := len(s.levels) - 1
	to := selection{index: last, pinned: s.pinnedLevel > rules.Auto}
	if to.pinned {
		to.index = min(int(s.pinnedLevel)-1, last)
	} else if i := slices.IndexFunc(s.levels, func(l *levelState) bool { return l.ready.Load() }); i >= 0 {
		to.index = i
	}
	if from := *s.selection.Swap(&to); from.index != to.index {
		s.changes.Add(Change{from.index, to.index, s.levels[to.index].Name, s.formatReasonLocked(from, to)})
	}
}

func (s *Selector) formatReasonLocked(from, to selection) string {
	previous, next := s.levels[from.index], s.levels[to.index]
	switch {
	case to.pinned:
		return "pinned to " + next.Name
	case from.pinned:
		return "no longer pinned to " + previous.Name
	case to.index > from.index:
		return fmt.Sprintf("%s is not ready: %s", previous.Name, previous.unreadyReason)
	default:
		return next.Name + " is ready"
	}
}
