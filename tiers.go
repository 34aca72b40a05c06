package seawall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/engine"
	"github.com/seawall-go/seawall/internal/tier"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

// Tiers loads a value from the best of several levels that is ready.
type Tiers[T any] struct {
	engine   *engine.Engine
	name     string
	levels   []fallback.Level[T]
	selector *tier.Selector

	nextReportAt atomic.Int64 // failed loads are reported once a second
}

// NewTiers registers levels, best first, under a name that the tiers section of the rules
// and overrides can pin. It checks their readiness once before it returns, and then in
// the background until the guard is closed.
func NewTiers[T any](g *Guard, name string, levels ...fallback.Level[T]) (_ *Tiers[T], err error) {
	if len(levels) == 0 || slices.ContainsFunc(levels, func(l fallback.Level[T]) bool { return l.Name == "" || l.Load == nil }) {
		return nil, fmt.Errorf("seawall: tiers %q need at least one level, each with a Name and a Load", name)
	}
	checks := make([]tier.Level, len(levels))
	for i, level := range levels {
		checks[i] = tier.Level{Name: level.Name, Ready: level.Ready}
	}
	t := &Tiers[T]{engine: g.engine, name: name, levels: slices.Clone(levels)}
	if t.selector, err = g.engine.AddTiers(name, checks, t.reportChange); err != nil {
		return nil, err
	}
	return t, nil
}

// Level returns the name of the level in use.
func (t *Tiers[T]) Level() string {
	index, _ := t.selector.Current()
	return t.levels[index].Name
}

// Load returns the value for key from the level in use. If that fails and no level is
// pinned, it tries the ready levels below, so a level should report "no such key" as a
// value, not as an error.
//
// A value from below the best level marks the response of the request that ctx belongs
// to as degraded. Under degrade: never, Load returns [ErrDegraded] instead.
func (t *Tiers[T]) Load(ctx context.Context, key string) (T, error) {
	var failures []error
	current, isPinned := t.selector.Current()
	for i := current; i < len(t.levels); i++ {
		if i > current && !t.selector.IsReady(i) {
			continue
		}
		if i > 0 && engine.ForbidsDegradation(ctx) {
			failures = append(failures, ErrDegraded)
			break
		}
		value, err := t.levels[i].Load(ctx, key)
		if err == nil {
			if i > 0 {
				engine.MarkDegraded(ctx, verdict.Mark{Step: verdict.StepTier, Cause: verdict.CauseFailure})
			}
			if i > current {
				t.reportFailedLoad(ctx, i, failures[0])
			}
			return value, nil
		}
		failures = append(failures, fmt.Errorf("level %s: %w", t.levels[i].Name, err))
		if isPinned || ctx.Err() != nil {
			break
		}
	}
	var none T
	return none, fmt.Errorf("seawall: tiers %q: %w", t.name, errors.Join(failures...))
}

func (t *Tiers[T]) reportChange(change tier.Change) {
	event := t.newEvent(change.Level+": "+change.Reason, nil)
	if change.To < change.From {
		event.Kind, event.Cause = observe.Recover, 0
	}
	t.engine.Emit(event)
}

func (t *Tiers[T]) reportFailedLoad(ctx context.Context, servedIndex int, err error) {
	now, next := t.engine.Clock.Now(), t.nextReportAt.Load()
	if int64(now) >= next && t.nextReportAt.CompareAndSwap(next, int64(now.Add(time.Second))) {
		t.engine.Observer.Emit(ctx, nil, now, t.newEvent(t.levels[servedIndex].Name+": a load failed", err))
	}
}

func (t *Tiers[T]) newEvent(detail string, err error) *observe.Event {
	return &observe.Event{
		Kind: observe.Degrade, Policy: t.name, Subject: t.name, Cause: verdict.CauseFailure, Step: verdict.StepTier, Detail: detail, Err: err,
	}
}
