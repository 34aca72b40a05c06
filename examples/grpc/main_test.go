package main

import (
	"context"
	"net"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/seawall-go/seawall/integration/redistest"
)

// expectedOutput omits the attributes of each event after its policy.
const expectedOutput = `Healthy: the server responds, and the client caches the response.
  storefront gets kettle: 12 in stock
Traffic spike: the server rejects only the scraper.
  scraper gets teapot: 4 in stock
  scraper gets teapot: 4 in stock
  scraper gets teapot: 4 in stock
    seawall: block policy=shelf
  scraper gets teapot: ResourceExhausted: Too many calls. Please slow down.
    seawall: block policy=shelf
  scraper gets teapot: ResourceExhausted: Too many calls. Please slow down.
  storefront gets kettle: 12 in stock
Outage: reads get the cached response or the default, the breaker opens, and a write fails.
    seawall: degrade policy=stock
  storefront gets kettle: 12 in stock (last-good; cause=failure)
    seawall: degrade policy=stock
  storefront gets kettle: 12 in stock (last-good; cause=failure)
    seawall: trip policy=stock
    seawall: degrade policy=stock
  storefront gets kettle: 12 in stock (last-good; cause=failure)
    seawall: block policy=stock
    seawall: degrade policy=stock
  storefront gets kettle: 12 in stock (last-good; cause=breaker-open)
    seawall: block policy=stock
    seawall: degrade policy=stock
  storefront gets teapot: ask in store (default; cause=breaker-open)
  storefront reserves kettle: Unavailable: database is down
Recovery: a probe succeeds, and the breaker closes.
  storefront reserves kettle: 11 in stock
    seawall: recover policy=stock
  storefront gets kettle: 11 in stock
`

func TestScenarioPrintsExpectedOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lis := bufconn.Listen(1 << 16)
		var out strings.Builder
		err := run(&out, lis, "", grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return lis.DialContext(ctx)
		}))
		if got := regexp.MustCompile(`(policy=\w+).*`).ReplaceAllString(out.String(), "$1"); err != nil || got != expectedOutput {
			t.Errorf("error %v, output:\n%s", err, got)
		}
	})
}

func TestRunsWithSameRedisShareQuota(t *testing.T) {
	addr := redistest.Start(t)
	for _, expected := range []int{3, 0} {
		lis, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		if err := run(&out, lis, addr); err != nil || strings.Count(out.String(), "scraper gets teapot: 4") != expected {
			t.Errorf("error %v, expected %d successful scraper calls:\n%s", err, expected, &out)
		}
	}
}
