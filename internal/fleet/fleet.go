// Package fleet defines what a Guard needs from the store that its replicas share. It
// has no implementation, so a program without replicas links no Redis client.
package fleet

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/seawall-go/seawall/internal/clock"
	"github.com/seawall-go/seawall/internal/limit"
)

// SchedulingDelayThreshold is how late a timer fires only if the process was not scheduled.
const SchedulingDelayThreshold = 2 * time.Millisecond

// ErrNoReply means that a command was sent and has timed out, so the store may still run it.
var ErrNoReply = errors.New("timed out waiting for a reply")

// Replica is the record that a replica publishes with each heartbeat. Its JSON form is
// stored, and readers ignore unknown fields, so fields can be added.
type Replica struct {
	Digest string `json:"digest"`
}

// Store is the state that the replicas of one service share.
type Store interface {
	// Join connects one replica. It never blocks or fails, even if the store is down.
	// The callbacks may run before it returns.
	Join(Callbacks) Connection
}

// Callbacks is one replica as the store sees it. The functions run on the connection's
// goroutines, never after Close has returned, and must return quickly.
type Callbacks struct {
	// Clock is the source of the readings that are passed to [Connection.Take].
	Clock clock.Clock
	// Timeout is the longest that a call waits for the store.
	Timeout time.Duration
	// Health reports each loss of the store, with its cause, and each recovery.
	// A connection starts as up.
	Health func(isUp bool, err error)
	// Shared delivers a value that a replica, possibly this one, passed to
	// [Connection.Share]. Values may repeat, and the highest version wins.
	Shared func(value []byte, version int64)
	// Removed delivers a message from [Remote.Announce].
	Removed func(message []byte)
	// Missed reports that invalidations up to before may never be delivered, so
	// that no cache entry of that age can be trusted.
	Missed func(before time.Time)
	// Describe returns this replica's record.
	Describe func() Replica
	// MaxBytes returns the budget for the entries and tombstones of all replicas.
	MaxBytes func() int64
	// Full reports that [Remote.Put] has dropped a cache entry that exceeds MaxBytes.
	Full func()
}

// Connection is one replica's connection to the store. It is safe for concurrent use.
type Connection interface {
	Remote

	// SetTimeout replaces [Callbacks.Timeout].
	SetTimeout(time.Duration)
	// Take counts one call against the limit that id names. It does not retain key. An
	// error means that the store did not respond in time, or that ctx ended first.
	Take(ctx context.Context, id string, key []byte, s *limit.Spec, now clock.Time, maxWait time.Duration) (limit.Decision, error)
	// Add counts calls that were admitted without the store, before any later Take. It does
	// not wait for a reply, and returns false if the store is known to be down.
	Add(id string, key []byte, s *limit.Spec, maxWait time.Duration, count int64) bool
	// ReplicaCount returns the number of replicas when the store last replied, and at least 1.
	ReplicaCount() int
	// Delay returns how long key is exhausted according to this replica's own
	// rejections, or zero. It sends no command.
	Delay(id string, key []byte, s *limit.Spec, now clock.Time) time.Duration
	// Share sends a named value to every replica, including those that start later, until
	// expiresAt, or forever if that is zero. The highest version of a name wins. It does not
	// block, and sends the value again if the store was down or has lost it.
	Share(name string, value []byte, version int64, expiresAt time.Time)
	// Up reports whether the whole store is responding.
	Up() bool
	// Close stops the connection's goroutines. It leaves the program's client open.
	Close()
}

// Name is a SHA-256 digest. It is all that a [Remote] learns about a request.
type Name [sha256.Size]byte

// Entry is what a [Remote] stores under one name.
type Entry struct {
	Name Name
	// Stamp orders the writes to a name. It is in [0, 2^53), so a Lua number holds it exactly.
	Stamp int64
	// Value is opaque. It is empty in a tombstone.
	Value []byte
	// TTL is the entry's minimum lifetime, and at least a millisecond. Get need not set it.
	TTL time.Duration
	// IsGroup marks the tombstone of a group. No cache entry is served while one of its
	// groups is absent, so a store that is out of space need not create this tombstone.
	IsGroup bool
}

// Remote is the shared part of the last-good cache: a table of expiring entries, and a
// broadcast channel. It needs no queue, retry or goroutine, and never deletes: the cache
// batches and repeats its writes off the request path, and an invalidation is a tombstone.
//
// Methods are called concurrently. Each returns in bounded time: at once if the store is
// known to be down or is closed, and when ctx ends. The cache never modifies a slice that
// it has passed or received.
type Remote interface {
	// Put writes up to about a thousand entries and a few MiB. No request waits for it, so
	// it may take up to a second. Names may repeat, and be in any cluster slot. For each
	// entry, atomically:
	//
	//   - Stamp and Value are stored, unless the name has a higher Stamp;
	//   - in either case, the name's remaining lifetime is raised to TTL if it is shorter.
	//
	// A value of another format is overwritten. Put returns the entries that may not have
	// been written, or all if it cannot tell. Writing an entry twice is harmless.
	//
	// A cache entry is passed as its groups, which have no Stamp or Value, followed by its
	// values. These are dropped together if they exceed [Callbacks.MaxBytes].
	Put(ctx context.Context, entries []Entry) (failed []Entry)

	// Get reads a few names in one round trip, within [Callbacks.Timeout]. It returns the
	// entries that exist and are readable, in any order.
	Get(ctx context.Context, names []Name) ([]Entry, error)

	// Announce delivers message, of up to about 20 KiB, to [Callbacks.Removed] on every
	// connected replica. It may arrive twice, and at the sender. The cache repeats it after an error.
	Announce(ctx context.Context, message []byte) error
}
