package lastgood

import (
	"bytes"
	"container/ring"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
)

// SmallBuffer is the size in bytes up to which a buffer in flight is outside
// the budgets. Each connection of net/http has two of this size.
const SmallBuffer = 4 << 10

// leaseDuration is how long a response buffer is safe from revocation. Without
// revocation, response bodies that are never closed would exhaust the budget.
const leaseDuration = 5 * time.Second

// byteBudget limits the total size of buffers in flight.
type byteBudget struct{ limit, used atomic.Int64 }

// reserve adds n bytes to a reservation of reserved bytes. It reports false if that
// would exceed the limit. The only reservation may exceed it, since max_body may.
func (b *byteBudget) reserve(reserved, n int64) bool {
	for {
		used := b.used.Load()
		if used > reserved && used+n > b.limit.Load() {
			return false
		}
		if b.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

// Reservation is one call's part of the budget for request bodies and
// marshalling buffers. The zero value is empty.
type Reservation struct{ bytes int64 }

// Reserve adds n bytes to r. It reports false if the budget is exhausted.
func (s *Store) Reserve(r *Reservation, n int) bool {
	ok := s.callBuffers.reserve(r.bytes, int64(n))
	if ok {
		r.bytes += int64(n)
	}
	return ok
}

// Release returns the bytes of r to the budget, and empties r.
func (s *Store) Release(r *Reservation) {
	if r.bytes > 0 {
		s.callBuffers.used.Add(-r.bytes)
		r.bytes = 0
	}
}

// lease is a recording's revocable part of the budget for response buffers. It
// has the only lasting reference to the buffer, so revocation frees the memory.
type lease struct {
	// These are under leaseTable.mu.
	link  ring.Ring // its Value is this lease
	bytes int64     // 0 once released or revoked
	start clock.Time

	mu     sync.Mutex // taken after leaseTable.mu
	buffer []byte     // nil once released or revoked
}

// leasePool makes the buffer the only allocation of a lease.
var leasePool = sync.Pool{New: func() any {
	l := new(lease)
	l.link.Value = l
	return l
}}

func (l *lease) getBuffer() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buffer
}

func (l *lease) setBuffer(buffer []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buffer = buffer
}

// leaseTable is the budget for response buffers.
type leaseTable struct {
	byteBudget
	mu     sync.Mutex
	leases ring.Ring // the sentinel of a list, oldest first
}

// grow extends l to size bytes, or starts a lease if l is nil. If the budget is
// exhausted, it revokes leases that are older than leaseDuration. It returns nil
// if that is not enough, or if l has been revoked.
func (t *leaseTable) grow(l *lease, size int, now clock.Time) *lease {
	t.mu.Lock()
	defer t.mu.Unlock()
	var reserved int64
	if l != nil {
		if reserved = l.bytes; reserved == 0 {
			return nil
		}
	}
	for !t.reserve(reserved, int64(size)-reserved) {
		oldest := t.leases.Next().Value.(*lease)
		if oldest == l || now.Sub(oldest.start) < leaseDuration {
			return nil
		}
		t.revokeLocked(oldest)
	}
	if l == nil {
		l = leasePool.Get().(*lease)
		l.start = now
		t.leases.Prev().Link(&l.link)
	}
	l.bytes = int64(size)
	return l
}

// setBuffer makes buffer the memory of l, unless l has been revoked.
func (t *leaseTable) setBuffer(l *lease, buffer []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.bytes > 0 {
		l.setBuffer(buffer)
	}
}

// release ends l. The caller must not use it afterwards.
func (t *leaseTable) release(l *lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.revokeLocked(l)
	leasePool.Put(l)
}

func (t *leaseTable) revokeLocked(l *lease) {
	if l.bytes > 0 {
		l.link.Prev().Unlink(1)
		t.used.Add(-l.bytes)
		l.bytes = 0
		l.setBuffer(nil)
	}
}

// minReadBuffer is the initial buffer size for a body of unknown length.
const minReadBuffer = 512

// ReadBody reads a request body of at most max_body bytes. size is its declared
// length, or not positive if that is unknown. Before the buffer grows by n bytes
// past SmallBuffer, reserve(n) must report true. ok reports whether body is
// complete. rest replays what was read and continues with r. It is nil if r was
// not read.
func (s *Store) ReadBody(r io.Reader, size int64, reserve func(n int) bool) (body []byte, rest io.Reader, ok bool) {
	maxBody := s.maxBody.Load()
	if size > maxBody {
		return nil, nil, false
	}
	var err error
	for err == nil && int64(len(body)) <= maxBody {
		if len(body) == cap(body) {
			// The buffer grows with the bytes received, so that a declared length
			// alone reserves nothing. The extra byte detects the end.
			limit, next := maxBody, max(2*len(body), minReadBuffer)
			if size > 0 && int64(len(body)) <= size {
				limit, next = size, max(next, SmallBuffer)
			}
			if int64(next) >= limit {
				next = int(limit) + 1
			}
			if n := next - max(len(body), SmallBuffer); n > 1 && !reserve(n) {
				break
			}
			body = append(make([]byte, 0, next), body...)
		}
		var n int
		n, err = r.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
	}
	if err != nil {
		r = errorReader{err}
	}
	rest = io.MultiReader(bytes.NewReader(body), r)
	if err != io.EOF || int64(len(body)) > maxBody {
		return nil, rest, false
	}
	return body, rest, true
}

type errorReader struct{ err error }

func (r errorReader) Read([]byte) (int, error) { return 0, r.err }
