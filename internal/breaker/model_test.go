package breaker_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/breaker"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// model is a reference outbound breaker that stores every call and recounts them
// each time. The test's clock steps are no shorter than a window's buckets.
type model struct {
	cfg            rules.Breaker
	state          breaker.State
	generation     int
	ended          []*call
	consecutive    int
	breachedSince  time.Time // zero if no threshold is reached
	until          time.Time
	probes         []*call
	probeSuccesses int
}

type call struct {
	permit       breaker.Permit
	generation   int
	start, ended time.Time
	failed, slow bool
}

func (m *model) setState(s breaker.State) {
	m.state, m.probes, m.probeSuccesses = s, nil, 0
	m.generation++
	switch s {
	case breaker.Open:
		m.until = time.Now().Add(m.cfg.OpenFor)
	case breaker.Closed:
		m.ended, m.consecutive, m.breachedSince = nil, 0, time.Time{}
	}
}

func (m *model) snapshot(now time.Time) breaker.Snapshot {
	if m.state == breaker.Open && !now.Before(m.until) {
		m.setState(breaker.HalfOpen)
	}
	s := breaker.Snapshot{State: m.state, Consecutive: m.consecutive}
	if m.state == breaker.Open {
		s.NextProbe = m.until.Sub(now)
	}
	for _, c := range slices.Backward(m.ended) {
		if w := m.cfg.Window; w.Span == 0 && s.Calls == w.Calls || w.Span > 0 && now.Sub(c.ended) >= w.Span {
			break
		}
		s.Calls++
		if c.failed {
			s.Failures++
		}
		if c.slow {
			s.Slow++
		}
	}
	return s
}

func (m *model) isBreached() bool {
	s := m.snapshot(time.Now())
	reaches := func(n int, threshold rules.Percent) bool {
		return s.Calls >= m.cfg.MinCalls && n*100 >= int(threshold)*s.Calls
	}
	return reaches(s.Failures, m.cfg.Errors) || reaches(s.Slow, m.cfg.Slow) ||
		m.cfg.Consecutive > 0 && s.Consecutive >= m.cfg.Consecutive
}

func (m *model) allow(c *call) bool {
	c.generation = m.generation
	if m.state != breaker.HalfOpen {
		return m.state == breaker.Closed
	}
	m.probes = slices.DeleteFunc(m.probes, func(p *call) bool { return time.Since(p.start) >= 10*time.Second })
	if m.probeSuccesses+len(m.probes) == m.cfg.Probes {
		return false
	}
	m.probes = append(m.probes, c)
	return true
}

func (m *model) report(c *call, o verdict.Outcome) {
	c.ended, c.failed, c.slow = time.Now(), o == failure, m.cfg.SlowAfter > 0 && time.Since(c.start) > m.cfg.SlowAfter
	m.probes = slices.DeleteFunc(m.probes, func(p *call) bool { return p == c })
	switch {
	case c.generation != m.generation || o == neutral:
	case m.state == breaker.Closed:
		m.recordCall(c)
	case c.failed || c.slow:
		m.setState(breaker.Open)
	default:
		if m.probeSuccesses++; m.probeSuccesses == m.cfg.Probes {
			m.setState(breaker.Closed)
		} else if m.probeSuccesses+len(m.probes) > m.cfg.Probes {
			m.probes = m.probes[1:]
		}
	}
}

func (m *model) recordCall(c *call) {
	if m.breachedSince.IsZero() || !m.isBreached() {
		m.breachedSince = time.Now()
	}
	m.ended = append(m.ended, c)
	if m.consecutive++; !c.failed {
		m.consecutive = 0
	}
	if !m.isBreached() {
		m.breachedSince = time.Time{}
	} else if time.Since(m.breachedSince) >= m.cfg.Sustained {
		m.setState(breaker.Open)
	}
}

func randomRules(rng *rand.Rand) rules.Breaker {
	seconds := func(n int) time.Duration { return time.Duration(rng.IntN(n)) * time.Second }
	cfg := rules.Breaker{
		Window: rules.Window{Calls: 5 + rng.IntN(30)}, MinCalls: 1 + rng.IntN(5),
		Errors: rules.Percent(20 + rng.IntN(81)), Consecutive: rng.IntN(2) * (1 + rng.IntN(6)),
		SlowAfter: seconds(3), Slow: 60, Sustained: seconds(3),
		OpenFor: time.Second + seconds(5), Probes: 1 + rng.IntN(4),
	}
	cfg.MaxOpenFor = cfg.OpenFor
	if rng.IntN(2) == 0 {
		cfg.Window = rules.Window{Span: 950*ms + seconds(5)}
	}
	return cfg
}

func TestBreakerMatchesModelAndRecovers(t *testing.T) {
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 4))
		m := &model{cfg: randomRules(rng)}
		runWithFakeClock(t, m.cfg, func(f *fixture) {
			var inFlight []*call
			failurePercent := 0
			for step := range 600 {
				m.snapshot(time.Now())
				switch n := rng.IntN(100); {
				case n < 42:
					c := &call{start: time.Now()}
					var ok bool
					if c.permit, _, ok = f.allow(0); ok != m.allow(c) {
						f.t.Fatalf("seed %d, step %d: admitted %v", seed, step, ok)
					}
					if ok && rng.IntN(10) > 0 { // other calls are never reported
						inFlight = append(inFlight, c)
					}
				case n < 84 && len(inFlight) > 0:
					i, o := rng.IntN(len(inFlight)), success
					if n%8 == 0 {
						o = neutral
					} else if rng.IntN(100) < failurePercent {
						o = failure
					}
					f.report(inFlight[i].permit, o, time.Since(inFlight[i].start))
					m.report(inFlight[i], o)
					inFlight = slices.Delete(inFlight, i, i+1)
				case n < 94:
					time.Sleep(100 * ms << rng.IntN(n%8+1))
				case n < 96:
					failurePercent = rng.IntN(3) * 45
				case n < 97:
					f.Update(m.cfg, 0)
				default:
					if got, expected := f.Snapshot(), m.snapshot(time.Now()); got != expected {
						f.t.Fatalf("seed %d, step %d: got %+v, expected %+v", seed, step, got, expected)
					}
				}
			}
			for range 100 {
				time.Sleep(time.Second)
				f.tryCall(0, success)
			}
			f.assertState(breaker.Closed)
		})
	}
}
