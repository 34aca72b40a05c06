package redisstore_test

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ulule/limiter/v3"
	ulule "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/seawall-go/seawall/integration/redistest"
)

// BenchmarkTake compares a connection with ulule's own store, on requests that are all admitted.
func BenchmarkTake(b *testing.B) {
	server := redistest.StartServer(b)
	peer, err := ulule.NewStore(server.Client())
	if err != nil {
		b.Fatal(err)
	}
	r := connectAddress(b, server.Addr)
	for _, load := range []struct{ callers, keys int }{{1, 1}, {64, 1}, {64, 10000}} {
		name := fmt.Sprintf("callers=%d/keys=%d/", load.callers, load.keys)
		b.Run(name+"ulule", func(b *testing.B) {
			runLoad(b, load.callers, load.keys, func(ctx context.Context, key string) bool {
				state, err := peer.Get(ctx, key, limiter.Rate{Period: time.Second, Limit: 1e9})
				return err == nil && !state.Reached
			})
		})
		for _, kind := range []string{"window", "sliding", "bucket"} {
			s := newSpec(algorithms[kind], 1e9, time.Second)
			b.Run(name+kind, func(b *testing.B) {
				runLoad(b, load.callers, load.keys, func(ctx context.Context, key string) bool {
					d, _ := r.Take(ctx, kind, []byte(key), s, r.clock.Now(), 0)
					return d.OK
				})
			})
		}
	}
}

// runLoad gives each caller a cancellable context, as a request has.
func runLoad(b *testing.B, callers, keys int, take func(context.Context, string) bool) {
	b.ReportAllocs()
	var next atomic.Int64
	runConcurrently(callers, 1, func(int) bool {
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		for i := int(next.Add(1)); i <= b.N; i = int(next.Add(1)) {
			if !take(ctx, strconv.Itoa(i%keys)) {
				b.Error("a request was not admitted")
				break
			}
		}
		return true
	})
}
