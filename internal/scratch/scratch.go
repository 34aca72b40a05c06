// Package scratch pools the buffers that responses are marshalled into. A call
// holds one only while it marshals, so calls that wait retain none.
package scratch

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// maxPooled is the largest capacity, in bytes, of a buffer that is reused.
const maxPooled = 128 << 10

var (
	pool = sync.Pool{New: func() any { return new([]byte) }}

	// Goroutines that wait for a lock or for the collector each hold a buffer, and a
	// sync.Pool would retain them all. Put drops a buffer if more than maxInUse are in use.
	inUse    atomic.Int64
	maxInUse = 2 * int64(runtime.GOMAXPROCS(0))
)

// Get returns an empty buffer to append to. The caller must pass it to Put.
func Get() *[]byte {
	inUse.Add(1)
	return pool.Get().(*[]byte)
}

// Put returns buffer to the pool. The caller must not use it afterwards.
func Put(buffer *[]byte) {
	if inUse.Add(-1) < maxInUse && cap(*buffer) <= maxPooled {
		*buffer = (*buffer)[:0]
		pool.Put(buffer)
	}
}
