package ratelimit

import (
	"cmp"
	"slices"

	"github.com/seawall-go/seawall/rules"
)

// Sequence is the limits of one route, in the order of evaluation. A call is counted
// by each limit until one rejects it, so the order decides whose quota it uses up.
type Sequence []sequenceEntry

type sequenceEntry struct {
	*Limiter
	// needsPrecheck is set if an earlier limit of similar scope has another key. The
	// rules do not say which of the two keys is shared: an office has one address for
	// many users, and a user may have several addresses. So if this limit is
	// exhausted, it is evaluated first.
	needsPrecheck bool
}

// The scopes of a limit's key, from the narrowest.
const (
	scopeAddress = iota
	scopeCaller  // a header, a cookie or a named key
	scopeResource
	scopeGlobal
)

func (l *Limiter) scope() int {
	scope := scopeGlobal
	for _, part := range l.keyParts {
		isNamedKey := part.kind == rules.ByKey && part.name != "" // the unnamed key of Do is a resource
		switch {
		case part.kind == rules.ByIP:
			scope = scopeAddress
		case part.kind == rules.ByHeader, part.kind == rules.ByCookie, isNamedKey:
			scope = min(scope, scopeCaller)
		default:
			scope = min(scope, scopeResource)
		}
	}
	return scope
}

// edgeRank puts a policy's shared limits before the edge's, so that a traffic spike
// which one route rejects does not use up the quota that all routes need.
func (l *Limiter) edgeRank() int {
	if l.IsEdge && l.scope() > scopeCaller {
		return 1
	}
	return 0
}

// NewSequence sorts limiters by scope, so that a rejected client uses up nothing that
// others share. Ties go to the shorter period, so that a burst does not use up a long
// quota, and then to the lower count, which puts a user before the user's tenant.
func NewSequence(limiters []*Limiter) Sequence {
	sorted := slices.SortedStableFunc(slices.Values(limiters), func(a, b *Limiter) int {
		x, y := a.declaredRate(), b.declaredRate()
		return cmp.Or(cmp.Compare(a.scope(), b.scope()), cmp.Compare(a.edgeRank(), b.edgeRank()),
			cmp.Compare(x.Per, y.Per), cmp.Compare(x.Count, y.Count))
	})
	sequence := make(Sequence, len(sorted))
	for i, l := range sorted {
		hasDifferentKey := func(earlier *Limiter) bool {
			return max(earlier.scope(), scopeCaller) == max(l.scope(), scopeCaller) && !slices.Equal(earlier.keyParts, l.keyParts)
		}
		sequence[i] = sequenceEntry{l, slices.ContainsFunc(sorted[:i], hasDifferentKey)}
	}
	return sequence
}
