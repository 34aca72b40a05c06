// Package enum formats and parses the names of enumeration values.
package enum

import (
	"fmt"
	"slices"
)

// Unmarshal sets v to the index of text among names.
func Unmarshal[T ~uint8](v *T, names []string, text []byte) error {
	i := slices.Index(names, string(text))
	if i < 0 {
		return fmt.Errorf("%q is not a %T", text, *v)
	}
	*v = T(i)
	return nil
}

// Format returns the name of v, or its type and number if names has none.
func Format[T ~uint8](v T, names []string) string {
	if int(v) >= len(names) {
		return fmt.Sprintf("%T(%d)", v, uint8(v))
	}
	return names[v]
}
