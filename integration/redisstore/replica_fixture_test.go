package redisstore_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

const (
	// longTimeout is not reached even on a busy machine.
	longTimeout = 10 * time.Second
	// shortTimeout is for tests that make Redis fail.
	shortTimeout = 100 * time.Millisecond
	// recoveryTimeout is the longest that sharing may take to resume.
	recoveryTimeout = 10 * time.Second
)

var algorithms = map[string]limit.Algorithm{"window": limit.Window, "sliding": limit.Sliding, "bucket": limit.Bucket}

func newSpec(a limit.Algorithm, count int64, per time.Duration) *limit.Spec {
	s := &limit.Spec{Algorithm: a, Rate: rules.Rate{Count: count, Per: per}}
	if a == limit.Bucket {
		s.Burst = count
	}
	return s
}

// newDailySpec returns a limit that does not refill while a test runs.
func newDailySpec(a limit.Algorithm, count int64) *limit.Spec { return newSpec(a, count, 24*time.Hour) }

func runForEachAlgorithm(t *testing.T, test func(*testing.T, limit.Algorithm)) {
	t.Parallel()
	for name, a := range algorithms {
		t.Run(name, func(t *testing.T) { test(t, a) })
	}
}

// replica is a connection that records the arguments of its callbacks.
type replica struct {
	fleet.Connection
	t        testing.TB
	clock    clock.Clock
	maxBytes atomic.Int64

	mu       sync.Mutex
	health   []bool
	shared   []string
	messages []string
	missed   []time.Time
}

func connectClient(t testing.TB, client redis.UniversalClient, timeout time.Duration, opts ...redisstore.Option) *replica {
	r := &replica{t: t, clock: clock.New()}
	r.maxBytes.Store(1 << 30)
	runLocked := func(f func()) {
		r.mu.Lock()
		defer r.mu.Unlock()
		f()
	}
	r.Connection = redisstore.New(client, opts...).Join(fleet.Callbacks{
		Clock:    r.clock,
		Timeout:  timeout,
		Health:   func(up bool, _ error) { runLocked(func() { r.health = append(r.health, up) }) },
		Shared:   func(value []byte, _ int64) { runLocked(func() { r.shared = append(r.shared, string(value)) }) },
		Removed:  func(message []byte) { runLocked(func() { r.messages = append(r.messages, string(message)) }) },
		Missed:   func(before time.Time) { runLocked(func() { r.missed = append(r.missed, before) }) },
		Describe: func() fleet.Replica { return fleet.Replica{} },
		MaxBytes: r.maxBytes.Load,
		Full:     func() {},
	})
	t.Cleanup(r.Close)
	return r
}

// connectAddress connects to a healthy server through a new client.
func connectAddress(t testing.TB, addr string, opts ...redisstore.Option) *replica {
	return connectClient(t, redistest.Client(t, addr), longTimeout, opts...)
}

func (r *replica) takeWithWait(key string, s *limit.Spec, maxWait time.Duration) (limit.Decision, error) {
	return r.Take(r.t.Context(), "limit", []byte(key), s, r.clock.Now(), maxWait)
}

func (r *replica) takeQuota(key string, s *limit.Spec) limit.Decision {
	r.t.Helper()
	d, err := r.takeWithWait(key, s, 0)
	if err != nil {
		r.t.Errorf("Take(%q): %v", key, err)
	}
	return d
}

// isDecidedByRedis reports whether Redis decides a request for key.
func (r *replica) isDecidedByRedis(key string) bool {
	_, err := r.takeWithWait(key, newDailySpec(limit.Window, 1e9), 0)
	return err == nil
}

func (r *replica) waitUntil(description string, done func() bool) {
	r.t.Helper()
	redistest.WaitUntil(r.t, recoveryTimeout, description, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return done()
	})
}

func (r *replica) waitForValue(expected string) {
	r.t.Helper()
	r.waitUntil("the value "+expected, func() bool { return slices.Contains(r.shared, expected) })
}

func (r *replica) getHealthReports() []bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.health)
}

// runConcurrently calls try callCount times from each of callers goroutines, and counts
// how often it returns true.
func runConcurrently(callers, callCount int, try func(caller int) bool) int {
	var trueCount atomic.Int64
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for range callCount {
				if try(caller) {
					trueCount.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(trueCount.Load())
}

// countAdmitted sends 320 requests for key, distributed over replicas, and counts those admitted.
func countAdmitted(key string, s *limit.Spec, replicas ...*replica) int {
	return runConcurrently(32, 10, func(i int) bool { return replicas[i%len(replicas)].takeQuota(key, s).OK })
}

// pipelineHook calls before ahead of each round trip that has a key of the given kind.
type pipelineHook struct {
	kind   string
	before func()
}

func (pipelineHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (pipelineHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h pipelineHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if slices.ContainsFunc(cmds, func(c redis.Cmder) bool {
			return c.Name() == "evalsha" && strings.Contains(c.String(), ":"+h.kind+":{")
		}) {
			h.before()
		}
		return next(ctx, cmds)
	}
}
