package table_test

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/seawall-go/seawall/internal/table"
)

func getOrCreate(m *table.Map[string], key string) (created bool) {
	m.GetOrCreate(key, func() string { created = true; return key })
	return created
}

func TestMapCreatesEachValueOnce(t *testing.T) {
	m := table.NewMap[int](10)
	var created atomic.Int32
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 2000 {
				if v := m.GetOrCreate(strconv.Itoa(i%5), func() int { created.Add(1); return i % 5 }); v != i%5 {
					t.Errorf("key %d has value %d", i%5, v)
				}
			}
		})
	}
	wg.Wait()
	if got := slices.Sorted(m.All()); created.Load() != 5 || !slices.Equal(got, []int{0, 1, 2, 3, 4}) {
		t.Errorf("created %d, values = %v", created.Load(), got)
	}
}

func TestMapKeepsFrequentKeyDuringScanUntilItExpires(t *testing.T) {
	m := table.NewMap[string](20)
	for range 1000 {
		getOrCreate(m, "frequent")
	}
	for i := range 10_000 {
		getOrCreate(m, strconv.Itoa(i))
		if i < 5000 && i%500 == 0 && getOrCreate(m, "frequent") {
			t.Fatalf("evicted after %d keys", i)
		}
	}
	if values := slices.Collect(m.All()); len(values) != 20 || slices.Contains(values, "frequent") || !getOrCreate(m, "frequent") {
		t.Errorf("values = %v", values)
	}
}

func TestMapMayBeUsedWhileIterating(t *testing.T) {
	m := table.NewMap[string](10)
	getOrCreate(m, "a")
	for v := range m.All() {
		getOrCreate(m, v+v)
	}
	if got := slices.Sorted(m.All()); !slices.Equal(got, []string{"a", "aa"}) {
		t.Errorf("values = %v", got)
	}
}

func BenchmarkGetOrCreate(b *testing.B) {
	m := table.NewMap[string](100)
	b.ReportAllocs()
	for b.Loop() {
		getOrCreate(m, "bank.internal:443")
	}
}
