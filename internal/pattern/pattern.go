// Package pattern finds the most specific route pattern for a request.
//
// Patterns have the syntax and precedence of [net/http.ServeMux]:
//
//	[METHOD ][HOST[:PORT]]/[PATH]
//
// Unlike in ServeMux, a host ignores case and a trailing dot, and may have a port; a path is
// also matched in the forms that routers normalize it to; and a pattern that can never match
// is an error. A gRPC method is a POST to /package.Service/Method. [Translate] converts the
// syntax of other routers.
package pattern

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
)

// Pattern is a parsed pattern. It is immutable.
type Pattern struct {
	text     string
	method   string // "" matches any
	host     string // canonical; "" matches any
	port     string // canonical; "" matches any
	segments []segment
}

// segment is the part of a pattern's path that follows one slash.
type segment struct {
	kind kind
	text string // a literal, unescaped, or a wildcard's name
}

type kind uint8

const (
	literal kind = iota
	single       // {name}
	subtree      // {name...} or a trailing slash
	end          // {$}
)

// Parse parses a pattern. Its error includes the fix.
func Parse(s string) (*Pattern, error) {
	p := &Pattern{text: s}
	if err := p.parse(s); err != nil {
		return nil, fmt.Errorf("pattern %q: %w", s, err)
	}
	return p, nil
}

// String returns the pattern as it was written.
func (p *Pattern) String() string { return p.text }

// Method returns the pattern's method, or "" if it matches any.
func (p *Pattern) Method() string { return p.method }

// HasHost reports whether the pattern matches only some hosts or ports.
func (p *Pattern) HasHost() bool { return p.host != "" || p.port != "" }

// Path returns the pattern's path as it was written.
func (p *Pattern) Path() string { return p.text[strings.IndexByte(p.text, '/'):] }

// Wildcards returns the names of the pattern's wildcards, in order.
func (p *Pattern) Wildcards() []string {
	var names []string
	for _, s := range p.segments {
		if s.kind != literal && s.text != "" {
			names = append(names, s.text)
		}
	}
	return names
}

// WildcardValue returns the unescaped value of a wildcard in a [Match]'s Path, or ""
// if the pattern has no such wildcard.
func (p *Pattern) WildcardValue(matchedPath, wildcard string) string {
	rest := matchedPath
	for _, s := range p.segments {
		if rest == "" || wildcard == "" {
			break
		}
		value := rest[1:]
		if s.kind != subtree {
			value, rest = nextSegment(rest)
		}
		if s.kind != literal && s.text == wildcard {
			return unescape(value)
		}
	}
	return ""
}

func (p *Pattern) parse(s string) (err error) {
	if i := strings.IndexAny(s, " \t"); i >= 0 {
		p.method, s = s[:i], strings.TrimLeft(s[i:], " \t")
	}
	if p.method != "" && !IsToken(p.method) {
		return fmt.Errorf(`%q is not a method; write one method and then the path, as in "GET /path"`, p.method)
	}
	slash := strings.IndexByte(s, '/')
	switch {
	case slash < 0:
		return errors.New(`there is no path; write "/path", "GET /path" or "host/"`)
	case strings.HasSuffix(s[:slash], ":") && strings.HasPrefix(s[slash:], "//"):
		return errors.New(`a pattern has no scheme; write "host/path"`)
	}
	if p.host, p.port, err = parseHost(s[:slash]); err != nil {
		return err
	}
	return p.parsePath(s[slash:])
}

func (p *Pattern) parsePath(path string) error {
	if cleaned := cleanPath(path); cleaned != path {
		return fmt.Errorf("the path is not clean; write %q", cleaned)
	}
	names := map[string]bool{}
	for path != "" {
		var text string
		text, path = nextSegment(path)
		s, err := parseSegment(text)
		if err != nil {
			return err
		}
		if (s.kind == subtree || s.kind == end) && path != "" {
			return fmt.Errorf("%s must come last", text)
		}
		if s.kind != literal && s.text != "" {
			if names[s.text] {
				return fmt.Errorf("two wildcards are named %q; rename one", s.text)
			}
			names[s.text] = true
		}
		p.segments = append(p.segments, s)
	}
	return nil
}

func parseSegment(text string) (segment, error) {
	switch {
	case text == "":
		return segment{kind: subtree}, nil
	case text == "{$}":
		return segment{kind: end}, nil
	case strings.Contains(text, "?"):
		return segment{}, errors.New("a pattern has no query; remove it, or write %3F for a question mark in the path")
	case !strings.Contains(text, "{"):
		return segment{kind: literal, text: unescape(text)}, nil
	case text[0] != '{' || text[len(text)-1] != '}':
		return segment{}, fmt.Errorf("a wildcard must be a whole segment; write {name} in place of %q", text)
	}
	name, isSubtree := strings.CutSuffix(text[1:len(text)-1], "...")
	if !isIdentifier(name) {
		return segment{}, fmt.Errorf("%q cannot name a wildcard; use letters, digits and _, as in {id}", name)
	}
	if isSubtree {
		return segment{kind: subtree, text: name}, nil
	}
	return segment{kind: single, text: name}, nil
}

func isIdentifier(s string) bool {
	for i, r := range s {
		if r != '_' && !unicode.IsLetter(r) && (i == 0 || !unicode.IsDigit(r)) {
			return false
		}
	}
	return s != ""
}

// IsToken reports whether HTTP allows s as a method or as the name of a header.
func IsToken(s string) bool { return s != "" && containsOnly(s, "!#$%&'*+-.^_`|~") }

// containsOnly reports whether s has only ASCII letters, digits and characters of punctuation.
func containsOnly(s, punctuation string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool {
		alphanumeric := r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r))
		return !alphanumeric && !strings.ContainsRune(punctuation, r)
	})
}

// unescape decodes s, or returns it as it is if its escapes are malformed.
func unescape(s string) string {
	if strings.IndexByte(s, '%') < 0 {
		return s
	}
	if u, err := url.PathUnescape(s); err == nil {
		return u
	}
	return s
}

// IsHealthCheck reports whether method belongs to the gRPC health service. It compares full
// method names, because a server with an unknown-service handler accepts any path with the
// service's prefix.
func IsHealthCheck(method string) bool {
	switch method {
	case "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch", "/grpc.health.v1.Health/List":
		return true
	}
	return false
}
