package golden_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/ulule/limiter/v3"
	ulule "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/seawall-go/seawall/redisstore"
)

// scenario is one use of Redis: a writer stores data, which changes what a reader does.
type scenario struct {
	rules string
	opts  []redisstore.Option
	// prepare, if not nil, runs first, on the writer and on the reader.
	prepare operation
	// prepareElsewhere moves the reader's prepare to another replica, so that its
	// effect reaches the reader only through Redis.
	prepareElsewhere bool
	write, read      operation
	// keyKind, if not empty, restricts the data that the reader gets to keys of that kind.
	keyKind string
	// withData and withoutData are the results of read with and without the writer's data.
	withData, withoutData string
}

// syncDelay is long enough for replicas to send and receive everything.
const syncDelay = time.Second

// runWriter returns the data that the scenario stores.
func (s scenario) runWriter(t *testing.T) (records []redisRecord) {
	synctest.Test(t, func(t *testing.T) {
		server := startRedis(t)
		writer := startReplica(t, server, s.rules, s.opts...)
		if s.prepare != nil {
			s.prepare(writer)
		}
		time.Sleep(syncDelay)
		s.write(writer)
		synctest.Sleep(syncDelay + time.Millisecond)
		magic := entryMagic
		if s.rules == publicRules && !*record {
			magic = publicEntryMagic
		}
		records = server.dump(magic)
	})
	return records
}

// runReader loads records at the time when runWriter returns them, and checks the result of read.
func (s scenario) runReader(t *testing.T, records []redisRecord, expected string) {
	synctest.Test(t, func(t *testing.T) {
		server := startRedis(t)
		reader := startReplica(t, server, s.rules, s.opts...)
		if s.prepareElsewhere {
			s.prepare(startReplica(t, server, s.rules, s.opts...))
		} else if s.prepare != nil {
			s.prepare(reader)
		}
		time.Sleep(2 * syncDelay)
		server.load(slices.DeleteFunc(slices.Clone(records), func(r redisRecord) bool {
			return !strings.Contains(r.Key, ":v1:"+s.keyKind)
		}))
		time.Sleep(syncDelay)
		if actual := s.read(reader); actual != expected {
			t.Errorf("with %d stored records, result = %q, expected %q", len(records), actual, expected)
		}
	})
}

// testScenarios checks both directions against the records in a golden file.
func testScenarios(t *testing.T, file string, scenarios map[string]scenario) {
	if *record {
		recorded := make(map[string][]redisRecord)
		for name, s := range scenarios {
			recorded[name] = s.runWriter(t)
		}
		recordGolden(t, file, recorded)
	}
	golden := readGolden[map[string][]redisRecord](t, file)
	if !slices.Equal(slices.Sorted(maps.Keys(golden)), slices.Sorted(maps.Keys(scenarios))) {
		t.Fatalf("the scenario names in %s differ from those of the test", file)
	}
	for name, s := range scenarios {
		t.Run(name+"/write", func(t *testing.T) {
			actual := s.runWriter(t)
			for _, expected := range golden[name] {
				if !slices.Contains(actual, expected) {
					t.Errorf("record was not written:\n%+v\nactual records:\n%+v", expected, actual)
				}
			}
		})
		t.Run(name+"/read", func(t *testing.T) {
			s.runReader(t, golden[name], s.withData)
			s.runReader(t, nil, s.withoutData)
		})
	}
}

// scriptRecorder is a Redis client that records the source of the script that it is asked to run.
type scriptRecorder struct {
	ulule.Client
	source string
}

func (*scriptRecorder) ScriptLoad(_ context.Context, source string) *redis.StringCmd {
	return redis.NewStringResult(source, nil)
}

func (s *scriptRecorder) EvalSha(_ context.Context, source string, _ []string, _ ...any) *redis.Cmd {
	s.source = source
	return redis.NewCmdResult([]any{int64(1), int64(1000)}, nil)
}

// redisstore wraps this script, and depends on its arguments, its reply and the value that it stores.
func TestUluleIncrementScriptIsUnchanged(t *testing.T) {
	var recorder scriptRecorder
	store, err := ulule.NewStore(&recorder)
	requireNoError(t, err)
	_, err = store.Get(t.Context(), "key", limiter.Rate{Period: time.Second, Limit: 1})
	requireNoError(t, err)

	actual := fmt.Sprintf("%x", sha256.Sum256([]byte(recorder.source)))
	recordGolden(t, "ulule_script.json", actual)
	if expected := readGolden[string](t, "ulule_script.json"); actual != expected {
		t.Errorf("script SHA-256 = %s, expected %s: check redisstore/lua/window.lua against the new script, then update the hash\n%s",
			actual, expected, recorder.source)
	}
}
