package seawall_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/verdict"
)

var readMessage = message{Host: "host.test:70", Topic: "news", Sender: "ann", IsRead: true}

// newFakeSender returns a guarded sender that responds with fn.
func newFakeSender(f *fixture, fn callFunc) sendFunc {
	return guardSender(f.Guard, func(ctx context.Context, _ message) (reply, error) {
		text, err := fn(ctx)
		return reply{Text: text}, err
	})
}

func TestCustomAdapterGetsRetriesTimeoutsAndBreakerPerHost(t *testing.T) {
	runWithFakeClock(t, formatPolicy("outbound: [/news], timeout: 1s, retry: {}, breaker: {consecutive: 3, open_for: 1m}"), func(t *testing.T, f *fixture) {
		send := newFakeSender(f, callInSequence(fail, hang, succeed, hang, hang, hang, succeed, fail))
		other, unmatched := readMessage, readMessage
		other.Host, unmatched.Topic = "other.test:70", "sport"
		for i, c := range []struct {
			msg      message
			expected error
		}{{readMessage, nil}, {readMessage, seawall.ErrTimeout}, {readMessage, seawall.ErrOpen}, {other, nil}, {unmatched, errBroken}} {
			if _, err := send(t.Context(), c.msg); !errors.Is(err, c.expected) {
				t.Fatalf("message %d: got %v, expected %v", i, err, c.expected)
			}
		}
	})
}

func TestCustomAdapterInvalidatesEntries(t *testing.T) {
	write := readMessage
	write.IsRead = false
	for msg, respond := range map[message]callFunc{write: succeed, readMessage: newConstantFunc("", errNoSuchTopic)} {
		runWithFakeClock(t, formatPolicy("outbound: [/], last_good: {}"), func(t *testing.T, f *fixture) {
			send := newFakeSender(f, callInSequence(succeed, fail, respond, fail))
			_, _ = send(t.Context(), readMessage)
			actual, _ := send(t.Context(), readMessage)
			assertEqual(t, "reply", actual, reply{"real", "last-good; cause=failure"})
			_, _ = send(t.Context(), msg)
			_, err := send(t.Context(), readMessage)
			assertEqual(t, "error", err, errBroken)
		})
	}
}

// pendingHandler returns a reply that is still to be read when SendRequest returns.
type pendingHandler struct {
	messageHandler
	ctx      context.Context
	attempt  adapter.Attempt
	recorder adapter.Recorder
}

func (h *pendingHandler) SendRequest(ctx context.Context, attempt adapter.Attempt) (reply, adapter.Result) {
	h.ctx, h.attempt = ctx, attempt
	h.recorder = attempt.RecordResponse(adapter.Result{}, adapter.ResponseHead{})
	return reply{}, adapter.Result{IsPending: true}
}

func startPendingCall(ctx context.Context, f *fixture) *pendingHandler {
	h := &pendingHandler{msg: readMessage}
	_, _, err := f.Outbound("p").Execute[reply](ctx, &adapter.Request{IsRead: true, MayStream: true}, h)
	assertNoError(f.t, err)
	return h
}

func TestPendingAttemptIsCountedAndReleasedOnce(t *testing.T) {
	runWithFakeClock(t, formatPolicy("timeout: 1s, concurrency: {max: 1}, breaker: {}"), func(t *testing.T, f *fixture) {
		getCounts := func() [3]int {
			return [3]int{f.getPolicySnapshot("p").Slots.InUse, f.getBreakerSnapshot().Calls, f.getBreakerSnapshot().Failures}
		}

		ctx, cancel := context.WithCancel(t.Context())
		h := startPendingCall(ctx, f)
		assertEqual(t, "while it is read", getCounts(), [3]int{1, 0, 0})
		assertNoError(t, h.attempt.Finish(adapter.Result{}))
		assertNoError(t, h.attempt.Finish(adapter.Result{Outcome: verdict.Failure}))
		assertEqual(t, "finished twice", getCounts(), [3]int{0, 1, 0})

		h = startPendingCall(t.Context(), f)
		cancel()
		advanceTime(time.Millisecond)
		assertEqual(t, "when the previous call is cancelled", getCounts(), [3]int{1, 1, 0})
		advanceTime(time.Second)
		assertEqual(t, "timed out", getCounts(), [3]int{0, 2, 1})
		assertEqual(t, "Finish returns the timeout", errors.Is(h.attempt.Finish(adapter.Result{}), seawall.ErrTimeout), true)

		ctx, cancel = context.WithCancel(t.Context())
		h = startPendingCall(ctx, f)
		cancel()
		advanceTime(0)
		assertEqual(t, "abandoned", getCounts(), [3]int{0, 2, 1})
		assertNoError(t, h.attempt.Finish(adapter.Result{Outcome: verdict.Failure}))

		h = startPendingCall(t.Context(), f)
		h.attempt.BeginStream()
		advanceTime(time.Hour)
		assertNoError(t, h.ctx.Err())
		assertEqual(t, "as a stream", getCounts(), [3]int{1, 2, 1})
		assertNoError(t, h.attempt.Finish(adapter.Result{}))
		assertEqual(t, "at its end", getCounts(), [3]int{0, 3, 1})
	})
}

func TestFinishedAttemptCannotAffectLaterCall(t *testing.T) {
	runWithFakeClock(t, formatPolicy("outbound: /, timeout: 1s, concurrency: {max: 1}, breaker: {}, last_good: {}"), func(t *testing.T, f *fixture) {
		stale := startPendingCall(t.Context(), f)
		assertNoError(t, stale.attempt.Finish(adapter.Result{}))

		current := startPendingCall(t.Context(), f)
		assertEqual(t, "Append after Finish", stale.recorder.AppendString("stale"), false)
		stale.recorder.Discard()
		stale.attempt.BeginStream()
		assertNoError(t, stale.attempt.Finish(adapter.Result{Outcome: verdict.Failure}))
		assertEqual(t, "Info after Finish", stale.attempt.Info(), adapter.AttemptInfo{})

		assertEqual(t, "permits in use", f.getPolicySnapshot("p").Slots.InUse, 1)
		assertEqual(t, "Append of the current attempt", current.recorder.AppendString("current"), true)
		advanceTime(time.Second)
		assertEqual(t, "error of the current context", current.ctx.Err(), context.DeadlineExceeded)
	})
}

// earlyHandler is a server whose request never completes by itself.
type earlyHandler struct {
	messageHandler
	attempt chan adapter.Attempt
	summary adapter.Summary
}

func (h *earlyHandler) SendRequest(ctx context.Context, attempt adapter.Attempt) (reply, adapter.Result) {
	h.attempt <- attempt
	<-ctx.Done()
	return reply{}, adapter.Result{Outcome: verdict.Failure}
}

// SendEarlyResponse uses the attempt, which would deadlock if the engine held the attempt's lock.
func (h *earlyHandler) SendEarlyResponse(_ reply, summary adapter.Summary) {
	time.Sleep(time.Second)
	(<-h.attempt).RecordProgress()
	h.summary = summary
}

func TestEarlyResponseRunsWithoutLockAndBeforeExecuteReturns(t *testing.T) {
	runWithFakeClock(t, formatPolicy("timeout: 1s, default: {body: placeholder}"), func(t *testing.T, f *fixture) {
		h := &earlyHandler{attempt: make(chan adapter.Attempt, 1)}
		_, _, err := f.Inbound("p").Execute[reply](t.Context(), &adapter.Request{Method: "GET", IsRead: true}, h)
		assertNoError(t, err)
		assertEqual(t, "marker", h.summary.Mark, verdict.Mark{Step: verdict.StepDefault, Cause: verdict.CauseTimeout})
	})
}

func TestCustomAdapterDoesNotCacheDegradedResponse(t *testing.T) {
	runWithFakeClock(t, formatPolicy("outbound: [/], last_good: {}"), func(t *testing.T, f *fixture) {
		var next reply
		var nextErr error
		send := guardSender(f.Guard, func(context.Context, message) (reply, error) { return next, nextErr })
		sendWithResponse := func(response reply, err error) reply {
			next, nextErr = response, err
			actual, _ := send(t.Context(), readMessage)
			return actual
		}
		sendWithResponse(reply{Text: "real"}, nil)
		sendWithResponse(reply{"placeholder", "default; cause=timeout"}, nil)
		sendWithResponse(reply{Degraded: "default; cause=timeout"}, errNoSuchTopic)
		assertEqual(t, "reply", sendWithResponse(reply{}, errBroken), reply{"real", "last-good; cause=failure"})
	})
}

func TestCustomAdapterExemptsHealthChecks(t *testing.T) {
	runWithFakeClock(t, formatPolicy("outbound: [/], limits: {quota: 1/h}"), func(t *testing.T, f *fixture) {
		send, probe := newFakeSender(f, succeed), readMessage
		probe.Topic = "grpc.health.v1.Health/Check"
		for i, c := range []struct {
			msg      message
			expected error
		}{{probe, nil}, {readMessage, nil}, {probe, nil}, {readMessage, seawall.ErrLimited}} {
			if _, err := send(t.Context(), c.msg); !errors.Is(err, c.expected) {
				t.Errorf("message %d: got %v, expected %v", i, err, c.expected)
			}
		}
	})
}

func failFallback(context.Context, fallback.Request) (fallback.Answer, error) {
	return fallback.Answer{}, errBroken
}

func TestBindingUndefinedPolicyFailsImmediately(t *testing.T) {
	f := newFixture(t, formatPolicy(""))
	for _, name := range []string{"missing", "edge"} {
		quoted := fmt.Sprintf("%q", name)
		for _, bind := range []func(){
			func() { httpmw.Middleware(f.Guard, httpmw.Only(name)) },
			func() { httpmw.Transport(f.Guard, nil, httpmw.Only(name)) },
		} {
			assertErrorContains(t, fmt.Errorf("%v", recoverPanic(bind)), quoted)
		}
		assertErrorContains(t, f.SetPresets(name, nil), quoted)
		_, err := seawall.New(f.Rules(), seawall.WithFallback(name, failFallback))
		assertErrorContains(t, err, quoted)
	}
	f.apply("{}") // no policy was bound, and no lock is still held
}

func TestApplyCannotRemoveBoundPolicy(t *testing.T) {
	for name, c := range map[string]struct {
		opts []seawall.Option
		bind func(*fixture)
	}{
		"middleware": {bind: func(f *fixture) { httpmw.Middleware(f.Guard, httpmw.Only("p")) }},
		"transport":  {bind: func(f *fixture) { httpmw.Transport(f.Guard, nil, httpmw.Only("p")) }},
		"presets":    {bind: func(f *fixture) { assertNoError(f.t, f.SetPresets("p", map[string]fallback.Answer{"k": {}})) }},
		"fallback":   {bind: func(*fixture) {}, opts: []seawall.Option{seawall.WithFallback("p", failFallback)}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "policies: {p: {}, spare: {}}", c.opts...)
			c.bind(f)
			assertErrorContains(t, f.Apply(parseRules(t, "policies: {spare: {}}")), `"p"`)
			f.do(succeed).assertSuccess(t)
			f.apply(formatPolicy(""))
		})
	}
}

func TestBoundAdapterUsesReloadedRules(t *testing.T) {
	runWithFakeClock(t, formatPolicy(""), func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard, httpmw.Only("p"))(newHandler(succeed))
		f.apply(formatPolicy("limits: {quota: 1/m}"))
		assertEqual(t, "first", serveGet(h, "/", "192.0.2.1").Code, http.StatusOK)
		assertEqual(t, "second", serveGet(h, "/", "192.0.2.1").Code, http.StatusTooManyRequests)
		f.do(succeed).assertError(t, seawall.ErrLimited) // all adapters share the policy's counter
	})
}

func TestSharedLimitRequiresStore(t *testing.T) {
	for _, text := range []string{formatPolicy("limits: {quota: 1/m, fleet: true}"), "edge: {limits: {quota: 1/m, fleet: true}}"} {
		_, err := seawall.New(parseRules(t, text))
		assertErrorContains(t, err, "WithFleet")
		assertErrorContains(t, newFixture(t, "{}").Apply(parseRules(t, text)), "WithFleet")
	}
}

func TestIneffectiveRulesAreLoggedOnceWithFix(t *testing.T) {
	for keys, fix := range map[string]string{
		"chaos: {errors: 5%}":                    "WithChaos",
		"degrade: never, default: {}":            "remove",
		`inbound: ["POST /orders"], default: {}`: "read_only: true",
	} {
		f := newFixture(t, formatPolicy(keys))
		assertEqual(t, keys, f.countLogLines("WARN", "policy=p", fix), 1)
		f.apply(formatPolicy(keys + ", timeout: 1s"))
		assertEqual(t, keys+", after a reload", f.countLogLines("WARN"), 1)
	}
}

func TestValidRulesLogNothing(t *testing.T) {
	f := newFixture(t, `policies:
  p: {read_only: true, retry: {}, last_good: {}, default: {}}
  search: {inbound: ["POST /search"], read_only: true, default: {}}
  mixed: {inbound: ["POST /items", "GET /items"], default: {}}
`)
	f.do(succeed)
	assertEqual(t, "lines logged", f.countLogLines(), 0)
}

func TestApplyCannotRemovePolicyThatDoUses(t *testing.T) {
	runWithFakeClock(t, "policies: {p: {timeout: 1s}, unused: {timeout: 1s}}", func(t *testing.T, f *fixture) {
		f.do(succeed).assertSuccess(t)
		f.apply("policies: {p: {timeout: 2s}}")
		assertErrorContains(t, f.Apply(parseRules(t, "policies: {other: {timeout: 1s}}")), `"p"`, "uses it by name")
		f.do(succeed).assertSuccess(t)
	})
}
