package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	// maxDepth exceeds the nesting limit of encoding/json. It ends the traversal of a cycle that
	// an unmarshal method has rebuilt.
	maxDepth = 30_000
	// maxSteps bounds the path in a message.
	maxSteps = 12
)

// mismatch is a difference between a value and its decoded form. It names fields and types but
// never data, since it is logged.
type mismatch struct {
	steps []string // the path to the difference, innermost first
	cause string
}

func newMismatch(format string, args ...any) *mismatch {
	return &mismatch{cause: fmt.Sprintf(format, args...)}
}

// addStep adds an enclosing step to the path of m, if m is not nil.
func (m *mismatch) addStep(step string) *mismatch {
	if m != nil && len(m.steps) < maxSteps {
		m.steps = append(m.steps, step)
	}
	return m
}

// checkRoundTrip returns an error that names the first difference between original and
// decoded.
func checkRoundTrip(original, decoded reflect.Value) error {
	m := findMismatch(original, decoded, 0)
	if m == nil {
		return nil
	}
	slices.Reverse(m.steps)
	return fmt.Errorf("value%s %s", strings.Join(m.steps, ""), m.cause)
}

func findMismatch(original, decoded reflect.Value, depth int) *mismatch {
	if depth++; depth > maxDepth {
		return newMismatch("contains a cycle")
	}
	if kind := getMarshalerKind(original.Type()); (kind == valuePair || kind == pointerPair) && original.CanInterface() {
		return mismatchUnless(hasSameEncoding(original, decoded))
	}
	switch original.Kind() {
	case reflect.Pointer, reflect.Interface:
		return diffTargets(original, decoded, depth)
	case reflect.Struct:
		return diffFields(original, decoded, depth)
	case reflect.Slice, reflect.Array:
		return diffElements(original, decoded, depth)
	case reflect.Map:
		return diffEntries(original, decoded, depth)
	case reflect.Func:
		return mismatchUnless(original.IsNil() && decoded.IsNil())
	}
	if original.Equal(decoded) {
		return nil
	}
	return describeScalarMismatch(original)
}

func mismatchUnless(equal bool) *mismatch {
	if equal {
		return nil
	}
	return newMismatch("does not round-trip through JSON")
}

// describeScalarMismatch returns the mismatch for a scalar or a map key that changed.
func describeScalarMismatch(v reflect.Value) *mismatch {
	if v.Kind() == reflect.String && !utf8.ValidString(v.String()) {
		return newMismatch("contains invalid UTF-8, which JSON replaces; use []byte")
	}
	return mismatchUnless(false)
}

// hasSameEncoding compares two values of a trusted type by their JSON encoding.
func hasSameEncoding(a, b reflect.Value) bool {
	encode := func(v reflect.Value) ([]byte, error) {
		p := reflect.New(v.Type())
		p.Elem().Set(v)
		return json.Marshal(p.Interface())
	}
	x, errX := encode(a)
	y, errY := encode(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

func diffTargets(original, decoded reflect.Value, depth int) *mismatch {
	switch {
	case original.IsNil():
		return mismatchUnless(decoded.IsNil())
	case decoded.IsNil():
		return newMismatch("would be decoded as nil")
	case original.Elem().Type() != decoded.Elem().Type():
		return newMismatch("is an interface holding %v, which would be decoded as %v; use a concrete type", original.Elem().Type(), decoded.Elem().Type())
	}
	return findMismatch(original.Elem(), decoded.Elem(), depth)
}

func diffFields(original, decoded reflect.Value, depth int) *mismatch {
	for i := range original.NumField() {
		m := findMismatch(original.Field(i), decoded.Field(i), depth)
		if m == nil {
			continue
		}
		f := original.Type().Field(i)
		switch {
		case f.Tag.Get("json") == "-":
			m = newMismatch(`is tagged json:"-" and is not zero; remove the tag or clear the field`)
		case !f.IsExported() && !f.Anonymous:
			m = newMismatch("is unexported and is not zero; export it, or implement json.Marshaler and json.Unmarshaler on %v", original.Type())
		}
		return m.addStep("." + f.Name)
	}
	return nil
}

func diffElements(original, decoded reflect.Value, depth int) *mismatch {
	if original.Len() != decoded.Len() {
		return mismatchUnless(false)
	}
	if original.Type() == reflect.TypeFor[[]byte]() {
		return mismatchUnless(bytes.Equal(original.Bytes(), decoded.Bytes()))
	}
	for i := range original.Len() {
		if m := findMismatch(original.Index(i), decoded.Index(i), depth); m != nil {
			return m.addStep("[i]")
		}
	}
	return nil
}

func diffEntries(original, decoded reflect.Value, depth int) *mismatch {
	for entry := original.MapRange(); entry.Next(); {
		other := decoded.MapIndex(entry.Key())
		if !other.IsValid() {
			return describeScalarMismatch(entry.Key()).addStep("[key]")
		}
		if m := findMismatch(entry.Value(), other, depth); m != nil {
			return m.addStep("[key]")
		}
	}
	return mismatchUnless(original.Len() == decoded.Len())
}

// These cache the results of alwaysRoundTrips and getMarshalerKind by reflect.Type.
var roundTripsByType, marshalerKindByType sync.Map

func memoize[V any](cache *sync.Map, t reflect.Type, compute func(reflect.Type) V) V {
	v, ok := cache.Load(t)
	if !ok {
		v, _ = cache.LoadOrStore(t, compute(t))
	}
	return v.(V)
}

// marshalerKind classifies the marshal and unmarshal methods of a type.
type marshalerKind uint8

const (
	noMethods   marshalerKind = iota
	ambiguous                 // one method only, or a pair that may be promoted from an embedded field
	pointerPair               // a pair that encoding/json finds only on an addressable value
	valuePair
)

func getMarshalerKind(t reflect.Type) marshalerKind {
	return memoize(&marshalerKindByType, t, findMarshalerKind)
}

func findMarshalerKind(t reflect.Type) marshalerKind {
	marshaler, unmarshaler := reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler]()
	p := reflect.PointerTo(t)
	if !p.Implements(marshaler) && !p.Implements(unmarshaler) {
		marshaler, unmarshaler = reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler]()
	}
	switch marshals, unmarshals := p.Implements(marshaler), p.Implements(unmarshaler); {
	case !marshals && !unmarshals:
		return noMethods
	case marshals != unmarshals || embedsImplementation(t, marshaler) || embedsImplementation(t, unmarshaler):
		return ambiguous
	case t.Implements(marshaler):
		return valuePair
	}
	return pointerPair
}

// embedsImplementation reports whether t has an embedded field that implements iface.
func embedsImplementation(t, iface reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for f := range t.Fields() {
		if f.Anonymous && (f.Type.Implements(iface) || reflect.PointerTo(f.Type).Implements(iface)) {
			return true
		}
	}
	return false
}

// alwaysRoundTrips reports whether every encodable value of t round-trips, except for invalid
// UTF-8. If it returns false, each value must be checked.
func alwaysRoundTrips(t reflect.Type) bool {
	return memoize(&roundTripsByType, t, func(t reflect.Type) bool { return roundTripChecker{}.roundTrips(t, true) })
}

// roundTripChecker holds the types being examined. A type that is visited again is recursive,
// and its values may exceed the nesting limit of encoding/json.
type roundTripChecker map[reflect.Type]bool

func (p roundTripChecker) roundTrips(t reflect.Type, addressable bool) bool {
	if m := getMarshalerKind(t); m != noMethods {
		return m == valuePair || m == pointerPair && addressable
	}
	if p[t] {
		return false
	}
	p[t] = true
	defer delete(p, t)
	switch t.Kind() {
	case reflect.Interface:
		return false
	case reflect.Pointer:
		return isNeverNull(t.Elem()) && p.roundTrips(t.Elem(), true)
	case reflect.Slice:
		return p.roundTrips(t.Elem(), true)
	case reflect.Array:
		return p.roundTrips(t.Elem(), addressable)
	case reflect.Map:
		return getMarshalerKind(t.Key()) == noMethods && p.roundTrips(t.Elem(), false)
	case reflect.Struct:
		return p.fieldsRoundTrip(t, addressable)
	}
	return t != reflect.TypeFor[json.Number]() // an empty one is written as 0
}

// isNeverNull reports whether t never encodes as null. A pointer to a value that does is
// decoded as nil.
func isNeverNull(t reflect.Type) bool {
	if getMarshalerKind(t) != noMethods {
		return t == reflect.TypeFor[time.Time]()
	}
	return t.Kind() != reflect.Pointer && t.Kind() != reflect.Slice && t.Kind() != reflect.Map
}

func (p roundTripChecker) fieldsRoundTrip(t reflect.Type, addressable bool) bool {
	usedNames := map[string]bool{}
	for f := range t.Fields() {
		name, ok := getPlainFieldName(f)
		if !ok || usedNames[name] || !p.roundTrips(f.Type, addressable) {
			return false
		}
		usedNames[name] = true
	}
	return true
}

// getPlainFieldName returns a field's name in JSON, if nothing about the field can make
// encoding/json skip, merge or convert it.
func getPlainFieldName(f reflect.StructField) (name string, ok bool) {
	name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
	isSpecial := name == "-" || strings.ContainsFunc(name, func(r rune) bool {
		return r != '_' && r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
	})
	if name == "" {
		name = f.Name
	}
	return name, f.IsExported() && !f.Anonymous && !isSpecial && (options == "" || options == "omitempty")
}
