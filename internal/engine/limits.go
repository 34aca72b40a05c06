package engine

import (
	"net/http"
	"slices"
	"strings"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/verdict"
)

// limitStage counts the attempt against the rate limits of its policy and of the edge.
type limitStage struct{ holdsNothing }

func (limitStage) isConfigured(route *policy.Route) bool { return len(route.Limits) > 0 }

func (limitStage) acquire(a *attempt) (event, *rejection) {
	if a.route.CountsByAddress && a.address == a.request.Peer && a.policy.Config.Diagnosis.ShouldInspect() {
		a.inspectPeer()
	}
	return 0, a.evaluateLimits(a.route.Limits, &a.quota)
}

// inspectPeer looks for a proxy that the rules do not trust.
func (a *attempt) inspectPeer() {
	if config, peer := a.policy.Config, a.request.Peer; !config.TrustedProxies.Contains(peer) {
		hasHeader := func(name string) bool { return len(a.reader.Header(name)) > 0 }
		isForwarded := slices.ContainsFunc([]string{config.ClientIPHeader, "X-Forwarded-For", "Forwarded", "X-Real-Ip"}, hasHeader)
		config.Diagnosis.RecordPeer(peer, isForwarded, a.now)
	}
}

func (a *attempt) evaluateLimits(sequence ratelimit.Sequence, quota *adapter.Quota) *rejection {
	c, e := a.call, &a.limits
	if c.route.Edge != nil && c.policy.Config.Allow.Contains(c.address) {
		return nil
	}
	e.Call, e.Clock, e.Client, e.Now, e.Quota = limitCall{a}, c.engine.Clock, c.client, a.now, quota
	e.IsInbound, e.IsDryRun, e.IsPreflight = c.isInbound(), c.isDryRun, c.isPreflight
	limiter := e.Evaluate(sequence)
	if a.now = e.Now; limiter == nil {
		return nil
	}
	return c.newLimitRejection(limiter, e.Refusal)
}

func (c *call) newLimitRejection(limiter *ratelimit.Limiter, refusal verdict.Refusal) *rejection {
	r := &rejection{Refusal: refusal, owner: c.policy, subject: limiter.Name}
	if limiter.IsEdge {
		r.owner = c.route.Edge
	}
	return r
}

// limitCall implements [ratelimit.Call].
type limitCall struct{ *attempt }

func (a limitCall) ReportDryRun(limiter *ratelimit.Limiter, refusal verdict.Refusal) {
	if r := a.newLimitRejection(limiter, refusal); a.isDryRun && !limiter.IsEdge {
		a.reject(r)
	} else {
		a.reportRejection(r, true)
	}
}

// methodOverrideStage counts a POST that names another method against the limits of that
// method's policy too. The engine cannot know whether the router will honour the override.
type methodOverrideStage struct{ holdsNothing }

func (methodOverrideStage) isConfigured(route *policy.Route) bool {
	if route.Pattern == nil {
		return route.Direction == policy.Inbound && !route.Policy.IsDeclared
	}
	return route.Direction == policy.Inbound && (route.Pattern.Method() == "" || route.Pattern.Method() == http.MethodPost)
}

func (methodOverrideStage) acquire(a *attempt) (event, *rejection) {
	if a.request.Method != http.MethodPost {
		return 0, nil
	}
	// Routers differ in which of these they read.
	methods := [...]string{
		getFirst(a.reader.Header("X-Http-Method-Override")), getFirst(a.reader.Header("X-Http-Method")),
		getFirst(a.reader.Header("X-Method-Override")), a.getQueryValue("_method"),
	}
	counted := append(make([]*policy.Policy, 0, len(methods)+1), a.policy)
	for _, method := range methods {
		if method = strings.ToUpper(strings.TrimSpace(method)); method == "" {
			continue
		}
		route, matchedPath := a.policy.Config.Match(policy.Inbound, method, a.request.Host, a.request.Path)
		if route == nil || !route.Policy.IsDeclared || slices.Contains(counted, route.Policy) {
			continue
		}
		counted = append(counted, route.Policy)
		overridden := &call{request: a.request, matchedPath: matchedPath}
		overridden.request.Method = method
		overridden.init(a.ctx, a.endpoint, route, a.reader)
		// The named route has the policy's limits without the edge's, which have counted the request already.
		if rejected := overridden.newAttempt(1).evaluateLimits(route.Policy.NamedRoutes[policy.Inbound].Limits, &a.quota); rejected != nil {
			return 0, rejected
		}
	}
	return 0, nil
}
