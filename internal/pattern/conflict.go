package pattern

import (
	"cmp"
	"fmt"
	"iter"
	"math/bits"
	"net/http"
	"slices"
)

// ConflictError reports two patterns that match a common request with equal precedence.
type ConflictError struct {
	// Pattern is the pattern being added, and Existing the one already in the table.
	Pattern, Existing *Pattern
}

// Error names both patterns and the fix.
func (e *ConflictError) Error() string {
	reason := "some requests match both and neither is more specific; narrow one of them"
	if relatePatterns(e.Pattern, e.Existing) == same {
		reason = "they match the same requests; remove one of them"
	}
	return fmt.Sprintf("pattern %q conflicts with %q: %s", e.Pattern, e.Existing, reason)
}

// ConflictsWith reports whether some request matches both patterns and neither takes
// precedence. Patterns that differ in host or port never conflict: a host with a port takes
// precedence over a host alone, and that over no host.
func (p *Pattern) ConflictsWith(q *Pattern) bool {
	if p.host != q.host || p.port != q.port {
		return false
	}
	r := relatePatterns(p, q)
	return r == same || r == narrower|wider
}

// relation compares the sets of requests that two patterns match. The relations of their
// components combine with |.
type relation uint8

const (
	same     relation = 0
	narrower relation = 1 << 0 // the other matches something that this does not
	wider    relation = 1 << 1 // this matches something that the other does not
	disjoint relation = 1<<2 | narrower | wider
)

func relatePatterns(p, q *Pattern) relation {
	return relateMethods(p.method, q.method) | relatePaths(p.segments, q.segments)
}

func relateMethods(a, b string) relation {
	switch {
	case a == b:
		return same
	case a == "", a == http.MethodGet && b == http.MethodHead:
		return wider
	case b == "", b == http.MethodGet && a == http.MethodHead:
		return narrower
	}
	return disjoint
}

func relatePaths(a, b []segment) relation {
	r := same
	for i := range min(len(a), len(b)) {
		r |= relateSegments(a[i], b[i])
		if a[i].kind == subtree || b[i].kind == subtree {
			return r
		}
	}
	if len(a) != len(b) {
		return disjoint
	}
	return r
}

func relateSegments(a, b segment) relation {
	switch {
	case a.kind == b.kind && (a.kind != literal || a.text == b.text):
		return same
	case a.kind == subtree, a.kind == single && b.kind == literal:
		return wider
	case b.kind == subtree, b.kind == single && a.kind == literal:
		return narrower
	}
	return disjoint
}

// isMoreSpecific reports whether the path of p is more specific than that of q, even if they
// match no common request. The criteria, in order, are: has a literal segment, has a fixed
// length, has more literal segments, has fewer wildcards.
func (p *Pattern) isMoreSpecific(q *Pattern) bool {
	if r := relatePaths(p.segments, q.segments); r == narrower || r == wider {
		return r == narrower
	}
	a, b := p.countSegments(), q.countSegments()
	return cmp.Or(
		cmp.Compare(min(a[literal], 1), min(b[literal], 1)),
		cmp.Compare(b[subtree], a[subtree]),
		cmp.Compare(a[literal], b[literal]),
		cmp.Compare(b[single], a[single]),
	) > 0
}

// countSegments counts the pattern's segments of each kind.
func (p *Pattern) countSegments() (count [end + 1]int) {
	for _, s := range p.segments {
		count[s.kind]++
	}
	return count
}

// overlapIndex finds the patterns that match a common request with a given pattern. The
// matching tree is unsuitable, because a wildcard would have to visit every sibling literal.
// The general problem needs a comparison of all pairs, so the index uses bitsets to eliminate
// 64 patterns per operation.
type overlapIndex struct {
	patterns    []*Pattern
	byAttribute map[attribute][]word

	// Bitsets over patterns, reused by every search.
	candidates, scratch, found []uint64
}

// word is the part of a bitset that covers patterns 64*index to 64*index+63. Most attributes
// are rare, so only non-zero words are stored.
type word struct {
	index int
	bits  uint64
}

// attribute is an indexed property of a pattern.
type attribute struct {
	part  part
	depth int
	kind  kind
	text  string
}

type part uint8

const (
	hostPart part = iota
	methodPart
	segmentPart
	lengthPart
)

func hostAttribute(p *Pattern) attribute {
	return attribute{part: hostPart, text: p.host + ":" + p.port}
}

func methodAttribute(method string) attribute {
	if method == http.MethodHead {
		method = http.MethodGet // which matches HEAD too
	}
	return attribute{part: methodPart, text: method}
}

func kindAttribute(depth int, k kind) attribute {
	return attribute{part: segmentPart, depth: depth, kind: k}
}

func literalAttribute(depth int, text string) attribute {
	return attribute{part: segmentPart, depth: depth, text: text}
}

func lengthAttribute(p *Pattern) attribute {
	return attribute{part: lengthPart, depth: len(p.segments)}
}

func (o *overlapIndex) add(p *Pattern) {
	w := word{index: len(o.patterns) / 64, bits: 1 << (len(o.patterns) % 64)}
	if w.index == len(o.candidates) {
		o.candidates, o.scratch, o.found = append(o.candidates, 0), append(o.scratch, 0), append(o.found, 0)
	}
	o.patterns = append(o.patterns, p)
	o.addAttribute(w, hostAttribute(p))
	o.addAttribute(w, methodAttribute(p.method))
	o.addAttribute(w, lengthAttribute(p))
	for depth, s := range p.segments {
		o.addAttribute(w, kindAttribute(depth, s.kind))
		if s.kind == literal {
			o.addAttribute(w, literalAttribute(depth, s.text))
		}
	}
}

func (o *overlapIndex) addAttribute(w word, t attribute) {
	set := o.byAttribute[t]
	if last := len(set) - 1; last >= 0 && set[last].index == w.index {
		set[last].bits |= w.bits
		return
	}
	setMapEntry(&o.byAttribute, t, append(set, w))
}

// findOverlapping yields, in insertion order, the patterns with the host and port of p that
// overlap p. A table without conflicts has few such pairs, because the patterns that are wider
// than a given one are totally ordered.
func (o *overlapIndex) findOverlapping(p *Pattern) iter.Seq[*Pattern] {
	return func(yield func(*Pattern) bool) {
		o.search(p)
		for index, set := range o.found {
			for ; set != 0; set &= set - 1 {
				if !yield(o.patterns[64*index+bits.TrailingZeros64(set)]) {
					return
				}
			}
		}
	}
}

// search filters candidates by each component of p, and stores the result in found.
func (o *overlapIndex) search(p *Pattern) {
	clear(o.found)
	clear(o.candidates)
	for _, w := range o.byAttribute[hostAttribute(p)] {
		o.candidates[w.index] = w.bits
	}
	if p.method != "" {
		o.filterCandidates(methodAttribute(p.method), methodAttribute(""))
	}
	for depth, s := range p.segments {
		o.collectCandidates(o.found, kindAttribute(depth, subtree))
		switch s.kind {
		case literal:
			o.filterCandidates(literalAttribute(depth, s.text), kindAttribute(depth, single))
		case single:
			o.filterCandidates(kindAttribute(depth, literal), kindAttribute(depth, single))
		case end:
			o.filterCandidates(kindAttribute(depth, end))
		case subtree:
			o.collectCandidates(o.found, kindAttribute(depth, literal), kindAttribute(depth, single), kindAttribute(depth, end))
			return
		}
		if !slices.ContainsFunc(o.candidates, func(set uint64) bool { return set != 0 }) {
			return
		}
	}
	o.collectCandidates(o.found, lengthAttribute(p))
}

// filterCandidates removes the candidates that have none of the attributes.
func (o *overlapIndex) filterCandidates(attributes ...attribute) {
	clear(o.scratch)
	o.collectCandidates(o.scratch, attributes...)
	o.candidates, o.scratch = o.scratch, o.candidates
}

// collectCandidates adds to set the candidates that have any of the attributes.
func (o *overlapIndex) collectCandidates(set []uint64, attributes ...attribute) {
	candidates := o.candidates
	for _, t := range attributes {
		for _, w := range o.byAttribute[t] {
			set[w.index] |= candidates[w.index] & w.bits
		}
	}
}
