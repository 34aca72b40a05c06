package seawall_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

func TestApplyIsAtomic(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: {quota: 2/m}"), func(t *testing.T, f *fixture) {
		before := f.Snapshot().Rules
		set := parseRules(t, "features: {f: {enabled: false}}\n"+formatPolicy("limits: {quota: 9/m}"))
		set.Policies["bad"] = rules.Policy{Timeout: -time.Second}
		err := f.Apply(set)
		assertErrorContains(t, err, "bad", "timeout")
		assertEqual(t, "admitted", f.countAdmitted(9), 2)
		assertEqual(t, "features", len(f.Snapshot().Features), 0)
		assertEqual(t, "rules", f.Snapshot().Rules, observe.Rules{Digest: before.Digest, Applied: before.Applied, Error: err.Error()})
		assertEqual(t, "event", f.assertOneEvent(observe.Reject).Err, err)
		assertEqual(t, "lines logged", f.countLogLines("rules rejected"), 1)

		assertNoError(t, f.Apply(f.Rules()))
		assertEqual(t, "rules, after the fix", f.Snapshot().Rules, before)
	})
}

func TestApplyIgnoresEquivalentRules(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: {quota: 2/m}, breaker: {}"), func(t *testing.T, f *fixture) {
		before := f.Snapshot().Rules
		assertEqual(t, "admitted", f.countAdmitted(5), 2)
		advanceTime(time.Second)
		f.apply("# the same\npolicies:\n  p:\n    breaker: {probes: 3}\n    limits:\n      - quota: 2 per minute\n")
		assertEqual(t, "admitted", f.countAdmitted(5), 0)
		assertEqual(t, "rules", f.Snapshot().Rules, before)
		assertEqual(t, "reloads", len(f.getEvents(observe.Reload)), 0)
	})
}

func TestApplyReportsNewDigest(t *testing.T) {
	runWithFakeClock(t, formatPolicy(""), func(t *testing.T, f *fixture) {
		advanceTime(time.Second)
		set := parseRules(t, formatPolicy("timeout: 1s"))
		assertNoError(t, f.Apply(set))
		assertEqual(t, "event", f.assertOneEvent(observe.Reload).Subject, set.Digest())
		assertEqual(t, "rules", f.Snapshot().Rules, observe.Rules{Digest: set.Digest(), Applied: time.Now()})
		assertEqual(t, "digest of Rules", f.Rules().Digest(), set.Digest())
	})
}

func TestApplyPreservesLimitCounters(t *testing.T) {
	for _, c := range []struct {
		name, before, after string
		remaining           int // after 4 calls
	}{
		{"quota raised", "{quota: 5/m}", "{quota: 8/m}", 4},
		{"quota lowered", "{quota: 5/m}", "{quota: 3/m}", 0},
		{"period changed", "{quota: 5/m}", "{quota: 5/h}", 1},
		{"sliding raised", "{quota: 5/m, sliding: true}", "{quota: 8/m, sliding: true}", 4},
		{"sliding lowered", "{quota: 5/m, sliding: true}", "{quota: 3/m, sliding: true}", 0},
		{"rate raised", "{rate: 1/m, burst: 5}", "{rate: 9/m, burst: 5}", 1},
		{"keyed", "{quota: 5/m, by: key}", "{quota: 6/m, by: key}", 2},
		{"exception added", "{quota: 5/m, by: key}", "{quota: 5/m, by: key, except: {k: 7/m}}", 3},
		{"dry run to enforced", "{quota: 5/m, enforce: 0%}", "{quota: 5/m}", 1},
		{"renamed", "{name: old, quota: 5/m}", "{name: new, quota: 5/m}", 1},
		{"one added in front", "{quota: 5/m}", "{quota: 3/s}, {quota: 5/m}", 1},
		{"one added and the other raised", "{quota: 5/m}", "{quota: 4/s}, {quota: 7/m}", 3},
		{"the first removed", "{quota: 4/s}, {quota: 6/m}", "{quota: 6/m}", 2},
		{"reordered", "{quota: 6/m}, {rate: 9/m}", "{rate: 9/m}, {quota: 6/m}", 2},
		{"another key, so another limit", "{quota: 5/m}", "{quota: 5/m, by: key}", 5},
		{"all removed", "{quota: 4/m}", "", 20},
	} {
		t.Run(c.name, func(t *testing.T) {
			runWithFakeClock(t, formatPolicy("limits: ["+c.before+"]"), func(t *testing.T, f *fixture) {
				assertEqual(t, "admitted before", f.countAdmitted(4), 4)
				f.apply(formatPolicy("limits: [" + c.after + "]"))
				assertEqual(t, "admitted after", f.countAdmitted(20), c.remaining)
			})
		})
	}
}

func TestApplyDoesNotSwapCountersOfReorderedLimits(t *testing.T) {
	runWithFakeClock(t, formatPolicy("limits: [{quota: 3/s}, {quota: 7/h}]"), func(t *testing.T, f *fixture) {
		f.countAdmitted(3)
		advanceTime(2 * time.Second)
		f.countAdmitted(2)
		f.apply(formatPolicy("limits: [{quota: 8/h}, {quota: 4/s}]"))
		assertEqual(t, "admitted this second", f.countAdmitted(9), 2)
		advanceTime(2 * time.Second)
		assertEqual(t, "admitted this hour", f.countAdmitted(9), 1)
	})
}

func TestApplyPreservesOpenBreakerAndUpdatesParameters(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {consecutive: 2, open_for: 1m, probes: 5}"), func(t *testing.T, f *fixture) {
		f.repeatCall(2, fail)
		f.apply(formatPolicy("timeout: 1s, breaker: {window: 10s, consecutive: 3, open_for: 1m, probes: 1}"))
		f.do(succeed).assertError(t, seawall.ErrOpen)
		advanceTime(time.Minute)
		f.do(succeed).assertSuccess(t)
		f.repeatCall(2, fail)
		assertEqual(t, "state", f.getBreakerSnapshot().State, "closed")

		f.apply(formatPolicy("breaker: {consecutive: 4}"))
		assertEqual(t, "consecutive failures", f.getBreakerSnapshot().Consecutive, 2)
		f.repeatCall(2, fail)
		assertEqual(t, "state", f.getBreakerSnapshot().State, "open")
	})
}

func TestApplyRemovesAndAddsBreakerDuringCall(t *testing.T) {
	runWithFakeClock(t, formatPolicy("breaker: {consecutive: 1}"), func(t *testing.T, f *fixture) {
		defer f.startBlockedCalls(1)()
		f.do(fail)
		f.apply(formatPolicy(""))
		defer f.startBlockedCalls(1)()
		f.do(fail).assertError(t, errBroken)
		f.apply(formatPolicy("breaker: {consecutive: 1}"))
		f.do(fail).assertError(t, errBroken)
		f.do(fail).assertError(t, seawall.ErrOpen)
	})
}

func TestApplyPreservesBreakerOfUnchangedPattern(t *testing.T) {
	runWithFakeClock(t, formatPolicy("inbound: [/a, /b], breaker: {consecutive: 1, open_for: 1m}"), func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(fail))
		serveGet(h, "/b", "192.0.2.1")
		f.apply(formatPolicy("inbound: [/b, /c], breaker: {consecutive: 1, open_for: 1m}"))
		assertEqual(t, "/b", serveGet(h, "/b", "192.0.2.1").Code, http.StatusServiceUnavailable)
		assertEqual(t, "/c", serveGet(h, "/c", "192.0.2.1").Code, http.StatusInternalServerError)
	})
}

func TestApplyPreservesPermitsAndQueue(t *testing.T) {
	runWithFakeClock(t, formatPolicy("concurrency: {max: 2, queue: 2, wait: 1m}"), func(t *testing.T, f *fixture) {
		release := f.startBlockedCalls(4)
		f.apply(formatPolicy("concurrency: {max: 3, queue: 1, wait: 1m}"))
		assertEqual(t, "raised", *f.getPolicySnapshot("p").Slots, observe.Slots{InUse: 3, Queued: 1, Limit: 3})
		f.apply(formatPolicy("concurrency: {max: 1, queue: 1, wait: 1m}"))
		f.do(succeed).assertError(t, seawall.ErrOverloaded)
		release()
		assertEqual(t, "after release", *f.getPolicySnapshot("p").Slots, observe.Slots{Limit: 1})
		assertEqual(t, "passed", f.getPolicySnapshot("p").Traffic.Passed, 4)
	})
}

func TestApplyPreservesCacheEntriesWithNewMaxAge(t *testing.T) {
	runWithFakeClock(t, formatPolicy(lastGoodKeys), func(t *testing.T, f *fixture) {
		f.do(succeed)
		advanceTime(20 * time.Second)
		f.apply("store: {max_bytes: 1MiB}\n" + formatPolicy("read_only: true, last_good: {max_age: 30s}"))
		f.do(fail).assertDegraded(t, "real", verdict.StepLastGood, verdict.CauseFailure)
		advanceTime(11 * time.Second)
		f.do(fail).assertError(t, errBroken)
		assertEqual(t, "MaxBytes", f.Snapshot().Store.MaxBytes, 1<<20)
	})
}

func TestApplyDoesNotRestoreEntriesAfterLastGoodWasDisabled(t *testing.T) {
	const cached = "inbound: [/], last_good: {shared: true}"
	for _, interimRules := range []string{"{}", formatPolicy("inbound: [/]")} {
		runWithFakeClock(t, formatPolicy(cached), func(t *testing.T, f *fixture) {
			h := httpmw.Middleware(f.Guard)(newHandler(callInSequence(succeed, fail, succeed, fail)))
			serveGet(h, "/", "192.0.2.1")
			advanceTime(time.Second)
			f.apply(interimRules) // nothing invalidates entries meanwhile
			f.apply(formatPolicy(cached))
			assertEqual(t, "old entry", serveGet(h, "/", "192.0.2.1").Code, http.StatusInternalServerError)
			serveGet(h, "/", "192.0.2.1")
			assertEqual(t, "new entry", serveGet(h, "/", "192.0.2.1").Header().Get(verdict.Header), "last-good; cause=failure")
		})
	}
}

func TestApplyStopsSharingEntriesImmediately(t *testing.T) {
	runWithFakeClock(t, formatPolicy("inbound: [/], last_good: {shared: true}"), func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(callInSequence(succeed, fail, fail)))
		serveGet(h, "/", "192.0.2.1")
		assertEqual(t, "while shared", serveGet(h, "/", "192.0.2.2").Code, http.StatusOK)
		f.apply(formatPolicy("inbound: [/], last_good: {}"))
		assertEqual(t, "afterwards", serveGet(h, "/", "192.0.2.2").Code, http.StatusInternalServerError)
	})
}

func TestActiveCallUsesRulesFromItsStart(t *testing.T) {
	runWithFakeClock(t, formatPolicy("inbound: [/], timeout: 2s, concurrency: {max: 1}, breaker: {}, "+defaultKeys), func(t *testing.T, f *fixture) {
		h := httpmw.Middleware(f.Guard)(newHandler(callInSequence(hang, fail)))
		time.AfterFunc(time.Second, func() { assertNoError(t, f.Apply(rules.Set{})) })
		assertEqual(t, "call in flight", serveGet(h, "/", "192.0.2.1").Header().Get(verdict.Header), "default; cause=timeout")
		assertEqual(t, "next call", serveGet(h, "/", "192.0.2.1").Code, http.StatusInternalServerError)
	})
}

func TestReloadsUnderLoadLoseNoRequestCountOrPermit(t *testing.T) {
	const quota, callers = 1_000_000, 4
	var sets []rules.Set
	for i := range 4 {
		sets = append(sets, parseRules(t, fmt.Sprintf(`
edge: {limits: {rate: %[1]d/s, by: ip}, concurrency: {max: %[2]d}}
policies:
  extra%[2]d: {inbound: [/extra], breaker: {}}
  p: {inbound: [/], limits: {quota: %[1]d/h}, concurrency: {max: %[2]d}, timeout: %[2]dh,
      breaker: {window: %[2]d}, read_only: true, last_good: {max_age: %[2]dh, shared: true}}
`, quota+i, callers+i)))
	}
	f := newFixture(t, string(sets[0].YAML()))
	h := httpmw.Middleware(f.Guard)(newHandler(succeed))

	var callCount, lostCount atomic.Int64
	var group sync.WaitGroup
	jobs := make(chan struct{}, 2*callers)
	for range callers {
		group.Go(func() {
			for range jobs {
				if o := f.do(succeed); o.err != nil || o.Degraded() {
					lostCount.Add(1)
				}
				runtime.Gosched()
				if w := serveGet(h, "/", "192.0.2.1"); w.Code != http.StatusOK || w.Header().Get(verdict.Header) != "" {
					lostCount.Add(1)
				}
				callCount.Add(2)
			}
		})
	}
	for i := range 1000 {
		jobs <- struct{}{}
		jobs <- struct{}{}
		if err := f.Apply(sets[(i+1)%len(sets)]); err != nil {
			t.Error(err)
		}
	}
	close(jobs)
	group.Wait()

	assertEqual(t, "lost", lostCount.Load(), 0)
	assertEqual(t, "passed", f.getPolicySnapshot("p").Traffic.Passed, uint64(callCount.Load()))
	assertEqual(t, "permits in use", f.getPolicySnapshot("p").Slots.InUse+f.getPolicySnapshot("edge").Slots.InUse, 0)
	f.apply(formatPolicy(fmt.Sprintf("limits: {quota: %d/h}", callCount.Load()+3)))
	assertEqual(t, "remaining quota", f.countAdmitted(9), 3)
}

func TestApplyWithLongerPeriodDoesNotResetKeyedQuota(t *testing.T) {
	for _, limit := range []string{"quota: 1/%s", "quota: 1/%s, sliding: true", "rate: 1/%s", "quota: 1/d, except: {k: 1/%s}"} {
		runWithFakeClock(t, formatPolicy("limits: {by: key, "+fmt.Sprintf(limit, "m")+"}"), func(t *testing.T, f *fixture) {
			f.do(succeed).assertSuccess(t)
			f.apply(formatPolicy("limits: {by: key, " + fmt.Sprintf(limit, "h") + "}"))
			advanceTime(2 * time.Minute)
			for i := range 1000 { // new keys trigger the removal of expired keys
				f.doWith(t.Context(), "p", strconv.Itoa(i), succeed)
			}
			f.do(succeed).assertError(t, seawall.ErrLimited)
		})
	}
}

func formatQuota(n int) string { return formatPolicy(fmt.Sprintf("limits: {quota: %d/h}", n)) }

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	assertNoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	assertNoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func loadFixture(t *testing.T, path string) *fixture {
	t.Helper()
	return openFixture(t, func(logger seawall.Option) (*seawall.Guard, error) { return seawall.Load(path, logger) })
}

// runWithWatchedFile runs test with a fake clock and a Guard that watches a rules file with a quota of 1.
func runWithWatchedFile(t *testing.T, test func(t *testing.T, f *fixture, path string)) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "seawall.yaml")
		writeFile(t, path, formatQuota(1))
		test(t, loadFixture(t, path), path)
	})
}

func (f *fixture) assertActiveRules(text string) {
	f.t.Helper()
	assertEqual(f.t, "digest", f.Snapshot().Rules.Digest, parseRules(f.t, text).Digest())
}

func TestLoadFailsForMissingEmptyOrInvalidFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "seawall.yaml")
	synctest.Test(t, func(t *testing.T) {
		if _, err := seawall.Load(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("Load of a missing file returned %v", err)
		}
		for _, text := range []string{"", "# nothing\n", formatPolicy("timeuot: 1s")} {
			writeFile(t, path, text)
			_, err := seawall.Load(path)
			assertErrorContains(t, err, path)
		}
	})
}

func TestLoadReloadsWithinOneSecondAndPreservesCounters(t *testing.T) {
	for name, replace := range map[string]func(t *testing.T, path, text string){
		"written in place": writeFile,
		"renamed over": func(t *testing.T, path, text string) {
			writeFile(t, path+".new", text)
			assertNoError(t, os.Rename(path+".new", path))
		},
		"removed and recreated": func(t *testing.T, path, text string) {
			assertNoError(t, os.Remove(path))
			advanceTime(150 * time.Millisecond)
			writeFile(t, path, text)
		},
		"with the same size and time": func(t *testing.T, path, text string) {
			info, err := os.Stat(path)
			assertNoError(t, err)
			writeFile(t, path, text)
			assertNoError(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithWatchedFile(t, func(t *testing.T, f *fixture, path string) {
				f.countAdmitted(1)
				for n := 2; n <= 4; n++ {
					advanceTime(10 * time.Second)
					replace(t, path, formatQuota(n))
					advanceTime(time.Second)
					f.assertActiveRules(formatQuota(n))
					assertEqual(t, "admitted", f.countAdmitted(1), 1)
				}
				assertEqual(t, "admitted past the quota", f.countAdmitted(1), 0)
				assertEqual(t, "reloads", len(f.getEvents(observe.Reload)), 3)
				assertEqual(t, "rejections", len(f.getEvents(observe.Reject)), 0)
			})
		})
	}
}

func TestLoadReloadsConfigMap(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("symbolic links need a privilege")
	}
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		// The kubelet writes a new directory, replaces the symbolic link, and removes the old directory.
		mountVersion := func(n int) {
			version := fmt.Sprint("..", n)
			writeFile(t, filepath.Join(dir, version, "seawall.yaml"), formatQuota(n))
			assertNoError(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
			assertNoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
			assertNoError(t, os.RemoveAll(filepath.Join(dir, fmt.Sprint("..", n-1))))
		}
		mountVersion(1)
		assertNoError(t, os.Symlink("..data/seawall.yaml", filepath.Join(dir, "seawall.yaml")))
		f := loadFixture(t, filepath.Join(dir, "seawall.yaml"))
		for n := 2; n <= 4; n++ {
			mountVersion(n)
			advanceTime(time.Second)
			f.assertActiveRules(formatQuota(n))
		}
		assertEqual(t, "rejections", len(f.getEvents(observe.Reject)), 0)
	})
}

func TestLoadIgnoresPartiallyWrittenFile(t *testing.T) {
	writeInterval := 300 * time.Millisecond
	if runtime.GOOS == "linux" { // on Linux, Load detects that the file is open for writing
		writeInterval = 3 * time.Second
	}
	runWithWatchedFile(t, func(t *testing.T, f *fixture, path string) {
		parts := []string{"", "policies:\n  p:\n    timeout: 1s\n", "    limits: {quota", ": 2/h}\n"}
		file, err := os.Create(path)
		assertNoError(t, err)
		for _, part := range parts {
			_, err = file.WriteString(part)
			assertNoError(t, err)
			advanceTime(writeInterval)
			f.assertActiveRules(formatQuota(1))
		}
		assertNoError(t, file.Close())
		advanceTime(time.Second)
		f.assertActiveRules(strings.Join(parts, ""))
		f.assertOneEvent(observe.Reload)
	})
}

func TestLoadPreservesRulesWhileFileIsInvalid(t *testing.T) {
	for name, corrupt := range map[string]func(t *testing.T, path string){
		"emptied":                func(t *testing.T, path string) { writeFile(t, path, "") },
		"deleted":                func(t *testing.T, path string) { assertNoError(t, os.Remove(path)) },
		"invalid":                func(t *testing.T, path string) { writeFile(t, path, formatPolicy("timeuot: 1s")) },
		"without a bound policy": func(t *testing.T, path string) { writeFile(t, path, "{}") },
	} {
		for _, fixedRules := range []string{formatQuota(1), formatQuota(2)} {
			t.Run(name, func(t *testing.T) {
				runWithWatchedFile(t, func(t *testing.T, f *fixture, path string) {
					f.Inbound("p")
					corrupt(t, path)
					advanceTime(time.Second)
					assertEqual(t, "error", f.Snapshot().Rules.Error, f.assertOneEvent(observe.Reject).Err.Error())
					advanceTime(5 * time.Second)
					f.assertOneEvent(observe.Reject)
					assertEqual(t, "admitted", f.countAdmitted(5), 1)

					writeFile(t, path, fixedRules)
					advanceTime(time.Second)
					f.assertActiveRules(fixedRules)
					f.assertOneEvent(observe.Reload)
					assertEqual(t, "error, after the fix", f.Snapshot().Rules.Error, "")
				})
			})
		}
	}
}

func TestClosedGuardStopsWatchingFile(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, f *fixture, path string) {
		assertNoError(t, f.Close())
		writeFile(t, path, formatQuota(2))
		advanceTime(time.Minute)
		f.assertActiveRules(formatQuota(1))
	})
}

func TestPollPreservesRulesDuringOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var quota, requestCount, bodyCount atomic.Int64
		quota.Store(1)
		client := &http.Client{Transport: inMemoryTransport(func(w http.ResponseWriter, req *http.Request) {
			requestCount.Add(1)
			n := int(quota.Load())
			switch tag := fmt.Sprintf(`"%d"`, n); {
			case n == 0:
				http.Error(w, "{}", http.StatusServiceUnavailable)
			case req.Header.Get("If-None-Match") == tag:
				w.WriteHeader(http.StatusNotModified)
			default:
				bodyCount.Add(1)
				w.Header().Set("ETag", tag)
				_, _ = io.WriteString(w, formatQuota(n))
			}
		})}
		f := openFixture(t, func(logger seawall.Option) (*seawall.Guard, error) {
			return seawall.Poll(seawall.Remote{URL: "http://config.test/rules?token=secret", Client: client}, logger)
		})
		advanceTime(3 * time.Second)
		assertEqual(t, "requests and bodies", [2]int64{requestCount.Load(), bodyCount.Load()}, [2]int64{4, 1})

		quota.Store(0)
		advanceTime(5 * time.Second)
		f.assertActiveRules(formatQuota(1))
		assertErrorContains(t, f.assertOneEvent(observe.Reject).Err, "503")
		assertEqual(t, "lines with the URL's secret", f.countLogLines("secret"), 0)

		quota.Store(2)
		advanceTime(time.Second)
		f.assertActiveRules(formatQuota(2))
	})
}

func TestPollFailsWithoutInitialRulesAndCloseCancelsRequest(t *testing.T) {
	var requests atomic.Int32
	hanging := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch requests.Add(1) {
		case 1:
			http.NotFound(w, req)
		case 2:
			_, _ = io.WriteString(w, formatQuota(1))
		case 3:
			close(hanging)
			<-req.Context().Done()
		}
	}))
	defer server.Close()
	remote := seawall.Remote{URL: server.URL, Every: time.Millisecond}
	_, err := seawall.Poll(remote)
	assertErrorContains(t, err, "404")

	f := openFixture(t, func(logger seawall.Option) (*seawall.Guard, error) { return seawall.Poll(remote, logger) })
	<-hanging
	assertNoError(t, f.Close())
	f.assertActiveRules(formatQuota(1))
	assertEqual(t, "error", f.Snapshot().Rules.Error, "")
}

// nacosStub serves rules with its quota, or an error envelope if quota is 0.
type nacosStub struct{ quota atomic.Int64 }

func (n *nacosStub) RoundTrip(*http.Request) (*http.Response, error) {
	envelope := map[string]any{"code": 20004, "message": "resource not found", "data": nil}
	if quota := n.quota.Load(); quota > 0 {
		content := fmt.Sprintf("edge:\n  limits: {quota: %d/h}\n", quota)
		envelope = map[string]any{"code": 0, "message": "success", "data": map[string]string{"content": content}}
	}
	recorder := httptest.NewRecorder()
	err := json.NewEncoder(recorder).Encode(envelope)
	return recorder.Result(), err
}

func TestPollPreservesRulesDuringNacosError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var nacos nacosStub
		nacos.quota.Store(1)
		remote := seawall.Remote{URL: "http://nacos.test/nacos/v3/client/cs/config", Client: &http.Client{Transport: &nacos}}
		g, err := seawall.Poll(remote, seawall.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			t.Fatal(err)
		}
		defer g.Close()
		for _, step := range []struct {
			servedQuota, expectedQuota int64
			expectedError              string
		}{{1, 1, ""}, {0, 1, `error code 20004: "resource not found"`}, {2, 2, ""}} {
			nacos.quota.Store(step.servedQuota)
			time.Sleep(2 * time.Second)
			quota, message := g.Rules().Edge.Limits[0].Quota.Count, g.Snapshot().Rules.Error
			if quota != step.expectedQuota || !strings.Contains(message, step.expectedError) || (message == "") != (step.expectedError == "") {
				t.Errorf("%+v: quota is %d, error is %q", step, quota, message)
			}
		}
	})
}
