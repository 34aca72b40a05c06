package observe_test

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func TestSubscriberReceivesTimestampedEventsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		var actual, expected []observe.Event
		f.Subscribe(func(e observe.Event) { actual = append(actual, e) })
		time.Sleep(time.Second)
		for i := range 300 {
			e := []observe.Event{block, trip, degrade}[i%3]
			e.Attempt = i
			f.emitEvents(t.Context(), e, 1)
			e.Time = time.Now()
			expected = append(expected, e)
		}
		f.Close() // delivers what is queued
		if !slices.Equal(actual, expected) {
			t.Errorf("actual %d events, not the %d sent", len(actual), len(expected))
		}
	})
}

func TestFullQueueDropsBlocksButNotStateChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		release := make(chan struct{})
		actual := map[observe.Kind]int{}
		f.Subscribe(func(e observe.Event) { <-release; actual[e.Kind]++ })
		f.emitEvents(t.Context(), block, 5000)
		f.emitEvents(t.Context(), trip, 20)
		close(release)
		synctest.Wait()
		if actual[observe.Trip] != 20 || actual[observe.Block] == 5000 {
			t.Errorf("actual %v", actual)
		}
		f.assertSeries(map[string]float64{"events.dropped{}": float64(5000 - actual[observe.Block])})
	})
}

func TestBlockedSubscriberDoesNotBlockOthersOrClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		release := make(chan struct{})
		var blockedCalls, otherCalls int
		f.Subscribe(func(observe.Event) { blockedCalls++; <-release })
		f.Subscribe(func(observe.Event) { otherCalls++ })
		f.emitEvents(t.Context(), block, 10)
		f.Close()
		close(release)
		synctest.Wait()
		if blockedCalls != 1 || otherCalls != 10 {
			t.Errorf("the blocked subscriber had %d calls and the other %d, expected 1 and 10", blockedCalls, otherCalls)
		}
	})
}

func TestSubscriberContinuesAfterPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		calls := 0
		f.Subscribe(func(observe.Event) { calls++; panic("oops") })
		f.emitEvents(t.Context(), block, 3)
		synctest.Wait()
		if logged := strings.Count(f.log.String(), "panic=oops"); calls != 3 || logged != 1 {
			t.Errorf("%d calls and %d log lines, expected 3 and 1", calls, logged)
		}
	})
}

func TestSubscriberCanCallFillSnapshotCancelAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		var calls, listed int
		var cancel func()
		cancel = f.Subscribe(func(observe.Event) {
			calls++
			listed = len(f.readSnapshot().Events)
			cancel()
		})
		f.emitEvents(t.Context(), block, 3)
		synctest.Wait()
		if calls != 1 || listed == 0 {
			t.Errorf("%d calls, which saw %d recent events", calls, listed)
		}

		closed := make(chan struct{})
		f.Subscribe(func(observe.Event) { f.Close(); close(closed) })
		f.emitEvents(t.Context(), block, 1)
		<-closed
		f.Subscribe(func(observe.Event) { t.Error("called after Close") })
		f.emitEvents(t.Context(), block, 1)
		synctest.Wait()
	})
}

func TestCountsAreExactUnderConcurrentUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		var seen atomic.Int64
		f.Subscribe(func(observe.Event) { seen.Add(1) })
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				for range 20 {
					cancel := f.Subscribe(func(observe.Event) { f.readTraffic("shop") })
					f.emitEvents(t.Context(), block, 10)
					f.counters.RecordCall(verdict.Success)
					f.readSnapshot()
					cancel()
					time.Sleep(time.Second)
				}
			})
		}
		wg.Wait()
		f.assertSeries(map[string]float64{"blocks{cause=limit,policy=shop}": 1600, "calls{outcome=success,policy=shop}": 160})
		if seen.Load() != 1600 {
			t.Errorf("the subscriber saw %d events", seen.Load())
		}
	})
}
