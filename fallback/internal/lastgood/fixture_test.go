package lastgood_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback/internal/lastgood"
	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/rules"
)

type (
	request      = lastgood.Request
	cacheControl = lastgood.CacheControl
)

const miss = "(miss)"

var largeLimits = rules.Store{MaxBytes: 64 << 20, MaxBody: 1 << 20}

// replica is a store, and the calls that a guard would make to it.
type replica struct {
	*lastgood.Store
	t     testing.TB
	clock clock.Clock
	rec   lastgood.Recording
}

func newReplica(t testing.TB, cfg rules.Store) *replica {
	clk := clock.New()
	return &replica{Store: lastgood.New(clk, cfg), t: t, clock: clk}
}

// run runs a subtest on a new store, under a fake clock.
func run(t *testing.T, name string, test func(*testing.T, *replica)) {
	t.Run(name, func(t *testing.T) { runWithFakeClock(t, test) })
}

func runWithFakeClock(t *testing.T, test func(*testing.T, *replica)) {
	synctest.Test(t, func(t *testing.T) { test(t, newReplica(t, largeLimits)) })
}

func fields(pairs ...string) (fs adapter.Fields) {
	for i := 0; i < len(pairs); i += 2 {
		fs = append(fs, adapter.Field{Name: pairs[i], Value: pairs[i+1]})
	}
	return fs
}

// privateRequest is an inbound request under a policy that does not share.
func privateRequest(path string, header ...string) request {
	return request{
		Policy: "product", Direction: lastgood.Inbound, Host: "shop.test", Path: path,
		Header: fields(header...), Peer: []byte{192, 0, 2, 1}, MaxAge: 5 * time.Minute,
	}
}

func sharedRequest(path string, header ...string) request {
	return with(privateRequest(path, header...), func(req *request) { req.Shared = true })
}

func with(req request, change func(*request)) request {
	change(&req)
	return req
}

func withCaller(req request, caller string) request {
	req.HasCaller, req.Caller = true, caller
	return req
}

func query(req request, query string) request {
	req.Query = query
	return req
}

// beginRequest begins req's call now.
func (r *replica) beginRequest(req request) *request {
	req.StartTime = r.clock.Now()
	r.Begin(&req)
	return &req
}

func (r *replica) storeResponse(req *request, t cacheControl, body string) lastgood.SkipReason {
	reason := r.Record(&r.rec, req, 200, t, int64(len(body)))
	r.rec.WriteString(body)
	r.rec.Commit()
	return reason
}

func (r *replica) store(req request, t cacheControl, body string) lastgood.SkipReason {
	return r.storeResponse(r.beginRequest(req), t, body)
}

func (r *replica) find(req request) (adapter.Fallback, time.Duration, bool) {
	return r.Find(context.Background(), r.beginRequest(req), r.clock.Now())
}

func (r *replica) body(req request) string {
	if a, _, ok := r.find(req); ok {
		return string(a.Body)
	}
	return miss
}

func (r *replica) assertBody(req request, body string) {
	r.t.Helper()
	if actual := r.body(req); actual != body {
		r.t.Errorf("%s?%s %v %q: got %.40q, expected %.40q", req.Path, req.Query, req.Header, req.Caller, actual, body)
	}
}

func (r *replica) invalidateURL(path, query string) {
	r.InvalidateURL(lastgood.Inbound, "shop.test", path, query, r.clock.Now())
}

// memoryRemote is a fleet.Remote that enforces the interface's contract.
type memoryRemote struct {
	mu            sync.Mutex
	entries       map[fleet.Name]stored
	replicas      []*lastgood.Store
	down          bool
	dropsMessages bool // messages are lost
	values        int  // writes that had a value
	writes        int
	allValues     []byte
}

type stored struct {
	fleet.Entry
	expires time.Time
}

func newMemoryRemote() *memoryRemote { return &memoryRemote{entries: map[fleet.Name]stored{}} }

func (m *memoryRemote) addReplica(t testing.TB) *replica {
	r := newReplica(t, largeLimits)
	r.SetRemote(m)
	t.Cleanup(r.Close)
	m.runLocked(func() { m.replicas = append(m.replicas, r.Store) })
	return r
}

func (m *memoryRemote) runLocked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *memoryRemote) counts() (values, writes int) {
	m.runLocked(func() { values, writes = m.values, m.writes })
	return values, writes
}

func (m *memoryRemote) hasSeen(s string) (hasSeen bool) {
	m.runLocked(func() { hasSeen = bytes.Contains(m.allValues, []byte(s)) })
	return hasSeen
}

func (m *memoryRemote) Put(_ context.Context, entries []fleet.Entry) []fleet.Entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down {
		return entries
	}
	for _, e := range entries {
		if e.TTL < time.Millisecond || e.Stamp < 0 || e.Stamp >= 1<<53 {
			panic("an entry breaks the contract")
		}
		m.writes++
		m.values += min(len(e.Value), 1)
		m.allValues = append(m.allValues, e.Value...)
		s := m.entries[e.Name]
		if !time.Now().Before(s.expires) || e.Stamp >= s.Stamp {
			s.Entry = e
		}
		if until := time.Now().Add(e.TTL); until.After(s.expires) {
			s.expires = until
		}
		m.entries[e.Name] = s
	}
	return nil
}

var errDown = errors.New("down")

func (m *memoryRemote) Get(_ context.Context, names []fleet.Name) (entries []fleet.Entry, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down {
		return nil, errDown
	}
	for _, name := range names {
		if s := m.entries[name]; time.Now().Before(s.expires) {
			entries = append(entries, s.Entry)
		}
	}
	return entries, nil
}

func (m *memoryRemote) Announce(_ context.Context, message []byte) error {
	m.mu.Lock()
	down, dropsMessages, replicas := m.down, m.dropsMessages, m.replicas
	m.mu.Unlock()
	if down {
		return errDown
	}
	for _, s := range replicas {
		if !dropsMessages {
			s.ApplyInvalidations(message)
		}
	}
	return nil
}
