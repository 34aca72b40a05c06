package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

// step is one change of conditions. After apply, traffic runs until the guard reports
// expectedEvent, if it is set.
type step struct {
	name          string
	apply         func() error
	expectedEvent observe.Kind
}

func (s *service) round(ctx context.Context, t *traffic, n int) error {
	set := func(f fault) func() error {
		return func() error { s.backend.fault.Store(int32(f)); return nil }
	}
	for _, st := range []step{
		{"failures", set(failing), observe.Trip},
		{"hangs", set(hanging), 0},
		{"recovery", set(none), observe.Recover},
		{"killing Redis", func() error { s.redis.Stop(); return nil }, observe.FleetLost},
		{"overrides", func() error { return s.override(n) }, observe.Override},
		{"restarting Redis", func() error { return s.redis.Restart(ctx) }, observe.FleetBack},
		{"invalid rules", func() error { return s.writeRules(fmt.Sprint("unknown: ", n)) }, observe.Reject},
		{"new rules", func() error { return s.writeRules(buildRules(n)) }, observe.Reload},
		{"steady state", set(none), 0},
	} {
		if err := s.runStep(ctx, t, st); err != nil {
			return fmt.Errorf("round %d, %s: %w", n, st.name, err)
		}
	}
	return nil
}

func (s *service) runStep(ctx context.Context, t *traffic, st step) error {
	seen := s.events[st.expectedEvent].Load()
	if err := st.apply(); err != nil {
		return err
	}
	return waitUntil(ctx, func() bool {
		t.sendBurst(ctx)
		if st.expectedEvent == observe.FleetLost { // a busy machine may have reported that already
			return !s.guard.Snapshot().Fleet.Up
		}
		return st.expectedEvent == 0 || s.events[st.expectedEvent].Load() > seen
	})
}

// override applies one override of each kind that the rules allow. Each expires after 200ms.
func (s *service) override(round int) error {
	var errs []error
	for _, o := range []rules.Override{
		{Kind: rules.OverrideFeature, Name: "extras", Value: "degraded"},
		{Kind: rules.OverrideBreaker, Name: "catalog", Value: "open"},
		{Kind: rules.OverrideLimit, Name: "products", Limit: "shared", Value: "10/s"},
		{Kind: rules.OverrideCopies, Name: "prices", Value: "purge"},
	} {
		o.By, o.Until = fmt.Sprint("round ", round), time.Now().Add(200*time.Millisecond)
		errs = append(errs, s.guard.Override(o))
	}
	return errors.Join(errs...)
}

func (s *service) writeRules(text string) error {
	next := s.rulesFile + ".next"
	if err := os.WriteFile(next, []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(next, s.rulesFile)
}

const callTimeout = 50 * time.Millisecond

// buildRules returns rules in which one quota and one policy name depend on round. The stores are
// small enough to fill in the first round, and the periods expire within a round.
func buildRules(round int) string {
	return fmt.Sprintf(`
x-guarded: &guarded
  timeout: %[1]s
  breaker: {open_for: 20ms}
  last_good: {shared: true}
store: {max_bytes: 256KiB, max_keys: 500}
features:
  extras: {off_when: [{breaker_open: prices}]}
edge:
  limits: [{quota: %[2]d/m, by: "header:Client"}]
  concurrency: {adaptive: true}
policies:
  products:
    <<: *guarded
    inbound: ["/products/{id}"]
    limits: [{name: shared, rate: 200/s, by: "path:id", fleet: true}]
  extras:
    inbound: ["/extras/"]
    feature: extras
    default: {body: none}
  round-%[3]d:
    <<: *guarded
    inbound: ["/passing/"]
    limits: [{quota: 200/s, sliding: true, fleet: true}]
  backend:
    <<: *guarded
    outbound: ["/backend/"]
    retry: {backoff: 1ms}
    concurrency: {max: 8, wait: 10ms}
  server:
    <<: *guarded
    inbound: ["/seawall.test.Catalog/"]
    limits: [{quota: 200/s, by: "field:sku", fleet: true}]
    concurrency: {max: 8, wait: 10ms}
  catalog:
    <<: *guarded
    outbound: ["/seawall.test.Catalog/"]
    retry: {backoff: 1ms}
  prices:
    <<: *guarded
    read_only: true
    limits: [{rate: 500/s, burst: 5, wait: 10ms, by: key}]
    retry: {backoff: 1ms}
`, callTimeout, 1000+round, round)
}
