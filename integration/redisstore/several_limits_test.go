package redisstore_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/seawall-go/seawall/integration/redistest"
)

// runForEachRule passes test a shared limit that admits two requests in a day,
// and nothing more for twelve hours.
func runForEachRule(t *testing.T, test func(t *testing.T, rule string)) {
	t.Parallel()
	for name, rule := range map[string]string{"window": "quota: 2/24h", "sliding": "quota: 2/24h, sliding: true", "bucket": "rate: 2/24h"} {
		t.Run(name, func(t *testing.T) { test(t, rule+", fleet: true") })
	}
}

func buildRulesWithLimits(limits string) string {
	return "fleet: {timeout: 10s}\npolicies: {p: {inbound: /, limits: [" + limits + "]}}"
}

func TestRetryAfterCoversUncheckedSharedLimit(t *testing.T) {
	runForEachRule(t, func(t *testing.T, rule string) {
		s := startService(t, redistest.Start(t), buildRulesWithLimits("{quota: 2/h, fleet: true}, {"+rule+"}"))
		s.sendRequest("GET /")
		s.sendRequest("GET /")
		w := s.sendRequest("GET /")
		if seconds, _ := strconv.Atoi(w.Header().Get("Retry-After")); w.Code != http.StatusTooManyRequests || seconds < 11*3600 {
			t.Errorf("actual: %d, to be retried after %ds", w.Code, seconds)
		}
	})
}

func TestRejectedUserDoesNotConsumeSharedTenantLimit(t *testing.T) {
	runForEachRule(t, func(t *testing.T, rule string) {
		s := startService(t, redistest.Start(t), buildRulesWithLimits(`{quota: 5/h, by: "header:X-Tenant", fleet: true}, {by: "header:X-User", `+rule+"}"))
		for i, expected := range []int{2, 2, 1} {
			actual := runConcurrently(1, 20, func(int) bool {
				return s.sendRequest("GET /", "X-Tenant: shop", "X-User: "+strconv.Itoa(i)).Code == http.StatusOK
			})
			if actual != expected {
				t.Errorf("user %d was served %d times, expected %d", i, actual, expected)
			}
		}
	})
}
