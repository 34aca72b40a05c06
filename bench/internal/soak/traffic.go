package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/grpcmw"
	"github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/verdict"
)

const callers, callsPerCaller = 16, 25

const write = "HTTP write"

// Outcomes counts calls by outcome.
type Outcomes struct{ Real, Degraded, Errors int }

// kind is one type of call. key identifies both the requested resource and the client.
type kind struct {
	name string
	call func(ctx context.Context, key string) (degraded bool, err error)
}

type traffic struct {
	kinds []kind

	mu       sync.Mutex
	random   *rand.Rand
	outcomes map[string]Outcomes
}

func newTraffic(s *service, seed uint64) *traffic {
	return &traffic{
		random: rand.New(rand.NewPCG(seed, 0)), outcomes: map[string]Outcomes{},
		kinds: []kind{
			{"HTTP read", s.request(http.MethodGet, "/products/")},
			{write, s.request(http.MethodPut, "/products/")},
			{"HTTP feature", s.request(http.MethodGet, "/extras/")},
			{"HTTP, changing policy", s.request(http.MethodGet, "/passing/")},
			{"gRPC unary", s.get},
			{"gRPC stream", s.watch},
			{"Do", s.price},
		},
	}
}

// sendBurst makes a fixed number of calls, and returns when all have ended.
func (t *traffic) sendBurst(ctx context.Context) {
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for range callsPerCaller {
				k, key, timeout := t.draw()
				ctx, cancel := context.WithTimeout(ctx, timeout)
				degraded, err := k.call(ctx, key)
				cancel()
				t.count(k.name, degraded, err)
			}
		})
	}
	running.Wait()
}

// draw selects a random call. Half of the keys are popular and half are unique, and one call in
// ten has a 1ms timeout.
func (t *traffic) draw() (k kind, key string, timeout time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key, timeout = fmt.Sprint(t.random.Uint64()), 2*callTimeout
	if t.random.IntN(2) == 0 {
		key = fmt.Sprint(t.random.IntN(20))
	}
	if t.random.IntN(10) == 0 {
		timeout = time.Millisecond
	}
	return t.kinds[t.random.IntN(len(t.kinds))], key, timeout
}

func (t *traffic) count(name string, degraded bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.outcomes[name]
	switch {
	case err != nil:
		e.Errors++
	case degraded:
		e.Degraded++
	default:
		e.Real++
	}
	t.outcomes[name] = e
}

func (s *service) request(method, path string) func(context.Context, string) (bool, error) {
	return func(ctx context.Context, key string) (bool, error) {
		resp, err := fetch(ctx, s.front.Client(), method, s.front.URL+path+key, http.Header{"Client": {key}})
		if err != nil {
			return false, err
		}
		defer resp.Body.Close()
		if _, err = io.Copy(io.Discard, resp.Body); err == nil && resp.StatusCode != http.StatusOK {
			err = errors.New(resp.Status)
		}
		return resp.Header.Get(verdict.Header) != "", err
	}
}

func (s *service) get(ctx context.Context, key string) (bool, error) {
	var trailer metadata.MD
	_, err := s.catalog.Get(withClientMetadata(ctx, key), &testservice.Query{Sku: key}, grpc.Trailer(&trailer))
	marker, _ := grpcmw.Degraded(trailer)
	return marker.Degraded(), err
}

// watch abandons a stream after its first message.
func (s *service) watch(ctx context.Context, key string) (bool, error) {
	stream, err := s.catalog.Watch(withClientMetadata(ctx, key), &testservice.Query{Sku: key})
	if err == nil {
		_, err = stream.Recv()
	}
	return false, err
}

func withClientMetadata(ctx context.Context, key string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "client", key)
}

func (s *service) price(ctx context.Context, key string) (bool, error) {
	var info seawall.Info
	_, err := seawall.Do(ctx, s.guard, "prices", key, s.backend.work, seawall.Report(&info))
	return info.Degraded(), err
}
