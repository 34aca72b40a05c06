package observe

import (
	"context"
	"log/slog"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/seawall-go/seawall/verdict"
)

// The attributes of metrics. An event's other attributes have unbounded cardinality.
const (
	policyKey  attribute.Key = namePrefix + "policy"
	causeKey   attribute.Key = namePrefix + "cause"
	stepKey    attribute.Key = namePrefix + "step"
	outcomeKey attribute.Key = namePrefix + "outcome"
	eventKey   attribute.Key = namePrefix + "event"
	stateKey   attribute.Key = namePrefix + "state"
	featureKey attribute.Key = namePrefix + "feature"
	tierKey    attribute.Key = namePrefix + "tier"
	digestKey  attribute.Key = namePrefix + "digest"
)

// metricDefinition describes one metric. All metrics are observable instruments, so
// that a guarded call never enters the SDK.
type metricDefinition struct {
	name, unit, description string
	collect                 func(*collection)
}

var counterDefinitions = []metricDefinition{
	{"calls", "{call}", "Calls that were made, by outcome.", collectCalls},
	{"blocks", "{call}", "Calls that were rejected, by cause.", collectBlocks},
	{"degrades", "{answer}", "Fallback responses, by step and cause.", collectDegrades},
	{"dry_runs", "{event}", "Events of rules that are not enforced.", collectDryRuns},
	{"trips", "{trip}", "Times that a circuit breaker opened.", func(c *collection) {
		c.addPerPolicy(true, func(p *PolicyCounters) *atomic.Uint64 { return &p.trips })
	}},
	{"recoveries", "{recovery}", "Times that a circuit breaker closed.", func(c *collection) {
		c.addPerPolicy(true, func(p *PolicyCounters) *atomic.Uint64 { return &p.recoveries })
	}},
	{"retries", "{attempt}", "Attempts after the first of a call.", func(c *collection) {
		c.addPerPolicy(true, func(p *PolicyCounters) *atomic.Uint64 { return &p.retries })
	}},
	{"changes", "{event}", "Changes to feature flags, rules, overrides and the shared store's health.", func(c *collection) {
		for kind := lastTracedKind + 1; kind <= lastKind; kind++ {
			c.add(c.observer.changeCounts[kind].Load(), eventKey.String(kind.String()))
		}
	}},
	{"events.dropped", "{event}", "Events dropped because a subscriber's queue was full.", func(c *collection) {
		c.add(c.observer.subscribers.droppedCount.Load())
	}},
	{"store.hits", "{lookup}", "Hits in the last-good cache.", func(c *collection) { c.add(c.Store.Hits) }},
	{"store.misses", "{lookup}", "Misses in the last-good cache.", func(c *collection) { c.add(c.Store.Misses) }},
}

var gaugeDefinitions = []metricDefinition{
	{"breakers", "{breaker}", "Circuit breakers in each state.", collectBreakers},
	{"slots.in_use", "{slot}", "Concurrency permits in use.", collectPermits(func(s *Slots) int { return s.InUse })},
	{"slots.queued", "{call}", "Calls queued for a concurrency permit.", collectPermits(func(s *Slots) int { return s.Queued })},
	{"slots.limit", "{slot}", "The concurrency limit.", collectPermits(func(s *Slots) int { return s.Limit })},
	{"store.copies", "{copy}", "Entries in this process's last-good cache.", func(c *collection) { c.add(c.Store.Copies) }},
	{"store.size", "By", "Memory used by the last-good cache.", func(c *collection) { c.add(c.Store.Bytes) }},
	{"store.limit", "By", "The memory limit of the last-good cache.", func(c *collection) { c.add(c.Store.MaxBytes) }},
	{"keys.in_use", "{key}", "Rate limit keys in memory.", func(c *collection) { c.add(c.Store.Keys) }},
	{"keys.limit", "{key}", "The maximum number of rate limit keys.", func(c *collection) { c.add(c.Store.MaxKeys) }},
	{"feature.state", "", "The state of a feature flag: 0 on, 1 degraded, 2 off.", func(c *collection) {
		for _, feature := range c.Features {
			c.add(int(feature.State), featureKey.String(feature.Name))
		}
	}},
	{"tier.level", "", "The level that a tier uses, where 1 is the best.", func(c *collection) {
		for _, tier := range c.Tiers {
			c.add(tier.Level, tierKey.String(tier.Name))
		}
	}},
	{"fleet.configured", "", "1 if a shared store is configured.", func(c *collection) { c.addBool(c.Fleet.Configured) }},
	{"fleet.up", "", "1 if the shared store is reachable.", func(c *collection) { c.addBool(c.Fleet.Up) }},
	{"rules.info", "", "Always 1, with the digest of the active rules.", func(c *collection) {
		c.add(1, digestKey.String(c.Rules.Digest))
	}},
	{"rules.rejected", "", "1 if the last reload failed and the previous rules are active.", func(c *collection) {
		c.addBool(c.Rules.Error != "")
	}},
	{"rules.misconfigurations", "{finding}", "Valid rules under which all clients share one count.", func(c *collection) {
		c.add(len(c.Misconfigurations))
	}},
	{"overrides", "{override}", "Active operator overrides.", func(c *collection) { c.add(len(c.Overrides)) }},
}

// Each percentile is a separate metric, so that it has one series for each policy.
var latencyDefinitions = []metricDefinition{
	{"latency.p50", "s", "Median latency over the last minute.", collectLatency(0.5)},
	{"latency.p90", "s", "90th percentile of latency over the last minute.", collectLatency(0.9)},
	{"latency.p99", "s", "99th percentile of latency over the last minute.", collectLatency(0.99)},
}

// causesByFrequency has every cause, the most frequent first, because the last
// zero-valued series are the first to be omitted at maxSeries.
var causesByFrequency = [verdict.LastCause + 1]verdict.Cause{
	verdict.CauseLimit, verdict.CauseBreakerOpen, verdict.CauseFailure, verdict.CauseTimeout, verdict.CauseOverload,
	verdict.CauseFeatureOff, verdict.CauseFeatureDegraded, verdict.CauseDenied, 0,
}

func canBlock(cause verdict.Cause) bool { return cause != 0 && cause != verdict.CauseFailure }

func canDegrade(step verdict.Step, cause verdict.Cause) bool {
	if step == 0 || step == verdict.StepTier || cause == 0 || cause == verdict.CauseDenied {
		return false
	}
	return cause != verdict.CauseFeatureOff || step == verdict.StepDefault
}

func collectCalls(c *collection) {
	for outcome := verdict.Success; outcome <= verdict.Neutral; outcome++ {
		c.addPerPolicy(true, func(p *PolicyCounters) *atomic.Uint64 { return &p.traffic.Calls[outcome] },
			outcomeKey.String(outcome.String()))
	}
}

func collectBlocks(c *collection) {
	for _, cause := range causesByFrequency {
		c.addPerPolicy(canBlock(cause), func(p *PolicyCounters) *atomic.Uint64 { return &p.traffic.Blocks[cause] },
			causeKey.String(cause.String()))
	}
}

func collectDegrades(c *collection) {
	if c.observer.noPolicy.traffic.Degrades[verdict.StepTier][verdict.CauseFailure].Load() == 0 { // tiers have no policy
		c.add(0, stepKey.String(verdict.StepTier.String()), causeKey.String(verdict.CauseFailure.String()))
	}
	for step := range verdict.LastStep + 1 {
		for _, cause := range causesByFrequency {
			c.addPerPolicy(canDegrade(step, cause), func(p *PolicyCounters) *atomic.Uint64 { return &p.traffic.Degrades[step][cause] },
				stepKey.String(step.String()), causeKey.String(cause.String()))
		}
	}
}

func collectDryRuns(c *collection) {
	for kind := Block; kind <= lastTracedKind; kind++ {
		for _, cause := range causesByFrequency {
			c.addPerPolicy(kind == Block && canBlock(cause), func(p *PolicyCounters) *atomic.Uint64 { return &p.dryRuns[kind][cause] },
				eventKey.String(kind.String()), causeKey.String(cause.String()))
		}
	}
}

// collectBreakers aggregates by policy, because routes and hosts have unbounded cardinality.
func collectBreakers(c *collection) {
	for _, state := range [...]string{"open", "half-open", "closed"} {
		for _, policy := range c.Policies {
			count := 0
			for _, breaker := range policy.Breakers {
				if breaker.State == state {
					count++
				}
			}
			c.add(count, policyKey.String(policy.Name), stateKey.String(state))
		}
	}
}

func collectPermits(getValue func(*Slots) int) func(*collection) {
	return func(c *collection) {
		for _, policy := range c.Policies {
			if policy.Slots != nil {
				c.add(getValue(policy.Slots), policyKey.String(policy.Name))
			}
		}
	}
}

func collectLatency(fraction float64) func(*collection) {
	return func(c *collection) {
		for _, p := range c.counters {
			c.add(p.traffic.Latency.Quantile(fraction).Seconds(), policyKey.String(p.policy))
		}
	}
}

// maxSeries is the SDK's default cardinality limit for one metric, without its
// overflow series, into which it merges all further ones.
const maxSeries = 1999

// collection holds the inputs of one metric collection, and the data points of the
// metric that is being collected.
//
// Zeros are reported because a counter that first appears at 1 shows no increase.
// They use only the part of maxSeries that nonzero points leave, in the order added.
type collection struct {
	Snapshot
	observer                  *Observer
	counters                  []*PolicyCounters
	nonzeroPoints, zeroPoints []dataPoint
}

type dataPoint struct {
	value float64
	attrs [3]attribute.KeyValue // those with an empty value are omitted
}

func (c *collection) add[N int | int64 | uint64 | float64](value N, attrs ...attribute.KeyValue) {
	point := dataPoint{value: float64(value)}
	copy(point.attrs[:], attrs)
	if value != 0 {
		c.nonzeroPoints = append(c.nonzeroPoints, point)
	} else if len(c.zeroPoints) < maxSeries {
		c.zeroPoints = append(c.zeroPoints, point)
	}
}

func (c *collection) addBool(value bool) {
	if value {
		c.add(1)
	} else {
		c.add(0)
	}
}

// addPerPolicy adds one counter of every policy. It omits zeros unless includeZeros is set.
func (c *collection) addPerPolicy(includeZeros bool, getCounter func(*PolicyCounters) *atomic.Uint64, attrs ...attribute.KeyValue) {
	if count := getCounter(&c.observer.noPolicy).Load(); count > 0 {
		c.add(count, attrs...)
	}
	attrs = append(attrs, attribute.KeyValue{})
	for _, p := range c.counters {
		if count := getCounter(p).Load(); count > 0 || includeZeros {
			attrs[len(attrs)-1] = policyKey.String(p.policy)
			c.add(count, attrs...)
		}
	}
}

// flushPoints reports the data points as values of instrument, and clears them. A
// metric without any gets one zero with no attributes, so that an absent metric always
// means that telemetry is not arriving.
func (c *collection) flushPoints(observer metric.Observer, instrument metric.Observable) {
	if len(c.nonzeroPoints)+len(c.zeroPoints) == 0 {
		c.add(0)
	}
	zeroCount := min(max(maxSeries-len(c.nonzeroPoints), 0), len(c.zeroPoints))
	for _, point := range append(c.nonzeroPoints, c.zeroPoints[:zeroCount]...) {
		attrs, _ := attribute.NewSetWithFiltered(point.attrs[:], func(attr attribute.KeyValue) bool { return attr.Value.AsString() != "" })
		switch instrument := instrument.(type) {
		case metric.Int64Observable:
			observer.ObserveInt64(instrument, int64(point.value), metric.WithAttributeSet(attrs))
		case metric.Float64Observable:
			observer.ObserveFloat64(instrument, point.value, metric.WithAttributeSet(attrs))
		}
	}
	c.nonzeroPoints, c.zeroPoints = c.nonzeroPoints[:0], c.zeroPoints[:0]
}

// registerMetrics creates every instrument that meter accepts, and one callback for all of them.
func (o *Observer) registerMetrics(meter metric.Meter, getSnapshot func() Snapshot) (unregister func()) {
	var instruments []metric.Observable
	var collectors []func(*collection) // by the index of instruments
	addInstrument := func(d metricDefinition, instrument metric.Observable, err error) {
		if o.checkMeterError(err) {
			instruments, collectors = append(instruments, instrument), append(collectors, d.collect)
		}
	}
	for _, d := range counterDefinitions {
		instrument, err := meter.Int64ObservableCounter(namePrefix+d.name, metric.WithUnit(d.unit), metric.WithDescription(d.description))
		addInstrument(d, instrument, err)
	}
	for _, d := range gaugeDefinitions {
		instrument, err := meter.Int64ObservableGauge(namePrefix+d.name, metric.WithUnit(d.unit), metric.WithDescription(d.description))
		addInstrument(d, instrument, err)
	}
	for _, d := range latencyDefinitions {
		instrument, err := meter.Float64ObservableGauge(namePrefix+d.name, metric.WithUnit(d.unit), metric.WithDescription(d.description))
		addInstrument(d, instrument, err)
	}

	registration, err := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		c := &collection{observer: o, counters: o.listPolicies()}
		if getSnapshot != nil {
			c.Snapshot = getSnapshot()
		}
		for i, collect := range collectors {
			collect(c)
			c.flushPoints(observer, instruments[i])
		}
		return nil
	}, instruments...)
	o.checkMeterError(err)
	return func() {
		if registration != nil {
			o.checkMeterError(registration.Unregister())
		}
	}
}

// checkMeterError logs err and reports whether it is nil. An error of the meter
// provider must not prevent a Guard from starting.
func (o *Observer) checkMeterError(err error) (ok bool) {
	if err != nil {
		o.log.logOnce(slog.LevelWarn, "metrics", "seawall: the meter provider returned an error", slog.Any("error", err))
	}
	return err == nil
}
