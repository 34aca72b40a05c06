package rules

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// YAML returns the rules as a file that [Parse] reads back, with names sorted
// and unset keys left out. To see the defaults too, call [Set.Resolve] first.
func (s Set) YAML() []byte {
	text, err := yaml.Dump(encode(reflect.ValueOf(s)), yaml.WithIndent(2), yaml.WithLineWidth(-1))
	if err != nil {
		// The tree holds only valid UTF-8 and is written to memory.
		panic("rules: cannot write YAML: " + err.Error())
	}
	return text
}

// encode is the inverse of decode.
func encode(v reflect.Value) *yaml.Node {
	v = reflect.Indirect(v)
	switch {
	case v.Kind() == reflect.String:
		return encodeText(v.String())
	case findReader(v.Type()) != nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: formatScalar(v.Interface())}
	case v.Kind() == reflect.Slice:
		list := &yaml.Node{Kind: yaml.SequenceNode}
		for i := range v.Len() {
			list.Content = append(list.Content, encode(v.Index(i)))
		}
		return list
	case v.Kind() == reflect.Map:
		return encodeMap(v)
	}
	return encodeSection(v)
}

func encodeMap(v reflect.Value) *yaml.Node {
	names := v.MapKeys()
	slices.SortFunc(names, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, name := range names {
		mapping.Content = append(mapping.Content, encode(name), encode(v.MapIndex(name)))
	}
	return mapping
}

func encodeSection(v reflect.Value) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for i, key := range listKeys(v.Type()) {
		field := v.Field(i)
		if field.IsZero() {
			continue
		}
		// Omit an empty section, unless it is a pointer, which is enabled by being present.
		if n := encode(field); n.Kind == yaml.ScalarNode || len(n.Content) > 0 || field.Kind() == reflect.Pointer {
			mapping.Content = append(mapping.Content, encodeText(key), n)
		}
	}
	return mapping
}

func encodeText(s string) *yaml.Node {
	if !utf8.ValidString(s) {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!binary", Value: base64.StdEncoding.EncodeToString([]byte(s))}
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s}
	// Only double quotes preserve every character, and prevent "<<" from being a merge key.
	if s == "<<" || strings.ContainsFunc(s, isNonPrintable) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}

// Digest returns a hash of the rules as 12 hexadecimal digits, for detecting drift between
// replicas. It does not depend on layout, comments, the notation of values, explicit defaults,
// or the order of keys, patterns and prefixes.
func (s Set) Digest() string {
	s = s.resolve(newRoot())
	s.normalize()
	sum := sha256.Sum256(appendNode(nil, encode(reflect.ValueOf(s))))
	return hex.EncodeToString(sum[:6])
}

// appendNode serializes n for hashing. The YAML text is not used, because its layout can
// change between versions of the library.
func appendNode(b []byte, n *yaml.Node) []byte {
	b = binary.AppendUvarint(b, uint64(len(n.Tag)))
	b = binary.AppendUvarint(b, uint64(len(n.Value)))
	b = binary.AppendUvarint(b, uint64(len(n.Content)))
	b = append(b, n.Value...)
	for _, child := range n.Content {
		b = appendNode(b, child)
	}
	return b
}

// normalize modifies s, which must be a deep copy, so that equivalent rules are equal.
func (s *Set) normalize() {
	e := &s.Edge
	for _, list := range []*[]netip.Prefix{&e.TrustedProxies, &e.Deny, &e.Allow} {
		slices.SortFunc(*list, netip.Prefix.Compare)
		*list = slices.Compact(*list)
	}
	s.Fleet.Replicas = max(s.Fleet.Replicas, 1) // released digests do not distinguish an unset count from 1
	e.ClientIPHeader = strings.ToLower(e.ClientIPHeader)
	slices.Sort(e.Exempt)
	normalizeLimits(e.Limits)
	for name, p := range s.Policies {
		slices.Sort(p.Inbound)
		slices.Sort(p.Outbound)
		normalizeLimits(p.Limits)
		if p.LastGood != nil {
			normalizeKeys(p.LastGood.By)
			slices.Sort(p.LastGood.By)
		}
		p.Enforce = normalizeEnforce(p.Enforce)
		s.Policies[name] = p
	}
}

func normalizeLimits(limits []Limit) {
	for i := range limits {
		l := &limits[i]
		l.Enforce = normalizeEnforce(l.Enforce)
		if l.Burst == l.Rate.Count && l.Except == nil {
			l.Burst = 0
		}
		normalizeKeys(l.By)
	}
}

func normalizeKeys(keys []Key) {
	for i, key := range keys {
		keys[i] = key.foldCase()
	}
}

func normalizeEnforce(percentage *Percent) *Percent {
	if percentage != nil && *percentage == 100 {
		return nil
	}
	return percentage
}
