package pattern

import (
	"cmp"
	"net/http"
	"strings"
)

// Table maps patterns to values. The zero value is empty. Once built, it may be
// read by any number of goroutines.
type Table[V any] struct {
	anyHost  *node[V]
	hosts    map[string]*hostTrees[V]
	overlaps *overlapIndex // only Add uses it
}

type hostTrees[V any] struct {
	anyPort *node[V]
	ports   map[string]*node[V]
}

// Match is the result of matching a request.
type Match[V any] struct {
	// Value is what was added with Pattern.
	Value V
	// Pattern is the most specific one that matched.
	Pattern *Pattern
	// Path is the path variant that matched, still escaped, for [Pattern.WildcardValue].
	Path string
}

// Add adds a pattern. If it conflicts with an existing one, the table is unchanged and the
// error is a [*ConflictError].
func (t *Table[V]) Add(p *Pattern, v V) error {
	if t.overlaps == nil {
		t.overlaps = new(overlapIndex)
	}
	for other := range t.overlaps.findOverlapping(p) {
		if p.ConflictsWith(other) {
			return &ConflictError{Pattern: p, Existing: other}
		}
	}
	t.overlaps.add(p)
	n := t.getOrCreateRoot(p)
	for _, s := range p.segments {
		n = n.getOrCreateChild(s)
	}
	n.routes = append(n.routes, &route[V]{p, v})
	return nil
}

// Match returns the pattern for a request. It matches the path both as sent and as a router
// might normalize it, so that no path variant bypasses a pattern:
//
//   - A trailing slash is added or removed unless the path matches exactly.
//   - The cleaned path wins if its pattern is the more specific.
//   - Escaped dots and slashes are decoded, which few routers do, only to
//     narrow a match or to find one where there is none.
//
// An empty method is GET.
func (t *Table[V]) Match(method, host, escapedPath string) (Match[V], bool) {
	var s search[V]
	t.initSearch(&s, method, host)
	var best searchResult[V]
	if isPlainPath(escapedPath) {
		best = s.matchSlashVariants(escapedPath)
	} else {
		best = s.matchAllVariants(escapedPath)
	}
	if best.route == nil {
		return Match[V]{}, false
	}
	return Match[V]{Value: best.value, Pattern: best.pattern, Path: best.path}, true
}

// MatchClean reports whether a request matches exactly as sent, with a path that all routers
// interpret in the same way. It is for patterns that grant an exemption.
func (t *Table[V]) MatchClean(method, host, escapedPath string) bool {
	if !strings.HasPrefix(escapedPath, "/") {
		return false
	}
	var s search[V]
	t.initSearch(&s, method, host)
	s.escaped = true
	r, _ := s.find(escapedPath)
	return r != nil && isUnambiguousPath(escapedPath)
}

// getOrCreateRoot returns the tree for the host and port of p.
func (t *Table[V]) getOrCreateRoot(p *Pattern) *node[V] {
	if p.host == "" {
		t.anyHost = cmp.Or(t.anyHost, &node[V]{})
		return t.anyHost
	}
	h := cmp.Or(t.hosts[p.host], &hostTrees[V]{})
	setMapEntry(&t.hosts, p.host, h)
	if p.port == "" {
		h.anyPort = cmp.Or(h.anyPort, &node[V]{})
		return h.anyPort
	}
	n := cmp.Or(h.ports[p.port], &node[V]{})
	setMapEntry(&h.ports, p.port, n)
	return n
}

// initSearch sets the method of s, and the trees that can match host.
func (t *Table[V]) initSearch(s *search[V], method, host string) {
	s.method = method
	if method == "" {
		s.method = http.MethodGet
	}
	s.roots[2] = t.anyHost
	if t.hosts == nil {
		return
	}
	name, port := splitHost(host)
	h := t.hosts[name]
	if h == nil {
		var buf [128]byte
		h = t.hosts[string(appendHost(buf[:0], name))]
	}
	if h != nil {
		s.roots[0], s.roots[1] = h.ports[port], h.anyPort
	}
}

// search matches the variants of one request's path.
type search[V any] struct {
	query
	roots [3]*node[V] // for the host and port, the host, and any host; each may be nil
}

// searchResult is a route, or nil, and the path variant that matched it.
type searchResult[V any] struct {
	*route[V]
	path string
}

// find matches path unmodified.
func (s *search[V]) find(path string) (r *route[V], exact bool) {
	for _, root := range &s.roots {
		if root == nil {
			continue
		}
		if r, exact = root.find(&s.query, path); r != nil {
			return r, exact
		}
	}
	return nil, false
}

// matchSlashVariants matches path and, unless that match is exact, path with a trailing slash
// added or removed. A subtree that contains one variant also contains the other, so if the
// second lookup finds a different route, that route is more specific.
func (s *search[V]) matchSlashVariants(path string) searchResult[V] {
	r, exact := s.find(path)
	if exact || path == "/" {
		return searchResult[V]{r, path}
	}
	bare, hadSlash := strings.CutSuffix(path, "/")
	s.addSlash = !hadSlash
	other, _ := s.find(bare)
	s.addSlash = false
	switch {
	case other == nil || other == r:
		return searchResult[V]{r, path}
	case hadSlash:
		return searchResult[V]{other, bare}
	}
	return searchResult[V]{other, path + "/"}
}

// matchAllVariants matches a path that may be unclean or contain escapes.
func (s *search[V]) matchAllVariants(path string) searchResult[V] {
	s.escaped = true
	best := s.matchRawOrCleaned(path)
	if decoded := unescapeStructure(path); decoded != path {
		h := s.matchRawOrCleaned(decoded)
		if best.route == nil || h.route != nil && relatePaths(h.pattern.segments, best.pattern.segments) == narrower {
			return h
		}
	}
	return best
}

// matchRawOrCleaned matches path both unmodified and cleaned. If both match the same route it
// returns the cleaned path, so that redundant segments create no new path values.
func (s *search[V]) matchRawOrCleaned(path string) searchResult[V] {
	cleaned := cleanPath(path)
	cleanedResult := s.matchSlashVariants(cleaned)
	if cleaned == path || !strings.HasPrefix(path, "/") {
		return cleanedResult
	}
	rawResult := s.matchSlashVariants(path)
	if rawResult.route == nil || rawResult.route == cleanedResult.route || cleanedResult.route != nil && cleanedResult.pattern.isMoreSpecific(rawResult.pattern) {
		return cleanedResult
	}
	return rawResult
}

// scanLimit is the number of literals up to which a linear scan is faster than a map lookup.
const scanLimit = 6

// node is a node in a trie of path segments.
type node[V any] struct {
	text     string              // the literal that leads here
	literals []*node[V]          // in the order added
	index    map[string]*node[V] // literals by text
	special  [end + 1]*node[V]   // the child of each other kind
	routes   []*route[V]         // the patterns that end here, one per method
}

type route[V any] struct {
	pattern *Pattern
	value   V
}

// getOrCreateChild returns the child for segment s.
func (n *node[V]) getOrCreateChild(s segment) *node[V] {
	if s.kind != literal {
		if n.special[s.kind] == nil {
			n.special[s.kind] = &node[V]{}
		}
		return n.special[s.kind]
	}
	c := n.index[s.text]
	if c == nil {
		c = &node[V]{text: s.text}
		n.literals = append(n.literals, c)
		setMapEntry(&n.index, s.text, c)
	}
	return c
}

func setMapEntry[K comparable, V any](m *map[K]V, key K, v V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = v
}

func (n *node[V]) findLiteral(text string) *node[V] {
	if len(n.literals) > scanLimit {
		return n.index[text]
	}
	for _, c := range n.literals {
		if c.text == text {
			return c
		}
	}
	return nil
}

// findRoute returns the most specific of the node's own routes for a method.
func (n *node[V]) findRoute(method string) (best *route[V]) {
	if n == nil {
		return nil
	}
	for _, r := range n.routes {
		switch m := r.pattern.method; {
		case m == method:
			return r
		case m == "" && best == nil, m == http.MethodGet && method == http.MethodHead:
			best = r
		}
	}
	return best
}

// query holds the parameters that are constant during one tree traversal.
type query struct {
	method   string
	escaped  bool // the path may hold escapes
	addSlash bool // match as if the path had a trailing slash
}

// find returns the most specific route for the remaining path, and whether it matched exactly,
// with no segment consumed by a subtree wildcard. Since no two patterns conflict, trying
// narrower segments first finds the most specific route first.
func (n *node[V]) find(q *query, path string) (r *route[V], exact bool) {
	switch {
	case path == "" && !q.addSlash:
		return n.findRoute(q.method), true
	case len(path) <= 1:
		if r = n.special[end].findRoute(q.method); r == nil {
			r = n.special[subtree].findRoute(q.method)
		}
		return r, true
	}
	text, rest := nextSegment(path)
	if q.escaped && len(n.literals) > 0 {
		text = unescape(text)
	}
	if c := n.findLiteral(text); c != nil {
		if r, exact = c.find(q, rest); r != nil {
			return r, exact
		}
	}
	if c := n.special[single]; c != nil {
		if r, exact = c.find(q, rest); r != nil {
			return r, exact
		}
	}
	return n.special[subtree].findRoute(q.method), false
}
