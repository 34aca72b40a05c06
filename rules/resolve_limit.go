package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// maxSliding bounds a sliding quota, which stores the timestamp of each call.
const maxSliding = 10_000_000

func resolveLimits(loc *location, limits []Limit, owner string, w *wildcards) []Limit {
	limits = resolveList(loc, limits, func(l Limit, loc *location) Limit { return l.resolve(loc, w) })
	usedNames := map[string]bool{}
	for i, l := range limits {
		if l.Name == "" {
			continue
		}
		name := loc.index(i).field("name")
		checkHeaderSafeName(name, l.Name, 2*maxNameLength) // room for a default name's suffix
		if usedNames[l.Name] {
			name.report("another limit here is named %s: rename one of them", quote(l.Name))
		}
		usedNames[l.Name] = true
	}
	assignDefaultNames(limits, fmt.Sprintf("%.*s", maxNameLength, owner), usedNames)
	return limits
}

// assignDefaultNames numbers the unnamed limits by position, skipping the names in usedNames.
func assignDefaultNames(limits []Limit, owner string, usedNames map[string]bool) {
	if len(limits) == 1 && limits[0].Name == "" {
		limits[0].Name = owner
	}
	n := 0
	for i := range limits {
		for n = max(n, i); limits[i].Name == ""; {
			n++
			if name := fmt.Sprintf("%s-%d", owner, n); !usedNames[name] {
				limits[i].Name = name
			}
		}
	}
}

func (l Limit) resolve(loc *location, w *wildcards) Limit {
	quota, rate := loc.field("quota"), loc.field("rate")
	switch isQuota, isRate := isSet(quota, l.Quota), isSet(rate, l.Rate); {
	case isQuota && isRate:
		loc.report("has both quota and rate: keep one, or make them two limits")
	case isQuota:
		l.checkQuota(loc)
	case isRate:
		l.checkBucket(loc)
	default:
		loc.report("has neither rate nor quota: add a rate, such as 100/s, or a quota, such as 600/m")
	}
	l.By = resolveKeys(loc.field("by"), l.By, func(k Key, loc *location) Key { return k.resolve(loc, w) })
	l.Except = l.resolveExcept(loc.field("except"), loc.field("by"))
	l.Enforce = resolveOptional(loc.field("enforce"), l.Enforce, resolveEnforce)
	return l
}

func (l Limit) checkQuota(loc *location) {
	l.checkRate(loc.field("quota"), l.Quota)
	rejectRateOption := func(key string, used bool) {
		if used {
			loc.field(key).report("applies to a rate, not to a quota: remove it, or change quota to rate")
		}
	}
	rejectRateOption("burst", l.Burst != 0)
	rejectRateOption("wait", l.Wait != 0)
	rejectRateOption("warmup", l.Warmup != 0)
}

func (l Limit) checkBucket(loc *location) {
	l.checkRate(loc.field("rate"), l.Rate)
	if l.Sliding {
		loc.field("sliding").report("applies to a quota, not to a rate: remove it, or change rate to quota")
	}
	burst := loc.field("burst")
	if checkRange(burst, l.Burst, 1, maxRateCount) == 0 && burst.present {
		burst.report("a burst of 0 rejects every call: write 1 or more, or remove the key to use the count of rate")
	}
	checkDuration(loc.field("wait"), l.Wait)
	checkDuration(loc.field("warmup"), l.Warmup)
}

func (l Limit) checkRate(loc *location, r Rate) {
	if err := r.check(); err != nil {
		loc.report("%s %v", r, err)
	} else if l.Sliding && l.Rate == (Rate{}) && r.Count > maxSliding {
		loc.report("a sliding quota stores a timestamp per call, and %s is too large: write at most %d, or use a rate", r, maxSliding)
	}
}

func (l Limit) resolveExcept(loc, by *location) map[string]Rate {
	if len(l.Except) > 0 && len(l.By) == 0 && !by.invalid {
		loc.report("requires by: add by, such as \"by: header:X-Plan\"")
	}
	except := resolveMap(loc, l.Except, func(_ string, r Rate, loc *location) Rate {
		l.checkRate(loc, r)
		return r
	})
	if except != nil && slices.Equal(l.By, []Key{Key(ByIP)}) {
		return canonicalizeAddresses(loc, except)
	}
	return except
}

// canonicalizeAddresses checks that the keys of except are distinct IP addresses,
// and returns a copy with each address in canonical form.
func canonicalizeAddresses(loc *location, except map[string]Rate) map[string]Rate {
	byAddress := map[string]Rate{}
	resolveMap(loc, except, func(text string, r Rate, loc *location) Rate {
		addr, err := netip.ParseAddr(text)
		key := addr.Unmap().WithZone("").String()
		if err != nil {
			loc.report("is not an address, and the limit is by ip: write one such as 192.0.2.7; edge.allow accepts prefixes")
		} else if _, repeated := byAddress[key]; repeated {
			loc.report("is a duplicate of another address in except: remove one")
		}
		byAddress[key] = r
		return r
	})
	return byAddress
}

// resolveKeys resolves each key of a by list with resolveKey, and reports duplicates.
func resolveKeys(loc *location, keys []Key, resolveKey func(Key, *location) Key) []Key {
	seen := map[Key]bool{}
	return resolveList(loc, keys, func(k Key, loc *location) Key {
		k = resolveKey(k, loc)
		if seen[k.foldCase()] {
			loc.report("%s is in the list twice: remove one", quote(string(k)))
		}
		seen[k.foldCase()] = true
		return k
	})
}

// splitCanonical is Split with both parts trimmed and the kind in lower case.
func (k Key) splitCanonical() (KeyKind, string) {
	kind, name := k.Split()
	return KeyKind(strings.ToLower(strings.TrimSpace(string(kind)))), strings.TrimSpace(name)
}

// resolveCallerKey resolves an item of last_good.by.
func resolveCallerKey(k Key, loc *location) Key {
	switch kind, name := k.splitCanonical(); {
	case kind != ByHeader && kind != ByCookie && kind != ByKey, kind == ByHeader && strings.EqualFold(name, "host"):
		loc.reportFatal("%s cannot identify the caller of a cache entry: write header:NAME, cookie:NAME or key:NAME", quote(string(k)))
	case name == "":
		loc.reportFatal("%[1]s needs a name: write %[1]s:NAME", kind)
	}
	return k.resolve(loc, &wildcards{})
}

func (k Key) resolve(loc *location, w *wildcards) Key {
	kind, name := k.splitCanonical()
	switch kind {
	case ByIP, ByRoute, ByHost:
		if name != "" {
			loc.reportFatal("%[1]s takes no name: write %[1]s alone", kind)
		}
	case ByHeader, ByQuery, ByCookie, ByPath, ByField:
		if name == "" {
			loc.reportFatal("%[1]s needs a name: write %[1]s:NAME", kind)
		}
	case ByKey:
	default:
		loc.reportFatal("%s is not a key: write ip, route, host, header:NAME, query:NAME, cookie:NAME, path:NAME, field:NAME, key:NAME or key, "+
			"and several as a list in [ ]", quote(string(k)))
	}
	if name == "" {
		return Key(kind)
	}
	if strings.ContainsAny(name, ", ") {
		loc.reportFatal("%s contains a comma or a space: write several keys as a list, such as [header:X-User, cookie:session]", quote(string(k)))
	}
	if kind == ByHeader && strings.EqualFold(name, "host") {
		loc.reportFatal("net/http removes Host from the request headers: write host alone")
	}
	switch kind {
	case ByHeader, ByCookie:
		checkHeaderName(loc, name)
	case ByPath:
		w.check(loc, name)
	}
	return Key(string(kind) + ":" + name)
}

// foldCase lower-cases a header key, since header names are case-insensitive.
func (k Key) foldCase() Key {
	if kind, _ := k.Split(); kind == ByHeader {
		return Key(strings.ToLower(string(k)))
	}
	return k
}
