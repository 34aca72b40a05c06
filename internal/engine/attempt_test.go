package engine

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/policy"
	"github.com/seawall-go/seawall/rules"
	"github.com/seawall-go/seawall/verdict"
)

// hostHandler responds with the attempt's host after 500ms. The host "slow" never responds.
type hostHandler struct{}

func (hostHandler) Header(string) []string                          { return nil }
func (hostHandler) LimitKey(rules.KeyKind, string) (string, bool)   { return "", false }
func (hostHandler) BuildCacheKey(*adapter.CacheKey) bool            { return true }
func (hostHandler) DecodeFallback(adapter.Fallback) (string, error) { return "", nil }
func (hostHandler) DiscardResponse(string)                          {}

func (hostHandler) SendRequest(ctx context.Context, attempt adapter.Attempt) (string, adapter.Result) {
	host := attempt.Info().Host
	if host == "slow" {
		<-ctx.Done()
		return "", adapter.Result{Outcome: verdict.Failure, Err: ctx.Err()}
	}
	time.Sleep(500 * time.Millisecond)
	if recorder := attempt.RecordResponse(adapter.Result{}, adapter.ResponseHead{}); recorder != nil {
		recorder.AppendString(host)
	}
	return host, adapter.Result{}
}

// No executor overlaps attempts, so this test acts as one.
func TestOverlappingAttemptsUseTheirOwnHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, err := rules.Parse([]byte(`policies: {p: {timeout: 1s, breaker: {}, concurrency: {max: 3},
  limits: {quota: 1/h, by: host}, last_good: {shared: true, public: true}}}`))
		if err != nil {
			t.Fatal(err)
		}
		e, err := New(set, policy.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close(func() {})
		endpoint, err := e.NewEndpoint(policy.Outbound, "p")
		if err != nil {
			t.Fatal(err)
		}
		c := new(call)
		c.request, c.responder = adapter.Request{Host: "slow", Path: "/", IsRead: true}, typedResponder[string]{}
		c.init(t.Context(), &endpoint, endpoint.findRoute(c, hostHandler{}), hostHandler{})
		c.newAttempt(1).buildCacheKey() // an executor builds it before attempts overlap

		var goroutines sync.WaitGroup
		for i, host := range []string{"slow", "second", "third"} {
			a := c.newAttempt(i + 1)
			a.host = host
			goroutines.Go(func() {
				var response string
				a.executeAttempt(hostHandler{}, &response)
				if host == "slow" && a.getFailureCause() != verdict.CauseTimeout || host != "slow" && response != host {
					t.Errorf("host %s: unexpected response %q, refusal %v", host, response, a.refusal)
				}
			})
		}
		synctest.Wait()
		if inUse := e.Snapshot().Policies[0].Slots.InUse; inUse != 3 {
			t.Errorf("%d permits are in use during the attempts; expected 3", inUse)
		}
		goroutines.Wait()
		if p := e.Snapshot().Policies[0]; p.Slots.InUse != 0 || len(p.Breakers) != 3 {
			t.Errorf("%d permits are in use, and there are %d breakers; expected 0 and 3", p.Slots.InUse, len(p.Breakers))
		}
	})
}
