package breaker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	// defaultProbeTimeout applies under a policy that has no timeout.
	defaultProbeTimeout = 10 * time.Second
	// maxProbeRetryAfter caps retryAfter while probes are in flight, since they
	// may close the breaker long before probeTimeout.
	maxProbeRetryAfter = time.Second
)

// openState describes one open period and the half-open state that follows it.
type openState struct {
	period time.Duration // before jitter
	until  clock.Time

	probes      []probe // in flight, oldest first
	lastProbeID uint32

	// trippingClient is the inbound client whose call opened the breaker. While
	// another client is healthy, it gets no probe before blockedUntil.
	trippingClient uint64
	blockedUntil   clock.Time
}

// probe is a call that holds one of gobreaker's half-open permits.
type probe struct {
	permit Permit
	start  clock.Time
	done   func(error)
}

func (o *openState) removeProbe(index int) probe {
	p := o.probes[index]
	o.probes = slices.Delete(o.probes, index, index+1)
	return p
}

// allowProbe implements Allow for a breaker that was not closed when Allow checked.
func (b *Breaker) allowProbe(ctx context.Context, client uint64, now clock.Time) (Permit, time.Duration, bool) {
	b.lock(now)
	defer b.unlock()
	b.checkHalfOpenLocked(ctx)
	permit := Permit{client: client, generation: b.generation}
	if b.state == Closed {
		return permit, 0, true
	}
	if client != 0 {
		b.clientsLocked().markHealthy(client, b.now)
	}
	if b.state == Open {
		return Permit{}, max(b.open.until.Sub(b.now), 1), false
	}
	b.expireProbesLocked()
	if delay := b.clientProbeDelayLocked(client); delay > 0 {
		return Permit{}, delay, false
	}
	done, err := b.circuit.Allow()
	if err != nil {
		return Permit{}, b.probeRetryAfterLocked(), false
	}
	b.open.lastProbeID++
	permit.probeID = b.open.lastProbeID
	b.open.probes = append(b.open.probes, probe{permit, b.now, done})
	return permit, 0, true
}

// probeRetryAfterLocked returns retryAfter for a call rejected while a probe is in flight.
func (b *Breaker) probeRetryAfterLocked() time.Duration {
	return min(b.probeTimeout-b.now.Sub(b.open.probes[0].start), maxProbeRetryAfter)
}

// expireProbesLocked releases probes older than probeTimeout. gobreaker would wait for them forever.
func (b *Breaker) expireProbesLocked() {
	o := &b.open
	for len(o.probes) > 0 && b.now.Sub(o.probes[0].start) >= b.probeTimeout {
		p := o.removeProbe(0)
		p.done(errNeutral)
		if b.isTrippingClientLocked(p.permit.client) {
			o.blockedUntil = p.start.Add(b.probeTimeout).Add(max(o.period, b.probeTimeout))
		}
	}
}

// reportProbeLocked passes the result of a probe of the current generation to gobreaker.
func (b *Breaker) reportProbeLocked(ctx context.Context, permit Permit, call counters) {
	o := &b.open
	index := slices.IndexFunc(o.probes, func(p probe) bool { return p.permit == permit })
	var result error
	switch {
	case call.calls > 0 && !call.isBad():
	case b.isTrippingClientLocked(permit.client):
		// The failure may be specific to this client, so other clients probe next.
		result = errNeutral
		if index >= 0 {
			o.blockedUntil = b.now.Add(max(o.period, b.now.Sub(o.probes[index].start)))
		}
	case call.isBad():
		result = errFailed
	default:
		result = errNeutral
	}
	if index >= 0 {
		o.removeProbe(index).done(result)
	} else if !errors.Is(result, errNeutral) {
		b.reportExpiredProbeLocked(result)
	}
	switch b.state {
	case Open:
		b.handleOpenedLocked(ctx, HalfOpen, "probe", permit.client)
	case Closed:
		b.handleClosedLocked(ctx, HalfOpen, "probes")
	}
}

// reportExpiredProbeLocked reports result with a free half-open permit, or else with
// the oldest probe's. Otherwise successes slower than probeTimeout could never
// close the breaker.
func (b *Breaker) reportExpiredProbeLocked(result error) {
	done, err := b.circuit.Allow()
	if err != nil {
		done = b.open.removeProbe(0).done
	}
	done(result)
}

// isTrippingClientLocked reports whether client opened the breaker and another client is healthy.
func (b *Breaker) isTrippingClientLocked(client uint64) bool {
	return client != 0 && client == b.open.trippingClient && b.now < b.clientsLocked().othersHealthyUntil(client)
}

// clientProbeDelayLocked returns how long client must leave the probes to others.
// The tripping client gets one probe at a time, and none before blockedUntil.
func (b *Breaker) clientProbeDelayLocked(client uint64) time.Duration {
	switch {
	case !b.isTrippingClientLocked(client):
		return 0
	case b.now < b.open.blockedUntil:
		return b.open.blockedUntil.Sub(b.now)
	case slices.ContainsFunc(b.open.probes, func(p probe) bool { return p.permit.client == client }):
		return b.probeRetryAfterLocked()
	}
	return 0
}
