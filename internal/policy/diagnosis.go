package policy

import (
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/rules"
)

const (
	// The first inspectAllCount requests are inspected for forwarding headers, and then one in inspectOneIn.
	inspectAllCount, inspectOneIn = 100, 64
	// proxyStreak consecutive requests with a forwarding header show that a public peer is a proxy.
	proxyStreak = 10
	// proxyEvidenceTTL is how long one such finding is reported.
	proxyEvidenceTTL = 10 * time.Minute
	// emptyKeyThreshold calls without any value show that a Key function is broken.
	emptyKeyThreshold = 100
)

const untrustedProxyMessage = "requests arrive with a forwarding header from a peer that is not in edge.trusted_proxies, so limits " +
	"count all clients behind it as one: if it is your load balancer, set trusted_proxies: private, or list its addresses"

// Diagnosis finds valid rules under which all clients share one count. It starts anew with each version of the rules.
type Diagnosis struct {
	registry *Registry

	inspectedCount, forwardedStreak atomic.Int32
	untrustedProxyUntil             atomic.Int64
	// emptyKeyCounts holds, for each key:name of a limit, the calls with no value, or a negative number once one had a value.
	emptyKeyCounts map[string]*atomic.Int64
	staticMessage  string
}

func newDiagnosis(r *Registry, set *rules.Set) *Diagnosis {
	d := &Diagnosis{registry: r, emptyKeyCounts: make(map[string]*atomic.Int64)}
	for _, l := range listLimits(set) {
		for _, key := range l.By {
			if kind, name := key.Split(); kind == rules.ByKey && name != "" {
				d.emptyKeyCounts[name] = new(atomic.Int64)
			}
		}
	}
	if header := set.Edge.ClientIPHeader; len(set.Edge.TrustedProxies) == 0 && !strings.EqualFold(header, "X-Forwarded-For") {
		d.staticMessage = "edge.client_ip_header " + strconv.Quote(header) + " is ignored without edge.trusted_proxies, so limits " +
			"count all clients behind a proxy as one: set trusted_proxies: private, or list the proxy's addresses"
		d.log(d.staticMessage)
	}
	return d
}

func (d *Diagnosis) log(message string) { d.registry.Observer.ErrorOnce("seawall: " + message) }

// ShouldInspect reports whether to call RecordPeer for this request.
func (d *Diagnosis) ShouldInspect() bool {
	if d.inspectedCount.Load() < inspectAllCount {
		d.inspectedCount.Add(1)
		return true
	}
	return rand.N(inspectOneIn) == 0
}

// RecordPeer records whether a request from an untrusted peer had a forwarding header.
func (d *Diagnosis) RecordPeer(peer netip.Addr, isForwarded bool, now clock.Time) {
	if !isForwarded {
		d.forwardedStreak.Store(0)
		return
	}
	isLocal := !peer.IsValid() || slices.ContainsFunc(rules.PrivateNetworks(), func(p netip.Prefix) bool { return p.Contains(peer) })
	if isLocal || d.forwardedStreak.Add(1) >= proxyStreak {
		d.untrustedProxyUntil.Store(int64(now.Add(proxyEvidenceTTL)))
		d.log(untrustedProxyMessage)
	}
}

// RecordKey records whether a call had a value for key:name.
func (d *Diagnosis) RecordKey(name string, hasValue bool) {
	switch count := d.emptyKeyCounts[name]; {
	case count == nil || count.Load() < 0:
	case hasValue:
		count.Store(math.MinInt64)
	case count.Add(1) == emptyKeyThreshold:
		d.log(describeEmptyKey(name))
	}
}

func describeEmptyKey(name string) string {
	return "key:" + name + " has been empty for every call, so its limits count by address or host instead: pass a Key function " +
		"of that name, and put the middleware that sets its value before Seawall"
}

// listFindings returns a message for each current finding.
func (d *Diagnosis) listFindings() (messages []string) {
	if int64(d.registry.Clock.Now()) < d.untrustedProxyUntil.Load() || d.staticMessage != "" {
		messages = append(messages, cmp.Or(d.staticMessage, untrustedProxyMessage))
	}
	for _, name := range slices.Sorted(maps.Keys(d.emptyKeyCounts)) {
		if d.emptyKeyCounts[name].Load() >= emptyKeyThreshold {
			messages = append(messages, describeEmptyKey(name))
		}
	}
	return messages
}
