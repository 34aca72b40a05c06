package seawall_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

func formatFeature(keys string) string { return "features: {f: {" + keys + "}}\n" }

func (f *fixture) assertFeatureState(expected fallback.State) {
	f.t.Helper()
	assertEqual(f.t, "feature", f.Feature(f.t.Context(), "f"), expected)
}

func TestFeatureFollowsRulesUnlessOverridden(t *testing.T) {
	runWithFakeClock(t, formatFeature("owner: community, impact: No reviews."), func(t *testing.T, f *fixture) {
		assertEqual(t, "in the snapshot", f.Snapshot().Features[0], observe.Feature{Name: "f", Owner: "community", Impact: "No reviews."})
		f.apply(formatFeature("degraded: true"))
		f.assertFeatureState(fallback.Degraded)
		assertEqual(t, "event", f.assertOneEvent(observe.Switch).Subject, "f")
		f.apply(formatFeature("enabled: false, degraded: true"))
		f.assertFeatureState(fallback.Off)
		f.override(rules.OverrideFeature, "f", "on")
		f.assertFeatureState(fallback.On)
		f.override(rules.OverrideFeature, "f", "")
		f.assertFeatureState(fallback.Off)
		f.apply("{}")
		f.assertFeatureState(fallback.On)
		assertEqual(t, "lines logged", f.countLogLines("feature switched"), 5)
	})
}

func TestUndeclaredFeatureIsOnAndLoggedOnce(t *testing.T) {
	f := newFixture(t, "{}")
	f.assertFeatureState(fallback.On)
	f.assertFeatureState(fallback.On)
	assertEqual(t, "warnings", f.countLogLines("WARN", "feature=f"), 1)
}

func TestFeatureDoesNotAllocate(t *testing.T) {
	f, ctx := newFixture(t, formatFeature("degraded: true")), t.Context()
	for _, name := range []string{"f", "undeclared"} {
		assertEqual(t, name, testing.AllocsPerRun(100, func() { f.Feature(ctx, name) }), 0)
	}
}

func TestFeatureSetsNoDegradationMarker(t *testing.T) {
	runWithFakeClock(t, formatFeature("enabled: false")+formatPolicy("inbound: [/], "+defaultKeys), func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			assertEqual(t, "feature", f.Feature(req.Context(), "f"), fallback.Off)
		}))
		assertEqual(t, "marker", serveGet(h, "/", "192.0.2.1").Header().Get(verdict.Header), "")
	})
}

func TestPolicyRunsFallbacksWhenFeatureIsDegradedAndOnlyDefaultWhenOff(t *testing.T) {
	runWithFakeClock(t, formatFeature("")+formatPolicy("feature: f, last_good: {}, presets: {k: {}}, "+defaultKeys), func(t *testing.T, f *fixture) {
		f.do(newConstantFunc("cached", nil))
		f.override(rules.OverrideFeature, "f", "degraded")
		f.do(succeed).assertDegraded(t, "cached", verdict.StepLastGood, verdict.CauseFeatureDegraded)
		f.override(rules.OverrideFeature, "f", "off")
		f.do(succeed, withFallbackFunc(succeed)).assertDegraded(t, "default", verdict.StepDefault, verdict.CauseFeatureOff)
		f.apply(formatFeature("") + formatPolicy("feature: f, "+lastGoodKeys))
		f.do(succeed).assertError(t, seawall.ErrOff)
		f.override(rules.OverrideFeature, "f", "")
		f.do(succeed).assertSuccess(t)
	})
}

const singleFailureBreaker = "breaker: {consecutive: 1, open_for: 10s, probes: 1}"

func TestFeatureRecoversWhenItGatesAllProbes(t *testing.T) {
	runWithFakeClock(t, formatFeature("off_when: {breaker_open: p}")+formatPolicy("feature: f, "+singleFailureBreaker), func(t *testing.T, f *fixture) {
		f.do(fail)
		advanceTime(100 * time.Millisecond)
		f.do(succeed).assertError(t, seawall.ErrOff)
		advanceTime(11 * time.Second)
		f.assertFeatureState(fallback.Off)
		advanceTime(time.Second)
		f.do(succeed).assertSuccess(t)
		assertEqual(t, "state", f.getBreakerSnapshot().State, "closed")
		advanceTime(time.Minute)
		assertEqual(t, "transitions", len(f.getEvents(observe.Switch)), 2)
	})
}

func TestFeatureStaysOffWhileProbesHang(t *testing.T) {
	for _, condition := range []string{"{breaker_open: p}", "{breaker_open: p, for: 1m}"} {
		runWithFakeClock(t, formatFeature("off_when: "+condition)+formatPolicy("timeout: 3s, breaker: {}"), func(t *testing.T, f *fixture) {
			for range 1800 {
				go f.do(hang)
				advanceTime(100 * time.Millisecond)
			}
			f.assertFeatureState(fallback.Off)
			assertEqual(t, "transitions under "+condition, len(f.getEvents(observe.Switch)), 1)
			advanceTime(3 * time.Second)
		})
	}
}

func TestApplyDoesNotRestartConditionDuration(t *testing.T) {
	conditions := formatFeature("degraded_when: {breaker_open: p}, off_when: {breaker_open: p, for: 5s}")
	runWithFakeClock(t, conditions+formatPolicy(singleFailureBreaker), func(t *testing.T, f *fixture) {
		f.do(fail)
		advanceTime(4900 * time.Millisecond)
		f.apply(conditions + formatPolicy("timeout: 1s, "+singleFailureBreaker))
		f.assertFeatureState(fallback.Degraded)
		advanceTime(300 * time.Millisecond)
		f.assertFeatureState(fallback.Off)
	})
}

func TestManualRecoveryRequiresOverride(t *testing.T) {
	manual := formatFeature("off_when: {breaker_open: p}, recover: manual")
	runWithFakeClock(t, manual+formatPolicy(singleFailureBreaker), func(t *testing.T, f *fixture) {
		f.do(fail)
		advanceTime(time.Minute)
		f.do(succeed).assertSuccess(t)
		f.apply(manual + formatPolicy("breaker: {}"))
		advanceTime(time.Minute)
		f.assertFeatureState(fallback.Off)
		assertEqual(t, "latched", f.Snapshot().Features[0].Latched, true)
		f.override(rules.OverrideFeature, "f", "")
		f.assertFeatureState(fallback.On)
	})
}

func TestFeatureReactsToForcedBreakerButNotToDryRunBreaker(t *testing.T) {
	runWithFakeClock(t, formatFeature("off_when: {breaker_open: p}")+formatPolicy("enforce: 0%, "+singleFailureBreaker), func(t *testing.T, f *fixture) {
		f.do(fail)
		advanceTime(time.Second)
		f.assertFeatureState(fallback.On)
		f.apply(formatFeature("off_when: {breaker_open: p}") + formatPolicy(singleFailureBreaker))
		f.override(rules.OverrideBreaker, "p", "closed")
		advanceTime(time.Second)
		f.assertFeatureState(fallback.On)
		f.override(rules.OverrideBreaker, "p", "open")
		advanceTime(time.Minute)
		f.assertFeatureState(fallback.Off)
	})
}

func TestSuccessfulProbesDoNotDisableFeature(t *testing.T) {
	runWithFakeClock(t, formatFeature("off_when: [{breaker_open: p}]")+formatPolicy("breaker: {}"), func(t *testing.T, f *fixture) {
		f.repeatCall(20, fail)
		for range 100 {
			if advanceTime(500 * time.Millisecond); f.Feature(t.Context(), "f") == fallback.On {
				f.do(withDelay(150*time.Millisecond, succeed)).assertSuccess(t)
			}
		}
		assertEqual(t, "transitions", len(f.getEvents(observe.Switch)), 2)
	})
}

func TestActiveCallUsesFeatureFromItsStart(t *testing.T) {
	text := func(name string) string {
		return "features: {" + name + ": {enabled: false}}\n" + formatPolicy("feature: "+name+", limits: {rate: 1/s, wait: 1m}")
	}
	runWithFakeClock(t, text("old"), func(t *testing.T, f *fixture) {
		f.do(succeed).assertError(t, seawall.ErrOff)
		queued := make(chan doResult)
		go func() { queued <- f.do(succeed) }()
		advanceTime(time.Millisecond)
		f.apply(text("renamed"))
		(<-queued).assertError(t, seawall.ErrOff)
	})
}

// tierFixture is a Tiers named prices, with three levels whose Load returns the level's name.
type tierFixture struct {
	*seawall.Tiers[string]
	unready, failing [3]atomic.Bool
	checks           atomic.Int64
}

func newTierFixture(t *testing.T, f *fixture) *tierFixture {
	t.Helper()
	s := new(tierFixture)
	var err error
	s.Tiers, err = seawall.NewTiers(f.Guard, "prices", s.buildLevels()...)
	assertNoError(t, err)
	return s
}

func (s *tierFixture) buildLevels() (levels []fallback.Level[string]) {
	for i, name := range []string{"yesterday", "last week", "baseline"} {
		levels = append(levels, fallback.Level[string]{
			Name:  name,
			Ready: func(context.Context) error { s.checks.Add(1); return failIf(s.unready[i].Load()) },
			Load:  func(context.Context, string) (string, error) { return name, failIf(s.failing[i].Load()) },
		})
	}
	return levels
}

func (s *tierFixture) load(ctx context.Context) (string, error) { return s.Load(ctx, "k") }

func (s *tierFixture) assertLevel(t *testing.T, expected string) {
	t.Helper()
	actual, err := s.load(t.Context())
	assertNoError(t, err)
	assertEqual(t, "level", actual, expected)
}

func failIf(failing bool) error {
	if failing {
		return errBroken
	}
	return nil
}

func newLevelLoader(value string) func(context.Context, string) (string, error) {
	return func(_ context.Context, key string) (string, error) { return value + " " + key, nil }
}

func TestTiersStepDownAfterOneCheckAndUpAfterTwo(t *testing.T) {
	runWithFakeClock(t, "{}", func(t *testing.T, f *fixture) {
		s := newTierFixture(t, f)
		s.assertLevel(t, "yesterday")
		s.unready[0].Store(true)
		s.unready[1].Store(true)
		advanceTime(time.Second)
		s.assertLevel(t, "baseline")
		assertEqual(t, "in the snapshot", f.Snapshot().Tiers[0].Levels[0], observe.TierLevel{Name: "yesterday", Error: errBroken.Error()})
		assertEqual(t, "step", f.getEvents(observe.Degrade)[0].Step, verdict.StepTier)

		s.unready[0].Store(false)
		advanceTime(time.Second)
		assertEqual(t, "level after one good check", s.Level(), "baseline")
		advanceTime(time.Second)
		s.assertLevel(t, "yesterday")
		assertEqual(t, "subject", f.assertOneEvent(observe.Recover).Subject, "prices")
	})
}

func TestTiersStartAtFirstReadyLevel(t *testing.T) {
	runWithFakeClock(t, "{}", func(t *testing.T, f *fixture) {
		tiers, err := seawall.NewTiers(f.Guard, "prices",
			fallback.Level[string]{Name: "fresh", Load: newLevelLoader("fresh"), Ready: func(context.Context) error { return errBroken }},
			fallback.Level[string]{Name: "fixed", Load: newLevelLoader("fixed")})
		assertNoError(t, err)
		actual, _ := tiers.Load(t.Context(), "sku-1")
		assertEqual(t, "value", actual, "fixed sku-1")
		f.assertOneEvent(observe.Degrade)
	})
}

func TestReadinessIsCheckedPeriodicallyNotPerRequest(t *testing.T) {
	runWithFakeClock(t, "tiers: {prices: {check_every: 1m}}", func(t *testing.T, f *fixture) {
		s := newTierFixture(t, f)
		for range 100 {
			s.assertLevel(t, "yesterday")
			advanceTime(time.Second)
		}
		assertEqual(t, "checks of three levels", s.checks.Load(), 6)
	})
}

func TestFailedLoadTriesLowerReadyLevels(t *testing.T) {
	runWithFakeClock(t, "{}", func(t *testing.T, f *fixture) {
		s := newTierFixture(t, f)
		s.failing[0].Store(true)
		s.unready[1].Store(true)
		advanceTime(time.Second)
		for range 10 {
			s.assertLevel(t, "baseline")
		}
		assertEqual(t, "the event's error", errors.Is(f.assertOneEvent(observe.Degrade).Err, errBroken), true)

		s.failing[2].Store(true)
		actual, err := s.load(t.Context())
		doResult{value: actual, err: err}.assertError(t, errBroken)
		assertErrorContains(t, err, "yesterday", "baseline")
	})
}

func TestPinnedLevelIsUsedRegardlessOfReadiness(t *testing.T) {
	runWithFakeClock(t, "tiers: {prices: {level: 2}}", func(t *testing.T, f *fixture) {
		s := newTierFixture(t, f)
		s.unready[1].Store(true)
		advanceTime(time.Second)
		s.assertLevel(t, "last week")
		assertEqual(t, "pinned", f.Snapshot().Tiers[0].Pinned, true)
		s.failing[1].Store(true)
		_, err := s.load(t.Context())
		assertErrorContains(t, err, "last week")
		f.apply("{}")
		s.assertLevel(t, "yesterday")
	})
}

func TestLowerLevelSetsMarkerAndIsNotCached(t *testing.T) {
	runWithFakeClock(t, formatPolicy("inbound: [/], last_good: {shared: true}"), func(t *testing.T, f *fixture) {
		s := newTierFixture(t, f)
		h := httpmw.Middleware(f.Guard)(newHandler(s.load))
		assertEqual(t, "marker of the first level", serveGet(h, "/", "192.0.2.1").Header().Get(verdict.Header), "")
		s.unready[0].Store(true)
		advanceTime(time.Second)
		assertEqual(t, "marker", serveGet(h, "/", "192.0.2.1").Header().Get(verdict.Header), "tier; cause=failure")
		s.failing[1].Store(true)
		s.failing[2].Store(true)
		assertEqual(t, "cached body", serveGet(h, "/", "192.0.2.1").Body.String(), "yesterday")
	})
}

func TestDegradeNeverAllowsOnlyFirstLevel(t *testing.T) {
	runWithFakeClock(t, formatPolicy("degrade: never"), func(t *testing.T, f *fixture) {
		s := newTierFixture(t, f)
		assertEqual(t, "value", f.do(s.load).value, "yesterday")
		s.failing[0].Store(true)
		f.do(s.load).assertError(t, errBroken)
		s.unready[0].Store(true)
		advanceTime(time.Second)
		f.do(s.load).assertError(t, seawall.ErrDegraded)
	})
}

func TestNewTiersRejectsInvalidLevelsAndDuplicateName(t *testing.T) {
	runWithFakeClock(t, "{}", func(t *testing.T, f *fixture) {
		s := newTierFixture(t, f)
		for name, levels := range map[string][]fallback.Level[string]{
			"prices": s.buildLevels(), "empty": nil, "unnamed": {{Load: newLevelLoader("")}}, "no loader": {{Name: "only"}},
		} {
			_, err := seawall.NewTiers(f.Guard, name, levels...)
			assertErrorContains(t, err, name)
		}
		assertEqual(t, "tiers", len(f.Snapshot().Tiers), 1)
	})
}

func TestRulesForUnknownTiersAreLogged(t *testing.T) {
	runWithFakeClock(t, "tiers: {prices: {level: 1}}", func(t *testing.T, f *fixture) {
		newTierFixture(t, f)
		f.apply("tiers: {prices: {level: 2}, prises: {level: 3}}")
		assertEqual(t, "warnings", [...]int{f.countLogLines("no tiers of this name"), f.countLogLines("tiers=prises")}, [...]int{1, 1})
	})
}

func TestFailedLoadIsNotLoggedAsStepDown(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {}"), func(t *testing.T, f *fixture) {
		tiers, err := seawall.NewTiers(f.Guard, "prices",
			fallback.Level[int]{Name: "today", Load: func(context.Context, string) (int, error) { return 0, errBroken }},
			fallback.Level[int]{Name: "baseline", Load: func(context.Context, string) (int, error) { return 1, nil }})
		assertNoError(t, err)
		_, err = tiers.Load(t.Context(), "k")
		assertNoError(t, err)
		assertEqual(t, "error", f.assertOneEvent(observe.Degrade).Err != nil, true)
		assertEqual(t, "lines", f.countLogLines("tier lowered"), 0)
	})
}
