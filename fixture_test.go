package seawall_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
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

var errBroken = errors.New("broken")

// fixture is a Guard that records its log and events. Methods without a policy
// name parameter use the policy p.
type fixture struct {
	*seawall.Guard
	t *testing.T

	mu     sync.Mutex
	log    strings.Builder
	events []observe.Event
}

// formatPolicy returns rules with one policy, p, that has keys.
func formatPolicy(keys string) string { return "policies: {p: {" + keys + "}}\n" }

// runWithFakeClock runs test with a Guard for the rules in text. The test fails if a goroutine outlives Close.
func runWithFakeClock(t *testing.T, text string, test func(*testing.T, *fixture), opts ...seawall.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newFixture(t, text, opts...)) })
}

func newFixture(t *testing.T, text string, opts ...seawall.Option) *fixture {
	t.Helper()
	return openFixture(t, func(logger seawall.Option) (*seawall.Guard, error) {
		return seawall.New(parseRules(t, text), append(opts, logger)...)
	})
}

func openFixture(t *testing.T, open func(logger seawall.Option) (*seawall.Guard, error)) *fixture {
	t.Helper()
	f := &fixture{t: t}
	g, err := open(seawall.WithLogger(slog.New(slog.NewTextHandler(f, nil))))
	assertNoError(t, err)
	t.Cleanup(func() { assertNoError(t, g.Close()) })
	f.Guard = g
	g.Subscribe(func(e observe.Event) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.events = append(f.events, e)
	})
	return f
}

// Write appends to the recorded log.
func (f *fixture) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(p)
}

// countLogLines returns the number of log lines that contain all of words.
func (f *fixture) countLogLines(words ...string) (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for line := range strings.Lines(f.log.String()) {
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
			n++
		}
	}
	return n
}

// getEvents returns the recorded events of kind. It requires a fake clock.
func (f *fixture) getEvents(kind observe.Kind) []observe.Event {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.events), func(e observe.Event) bool { return e.Kind != kind })
}

// assertOneEvent checks that exactly one event of kind was recorded, and returns it.
func (f *fixture) assertOneEvent(kind observe.Kind) observe.Event {
	f.t.Helper()
	events := f.getEvents(kind)
	if len(events) != 1 {
		f.t.Fatalf("%s events: got %v, expected one", kind, events)
	}
	return events[0]
}

func (f *fixture) apply(text string) {
	f.t.Helper()
	assertNoError(f.t, f.Apply(parseRules(f.t, text)))
}

func (f *fixture) override(kind rules.OverrideKind, name, value string) {
	f.t.Helper()
	assertNoError(f.t, f.Override(rules.Override{Kind: kind, Name: name, Value: value}))
}

// getPolicySnapshot returns the snapshot of the policy name.
func (f *fixture) getPolicySnapshot(name string) observe.Policy {
	f.t.Helper()
	for _, p := range f.Snapshot().Policies {
		if p.Name == name {
			return p
		}
	}
	f.t.Fatalf("the snapshot has no policy %q", name)
	return observe.Policy{}
}

func (f *fixture) getBreakerSnapshot() observe.Breaker { return f.getPolicySnapshot("p").Breakers[0] }

type callFunc = func(context.Context) (string, error)

func succeed(context.Context) (string, error) { return "real", nil }
func fail(context.Context) (string, error)    { return "", errBroken }

func hang(ctx context.Context) (string, error) {
	<-ctx.Done()
	return "", ctx.Err()
}

func newConstantFunc[T any](value T, err error) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return value, err }
}

// withDelay returns a function that sleeps for d, ignoring its context, and then calls fn.
func withDelay(d time.Duration, fn callFunc) callFunc {
	return func(ctx context.Context) (string, error) {
		time.Sleep(d)
		return fn(ctx)
	}
}

// doResult holds the return values and the Info of a call of Do.
type doResult struct {
	value string
	err   error
	seawall.Info
}

func (f *fixture) doWith(ctx context.Context, name, key string, fn callFunc, opts ...seawall.DoOption) (o doResult) {
	o.value, o.err = seawall.Do(ctx, f.Guard, name, key, fn, append(opts, seawall.Report(&o.Info))...)
	return o
}

func (f *fixture) do(fn callFunc, opts ...seawall.DoOption) doResult {
	return f.doWith(f.t.Context(), "p", "k", fn, opts...)
}

// newGuardedFunc returns a function that calls fn through Do with the policy name.
func (f *fixture) newGuardedFunc(name string, fn callFunc) callFunc {
	return func(ctx context.Context) (string, error) { return seawall.Do(ctx, f.Guard, name, "k", fn) }
}

func (f *fixture) repeatCall(n int, fn callFunc) {
	for range n {
		f.do(fn)
	}
}

// countAdmitted makes n calls without advancing the clock, and returns the number that ran.
func (f *fixture) countAdmitted(n int, opts ...seawall.DoOption) (admittedCount int) {
	for range n {
		f.do(func(context.Context) (string, error) { admittedCount++; return "real", nil }, opts...)
	}
	return admittedCount
}

// startBlockedCalls starts n calls that block until release is called.
func (f *fixture) startBlockedCalls(n int) (release func()) {
	released := make(chan struct{})
	for range n {
		go f.do(func(context.Context) (string, error) { <-released; return "real", nil })
	}
	synctest.Wait()
	return func() {
		close(released)
		synctest.Wait()
	}
}

func (o doResult) assertSuccess(t *testing.T) {
	t.Helper()
	if o.value != "real" || o.err != nil || o.Degraded() {
		t.Fatalf("got %q, error %v, marker %v; expected the function's value", o.value, o.err, o.Mark)
	}
}

func (o doResult) assertDegraded(t *testing.T, value string, step verdict.Step, cause verdict.Cause) {
	t.Helper()
	if mark := (verdict.Mark{Step: step, Cause: cause}); o.value != value || o.err != nil || o.Mark != mark {
		t.Fatalf("got %q, error %v, marker %v; expected %q, marker %v", o.value, o.err, o.Mark, value, mark)
	}
}

func (o doResult) assertError(t *testing.T, expected error) {
	t.Helper()
	if o.value != "" || !errors.Is(o.err, expected) || o.Degraded() {
		t.Fatalf("got %q, error %v, marker %v; expected the error %q", o.value, o.err, o.Mark, expected)
	}
}

// advanceTime advances the fake clock by d, and waits until all goroutines are blocked.
func advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func recoverPanic(fn func()) (v any) {
	defer func() { v = recover() }()
	fn()
	return nil
}

func parseRules(t *testing.T, text string) rules.Set {
	t.Helper()
	set, err := rules.Parse([]byte(text))
	assertNoError(t, err)
	return set
}

func assertNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T comparable](t *testing.T, label string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Fatalf("%s: got %+v, expected %+v", label, actual, expected)
	}
}

func assertErrorContains(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got the error %v, expected one that contains %q", err, word)
		}
	}
}

// callInSequence returns a function whose nth call runs the nth element of fns.
func callInSequence(fns ...callFunc) callFunc {
	return func(ctx context.Context) (string, error) {
		fn := fns[0]
		fns = fns[1:]
		return fn(ctx)
	}
}

// newHandler returns a handler that responds with the result of fn, or with status 500 if fn fails.
func newHandler(fn callFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		value, err := fn(req.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_, _ = io.WriteString(w, value)
	})
}

// serveGet serves one GET request from the client at addr.
func serveGet(h http.Handler, path, addr string) *httptest.ResponseRecorder {
	req, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	req.RemoteAddr = addr + ":1234"
	h.ServeHTTP(w, req)
	return w
}

// inMemoryTransport calls a handler without a socket, so it works with a fake clock.
type inMemoryTransport http.HandlerFunc

func (h inMemoryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h(w, req)
	resp := w.Result()
	resp.Request = req
	return resp, nil
}

// fetchBody returns the response body, or an error if the status is not 200.
func fetchBody(ctx context.Context, client *http.Client, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %d: %s", resp.StatusCode, body)
	}
	return string(body), err
}
