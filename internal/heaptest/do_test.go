package heaptest_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/seawall-go/seawall"
)

func TestPooledCallsRetainNoKeyOrMarshallingBuffer(t *testing.T) {
	runWithGuard(t, sharedPolicy, func(f *fixture) {
		blocked := make(chan struct{})
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() {
				key := strconv.Itoa(i%2) + payload[:64<<10]
				if _, err := seawall.Do(f.Context(), f.guard, "p", key, func(context.Context) ([]string, error) {
					<-blocked
					return []string{payload[:48<<10]}, nil
				}); err != nil {
					f.Error(err)
				}
			})
		}
		synctest.Wait()
		close(blocked)
		wg.Wait()
		f.assertHeapBelow(4 * mebibyte)
		if count := f.guard.Snapshot().Store.Copies; count != 2 {
			f.Errorf("the cache has %d entries, expected 2", count)
		}
	})
}
