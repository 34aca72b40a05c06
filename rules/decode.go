package rules

import (
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"
)

// decode sets v from n, and continues after a problem so that one run reports all problems.
// The YAML library's decoder would lose the line numbers that validation needs, and could not
// distinguish an explicit zero from an absent key.
func decode(n *yaml.Node, v reflect.Value, loc *location) {
	n = resolveAlias(n)
	read := findReader(v.Type())
	switch {
	case !strings.HasPrefix(n.ShortTag(), "!!"):
		loc.reportFatal("the tag %s is not supported: write the value itself, in quotes if it starts with !", quote(n.Tag))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		decodeOptional(n, v.Elem(), loc)
	case read != nil:
		decodeScalar(n, v, read, loc)
	case isNull(n):
		// A list or section whose lines are all commented out is empty.
	case v.Kind() == reflect.Slice:
		decodeList(n, v, loc)
	case n.Kind != yaml.MappingNode && loc.hidesKeys():
		loc.reportFatal("expected keys and values: %s", suggestSectionFix(v.Type()))
	case n.Kind != yaml.MappingNode:
		loc.reportFatal("expected keys and values, found %s: %s", describeNode(n), suggestSectionFix(v.Type()))
	case v.Kind() == reflect.Map:
		decodeMap(n, v, loc)
	default:
		decodeSection(n, v, loc)
	}
}

// decodeOptional decodes a pointer field, such as a section that is enabled by being present.
func decodeOptional(n *yaml.Node, v reflect.Value, loc *location) {
	if v.Kind() == reflect.Struct && n.Kind == yaml.ScalarNode {
		if _, err := readBool(n.Value); err == nil || isBlank(n) {
			loc.reportFatal("write %q to enable it with its defaults, or remove the key to disable it", loc.element.key+": {}")
			return
		}
	}
	decode(n, v, loc)
}

func decodeScalar(n *yaml.Node, v reflect.Value, read reader, loc *location) {
	text, ok := readText(n)
	switch {
	case n.Kind == yaml.MappingNode && v.Type() == reflect.TypeFor[Key]():
		loc.reportFatal("expected a key such as header:X-User, found keys and values: leave no space after the colon")
		return
	case n.Kind != yaml.ScalarNode && v.Kind() == reflect.String:
		loc.reportFatal("expected text, found %s: put it in single quotes", describeNode(n))
		return
	case n.Kind != yaml.ScalarNode:
		loc.reportFatal("expected one value, found %s: write the value alone", describeNode(n))
		return
	case isNull(n) && v.Type() == reflect.TypeFor[string]():
		return // free text may be left blank
	case isNull(n):
		loc.reportFatal("has no value: write one, or remove it")
		return
	case !ok:
		loc.reportFatal("!!binary needs base64: encode the value, or remove the tag")
		return
	}
	value, err := read(text)
	switch {
	case err == nil:
		v.Set(value)
	case loc.parent.hidesKeys():
		loc.reportFatal("the value %v", err) // after an indentation error, text can contain a key
	default:
		loc.reportFatal("%s %v", quote(text), err)
	}
}

func decodeList(n *yaml.Node, v reflect.Value, loc *location) {
	list := listItems(n)
	v.Set(reflect.MakeSlice(v.Type(), len(list), len(list)))
	for i, item := range list {
		itemLoc := loc.index(i).markPresent(item.Line)
		if prefixes, ok := v.Interface().([]netip.Prefix); ok && loc.element.key == "trusted_proxies" && isPrivateKeyword(item) {
			// Append all but the first, so that later items keep the index of their location.
			networks := PrivateNetworks()
			prefixes[i] = networks[0]
			v.Set(reflect.ValueOf(append(prefixes, networks[1:]...)))
			continue
		}
		decode(item, v.Index(i), itemLoc)
	}
}

func isPrivateKeyword(n *yaml.Node) bool {
	return strings.EqualFold(strings.TrimSpace(resolveAlias(n).Value), "private")
}

func decodeMap(n *yaml.Node, v reflect.Value, loc *location) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range listEntries(n, loc) {
		value := reflect.New(v.Type().Elem()).Elem()
		child := loc.field(e.key).markPresent(e.line)
		if value.Type() == reflect.TypeFor[Answer]() && isNull(resolveAlias(e.value)) {
			child.reportFatal("has no response: write one such as {body: '...'}, or {} for an empty 200")
		}
		decode(e.value, value, child)
		v.SetMapIndex(reflect.ValueOf(e.key), value)
	}
}

func decodeSection(n *yaml.Node, v reflect.Value, loc *location) {
	keys := listKeys(v.Type())
	var unknown []entry
	for _, e := range listEntries(n, loc) {
		i, value := slices.Index(keys, e.key), resolveAlias(e.value)
		switch {
		case i < 0 && loc.parent == nil && (strings.HasPrefix(e.key, "x-") || e.key == "$schema"):
			// Ignored: x- keys hold anchors, and $schema is for editors.
		case i < 0:
			unknown = append(unknown, e)
		case isNull(value) && !isBlank(value):
			// An explicit null is an absent key, and so removes a merged key.
		default:
			decode(value, v.Field(i), loc.field(e.key).markPresent(e.line))
		}
	}
	for _, e := range unknown {
		reportUnknownKey(e, keys, loc)
	}
}

func describeNode(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "keys and values"
	case yaml.SequenceNode:
		return "a list"
	}
	return quote(n.Value)
}

func suggestSectionFix(t reflect.Type) string {
	if t.Kind() == reflect.Map {
		return `write each entry as "name: ...", with no dash before it`
	}
	return `check the indentation, and write "key: value" with a space after the colon; the keys here are ` + strings.Join(listKeys(t), ", ")
}

// An entry is one key of a YAML mapping.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

// listEntries returns the keys of mapping, followed by the keys that "<<" merges in and that
// mapping does not override.
func listEntries(mapping *yaml.Node, loc *location) []entry {
	var list []entry
	var merged []*yaml.Node
	seen := map[string]int{}
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		line, key, value := mapping.Content[i].Line, resolveAlias(mapping.Content[i]), mapping.Content[i+1]
		name, ok := readText(key)
		switch first, repeated := seen[name]; {
		case !ok:
			loc.reportAtLine(line, "a key must be plain text: quote it, and fill in any {{template}} first")
		case key.ShortTag() == "!!merge":
			merged = append(merged, listItems(value)...)
		case repeated:
			loc.field(name).reportAtLine(line, "duplicate key, first defined on line %d: remove one", first)
		default:
			seen[name] = line
			list = append(list, entry{name, line, value})
		}
	}
	for _, source := range merged {
		if resolveAlias(source).Kind != yaml.MappingNode {
			loc.reportAtLine(source.Line, "<< merges only keys and values: give it an alias of a section, as in <<: *defaults")
			continue
		}
		for _, e := range listEntries(resolveAlias(source), loc) {
			if _, overridden := seen[e.key]; !overridden {
				seen[e.key] = e.line
				list = append(list, e)
			}
		}
	}
	return list
}

// listItems returns the items of a sequence. Any other node is a list of one item.
func listItems(n *yaml.Node) []*yaml.Node {
	if list := resolveAlias(n); list.Kind == yaml.SequenceNode {
		return list.Content
	}
	return []*yaml.Node{n}
}

// readText returns the source text of a scalar, regardless of its YAML type.
func readText(n *yaml.Node) (text string, ok bool) {
	if n.ShortTag() == "!!binary" {
		err := n.Load(&text)
		return text, err == nil
	}
	return n.Value, n.Kind == yaml.ScalarNode
}

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// isBlank reports whether n is an empty value, as opposed to an explicit null or ~.
func isBlank(n *yaml.Node) bool { return isNull(n) && n.Value == "" }

// reportUnknownKey reports e, with a suggestion if it is misspelled or in the wrong section.
func reportUnknownKey(e entry, keys []string, section *location) {
	child := section.field(e.key)
	if len(child.errs.Problems) == maxProblems {
		child.errs.Omitted++
		return
	}
	known := "the keys here are " + strings.Join(keys, ", ")
	suggestedKey, sections := findClosest(e.key, keys), findSectionsWithKey(e.key, reflect.TypeFor[Set](), "")
	keyPrefix, _, hasColon := strings.Cut(e.key, ":")
	var fix string
	switch {
	case hasColon && slices.Contains(keys, keyPrefix):
		suggestedKey, fix = keyPrefix, "put a space after the colon"
	case len(sections) > 0 && suggestedKey != "":
		fix = fmt.Sprintf("did you mean %q? Or move it under %s", suggestedKey, strings.Join(sections, " or "))
	case len(sections) > 0:
		fix = "it belongs under " + strings.Join(sections, " or ") + "; move it, or fix its indentation"
	case suggestedKey != "":
		fix = fmt.Sprintf("did you mean %q?", suggestedKey)
	case isBlank(e.value):
		fix = "inside { } a comma ends a value, so quote a value that contains one; " + known
	case section.field("except").present:
		// The key may be a client credential that is not indented under except, so omit it.
		child, fix = section, "if it belongs to except, indent it further; "+known
	default:
		fix = known
	}
	child.reportAtLine(e.line, "unknown key: %s", fix)
	// The suggested key must not also be reported as missing.
	if intended := section.field(suggestedKey); suggestedKey != "" && !intended.present {
		intended.markPresent(e.line).invalid = true
	}
}

// findSectionsWithKey returns the paths of the sections at or below t that have key.
func findSectionsWithKey(key string, t reflect.Type, path string) []string {
	switch {
	case findReader(t) != nil:
		return nil
	case t.Kind() == reflect.Map:
		return findSectionsWithKey(key, t.Elem(), path+".NAME")
	case t.Kind() != reflect.Struct:
		return findSectionsWithKey(key, t.Elem(), path)
	}
	var sections []string
	for i, k := range listKeys(t) {
		if k == key && path == "" {
			sections = append(sections, "the top level")
		} else if k == key {
			sections = append(sections, path[1:])
		}
		sections = append(sections, findSectionsWithKey(key, t.Field(i).Type, path+"."+k)...)
	}
	return sections
}

// findClosest returns the choice with the smallest edit distance to word, or "" if none is
// close.
func findClosest(word string, choices []string) string {
	if len(word) > maxQuoted {
		return ""
	}
	best, bestDistance := "", min(len(word)/4+2, 4)
	for _, choice := range choices {
		if len(choice) > maxQuoted {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice)); d < bestDistance {
			best, bestDistance = choice, d
		}
	}
	return best
}

// formatSuggestion returns a suffix for a message, or "" if no choice is close to word.
func formatSuggestion(word string, choices []string) string {
	if suggestedKey := findClosest(word, choices); suggestedKey != "" {
		return fmt.Sprintf(" (did you mean %q?)", suggestedKey)
	}
	return ""
}
