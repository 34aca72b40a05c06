package limit_test

import (
	"encoding/binary"
	"runtime"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/limit"
)

func measureHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// runKeyScan sends single-use keys after two clients have exhausted their quota, and
// returns the bytes per stored key. Those clients call again every 3*maxKeys keys.
func runKeyScan(t testing.TB, a limit.Algorithm, maxKeys, distinct int) float64 {
	before := measureHeap()
	keys, s := limit.NewKeyTable(clock.New(), maxKeys), newSpec(a, 5, time.Hour)
	c := keys.NewCounter()
	rejected, exhausted := keyCounter{c, []byte("rejected")}, keyCounter{c, []byte("exhausted")}
	rejected.countAdmitted(s, 0, 6)
	exhausted.countAdmitted(s, 0, 5)
	k := makeKey(0)
	for i := 1; i <= distinct; i++ {
		binary.BigEndian.PutUint64(k, uint64(i))
		if !c.Take(k, s, clock.Time(i), 0).OK {
			t.Fatalf("new key %d was rejected", i)
		}
		if i%(3*maxKeys) == 0 && rejected.countAdmitted(s, 0, 1)+exhausted.countAdmitted(s, 0, 1) > 0 {
			t.Fatalf("a limited client was admitted after %d keys", i)
		}
	}
	size := measureHeap() - before
	if n := keys.Len(); n > maxKeys || n < maxKeys*9/10 {
		t.Fatalf("Len() = %d with maxKeys = %d", n, maxKeys)
	}
	return size / float64(keys.Len())
}

func TestKeyScanIsBoundedAndKeepsLimitedKeys(t *testing.T) {
	for _, a := range algorithms {
		t.Run(a.name, func(t *testing.T) {
			runKeyScan(t, a.Algorithm, 100, 5_000)
			if size := runKeyScan(t, a.Algorithm, 10_000, 31_000); size > 200 {
				t.Errorf("%.0f bytes per key", size)
			}
		})
	}
}

func TestLimitedKeyIsNotEvictedByRepeatedKeys(t *testing.T) {
	c, s := limit.NewKeyTable(clock.New(), 100).NewCounter(), newSpec(limit.Window, 20, time.Hour)
	limited := keyCounter{c, []byte("limited")}
	limited.countAdmitted(s, 0, 21)
	for i := range 2000 {
		keyCounter{c, makeKey(i)}.countAdmitted(s, 0, 1+i%20)
	}
	limited.assertAdmitted(t, s, 0, 0)
}

func TestExpiredKeysAreRemoved(t *testing.T) {
	for _, a := range algorithms {
		keys, s := limit.NewKeyTable(clock.New(), 1_000_000), newSpec(a.Algorithm, 1, time.Second)
		c := keys.NewCounter()
		for i := range 20_000 {
			c.Take(makeKey(i), s, at(time.Duration(i)*10*ms), 0)
		}
		if n := keys.Len(); n > 1000 {
			t.Errorf("%s: Len() = %d with 100 unexpired keys", a.name, n)
		}
	}
}

func TestUnexpiredKeysAreKept(t *testing.T) {
	for _, a := range algorithms {
		c, s := limit.NewKeyTable(clock.New(), 1000).NewCounter(), newSpec(a.Algorithm, 1, time.Hour)
		idle := keyCounter{c, []byte("idle")}
		idle.countAdmitted(s, 0, 1)
		for i := range 3599 {
			c.Take(makeKey(i), newSpec(a.Algorithm, 1, time.Second), at(time.Duration(i)*time.Second), 0)
		}
		idle.assertAdmitted(t, s, 3599*time.Second, 0)
	}
}

func TestSetMaxShrinksAndKeepsLimitedKeys(t *testing.T) {
	keys, s := limit.NewKeyTable(clock.New(), 1_000_000), newSpec(limit.Window, 1, time.Hour)
	c := keys.NewCounter()
	for _, k := range [][]byte{nil, []byte("limited")} {
		keyCounter{c, k}.assertAdmitted(t, s, 0, 1)
	}
	for i := range 5000 {
		c.Take(makeKey(i), s, 0, 0)
	}
	keys.SetMaxKeys(100)
	if n := keys.Len(); n != 100 {
		t.Fatalf("Len() = %d, expected 100", n)
	}
	for _, k := range [][]byte{nil, []byte("limited")} {
		keyCounter{c, k}.assertAdmitted(t, s, 0, 0)
	}
}

func TestSlidingMemoryFollowsUseNotQuota(t *testing.T) {
	c, s := keyCounter{newCounter(), nil}, newSpec(limit.Sliding, 1e9, time.Second)
	before := measureHeap()
	c.countAdmitted(s, 0, 100_000)
	c.countAdmitted(s, time.Second, 10)
	if size := measureHeap() - before; size > 100_000 {
		t.Errorf("%.0f bytes for 10 calls", size)
	}
	runtime.KeepAlive(c)
}
