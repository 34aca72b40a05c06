package httpmw_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/httpmw"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

func pickRandom[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func generateRules(random *rand.Rand) string {
	keys := []string{"inbound: [/]", "outbound: [/]"}
	for _, choices := range [][]string{
		{"last_good: {}", "last_good: {shared: true}", "last_good: {shared: true, max_age: 2s}"},
		{"limits: {quota: 3/s, by: ip}", "limits: {rate: 2/s, wait: 1s}", "limits: [{quota: 4/s, sliding: true}, {rate: 9/s, by: route}]"},
		{"breaker: {consecutive: 2}", "breaker: {window: 4, min_calls: 2, probes: 1}"},
		{"concurrency: {max: 1}", "concurrency: {adaptive: true}"},
		{"timeout: 1s"}, {"retry: {}"}, {"default: {body: default}", "degrade: never"},
	} {
		if random.IntN(3) > 0 {
			keys = append(keys, pickRandom(random, choices...))
		}
	}
	return "policies: {p: {" + strings.Join(keys, ", ") + "}}"
}

// generateHandler always responds with step as its body.
func generateHandler(random *rand.Rand, step string) http.HandlerFunc {
	status := pickRandom(random, 200, 200, 200, 302, 401, 401, 404, 429, 500, 500)
	field := pickRandom(random, "X-A: 1", "X-A: 1", "X-A: 2", "Cache-Control: no-store", "Cache-Control: private", "Cache-Control: public",
		"Vary: Accept", "Set-Cookie: a=b", "Retry-After: 1", "Content-Type: text/event-stream", verdict.Header+": tier; cause=failure")
	delay, flushes := pickRandom(random, 0, 0, 0, 2*time.Second), random.IntN(4) == 0
	return func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(delay)
		addFields(w.Header(), []string{field})
		w.WriteHeader(status)
		_, _ = io.WriteString(w, step)
		if flushes {
			flush(w)
		}
	}
}

// The sequences are short, because some states occur only in a new or nearly empty guard.
func TestRandomSequencesGiveRealMarkedOrRejectedResponses(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			g := newGuard(t, generateRules(random))
			var handler http.HandlerFunc
			client := newInProcessClient(g, seed%2 == 0, func(w http.ResponseWriter, r *http.Request) { handler(w, r) })
			for i := range 25 {
				step := fmt.Sprint("step ", i)
				handler = generateHandler(random, step)
				r := httptest.NewRequestWithContext(t.Context(), pickRandom(random, "GET", "GET", "GET", "GET", "PUT"), baseURL+"/", nil)
				addFields(r.Header, []string{pickRandom(random, "Accept: a", "Accept: b", "Authorization: ann")})
				if resp, err := client.RoundTrip(r); err == nil {
					body, err := io.ReadAll(resp.Body)
					requireNoError(t, resp.Body.Close())
					isSubstitute := resp.Header.Get(verdict.Header) != "" || resp.Header.Get("Content-Type") == "application/problem+json"
					if err == nil && string(body) != step && !isSubstitute {
						t.Fatalf("seed %d, %s: got %d %q", seed, step, resp.StatusCode, body)
					}
				}
				if random.IntN(10) == 0 {
					set, err := rules.Parse([]byte(generateRules(random)))
					requireNoError(t, err)
					requireNoError(t, g.Apply(set))
				}
				time.Sleep(pickRandom(random, 0, 0, time.Second))
			}
			for _, p := range g.Snapshot().Policies {
				if p.Slots != nil && p.Slots.InUse != 0 {
					t.Fatalf("seed %d: %d permits are still in use", seed, p.Slots.InUse)
				}
			}
		})
	}
}

// newInProcessClient reaches h through the middleware, or else through the transport.
func newInProcessClient(g *seawall.Guard, inbound bool, h http.HandlerFunc) http.RoundTripper {
	if inbound {
		h = httpmw.Middleware(g)(h).ServeHTTP
	}
	direct := transportFunc(func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		h(w, r)
		return w.Result(), nil
	})
	if inbound {
		return direct
	}
	return httpmw.Transport(g, direct)
}
