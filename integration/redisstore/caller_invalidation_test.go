package redisstore_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/seawall-go/seawall/integration/redistest"
)

func TestRejectionInvalidatesCallersEntryOnOtherReplica(t *testing.T) {
	t.Parallel()
	const ann, bob = "Authorization: ann", "Authorization: bob"
	for _, c := range []struct {
		request string
		status  int32
	}{{"GET /account", 401}, {"GET /account", 403}, {"GET /account", 404}, {"GET /products/1", 403}} {
		addr := redistest.Start(t)
		first, second := startService(t, addr, shopRules), startService(t, addr, shopRules)
		second.sendRequest(c.request)
		second.sendRequest(c.request, ann)
		second.sendRequest(c.request, bob)
		second.status.Store(http.StatusInternalServerError)
		if code := second.sendRequest(c.request, ann).Code; code != http.StatusOK {
			t.Fatalf("%v: status = %d before the rejection, expected 200", c, code)
		}
		first.status.Store(c.status)
		first.sendRequest(c.request, ann)
		start := time.Now()
		redistest.WaitUntil(t, recoveryTimeout, "the invalidation", func() bool { return second.sendRequest(c.request, ann).Code != http.StatusOK })
		t.Logf("%v: invalidated after %v", c, time.Since(start))
		if code := second.sendRequest(c.request, bob).Code; code != http.StatusOK {
			t.Errorf("%v: another caller's status = %d, expected 200", c, code)
		}
	}
}

func TestPrivateRouteAppliesToRunningAndNewReplicas(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t)
	first, second := startService(t, addr, shopRules), startService(t, addr, shopRules)
	second.sendRequest("GET /products/1", "X-Unlisted: 1")
	second.status.Store(http.StatusInternalServerError)
	startFailingService(t, addr, shopRules).waitForStatus("GET /products/1", http.StatusOK)

	first.status.Store(http.StatusUnauthorized)
	first.sendRequest("GET /products/2")
	second.waitForStatus("GET /products/1", http.StatusInternalServerError)
	if code := startFailingService(t, addr, shopRules).sendRequest("GET /products/1").Code; code != http.StatusInternalServerError {
		t.Errorf("a new replica's status = %d, expected 500", code)
	}
}
