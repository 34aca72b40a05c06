package rules

import (
	"bytes"
	"errors"
	"io"
	"reflect"

	"go.yaml.in/yaml/v4"
)

// MaxFileSize is the size in bytes of the largest file that [Parse] accepts.
const MaxFileSize = 4 << 20

// These bound a document after alias expansion, which determines the cost of decoding.
const (
	maxDepth  = 64
	maxValues = 1_000_000
	maxText   = 4 * MaxFileSize
)

// Parse reads and checks a rules file, in YAML or JSON. It returns the rules as
// written, without their defaults. The error, if any, is an [*Error].
//
// An empty file is an error, since it is usually the result of truncation. To have no rules,
// write "{}".
func Parse(data []byte) (Set, error) {
	root := newRoot()
	var s Set
	if doc := readDocument(data, root); doc != nil {
		decode(doc, reflect.ValueOf(&s).Elem(), root)
		s.resolve(root)
	}
	if err := root.err(); err != nil {
		return Set{}, err
	}
	return s, nil
}

// readDocument returns the only document in data, or reports a problem and returns nil.
func readDocument(data []byte, root *location) *yaml.Node {
	if len(data) > MaxFileSize {
		root.report("the file is larger than %s: shorten it, or build the longest lists in Go", Bytes(MaxFileSize))
		return nil
	}
	loader, err := yaml.NewLoader(bytes.NewReader(data))
	if err != nil {
		root.report("%v", err)
		return nil
	}
	doc, err := nextDocument(loader)
	if errors.Is(err, io.EOF) {
		root.report("the file is empty: write some rules, or {} to have none")
		return nil
	}
	if err != nil {
		reportSyntax(err, data, root)
		return nil
	}
	if second, err := nextDocument(loader); err == nil {
		root.reportAtLine(second.Line, "a second YAML document starts here: remove the --- above it and merge the two")
	} else if !errors.Is(err, io.EOF) {
		reportSyntax(err, data, root)
		return nil
	}
	if !new(expandedSize).add(doc, 0, root) {
		return nil
	}
	before := len(root.errs.Problems)
	if trimUnicodeSpaces(doc, false, root); len(root.errs.Problems) > before {
		return nil // the structure may be wrong, so further problems would be spurious
	}
	root.line = doc.Line
	return doc
}

// nextDocument skips empty documents, such as the one after a closing "---".
func nextDocument(loader *yaml.Loader) (*yaml.Node, error) {
	for {
		var doc yaml.Node
		if err := loader.Load(&doc); err != nil {
			return nil, err
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			return doc.Content[0], nil
		}
	}
}

// expandedSize measures a document after alias expansion. The YAML library limits alias
// expansion only when it decodes into Go values itself.
type expandedSize struct{ values, text int }

func (e *expandedSize) add(n *yaml.Node, depth int, root *location) bool {
	line := n.Line
	n = resolveAlias(n)
	e.values++
	e.text += len(n.Value)
	if depth > maxDepth {
		root.reportAtLine(line, "values nest more than %d deep, or an alias contains itself: flatten them", maxDepth)
		return false
	}
	if e.values > maxValues || e.text > maxText {
		root.reportAtLine(line, "after alias expansion, the file has more than %d values or %s of text: use fewer aliases", maxValues, Bytes(maxText))
		return false
	}
	for _, child := range n.Content {
		if !e.add(child, depth+1, root) {
			return false
		}
	}
	return true
}
