package breaker_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

const (
	success = verdict.Success
	failure = verdict.Failure
	neutral = verdict.Neutral

	ms = time.Millisecond
)

func defaultRules() rules.Breaker {
	return rules.Breaker{
		Window: rules.Window{Calls: 100}, MinCalls: 20, Errors: 50,
		OpenFor: time.Second, MaxOpenFor: 15 * time.Second, Probes: 3,
	}
}

// tenCallWindowRules open for exactly 30s when half of the last ten calls have failed.
func tenCallWindowRules() rules.Breaker {
	return rules.Breaker{
		Window: rules.Window{Calls: 10}, MinCalls: 10, Errors: 50,
		OpenFor: 30 * time.Second, MaxOpenFor: 30 * time.Second, Probes: 3,
	}
}

// fixture is a breaker and the changes that it has reported.
type fixture struct {
	*breaker.Breaker
	t       *testing.T
	clock   clock.Clock
	changes []breaker.Change
}

// runWithFakeClock calls test with a new breaker, inside synctest.
func runWithFakeClock(t *testing.T, cfg rules.Breaker, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, clock: clock.New()}
		f.Breaker = breaker.New(cfg, 0, f.clock, func(_ context.Context, c breaker.Change) {
			f.changes = append(f.changes, c)
		})
		test(f)
	})
}

func (f *fixture) allow(client uint64) (breaker.Permit, time.Duration, bool) {
	return f.Allow(f.t.Context(), client, f.clock.Now())
}

func (f *fixture) report(t breaker.Permit, o verdict.Outcome, duration time.Duration) {
	f.Report(f.t.Context(), t, o, duration, f.clock.Now())
}

// mustAllow starts an outbound call, and fails the test if it is rejected.
func (f *fixture) mustAllow() breaker.Permit {
	f.t.Helper()
	t, _, ok := f.allow(0)
	if !ok {
		f.t.Fatalf("call rejected: %+v", f.Snapshot())
	}
	return t
}

// makeCalls makes n outbound calls that must be admitted.
func (f *fixture) makeCalls(n int, o verdict.Outcome) {
	f.t.Helper()
	for range n {
		f.report(f.mustAllow(), o, 0)
	}
}

// tryCall makes a call and reports whether it was admitted.
func (f *fixture) tryCall(client uint64, o verdict.Outcome) bool {
	t, _, ok := f.allow(client)
	if ok {
		f.report(t, o, 0)
	}
	return ok
}

// trip reports failures from clients, in rotation, until a call is rejected.
func (f *fixture) trip(clients ...uint64) (failed int) {
	f.t.Helper()
	for f.tryCall(clients[failed%len(clients)], failure) {
		if failed++; failed > 1000 {
			f.t.Fatal("breaker is not open after 1,000 failures")
		}
	}
	return failed
}

// tripAndWait trips the breaker and sleeps until the open period ends.
func (f *fixture) tripAndWait() {
	f.t.Helper()
	f.trip(0)
	time.Sleep(f.Snapshot().NextProbe)
}

func (f *fixture) assertState(expected breaker.State) {
	f.t.Helper()
	if got := f.State(); got != expected {
		f.t.Fatalf("state = %v, expected %v: %+v", got, expected, f.Snapshot())
	}
}

func (f *fixture) assertOpenReason(reason string) {
	f.t.Helper()
	f.assertState(breaker.Open)
	if got := f.changes[len(f.changes)-1]; got.Reason != reason {
		f.t.Fatalf("got %+v, expected the reason %q", got, reason)
	}
}

func (f *fixture) assertRejected(expected time.Duration) {
	f.t.Helper()
	if _, got, ok := f.allow(0); ok || got != expected {
		f.t.Fatalf("admitted %v with retry after %v, expected a rejection for %v", ok, got, expected)
	}
}
