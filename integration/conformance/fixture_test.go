package conformance

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

const (
	policyName = "shop"
	ms         = time.Millisecond
)

// fixture is a Guard with one policy, one adapter and a scripted backend.
type fixture struct {
	*testing.T
	driver

	// These are set before start.
	extraSections string                           // the rules' other top-level sections
	extraPolicies string                           // further policies
	hasWrites     bool                             // omits read_only from the policy of Do
	classify      func(status int) verdict.Outcome // replaces the adapter's classification
	// hasCallerFunc gives the adapter a Caller function. A gRPC client stores no private
	// entry without one, so it has one unless omitCallerFunc is true.
	hasCallerFunc, omitCallerFunc bool

	guard     *seawall.Guard
	send      func(*exchange)
	exchanges sync.Map // by request id
	lastID    int

	mu     sync.Mutex
	events []observe.Event
	log    strings.Builder
}

// start creates the Guard. policy holds the policy's keys in YAML flow style, in which
// $ITEM and $TARGET are replaced by driver.itemKey and driver.target.
func (f *fixture) start(policy string, opts ...seawall.Option) {
	f.Helper()
	logger := slog.New(slog.NewTextHandler(logWriter{f}, nil))
	var err error
	if f.guard, err = seawall.New(f.parseRules(policy), append(opts, seawall.WithLogger(logger))...); err != nil {
		f.Fatal(err)
	}
	f.guard.Subscribe(func(e observe.Event) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.events = append(f.events, e)
	})
	f.Cleanup(func() {
		synctest.Wait()
		f.assertPermits(0, 0) // no behaviour may leak a permit
		f.guard.Close()
	})
	f.send = f.connect(f)
}

func (f *fixture) apply(policy string) {
	f.Helper()
	if err := f.guard.Apply(f.parseRules(policy)); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) parseRules(policy string) rules.Set {
	f.Helper()
	if f.behavesLike != function || !f.hasWrites {
		policy = f.binding + ", " + policy
	}
	text := f.extraSections + "\npolicies:\n  " + policyName + ": {" + policy + "}\n  " + f.extraPolicies
	set, err := rules.Parse([]byte(strings.NewReplacer("$ITEM", f.itemKey, "$TARGET", f.target).Replace(text)))
	if err != nil {
		f.Fatalf("%v, in:\n%s", err, text)
	}
	return set
}

func (f *fixture) is(set adapters) bool { return f.behavesLike&set != 0 }

// advanceTime advances the fake clock by d, and waits until all goroutines are blocked.
func (f *fixture) advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (f *fixture) getPolicySnapshot() observe.Policy {
	policies := f.guard.Snapshot().Policies
	return policies[slices.IndexFunc(policies, func(p observe.Policy) bool { return p.Name == policyName })]
}

func (f *fixture) getBreakerSnapshot() observe.Breaker { return f.getPolicySnapshot().Breakers[0] }

func (f *fixture) assertBreakerState(expected string) {
	f.Helper()
	if b := f.getBreakerSnapshot(); b.State != expected {
		f.Fatalf("the breaker is %+v, expected state %s", b, expected)
	}
}

func (f *fixture) assertBreakerCounts(calls, failures int) {
	f.Helper()
	if b := f.getBreakerSnapshot(); b.Calls != calls || b.Failures != failures {
		f.Fatalf("the breaker has counted %d calls and %d failures, expected %d and %d", b.Calls, b.Failures, calls, failures)
	}
}

// assertPermits checks the concurrency permits, summed over the policies and the global rules.
func (f *fixture) assertPermits(inUse, queued int) {
	f.Helper()
	var sum observe.Slots
	for _, p := range f.guard.Snapshot().Policies {
		if p.Slots != nil {
			sum.InUse += p.Slots.InUse
			sum.Queued += p.Slots.Queued
		}
	}
	if sum.InUse != inUse || sum.Queued != queued {
		f.Errorf("%d permits are in use and %d calls queued, expected %d and %d", sum.InUse, sum.Queued, inUse, queued)
	}
}

func (f *fixture) getEvents(kind observe.Kind) []observe.Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.events), func(e observe.Event) bool { return e.Kind != kind })
}

func (f *fixture) assertLogged(text string, times int) {
	f.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if actual := strings.Count(f.log.String(), text); actual != times {
		f.Errorf("%q was logged %d times, expected %d, in:\n%s", text, actual, times, f.log.String())
	}
}

type logWriter struct{ *fixture }

func (w logWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

func assertEqual[T comparable](f *fixture, label string, actual, expected T) {
	f.Helper()
	if actual != expected {
		f.Errorf("%s = %v, expected %v", label, actual, expected)
	}
}

func assertBetween[T int | time.Duration](f *fixture, label string, actual, minimum, maximum T) {
	f.Helper()
	if actual < minimum || actual > maximum {
		f.Errorf("%s = %v, expected %v to %v", label, actual, minimum, maximum)
	}
}
