package concurrency_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/concurrency"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

const ms = time.Millisecond

// simulation sends seeded load to an adaptive limiter, inside synctest.
type simulation struct {
	*concurrency.Limiter
	clk      clock.Clock
	rand     *rand.Rand
	deadline time.Duration // of each call
	// The remaining calls have normal priority.
	criticalFraction, lowFraction float64
	classes                       [2]concurrency.Baseline
	running                       sync.WaitGroup
	calls                         []*call
}

type call struct {
	priority rules.Priority
	class    int
	work     time.Duration
	sent     clock.Time
	ended    clock.Time
	rejected bool
	served   bool
}

// service accepts a call, and arranges for handleCall to run it.
type service func(c *call)

func newSimulation(seed uint64) *simulation {
	clk := clock.New()
	s := &simulation{
		Limiter: concurrency.New(rules.Concurrency{Adaptive: true}, clk),
		clk:     clk, rand: rand.New(rand.NewPCG(seed, 1)),
		deadline: time.Minute, criticalFraction: 0.1, lowFraction: 0.3,
	}
	s.SetScheduler(func() (int, int) { return 0, 2 })
	return s
}

// sendLoad sends Poisson arrivals at a mean rate of perSecond, for d.
func (s *simulation) sendLoad(perSecond float64, d time.Duration, to service) {
	for end := s.clk.Now().Add(d); s.clk.Now() < end; {
		time.Sleep(s.sampleExponential(time.Duration(float64(time.Second) / perSecond)))
		s.sendCall(to)
	}
}

func (s *simulation) sendCall(to service) {
	c := &call{priority: rules.Normal, sent: s.clk.Now()}
	if x := s.rand.Float64(); x < s.criticalFraction {
		c.priority = rules.Critical
	} else if x < s.criticalFraction+s.lowFraction {
		c.priority = rules.Low
	}
	s.calls = append(s.calls, c)
	to(c)
}

func (s *simulation) sampleExponential(mean time.Duration) time.Duration {
	return time.Duration(s.rand.ExpFloat64() * float64(mean))
}

// addJitter returns d plus or minus up to 20%.
func (s *simulation) addJitter(d time.Duration) time.Duration {
	return time.Duration((0.8 + 0.4*s.rand.Float64()) * float64(d))
}

// handleCall acts as the middleware. handler reports whether it completed.
func (s *simulation) handleCall(c *call, handler func(context.Context) bool) {
	ctx, cancel := context.WithDeadline(context.Background(), s.clk.Wall(c.sent.Add(s.deadline)))
	defer cancel()
	if ok, _ := s.Acquire(ctx, c.priority, true, s.clk.Now()); !ok {
		c.rejected, c.ended = true, s.clk.Now()
		return
	}
	start, outcome := s.clk.Now(), verdict.Neutral
	if handler(ctx) && s.clk.Now().Sub(c.sent) < s.deadline {
		outcome = verdict.Success
	}
	c.ended = s.clk.Now()
	c.served = outcome == verdict.Success
	s.Release(&s.classes[c.class], c.ended.Sub(start), outcome, c.ended)
}

// newSleepService returns a service with unlimited capacity.
func (s *simulation) newSleepService(work func(*call) time.Duration) service {
	return func(c *call) {
		c.work = work(c)
		s.running.Go(func() {
			s.handleCall(c, func(context.Context) bool { time.Sleep(c.work); return true })
		})
	}
}

// newPoolService returns a service whose calls each hold one of size connections.
func (s *simulation) newPoolService(size int, work func() time.Duration) service {
	connections := make(chan struct{}, size)
	return func(c *call) {
		c.work = work()
		s.running.Go(func() {
			s.handleCall(c, func(ctx context.Context) bool {
				select {
				case connections <- struct{}{}:
					time.Sleep(c.work)
					<-connections
					return true
				case <-ctx.Done():
					return false
				}
			})
		})
	}
}

// newCPUService returns a service whose calls wait for one of procs processors before
// they reach the limiter. A rejection also uses some processor time. background
// returns the number of runnable goroutines that are not calls.
func (s *simulation) newCPUService(t *testing.T, procs int, work func() time.Duration, background func() int) service {
	runnable := make(chan *call, 1<<15)
	t.Cleanup(func() { close(runnable) })
	s.SetScheduler(func() (int, int) { return len(runnable) + background(), procs })
	for range procs {
		go func() {
			for c := range runnable {
				time.Sleep(c.work / 50)
				s.handleCall(c, func(context.Context) bool { time.Sleep(c.work); return true })
				s.running.Done()
			}
		}()
	}
	return func(c *call) {
		c.work = work()
		s.running.Add(1)
		runnable <- c
	}
}

func noBackground() int { return 0 }

// results aggregates the calls sent in an interval.
type results struct {
	sent, served map[rules.Priority]int
	rejected     int
	goodput      float64
	p99          time.Duration // of calls served
}

func (t results) servedFraction(p rules.Priority) float64 {
	return float64(t.served[p]) / float64(t.sent[p])
}

// collectResults waits for every call to end, and aggregates those sent in [from, to).
func (s *simulation) collectResults(from, to time.Duration) results {
	s.running.Wait()
	t := results{sent: map[rules.Priority]int{}, served: map[rules.Priority]int{}}
	var latencies []time.Duration
	for _, c := range s.calls {
		if sent := time.Duration(c.sent); sent < from || sent >= to {
			continue
		}
		t.sent[c.priority]++
		if c.rejected {
			t.rejected++
		}
		if c.served {
			t.served[c.priority]++
			latencies = append(latencies, c.ended.Sub(c.sent))
		}
	}
	if slices.Sort(latencies); len(latencies) > 0 {
		t.p99 = latencies[len(latencies)*99/100]
	}
	t.goodput = float64(len(latencies)) / (to - from).Seconds()
	return t
}

func (s *simulation) collectAllResults() results {
	return s.collectResults(0, time.Duration(s.clk.Now())+1)
}
