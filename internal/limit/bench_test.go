package limit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

// BenchmarkTake times admitted calls, a microsecond apart, without the caller's
// clock read. keys=0 is the unkeyed count.
func BenchmarkTake(b *testing.B) {
	for _, a := range algorithms {
		for _, n := range []int{0, 1, 1024, 100_000} {
			b.Run(fmt.Sprintf("%s/keys=%d", a.name, n), func(b *testing.B) {
				c, s := newCounter(), newSpec(a.Algorithm, 200_000, 100*ms)
				keys := make([][]byte, max(n, 1))
				for i := range n {
					keys[i] = makeKey(i)
					c.Take(keys[i], s, 0, 0)
				}
				var now clock.Time
				i := 0
				b.ReportAllocs()
				for b.Loop() {
					now = now.Add(time.Microsecond)
					if !c.Take(keys[i], s, now, 0).OK {
						b.Fatal("rejected")
					}
					if i++; i == len(keys) {
						i = 0
					}
				}
			})
		}
	}
}

// BenchmarkTakeFromPartialBucket times calls to a bucket that is neither full nor empty.
func BenchmarkTakeFromPartialBucket(b *testing.B) {
	for name, k := range map[string][]byte{"unkeyed": nil, "keyed": makeKey(1)} {
		b.Run(name, func(b *testing.B) {
			c, s := newCounter(), newBucketSpec(1000, 2e9, 0)
			for now := clock.Time(0); b.Loop(); now += 1000 {
				c.Take(k, s, now, 0)
			}
		})
	}
}

func BenchmarkReject(b *testing.B) {
	for _, a := range algorithms {
		b.Run(a.name, func(b *testing.B) {
			c, s, k := newCounter(), newSpec(a.Algorithm, 1, time.Hour), makeKey(1)
			c.Take(k, s, 0, 0)
			for b.Loop() {
				if c.Take(k, s, 1, 0).OK {
					b.Fatal("admitted")
				}
			}
		})
	}
}

// BenchmarkTenMillionKeys is TestKeyScanIsBoundedAndKeepsLimitedKeys at full size.
func BenchmarkTenMillionKeys(b *testing.B) {
	for _, a := range algorithms {
		b.Run(a.name, func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(runKeyScan(b, a.Algorithm, 1_000_000, 10_000_000), "B/key")
			}
		})
	}
}
