// Package codec serializes the results of guarded function calls, so that a cache entry has an
// exact size and is immutable.
//
// A string or []byte is stored unchanged, and any other type as JSON. A value that does not
// round-trip is rejected, with two exceptions: an empty slice or map may be decoded as nil,
// and a type with both marshal and unmarshal methods, such as [time.Time], is trusted to
// preserve its own state.
package codec

import (
	"bytes"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"reflect"
)

var (
	// Stored values use v1 semantics. HTML escaping would modify a json.RawMessage.
	v1Options          = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false))
	validUTF8Options   = json.JoinOptions(v1Options, jsontext.AllowInvalidUTF8(false))
	knownFieldsOptions = json.JoinOptions(v1Options, json.RejectUnknownMembers(true))
)

// Append appends the encoding of v to dst. If v does not round-trip through [Decode], it
// returns dst and an error that names the cause.
func Append[T any](dst []byte, v T) ([]byte, error) {
	switch p := any(&v).(type) {
	case *string:
		return append(dst, *p...), nil
	case *[]byte:
		return append(dst, *p...), nil
	}
	out, err := appendJSON(dst, v)
	if err != nil {
		return dst, fmt.Errorf("cannot cache a value of type %v: %w", reflect.TypeFor[T](), err)
	}
	return out, nil
}

// AsString returns v itself if it is a string, which needs no encoding.
func AsString[T any](v *T) (string, bool) {
	if p, ok := any(v).(*string); ok {
		return *p, true
	}
	return "", false
}

// Decode is the inverse of [Append]. The value shares no memory with data.
func Decode[T any](data []byte) (T, error) {
	if v, ok := decodeText[T](data); ok {
		return v, nil
	}
	return decode[T](data, v1Options)
}

// DecodeJSON decodes JSON from a rules file or a preset, so an unknown field or trailing data
// is an error. For a string or []byte, data that is not a JSON string (in base64, for []byte)
// is the value itself.
func DecodeJSON[T any](data []byte) (T, error) {
	v, err := decode[T](data, knownFieldsOptions)
	if err != nil || !bytes.HasPrefix(bytes.TrimSpace(data), []byte(`"`)) {
		if text, ok := decodeText[T](data); ok {
			return text, nil
		}
	}
	return v, err
}

// decodeText returns a copy of data as a T, if T is string or []byte.
func decodeText[T any](data []byte) (v T, ok bool) {
	switch p := any(&v).(type) {
	case *string:
		*p, ok = string(data), true
	case *[]byte:
		*p, ok = append([]byte(nil), data...), true
	}
	return v, ok
}

func appendJSON[T any](dst []byte, v T) (out []byte, err error) {
	defer recoverAsError(&err)
	// Marshal a pointer, so that methods with a pointer receiver are used.
	buf := bytes.NewBuffer(dst)
	if alwaysRoundTrips(reflect.TypeFor[T]()) && json.MarshalWrite(buf, &v, validUTF8Options) == nil {
		return buf.Bytes(), nil
	}
	// Invalid UTF-8 is left to checkRoundTrip, whose error does not quote map keys.
	buf.Truncate(len(dst))
	if err := json.MarshalWrite(buf, &v, v1Options); err != nil {
		return nil, err
	}
	out = buf.Bytes()
	decoded, err := Decode[T](out[len(dst):])
	if err != nil {
		return nil, err
	}
	return out, checkRoundTrip(reflect.ValueOf(&v).Elem(), reflect.ValueOf(&decoded).Elem())
}

// decode unmarshals data as a T. On error it returns the zero T.
func decode[T any](data []byte, options json.Options) (_ T, err error) {
	defer recoverAsError(&err)
	var v, zero T
	if err := json.Unmarshal(data, &v, options); err != nil {
		return zero, fmt.Errorf("decoding JSON as %v: %w", reflect.TypeFor[T](), err)
	}
	return v, nil
}

// recoverAsError converts a panic in a marshal or unmarshal method to an error, so that
// caching cannot fail a successful call.
func recoverAsError(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("a marshal or unmarshal method panicked: %v", r)
	}
}
