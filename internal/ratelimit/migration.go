package ratelimit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/seawall-go/seawall/internal/limit"
	"github.com/seawall-go/seawall/rules"
)

// Identity matches a limit across versions of the rules. Its name is not enough,
// because an unnamed limit is named after its index. The JSON form is stored in Redis.
type Identity struct {
	Name  string        `json:"name"`
	Kind  string        `json:"kind"`
	Count int64         `json:"count"`
	Per   time.Duration `json:"per_ns"`
}

// ListIdentities returns the identity of each limiter.
func ListIdentities(limiters []*Limiter) []Identity {
	identities := make([]Identity, len(limiters))
	for i, l := range limiters {
		rate := l.declaredRate()
		identities[i] = Identity{l.Name, l.kind, rate.Count, rate.Per}
	}
	return identities
}

// matchKeyFunc returns the fields that must be equal for two limits to match.
type matchKeyFunc func(Identity) Identity

func matchByRate(id Identity) Identity   { return Identity{Kind: id.Kind, Per: id.Per, Count: id.Count} }
func matchByPeriod(id Identity) Identity { return Identity{Kind: id.Kind, Per: id.Per} }
func matchByKind(id Identity) Identity   { return Identity{Kind: id.Kind} }

// findPredecessors returns, for each limit in current, the index of its match in
// previous, or -1. matchKeys go from strictest to loosest, so that adding, removing
// or reordering limits does not mismatch the others.
func findPredecessors(current, previous []Identity, matchKeys ...matchKeyFunc) []int {
	predecessors, matched := slices.Repeat([]int{-1}, len(current)), make([]bool, len(previous))
	for _, matchKey := range matchKeys {
		unmatched := make(map[Identity][]int)
		for j, id := range previous {
			if !matched[j] {
				unmatched[matchKey(id)] = append(unmatched[matchKey(id)], j)
			}
		}
		for i, id := range current {
			if candidates := unmatched[matchKey(id)]; predecessors[i] < 0 && len(candidates) > 0 {
				predecessors[i], matched[candidates[0]], unmatched[matchKey(id)] = candidates[0], true, candidates[1:]
			}
		}
	}
	return predecessors
}

func inheritCounters(limiters, previous []*Limiter, keys *limit.KeyTable) {
	for i, j := range findPredecessors(ListIdentities(limiters), ListIdentities(previous), matchByRate, matchByPeriod, matchByKind) {
		if j >= 0 {
			limiters[i].counter = previous[j].counter
		} else {
			limiters[i].counter = keys.NewCounter()
		}
	}
}

// FindCurrentName returns the name in current of the limit that was called name in
// previous. It matches more strictly than counters do, because any number of reloads
// may lie between the two. A removed limit gets a name that no current limit has.
func FindCurrentName(policyName, name string, previous, current []Identity) string {
	hasName := func(id Identity) bool { return id.Name == name }
	isNameInUse, matchKeys := slices.ContainsFunc(current, hasName), []matchKeyFunc{matchByRate, matchByPeriod}
	if !isGeneratedName(policyName, name) {
		if isNameInUse {
			return name
		}
		matchKeys = matchKeys[:1]
	}
	previousIndex := slices.IndexFunc(previous, hasName)
	if previousIndex < 0 { // only in a corrupt override
		return ""
	}
	if i := slices.Index(findPredecessors(current, previous, matchKeys...), previousIndex); i >= 0 {
		return current[i].Name
	}
	if old := previous[previousIndex]; isNameInUse {
		return fmt.Sprintf("%s (removed, %s)", name, rules.Rate{Count: old.Count, Per: old.Per})
	}
	return name
}

// isGeneratedName reports whether name has the form that unnamed limits get: "search" or "search-2".
func isGeneratedName(policyName, name string) bool {
	return name == policyName || strings.TrimRight(name, "0123456789") == policyName+"-"
}

// ComputeRetention returns how long the keys that limiters inherited from previous
// must now be retained, or zero if none needs longer than it did.
func ComputeRetention(limiters, previous []*Limiter) (retention time.Duration) {
	for _, l := range limiters {
		needsLonger := func(old *Limiter) bool {
			return l.counter == old.counter && (l.spec.Retention() > old.spec.Retention() || !maps.Equal(l.Except, old.Except))
		}
		if len(l.keyParts) == 0 || !slices.ContainsFunc(previous, needsLonger) {
			continue
		}
		retention = max(retention, max(l.spec.Retention(), l.exceptRetention)+l.Wait)
	}
	return retention
}
