package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/priority"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
)

// The routes, by priority.
const (
	criticalPath = "/checkout"
	normalPath   = "/products"
	lowPath      = "/recommendations"
)

const overloadRules = `
edge:
  concurrency: {adaptive: true}
policies:
  checkout: {inbound: ["/checkout"], priority: critical}
  products: {inbound: ["/products"]}
  recommendations: {inbound: ["/recommendations"], priority: low}
`

// The implementations under test.
const (
	unprotected  = "no protection"
	withFailsafe = "failsafe-go"
	withSeawall  = "Seawall"
)

// workload is what a handler does: it holds one of Pool connections for Hold or, if Pool is 0,
// computes Hashes hashes, which takes the same time.
type workload struct {
	Name   string
	Pool   int
	Hold   time.Duration
	Hashes int
}

type overloadConfig struct {
	Work           workload
	Implementation string
}

func overloadHandler(ctx context.Context, c overloadConfig) (http.Handler, error) {
	handler := c.Work.handler()
	switch c.Implementation {
	case unprotected:
		return handler, nil
	case withFailsafe:
		return failsafeLimited(ctx, handler), nil
	case withSeawall:
		return seawallLimited(handler)
	}
	return nil, fmt.Errorf("unknown implementation %q", c.Implementation)
}

func (w workload) handler() http.Handler {
	if w.Pool == 0 {
		return http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(rw, "%x\n", consumeCPU(w.Hashes))
		})
	}
	connections := make(chan struct{}, w.Pool)
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		select {
		case connections <- struct{}{}:
			time.Sleep(w.Hold)
			<-connections
			fmt.Fprintln(rw, "ok")
		case <-r.Context().Done():
			rw.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

// consumeCPU computes a fixed number of hashes. A loop until a deadline would use less CPU whenever the
// goroutine was descheduled.
func consumeCPU(hashes int) (sum [sha256.Size]byte) {
	for range hashes {
		sum = sha256.Sum256(sum[:])
	}
	return sum
}

// calibrateHashCount returns how many hashes this machine computes in d, at its best.
func calibrateHashCount(d time.Duration) int {
	const batch = 5000
	best := time.Hour
	for range 200 {
		start := time.Now()
		consumeCPU(batch)
		best = min(best, time.Since(start))
	}
	return int(batch * d / max(best, 1))
}

func seawallLimited(next http.Handler) (http.Handler, error) {
	set, err := rules.Parse([]byte(overloadRules))
	if err != nil {
		return nil, err
	}
	guard, err := seawall.New(set, seawall.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	return httpmw.Middleware(guard)(next), nil
}

// failsafeLimited is failsafe-go's prioritized adaptive limiter with its defaults. Acquiring
// permits directly is its cheapest API.
func failsafeLimited(ctx context.Context, next http.Handler) http.Handler {
	prioritizer := adaptivelimiter.NewPrioritizer()
	prioritizer.ScheduleCalibrations(ctx, time.Second)
	limiter := adaptivelimiter.NewBuilder[*http.Response]().BuildPrioritized(prioritizer)
	priorities := map[string]priority.Priority{
		criticalPath: priority.VeryHigh, normalPath: priority.Medium, lowPath: priority.Low,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		permit, err := limiter.AcquirePermitWithPriority(r.Context(), priorities[r.URL.Path])
		if err != nil {
			http.Error(w, err.Error(), http.StatusTooManyRequests)
			return
		}
		defer permit.Record()
		next.ServeHTTP(w, r)
	})
}
