package golden_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/admin"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/grpcmw"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/internal/testservice"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// This file stops compiling if an exported name is removed or changes its type.
// It omits the API for adapter writers, which carries no compatibility promise.

// Package seawall.
var (
	_ func(func(err error) verdict.Outcome) seawall.DoOption                                                                              = seawall.Classify
	_ func(context.Context, *seawall.Guard, string, string, func(context.Context) (product, error), ...seawall.DoOption) (product, error) = seawall.Do[product]
	_ seawall.DoOption                                                                                                                    = nil
	_ *error                                                                                                                              = &seawall.ErrChaos
	_ *error                                                                                                                              = &seawall.ErrDegraded
	_ *error                                                                                                                              = &seawall.ErrDenied
	_ *error                                                                                                                              = &seawall.ErrLimited
	_ *error                                                                                                                              = &seawall.ErrOff
	_ *error                                                                                                                              = &seawall.ErrOpen
	_ *error                                                                                                                              = &seawall.ErrOverloaded
	_ *error                                                                                                                              = &seawall.ErrTimeout
	_ func(func(ctx context.Context, cause verdict.Cause) (product, error)) seawall.DoOption                                              = seawall.Fallback[product]
	_ func(*seawall.Guard, rules.Set) error                                                                                               = (*seawall.Guard).Apply
	_ func(*seawall.Guard) rules.Set                                                                                                      = (*seawall.Guard).Rules
	_ func(*seawall.Guard, context.Context, string) fallback.State                                                                        = (*seawall.Guard).Feature
	_ func(*seawall.Guard) error                                                                                                          = (*seawall.Guard).Close
	_ func(*seawall.Guard, func(observe.Event)) func()                                                                                    = (*seawall.Guard).Subscribe
	_ func(*seawall.Guard, rules.Override) error                                                                                          = (*seawall.Guard).Override
	_ func(*seawall.Guard) observe.Snapshot                                                                                               = (*seawall.Guard).Snapshot
	_ func(*seawall.Guard, string, map[string]fallback.Answer) error                                                                      = (*seawall.Guard).SetPresets
	_ func() seawall.DoOption                                                                                                             = seawall.Idempotent
	_ *verdict.Mark                                                                                                                       = &new(seawall.Info).Mark
	_ *time.Duration                                                                                                                      = &new(seawall.Info).Age
	_ *int                                                                                                                                = &new(seawall.Info).Attempts
	_ *verdict.Step                                                                                                                       = &new(seawall.Info).Step
	_ func(string, string) seawall.DoOption                                                                                               = seawall.Key
	_ func(string, ...seawall.Option) (*seawall.Guard, error)                                                                             = seawall.Load
	_ func(rules.Set, ...seawall.Option) (*seawall.Guard, error)                                                                          = seawall.New
	_ func(*seawall.Guard, string, ...fallback.Level[product]) (*seawall.Tiers[product], error)                                           = seawall.NewTiers[product]
	_ seawall.Option                                                                                                                      = nil
	_ func(seawall.Remote, ...seawall.Option) (*seawall.Guard, error)                                                                     = seawall.Poll
	_ *string                                                                                                                             = &new(seawall.Refusal).Policy
	_ *verdict.Cause                                                                                                                      = &new(seawall.Refusal).Cause
	_ *time.Duration                                                                                                                      = &new(seawall.Refusal).RetryAfter
	_ *string                                                                                                                             = &new(seawall.Refusal).Message
	_ func(*seawall.Refusal) string                                                                                                       = (*seawall.Refusal).Error
	_ func(*seawall.Refusal, error) bool                                                                                                  = (*seawall.Refusal).Is
	_ func(*seawall.Refusal) error                                                                                                        = (*seawall.Refusal).Unwrap
	_ func(*seawall.Refusal) bool                                                                                                         = (*seawall.Refusal).Timeout
	_ *string                                                                                                                             = &new(seawall.Remote).URL
	_ *time.Duration                                                                                                                      = &new(seawall.Remote).Every
	_ **http.Client                                                                                                                       = &new(seawall.Remote).Client
	_ func(*seawall.Info) seawall.DoOption                                                                                                = seawall.Report
	_ func(*seawall.Tiers[product]) string                                                                                                = (*seawall.Tiers[product]).Level
	_ func(*seawall.Tiers[product], context.Context, string) (product, error)                                                             = (*seawall.Tiers[product]).Load
	_ func() seawall.Option                                                                                                               = seawall.WithChaos
	_ func(string, fallback.Func) seawall.Option                                                                                          = seawall.WithFallback
	_                                                                                                                                     = func(store *redisstore.Store) seawall.Option { return seawall.WithFleet(store) }
	_ func(*slog.Logger) seawall.Option                                                                                                   = seawall.WithLogger
	_ func(metric.MeterProvider) seawall.Option                                                                                           = seawall.WithMeterProvider
	_ func(trace.TracerProvider) seawall.Option                                                                                           = seawall.WithTracerProvider
)

// Package admin.
var (
	_ func(func(r *http.Request) (name string, ok bool)) admin.Option = admin.Authorize
	_ func(*seawall.Guard, ...admin.Option) http.Handler              = admin.Handler
	_ admin.Option                                                    = nil
	_ func(string) admin.Option                                       = admin.Token
)

// Package fallback.
var (
	_ *int                                            = &new(fallback.Answer).Status
	_ *string                                         = &new(fallback.Answer).ContentType
	_ *fallback.Fields                                = &new(fallback.Answer).Header
	_ *fallback.Fields                                = &new(fallback.Answer).Trailer
	_ *[]byte                                         = &new(fallback.Answer).Body
	_ fallback.State                                  = fallback.Degraded
	_ *string                                         = &new(fallback.Field).Name
	_ *string                                         = &new(fallback.Field).Value
	_ fallback.Fields                                 = []fallback.Field(nil)
	_ func(fallback.Fields, string) string            = fallback.Fields.Get
	_ fallback.Func                                   = (func(context.Context, fallback.Request) (fallback.Answer, error))(nil)
	_ *string                                         = &new(fallback.Level[product]).Name
	_ *func(context.Context) error                    = &new(fallback.Level[product]).Ready
	_ *func(context.Context, string) (product, error) = &new(fallback.Level[product]).Load
	_ fallback.State                                  = fallback.Off
	_ fallback.State                                  = fallback.On
	_ *string                                         = &new(fallback.Request).Policy
	_ *verdict.Cause                                  = &new(fallback.Request).Cause
	_ *string                                         = &new(fallback.Request).Method
	_ *string                                         = &new(fallback.Request).Host
	_ *string                                         = &new(fallback.Request).Path
	_ *string                                         = &new(fallback.Request).Query
	_ *map[string]string                              = &new(fallback.Request).PathValues
	_ *fallback.Fields                                = &new(fallback.Request).Header
	_ *[]byte                                         = &new(fallback.Request).Body
	_ func(fallback.State) string                     = fallback.State.String
	_ func(fallback.State) ([]byte, error)            = fallback.State.MarshalText
	_ func(*fallback.State, []byte) error             = (*fallback.State).UnmarshalText
)

// Package grpcmw.
var (
	_ func(func(ctx context.Context) string) grpcmw.Option                                                                  = grpcmw.Caller
	_ func(rules.Set) error                                                                                                 = grpcmw.Check
	_ func(func(ctx context.Context, method string, err error) verdict.Outcome) grpcmw.Option                               = grpcmw.Classify
	_ func(metadata.MD) (verdict.Mark, time.Duration)                                                                       = grpcmw.Degraded
	_ func(*seawall.Guard, ...grpcmw.Option) []grpc.DialOption                                                              = grpcmw.DialOptions
	_ func(func(ctx context.Context, req *testservice.Query, cause verdict.Cause) (*testservice.Item, error)) fallback.Func = grpcmw.Fallback[*testservice.Query, *testservice.Item]
	_ func(string, func(ctx context.Context, method string, req any) string) grpcmw.Option                                  = grpcmw.Key
	_ func(string) grpcmw.Option                                                                                            = grpcmw.Only
	_ grpcmw.Option                                                                                                         = nil
	_ func(error) verdict.Outcome                                                                                           = grpcmw.Outcome
	_ func(*seawall.Guard, ...grpcmw.Option) []grpc.ServerOption                                                            = grpcmw.ServerOptions
	_ func(*seawall.Guard, ...grpcmw.Option) grpc.StreamClientInterceptor                                                   = grpcmw.StreamClientInterceptor
	_ func(*seawall.Guard, ...grpcmw.Option) grpc.StreamServerInterceptor                                                   = grpcmw.StreamServerInterceptor
	_ func(*seawall.Guard, ...grpcmw.Option) grpc.UnaryClientInterceptor                                                    = grpcmw.UnaryClientInterceptor
	_ func(*seawall.Guard, ...grpcmw.Option) grpc.UnaryServerInterceptor                                                    = grpcmw.UnaryServerInterceptor
)

// Package httpmw.
var (
	_ func(func(*http.Request) string) httpmw.Option                                   = httpmw.Caller
	_ func(func(r *http.Request, status int, err error) verdict.Outcome) httpmw.Option = httpmw.Classify
	_ func(string, func(*http.Request) string) httpmw.Option                           = httpmw.Key
	_ func(*seawall.Guard, ...httpmw.Option) func(http.Handler) http.Handler           = httpmw.Middleware
	_ func(string) httpmw.Option                                                       = httpmw.Only
	_ httpmw.Option                                                                    = nil
	_ func(int, error) verdict.Outcome                                                 = httpmw.Outcome
	_ func(*seawall.Guard, http.RoundTripper, ...httpmw.Option) http.RoundTripper      = httpmw.Transport
)

// Package observe.
var (
	_ observe.Kind                        = observe.Block
	_ *string                             = &new(observe.Breaker).Route
	_ *string                             = &new(observe.Breaker).Host
	_ *string                             = &new(observe.Breaker).State
	_ *bool                               = &new(observe.Breaker).Forced
	_ *int                                = &new(observe.Breaker).Calls
	_ *int                                = &new(observe.Breaker).Failures
	_ *int                                = &new(observe.Breaker).Slow
	_ *int                                = &new(observe.Breaker).Consecutive
	_ *time.Duration                      = &new(observe.Breaker).NextProbe
	_ observe.Kind                        = observe.Degrade
	_ *observe.Kind                       = &new(observe.Event).Kind
	_ *time.Time                          = &new(observe.Event).Time
	_ *string                             = &new(observe.Event).Policy
	_ *verdict.Cause                      = &new(observe.Event).Cause
	_ *verdict.Step                       = &new(observe.Event).Step
	_ *bool                               = &new(observe.Event).DryRun
	_ *string                             = &new(observe.Event).Subject
	_ *string                             = &new(observe.Event).Detail
	_ *time.Duration                      = &new(observe.Event).Delay
	_ *time.Duration                      = &new(observe.Event).Age
	_ *int                                = &new(observe.Event).Attempt
	_ *error                              = &new(observe.Event).Err
	_ func(observe.Event) string          = observe.Event.String
	_ func(observe.Event) ([]byte, error) = observe.Event.MarshalJSON
	_ func(*observe.Event, []byte) error  = (*observe.Event).UnmarshalJSON
	_ func(observe.Event) []slog.Attr     = observe.Event.Attrs
	_ *string                             = &new(observe.Feature).Name
	_ *string                             = &new(observe.Feature).Owner
	_ *string                             = &new(observe.Feature).Impact
	_ *fallback.State                     = &new(observe.Feature).State
	_ *string                             = &new(observe.Feature).Why
	_ *bool                               = &new(observe.Feature).Forced
	_ *bool                               = &new(observe.Feature).Latched
	_ *bool                               = &new(observe.Fleet).Configured
	_ *bool                               = &new(observe.Fleet).Up
	_ *string                             = &new(observe.Fleet).Error
	_ observe.Kind                        = observe.FleetBack
	_ observe.Kind                        = observe.FleetLost
	_ func(observe.Kind) string           = observe.Kind.String
	_ func(observe.Kind) ([]byte, error)  = observe.Kind.MarshalText
	_ func(*observe.Kind, []byte) error   = (*observe.Kind).UnmarshalText
	_ *string                             = &new(observe.Limit).Name
	_ *string                             = &new(observe.Limit).Algorithm
	_ *string                             = &new(observe.Limit).Rate
	_ *[]rules.Key                        = &new(observe.Limit).By
	_ *bool                               = &new(observe.Limit).Fleet
	_ *bool                               = &new(observe.Limit).Overridden
	_ observe.Kind                        = observe.Override
	_ *string                             = &new(observe.Policy).Name
	_ *[]string                           = &new(observe.Policy).Inbound
	_ *[]string                           = &new(observe.Policy).Outbound
	_ *float64                            = &new(observe.Policy).Enforce
	_ *observe.Traffic                    = &new(observe.Policy).Traffic
	_ *[]observe.Limit                    = &new(observe.Policy).Limits
	_ **observe.Slots                     = &new(observe.Policy).Slots
	_ *[]observe.Breaker                  = &new(observe.Policy).Breakers
	_ observe.Kind                        = observe.Recover
	_ observe.Kind                        = observe.Reject
	_ observe.Kind                        = observe.Reload
	_ observe.Kind                        = observe.Retry
	_ *string                             = &new(observe.Rules).Digest
	_ *time.Time                          = &new(observe.Rules).Applied
	_ *string                             = &new(observe.Rules).Error
	_ *uint32                             = &new(observe.Sample).Passed
	_ *uint32                             = &new(observe.Sample).Blocked
	_ *uint32                             = &new(observe.Sample).Failed
	_ *uint32                             = &new(observe.Sample).Degraded
	_ *int                                = &new(observe.Slots).InUse
	_ *int                                = &new(observe.Slots).Queued
	_ *int                                = &new(observe.Slots).Limit
	_ *bool                               = &new(observe.Slots).Adaptive
	_ *time.Time                          = &new(observe.Snapshot).Time
	_ *observe.Rules                      = &new(observe.Snapshot).Rules
	_ *[]observe.Policy                   = &new(observe.Snapshot).Policies
	_ *observe.Store                      = &new(observe.Snapshot).Store
	_ *observe.Fleet                      = &new(observe.Snapshot).Fleet
	_ *[]observe.Feature                  = &new(observe.Snapshot).Features
	_ *[]observe.Tier                     = &new(observe.Snapshot).Tiers
	_ *[]rules.Override                   = &new(observe.Snapshot).Overrides
	_ *[]observe.Event                    = &new(observe.Snapshot).Events
	_ *int                                = &new(observe.Store).Copies
	_ *int64                              = &new(observe.Store).Bytes
	_ *int64                              = &new(observe.Store).MaxBytes
	_ *uint64                             = &new(observe.Store).Hits
	_ *uint64                             = &new(observe.Store).Misses
	_ *int                                = &new(observe.Store).Keys
	_ *int                                = &new(observe.Store).MaxKeys
	_ observe.Kind                        = observe.Switch
	_ *string                             = &new(observe.Tier).Name
	_ *int                                = &new(observe.Tier).Level
	_ *bool                               = &new(observe.Tier).Pinned
	_ *[]observe.TierLevel                = &new(observe.Tier).Levels
	_ *string                             = &new(observe.TierLevel).Name
	_ *bool                               = &new(observe.TierLevel).Ready
	_ *string                             = &new(observe.TierLevel).Error
	_ *uint64                             = &new(observe.Traffic).Passed
	_ *uint64                             = &new(observe.Traffic).Blocked
	_ *uint64                             = &new(observe.Traffic).Failed
	_ *uint64                             = &new(observe.Traffic).Degraded
	_ *time.Duration                      = &new(observe.Traffic).P50
	_ *time.Duration                      = &new(observe.Traffic).P90
	_ *time.Duration                      = &new(observe.Traffic).P99
	_ *[]observe.Sample                   = &new(observe.Traffic).History
	_ *time.Duration                      = &new(observe.Traffic).Interval
	_ observe.Kind                        = observe.Trip
)

// Package redisstore.
var (
	_ func(redis.UniversalClient, ...redisstore.Option) *redisstore.Store = redisstore.New
	_ redisstore.Option                                                   = nil
	_ func(string) redisstore.Option                                      = redisstore.Prefix
)

// Package rules.
var (
	_ *int                                    = &new(rules.Answer).Status
	_ *string                                 = &new(rules.Answer).ContentType
	_ *string                                 = &new(rules.Answer).Body
	_ rules.Level                             = rules.Auto
	_ *rules.Window                           = &new(rules.Breaker).Window
	_ *int                                    = &new(rules.Breaker).MinCalls
	_ *rules.Percent                          = &new(rules.Breaker).Errors
	_ *time.Duration                          = &new(rules.Breaker).SlowAfter
	_ *rules.Percent                          = &new(rules.Breaker).Slow
	_ *int                                    = &new(rules.Breaker).Consecutive
	_ *time.Duration                          = &new(rules.Breaker).Sustained
	_ *time.Duration                          = &new(rules.Breaker).OpenFor
	_ *time.Duration                          = &new(rules.Breaker).MaxOpenFor
	_ *int                                    = &new(rules.Breaker).Probes
	_ rules.KeyKind                           = rules.ByCookie
	_ rules.KeyKind                           = rules.ByField
	_ rules.KeyKind                           = rules.ByHeader
	_ rules.KeyKind                           = rules.ByHost
	_ rules.KeyKind                           = rules.ByIP
	_ rules.KeyKind                           = rules.ByKey
	_ rules.KeyKind                           = rules.ByPath
	_ rules.KeyKind                           = rules.ByQuery
	_ rules.KeyKind                           = rules.ByRoute
	_ func(rules.Bytes) string                = rules.Bytes.String
	_ *rules.Percent                          = &new(rules.Chaos).Errors
	_ *time.Duration                          = &new(rules.Chaos).Latency
	_ *rules.Percent                          = &new(rules.Chaos).Delayed
	_ *int                                    = &new(rules.Concurrency).Max
	_ *int                                    = &new(rules.Concurrency).Queue
	_ *time.Duration                          = &new(rules.Concurrency).Wait
	_ *bool                                   = &new(rules.Concurrency).Adaptive
	_ *rules.Percent                          = &new(rules.Condition).CPU
	_ *string                                 = &new(rules.Condition).BreakerOpen
	_ *time.Duration                          = &new(rules.Condition).For
	_ rules.Priority                          = rules.Critical
	_ rules.Degrade                           = rules.DegradeAuto
	_ rules.Degrade                           = rules.DegradeNever
	_ *[]netip.Prefix                         = &new(rules.Edge).TrustedProxies
	_ *string                                 = &new(rules.Edge).ClientIPHeader
	_ *[]netip.Prefix                         = &new(rules.Edge).Deny
	_ *[]netip.Prefix                         = &new(rules.Edge).Allow
	_ *int                                    = &new(rules.Edge).IPv6Prefix
	_ *[]string                               = &new(rules.Edge).Exempt
	_ *[]rules.Limit                          = &new(rules.Edge).Limits
	_ **rules.Concurrency                     = &new(rules.Edge).Concurrency
	_ *[]rules.Problem                        = &new(rules.Error).Problems
	_ *int                                    = &new(rules.Error).Omitted
	_ func(*rules.Error) string               = (*rules.Error).Error
	_ **bool                                  = &new(rules.Feature).Enabled
	_ *bool                                   = &new(rules.Feature).Degraded
	_ *string                                 = &new(rules.Feature).Owner
	_ *string                                 = &new(rules.Feature).Impact
	_ *[]rules.Condition                      = &new(rules.Feature).OffWhen
	_ *[]rules.Condition                      = &new(rules.Feature).DegradedWhen
	_ *rules.Recover                          = &new(rules.Feature).Recover
	_ *int                                    = &new(rules.Fleet).Replicas
	_ *time.Duration                          = &new(rules.Fleet).Timeout
	_ *rules.OnError                          = &new(rules.Fleet).OnError
	_ rules.Bytes                             = rules.GiB
	_ func(rules.Key) (rules.KeyKind, string) = rules.Key.Split
	_ rules.Bytes                             = rules.KiB
	_ *time.Duration                          = &new(rules.LastGood).MaxAge
	_ *bool                                   = &new(rules.LastGood).Shared
	_ *string                                 = &new(rules.Limit).Name
	_ *rules.Rate                             = &new(rules.Limit).Quota
	_ *bool                                   = &new(rules.Limit).Sliding
	_ *rules.Rate                             = &new(rules.Limit).Rate
	_ *int64                                  = &new(rules.Limit).Burst
	_ *time.Duration                          = &new(rules.Limit).Wait
	_ *time.Duration                          = &new(rules.Limit).Warmup
	_ *[]rules.Key                            = &new(rules.Limit).By
	_ *map[string]rules.Rate                  = &new(rules.Limit).Except
	_ **rules.Percent                         = &new(rules.Limit).Enforce
	_ *bool                                   = &new(rules.Limit).Fleet
	_ rules.Priority                          = rules.Low
	_ rules.Bytes                             = rules.MiB
	_ rules.Priority                          = rules.Normal
	_ rules.OnError                           = rules.OnErrorAllow
	_ rules.OnError                           = rules.OnErrorLocal
	_ rules.OnError                           = rules.OnErrorRefuse
	_ *rules.OverrideKind                     = &new(rules.Override).Kind
	_ *string                                 = &new(rules.Override).Name
	_ *string                                 = &new(rules.Override).Limit
	_ *string                                 = &new(rules.Override).Value
	_ *time.Time                              = &new(rules.Override).Until
	_ *string                                 = &new(rules.Override).By
	_ rules.OverrideKind                      = rules.OverrideBreaker
	_ rules.OverrideKind                      = rules.OverrideCopies
	_ rules.OverrideKind                      = rules.OverrideFeature
	_ rules.OverrideKind                      = rules.OverrideLimit
	_ rules.OverrideKind                      = rules.OverrideTier
	_ func([]byte) (rules.Set, error)         = rules.Parse
	_ func(string) (rules.Rate, error)        = rules.ParseRate
	_ func(int64) rules.Rate                  = rules.PerHour
	_ func(int64) rules.Rate                  = rules.PerMinute
	_ func(int64) rules.Rate                  = rules.PerSecond
	_ func(rules.Percent) string              = rules.Percent.String
	_ *[]string                               = &new(rules.Policy).Inbound
	_ *[]string                               = &new(rules.Policy).Outbound
	_ *rules.Priority                         = &new(rules.Policy).Priority
	_ **rules.Percent                         = &new(rules.Policy).Enforce
	_ *bool                                   = &new(rules.Policy).ReadOnly
	_ *[]rules.Limit                          = &new(rules.Policy).Limits
	_ *string                                 = &new(rules.Policy).Feature
	_ **rules.Concurrency                     = &new(rules.Policy).Concurrency
	_ **rules.Breaker                         = &new(rules.Policy).Breaker
	_ *time.Duration                          = &new(rules.Policy).Timeout
	_ **rules.Retry                           = &new(rules.Policy).Retry
	_ **rules.Chaos                           = &new(rules.Policy).Chaos
	_ *rules.Degrade                          = &new(rules.Policy).Degrade
	_ *bool                                   = &new(rules.Policy).DegradeOnLimit
	_ **rules.LastGood                        = &new(rules.Policy).LastGood
	_ *map[string]rules.Answer                = &new(rules.Policy).Presets
	_ *time.Duration                          = &new(rules.Policy).FallbackTimeout
	_ **rules.Answer                          = &new(rules.Policy).Default
	_ *string                                 = &new(rules.Policy).Message
	_ *int                                    = &new(rules.Problem).Line
	_ *string                                 = &new(rules.Problem).Path
	_ *string                                 = &new(rules.Problem).Message
	_ func(rules.Problem) string              = rules.Problem.String
	_ *int64                                  = &new(rules.Rate).Count
	_ *time.Duration                          = &new(rules.Rate).Per
	_ func(rules.Rate) string                 = rules.Rate.String
	_ rules.Recover                           = rules.RecoverAuto
	_ rules.Recover                           = rules.RecoverManual
	_ *int                                    = &new(rules.Retry).Attempts
	_ *time.Duration                          = &new(rules.Retry).Backoff
	_ *time.Duration                          = &new(rules.Retry).MaxBackoff
	_ *rules.Percent                          = &new(rules.Retry).Budget
	_ *rules.Edge                             = &new(rules.Set).Edge
	_ *rules.Fleet                            = &new(rules.Set).Fleet
	_ *map[string]rules.Policy                = &new(rules.Set).Policies
	_ *rules.Store                            = &new(rules.Set).Store
	_ *map[string]rules.Feature               = &new(rules.Set).Features
	_ *map[string]rules.Tier                  = &new(rules.Set).Tiers
	_ func(rules.Set) string                  = rules.Set.Digest
	_ func(rules.Set) []byte                  = rules.Set.YAML
	_ func(rules.Set) (rules.Set, error)      = rules.Set.Resolve
	_ *rules.Bytes                            = &new(rules.Store).MaxBytes
	_ *rules.Bytes                            = &new(rules.Store).MaxBody
	_ *int                                    = &new(rules.Store).MaxKeys
	_ *rules.Level                            = &new(rules.Tier).Level
	_ *time.Duration                          = &new(rules.Tier).CheckEvery
	_ *int                                    = &new(rules.Window).Calls
	_ *time.Duration                          = &new(rules.Window).Span
	_ func(rules.Window) string               = rules.Window.String
)

// Package verdict.
var (
	_ func(verdict.Cause) string          = verdict.Cause.String
	_ func(verdict.Cause) ([]byte, error) = verdict.Cause.MarshalText
	_ func(*verdict.Cause, []byte) error  = (*verdict.Cause).UnmarshalText
	_ verdict.Cause                       = verdict.CauseBreakerOpen
	_ verdict.Cause                       = verdict.CauseDenied
	_ verdict.Cause                       = verdict.CauseFailure
	_ verdict.Cause                       = verdict.CauseFeatureDegraded
	_ verdict.Cause                       = verdict.CauseFeatureOff
	_ verdict.Cause                       = verdict.CauseLimit
	_ verdict.Cause                       = verdict.CauseOverload
	_ verdict.Cause                       = verdict.CauseTimeout
	_ verdict.Outcome                     = verdict.Failure
	_ verdict.Cause                       = verdict.LastCause
	_ verdict.Step                        = verdict.LastStep
	_ *verdict.Step                       = &new(verdict.Mark).Step
	_ *verdict.Cause                      = &new(verdict.Mark).Cause
	_ func(verdict.Mark) bool             = verdict.Mark.Degraded
	_ func(verdict.Mark) string           = verdict.Mark.String
	_ verdict.Outcome                     = verdict.Neutral
	_ func(verdict.Outcome) string        = verdict.Outcome.String
	_ func(string) verdict.Mark           = verdict.ParseMark
	_ func(verdict.Step) string           = verdict.Step.String
	_ func(verdict.Step) ([]byte, error)  = verdict.Step.MarshalText
	_ func(*verdict.Step, []byte) error   = (*verdict.Step).UnmarshalText
	_ verdict.Step                        = verdict.StepDefault
	_ verdict.Step                        = verdict.StepFunc
	_ verdict.Step                        = verdict.StepLastGood
	_ verdict.Step                        = verdict.StepPreset
	_ verdict.Step                        = verdict.StepTier
	_ verdict.Outcome                     = verdict.Success
)

// constants holds the text of each constant, except those that name the last value of a list.
var constants = map[string]string{
	"fallback.Degraded":            fmt.Sprint(fallback.Degraded),
	"fallback.Off":                 fmt.Sprint(fallback.Off),
	"fallback.On":                  fmt.Sprint(fallback.On),
	"observe.Block":                fmt.Sprint(observe.Block),
	"observe.Degrade":              fmt.Sprint(observe.Degrade),
	"observe.FleetBack":            fmt.Sprint(observe.FleetBack),
	"observe.FleetLost":            fmt.Sprint(observe.FleetLost),
	"observe.Override":             fmt.Sprint(observe.Override),
	"observe.Recover":              fmt.Sprint(observe.Recover),
	"observe.Reject":               fmt.Sprint(observe.Reject),
	"observe.Reload":               fmt.Sprint(observe.Reload),
	"observe.Retry":                fmt.Sprint(observe.Retry),
	"observe.Switch":               fmt.Sprint(observe.Switch),
	"observe.Trip":                 fmt.Sprint(observe.Trip),
	"rules.Auto":                   fmt.Sprint(rules.Auto),
	"rules.ByCookie":               fmt.Sprint(rules.ByCookie),
	"rules.ByField":                fmt.Sprint(rules.ByField),
	"rules.ByHeader":               fmt.Sprint(rules.ByHeader),
	"rules.ByHost":                 fmt.Sprint(rules.ByHost),
	"rules.ByIP":                   fmt.Sprint(rules.ByIP),
	"rules.ByKey":                  fmt.Sprint(rules.ByKey),
	"rules.ByPath":                 fmt.Sprint(rules.ByPath),
	"rules.ByQuery":                fmt.Sprint(rules.ByQuery),
	"rules.ByRoute":                fmt.Sprint(rules.ByRoute),
	"rules.Critical":               fmt.Sprint(rules.Critical),
	"rules.DegradeAuto":            fmt.Sprint(rules.DegradeAuto),
	"rules.DegradeNever":           fmt.Sprint(rules.DegradeNever),
	"rules.EdgeName":               fmt.Sprint(rules.EdgeName),
	"rules.GiB":                    fmt.Sprint(rules.GiB),
	"rules.KiB":                    fmt.Sprint(rules.KiB),
	"rules.Low":                    fmt.Sprint(rules.Low),
	"rules.MaxFileSize":            fmt.Sprint(rules.MaxFileSize),
	"rules.MiB":                    fmt.Sprint(rules.MiB),
	"rules.Normal":                 fmt.Sprint(rules.Normal),
	"rules.OnErrorAllow":           fmt.Sprint(rules.OnErrorAllow),
	"rules.OnErrorLocal":           fmt.Sprint(rules.OnErrorLocal),
	"rules.OnErrorRefuse":          fmt.Sprint(rules.OnErrorRefuse),
	"rules.OverrideBreaker":        fmt.Sprint(rules.OverrideBreaker),
	"rules.OverrideCopies":         fmt.Sprint(rules.OverrideCopies),
	"rules.OverrideFeature":        fmt.Sprint(rules.OverrideFeature),
	"rules.OverrideLimit":          fmt.Sprint(rules.OverrideLimit),
	"rules.OverrideTier":           fmt.Sprint(rules.OverrideTier),
	"rules.RecoverAuto":            fmt.Sprint(rules.RecoverAuto),
	"rules.RecoverManual":          fmt.Sprint(rules.RecoverManual),
	"verdict.CauseBreakerOpen":     fmt.Sprint(verdict.CauseBreakerOpen),
	"verdict.CauseDenied":          fmt.Sprint(verdict.CauseDenied),
	"verdict.CauseFailure":         fmt.Sprint(verdict.CauseFailure),
	"verdict.CauseFeatureDegraded": fmt.Sprint(verdict.CauseFeatureDegraded),
	"verdict.CauseFeatureOff":      fmt.Sprint(verdict.CauseFeatureOff),
	"verdict.CauseLimit":           fmt.Sprint(verdict.CauseLimit),
	"verdict.CauseOverload":        fmt.Sprint(verdict.CauseOverload),
	"verdict.CauseTimeout":         fmt.Sprint(verdict.CauseTimeout),
	"verdict.Failure":              fmt.Sprint(verdict.Failure),
	"verdict.Header":               fmt.Sprint(verdict.Header),
	"verdict.Neutral":              fmt.Sprint(verdict.Neutral),
	"verdict.StepDefault":          fmt.Sprint(verdict.StepDefault),
	"verdict.StepFunc":             fmt.Sprint(verdict.StepFunc),
	"verdict.StepLastGood":         fmt.Sprint(verdict.StepLastGood),
	"verdict.StepPreset":           fmt.Sprint(verdict.StepPreset),
	"verdict.StepTier":             fmt.Sprint(verdict.StepTier),
	"verdict.Success":              fmt.Sprint(verdict.Success),
}

// basicTypes holds the types whose underlying type is a number or a string.
var basicTypes = map[string]reflect.Type{
	"fallback.State":     reflect.TypeFor[fallback.State](),
	"observe.Kind":       reflect.TypeFor[observe.Kind](),
	"rules.Bytes":        reflect.TypeFor[rules.Bytes](),
	"rules.Degrade":      reflect.TypeFor[rules.Degrade](),
	"rules.Key":          reflect.TypeFor[rules.Key](),
	"rules.KeyKind":      reflect.TypeFor[rules.KeyKind](),
	"rules.Level":        reflect.TypeFor[rules.Level](),
	"rules.OnError":      reflect.TypeFor[rules.OnError](),
	"rules.OverrideKind": reflect.TypeFor[rules.OverrideKind](),
	"rules.Percent":      reflect.TypeFor[rules.Percent](),
	"rules.Priority":     reflect.TypeFor[rules.Priority](),
	"rules.Recover":      reflect.TypeFor[rules.Recover](),
	"verdict.Cause":      reflect.TypeFor[verdict.Cause](),
	"verdict.Outcome":    reflect.TypeFor[verdict.Outcome](),
	"verdict.Step":       reflect.TypeFor[verdict.Step](),
}

// jsonTypes holds the structs that have JSON field tags.
var jsonTypes = map[string]reflect.Type{
	"observe.Breaker":   reflect.TypeFor[observe.Breaker](),
	"observe.Event":     reflect.TypeFor[observe.Event](),
	"observe.Feature":   reflect.TypeFor[observe.Feature](),
	"observe.Fleet":     reflect.TypeFor[observe.Fleet](),
	"observe.Limit":     reflect.TypeFor[observe.Limit](),
	"observe.Policy":    reflect.TypeFor[observe.Policy](),
	"observe.Rules":     reflect.TypeFor[observe.Rules](),
	"observe.Sample":    reflect.TypeFor[observe.Sample](),
	"observe.Slots":     reflect.TypeFor[observe.Slots](),
	"observe.Snapshot":  reflect.TypeFor[observe.Snapshot](),
	"observe.Store":     reflect.TypeFor[observe.Store](),
	"observe.Tier":      reflect.TypeFor[observe.Tier](),
	"observe.TierLevel": reflect.TypeFor[observe.TierLevel](),
	"observe.Traffic":   reflect.TypeFor[observe.Traffic](),
	"rules.Override":    reflect.TypeFor[rules.Override](),
}

// TestAPIValuesMatchRelease checks what the compiler cannot: constants, underlying types and JSON tags.
func TestAPIValuesMatchRelease(t *testing.T) {
	actual := maps.Clone(constants)
	for name, basicType := range basicTypes {
		actual[name] = basicType.Kind().String()
	}
	for name, structType := range jsonTypes {
		for field := range structType.Fields() {
			actual[name+"."+field.Name] = field.Tag.Get("json")
		}
	}
	recordGolden(t, "api.json", actual)
	for name, expected := range readGolden[map[string]string](t, "api.json") {
		if actual[name] != expected {
			t.Errorf("%s has %q, expected %q", name, actual[name], expected)
		}
	}
}
