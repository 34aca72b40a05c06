// Package rules defines the configuration of a Seawall guard, as Go structs and as YAML.
//
// [Parse] reads a rules file into a [Set]. A Set can also be a Go literal. Both are validated
// in the same way, and one [Error] lists every problem with its fix.
//
// An absent section is disabled, and an empty one is enabled with its defaults: "breaker: {}"
// in YAML is &Breaker{} in Go. [Set.Resolve] fills in the defaults.
//
// docs/rules.md lists every key with its default and range.
package rules

import (
	"net/netip"
	"time"
)

// Set is a whole rules file. A nil section is off, and a zero field takes its default.
type Set struct {
	Edge     Edge               `yaml:"edge"`
	Fleet    Fleet              `yaml:"fleet"`
	Policies map[string]Policy  `yaml:"policies"`
	Store    Store              `yaml:"store"`
	Features map[string]Feature `yaml:"features"`
	Tiers    map[string]Tier    `yaml:"tiers"`
}

// EdgeName is the policy name reported for the global inbound rules, [Edge]. It is reserved.
const EdgeName = "edge"

// Edge holds the global inbound rules, which apply to every request before its policy.
type Edge struct {
	// TrustedProxies are the peers whose ClientIPHeader is trusted. See [PrivateNetworks].
	TrustedProxies []netip.Prefix `yaml:"trusted_proxies"`
	// ClientIPHeader is the only forwarding header read. Default X-Forwarded-For.
	ClientIPHeader string `yaml:"client_ip_header"`
	// Deny lists clients that are always rejected.
	Deny []netip.Prefix `yaml:"deny"`
	// Allow lists clients that bypass rate limits. All other rules still apply to them.
	Allow []netip.Prefix `yaml:"allow"`
	// IPv6Prefix is the prefix length that identifies one IPv6 client. Default 64.
	IPv6Prefix int `yaml:"ipv6_prefix"`
	// Exempt lists patterns that bypass everything.
	Exempt      []string     `yaml:"exempt"`
	Limits      []Limit      `yaml:"limits"`
	Concurrency *Concurrency `yaml:"concurrency"`
}

// PrivateNetworks returns the prefixes of "trusted_proxies: private", none of which is routed
// on the internet. Each call returns a new slice.
func PrivateNetworks() []netip.Prefix {
	parse := netip.MustParsePrefix
	return []netip.Prefix{
		parse("127.0.0.0/8"), parse("::1/128"), // loopback
		parse("10.0.0.0/8"), parse("172.16.0.0/12"), parse("192.168.0.0/16"), // RFC 1918
		parse("100.64.0.0/10"),                      // RFC 6598, used by cloud load balancers and pod networks
		parse("fc00::/7"),                           // unique local
		parse("169.254.0.0/16"), parse("fe80::/10"), // link-local
	}
}

// Fleet configures the limits with [Limit.Fleet] for when the shared store is slow or down.
type Fleet struct {
	// Replicas divides each limit while the store is down. Zero means the number of replicas that use the store.
	Replicas int `yaml:"replicas"`
	// Timeout is the longest that a call waits for the store. Default 25ms.
	Timeout time.Duration `yaml:"timeout"`
	// OnError defaults to [OnErrorLocal].
	OnError OnError `yaml:"on_error"`
}

// OnError is the behaviour of a shared limit while its store is unavailable.
type OnError string

// The values of on_error.
const (
	OnErrorLocal  OnError = "local"  // admit this replica's fraction of the limit
	OnErrorAllow  OnError = "allow"  // admit everything
	OnErrorRefuse OnError = "refuse" // reject everything, as overload
)

// Store bounds the memory of one process.
type Store struct {
	// MaxBytes bounds the last-good cache. Default 64 MiB.
	MaxBytes Bytes `yaml:"max_bytes"`
	// MaxBody is the largest body that is cached. Default 1 MiB.
	MaxBody Bytes `yaml:"max_body"`
	// MaxKeys bounds the keys of all limits together. Default 1,000,000.
	MaxKeys int `yaml:"max_keys"`
}

// Feature is a feature flag, which code can check and a policy can refer to.
type Feature struct {
	// Enabled set to false turns the feature off. Nil means true.
	Enabled *bool `yaml:"enabled"`
	// Degraded forces an enabled feature into its degraded state.
	Degraded bool `yaml:"degraded"`
	// Owner and Impact are shown to operators: whom to contact, and the effect on users.
	Owner  string `yaml:"owner"`
	Impact string `yaml:"impact"`
	// OffWhen and DegradedWhen change the state when any of their conditions is true.
	OffWhen      []Condition `yaml:"off_when"`
	DegradedWhen []Condition `yaml:"degraded_when"`
	// Recover defaults to [RecoverAuto].
	Recover Recover `yaml:"recover"`
}

// Condition changes the state of a feature flag. Exactly one of CPU and BreakerOpen is set.
type Condition struct {
	// CPU is true while the process uses at least this percentage of its available CPU.
	CPU Percent `yaml:"cpu"`
	// BreakerOpen is true while a breaker of the named policy is open.
	BreakerOpen string `yaml:"breaker_open"`
	// For is how long the condition must be true before the state changes.
	For time.Duration `yaml:"for"`
}

// Recover is how a feature flag recovers after a condition changed its state.
type Recover string

// The values of recover.
const (
	RecoverAuto   Recover = "auto"   // soon after the condition becomes false
	RecoverManual Recover = "manual" // when an operator resets it
)

// Tier chooses among the levels that code gives to seawall.NewTiers.
type Tier struct {
	Level Level `yaml:"level"`
	// CheckEvery is the interval between readiness checks. Default 1s.
	CheckEvery time.Duration `yaml:"check_every"`
}

// Level pins a tier to its nth level, counted from 1.
type Level int

// Auto takes the best level that is ready.
const Auto Level = 0
