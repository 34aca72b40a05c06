// Package override stores the changes that operators make at run time, and
// encodes them for the store that replicas share.
package override

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/seawall-go/seawall/internal/fleet"
	"github.com/seawall-go/seawall/internal/ratelimit"
	"github.com/seawall-go/seawall/rules"
)

// The values of breaker and copies overrides.
const (
	BreakerOpen   = "open"
	BreakerClosed = "closed"
	BreakerReset  = "reset"
	CachePurge    = "purge"
)

// Entry is the latest override of one subject. An entry that has ended stays in its
// [Table] with an empty Value, so that an older version from another replica cannot restore it.
type Entry struct {
	rules.Override
	// Limits lists the policy's limits at the time of a limit's override. The limit that
	// it applies to follows from these and the current rules alone, so all replicas
	// agree, whatever versions of the rules they have seen in between.
	Limits []ratelimit.Identity `json:"among,omitempty"`
	// Version is the creation time in Unix nanoseconds. The highest wins.
	Version int64 `json:"-"`
	// Expiry ends the entry at Until.
	Expiry *time.Timer `json:"-"`
}

// IsPersistent reports whether o stays in force after its immediate effect.
func IsPersistent(o rules.Override) bool {
	return o.Value != "" && o.Value != BreakerReset && (o.Kind != rules.OverrideCopies || !o.Until.IsZero())
}

// FindLimitName returns the name that the overridden limit has among limiters.
func (e *Entry) FindLimitName(limiters []*ratelimit.Limiter) string {
	return ratelimit.FindCurrentName(e.Name, e.Limit, e.Limits, ratelimit.ListIdentities(limiters))
}

type subject struct {
	kind  rules.OverrideKind
	name  string
	limit ratelimit.Identity
}

func (e *Entry) subject() subject {
	s := subject{kind: e.Kind, name: e.Name}
	if i := slices.IndexFunc(e.Limits, func(id ratelimit.Identity) bool { return id.Name == e.Limit }); i >= 0 {
		s.limit = e.Limits[i]
	}
	return s
}

// formatVersion is the version of the JSON in the shared store. Other versions are ignored.
const formatVersion = 1

// tombstoneTTL is how long the shared store retains an override that has ended, for
// replicas that were disconnected at the time.
const tombstoneTTL = 7 * 24 * time.Hour

type storedEntry struct {
	Format int `json:"format"`
	Entry
}

// Replicate sends e to the other replicas.
func (e *Entry) Replicate(connection fleet.Connection) {
	stored := storedEntry{formatVersion, *e}
	if e.Kind == rules.OverrideCopies && e.Value == "" {
		// Purged entries remain in the shared store, and only this record hides them from later replicas.
		stored.Value, stored.Until = CachePurge, time.Time{}
	}
	var expiresAt time.Time
	if !IsPersistent(stored.Override) {
		expiresAt = time.Now().Add(tombstoneTTL)
	} else if !stored.Until.IsZero() {
		expiresAt = stored.Until.Add(tombstoneTTL)
	}
	value, _ := json.Marshal(stored) // strings, numbers and a time cannot fail
	name := fmt.Sprintf("%s %q", e.Kind, e.Name)
	if id := e.subject().limit; e.Kind == rules.OverrideLimit {
		name += fmt.Sprintf(" %q %s %d/%s", id.Name, id.Kind, id.Count, id.Per)
	}
	connection.Share(name, value, e.Version, expiresAt)
}

// Decode reads a value that [Entry.Replicate] sent. It returns nil if value is corrupt or has an unknown format.
func Decode(value []byte, version int64) *Entry {
	var stored storedEntry
	if json.Unmarshal(value, &stored) != nil || stored.Format != formatVersion {
		return nil
	}
	e := &stored.Entry
	e.Version = version
	if !e.Until.IsZero() && time.Until(e.Until) <= 0 {
		e.Until = time.Time{}
		if e.Kind != rules.OverrideCopies { // a purge still applies after its hold has expired
			e.Value = ""
		}
	}
	return e
}

// Table holds the latest entry of each subject. It is not safe for concurrent use.
type Table map[subject]*Entry

// Get returns the stored entry that has the same subject as e, or nil.
func (t Table) Get(e *Entry) *Entry { return t[e.subject()] }

// Put stores e, and stops the expiry of the entry that it replaces.
func (t Table) Put(e *Entry) {
	t.Get(e).stopExpiry()
	t[e.subject()] = e
}

// StopExpiry stops the timers of all entries.
func (t Table) StopExpiry() {
	for _, e := range t {
		e.stopExpiry()
	}
}

func (e *Entry) stopExpiry() {
	if e != nil && e.Expiry != nil {
		e.Expiry.Stop()
	}
}

// GetValue returns the value in force for a subject that is not a limit, or "".
func (t Table) GetValue(kind rules.OverrideKind, name string) string {
	if e := t[subject{kind: kind, name: name}]; e != nil {
		return e.Value
	}
	return ""
}

// FindForLimits returns the latest entry for each of a policy's limiters, by its current name.
func (t Table) FindForLimits(policyName string, limiters []*ratelimit.Limiter) map[string]*Entry {
	latest := make(map[string]*Entry)
	for _, e := range t {
		if e.Kind == rules.OverrideLimit && e.Name == policyName {
			name := e.FindLimitName(limiters)
			if last := latest[name]; name != "" && (last == nil || last.Version < e.Version) {
				latest[name] = e
			}
		}
	}
	return latest
}

// FindLatest returns the entry for the subject that o names, or nil. limiters belong to the policy o.Name.
func (t Table) FindLatest(o rules.Override, limiters []*ratelimit.Limiter) *Entry {
	if o.Kind == rules.OverrideLimit {
		return t.FindForLimits(o.Name, limiters)[o.Limit]
	}
	return t[subject{kind: o.Kind, name: o.Name}]
}

// ListActive returns the overrides in force, sorted, with the current names of their limits.
func (t Table) ListActive(getLimiters func(policyName string) []*ratelimit.Limiter) []rules.Override {
	var active []rules.Override
	isPolicyListed := make(map[string]bool)
	for _, e := range t {
		switch {
		case e.Value == "":
		case e.Kind != rules.OverrideLimit:
			active = append(active, e.Override)
		case !isPolicyListed[e.Name]:
			isPolicyListed[e.Name] = true
			for name, latest := range t.FindForLimits(e.Name, getLimiters(e.Name)) {
				if o := latest.Override; o.Value != "" {
					o.Limit = name
					active = append(active, o)
				}
			}
		}
	}
	slices.SortFunc(active, func(a, b rules.Override) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Limit, b.Limit))
	})
	return active
}
