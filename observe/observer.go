package observe

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/redact"
	"github.com/seawall-go/seawall/observe/internal/stats"
	"github.com/seawall-go/seawall/verdict"
)

// Config configures an [Observer]. The zero value is valid.
type Config struct {
	// TracerProvider, MeterProvider and Logger default to the global ones,
	// including those that are installed after New.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	Logger         *slog.Logger
	// Clock is the source of the now argument of Emit.
	Clock clock.Clock
	// Snapshot supplies the gauges, and need not set Traffic or Events. It is
	// called at each metric collection until Close, which waits for it to return.
	Snapshot func() Snapshot
}

// Observer turns a Guard's events into spans, metrics, log lines and calls to
// subscribers. It is safe for concurrent use.
type Observer struct {
	clock        clock.Clock
	tracer       trace.Tracer
	log          logger
	subscribers  subscriberList
	recent       recentEvents
	changeCounts [lastKind + 1]atomic.Uint64 // of the kinds after lastTracedKind
	noPolicy     PolicyCounters              // of the events that have no policy
	close        func()

	mu       sync.Mutex
	policies map[string]*PolicyCounters
}

// New returns an Observer. It starts one goroutine, which Close stops.
func New(cfg Config) *Observer {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	o := &Observer{
		clock:    cmp.Or(cfg.Clock, clock.New()),
		tracer:   cfg.TracerProvider.Tracer(instrumentationScope),
		log:      logger{configured: cfg.Logger},
		policies: map[string]*PolicyCounters{},
	}
	unregisterMetrics := o.registerMetrics(cfg.MeterProvider.Meter(instrumentationScope), cfg.Snapshot)

	stop := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { o.recordHistory(stop) })
	o.close = sync.OnceFunc(func() {
		unregisterMetrics()
		close(stop)
		running.Wait()
		o.subscribers.close()
	})
	return o
}

// Close unregisters the metrics and ends every subscription. It waits up to 100ms
// for subscribers to process their queued events. A subscriber that is still blocked
// then keeps its goroutine until it returns, and is not called again.
func (o *Observer) Close() { o.close() }

// Emit reports e, which occurred at now. counters is that of e's policy, or nil
// if e has none. Emit sets e.Time if the event is stored or delivered, and does
// not retain e.
func (o *Observer) Emit(ctx context.Context, counters *PolicyCounters, now clock.Time, e *Event) {
	if counters == nil {
		counters = &o.noPolicy
	}
	if e.Detail != "" { // it can quote the error of a tier's readiness check
		e.Detail = redact.Text(e.Detail)
	}
	if e.Kind <= lastTracedKind {
		counters.countEvent(e)
		o.traceEvent(ctx, &counters.rootSpans, now, e)
	} else {
		o.changeCounts[e.Kind].Add(1)
	}

	isStateChange := e.isStateChange()
	isSampled := isStateChange || counters.sampler.allowEvent(now, e)
	subscribers := o.subscribers.load()
	if !isSampled && len(subscribers) == 0 {
		return
	}
	e.Time = o.clock.Wall(now)
	if isSampled {
		o.recent.addEvent(e)
	}
	for _, s := range subscribers {
		if !s.tryEnqueue(e) {
			o.subscribers.droppedCount.Add(1)
		}
	}
	if isStateChange {
		o.log.logStateChange(ctx, e)
	}
}

// FillSnapshot sets s.Events, and the Traffic of each policy in s.Policies. It
// redacts the user info and query values of URLs in every error of s.
func (o *Observer) FillSnapshot(s *Snapshot) {
	s.Events = o.recent.listEvents()
	for i := range s.Events {
		s.Events[i].Err = redact.Error(s.Events[i].Err)
	}
	s.Rules.Error, s.Fleet.Error = redact.Text(s.Rules.Error), redact.Text(s.Fleet.Error)
	for _, tier := range s.Tiers {
		for i := range tier.Levels {
			tier.Levels[i].Error = redact.Text(tier.Levels[i].Error)
		}
	}
	for i := range s.Policies {
		o.mu.Lock()
		counters := o.policies[s.Policies[i].Name]
		o.mu.Unlock()
		if counters != nil {
			s.Policies[i].Traffic = counters.readTraffic()
		}
	}
}

// PolicyCounters returns the counters of policy, and creates them on first use.
// It returns the same value until RetainPolicies removes the policy.
func (o *Observer) PolicyCounters(policy string) *PolicyCounters {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.policies[policy] == nil {
		o.policies[policy] = &PolicyCounters{policy: policy}
	}
	return o.policies[policy]
}

// RetainPolicies removes the counters and metric series of each policy for which
// shouldRetain returns false. shouldRetain must not call the Observer.
func (o *Observer) RetainPolicies(shouldRetain func(policy string) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.policies, func(policy string, _ *PolicyCounters) bool { return !shouldRetain(policy) })
}

// listPolicies returns the counters of every policy, sorted by name.
func (o *Observer) listPolicies() []*PolicyCounters {
	o.mu.Lock()
	policies := slices.Collect(maps.Values(o.policies))
	o.mu.Unlock()
	slices.SortFunc(policies, func(a, b *PolicyCounters) int { return cmp.Compare(a.policy, b.policy) })
	return policies
}

func (o *Observer) recordHistory(stop <-chan struct{}) {
	ticker := time.NewTicker(stats.SampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-stop:
			return
		case <-ticker.C:
			for _, counters := range o.listPolicies() {
				counters.traffic.RecordSample()
			}
		}
	}
}

// PolicyCounters counts the calls and events of one policy. Each update is one
// atomic add, and OpenTelemetry reads the totals when it collects metrics.
type PolicyCounters struct {
	traffic                    stats.Traffic
	dryRuns                    [lastTracedKind + 1]stats.ByCause
	trips, recoveries, retries atomic.Uint64

	policy    string
	rootSpans rootSpanLimiter
	sampler   eventSampler
}

// RecordCall counts a call that was made and ended with outcome.
func (c *PolicyCounters) RecordCall(outcome verdict.Outcome) { c.traffic.Calls[outcome].Add(1) }

// RecordLatency records the duration of a call. A sample of the calls is sufficient.
func (c *PolicyCounters) RecordLatency(duration time.Duration) { c.traffic.Latency.Record(duration) }

func (c *PolicyCounters) countEvent(e *Event) {
	switch {
	case e.DryRun:
		c.dryRuns[e.Kind][e.Cause].Add(1)
	case e.Kind == Block:
		c.traffic.Blocks[e.Cause].Add(1)
	case e.Kind == Degrade:
		c.traffic.Degrades[e.Step][e.Cause].Add(1)
	case e.Kind == Retry:
		c.retries.Add(1)
	case e.Kind == Trip:
		c.trips.Add(1)
	case e.Kind == Recover && e.Step != verdict.StepTier:
		c.recoveries.Add(1)
	}
}

func (c *PolicyCounters) readTraffic() Traffic {
	totals, history, latency := c.traffic.Totals(), c.traffic.History(), &c.traffic.Latency
	traffic := Traffic{
		Passed: totals.Passed, Blocked: totals.Blocked, Failed: totals.Failed, Degraded: totals.Degraded,
		P50: latency.Quantile(0.5), P90: latency.Quantile(0.9), P99: latency.Quantile(0.99),
		History: make([]Sample, len(history)), Interval: stats.SampleInterval,
	}
	for i, counts := range history {
		traffic.History[i] = Sample{
			Passed: uint32(counts.Passed), Blocked: uint32(counts.Blocked),
			Failed: uint32(counts.Failed), Degraded: uint32(counts.Degraded),
		}
	}
	return traffic
}
