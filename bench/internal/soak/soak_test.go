//go:build !race

// The soak test needs an idle machine, so CI runs it separately and without the
// race detector.

package soak_test

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/seawall-go/seawall/bench/internal/redisproc"
	"github.com/seawall-go/seawall/bench/internal/soak"
)

func TestHeapAndGoroutinesStayFlat(t *testing.T) {
	if os.Getenv("SEAWALL_SOAK") != "1" {
		t.Skip("takes over a minute on an idle machine: set SEAWALL_SOAK=1 to run it")
	}
	if _, err := exec.LookPath(redisproc.Program); err != nil && os.Getenv("SEAWALL_REQUIRE_REDIS") != "1" {
		t.Skip(err)
	}
	r, err := soak.Run(t.Context(), 20*time.Second, 1)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%+v", r)
	if r.HeapGrowth() > soak.MaxHeapGrowth {
		t.Errorf("the heap grew by %.1f%%", r.HeapGrowth())
	}
	if r.GoroutineGrowth() > soak.MaxGoroutineGrowth {
		t.Errorf("goroutines grew by %d", r.GoroutineGrowth())
	}
	if r.LeakedGoroutines > 0 {
		t.Errorf("%d goroutines outlived Close", r.LeakedGoroutines)
	}
	for kind, e := range r.Outcomes {
		if e.Real+e.Degraded == 0 || e.Errors == 0 {
			t.Errorf("%s has no successful call or no failed call: %+v", kind, e)
		}
	}
	for _, read := range []string{"HTTP read", "gRPC unary", "Do"} {
		if r.Outcomes[read].Degraded == 0 {
			t.Errorf("%s was never degraded", read)
		}
	}
}
