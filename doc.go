// Package seawall keeps a service responding during traffic spikes and dependency
// failures. Rate limits reject excess traffic, circuit breakers stop calling what is
// failing, and a fallback chain responds instead, starting with the last good response.
// Each rejection, breaker trip and degraded response is reported in OpenTelemetry.
//
// # Getting started
//
// Write the rules, in YAML or as a [rules.Set], and create one [Guard] from them with
// [New], or with [Load] to reload a file when it changes. Then wrap the calls:
//
//   - httpmw.Middleware guards an http.Handler, and httpmw.Transport an HTTP client.
//   - grpcmw guards gRPC servers and clients.
//   - [Do] guards any function, such as a SQL query.
//
// Every call takes the same path:
//
//	exempt > deny > fallback( retry( limits > feature > concurrency > breaker > timeout > chaos > call ) )
//
// A server responds to a rejected request by itself. A client gets a [*Refusal],
// which errors.Is matches with [ErrLimited], [ErrOpen] and the other sentinel errors.
//
// # Degrading
//
// When a read has no real response, the fallback chain tries the last good response, a
// preset ([Guard.SetPresets]), a function ([WithFallback]) and the policy's default.
// [Guard.Feature] reads a feature flag, and [NewTiers] falls back to older sources of
// data. Operators make changes through [Guard.Override] or package admin.
//
// # Other protocols
//
// An adapter for another protocol uses an [Endpoint] and package adapter.
package seawall
