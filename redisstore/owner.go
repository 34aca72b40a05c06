package redisstore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// claimDelay is how long a rejected program waits after the owner's key has
	// disappeared, so that a running owner restores it first after a flush or a restart.
	claimDelay = 5 * time.Second
	// ownerTTLMargin makes the owner's key outlive its data. The script renews the key once a minute.
	ownerTTLMargin = 2 * time.Minute
)

var (
	claimPrefixScript = redis.NewScript(readLua("claim_prefix"))
	majorVersion      = regexp.MustCompile(`[/.]v\d+(/|$)`)
	fileVersion       = regexp.MustCompile(`[-_.]v?\d.*$|\.exe$`)
	errClaimDelayed   = errors.New("redisstore: waiting to claim the default Prefix")
)

// identifyProgram returns a name that is the same for every replica and version
// of a program: the import path of its main package. A build from a list of files
// has none, so the executable's name and the module, if recorded, are used instead.
func identifyProgram(info *debug.BuildInfo, executable string) string {
	if info != nil && info.Path != "" && info.Path != "command-line-arguments" {
		return majorVersion.ReplaceAllString(info.Path, "$1")
	}
	name := fileVersion.ReplaceAllString(filepath.Base(executable), "")
	if info != nil {
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if module.Version == "(devel)" && module.Replace == nil {
				return majorVersion.ReplaceAllString(module.Path, "$1") + " " + name
			}
		}
	}
	return name
}

// ownerCheck keeps two different programs from sharing the default prefix. The
// first stores its name in Redis, and every batch of any other program fails.
type ownerCheck struct {
	conn    *connection
	key     string
	program string
	passed  atomic.Bool // the latest result is that program owns the prefix

	mu          sync.Mutex
	rejected    bool      // the latest owner seen is another program
	vacantSince time.Time // while rejected, since when every check has found no owner
	checkedAt   time.Time // when the check with the latest result started
}

func newOwnerCheck(c *connection) *ownerCheck {
	info, _ := debug.ReadBuildInfo()
	executable, _ := os.Executable()
	return &ownerCheck{conn: c, key: c.buildKey("program:{fleet}"), program: identifyProgram(info, executable)}
}

// execute runs the commands of a batch of q if this program owns the prefix.
// Redis can lose the owner's key at any time, so the check is repeated before each
// write or probe, and together with each read of cache entries. Limits rely on the
// latest result, as do the other shards of a Cluster, which must fail independently.
func (o *ownerCheck) execute(q *batchQueue, commands []*command) error {
	s := q.shard
	isOwnerShard, isRequest := s == o.conn.router.findShard(o.key), q == s.counts || q == s.reads
	if !o.passed.Load() || isOwnerShard && (!isRequest || s.down.Load()) {
		if err := o.runCheck(nil); err != nil {
			return err
		}
	} else if isOwnerShard && q == s.reads {
		return o.runCheck(commands)
	}
	return o.conn.router.execute(commands...)
}

// runCheck sends the check in one round trip with reads, whose replies are valid only if it returns nil.
func (o *ownerCheck) runCheck(reads []*command) error {
	c, startedAt := o.conn, time.Now()
	o.mu.Lock()
	mayClaim := !o.rejected || !o.vacantSince.IsZero() && startedAt.Sub(o.vacantSince) >= claimDelay
	o.mu.Unlock()
	ttl := max(overridesTTL, time.Duration(c.longestTTL.Load())) + ownerTTLMargin
	cmd := newCommand(claimPrefixScript, o.key, o.program, ttl.Milliseconds(), mayClaim)
	err := c.router.execute(append(reads, cmd)...)

	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		o.vacantSince = time.Time{}
		return err
	}
	owner, _ := cmd.reply.Val().(string)
	if owner == "" {
		if o.vacantSince.IsZero() {
			o.vacantSince = time.Now()
		}
		return errClaimDelayed
	}
	if owner != o.program {
		err = fmt.Errorf("redisstore: program %.200q owns the default key prefix, so %q does not use Redis: "+
			"pass redisstore.Prefix with a name of its own, or, if the owner is retired, delete the keys %s", owner, o.program, c.buildKey("*"))
	}
	if !startedAt.Before(o.checkedAt) { // replies of concurrent checks can arrive out of order
		o.recordResultLocked(startedAt, err)
	}
	return err
}

// recordResultLocked reports a rejection even during an outage, whose error would not explain it.
func (o *ownerCheck) recordResultLocked(startedAt time.Time, rejectionErr error) {
	c, wasRejected := o.conn, o.rejected
	o.rejected, o.vacantSince, o.checkedAt = rejectionErr != nil, time.Time{}, startedAt
	o.passed.Store(!o.rejected)
	if o.rejected && !wasRejected {
		c.runCallback(func() {
			c.outageCount.Add(1)
			c.callbacks.Health(false, rejectionErr)
		})
	} else if wasRejected && !o.rejected {
		c.endOutage()
	}
}

// recordTTL raises longestTTL to ttl, so that the owner's key outlives a key with that TTL.
func (c *connection) recordTTL(ttl time.Duration) {
	for old := c.longestTTL.Load(); old < int64(ttl) && !c.longestTTL.CompareAndSwap(old, int64(ttl)); {
		old = c.longestTTL.Load()
	}
}
