// Package ratelimit applies the limits of a route to one attempt. It builds each
// limit's key, evaluates the limits in an order that protects shared quota, and
// counts locally or in the store that replicas share.
package ratelimit

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"net/textproto"
	"slices"
	"strings"
	"time"

	"github.com/seawall-go/seawall/internal/clientip"
	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/rules"
)

// Limiter is one compiled limit. It does not change after its rules are published.
type Limiter struct {
	rules.Limit
	// IsEdge is true for a limit of the global inbound rules.
	IsEdge bool

	counter  *limit.Counter
	keyParts []keyPart
	// kind is the policy, algorithm and key parts: what the counts mean. id adds the
	// period and an ordinal. Both are part of the stored format in Redis.
	kind, id string

	spec            limit.Spec
	exceptByValue   map[string]*limit.Spec
	exceptByHost    map[string]*limit.Spec // keys are in lower case
	exceptByIP      map[clientip.Client]*limit.Spec
	exceptRetention time.Duration // the longest that the count of an exception matters

	isDryRunOnly bool // enforced on no call at all
	isOverridden bool
}

// keyPart is one element of a limit's by. Its %q form is part of [Limiter.kind].
type keyPart struct {
	kind rules.KeyKind
	name string
}

// Compile returns the limiters of the named policy in set. Each inherits the
// counts of its predecessor in previous, or gets a new counter from keys.
func Compile(set *rules.Set, policyName string, policy *rules.Policy, keys *limit.KeyTable, previous []*Limiter) []*Limiter {
	limiters := make([]*Limiter, len(policy.Limits))
	for i, cfg := range policy.Limits {
		l := &Limiter{
			Limit: cfg, IsEdge: policyName == rules.EdgeName,
			isDryRunOnly: IsDryRun(policy.Enforce) || IsDryRun(cfg.Enforce),
		}
		for _, key := range cfg.By {
			kind, name := key.Split()
			if kind == rules.ByHeader {
				name = textproto.CanonicalMIMEHeaderKey(name)
			}
			l.keyParts = append(l.keyParts, keyPart{kind, name})
		}
		l.kind = fmt.Sprintf("%q %s %q", policyName, l.algorithmName(), l.keyParts)
		l.spec = l.computeSpec(l.declaredRate())
		l.compileExceptions(set.Edge.IPv6Prefix)
		limiters[i] = l
	}
	assignIDs(limiters)
	inheritCounters(limiters, previous, keys)
	return limiters
}

// assignIDs numbers the limits that have the same kind and period. The order is by
// count, so that reordering the rules does not swap the counters in Redis.
func assignIDs(limiters []*Limiter) {
	byCount := func(a, b *Limiter) int { return cmp.Compare(a.declaredRate().Count, b.declaredRate().Count) }
	ordinals := make(map[string]int)
	for _, l := range slices.SortedStableFunc(slices.Values(limiters), byCount) {
		prefix := l.kind + " " + l.declaredRate().Per.String()
		ordinals[prefix]++
		l.id = fmt.Sprintf("%s %d", prefix, ordinals[prefix])
	}
}

// compileExceptions reads the values in sorted order, so that the same one wins on
// every replica if several name one host or one IPv6 prefix.
func (l *Limiter) compileExceptions(ipv6Prefix int) {
	if len(l.Except) == 0 {
		return
	}
	l.exceptByValue, l.exceptByHost = make(map[string]*limit.Spec), make(map[string]*limit.Spec)
	l.exceptByIP = make(map[clientip.Client]*limit.Spec)
	for _, value := range slices.Sorted(maps.Keys(l.Except)) {
		s := new(l.computeSpec(l.Except[value]))
		if addr, err := netip.ParseAddr(value); err == nil && l.UsesKey(rules.ByIP) {
			l.exceptByIP[clientip.NewClient(addr.Unmap(), ipv6Prefix)] = s
		} else {
			l.exceptByValue[l.keyParts[l.exceptIndex()].normalize(value)], l.exceptByHost[strings.ToLower(value)] = s, s
		}
		l.exceptRetention = max(l.exceptRetention, s.Retention())
	}
}

// exceptIndex returns the index of the key part that except's values match: the first that is not ip.
func (l *Limiter) exceptIndex() int {
	return max(slices.IndexFunc(l.keyParts, func(part keyPart) bool { return part.kind != rules.ByIP }), 0)
}

// OverrideRate replaces the declared rate. Call it before the limiter is published.
func (l *Limiter) OverrideRate(rate rules.Rate) { l.spec, l.isOverridden = l.computeSpec(rate), true }

// UsesKey reports whether any part of the limit's key has the given kind.
func (l *Limiter) UsesKey(kind rules.KeyKind) bool {
	return slices.ContainsFunc(l.keyParts, func(part keyPart) bool { return part.kind == kind })
}

// Snapshot describes the limit with its current rate.
func (l *Limiter) Snapshot() observe.Limit {
	return observe.Limit{
		Name: l.Name, Algorithm: l.algorithmName(), Rate: l.spec.Rate.String(),
		By: slices.Clone(l.By), Fleet: l.Fleet, Overridden: l.isOverridden,
	}
}

func (l *Limiter) declaredRate() rules.Rate { return cmp.Or(l.Quota, l.Rate) }

func (l *Limiter) algorithm() limit.Algorithm {
	switch {
	case l.Sliding:
		return limit.Sliding
	case l.Quota.Count > 0:
		return limit.Window
	}
	return limit.Bucket
}

func (l *Limiter) algorithmName() string {
	return [...]string{limit.Window: "quota", limit.Sliding: "sliding", limit.Bucket: "rate"}[l.algorithm()]
}

// computeSpec returns the limit's parameters at the given rate. A declared burst
// scales with the rate, except that a burst of 1 always means evenly spaced calls.
func (l *Limiter) computeSpec(rate rules.Rate) limit.Spec {
	spec := limit.Spec{Algorithm: l.algorithm(), Rate: rate, Burst: cmp.Or(l.Burst, rate.Count), Warmup: l.Warmup}
	if l.Burst > 1 && rate != l.Rate {
		scale := float64(rate.Count) * float64(l.Rate.Per) / (float64(l.Rate.Count) * float64(rate.Per))
		spec.Burst = max(int64(float64(l.Burst)*scale), 1)
	}
	return spec
}
