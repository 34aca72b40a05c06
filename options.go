package seawall

import (
	"log/slog"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/internal/policy"
)

// Option configures a [Guard].
type Option func(*policy.Options)

// WithTracerProvider sends spans to tp. The default is the global provider.
func WithTracerProvider(tp trace.TracerProvider) Option {
	return func(o *policy.Options) { o.Observe.TracerProvider = tp }
}

// WithMeterProvider sends metrics to mp. The default is the global provider.
func WithMeterProvider(mp metric.MeterProvider) Option {
	return func(o *policy.Options) { o.Observe.MeterProvider = mp }
}

// WithLogger logs state changes to logger. The default is slog.Default.
func WithLogger(logger *slog.Logger) Option {
	return func(o *policy.Options) { o.Observe.Logger = logger }
}

// WithFleet shares limits, cache entries and overrides with other replicas, through a
// store from redisstore.New.
func WithFleet(store fleet.Store) Option {
	return func(o *policy.Options) { o.Store = store }
}

// WithFallback makes fn the third step of a policy's fallback chain. The rules must define that policy.
func WithFallback(policyName string, fn fallback.Func) Option {
	return func(o *policy.Options) { o.FallbackFuncs[policyName] = fn }
}

// WithChaos enables the chaos sections of the rules. Without it they do nothing, so
// a change of rules alone cannot inject faults.
func WithChaos() Option {
	return func(o *policy.Options) { o.AllowChaos = true }
}
