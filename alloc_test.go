//go:build !race

// Under the race detector, sync.Pool discards items at random, which adds allocations.

package seawall_test

import (
	"testing"

	"github.com/seawall-go/seawall"
)

func TestDoAllocations(t *testing.T) {
	const baseKeys = "limits: [{rate: 1000000/s}], breaker: {}, read_only: true"
	for keys, maxAllocs := range map[string]float64{
		baseKeys:                              1,
		baseKeys + ", last_good: {}":          2,
		baseKeys + ", timeout: 1m, retry: {}": 4,
	} {
		f := newFixture(t, formatPolicy(keys))
		allocs := testing.AllocsPerRun(200, func() {
			_, err := seawall.Do(t.Context(), f.Guard, "p", "key", succeed)
			assertNoError(t, err)
		})
		if allocs > maxAllocs {
			t.Errorf("%s: %v allocations, expected at most %v", keys, allocs, maxAllocs)
		}
	}
}
