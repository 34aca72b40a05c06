// Package breaker implements a circuit breaker on top of gobreaker.
//
// gobreaker is the state machine: it holds the state, limits half-open probes and
// closes or reopens on their results. This package supplies what it lacks: a
// window that counts calls when they end and decides when to trip (window.go),
// probe timeouts (probe.go), isolation of a failing inbound client (clients.go)
// and an open period with backoff. No goroutine runs in the background.
package breaker

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/eventqueue"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// State is the state of a breaker. It prints as "closed", "half-open" or "open".
type State = gobreaker.State

// The states.
const (
	Closed   = gobreaker.StateClosed
	HalfOpen = gobreaker.StateHalfOpen
	Open     = gobreaker.StateOpen
)

// maxOpenPeriod keeps the end of an open period from overflowing.
const maxOpenPeriod = time.Duration(1 << 61)

// The results that gobreaker receives for calls that did not succeed.
var (
	errFailed  = errors.New("call failed")
	errNeutral = errors.New("call was neutral")
)

// Change is a state transition.
type Change struct {
	From, To State
	// Reason is "errors", "slow", "consecutive" or "probe" if To is Open,
	// "elapsed" if it is HalfOpen, and "probes" or "reset" if it is Closed.
	Reason string
	// OpenFor is the length of the open period, if To is Open.
	OpenFor time.Duration
}

// Snapshot is a breaker's state and counters. Closing resets the counters.
type Snapshot struct {
	State                              State
	Calls, Failures, Slow, Consecutive int
	// NextProbe is the remainder of the open period.
	NextProbe time.Duration
}

// Permit is the permit of an admitted call. Pass it to [Breaker.Report] once.
// Reporting the zero value does nothing.
type Permit struct {
	client     uint64
	generation uint64
	probeID    uint32 // zero unless the call is a probe
}

// IsProbe reports whether the call is a probe of a half-open breaker.
func (t Permit) IsProbe() bool { return t.probeID != 0 }

// Breaker guards one route or host. It is safe for concurrent use.
type Breaker struct {
	// closedGeneration is generation while state is Closed, and otherwise zero.
	// It lets Allow skip gobreaker, which locks, reads the clock and allocates.
	closedGeneration atomic.Uint64
	// successRedundantUntil is the time until which a success would change no counter,
	// so that Report skips the lock. It is zero unless the window holds only successes.
	successRedundantUntil atomic.Int64
	clock                 clock.Clock
	onChange              func(context.Context, Change)
	events                eventqueue.Queue[event]

	mu           sync.Mutex
	cfg          rules.Breaker
	probeTimeout time.Duration
	circuit      *gobreaker.TwoStepCircuitBreaker[struct{}]
	probeCount   int        // the MaxRequests of circuit
	state        State      // the state that circuit last reported
	generation   uint64     // incremented by each transition, which invalidates earlier permits
	now          clock.Time // the latest time passed to lock
	window       window
	clients      *clientTracker // nil until the first inbound call
	open         openState
	needsFlush   bool
}

type event struct {
	ctx    context.Context
	change Change
}

// New returns a closed breaker. cfg is resolved, and timeout is the policy's, or
// zero. onChange is called for each transition, in order and outside the lock,
// with the context of the call that caused it.
func New(cfg rules.Breaker, timeout time.Duration, clk clock.Clock, onChange func(context.Context, Change)) *Breaker {
	b := &Breaker{clock: clk, onChange: onChange}
	b.Update(cfg, timeout)
	b.Reset(context.Background())
	return b
}

// Update replaces cfg and timeout. It keeps the state, the counters and the end
// of the open period. A half-open breaker also keeps its number of probes.
func (b *Breaker) Update(cfg rules.Breaker, timeout time.Duration) {
	b.lock(b.clock.Now())
	defer b.unlock()
	b.cfg, b.probeTimeout = cfg, timeout
	if timeout <= 0 {
		b.probeTimeout = defaultProbeTimeout
	}
	if b.state == Open && b.now < b.open.until {
		b.applyProbeCountLocked()
	}
}

// NeedsTiming reports whether [Breaker.Report] needs the end time and the duration of successful calls under cfg.
func NeedsTiming(cfg *rules.Breaker) bool {
	return cfg.Window.Span > 0 || cfg.SlowAfter > 0 || cfg.Sustained > 0
}

// Allow admits a call, or rejects it with retryAfter. client identifies an
// inbound client, and is zero for outbound calls.
func (b *Breaker) Allow(ctx context.Context, client uint64, now clock.Time) (permit Permit, retryAfter time.Duration, ok bool) {
	if generation := b.closedGeneration.Load(); generation != 0 {
		return Permit{client: client, generation: generation}, 0, true
	}
	return b.allowProbe(ctx, client, now)
}

// Report records the outcome of a call, unless it was admitted before the last
// transition. A negative duration is never slow. now is the end of the call; for
// a success it may be the start, unless [NeedsTiming] is true.
func (b *Breaker) Report(ctx context.Context, permit Permit, outcome verdict.Outcome, duration time.Duration, now clock.Time) {
	if outcome == verdict.Neutral && !permit.IsProbe() || outcome == verdict.Success && int64(now) < b.successRedundantUntil.Load() {
		return
	}
	b.lock(now)
	defer b.unlock()
	if permit.generation != b.generation {
		return
	}
	call := countCall(outcome, b.cfg.SlowAfter > 0 && duration > b.cfg.SlowAfter)
	if permit.IsProbe() {
		b.reportProbeLocked(ctx, permit, call)
		return
	}
	if permit.client != 0 {
		call = b.clientsLocked().recordCall(permit.client, call, b.now)
	}
	if reason := b.window.recordCalls(&b.cfg, call, b.now); reason != "" {
		b.tripLocked()
		b.handleOpenedLocked(ctx, Closed, reason, permit.client)
	}
}

// computeSuccessRedundancyLocked returns the value of successRedundantUntil.
func (b *Breaker) computeSuccessRedundancyLocked() clock.Time {
	isFullOfSuccesses := b.window.total == counters{calls: int64(b.cfg.Window.Calls)}
	switch {
	case !isFullOfSuccesses || b.state != Closed || NeedsTiming(&b.cfg):
		return 0
	case b.clients == nil:
		return b.now.Add(refreshInterval)
	case b.clients.onlyHealthyClient == 0:
		return b.clients.skipUntil
	}
	return 0
}

// Reset closes the breaker and clears its counters.
func (b *Breaker) Reset(ctx context.Context) {
	b.lock(b.clock.Now())
	defer b.unlock()
	from := b.state
	b.clients = nil
	b.replaceCircuitLocked()
	b.handleClosedLocked(ctx, from, "reset")
}

// State returns the current state.
func (b *Breaker) State() State {
	if b.closedGeneration.Load() != 0 {
		return Closed
	}
	return b.Snapshot().State
}

// Status reports whether the breaker is open, and whether a probe is in flight.
func (b *Breaker) Status() (open, probing bool) {
	if b.closedGeneration.Load() != 0 {
		return false, false
	}
	b.lock(b.clock.Now())
	defer b.unlock()
	b.checkHalfOpenLocked(context.Background())
	b.expireProbesLocked()
	return b.state == Open, len(b.open.probes) > 0
}

// Snapshot returns the current state and counters.
func (b *Breaker) Snapshot() Snapshot {
	b.lock(b.clock.Now())
	defer b.unlock()
	b.checkHalfOpenLocked(context.Background())
	b.window.removeExpired(b.cfg.Window, b.now)
	total := b.window.total
	s := Snapshot{
		State: b.state, Consecutive: int(b.window.consecutiveFailures),
		Calls: int(total.calls), Failures: int(total.failures), Slow: int(total.slow),
	}
	if s.State == Open {
		s.NextProbe = max(b.open.until.Sub(b.now), 0)
	}
	return s
}

// replaceCircuitLocked installs a closed gobreaker. That is the only way to reset
// one or to change its settings.
func (b *Breaker) replaceCircuitLocked() {
	b.state, b.probeCount = Closed, b.cfg.Probes
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: uint32(min(b.probeCount, math.MaxInt32)),
		// Timeout is fixed, but the open period varies. gobreaker leaves Open only
		// when it is called, so it is not called before open.until.
		Timeout:       time.Nanosecond,
		ReadyToTrip:   func(gobreaker.Counts) bool { return true },
		IsExcluded:    func(err error) bool { return errors.Is(err, errNeutral) },
		OnStateChange: func(_ string, _, to State) { b.state = to },
	})
}

// tripLocked opens a closed gobreaker. It receives only the call on which the
// window trips: its own counters drop calls that outlast its interval, ignore
// slow calls, and are not evaluated after a success.
func (b *Breaker) tripLocked() {
	if done, err := b.circuit.Allow(); err == nil {
		done(errFailed)
	}
}

// applyProbeCountLocked makes an open breaker use cfg.Probes when it becomes half-open.
func (b *Breaker) applyProbeCountLocked() {
	if b.probeCount != b.cfg.Probes {
		b.replaceCircuitLocked()
		b.tripLocked()
	}
}

// checkHalfOpenLocked lets gobreaker become half-open if the open period has elapsed.
func (b *Breaker) checkHalfOpenLocked(ctx context.Context) {
	if b.state == Open && b.now >= b.open.until && b.circuit.State() == HalfOpen {
		b.startGenerationLocked(ctx, Change{From: Open, To: HalfOpen, Reason: "elapsed"})
	}
}

// handleOpenedLocked starts an open period, which doubles after each failed probe.
func (b *Breaker) handleOpenedLocked(ctx context.Context, from State, reason string, client uint64) {
	maxPeriod := min(max(b.cfg.OpenFor, b.cfg.MaxOpenFor), maxOpenPeriod)
	period := min(max(2*b.open.period, b.cfg.OpenFor), maxPeriod)
	// Jitter keeps replicas from probing at the same time.
	openFor := min(period+rand.N(period/5+1), maxPeriod)
	b.now = max(b.now, b.clock.Now())
	b.open = openState{period: period, until: b.now.Add(openFor), trippingClient: client}
	b.applyProbeCountLocked()
	if b.clients != nil {
		b.clients.resetStats()
	}
	b.startGenerationLocked(ctx, Change{From: from, To: Open, Reason: reason, OpenFor: openFor})
}

func (b *Breaker) handleClosedLocked(ctx context.Context, from State, reason string) {
	b.open, b.window = openState{}, window{}
	b.startGenerationLocked(ctx, Change{From: from, To: Closed, Reason: reason})
}

// startGenerationLocked invalidates existing permits and queues change for onChange.
func (b *Breaker) startGenerationLocked(ctx context.Context, change Change) {
	b.generation++
	if b.state == Closed {
		b.closedGeneration.Store(b.generation)
	} else {
		b.closedGeneration.Store(0)
	}
	if change.From != change.To && b.onChange != nil {
		b.events.Add(event{ctx, change})
		b.needsFlush = true
	}
}

func (b *Breaker) clientsLocked() *clientTracker {
	if b.clients == nil {
		b.clients = new(clientTracker)
	}
	return b.clients
}

// lock acquires b.mu and advances b.now, which never decreases.
func (b *Breaker) lock(now clock.Time) {
	b.mu.Lock()
	b.now = max(b.now, now)
}

// unlock releases b.mu and then delivers queued events, so onChange may use the breaker.
func (b *Breaker) unlock() {
	if until := int64(b.computeSuccessRedundancyLocked()); until != b.successRedundantUntil.Load() {
		b.successRedundantUntil.Store(until)
	}
	needsFlush := b.needsFlush
	b.needsFlush = false
	b.mu.Unlock()
	if needsFlush {
		b.events.Flush(func(e event) { b.onChange(e.ctx, e.change) })
	}
}
