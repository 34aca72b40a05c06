package concurrency_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/rules"
)

func runSimulation(t *testing.T, name string, run func(*testing.T, *simulation)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(1)
			run(t, s)
			s.running.Wait()
			if final := s.Snapshot(); final.InUse != 0 || final.Queued != 0 {
				t.Errorf("permits or waiters remain: %+v", final)
			}
		})
	})
}

// assertOverloadControlled checks goodput, p99 and priorities once the limit has converged.
func assertOverloadControlled(t *testing.T, got results, capacity float64, p99 time.Duration) {
	t.Helper()
	if got.goodput < 0.9*capacity || got.p99 > p99 {
		t.Errorf("goodput %.0f of %.0f, p99 %v", got.goodput, capacity, got.p99)
	}
	if got.servedFraction(rules.Critical) < 0.999 || got.servedFraction(rules.Low) > got.servedFraction(rules.Normal)/3 {
		t.Errorf("served %v of %v", got.served, got.sent)
	}
}

func assertNoRejections(t *testing.T, got results) {
	t.Helper()
	if got.rejected > 0 {
		t.Errorf("rejected %d of %v", got.rejected, got.sent)
	}
}

func TestOverloadedPoolKeepsGoodputFromTheFirstRequest(t *testing.T) {
	for _, c := range []struct {
		size         int
		work, length time.Duration
	}{{2, 10 * ms, 4 * time.Second}, {4, ms, 500 * ms}, {8, 300 * ms, 30 * time.Second}, {100, 50 * ms, 2 * time.Second}} {
		runSimulation(t, fmt.Sprint(c.size, "x", c.work), func(t *testing.T, s *simulation) {
			capacity := float64(c.size) / c.work.Seconds()
			s.sendLoad(3*capacity, c.length, s.newPoolService(c.size, func() time.Duration { return s.addJitter(c.work) }))
			assertOverloadControlled(t, s.collectResults(c.length*6/10, c.length*95/100), capacity, 6*c.work)
		})
	}
}

// A deadline of a few times the work hides the length of the queue. Without shedding,
// under a fifth of capacity is served. With it nearly all is, but convergence depends
// on the order in which goroutines wake, so the bounds are loose.
func TestOverloadIsShedUnderShortDeadlines(t *testing.T) {
	for _, c := range []struct {
		name                     string
		loadFactor, fastFraction float64
	}{{"3x", 3, 0}, {"10x", 10, 0}, {"3x among fast calls", 3, 0.2}} {
		runSimulation(t, c.name, func(t *testing.T, s *simulation) {
			const size, work, capacity = 10, 250 * ms, 40
			s.deadline, s.criticalFraction = time.Second, 0.3/c.loadFactor
			pool := s.newPoolService(size, func() time.Duration { return s.addJitter(work) })
			fast := s.newSleepService(func(*call) time.Duration { return 5 * ms })
			s.sendLoad(c.loadFactor*capacity, 40*time.Second, func(slow *call) {
				if pool(slow); s.rand.Float64() < c.fastFraction {
					fast(&call{priority: rules.Normal, sent: slow.sent})
				}
			})
			if got := s.collectResults(20*time.Second, 38*time.Second); got.goodput < 0.6*capacity || got.servedFraction(rules.Critical) < 0.6 {
				t.Errorf("goodput %.0f of %d; served %v of %v", got.goodput, capacity, got.served, got.sent)
			}
		})
	}
}

func TestTrialsBackOffForHungDependency(t *testing.T) {
	runSimulation(t, "", func(t *testing.T, s *simulation) {
		s.deadline = time.Second
		s.sendLoad(100, 2*time.Second, s.newSleepService(func(*call) time.Duration { return s.addJitter(20 * ms) }))
		s.sendLoad(100, time.Minute, s.newSleepService(func(*call) time.Duration { return s.deadline }))
		assertNoRejections(t, s.collectResults(35*time.Second, time.Minute))
	})
}

func TestSlowCallsAreNotQueuedWhenFastCallsEndFirst(t *testing.T) {
	runSimulation(t, "", func(t *testing.T, s *simulation) {
		s.sendLoad(200, 10*time.Second, s.newSleepService(func(*call) time.Duration {
			if s.rand.Float64() < 0.8 {
				return s.addJitter(time.Second)
			}
			return s.addJitter(5 * ms)
		}))
		s.running.Wait()
		for _, c := range s.calls {
			if queueTime := c.ended.Sub(c.sent) - c.work; queueTime > 0 {
				t.Fatalf("a call was queued for %v", queueTime)
			}
		}
	})
}

func TestSheddingBeginsAndEndsWithTheOverload(t *testing.T) {
	for name, build := range map[string]func(*testing.T, *simulation) service{
		"pool": func(_ *testing.T, s *simulation) service {
			return s.newPoolService(4, func() time.Duration { return s.addJitter(20 * ms) })
		},
		"cpu": func(t *testing.T, s *simulation) service {
			return s.newCPUService(t, 2, func() time.Duration { return s.addJitter(10 * ms) }, noBackground)
		},
	} {
		runSimulation(t, name, func(t *testing.T, s *simulation) {
			s.deadline = time.Second
			service := build(t, s)
			s.sendLoad(100, time.Second, service)
			s.sendLoad(600, 5*time.Second, service)
			s.sendLoad(100, 2*time.Second, service)
			assertNoRejections(t, s.collectResults(0, time.Second))
			assertOverloadControlled(t, s.collectResults(3*time.Second, 6*time.Second), 200, 80*ms)
			assertNoRejections(t, s.collectResults(6200*ms, 8*time.Second))
			if total := s.collectAllResults(); total.servedFraction(rules.Critical) < 1 || s.Snapshot().Limit != 0 {
				t.Errorf("served %v of %v, and then %+v", total.served, total.sent, s.Snapshot())
			}
		})
	}
}

func TestOnlyNecessaryPrioritiesAreShed(t *testing.T) {
	work := func() time.Duration { return 10 * ms }
	for name, build := range map[string]func(*testing.T, *simulation) service{
		"pool": func(_ *testing.T, s *simulation) service { return s.newPoolService(2, work) },
		"cpu":  func(t *testing.T, s *simulation) service { return s.newCPUService(t, 2, work, noBackground) },
	} {
		runSimulation(t, name+"/low is enough", func(t *testing.T, s *simulation) {
			s.lowFraction = 0.8
			s.sendLoad(600, 4*time.Second, build(t, s))
			if got := s.collectResults(2*time.Second, 4*time.Second); got.servedFraction(rules.Normal) < 0.9 || got.goodput < 170 {
				t.Errorf("served %v of %v", got.served, got.sent)
			}
		})
		runSimulation(t, name+"/all are critical", func(t *testing.T, s *simulation) {
			s.criticalFraction, s.deadline = 1, time.Second
			s.sendLoad(600, 4*time.Second, build(t, s))
			if got := s.collectResults(2*time.Second, 4*time.Second); got.goodput < 170 {
				t.Errorf("goodput %.0f of 200", got.goodput)
			}
		})
	}
}

func TestLimitFollowsAChangeOfCapacity(t *testing.T) {
	for _, newWork := range []time.Duration{10 * ms, 80 * ms} {
		runSimulation(t, newWork.String(), func(t *testing.T, s *simulation) {
			work := 20 * ms
			pool := s.newPoolService(4, func() time.Duration { return s.addJitter(work) })
			s.sendLoad(600, 2*time.Second, pool)
			work = newWork
			s.sendLoad(3*4/newWork.Seconds(), 300*newWork, pool)
			assertOverloadControlled(t, s.collectResults(2*time.Second+100*newWork, 2*time.Second+300*newWork), 4/newWork.Seconds(), 6*newWork)
		})
	}
}

func TestHealthyTrafficIsNeverRejected(t *testing.T) {
	mixedTraffic := func(slowClass int) func(*testing.T, *simulation) {
		return func(_ *testing.T, s *simulation) {
			for _, slowFraction := range []float64{0.1, 0.9, 0.5} {
				s.sendLoad(200, 2*time.Second, s.newSleepService(func(c *call) time.Duration {
					if s.rand.Float64() < slowFraction {
						c.class = slowClass
						return s.addJitter(500 * ms)
					}
					return s.addJitter(2 * ms)
				}))
			}
		}
	}
	for name, traffic := range map[string]func(*testing.T, *simulation){
		"a busy pool": func(_ *testing.T, s *simulation) {
			s.sendLoad(160, 10*time.Second, s.newPoolService(4, func() time.Duration { return s.sampleExponential(20 * ms) }))
		},
		"busy processors": func(t *testing.T, s *simulation) {
			s.sendLoad(320, 4*time.Second, s.newCPUService(t, 2, func() time.Duration { return s.addJitter(5 * ms) }, noBackground))
		},
		"a burst": func(_ *testing.T, s *simulation) {
			sleepService := s.newSleepService(func(*call) time.Duration { return s.addJitter(50 * ms) })
			s.sendLoad(50, time.Second, sleepService)
			s.sendLoad(1e6, ms/2, sleepService)
			s.sendLoad(2000, 300*ms, sleepService)
		},
		"a burst on the processors": func(t *testing.T, s *simulation) {
			cpu := s.newCPUService(t, 2, func() time.Duration { return 2 * ms }, noBackground)
			s.sendLoad(1e6, ms/2, cpu)
			s.sendLoad(100, time.Second, cpu)
		},
		"fast and slow routes":             mixedTraffic(1),
		"fast and slow calls on one route": mixedTraffic(0),
		"a dependency that becomes slower": func(_ *testing.T, s *simulation) {
			for _, work := range []time.Duration{10 * ms, 300 * ms} {
				s.sendLoad(300, 3*time.Second, s.newSleepService(func(*call) time.Duration { return s.sampleExponential(work) }))
			}
		},
		"a dependency that keeps slowing": func(_ *testing.T, s *simulation) {
			s.sendLoad(300, 4*time.Second, s.newSleepService(func(c *call) time.Duration { return 10*ms + time.Duration(c.sent)/8 }))
		},
		"a machine that stalls the process": func(t *testing.T, s *simulation) {
			s.sendLoad(50, 10*time.Second, s.newCPUService(t, 2, func() time.Duration {
				if s.rand.IntN(10) == 0 {
					return 100 * ms
				}
				return ms
			}, noBackground))
		},
		"goroutines that are not calls": func(t *testing.T, s *simulation) {
			s.sendLoad(100, 2*time.Second, s.newCPUService(t, 2, func() time.Duration { return ms }, func() int { return 500 }))
		},
	} {
		runSimulation(t, name, func(t *testing.T, s *simulation) {
			traffic(t, s)
			assertNoRejections(t, s.collectAllResults())
		})
	}
}

func TestSheddingStopsWhenBacklogIsBackgroundLoad(t *testing.T) {
	runSimulation(t, "", func(t *testing.T, s *simulation) {
		s.sendLoad(200, 3*time.Second, s.newCPUService(t, 2, func() time.Duration { return 6 * ms }, func() int { return 100 }))
		assertNoRejections(t, s.collectResults(1500*ms, 3*time.Second))
	})
}

func TestBacklogClearsWhenCriticalCallsAloneFillTheProcessors(t *testing.T) {
	runSimulation(t, "", func(t *testing.T, s *simulation) {
		s.criticalFraction, s.deadline = 0.31, time.Second
		s.sendLoad(600, 8*time.Second, s.newCPUService(t, 1, func() time.Duration { return 5 * ms }, noBackground))
		if got := s.collectResults(4*time.Second, 8*time.Second); got.goodput < 160 || got.servedFraction(rules.Critical) < 0.85 {
			t.Errorf("served %v of %v", got.served, got.sent)
		}
	})
}

func TestPreemptedCallsAreShedBeforeAnyEnds(t *testing.T) {
	runSimulation(t, "", func(t *testing.T, s *simulation) {
		s.SetScheduler(func() (int, int) { return s.Snapshot().InUse, 1 })
		s.sendLoad(100, time.Second, s.newSleepService(func(*call) time.Duration { return 3 * time.Second }))
		if got := s.collectResults(600*ms, time.Second); got.served[rules.Normal] > 0 || got.servedFraction(rules.Critical) < 1 {
			t.Errorf("served %v of %v", got.served, got.sent)
		}
	})
}

func TestHungCallsDoNotBlockOthersIndefinitely(t *testing.T) {
	runSimulation(t, "", func(t *testing.T, s *simulation) {
		s.sendLoad(600, 2*time.Second, s.newPoolService(4, func() time.Duration { return 20 * ms }))
		s.sendLoad(600, 100*ms, s.newSleepService(func(*call) time.Duration { return time.Hour }))
		s.sendLoad(50, 10*time.Second, s.newSleepService(func(*call) time.Duration { return ms }))
		assertNoRejections(t, s.collectResults(6*time.Second, 12*time.Second))
	})
}

func TestMaxIsTheCeilingOfAnAdaptiveLimiter(t *testing.T) {
	runSimulation(t, "", func(t *testing.T, s *simulation) {
		s.Update(rules.Concurrency{Adaptive: true, Max: 100})
		pool := s.newPoolService(4, func() time.Duration { return s.addJitter(20 * ms) })
		s.sendLoad(600, 5*time.Second, func(c *call) {
			if now := s.Snapshot(); now.InUse+now.Queued > 100 {
				t.Errorf("%+v", now)
			}
			pool(c)
		})
		assertOverloadControlled(t, s.collectResults(3*time.Second, 5*time.Second), 200, 80*ms)
	})
}

func TestWaitBoundsTheQueueWhileShedding(t *testing.T) {
	runSimulation(t, "", func(t *testing.T, s *simulation) {
		s.Update(rules.Concurrency{Adaptive: true, Queue: 100, Wait: 50 * ms})
		s.sendLoad(600, 3*time.Second, s.newPoolService(4, func() time.Duration { return s.addJitter(20 * ms) }))
		s.running.Wait()
		for _, c := range s.calls[len(s.calls)-600:] {
			if waited := c.ended.Sub(c.sent); c.rejected && waited != 50*ms {
				t.Fatalf("rejected after %v", waited)
			}
		}
	})
}

func TestCloseAdmitsQueuedCalls(t *testing.T) {
	runSimulation(t, "", func(t *testing.T, s *simulation) {
		pool := s.newPoolService(4, func() time.Duration { return 20 * ms })
		for s.Snapshot().Queued == 0 {
			s.sendLoad(600, 10*ms, pool)
		}
		s.Close()
		if ok, waited := s.Acquire(context.Background(), rules.Low, true, s.clk.Now()); !ok || waited || s.Snapshot().Queued > 0 {
			t.Errorf("ok %v, waited %v, %+v", ok, waited, s.Snapshot())
		}
		s.Release(&s.classes[0], -1, 0, s.clk.Now())
	})
}
