package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/seawall-go/seawall/internal/pattern"
)

const (
	maxDuration   = 366 * day     // upper bound of every duration
	maxCount      = 1_000_000_000 // upper bound of a count that has no smaller one
	maxNameLength = 128
)

// headerSafe matches text that needs no escapes in a quoted string of a RateLimit field.
var headerSafe = regexp.MustCompile(`^[ !#-\[\]-~]*$`)

// isSet reports whether v is non-zero, or the file has an explicit zero at loc.
func isSet[T comparable](loc *location, v T) bool {
	var zero T
	return v != zero || loc.present
}

// applyDefault returns def if v is zero. An explicit zero in the file is an error, because it
// would silently become def.
func applyDefault[T comparable](loc *location, v, def T) T {
	var zero T
	if v != zero {
		return v
	}
	if loc.present {
		loc.reportFatal("cannot be zero or empty: write another value, or remove the key for the default, %s", formatScalar(def))
	}
	return def
}

// checkRange reports a non-zero v outside [low, high], and returns v.
func checkRange[T ~int | ~int64 | ~float64](loc *location, v, low, high T) T {
	if inRange := v >= low && v <= high; v != 0 && !inRange {
		loc.reportFatal("%s is out of range: write a value from %s to %s", formatScalar(v), formatScalar(low), formatScalar(high))
	}
	return v
}

// checkDuration checks the range of d. The lower bound of 1µs detects a Go literal without a
// unit, such as "Timeout: 5".
func checkDuration(loc *location, d time.Duration) time.Duration {
	return checkRange(loc, d, time.Microsecond, maxDuration)
}

func resolveDuration(loc *location, d, def time.Duration) time.Duration {
	return applyDefault(loc, checkDuration(loc, d), def)
}

func resolveCount(loc *location, n, def, high int) int {
	return applyDefault(loc, checkRange(loc, n, 1, high), def)
}

func checkPercent(loc *location, v Percent) Percent { return checkRange(loc, v, 0, 100) }

func resolvePercent(loc *location, v, def Percent) Percent {
	return applyDefault(loc, checkPercent(loc, v), def)
}

// resolveEnum matches v case-insensitively against choices. The first choice is the default.
func resolveEnum[T ~string](loc *location, v T, choices ...T) T {
	v = applyDefault(loc, v, choices[0])
	names := make([]string, len(choices))
	for i, choice := range choices {
		if names[i] = string(choice); strings.EqualFold(string(v), names[i]) {
			return choice
		}
	}
	loc.reportFatal("%s is unknown%s: write one of %s", quote(string(v)), formatSuggestion(string(v), names), strings.Join(names, ", "))
	return v
}

// checkName checks a name that appears in logs, metrics and the admin page.
func checkName(loc *location, name string, limit int) {
	switch {
	case name == "" || len(name) > limit:
		loc.report("the name has %d bytes: use 1 to %d", len(name), limit)
	case name != strings.TrimSpace(name) || !utf8.ValidString(name) || strings.ContainsFunc(name, isNonPrintable):
		loc.report("the name %s has a non-printable character, or a leading or trailing space: remove it", quote(name))
	}
}

func isNonPrintable(r rune) bool { return !unicode.IsPrint(r) }

// checkHeaderSafeName checks a name that also appears in RateLimit fields.
func checkHeaderSafeName(loc *location, name string, limit int) {
	if !headerSafe.MatchString(name) {
		loc.report("the name %s is not valid in an HTTP header: use printable ASCII, without quotes or backslashes", quote(name))
		return
	}
	checkName(loc, name, limit)
}

func checkHeaderName(loc *location, name string) {
	if !pattern.IsToken(name) {
		loc.report("%s is not a valid header name: write one name, such as X-Real-IP, with no spaces or colon", quote(name))
	}
}

// resolveOptional resolves a copy of *v, or returns nil if v is nil.
func resolveOptional[T any](loc *location, v *T, resolve func(T, *location) T) *T {
	if v == nil {
		return nil
	}
	return new(resolve(*v, loc))
}

// resolveList resolves a copy of list. An empty list becomes nil.
func resolveList[T any](loc *location, list []T, resolve func(T, *location) T) []T {
	out := slices.Grow([]T(nil), len(list))
	for i, v := range list {
		out = append(out, resolve(v, loc.index(i)))
	}
	return out
}

// resolveMap resolves a copy of m in line order and then key order, so that the same rules
// always produce the same error. An empty map becomes nil.
func resolveMap[T any](loc *location, m map[string]T, resolve func(string, T, *location) T) map[string]T {
	if len(m) == 0 {
		return nil
	}
	names := slices.Sorted(maps.Keys(m))
	slices.SortStableFunc(names, func(a, b string) int { return loc.field(a).line - loc.field(b).line })
	out := make(map[string]T, len(m))
	for _, name := range names {
		out[name] = resolve(name, m[name], loc.field(name))
	}
	return out
}

func resolveEnforce(percentage Percent, loc *location) Percent { return checkPercent(loc, percentage) }

// maxPatterns bounds the patterns in one table. Conflict detection is quadratic, but up to
// this count it costs little compared with parsing.
const maxPatterns = 100_000

// A patternSet holds the patterns that are matched against the same calls.
type patternSet struct {
	table     pattern.Table[struct{}]
	locations map[*pattern.Pattern]*location
	wildcards wildcards
	count     int
}

// add validates list, records its wildcards in w and returns it in ServeMux syntax, with one
// pattern per method.
func (s *patternSet) add(loc *location, list []string, w *wildcards) (resolved []string) {
	before := s.count
	parsed, errs := make([][]*pattern.Pattern, len(list)), make([]error, len(list))
	for i := 0; i < len(list) && s.count <= maxPatterns; i++ {
		parsed[i], errs[i] = parsePatterns(list[i], loc.element.key == "outbound")
		s.count += max(len(parsed[i]), 1)
	}
	if s.count > maxPatterns {
		if before <= maxPatterns {
			loc.report("the rules have more than %d %s patterns: cover several with one wildcard, as in /products/{id}", maxPatterns, loc.element.key)
		}
		w.unknown, s.wildcards.unknown = true, true
		return slices.Clone(list)
	}
	spellings := map[string]string{} // the item of list that each pattern came from
	for i, text := range list {
		if errs[i] != nil {
			loc.index(i).report("%.400v", errs[i])
			w.unknown, s.wildcards.unknown = true, true
			resolved = append(resolved, text)
		}
		for _, pat := range parsed[i] {
			// One pattern in two spellings is redundant, but is not a conflict.
			if spelling, ok := spellings[pat.String()]; !ok || spelling == text {
				spellings[pat.String()] = text
				w.add(pat)
				s.insertPattern(loc.index(i), pat)
				resolved = append(resolved, pat.String())
			}
		}
	}
	return resolved
}

func (s *patternSet) insertPattern(loc *location, pat *pattern.Pattern) {
	s.wildcards.add(pat)
	if err := s.table.Add(pat, struct{}{}); err != nil {
		loc.report("%.600v%s", err, s.describeConflict(err))
		return
	}
	if s.locations == nil {
		s.locations = map[*pattern.Pattern]*location{}
	}
	s.locations[pat] = loc
}

// parsePatterns returns one pattern for each method in text.
func parsePatterns(text string, isOutbound bool) ([]*pattern.Pattern, error) {
	if strings.ContainsFunc(text, isUnicodeSpace) {
		return nil, fmt.Errorf("pattern %s has a no-break space (U+00A0) or a similar one: replace it with an ASCII space", quote(text))
	}
	text = strings.TrimRightFunc(text, unicode.IsSpace)
	translations, err := pattern.Translate(text)
	if err = cmp.Or(err, checkHost(text, isOutbound)); err != nil {
		return nil, err
	}
	patterns := make([]*pattern.Pattern, len(translations))
	for i, translation := range translations {
		if patterns[i], err = pattern.Parse(translation); err != nil {
			return nil, err
		}
	}
	return patterns, nil
}

var (
	singleLabelHost = regexp.MustCompile(`^[\w~-]+$`)
	grpcServiceName = regexp.MustCompile(`^(?:[a-z]\w*\.)+[A-Z]\w*[a-z]\w*$`)
)

// checkHost rejects a pattern whose host is probably a method without the space after
// it, or the first segment of a path without its leading slash.
func checkHost(text string, isOutbound bool) error {
	start := strings.LastIndexAny(text, " \t") + 1
	host, path, hasPath := strings.Cut(text[start:], "/")
	method := strings.TrimSuffix(host, ":")
	if !isOutbound {
		method = strings.ToUpper(method) // in outbound, "post/" is a host
	}
	formatWithHost := func(host string) string { return quote(text[:start] + host + "/" + path) }
	switch {
	case !hasPath: // pattern.Parse reports it
	case start == 0 && slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"}, method):
		return fmt.Errorf("pattern %s has no space between method and path: write %s", quote(text), formatWithHost(method+" "))
	case grpcServiceName.MatchString(host):
		return fmt.Errorf("pattern %s is ambiguous: write %s for a gRPC service, or %s for a host", quote(text), formatWithHost("/"+host), formatWithHost(strings.ToLower(host)))
	case !isOutbound && singleLabelHost.MatchString(host) && !strings.EqualFold(host, "localhost"):
		return fmt.Errorf("pattern %s is ambiguous: write %s for a path, or %s for a host", quote(text), formatWithHost("/"+host), formatWithHost(host+"."))
	}
	return nil
}

// describeConflict returns the location of the other pattern if err is a conflict.
func (s *patternSet) describeConflict(err error) string {
	conflict, ok := errors.AsType[*pattern.ConflictError](err)
	if !ok {
		return ""
	}
	existing := s.locations[conflict.Existing]
	if existing.line == 0 {
		return fmt.Sprintf(" (the other is %s)", existing.formatPath())
	}
	return fmt.Sprintf(" (the other is %s, on line %d)", existing.formatPath(), existing.line)
}

// wildcards are the names that "by: path:name" can use.
type wildcards struct {
	names   map[string]bool // nil until there is a pattern
	unknown bool            // a pattern could not be parsed
}

func (w *wildcards) add(pat *pattern.Pattern) {
	if w.names == nil {
		w.names = map[string]bool{}
	}
	for _, name := range pat.Wildcards() {
		w.names[name] = true
	}
}

// check reports a name that no pattern defines. Without patterns any name is valid, since a
// policy that is used by name gets its path values from the router.
func (w *wildcards) check(loc *location, name string) {
	if w.names == nil || w.unknown || w.names[name] {
		return
	}
	fix := "add it to one"
	if len(w.names) > 0 && len(w.names) <= maxSuggestions {
		fix += fmt.Sprintf(", or use one of %.200s", strings.Join(slices.Sorted(maps.Keys(w.names)), ", "))
	}
	loc.report("no pattern has the wildcard {%.80s}: %s", name, fix)
}
