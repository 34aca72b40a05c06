package rules

import (
	"maps"
	"mime"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Resolve checks the rules as [Parse] does, and returns a copy that shares no
// memory with s, has its defaults filled in and has its patterns in ServeMux
// syntax. Resolving that copy again changes nothing. The error, if any, is an [*Error].
//
// Three defaults stay unset, since they follow other values: a nil Enforce, a
// zero Burst and an empty ContentType.
func (s Set) Resolve() (Set, error) {
	root := newRoot()
	resolved := s.resolve(root)
	if err := root.err(); err != nil {
		return Set{}, err
	}
	return resolved, nil
}

// A resolver holds the state for validation across sections.
type resolver struct {
	input                     Set
	root                      *location
	inbound, outbound, exempt patternSet
	suggestionCount           int
}

func (s Set) resolve(loc *location) Set {
	r := &resolver{input: s, root: loc}
	s.Policies = resolveMap(loc.field("policies"), s.Policies, r.resolvePolicy)
	s.Edge = r.resolveEdge(s.Edge, loc.field("edge"))
	s.Fleet = s.Fleet.resolve(loc.field("fleet"))
	s.Store = s.Store.resolve(loc.field("store"))
	s.Features = resolveMap(loc.field("features"), s.Features, r.resolveFeature)
	s.Tiers = resolveMap(loc.field("tiers"), s.Tiers, resolveTier)
	return s
}

// maxSuggestions bounds the searches for a misspelled name, each of which is linear in the
// number of names.
const maxSuggestions = 20

// checkDeclared checks that name is a key of declared, the top-level section with the given
// name.
func checkDeclared[T any](r *resolver, loc *location, name, section string, declared map[string]T) {
	if _, ok := declared[name]; ok || r.root.field(section).invalid {
		return
	}
	suggestion := ""
	if r.suggestionCount++; r.suggestionCount <= maxSuggestions {
		suggestion = formatSuggestion(name, slices.Sorted(maps.Keys(declared)))
	}
	loc.report("%s is not under %s%s: declare it there, or correct the name", quote(name), section, suggestion)
}

// resolveEdge must run after the policies, because its limits can use their wildcards.
func (r *resolver) resolveEdge(e Edge, loc *location) Edge {
	e.TrustedProxies = resolveList(loc.field("trusted_proxies"), e.TrustedProxies, resolvePrefix)
	e.Deny = resolveList(loc.field("deny"), e.Deny, resolvePrefix)
	e.Allow = resolveList(loc.field("allow"), e.Allow, resolvePrefix)
	header := loc.field("client_ip_header")
	e.ClientIPHeader = applyDefault(header, e.ClientIPHeader, "X-Forwarded-For")
	checkHeaderName(header, e.ClientIPHeader)
	e.IPv6Prefix = resolveCount(loc.field("ipv6_prefix"), e.IPv6Prefix, 64, 128)
	e.Exempt = r.exempt.add(loc.field("exempt"), e.Exempt, &wildcards{})
	e.Limits = resolveLimits(loc.field("limits"), e.Limits, EdgeName, &r.inbound.wildcards)
	e.Concurrency = resolveOptional(loc.field("concurrency"), e.Concurrency, Concurrency.resolve)
	return e
}

// resolvePrefix drops host bits, and unmaps IPv4 as client addresses are unmapped.
func resolvePrefix(prefix netip.Prefix, loc *location) netip.Prefix {
	const mappedBits = 96
	if !prefix.IsValid() {
		loc.report("is not a valid prefix: make one with netip.ParsePrefix")
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked()
}

func (f Fleet) resolve(loc *location) Fleet {
	f.Replicas = resolveCount(loc.field("replicas"), f.Replicas, 0, 1_000_000)
	f.Timeout = resolveDuration(loc.field("timeout"), f.Timeout, 25*time.Millisecond)
	f.OnError = resolveEnum(loc.field("on_error"), f.OnError, OnErrorLocal, OnErrorAllow, OnErrorRefuse)
	return f
}

func (s Store) resolve(loc *location) Store {
	total, body := loc.field("max_bytes"), loc.field("max_body")
	s.MaxBytes = applyDefault(total, checkRange(total, s.MaxBytes, KiB, 1024*GiB), 64*MiB)
	s.MaxBody = applyDefault(body, checkRange(body, s.MaxBody, 1, GiB), min(MiB, s.MaxBytes))
	if s.MaxBody > s.MaxBytes && !total.invalid {
		body.report("%s exceeds max_bytes, %s: decrease max_body or increase max_bytes", s.MaxBody, s.MaxBytes)
	}
	s.MaxKeys = resolveCount(loc.field("max_keys"), s.MaxKeys, 1_000_000, maxCount)
	return s
}

func (r *resolver) resolveFeature(name string, f Feature, loc *location) Feature {
	checkName(loc, name, maxNameLength)
	f.Enabled = new(f.Enabled == nil || *f.Enabled)
	f.OffWhen = resolveList(loc.field("off_when"), f.OffWhen, r.resolveCondition)
	f.DegradedWhen = resolveList(loc.field("degraded_when"), f.DegradedWhen, r.resolveCondition)
	f.Recover = resolveEnum(loc.field("recover"), f.Recover, RecoverAuto, RecoverManual)
	return f
}

func (r *resolver) resolveCondition(c Condition, loc *location) Condition {
	cpu, breaker := loc.field("cpu"), loc.field("breaker_open")
	checkPercent(cpu, c.CPU)
	checkDuration(loc.field("for"), c.For)
	switch onCPU, onBreaker := isSet(cpu, c.CPU), isSet(breaker, c.BreakerOpen); {
	case onCPU && onBreaker:
		loc.report("has both cpu and breaker_open: make them two conditions, either of which changes the state")
	case onCPU && c.CPU == 0:
		cpu.report("0%% is always true: write a higher percentage, such as 80%%")
	case !onCPU && c.BreakerOpen == "" && !breaker.invalid:
		loc.report("has neither cpu nor breaker_open: add cpu, such as 80%%, or breaker_open with a policy's name")
	case onBreaker && len(r.input.Policies) > 0:
		// A file without policies is valid, whichever policies its features refer to.
		checkDeclared(r, breaker, c.BreakerOpen, "policies", r.input.Policies)
	}
	return c
}

func resolveTier(name string, t Tier, loc *location) Tier {
	checkName(loc, name, maxNameLength)
	checkRange(loc.field("level"), t.Level, 1, 1000)
	interval := loc.field("check_every")
	t.CheckEvery = applyDefault(interval, checkRange(interval, t.CheckEvery, time.Millisecond, maxDuration), time.Second)
	return t
}

func (r *resolver) resolvePolicy(name string, pol Policy, loc *location) Policy {
	checkPolicyName(loc, name)
	var w wildcards
	pol.Inbound = r.inbound.add(loc.field("inbound"), pol.Inbound, &w)
	pol.Outbound = r.outbound.add(loc.field("outbound"), pol.Outbound, &w)
	pol.Priority = resolveEnum(loc.field("priority"), pol.Priority, Normal, Low, Critical)
	pol.Enforce = resolveOptional(loc.field("enforce"), pol.Enforce, resolveEnforce)
	pol.Limits = resolveLimits(loc.field("limits"), pol.Limits, name, &w)
	if pol.Feature != "" {
		checkDeclared(r, loc.field("feature"), pol.Feature, "features", r.input.Features)
	}
	pol.Concurrency = resolveOptional(loc.field("concurrency"), pol.Concurrency, Concurrency.resolve)
	pol.Breaker = resolveOptional(loc.field("breaker"), pol.Breaker, Breaker.resolve)
	checkDuration(loc.field("timeout"), pol.Timeout)
	checkDuration(loc.field("idle_timeout"), pol.IdleTimeout)
	pol.Retry = resolveOptional(loc.field("retry"), pol.Retry, Retry.resolve)
	if pol.Retry != nil && len(pol.Inbound) > 0 && len(pol.Outbound) == 0 && !loc.field("outbound").invalid {
		loc.field("retry").report("inbound requests are never retried: move retry to the policy of the outbound call")
	}
	pol.Chaos = resolveOptional(loc.field("chaos"), pol.Chaos, Chaos.resolve)
	return pol.resolveFallbacks(loc)
}

func checkPolicyName(loc *location, name string) {
	checkHeaderSafeName(loc, name, maxNameLength)
	switch name {
	case EdgeName:
		loc.report("the name %q is reserved for the top-level edge section: rename the policy, or unindent the section", name)
	case "breaker", "retry", "concurrency", "last_good":
		// With too little indentation, "breaker: {}" would be parsed as an empty policy.
		if loc.present && len(loc.children) == 0 {
			loc.report("is an empty policy named like a section: indent it under the policy that it belongs to")
		}
	}
}

func (pol Policy) resolveFallbacks(loc *location) Policy {
	pol.Degrade = resolveEnum(loc.field("degrade"), pol.Degrade, DegradeAuto, DegradeNever)
	pol.LastGood = resolveOptional(loc.field("last_good"), pol.LastGood, LastGood.resolve)
	pol.Presets = resolveMap(loc.field("presets"), pol.Presets, func(_ string, a Answer, loc *location) Answer { return a.resolve(loc) })
	pol.FallbackTimeout = resolveDuration(loc.field("fallback_timeout"), pol.FallbackTimeout, 100*time.Millisecond)
	pol.Default = resolveOptional(loc.field("default"), pol.Default, Answer.resolve)
	return pol
}

func (l LastGood) resolve(loc *location) LastGood {
	l.MaxAge = resolveDuration(loc.field("max_age"), l.MaxAge, 5*time.Minute)
	l.By = resolveKeys(loc.field("by"), l.By, resolveCallerKey)
	switch {
	case l.Public && len(l.By) > 0:
		loc.field("by").report("contradicts public: remove public for one cache entry per caller, or remove by for one entry for all callers")
	case l.Public && !l.Shared && !loc.field("shared").invalid:
		loc.field("public").report("requires shared: add shared: true if the response is the same for all callers, or remove public")
	}
	return l
}

func (a Answer) resolve(loc *location) Answer {
	const ok, noContent, resetContent, notModified = 200, 204, 205, 304
	status := loc.field("status")
	a.Status = applyDefault(status, checkRange(status, a.Status, ok, 599), ok)
	if a.Body != "" && (a.Status == noContent || a.Status == resetContent || a.Status == notModified) {
		loc.field("body").report("a %d response has no body: remove the body, or change the status", a.Status)
	}
	if a.ContentType != "" {
		media, _, err := mime.ParseMediaType(a.ContentType)
		if err != nil || !strings.Contains(media, "/") || strings.ContainsFunc(a.ContentType, isNonPrintable) {
			loc.field("content_type").report("%s is not a media type: write one such as application/json, or remove the key", quote(a.ContentType))
		}
	}
	return a
}

func (c Concurrency) resolve(loc *location) Concurrency {
	const adaptiveQueue = 100
	limit, queue, wait, adaptive := loc.field("max"), loc.field("queue"), loc.field("wait"), loc.field("adaptive")
	if checkRange(limit, c.Max, 1, maxCount) == 0 {
		if limit.present {
			limit.report("0 rejects every call: write 1 or more, or remove the key for an adaptive limit")
		} else if adaptive.present && !c.Adaptive {
			adaptive.report("false requires max: add max, or remove concurrency")
		}
		c.Adaptive = true
	}
	checkRange(queue, c.Queue, 0, maxCount)
	checkDuration(wait, c.Wait)
	switch {
	case c.Queue > 0:
		c.Wait = applyDefault(wait, c.Wait, time.Second)
	case c.Wait > 0 && c.Max > 0:
		c.Queue = applyDefault(queue, c.Queue, c.Max)
	case c.Wait > 0:
		c.Queue = applyDefault(queue, c.Queue, adaptiveQueue)
	}
	return c
}

func (r Retry) resolve(loc *location) Retry {
	r.Attempts = resolveCount(loc.field("attempts"), r.Attempts, 3, 100)
	r.Backoff, r.MaxBackoff = resolveBackoff(loc, "backoff", r.Backoff, r.MaxBackoff, 50*time.Millisecond, 2*time.Second)
	r.Budget = resolvePercent(loc.field("budget"), r.Budget, 10)
	return r
}

// resolveBackoff resolves an initial period, at key, and its maximum, at "max_" + key. If only
// one is set, the other's default is adjusted so that initial <= maximum.
func resolveBackoff(loc *location, key string, initial, maximum, defaultInitial, defaultMaximum time.Duration) (_, _ time.Duration) {
	initialLoc, maximumLoc := loc.field(key), loc.field("max_"+key)
	if maximum > 0 {
		defaultInitial = min(defaultInitial, maximum)
	}
	initial = resolveDuration(initialLoc, initial, defaultInitial)
	maximum = resolveDuration(maximumLoc, maximum, max(initial, defaultMaximum))
	if maximum < initial && !initialLoc.invalid {
		maximumLoc.report("%s is less than %s, %s: increase max_%[2]s or decrease %[2]s", formatScalar(maximum), key, formatScalar(initial))
	}
	return initial, maximum
}

func (c Chaos) resolve(loc *location) Chaos {
	checkPercent(loc.field("errors"), c.Errors)
	latency, delayed := loc.field("latency"), loc.field("delayed")
	if checkDuration(latency, c.Latency) != 0 {
		c.Delayed = resolvePercent(delayed, c.Delayed, 100)
	} else if c.Delayed != 0 && !latency.invalid {
		delayed.report("requires latency: add latency, such as 300ms, or remove delayed")
	}
	return c
}

// maxWindow bounds a count-based window, which stores each outcome for each host.
const maxWindow = 100_000

func (b Breaker) resolve(loc *location) Breaker {
	window := loc.field("window")
	b.Window = b.Window.resolve(window)
	b.MinCalls = b.resolveMinCalls(loc.field("min_calls"), window)
	b.Errors = resolvePercent(loc.field("errors"), b.Errors, 50)
	slowAfter, slow := loc.field("slow_after"), loc.field("slow")
	if checkDuration(slowAfter, b.SlowAfter) != 0 {
		b.Slow = resolvePercent(slow, b.Slow, 50)
	} else if b.Slow != 0 && !slowAfter.invalid {
		slow.report("requires slow_after: add slow_after, such as 1s, or remove slow")
	}
	checkRange(loc.field("consecutive"), b.Consecutive, 0, maxCount)
	checkDuration(loc.field("sustained"), b.Sustained)
	maximum := 15 * time.Second
	if b.OpenFor != 0 {
		maximum = b.OpenFor // given alone, it does not grow
	}
	b.OpenFor, b.MaxOpenFor = resolveBackoff(loc, "open_for", b.OpenFor, b.MaxOpenFor, time.Second, maximum)
	b.Probes = resolveCount(loc.field("probes"), b.Probes, 3, 10_000)
	return b
}

func (w Window) resolve(loc *location) Window {
	if w.Calls != 0 && w.Span != 0 {
		loc.reportFatal("has both Calls and Span: keep one")
	}
	checkRange(loc, w.Calls, 1, maxWindow)
	checkRange(loc, w.Span, time.Millisecond, maxDuration)
	return applyDefault(loc, w, Window{Calls: 100})
}

func (b Breaker) resolveMinCalls(loc, window *location) int {
	const def = 20
	if b.Window.Calls == 0 || window.invalid {
		return resolveCount(loc, b.MinCalls, def, maxCount)
	}
	n := resolveCount(loc, b.MinCalls, min(def, b.Window.Calls), maxCount)
	if n > b.Window.Calls {
		loc.report("%d exceeds the window of %d calls: decrease min_calls or increase window", n, b.Window.Calls)
	}
	return n
}
