package redisstore_test

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/integration/redistest"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

// service is one replica as a user builds it: a Guard on Redis, in front of a
// handler that responds with a status that the test chooses.
type service struct {
	*seawall.Guard
	t       *testing.T
	handler http.Handler
	status  atomic.Int32
	events  sync.Map // the kinds that were seen
}

func parseRules(t *testing.T, yaml string) rules.Set {
	t.Helper()
	set, err := rules.Parse([]byte(yaml))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func startService(t *testing.T, addr, yaml string, opts ...redisstore.Option) *service {
	t.Helper()
	return startServiceWithStore(t, redisstore.New(redistest.Client(t, addr), opts...), yaml)
}

func startServiceWithStore(t *testing.T, store *redisstore.Store, yaml string) *service {
	t.Helper()
	g, err := seawall.New(parseRules(t, yaml), seawall.WithFleet(store), seawall.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = g.Close() })
	s := &service{Guard: g, t: t}
	s.status.Store(http.StatusOK)
	g.Subscribe(func(e observe.Event) { s.events.Store(e.Kind, true) })
	s.handler = httpmw.Middleware(g)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		w.WriteHeader(int(s.status.Load()))
		_, _ = io.WriteString(w, "response"+r.Header.Get("Authorization"))
	}))
	return s
}

// startFailingService starts a replica whose handler returns 500.
func startFailingService(t *testing.T, addr, yaml string, opts ...redisstore.Option) *service {
	t.Helper()
	s := startService(t, addr, yaml, opts...)
	s.status.Store(http.StatusInternalServerError)
	return s
}

// sendRequest takes a request such as "GET /", and headers such as "X-User: ann".
func (s *service) sendRequest(request string, headers ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(request, " ")
	r, w := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	s.handler.ServeHTTP(w, r)
	return w
}

func (s *service) waitForStatus(request string, expected int) {
	s.t.Helper()
	redistest.WaitUntil(s.t, recoveryTimeout, request+" to give "+http.StatusText(expected), func() bool { return s.sendRequest(request).Code == expected })
}

func (s *service) waitForEvent(kind observe.Kind) {
	s.t.Helper()
	redistest.WaitUntil(s.t, recoveryTimeout, "the event "+kind.String(), func() bool {
		_, seen := s.events.Load(kind)
		return seen
	})
}

func (s *service) applyOverride(o rules.Override) {
	s.t.Helper()
	if err := s.Override(o); err != nil {
		s.t.Fatal(err)
	}
}

// countServed sends one user's 320 requests, distributed over services, and counts those served.
func countServed(user string, services ...*service) int {
	return runConcurrently(32, 10, func(i int) bool {
		return services[i%len(services)].sendRequest("GET /", "X-User: "+user).Code == http.StatusOK
	})
}
