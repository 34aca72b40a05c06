// Package redisstore shares state between the replicas of a service through the
// program's go-redis client, on a single server, Sentinel or a Cluster:
//
//	g, err := seawall.Load("seawall.yaml", seawall.WithFleet(redisstore.New(client)))
//
// Limits with "fleet: true" are then counted across all replicas, last-good
// cache entries with "shared: true" can be served by any replica, and overrides
// apply to all of them. Request data in key names is hashed, and every key expires.
//
// A Guard starts while Redis is down, and no request waits for Redis longer than
// fleet.timeout, whatever the client's options. During an outage each limit
// follows fleet.on_error, and sharing resumes automatically afterwards. On a
// Cluster this applies to each shard separately.
//
// See docs/fleet.md for the behaviour under each failure, and the stored formats.
package redisstore

import (
	"github.com/redis/go-redis/v9"

	"github.com/seawall-go/seawall/internal/fleet"
)

// Store is the replicas' shared state in Redis. Pass it to seawall.WithFleet. It
// has no goroutines: each Guard starts its own, and stops them on Close.
type Store struct {
	client redis.UniversalClient
	prefix string
	// hasExplicitPrefix disables the check that only one program uses the prefix.
	hasExplicitPrefix bool
}

// Option configures a [Store].
type Option func(*Store)

// Prefix sets the prefix of every key. Replicas with the same prefix share state,
// so give each service that uses one Redis its own.
//
// The default is "seawall", which belongs to the first program that uses it. Any
// other program runs as if Redis were down, and reports why. An explicit prefix,
// even "seawall", can be shared by different programs.
func Prefix(prefix string) Option {
	return func(s *Store) { s.prefix, s.hasExplicitPrefix = prefix, true }
}

// New returns a store that uses client, which may be for a single server, Sentinel
// or a Cluster. It does not contact Redis. The caller closes client, after the Guard.
func New(client redis.UniversalClient, opts ...Option) *Store {
	if client == nil {
		panic("redisstore: client is nil: pass one from redis.NewClient, NewFailoverClient or NewClusterClient")
	}
	s := &Store{client: client, prefix: "seawall"}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

// Join connects one Guard to the store. Only seawall.WithFleet calls it.
func (s *Store) Join(callbacks fleet.Callbacks) fleet.Connection { return newConnection(s, callbacks) }
