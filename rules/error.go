package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Error lists every problem in a rule set, in line order.
type Error struct {
	Problems []Problem
	// Omitted counts further problems, beyond the first thousand.
	Omitted int
}

// Problem is one validation error.
type Problem struct {
	// Line counts from 1. It is 0 for rules written in Go.
	Line int
	// Path locates the key, as in "policies.bank.limits[0].rate". It is empty if the problem
	// concerns the whole file.
	Path string
	// Message says what is wrong and how to fix it.
	Message string
}

// Error formats one problem per line.
func (e *Error) Error() string {
	if len(e.Problems) == 1 {
		return "rules: " + e.Problems[0].String()
	}
	var b strings.Builder
	fmt.Fprintf(&b, "rules: %d problems", len(e.Problems)+e.Omitted)
	for _, p := range e.Problems {
		b.WriteString("\n  " + p.String())
	}
	if e.Omitted > 0 {
		fmt.Fprintf(&b, "\n  and %d more", e.Omitted)
	}
	return b.String()
}

// String has the form "line 3: path: message". An unknown line or path is omitted.
func (p Problem) String() string {
	s := p.Message
	if p.Path != "" {
		s = p.Path + ": " + s
	}
	if p.Line > 0 {
		s = fmt.Sprintf("line %d: %s", p.Line, s)
	}
	return s
}

const (
	maxProblems = 1000
	maxQuoted   = 80 // bytes of input that a message quotes
)

// A location is a position in the rules at which problems are reported. The decoder builds a
// tree of locations that records which keys the file has, and their lines. Validation walks
// the same tree. For a Go literal, the tree has only a root.
type location struct {
	errs     *Error
	parent   *location
	element  pathElement
	children map[pathElement]*location

	line    int
	present bool // the file has a value here, which may be zero
	invalid bool // a fatal problem was reported, so further problems are suppressed
}

// A pathElement is a key or, if position is not 0, a 1-based position in a list.
type pathElement struct {
	key      string
	position int
}

func newRoot() *location { return &location{errs: &Error{}} }

func (loc *location) field(key string) *location { return loc.child(pathElement{key: key}) }
func (loc *location) index(i int) *location      { return loc.child(pathElement{position: i + 1}) }

// child returns the location below loc. If the file lacks it, it has the line of loc.
func (loc *location) child(element pathElement) *location {
	if c, ok := loc.children[element]; ok {
		return c
	}
	return &location{errs: loc.errs, parent: loc, element: element, line: loc.line, invalid: loc.invalid}
}

// markPresent records that the file has a value at loc.
func (loc *location) markPresent(line int) *location {
	loc.line, loc.present = line, true
	if loc.parent.children == nil {
		loc.parent.children = map[pathElement]*location{}
	}
	loc.parent.children[loc.element] = loc
	return loc
}

func (loc *location) report(format string, args ...any) {
	switch {
	case loc.invalid:
	case len(loc.errs.Problems) == maxProblems:
		loc.errs.Omitted++
	default:
		loc.errs.Problems = append(loc.errs.Problems, Problem{Line: loc.line, Path: loc.formatPath(), Message: fmt.Sprintf(format, args...)})
	}
}

// reportAtLine reports a problem on a line other than loc.line.
func (loc *location) reportAtLine(line int, format string, args ...any) {
	moved := *loc
	moved.line = line
	moved.report(format, args...)
}

// reportFatal reports a problem, and suppresses further problems with this value.
func (loc *location) reportFatal(format string, args ...any) {
	loc.report(format, args...)
	loc.invalid = true
}

func (loc *location) formatPath() string {
	if loc.parent == nil {
		return ""
	}
	parentPath, key := loc.parent.formatPath(), loc.element.key
	switch {
	case loc.element.position > 0:
		return fmt.Sprintf("%s[%d]", parentPath, loc.element.position-1)
	case loc.parent.hidesKeys():
		return parentPath + "[hidden]"
	case key == "" || strings.ContainsAny(key, ". []") || quote(key) != `"`+key+`"`:
		return parentPath + "[" + quote(key) + "]"
	case parentPath == "":
		return key
	}
	return parentPath + "." + key
}

// hidesKeys reports whether loc is a limit's except. Its keys can be client credentials, and
// problems appear in logs and on the admin page.
func (loc *location) hidesKeys() bool {
	return loc.element.key == "except" && loc.parent.element.position > 0
}

// err returns all problems reported in the tree as an *Error, or nil.
func (loc *location) err() error {
	if len(loc.errs.Problems) == 0 {
		return nil
	}
	slices.SortStableFunc(loc.errs.Problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return loc.errs
}

// quote truncates s to maxQuoted bytes and escapes its non-printable characters.
func quote(s string) string {
	if len(s) > maxQuoted {
		s = strings.ToValidUTF8(s[:maxQuoted], "") + "..."
	}
	return strconv.Quote(s)
}
