package httpmw_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/seawall-go/seawall"
)

func (r response) assertProblem(status int, detail string) response {
	r.fixture.Helper()
	r.assertStatus(status).assertField("Content-Type", "application/problem+json")
	var problem struct {
		Title, Detail string
		Status        int
	}
	if err := json.Unmarshal([]byte(r.body), &problem); err != nil ||
		problem.Status != status || problem.Title != http.StatusText(status) || problem.Detail != detail {
		r.fixture.Errorf("the problem is %s, expected status %d and detail %q", r.body, status, detail)
	}
	return r
}

func TestRejectionIsProblemWithPolicyMessage(t *testing.T) {
	runOnSockets(t, middlewareOnly, func(s *fixture) {
		s.outer = addPerRequestFields
		s.start(`limits: {quota: 1/h}, message: 'Say "when" <b>é'`)
		s.get(respondOK("fresh"), "/")
		s.get(failingHandler, "/", "X-Request-Id: 7").assertProblem(429, `Say "when" <b>é`).assertField("X-Stamp", "7")
		s.do(s.newRequest("HEAD", "/", nil)).assertResponse(429, "")
		s.apply(`breaker: {consecutive: 1, open_for: 1h}, message: Later.`)
		s.get(failingHandler, "/")
		s.get(failingHandler, "/").assertProblem(503, "Later.")
		s.sections = `edge: {deny: 127.0.0.0/8}`
		s.apply(``)
		s.get(failingHandler, "/").assertProblem(403, "").assertField("Retry-After")
	})
}

func TestRateLimitFieldsCountDown(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.start(`limits: {quota: 3/m}, last_good: {}`)
		s.get(respondOK("good"), "/").assertField("RateLimit-Policy", `"site";q=3;w=60`).assertField("RateLimit", `"site";r=2;t=60;a=2;w=60`).assertField("Retry-After")
		time.Sleep(10500 * time.Millisecond)
		s.get(failingHandler, "/").assertLastGood("good").assertField("RateLimit", `"site";r=1;t=50;a=1;w=50`)
		s.get(failingHandler, "/b").assertNoFallback().assertField("RateLimit", `"site";r=0;t=50;a=0;w=50`)
		s.get(failingHandler, "/").assertStatus(429).
			assertField("RateLimit-Policy", `"site";q=3;w=60`).assertField("RateLimit", `"site";r=0;t=50;a=0;w=50`).assertField("Retry-After", "50")
	})
}

func TestRateLimitFieldsReportLeastRemainingLimit(t *testing.T) {
	runWithFakeClock(t, middlewareOnly, func(s *fixture) {
		s.sections = `edge: {limits: {name: daily, quota: 5/day}}`
		s.start(``)
		emptyHandler := func(http.ResponseWriter, *http.Request) {}
		s.get(emptyHandler, "/").assertField("RateLimit-Policy", `"daily";q=5;w=86400`)
		s.apply(`limits: {name: burst, quota: 1/100ms}, timeout: 1s`)
		s.get(blockUntilCancelled, "/").assertStatus(504).assertField("RateLimit-Policy", `"burst";q=10;w=1`).assertField("RateLimit", `"burst";r=0;t=1;a=0;w=1`)
		s.apply(`limits: {quota: 9/m, by: "header:X-Visitor", except: {"1": 2/m}}`)
		s.get(respondOK("", `Ratelimit: "upstream";r=7;t=1`), "/").assertField("RateLimit", `"upstream";r=7;t=1`, `"site";r=1;t=60;a=1;w=60`)
	})
}

func TestRateLimitFieldsRequireEnforcedInboundLimit(t *testing.T) {
	runOnSockets(t, bothAdapters, func(s *fixture) {
		s.start(``)
		policies := []string{`breaker: {}`, `limits: {quota: 9/m, enforce: 0%}`, `limits: {quota: 9/m}, enforce: 0%`}
		if s.layout == asTransport {
			policies = append(policies, `limits: {quota: 9/m}`)
		}
		for _, policy := range policies {
			s.apply(policy)
			s.get(respondOK(""), "/").assertField("RateLimit").assertField("RateLimit-Policy")
		}
	})
}

func TestTransportRejectionIsError(t *testing.T) {
	runWithFakeClock(t, transportOnly, func(s *fixture) {
		s.start(`limits: {quota: 1/m}`)
		s.get(failingHandler, "/")
		resp, err := s.client.Transport.RoundTrip(s.newRequest("GET", "/", nil))
		if refusal, ok := errors.AsType[*seawall.Refusal](err); resp != nil || !ok || refusal.Policy != "site" || refusal.RetryAfter < time.Minute {
			s.Errorf("got %v and %v, expected only a rejection by policy site, with a RetryAfter of one minute", resp, err)
		}
	})
}
