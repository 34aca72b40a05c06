package observe_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

func TestStateChangesAreLoggedAndCallsAreNot(t *testing.T) {
	f := newFixture(t)
	for _, e := range []observe.Event{
		block, degrade, {Kind: observe.Retry}, trip,
		{Kind: observe.Degrade, Step: verdict.StepTier, Subject: "prices"},
		{Kind: observe.Recover, Step: verdict.StepTier, Subject: "prices"},
		{Kind: observe.Reject, Err: errors.New("line 3")},
	} {
		f.emitEvents(t.Context(), e, 1)
	}
	var actual []string
	for line := range strings.Lines(f.log.String()) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		actual = append(actual, rest)
	}
	expected := []string{
		`level=WARN msg="seawall: breaker opened" policy=shop cause=breaker-open`,
		`level=WARN msg="seawall: tier lowered" step=tier subject=prices`,
		`level=INFO msg="seawall: tier raised" step=tier subject=prices`,
		`level=ERROR msg="seawall: rules rejected" error="line 3"`,
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("logged:\n%s", strings.Join(actual, "\n"))
	}
}

func TestWarnOnceLogsEachKeyOnceAndIsBounded(t *testing.T) {
	f := newFixture(t)
	for i := range 10000 {
		f.WarnOnce(fmt.Sprint(i/2), "test warning", slog.Int("n", i))
	}
	if warnings, notices := strings.Count(f.log.String(), "test warning"), strings.Count(f.log.String(), "too many"); warnings != 4096 || notices != 1 {
		t.Errorf("%d warnings and %d messages about the limit", warnings, notices)
	}
}

func TestCallEventsDoNotEvictStateChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.emitEvents(t.Context(), trip, 1)
		for range 20 {
			time.Sleep(time.Second)
			f.emitEvents(t.Context(), block, 100)
		}
		recent := f.readSnapshot().Events
		if len(recent) != 51 || recent[50].Kind != observe.Trip || !recent[0].Time.Equal(time.Now()) {
			t.Errorf("Events = %v", recent)
		}
	})
}

func TestHistoryHasLastFiveMinutesOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		interval := f.readTraffic("shop").Interval
		for i := range 120 {
			f.counters.RecordCall(verdict.Success)
			f.counters.RecordCall(verdict.Neutral)
			f.counters.RecordCall(verdict.Failure)
			f.emitEvents(withUnsampledSpan(t.Context()), degrade, 3)
			f.emitEvents(withUnsampledSpan(t.Context()), block, i)
			time.Sleep(interval)
			synctest.Wait()
		}
		actual := f.readTraffic("shop")
		if actual.Passed != 240 || actual.Failed != 120 || actual.Degraded != 360 || actual.Blocked != 119*120/2 {
			t.Errorf("totals: %+v", actual)
		}
		if span := time.Duration(len(actual.History)) * interval; span != 5*time.Minute {
			t.Fatalf("the history covers %v", span)
		}
		for i, s := range actual.History {
			if expected := (observe.Sample{Passed: 2, Failed: 1, Degraded: 3, Blocked: uint32(20 + i)}); s != expected {
				t.Fatalf("sample %d = %+v, expected %+v", i, s, expected)
			}
		}
	})
}

func TestPercentilesAreAccurateAtEveryScale(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	f := newFixture(t)
	for scale := 100 * time.Nanosecond; scale <= time.Minute; scale *= 7 {
		counters := f.PolicyCounters(scale.String())
		samples := make([]time.Duration, 2000)
		for i := range samples {
			samples[i] = time.Duration(random.ExpFloat64() * float64(scale))
			counters.RecordLatency(samples[i])
		}
		slices.Sort(samples)
		traffic := f.readTraffic(scale.String())
		for rank, actual := range map[int]time.Duration{1000: traffic.P50, 1800: traffic.P90, 1980: traffic.P99} {
			if expected := samples[rank]; (actual - expected).Abs() > expected/8 {
				t.Errorf("rank %d at scale %v = %v, expected %v", rank, scale, actual, expected)
			}
		}
	}
}

func TestLatencySamplesExpireAfter60To90Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.counters.RecordLatency(-time.Second)
		f.counters.RecordLatency(1000 * time.Hour)
		time.Sleep(61 * time.Second)
		if actual := f.readTraffic("shop").P99; actual < time.Minute {
			t.Errorf("P99 = %v after a minute", actual)
		}
		time.Sleep(30 * time.Second)
		if actual := f.readTraffic("shop").P99; actual != 0 {
			t.Errorf("P99 = %v after 91s", actual)
		}
	})
}

func TestEventFormatsAsOneLineAndJSON(t *testing.T) {
	e := observe.Event{Kind: observe.Reject, Err: errors.New("line 1\nline 2")}
	if actual, expected := e.String(), `reject error="line 1\nline 2"`; actual != expected {
		t.Errorf("String = %s, expected %s", actual, expected)
	}
	actual, err := json.Marshal(e)
	if expected := `{"kind":"reject","time":"0001-01-01T00:00:00Z","error":"line 1\nline 2"}`; err != nil || string(actual) != expected {
		t.Errorf("JSON = %s, %v; expected %s", actual, err, expected)
	}
}
