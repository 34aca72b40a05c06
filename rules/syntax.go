package rules

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// reportSyntax converts an error of the YAML library to a problem with a fix.
func reportSyntax(err error, data []byte, root *location) {
	e, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		root.report("not valid YAML: %v", err)
		return
	}
	if e.Stage == yaml.ReaderStage {
		// An error of the reader stage has a byte offset but no valid line number.
		line := 1 + bytes.Count(data[:min(e.Mark.Index, len(data))], []byte("\n"))
		root.reportAtLine(line, "not plain text (%s): save the file as UTF-8, without control characters", e.Message)
		return
	}
	if tabs := findTabIndentedLines(data); tabs[e.Mark.Line] {
		for line := range tabs {
			root.reportAtLine(line, "the line is indented with a tab, which YAML forbids: indent with spaces")
		}
		return
	}
	if reportUnicodeSpaces(e, data, root) {
		return
	}
	detail := e.Message
	if e.ContextMsg != "" && e.ContextMark.Line != e.Mark.Line {
		detail += fmt.Sprintf(" %s that starts on line %d", e.ContextMsg, e.ContextMark.Line)
	}
	root.reportAtLine(e.Mark.Line, "not valid YAML (%.200s): %s", detail, suggestSyntaxFix(e, data))
}

func suggestSyntaxFix(e *yaml.LoadError, data []byte) string {
	text := getLine(data, e.Mark.Line) + getLine(data, e.ContextMark.Line)
	switch {
	case strings.HasPrefix(text, "```"):
		return "remove the Markdown fence"
	case strings.Contains(e.Message, "anchor"):
		return "define &name above the first *name, and quote text that starts with * or &"
	case strings.Contains(e.ContextMsg, "flow"):
		return "close every [ and {, and inside them quote text that contains a comma or a bracket, such as \"GET /products/{id}\""
	case strings.Contains(e.ContextMsg, "quoted"):
		return "close the quote, and put text with backslashes in single quotes"
	}
	return "align the keys of each section, put a space after each key's colon, and quote text that contains \": \""
}

// findTabIndentedLines finds the lines that have a tab in their indentation.
func findTabIndentedLines(data []byte) map[int]bool {
	tabbed := map[int]bool{}
	n := 0
	for line := range bytes.Lines(data) {
		n++
		if bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")) && len(tabbed) < maxProblems {
			tabbed[n] = true
		}
	}
	return tabbed
}

// getLine returns "" if there is no such line.
func getLine(data []byte, n int) string {
	for line := range bytes.Lines(data) {
		if n--; n == 0 {
			return string(line)
		}
	}
	return ""
}

// Text pasted from a web page or a chat often has no-break spaces or other non-ASCII spaces.
// YAML treats them as text, not as white space.
const (
	unicodeSpace = `[^\P{Zs} ]`

	unicodeSpaceMessage = "a no-break space (U+00A0) or a similar one is used where YAML requires an ASCII space: " +
		"replace it, or quote the text that it belongs to"
)

var (
	anyUnicodeSpace = regexp.MustCompile(unicodeSpace)
	// Matches one in the indentation of a line, or next to punctuation outside a comment.
	unicodeSpaceInLine = regexp.MustCompile(`^[ -]*` + unicodeSpace + `|^[^#]*(?:[:,\[\]{}'"] *` + unicodeSpace + `|` + unicodeSpace + `[ #])`)
	// Matches one in an unquoted scalar, where an ASCII space would change the structure.
	unicodeSpaceInScalar = regexp.MustCompile(`(?:^-|^[&*]\S*|:)` + unicodeSpace + `|` + unicodeSpace + ` *#|^` + unicodeSpace + `\p{Zs}*[^\p{Zs}\pL\pN/]`)
)

// reportUnicodeSpaces attributes a syntax error to non-ASCII spaces, if replacing them with
// ASCII spaces changes the error. The parser itself fails on a later line.
func reportUnicodeSpaces(syntax *yaml.LoadError, data []byte, root *location) (reported bool) {
	var doc yaml.Node
	err := yaml.Load(anyUnicodeSpace.ReplaceAllLiteral(data, []byte(" ")), &doc)
	if e, ok := errors.AsType[*yaml.LoadError](err); ok && e.Mark.Line == syntax.Mark.Line && e.Message == syntax.Message {
		return false
	}
	n := 0
	for line := range bytes.Lines(data) {
		if n++; unicodeSpaceInLine.Match(line) {
			root.reportAtLine(n, unicodeSpaceMessage)
			reported = true
		}
	}
	return reported
}

// trimUnicodeSpaces trims non-ASCII spaces from unquoted scalars, as YAML does with ASCII
// spaces, and reports those that may have changed the document's structure.
func trimUnicodeSpaces(n *yaml.Node, isKey bool, root *location) {
	for i, child := range n.Content {
		trimUnicodeSpaces(child, n.Kind == yaml.MappingNode && i%2 == 0, root)
	}
	if n.Kind != yaml.ScalarNode || n.Style != 0 || !strings.ContainsFunc(n.Value, isUnicodeSpace) {
		return
	}
	indents := isKey && strings.IndexFunc(n.Value, isUnicodeSpace) == 0
	if indents || unicodeSpaceInScalar.MatchString(n.Value) {
		root.reportAtLine(n.Line, unicodeSpaceMessage)
	}
	n.Value = strings.TrimSpace(n.Value)
	if n.Value == "" || n.Value == "~" || strings.EqualFold(n.Value, "null") {
		n.Tag = "!!null"
	}
}

func isUnicodeSpace(r rune) bool { return r > unicode.MaxASCII && unicode.Is(unicode.Zs, r) }
