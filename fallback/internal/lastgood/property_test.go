package lastgood_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/fallback/internal/lastgood"
	"github.com/seawall-go/seawall/rules"
)

// origin is the request and response that produced a body. The body is its index in a list
// of them.
type origin struct {
	req          request
	cacheControl cacheControl
	at           time.Time
	step         int
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func generateRequest(random *rand.Rand) request {
	req := query(privateRequest(pick(random, "/a", "/b")), pick(random, "", "", "q"))
	req.Direction = pick[uint8](random, lastgood.Inbound, lastgood.Inbound, lastgood.Outbound)
	req.Peer = []byte{pick[byte](random, 1, 1, 2)}
	req.IsIdentityUnknown = req.Direction == lastgood.Outbound && random.IntN(3) == 0
	for _, name := range []string{"Cookie", "X-Api-Key", "X-Zq", "Accept-Language", "Accept-Encoding", "Traceparent"} {
		if random.IntN(5) == 0 {
			req.Header = append(req.Header, fields(name, pick(random, "1", "2"))...)
		}
	}
	random.Shuffle(len(req.Header), func(i, j int) { req.Header[i], req.Header[j] = req.Header[j], req.Header[i] })
	switch random.IntN(8) {
	case 0:
		req.Certificate = []byte(pick(random, "1", "2"))
	case 1:
		req = withCaller(req, pick(random, "", "1", "2"))
	}
	return req
}

func generateCacheControl(random *rand.Rand) cacheControl {
	rarely := func() bool { return random.IntN(8) == 0 }
	return cacheControl{
		NoStore: rarely(), Private: rarely(), Public: rarely(), HasInnerCredentials: rarely(),
		Vary: pick(random, nil, nil, nil, []string{"Cookie"}, []string{"Accept-Encoding"}, []string{"Traceparent", "Accept-Language"}),
	}
}

func identity(req *request) string {
	if req.HasCaller {
		return "named " + req.Caller
	}
	var header []string
	for _, f := range req.Header {
		if f.Name != "Traceparent" {
			header = append(header, f.Name+f.Value)
		}
	}
	slices.Sort(header)
	return fmt.Sprintf("%q %q %q", header, req.Peer, req.Certificate)
}

func sameTarget(a, b *request) bool {
	return a.Direction == b.Direction && a.Path == b.Path && a.Query == b.Query
}

// allows is a model of the rules, independent of the store. It reports whether req may be
// served o's body.
func (o *origin) allows(req *request) bool {
	p, t := &o.req, o.cacheControl
	differs := func(name string) bool { return p.Header.Get(name) != req.Header.Get(name) }
	if !sameTarget(p, req) || t.NoStore || time.Since(o.at) > req.MaxAge || slices.ContainsFunc(t.Vary, differs) {
		return false
	}
	signedIn := t.HasInnerCredentials || p.Caller != "" || p.Certificate != nil || p.Header.Get("Cookie")+p.Header.Get("X-Api-Key") != ""
	if p.Shared && req.Shared && !t.Private && (t.Public || !signedIn) {
		return true
	}
	known := p.Caller != ""
	if !p.HasCaller && !p.IsIdentityUnknown && !req.IsIdentityUnknown && !t.HasInnerCredentials {
		known = p.Direction == lastgood.Outbound || signedIn || p.Header.Get("X-Zq") != ""
	}
	return known && identity(p) == identity(req)
}

func TestNoOneReceivesABodyMadeForAnother(t *testing.T) {
	for seed := range uint64(4) {
		runWithRemote(t, strconv.FormatUint(seed, 10), func(t *testing.T, m *memoryRemote, a *replica) {
			random, replicas := rand.New(rand.NewPCG(seed, 7)), []*replica{a, m.addReplica(t)}
			var origins []origin
			removed := map[string]int{} // the step at which a replica last rejected a caller
			isShared, maxAge, hits := true, time.Minute, 0
			r, req := a, generateRequest(random)
			for step := range 2500 {
				if random.IntN(4) > 0 { // or else the same caller comes again
					r, req = pick(random, replicas...), generateRequest(random)
				}
				req.Shared, req.MaxAge = isShared, maxAge
				callerName := fmt.Sprintf("%p %v", r, []any{req.Direction, req.Path, req.Query, req.HasCaller, req.Caller, req.IsIdentityUnknown, req.Peer, req.Certificate, req.Header})
				time.Sleep(time.Duration(1+random.IntN(50)) * time.Millisecond)
				switch n := random.IntN(200); {
				case n < 80:
					origins = append(origins, origin{req, generateCacheControl(random), time.Now(), step})
					r.store(req, origins[len(origins)-1].cacheControl, strconv.Itoa(len(origins)-1)+strings.Repeat(" ", random.IntN(99)))
				case n < 84:
					r.InvalidateGone(r.beginRequest(req))
					removed[callerName] = step
				case n < 88:
					r.DenyCaller(r.beginRequest(req))
					r.assertBody(req, miss)
				case n < 90:
					r.InvalidateURL(req.Direction, req.Host, req.Path, req.Query, r.clock.Now())
					removed[callerName] = step
				case n < 92:
					isShared, maxAge = random.IntN(3) > 0, pick(random, time.Minute, 3*time.Second)
					r.Update(pick(random, largeLimits, rules.Store{MaxBytes: 32 << 10, MaxBody: 80}))
					m.runLocked(func() { m.down = random.IntN(4) == 0 })
				default:
					if body := r.body(req); body != miss {
						hits++
						i, _ := strconv.Atoi(strings.TrimSpace(body))
						if o := origins[i]; !o.allows(&req) || o.step < removed[callerName] {
							t.Fatalf("step %d: %+v\nwas given the response to %+v", step, req, o)
						}
					}
				}
			}
			if hits < 200 {
				t.Errorf("only %d hits", hits)
			}
		})
	}
}
