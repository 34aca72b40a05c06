package engine

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/fallback"
	"github.com/seawall-go/seawall/internal/clientip"
	"github.com/seawall-go/seawall/internal/pattern"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/rules"
)

// call is one request. Its attempts share it, so it is read-only after routing, except
// for its atomic fields, latestAttempt and the cache key, which is built before any attempt is sent.
type call struct {
	callState

	// These keep their buffers when the call is pooled.
	cacheRequest fallback.CacheRequest
	firstAttempt attempt
}

// callState is the part of a call that is cleared for reuse.
type callState struct {
	ctx      context.Context
	engine   *Engine
	endpoint *Endpoint
	route    *policy.Route
	policy   *policy.Policy
	reader   adapter.RequestReader
	// responder can call the generic methods of reader, which is an adapter.Handler.
	responder earlyResponder

	request      adapter.Request
	matchedPath  string          // the variant of the path that matched route.Pattern
	address      netip.Addr      // of an inbound client
	client       clientip.Client // its address, or its IPv6 prefix
	parentScope  *requestScope   // nil unless the call is made for another guarded call
	fallbackFunc fallback.Func
	sharedStore  ratelimit.SharedStore

	isRead             bool
	isDryRun           bool
	isPreflight        bool // a CORS preflight, which is counted apart and is neutral
	forbidsDegradation bool
	needsScope         bool // attempts give the adapter a context with a new requestScope
	hasCacheKey        bool // buildCacheKey has run

	latestAttempt *attempt // only the goroutine of Execute uses it

	hasReportedDryRunFallback atomic.Bool
	// extraReferences counts the attempts that may use the call after Execute has returned.
	extraReferences atomic.Int32
}

func (c *call) init(ctx context.Context, endpoint *Endpoint, route *policy.Route, reader adapter.RequestReader) {
	p := route.Policy
	c.ctx, c.engine, c.endpoint, c.route, c.policy, c.reader = ctx, endpoint.engine, endpoint, route, p, reader
	c.isRead, c.fallbackFunc = c.request.IsRead || p.ReadOnly, p.Chain.Func
	c.sharedStore.Connection, c.sharedStore.Config = c.engine.Connection, &p.Config.Rules.Fleet
	if c.isInbound() {
		c.findClient()
		c.isPreflight = c.request.Method == http.MethodOptions && len(reader.Header("Access-Control-Request-Method")) > 0
	}
	c.isDryRun = p.Enforce != nil && !ratelimit.IsEnforced(*p.Enforce, c.AppendSubject(make([]byte, 0, 128)))

	c.parentScope = getScope(ctx)
	c.forbidsDegradation = p.ForbidsDegradation || c.parentScope != nil && c.parentScope.forbidsDegradation
	// A server always needs a scope, since any Guard may degrade the calls that its handler makes.
	c.needsScope = c.isInbound() || p.ForbidsDegradation || route.Direction == policy.Function && p.LastGood != nil
	if p.ForbidsDegradation && c.isInbound() {
		c.parentScope.update(func(s *scopeState) { s.innerForbidsDegradation = true })
	}
}

// isGuarded reports whether the engine has anything to do for the call.
func (c *call) isGuarded() bool {
	return c.policy.IsDeclared || c.needsScope || c.parentScope != nil || !c.isRead && c.engine.HasCache(c.route.Direction)
}

func (c *call) isInbound() bool { return c.route.Direction == policy.Inbound }

// isRPC reports whether the call is a remote procedure call.
func (c *call) isRPC() bool { return c.request.Method == "" && c.route.Direction != policy.Function }

func (c *call) patternMethod() string { return cmp.Or(c.request.Method, http.MethodPost) }

// endExecution runs when Execute returns or panics.
func (c *call) endExecution() {
	if c.hasCacheKey {
		c.cacheRequest.ReleaseBuffers()
	}
	c.release()
}

// retain keeps the call out of the pool until a matching release.
func (c *call) retain() { c.extraReferences.Add(1) }

// release drops the reference of Execute, or one from retain. The last one recycles the call.
func (c *call) release() {
	if c.extraReferences.Load() == 0 || c.extraReferences.Add(-1) < 0 {
		c.engine.recycle(c)
	}
}

func (e *Engine) recycle(c *call) {
	if c.hasCacheKey {
		c.cacheRequest.Reset()
	}
	c.firstAttempt.limits.Reset()
	c.callState = callState{}
	c.firstAttempt.attemptState = attemptState{}
	e.calls.Put(c)
}

// findClient finds the sender of an inbound call behind any trusted proxies.
func (c *call) findClient() {
	config, peer := c.policy.Config, c.request.Peer
	c.address = peer
	// A peer with no address is on this machine, behind a Unix socket.
	if trusted := config.TrustedProxies; trusted != nil && (!peer.IsValid() || trusted.Contains(peer)) {
		c.address = clientip.ResolveForwarded(peer, config.ClientIPHeader, c.reader.Header(config.ClientIPHeader), trusted)
	}
	c.client = clientip.NewClient(c.address, config.Rules.Edge.IPv6Prefix)
}

// findPattern returns the pattern that the call matched, and the variant of the path
// that matched. A policy that was selected by name may also have a pattern that matches.
func (c *call) findPattern() (*pattern.Pattern, string) {
	if c.route.Pattern != nil {
		return c.route.Pattern, c.matchedPath
	}
	route, path := c.policy.Config.Match(c.route.Direction, c.patternMethod(), c.request.Host, c.request.Path)
	if route == nil || route.Policy != c.policy {
		return nil, ""
	}
	return route.Pattern, path
}

// The remaining methods implement [ratelimit.Call].

func (c *call) Context() context.Context { return c.ctx }

func (c *call) SharedStore() *ratelimit.SharedStore { return &c.sharedStore }

func (c *call) Warn(message string, err error) { c.engine.Warn(c.policy.Name, message, err) }

func (a *attempt) DescribeTarget() string {
	return cmp.Or(strings.ToLower(a.host), a.request.Path)
}

func (c *call) AppendSubject(dst []byte) []byte {
	if c.isInbound() {
		return c.client.Append(dst)
	}
	return append(append(append(dst, c.request.Host...), c.request.Path...), c.request.Query...)
}

func (c *call) ClampWait(maxWait time.Duration) time.Duration {
	if remaining, hasDeadline := getWaitBudget(c.ctx); hasDeadline {
		return max(min(maxWait, remaining), 0)
	}
	return maxWait
}

func (a *attempt) FindKeyValue(kind rules.KeyKind, name string) string {
	c := a.call
	switch kind {
	case rules.ByHost:
		if c.isInbound() { // a client could send any port
			return strings.ToLower(ratelimit.StripPort(a.host))
		}
		return strings.ToLower(a.host)
	case rules.ByHeader:
		return getFirst(c.reader.Header(name))
	case rules.ByQuery:
		return c.getQueryValue(name)
	case rules.ByRoute, rules.ByPath:
		if pattern, path := c.findPattern(); pattern != nil {
			if kind == rules.ByRoute {
				return pattern.String()
			}
			return pattern.WildcardValue(path, name)
		}
	}
	value, isSupported := c.reader.LimitKey(kind, name)
	if kind == rules.ByKey {
		c.policy.Config.Diagnosis.RecordKey(name, value != "")
	}
	if !isSupported && c.policy.ShouldWarn(policy.WarnUnknownKey) {
		c.Warn("a limit is by "+string(kind)+":"+name+", which these calls do not have, so it counts by "+
			"client instead: give the adapter a Key function of that name, or change the limit", nil)
	}
	return value
}

func (c *call) getQueryValue(name string) string {
	if c.request.Query == "" {
		return ""
	}
	values, _ := url.ParseQuery(c.request.Query) // returns the valid pairs, as a handler reads them
	return values.Get(name)
}

func getFirst(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
