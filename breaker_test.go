package seawall_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

func TestBreakerOpensExactlyAtEachTripCondition(t *testing.T) {
	slow := withDelay(1100*time.Millisecond, succeed)
	type calls struct {
		n  int
		fn callFunc
	}
	for keys, script := range map[string][]calls{
		"":                                       {{10, succeed}, {10, fail}},
		"window: 10, min_calls: 10, errors: 50%": {{30, succeed}, {5, fail}},
		"window: 10s, errors: 30%":               {{50, succeed}, {1, withDelay(time.Minute, succeed)}, {13, succeed}, {6, fail}},
		"window: 10, slow_after: 1s, slow: 50%":  {{5, withDelay(900*time.Millisecond, succeed)}, {5, slow}},
		"consecutive: 5":                         {{4, fail}, {1, succeed}, {5, withDelay(12*time.Minute, fail)}},
		"window: 10, errors: 50%, sustained: 5s": {{10, fail}, {5, withDelay(time.Second, fail)}},
	} {
		t.Run(keys, func(t *testing.T) {
			runWithFakeClock(t, formatPolicy("breaker: {"+keys+"}"), func(t *testing.T, f *fixture) {
				for _, step := range script {
					for range step.n {
						assertEqual(t, "state", f.getBreakerSnapshot().State, "closed")
						f.do(step.fn)
					}
				}
				f.do(succeed).assertError(t, seawall.ErrOpen)
				assertEqual(t, "policy", f.assertOneEvent(observe.Trip).Policy, "p")
			})
		})
	}
}

func TestBreakerClosesAfterOpenPeriodAndProbes(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {window: 10, open_for: 30s, probes: 3}"), func(t *testing.T, f *fixture) {
		f.repeatCall(10, fail)
		advanceTime(30*time.Second - 1)
		f.do(succeed).assertError(t, seawall.ErrOpen)
		advanceTime(1)
		release := f.startBlockedCalls(3)
		f.do(succeed).assertError(t, seawall.ErrOpen)
		assertEqual(t, "state", f.getBreakerSnapshot().State, "half-open")
		release()
		assertEqual(t, "state", f.getBreakerSnapshot().State, "closed")
		f.assertOneEvent(observe.Recover)
		assertEqual(t, "lines logged", f.countLogLines("breaker opened")+f.countLogLines("breaker closed"), 2)
	})
}

func TestOpenPeriodDoublesWhileProbesFail(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {}"), func(t *testing.T, f *fixture) {
		f.repeatCall(20, fail)
		for _, seconds := range []int{1, 2, 4, 8, 15, 15} {
			actual, minimum := f.getBreakerSnapshot().NextProbe, time.Duration(seconds)*time.Second
			if actual < minimum || actual > minimum*6/5 {
				t.Fatalf("open for %s, expected %s plus at most 20%%", actual, minimum)
			}
			advanceTime(actual)
			f.do(fail).assertError(t, errBroken)
		}
	})
}

func TestSlowProbeIsFailure(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {consecutive: 1, slow_after: 1s, open_for: 5s}"), func(t *testing.T, f *fixture) {
		f.do(fail)
		advanceTime(5 * time.Second)
		f.do(withDelay(2*time.Second, succeed)).assertSuccess(t)
		assertEqual(t, "state", f.getBreakerSnapshot().State, "open")
	})
}

func TestHungOrCancelledProbeReleasesItsPermit(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {consecutive: 1, open_for: 1s, probes: 1}"), func(t *testing.T, f *fixture) {
		f.do(fail)
		advanceTime(time.Second)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		f.doWith(ctx, "p", "k", hang).assertError(t, context.Canceled)

		defer f.startBlockedCalls(1)()
		f.do(succeed).assertError(t, seawall.ErrOpen)
		advanceTime(10 * time.Second)
		f.do(succeed).assertSuccess(t)
		assertEqual(t, "state", f.getBreakerSnapshot().State, "closed")
	})
}

func TestBreakerCountsFailureReplacedByFallback(t *testing.T) {
	runWithFakeClock(t, formatPolicy("read_only: true, breaker: {consecutive: 1}, default: {body: default}"), func(t *testing.T, f *fixture) {
		f.do(fail).assertDegraded(t, "default", verdict.StepDefault, verdict.CauseFailure)
		f.do(succeed).assertDegraded(t, "default", verdict.StepDefault, verdict.CauseBreakerOpen)
	})
}

func TestRejectionsDoNotOpenBreaker(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: {quota: 3/m}, concurrency: {max: 1}, breaker: {consecutive: 1}"), func(t *testing.T, f *fixture) {
		defer f.startBlockedCalls(1)()
		assertEqual(t, "admitted", f.countAdmitted(30), 0)
		assertEqual(t, "breaker", f.getBreakerSnapshot(), observe.Breaker{State: "closed"})
	})
}

func TestLatencyBaselineIncludesSlowCallsOvertakenByFastCalls(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {}"), func(t *testing.T, f *fixture) {
		for range 20 {
			go f.do(withDelay(300*time.Millisecond, succeed))
			advanceTime(10 * time.Millisecond)
			f.do(succeed)
			advanceTime(10 * time.Millisecond)
		}
		advanceTime(time.Second)
		shortCtx, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
		defer cancel()
		f.doWith(shortCtx, "p", "k", hang)
		assertEqual(t, "failures", f.getBreakerSnapshot().Failures, 0)
	})
}

// The rules that model implements. The timeout is not a multiple of the clock step.
const (
	modelRules = "timeout: 2500ms, concurrency: {max: 4}, breaker: {window: 6, min_calls: 4, errors: 50%, open_for: 2s, probes: 2}"

	modelTimeout, modelOpenFor                            = 2500 * time.Millisecond, 2 * time.Second
	modelPermits, modelWindow, modelMinCalls, modelProbes = 4, 6, 4, 2
)

// model is a reference implementation of a policy, as the documentation specifies it.
type model struct {
	state    string
	epoch    int    // calls from before a change of state do not count
	window   []bool // true for a failure
	until    time.Time
	probes   int // active or successful
	passed   int
	inFlight []*modelCall
}

// modelCall is a call of Do that ignores its context, and blocks until it receives from end.
type modelCall struct {
	epoch    int
	deadline time.Time
	counted  bool
	cancel   func()
	end      chan callFunc
}

func (m *model) setState(state string, at time.Time) {
	*m = model{state: state, epoch: m.epoch + 1, until: at.Add(modelOpenFor), inFlight: m.inFlight}
}

func (m *model) admitCall() error {
	switch {
	case len(m.inFlight) == modelPermits:
		return seawall.ErrOverloaded
	case m.state == "open", m.state == "half-open" && m.probes == modelProbes:
		return seawall.ErrOpen
	}
	m.probes++
	return nil
}

func (m *model) recordOutcome(c *modelCall, o verdict.Outcome, at time.Time) {
	stale := c.counted || c.epoch != m.epoch
	c.counted = true
	switch {
	case stale:
	case o == verdict.Neutral:
		m.probes--
	case m.state == "closed":
		m.window = append(m.window, o == verdict.Failure)
		m.window = m.window[max(len(m.window)-modelWindow, 0):]
		failures := len(slices.DeleteFunc(slices.Clone(m.window), func(failed bool) bool { return !failed }))
		if len(m.window) >= modelMinCalls && 2*failures >= len(m.window) {
			m.setState("open", at)
		}
	case o == verdict.Failure:
		m.setState("open", at)
	default:
		if m.passed++; m.passed == modelProbes {
			m.setState("closed", at)
		}
	}
}

func (m *model) advanceClock(d time.Duration) {
	advanceTime(d)
	for _, c := range m.inFlight {
		if c.deadline.Before(time.Now()) {
			m.recordOutcome(c, verdict.Failure, c.deadline)
		}
	}
	if m.state == "open" && !time.Now().Before(m.until) {
		m.setState("half-open", m.until)
	}
}

func (m *model) startCall(f *fixture) {
	ctx, cancel := context.WithCancel(f.t.Context())
	c := &modelCall{epoch: m.epoch, deadline: time.Now().Add(modelTimeout), cancel: cancel, end: make(chan callFunc, 1)}
	admissions := make(chan error, 2)
	go recoverPanic(func() {
		admissions <- f.doWith(ctx, "p", "k", func(ctx context.Context) (string, error) {
			admissions <- nil
			return (<-c.end)(ctx)
		}).err
	})
	actual, expected := <-admissions, m.admitCall()
	if actual == nil {
		m.inFlight = append(m.inFlight, c)
	}
	if !errors.Is(actual, expected) {
		f.t.Fatalf("a call got %v, expected %v", actual, expected)
	}
}

func (m *model) endCall(i int, fn callFunc, o verdict.Outcome) {
	c := m.inFlight[i]
	m.inFlight = slices.Delete(m.inFlight, i, i+1)
	if o == verdict.Neutral {
		c.cancel()
	}
	c.end <- fn
	advanceTime(0)
	m.recordOutcome(c, o, time.Now())
}

func raisePanic(context.Context) (string, error) { panic("boom") }

func TestRandomCallsMatchModel(t *testing.T) {
	completions := []struct {
		fn      callFunc
		outcome verdict.Outcome
	}{
		{succeed, verdict.Success}, {succeed, verdict.Success}, {succeed, verdict.Success}, {succeed, verdict.Success},
		{fail, verdict.Failure}, {raisePanic, verdict.Failure}, {fail, verdict.Neutral},
	}
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runWithFakeClock(t, formatPolicy(modelRules), func(t *testing.T, f *fixture) {
				random, m := rand.New(rand.NewPCG(seed, 0)), &model{state: "closed"}
				t.Cleanup(func() {
					for len(m.inFlight) > 0 {
						m.endCall(0, succeed, verdict.Success)
					}
				})
				for range 400 {
					switch n := random.IntN(20); {
					case n < 9:
						m.startCall(f)
					case n < 16 && len(m.inFlight) > 0:
						completion := completions[random.IntN(len(completions))]
						m.endCall(random.IntN(len(m.inFlight)), completion.fn, completion.outcome)
					case n == 16:
						assertNoError(t, f.SetPresets("p", nil)) // recompiles the rules, which migrates all state
					case n > 16:
						m.advanceClock(time.Second)
					}
					p := f.getPolicySnapshot("p")
					assertEqual(t, "state", p.Breakers[0].State, m.state)
					assertEqual(t, "permits in use", p.Slots.InUse, len(m.inFlight))
				}
				if len(f.getEvents(observe.Trip)) == 0 || len(f.getEvents(observe.Recover)) == 0 {
					t.Error("the sequence never opened and closed the breaker")
				}
			})
		})
	}
}

// Every time here is a multiple of 10ms, so that cancellations, timeouts,
// releases and reloads fall on the same instant and race.
func TestRacingCallsReleaseAllPermitsAndBreakerCloses(t *testing.T) {
	const keys = `read_only: true, timeout: 30ms, limits: {rate: 1000/s, burst: 3, wait: 20ms},
  breaker: {window: 10, open_for: 20ms, max_open_for: 80ms, slow_after: 20ms}, retry: {backoff: 10ms},
  chaos: {errors: 5%, latency: 10ms, delayed: 10%}, last_good: {max_age: 50ms}, `
	sets := []rules.Set{
		parseRules(t, formatPolicy(keys+"concurrency: {max: 3, queue: 3, wait: 20ms}")),
		parseRules(t, formatPolicy(keys+"concurrency: {max: 5, adaptive: true}, enforce: 80%")),
	}
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runWithFakeClock(t, string(sets[0].YAML()), func(t *testing.T, f *fixture) {
				var callers sync.WaitGroup
				var invalidCount atomic.Int64
				for caller := range uint64(8) {
					random := rand.New(rand.NewPCG(seed, caller))
					callers.Go(func() {
						for range 60 {
							if random.IntN(20) == 0 && f.Apply(sets[random.IntN(2)]) != nil || !runRandomCall(f, random) {
								invalidCount.Add(1)
							}
						}
					})
				}
				callers.Wait()
				assertEqual(t, "invalid results", invalidCount.Load(), 0)

				f.apply(formatPolicy("concurrency: {max: 1}, breaker: {}"))
				assertEqual(t, "permits", *f.getPolicySnapshot("p").Slots, observe.Slots{Limit: 1})
				advanceTime(100 * time.Millisecond)
				assertEqual(t, "admitted", f.countAdmitted(3), 3)
				assertEqual(t, "state", f.getBreakerSnapshot().State, "closed")
			}, seawall.WithChaos())
		})
	}
}

// runRandomCall reports whether the call returned its own key's value or an error, or panicked as scripted.
func runRandomCall(f *fixture, random *rand.Rand) (isValid bool) {
	randomDuration := func(n int) time.Duration { return time.Duration(random.IntN(n)) * 10 * time.Millisecond }
	time.Sleep(randomDuration(3))
	ctx, cancel := context.WithTimeout(f.t.Context(), randomDuration(20))
	defer cancel()
	defer time.AfterFunc(randomDuration(20), cancel).Stop()
	key := fmt.Sprint(random.IntN(5))
	good := newConstantFunc(key, nil)
	fn := withDelay(randomDuration(5), []callFunc{good, good, good, good, fail, hang, raisePanic}[random.IntN(7)])
	v := recoverPanic(func() {
		o := f.doWith(ctx, "p", key, fn)
		isValid = o.err != nil || o.value == key
	})
	return isValid || v == "boom"
}
