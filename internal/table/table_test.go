package table_test

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/table"
)

// useCounts is a table of each key's number of uses since it was inserted.
type useCounts struct {
	*table.Table[int]
	hasher table.Hasher
}

func newUseCounts(capacity int) useCounts {
	return useCounts{table.New[int](capacity), table.NewHasher()}
}

func (c useCounts) hashKey(key int) table.Hash { return c.hasher.HashBytes([]byte(strconv.Itoa(key))) }

func (c useCounts) recordUse(key int, now time.Duration) (n int) {
	c.Upsert(c.hashKey(key), clock.Time(now), func(v *int, _ clock.Time) table.Usage {
		*v++
		n = *v
		return table.Usage{TTL: time.Minute, Weight: 1}
	})
	return n
}

func TestCapacityIsNeverExceeded(t *testing.T) {
	for _, capacity := range []int{1, 2, 100, 8192} {
		c := newUseCounts(capacity)
		for i := range 2*capacity + 10 {
			c.recordUse(i, 0)
		}
		if c.Len() != capacity {
			t.Errorf("Len() = %d, expected %d", c.Len(), capacity)
		}
	}
}

func TestSingleUseKeysDoNotEvictRepeatedKeys(t *testing.T) {
	c := newUseCounts(100)
	for i := range 160 {
		c.recordUse(i/2, 0)
	}
	for i := range 10_000 {
		c.recordUse(1000+i, 0)
	}
	for i := range 80 {
		if c.recordUse(i, 0) != 3 {
			t.Fatalf("key %d was evicted", i)
		}
	}
}

func TestNewKeyIsRetainedAmongFrequentKeys(t *testing.T) {
	c := newUseCounts(100)
	for i := range 5000 {
		c.recordUse(i%100, 0)
	}
	for i := range 100 {
		if n := c.recordUse(-1, 0); n != i+1 {
			t.Fatalf("the new key was evicted after %d uses", i)
		}
		for j := range 3 {
			c.recordUse(1000+3*i+j, 0)
		}
	}
}

func TestUsesOfExistingKeyRemoveExpiredKeys(t *testing.T) {
	c := newUseCounts(1000)
	for i := range 1000 {
		c.recordUse(i, 0)
	}
	for range 50_000 {
		c.recordUse(0, time.Hour)
	}
	if c.Len() != 1 {
		t.Errorf("Len() = %d, expected 1", c.Len())
	}
}

func TestUpdateIfPresentInsertsNothingAndTimeIsMonotonic(t *testing.T) {
	c := newUseCounts(10)
	c.recordUse(1, time.Second)
	var seen []clock.Time
	for key := range 3 {
		c.UpdateIfPresent(c.hashKey(key), 0, func(_ *int, now clock.Time) { seen = append(seen, now) })
	}
	if c.Len() != 1 || !slices.Equal(seen, []clock.Time{clock.Time(time.Second)}) {
		t.Errorf("Len() = %d, updated at %v", c.Len(), seen)
	}
}

func TestResizeLosesNoUse(t *testing.T) {
	c := newUseCounts(100)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 5000 {
				c.recordUse(i%50, 0)
			}
		})
	}
	for i := range 40 {
		c.Resize(100<<(i%14), 0)
	}
	wg.Wait()
	for key := range 50 {
		if n := c.recordUse(key, 0); n != 401 {
			t.Fatalf("key %d: %d uses, expected 401", key, n)
		}
	}
}
