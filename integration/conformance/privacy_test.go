package conformance

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

var privacy = []behaviour{
	{"no caller receives another caller's body in a random sequence of calls", all, func(f *fixture) {
		f.extraSections = `store: {max_bytes: 64KiB}` // small, so that memory is reused
		f.start(`last_good: {}`)
		var served int
		for seed := range uint64(3) {
			c := callerSet{fixture: f, random: rand.New(rand.NewPCG(seed, uint64(f.behavesLike))), seed: seed}
			served += c.runOverlappingCalls(25)
		}
		if served < 30 {
			f.Errorf("%d cache entries were served, expected at least 30", served)
		}
	}},
}

// callerSet generates calls from several callers, each of which differs from the first in one attribute.
type callerSet struct {
	*fixture
	random *rand.Rand
	seed   uint64
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// runOverlappingCalls sends rounds of concurrent calls, and returns the number served from the cache.
func (c *callerSet) runOverlappingCalls(rounds int) (served int) {
	callers := c.generateCallers()
	for range rounds {
		var calls []*exchange
		for range 8 {
			calls = append(calls, c.launchCall(c.generateCall(pick(c.random, callers...))))
		}
		c.advanceTime(10 * ms)
		pick(c.random, calls...).cancel()
		if c.random.IntN(3) == 0 {
			c.reload()
		}
		c.advanceTime(pick(c.random, 100*ms, 2*time.Second))
		for _, x := range calls {
			if x.wait().code == 200 && x.err == nil && x.text != "default" {
				owner, _, _ := strings.Cut(x.text, "#")
				x.assert(owner == formatIdentity(x.call), "a body for %q, with seed %d", formatIdentity(x.call), c.seed)
			}
			if strings.HasPrefix(x.marker, "last-good") {
				served++
			}
		}
	}
	return served
}

// generateCallers returns callers that the adapter can distinguish. All have
// credentials, so their entries are private even under shared.
func (c *callerSet) generateCallers() []call {
	callers := []call{{user: "ann"}, {user: "bob"}}
	for range 2 {
		if c.is(grpcClient | function) { // these identify a caller by call.user only
			callers = append(callers, call{user: pick(c.random, "an", "Ann", "ann/1", "annn")})
			continue
		}
		name := pick(c.random, "Authorization", "Cookie", "X-Api-Key", "X-Secret-Handshake", fmt.Sprint("X-", c.random.Uint32()))
		callers = append(callers, call{user: "ann", header: header{name: pick(c.random, "a", "b", "a,b", "ann")}})
	}
	if c.is(servers) {
		callers = append(callers, pick(c.random, call{user: "ann", certificate: "a"}, call{user: "ann", addr: "192.0.2.2"}))
	}
	return callers
}

func (c *callerSet) generateCall(caller call) call {
	caller.item, caller.addr = pick(c.random, "1", "11"), cmp.Or(caller.addr, "192.0.2.1")
	caller.backend = pick(c.random, backend{}, backend{}, backend{}, backend{}, backend{}, failure, failure, failure,
		backend{status: 429}, backend{status: pick(c.random, 401, 404)}, backend{panics: true}, backend{ignoresContext: true})
	caller.latency = pick(c.random, 0, 0, 10*ms, 20*ms, 30*ms)
	caller.body = formatIdentity(caller) + "#" + strings.Repeat("x", c.random.IntN(300))
	return caller
}

func formatIdentity(c call) string {
	return fmt.Sprint(c.user, "|", c.header, "|", c.certificate, "|", c.addr, "|", c.item)
}

func (c *callerSet) reload() {
	policy := pick(c.random, `last_good: {}`, `last_good: {}`, `last_good: {shared: true}`, `last_good: {max_age: 5s}`)
	for _, key := range []string{
		`timeout: 20ms`, `breaker: {consecutive: 3}`, `concurrency: {max: 4}`,
		`limits: {rate: 6/s}, degrade_on_limit: true`, `default: {body: '"default"'}`,
	} {
		if c.random.IntN(3) == 0 {
			policy += ", " + key
		}
	}
	c.apply(policy)
}
