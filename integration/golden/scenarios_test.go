package golden_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/redisstore"
	"github.com/seawall-go/seawall/rules"
)

// policyRules returns rules whose policy "shop" matches every adapter's requests and has these settings.
func policyRules(settings string) string {
	const patterns = `["/products/{id}", "/seawall.test.Catalog/Get"]`
	return fmt.Sprintf("policies: {shop: {inbound: %s, outbound: %[1]s, %s}}\n", patterns, settings)
}

func TestRedisCountersMatchRelease(t *testing.T) {
	request := httpRequest{url: "http://Shop.test:8080/products/7?plan=pro+max", header: []string{"X-User", "ann", "Cookie", "session=abc"}}
	call := grpcRequest{metadata: []string{"x-user", "ann"}}
	keys := map[string]struct {
		by string
		op operation
	}{
		"middleware, no key":        {`[]`, request.serve},
		"middleware, IPv4":          {`ip`, request.serve},
		"middleware, IPv6":          {`ip`, httpRequest{peer: "[2001:db8:1:2::7]:1234"}.serve},
		"middleware, route":         {`route`, request.serve},
		"middleware, host":          {`host`, request.serve},
		"middleware, header":        {`"header:x-user"`, request.serve},
		"middleware, long header":   {`"header:x-user"`, httpRequest{header: []string{"X-User", strings.Repeat("a", 2000)}}.serve},
		"middleware, absent header": {`"header:x-absent"`, request.serve},
		"middleware, query":         {`"query:plan"`, request.serve},
		"middleware, cookie":        {`"cookie:session"`, request.serve},
		"middleware, path":          {`"path:id"`, request.serve},
		"middleware, key function":  {`"key:tenant"`, request.serve},
		"middleware, several keys":  {`["path:id", ip, "header:X-User"]`, request.serve},
		"transport, host":           {`host`, request.send},
		"transport, absent header":  {`"header:x-absent"`, request.send},
		"gRPC server, route":        {`route`, call.serve},
		"gRPC server, metadata":     {`"header:x-user"`, call.serve},
		"gRPC server, fields":       {`["field:sku", "field:buyer.account_id", "field:buyer.plan", "field:buyer.device"]`, call.serve},
		"gRPC client, host":         {`host`, call.send},
		"gRPC client, field":        {`"field:sku"`, call.send},
		"Do, key":                   {`key`, callDo(1)},
		"Do, named key":             {`"key:tenant"`, callDo(1, seawall.Key("tenant", "acme"))},
		"Do, absent key":            {`"header:x-absent"`, callDo(1)},
	}
	scenarios := make(map[string]scenario)
	add := func(name, rulesText string, op operation, opts ...redisstore.Option) {
		scenarios[name] = scenario{rules: rulesText, opts: opts, write: sequence(op, op), read: op, withData: resultLimited, withoutData: resultOK}
	}
	for algorithm, setting := range map[string]string{"window": "quota", "sliding": "sliding: true, quota", "bucket": "rate"} {
		newLimit := func(rate, by string) string { return fmt.Sprintf("{%s: %s, by: %s, fleet: true}", setting, rate, by) }
		for name, key := range keys {
			add(algorithm+", "+name, policyRules("limits: "+newLimit("2/m", key.by)), key.op)
		}
		several := []string{newLimit("9/m", "ip"), newLimit("2/m", "ip"), newLimit("5/m", "ip"), newLimit("20/90m", "ip")}
		add(algorithm+", several limits", policyRules("limits: ["+strings.Join(several, ", ")+"]"), request.serve)
		add(algorithm+", edge", "edge: {limits: "+newLimit("2/m", "ip")+"}", request.serve)
		add(algorithm+", prefix", policyRules("limits: "+newLimit("2/m", "ip")), request.serve, redisstore.Prefix("{shop}"))
	}
	add("bucket, warm-up", policyRules("limits: {rate: 2/m, burst: 6, warmup: 10m, fleet: true}"), request.serve)
	add("window, exception", policyRules(`limits: {quota: 9/m, by: "header:X-User", except: {ann: 2/m}, fleet: true}`), request.serve)
	testScenarios(t, "counters.json", scenarios)
}

var (
	sharedRules = policyRules("read_only: true, last_good: {shared: true}")
	publicRules = policyRules("last_good: {shared: true, public: true}")
)

func TestRedisCacheEntriesMatchRelease(t *testing.T) {
	scenarios := make(map[string]scenario)
	add := func(name, rulesText string, op operation) {
		scenarios[name] = scenario{
			rules: rulesText, write: op, read: withStatus(http.StatusInternalServerError, op),
			withData: resultCached, withoutData: resultFailed,
		}
	}
	for name, c := range map[string]struct {
		request        httpRequest
		responseHeader []string
	}{
		"plain":        {},
		"query":        {request: httpRequest{url: productURL + "?b=2&a=%201"}},
		"long query":   {request: httpRequest{url: productURL + "?q=" + strings.Repeat("a", 1100)}},
		"escaped path": {request: httpRequest{url: "http://Shop.test:8080/products/a%2Fb"}},
		"TLS":          {request: httpRequest{url: "https://shop.test/products/7"}},
		"body":         {request: httpRequest{method: http.MethodPost, body: `{"q":1}`, header: []string{"Content-Type", "application/json"}}},
		"long body":    {request: httpRequest{method: http.MethodPost, body: strings.Repeat("a", 600)}},
		"Vary": {
			httpRequest{header: []string{"Accept-Language", "de", "Accept-Language", "en"}},
			[]string{"Vary", "X-Absent, Accept-Language"},
		},
		"Content-Encoding": {httpRequest{header: []string{"Accept-Encoding", "br"}}, []string{"Content-Encoding", "br"}},
		"credentials":      {httpRequest{header: []string{"Authorization", "Bearer abc"}}, []string{"Cache-Control", "public"}},
		"age":              {responseHeader: []string{"Cache-Control", "max-age=10, stale-if-error=100", "Age", "7"}},
	} {
		add("middleware, "+name, sharedRules, withResponseHeader(c.request.serve, c.responseHeader...))
		add("transport, "+name, sharedRules, withResponseHeader(c.request.send, c.responseHeader...))
	}
	add("middleware, rewritten URL", sharedRules, httpRequest{url: "http://shop.test/eu/products/7?a=1", stripPrefix: "/eu"}.serve)
	add("middleware, rewritten URL and TLS", sharedRules, httpRequest{url: "https://shop.test/eu/products/7", stripPrefix: "/eu"}.serve)
	add("transport, Host header", sharedRules, httpRequest{host: "eu.shop.test"}.send)
	add("gRPC server", sharedRules, grpcRequest{}.serve)
	add("gRPC server, content subtype", sharedRules, grpcRequest{opts: []grpc.CallOption{grpc.CallContentSubtype("proto")}}.serve)
	add("gRPC client", publicRules, grpcRequest{}.send)
	add("gRPC client, authority", publicRules, grpcRequest{opts: []grpc.CallOption{grpc.CallAuthority("eu.catalog.test")}}.send)
	add("Do, string", sharedRules, callDo("text"))
	add("Do, bytes", sharedRules, callDo([]byte{0, 255}))
	add("Do, struct", sharedRules, callDo(product{"kettle", 1999}))
	add("Do, map", sharedRules, callDo(map[string][]int{"a": {1, 2}}))
	testScenarios(t, "entries.json", scenarios)
}

func TestRedisInvalidationsMatchRelease(t *testing.T) {
	get, query := httpRequest{}, httpRequest{url: productURL + "?a=1"}
	put, putQuery := httpRequest{method: http.MethodPut}, httpRequest{method: http.MethodPut, url: query.url}
	scenarios := make(map[string]scenario)
	for name, c := range map[string]struct{ get, invalidate operation }{
		"middleware, write":            {query.serve, put.serve},
		"middleware, write with query": {query.serve, putQuery.serve},
		"middleware, 404":              {get.serve, withStatus(http.StatusNotFound, get.serve)},
		"transport, write":             {get.send, put.send},
		"transport, 404":               {get.send, withStatus(http.StatusNotFound, get.send)},
		"gRPC server, NotFound":        {grpcRequest{}.serve, withStatus(http.StatusNotFound, grpcRequest{}.serve)},
		"gRPC client, NotFound":        {grpcRequest{}.send, withStatus(http.StatusNotFound, grpcRequest{}.send)},
	} {
		s := scenario{
			rules: policyRules("last_good: {shared: true}"), prepare: c.get, write: c.invalidate, read: withStatus(http.StatusInternalServerError, c.get),
			withData: resultFailed, withoutData: resultCached,
		}
		if strings.HasPrefix(name, "gRPC client") {
			s.rules = publicRules
		}
		s.keyKind, s.prepareElsewhere = "copy", true
		scenarios["tombstone, "+name] = s
		s.keyKind, s.prepareElsewhere = "removals", false
		scenarios["message, "+name] = s
	}
	private := httpRequest{header: []string{"Authorization", "Bearer abc"}}
	scenarios["message, private entry"] = scenario{
		rules: policyRules("last_good: {}"), prepare: private.serve, write: put.serve,
		read: withStatus(http.StatusInternalServerError, private.serve), withData: resultFailed, withoutData: resultCached,
	}
	testScenarios(t, "invalidations.json", scenarios)
}

// applyOverride returns an operation that sets an override, which expires after duration unless that is zero.
func applyOverride(kind rules.OverrideKind, name, limit, value string, duration time.Duration) operation {
	return func(r *replica) string {
		override := rules.Override{Kind: kind, Name: name, Limit: limit, Value: value, By: "ann"}
		if duration > 0 {
			override.Until = time.Now().Add(duration).UTC()
		}
		requireNoError(r.t, r.guard.Override(override))
		return ""
	}
}

func TestRedisOverridesMatchRelease(t *testing.T) {
	const rejected = "503 Service Unavailable"
	var (
		get, failGet = operation(httpRequest{}.serve), withStatus(http.StatusInternalServerError, httpRequest{}.serve)
		readFeature  = func(r *replica) string { return r.guard.Feature(r.t.Context(), "reviews").String() }
		readTier     = func(r *replica) string { return r.tiers.Level() }
		waitMinute   = func(*replica) string { time.Sleep(time.Minute); return "" }
		featureRules = "features: {reviews: {}}"
		breakerRules = policyRules("breaker: {consecutive: 1, open_for: 1h}")
		limitRules   = policyRules(`limits: [{quota: 9/m, by: ip}, {quota: 50/m, sliding: true}, {name: user, rate: 9/s, by: ["header:x-user", route]}]`)
		featureOff   = applyOverride(rules.OverrideFeature, "reviews", "", "off", 0)
	)
	testScenarios(t, "overrides.json", map[string]scenario{
		"feature off": {rules: featureRules, write: featureOff, read: readFeature, withData: "off", withoutData: "on"},
		"feature on": {
			rules: "features: {reviews: {enabled: false}}", write: applyOverride(rules.OverrideFeature, "reviews", "", "on", 0),
			read: readFeature, withData: "on", withoutData: "off",
		},
		"feature degraded, with expiry": {
			rules: featureRules, write: applyOverride(rules.OverrideFeature, "reviews", "", "degraded", 30*time.Second),
			read:     func(r *replica) string { return readFeature(r) + ", then " + sequence(waitMinute, readFeature)(r) },
			withData: "degraded, then on", withoutData: "on, then on",
		},
		"feature ended": {
			rules: featureRules, prepare: featureOff, write: applyOverride(rules.OverrideFeature, "reviews", "", "", 0),
			read: readFeature, withData: "on", withoutData: "off",
		},
		"tier": {
			rules: "{}", write: applyOverride(rules.OverrideTier, "prices", "", "2", 0),
			read: readTier, withData: "daily", withoutData: "live",
		},
		"breaker open": {
			rules: breakerRules, write: applyOverride(rules.OverrideBreaker, "shop", "", "open", 0),
			read: get, withData: rejected, withoutData: resultOK,
		},
		"breaker closed": {
			rules: breakerRules, write: applyOverride(rules.OverrideBreaker, "shop", "", "closed", 0),
			read: sequence(failGet, get), withData: resultOK, withoutData: rejected,
		},
		"breaker reset": {
			rules: breakerRules, prepare: failGet, write: applyOverride(rules.OverrideBreaker, "shop", "", "reset", 0),
			read: get, withData: resultOK, withoutData: rejected,
		},
		"limit with a generated name": {
			rules: limitRules, write: applyOverride(rules.OverrideLimit, "shop", "shop-1", "1/m", 0),
			read: sequence(get, get), withData: resultLimited, withoutData: resultOK,
		},
		"limit with a declared name": {
			rules: limitRules, write: applyOverride(rules.OverrideLimit, "shop", "user", "1/m", time.Hour),
			read: sequence(get, get), withData: resultLimited, withoutData: resultOK,
		},
		"edge limit": {
			rules: "edge: {limits: {quota: 9/m}}", write: applyOverride(rules.OverrideLimit, "edge", "edge", "1/m", 0),
			read: sequence(get, get), withData: resultLimited, withoutData: resultOK,
		},
		"purge of every policy": {
			rules: sharedRules, prepare: get, write: applyOverride(rules.OverrideCopies, "", "", "purge", 0), keyKind: "overrides",
			read: failGet, withData: resultFailed, withoutData: resultCached,
		},
		"purge with expiry": {
			rules: sharedRules, write: applyOverride(rules.OverrideCopies, "shop", "", "purge", time.Hour),
			read: sequence(get, failGet), withData: resultFailed, withoutData: resultCached,
		},
	})
}
