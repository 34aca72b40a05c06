package seawall_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// scriptedHandler is an adapter whose behaviour a test supplies.
type scriptedHandler struct {
	send func(context.Context, adapter.Attempt) adapter.Result
	// onMethod, if not nil, receives the name of each other method that the engine calls.
	onMethod func(name string)
}

func (h *scriptedHandler) notify(name string) {
	if h.onMethod != nil {
		h.onMethod(name)
	}
}

func (h *scriptedHandler) Header(string) []string                        { return nil }
func (h *scriptedHandler) LimitKey(rules.KeyKind, string) (string, bool) { return "", false }
func (h *scriptedHandler) BuildCacheKey(*adapter.CacheKey) bool          { return true }
func (h *scriptedHandler) DiscardResponse(string)                        { h.notify("DiscardResponse") }

func (h *scriptedHandler) SendRequest(ctx context.Context, attempt adapter.Attempt) (string, adapter.Result) {
	return "real", h.send(ctx, attempt)
}

func (h *scriptedHandler) DecodeFallback(f adapter.Fallback) (string, error) {
	h.notify("DecodeFallback")
	return string(f.Body), nil
}

func (h *scriptedHandler) CanReplay() bool {
	h.notify("CanReplay")
	return true
}

// scriptedServer is a scriptedHandler that implements [adapter.EarlyResponder].
type scriptedServer struct{ scriptedHandler }

func (h *scriptedServer) SendEarlyResponse(string, adapter.Summary) { h.notify("SendEarlyResponse") }

func TestHandlerPanicReleasesPendingResponse(t *testing.T) {
	for _, method := range []string{"CanReplay", "DiscardResponse", "DecodeFallback"} {
		t.Run(method, func(t *testing.T) {
			runWithFakeClock(t, formatPolicy("concurrency: {max: 1}, retry: {}, default: {body: x}"), func(t *testing.T, f *fixture) {
				openCount := 0
				handler := &scriptedHandler{
					send: func(context.Context, adapter.Attempt) adapter.Result {
						openCount++
						return adapter.Result{Outcome: verdict.Failure, IsPending: true}
					},
					onMethod: func(name string) {
						if name == "DiscardResponse" {
							openCount--
						}
						if name == method {
							panic(name)
						}
					},
				}
				value := recoverPanic(func() {
					_, _, _ = f.Outbound("p").Execute[string](context.Background(), &adapter.Request{Path: "/", IsRead: true}, handler)
				})
				assertEqual(t, "panic value", value, any(method))
				assertEqual(t, "permits in use", f.getPolicySnapshot("p").Slots.InUse, 0)
				assertEqual(t, "open responses", openCount, 0)
			})
		})
	}
}

func TestExecuteWaitsForEarlyResponseAfterConcurrentFinish(t *testing.T) {
	runWithFakeClock(t, formatPolicy("timeout: 1s"), func(t *testing.T, f *fixture) {
		var hasResponded atomic.Bool
		var finisher sync.WaitGroup
		defer finisher.Wait()
		handler := &scriptedServer{scriptedHandler{
			send: func(ctx context.Context, attempt adapter.Attempt) adapter.Result {
				<-ctx.Done()
				finisher.Go(func() { _ = attempt.Finish(adapter.Result{}) })
				time.Sleep(time.Millisecond)
				return adapter.Result{IsPending: true}
			},
			onMethod: func(name string) {
				if name == "SendEarlyResponse" {
					time.Sleep(time.Second)
					hasResponded.Store(true)
				}
			},
		}}
		_, _, err := f.Inbound("p").Execute[string](t.Context(), &adapter.Request{Path: "/"}, handler)
		assertNoError(t, err)
		assertEqual(t, "SendEarlyResponse has returned", hasResponded.Load(), true)
	})
}

// randomScript makes attempts that end in every way, at times that coincide with the timers of the rules.
type randomScript struct {
	random     *rand.Rand
	background *sync.WaitGroup
	sentCount  *atomic.Int64
	isInbound  bool
}

func (s *randomScript) nextDelay() time.Duration {
	return time.Duration(s.random.IntN(4)) * time.Millisecond
}

func (s *randomScript) send(_ context.Context, attempt adapter.Attempt) adapter.Result {
	s.sentCount.Add(1)
	result := adapter.Result{Outcome: verdict.Outcome(s.random.IntN(3)), IsPending: s.random.IntN(3) == 0}
	if s.random.IntN(8) == 0 {
		result.Invalidation = adapter.Invalidation(1 + s.random.IntN(4))
	}
	delay, isStream := s.nextDelay(), s.random.IntN(6) == 0
	s.background.Go(func() { // may run during the attempt, or after its call has been reused
		time.Sleep(delay)
		attempt.Info()
		attempt.Summary()
		attempt.BeginClientWait()
		attempt.RecordProgress()
		attempt.EndClientWait()
		attempt.IsTruncated()
		if isStream {
			attempt.BeginStream()
		}
		if result.IsPending {
			_ = attempt.Finish(adapter.Result{Outcome: result.Outcome, Invalidation: result.Invalidation})
		}
	})
	time.Sleep(s.nextDelay())
	if s.random.IntN(10) == 0 {
		panic(errBroken)
	}
	if s.isInbound {
		attempt.CommitResponse(result)
	}
	if recorder := attempt.RecordResponse(result, adapter.ResponseHead{}); recorder != nil {
		recorder.AppendString("real")
	}
	return result
}

func TestConcurrentAttemptsReleasePermitsAndCountOnce(t *testing.T) {
	formatRules := func(version int) string {
		return formatPolicy(fmt.Sprintf("timeout: 2ms, idle_timeout: %dms, concurrency: {max: %d}, retry: {backoff: 1ms}, "+
			"breaker: {open_for: 5ms}, last_good: {shared: true, public: true}", 1+version%2, 10+version%5))
	}
	runWithFakeClock(t, formatRules(0), func(t *testing.T, f *fixture) {
		var goroutines sync.WaitGroup
		var sentCount atomic.Int64
		inbound, outbound := f.Inbound("p"), f.Outbound("p")
		for seed := range uint64(16) {
			goroutines.Go(func() {
				script := &randomScript{rand.New(rand.NewPCG(seed, 0)), &goroutines, &sentCount, seed%2 == 0}
				for range 500 {
					request := adapter.Request{
						Path: fmt.Sprint("/", script.random.IntN(3)), IsRead: script.random.IntN(8) > 0,
						IsStream: script.random.IntN(8) == 0, MayStream: script.random.IntN(2) == 0,
					}
					ctx, cancel := context.WithCancel(context.Background())
					time.AfterFunc(3*script.nextDelay(), cancel)
					value := recoverPanic(func() {
						if handler := (scriptedHandler{send: script.send}); script.isInbound {
							_, _, _ = inbound.Execute[string](ctx, &request, &scriptedServer{handler})
						} else {
							_, _, _ = outbound.Execute[string](ctx, &request, &handler)
						}
					})
					if value != nil && value != any(errBroken) {
						t.Errorf("seed %d: unexpected panic: %v", seed, value)
					}
					time.Sleep(script.nextDelay())
				}
			})
		}
		for version := range 100 {
			time.Sleep(7 * time.Millisecond)
			f.apply(formatRules(version))
		}
		goroutines.Wait()
		advanceTime(time.Second)

		snapshot := f.getPolicySnapshot("p")
		assertEqual(t, "permits in use", snapshot.Slots.InUse, 0)
		assertEqual(t, "queued calls", snapshot.Slots.Queued, 0)
		assertEqual(t, "counted attempts", int64(snapshot.Traffic.Passed+snapshot.Traffic.Failed), sentCount.Load())
		if sentCount.Load() < 1000 {
			t.Errorf("%d attempts were sent; expected at least 1000", sentCount.Load())
		}
	})
}
