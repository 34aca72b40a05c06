package codec_test

import (
	"database/sql"
	"encoding/json"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/seawall-go/seawall/internal/codec"
)

type product struct {
	ID    int64    `json:"id"`
	Name  string   `json:"name"`
	Price *float64 `json:"price,omitempty"`
	Tags  []string
}

type link struct{ Next *link }

type audit struct{ Author string }

// cents has marshal and unmarshal methods, so its unexported field is allowed.
type cents struct{ n int }

func (c cents) MarshalJSON() ([]byte, error)     { return json.Marshal(c.n) }
func (c *cents) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &c.n) }

type masked string

func (masked) MarshalJSON() ([]byte, error) { return []byte(`"***"`), nil }

// ring rebuilds a cycle that its JSON does not show.
type ring struct{ self *ring }

func (r *ring) UnmarshalJSON([]byte) error { r.self = r; return nil }

func roundTrip[T any](t *testing.T, v T) T {
	t.Helper()
	data, err := codec.Append([]byte("prefix"), v)
	if err != nil || !strings.HasPrefix(string(data), "prefix") {
		t.Fatalf("Append(%T) = %q, %v", v, data, err)
	}
	decoded, err := codec.Decode[T](data[len("prefix"):])
	if err != nil {
		t.Fatal(err)
	}
	clear(data) // the value must not depend on it
	return decoded
}

func assertRoundTrips[T any](t *testing.T, v T) {
	t.Helper()
	if decoded := roundTrip(t, v); !reflect.DeepEqual(v, decoded) {
		t.Errorf("%#v was decoded as %#v", v, decoded)
	}
}

func assertRejected[T any](t *testing.T, v T, expected string) {
	t.Helper()
	data, err := codec.Append([]byte("prefix"), v)
	if err == nil || !strings.Contains(err.Error(), expected) || string(data) != "prefix" {
		t.Errorf("Append(%T) = %.40q, %v; expected an error with %q", v, data, err, expected)
	}
}

func TestCommonValuesRoundTrip(t *testing.T) {
	assertRoundTrips(t, "any \xff bytes")
	assertRoundTrips(t, []byte{0, 0xff})
	assertRoundTrips(t, []byte(nil))
	assertRoundTrips(t, uint64(math.MaxUint64))
	assertRoundTrips(t, []product{{ID: math.MaxInt64, Name: "<\ufffd> \\ufffd", Price: new(0.0), Tags: []string{}}, {}})
	assertRoundTrips(t, &product{Name: "Kettle"})
	assertRoundTrips(t, (*product)(nil))
	assertRoundTrips(t, map[int][2]bool{1: {true}})
	assertRoundTrips(t, map[string]any{"a": 1.5, "b": []any{"c", nil, map[string]any{"d": true}}})
	assertRoundTrips[any](t, "text")
	assertRoundTrips(t, sql.NullString{String: "a", Valid: true})
	assertRoundTrips(t, sql.Null[int64]{V: 7, Valid: true})
	assertRoundTrips(t, &link{&link{}})
	assertRoundTrips(t, map[netip.Addr]cents{netip.MustParseAddr("::1"): {5}})
	assertRoundTrips(t, json.RawMessage(`{"a":"<b>"}`))
	assertRoundTrips(t, *big.NewInt(7))
	assertRoundTrips(t, &struct {
		audit
		mu     sync.Mutex
		Hook   func() `json:"-"`
		Amount cents
	}{audit: audit{"a"}, Amount: cents{5}})
}

func TestTimeRoundTripsToSameInstant(t *testing.T) {
	now := time.Now()
	type checked struct {
		At    *time.Time
		Extra any
	}
	for _, decoded := range []time.Time{roundTrip(t, now), roundTrip(t, sql.NullTime{Time: now}).Time, *roundTrip(t, checked{At: &now}).At} {
		if !decoded.Equal(now) {
			t.Errorf("%v was decoded as %v", now, decoded)
		}
	}
}

func TestLossyValueIsRejectedWithCause(t *testing.T) {
	type hidden struct{ secret int }
	type skipped struct {
		Token string `json:"-"`
	}
	type stamped struct {
		time.Time
		Note string
	}
	type shadowed struct {
		audit
		Author string
	}
	type shadowedTime struct {
		sql.NullTime
		Time int
	}
	assertRejected(t, []hidden{{}, {1}}, "value[i].secret is unexported")
	assertRejected(t, skipped{"a"}, `value.Token is tagged json:"-"`)
	assertRejected(t, map[string]any{"n": 1}, "holding int, which would be decoded as float64")
	assertRejected[any](t, product{}, "holding codec_test.product")
	assertRejected(t, struct{ Err error }{sql.ErrNoRows}, "Err")
	assertRejected(t, product{Name: "\xff"}, "value.Name contains invalid UTF-8")
	assertRejected(t, map[string]int{"\xff": 1}, "invalid UTF-8")
	assertRejected(t, stamped{time.Now(), "a"}, "value.Note")
	assertRejected(t, shadowed{audit: audit{"a"}}, "value.audit.Author")
	assertRejected(t, shadowedTime{NullTime: sql.NullTime{Time: time.Now()}}, "value.NullTime.Time")
	assertRejected(t, masked("a"), "does not round-trip")
	assertRejected(t, new([]int(nil)), "decoded as nil")
	assertRejected(t, json.Number(""), "does not round-trip")
	assertRejected(t, map[string]big.Int{"a": *big.NewInt(7)}, "big.Int")
	assertRejected(t, math.NaN(), "NaN")
	assertRejected(t, make(chan int), "unsupported type")
	assertRejected(t, struct{ *time.Time }{}, "panicked")
}

func TestCyclicOrDeeplyNestedValueIsRejected(t *testing.T) {
	loop := &link{}
	loop.Next = loop
	assertRejected(t, loop, "cycle")

	m := map[string]any{}
	m["a"], m["b"] = m, m
	assertRejected(t, m, "cycle")

	r := &ring{}
	r.self = r
	assertRejected(t, r, "value.self")

	var deep *link
	for range 10_001 {
		deep = &link{deep}
	}
	assertRejected(t, deep, "depth")
}

func TestErrorsContainNoData(t *testing.T) {
	_, typeErr := codec.Append(nil, map[string]any{"alice@example.com": 12345})
	_, utf8Err := codec.Append(nil, map[string]string{"alice@example.com": "12345\xff"})
	for _, err := range []error{typeErr, utf8Err} {
		if err == nil || strings.Contains(err.Error(), "alice") || strings.Contains(err.Error(), "12345") {
			t.Errorf("got %v", err)
		}
	}
}

func TestDecodeJSONRejectsUnknownFieldsAndTrailingData(t *testing.T) {
	if p, err := codec.DecodeJSON[product]([]byte(` {"id": 7}` + "\n")); err != nil || p.ID != 7 {
		t.Errorf("got %v, %v", p, err)
	}
	for _, text := range []string{"", `{"id":7,"title":"a"}`, `{"id":"7"}`, `{"id":7} {}`, `{"id":7}}`} {
		if p, err := codec.DecodeJSON[product]([]byte(text)); err == nil || p.ID != 0 {
			t.Errorf("%s: got %v, %v", text, p, err)
		}
	}
}

func TestDecodeJSONAcceptsUnquotedText(t *testing.T) {
	for text, expected := range map[string]string{`"a\nb"`: "a\nb", "plain": "plain", "": "", "null": "null", "7": "7", `{"a":1}`: `{"a":1}`, `"a" b`: `"a" b`} {
		if got, err := codec.DecodeJSON[string]([]byte(text)); err != nil || got != expected {
			t.Errorf("string %s: got %q, %v", text, got, err)
		}
	}
	for text, expected := range map[string]string{`"aGk="`: "hi", "plain": "plain", "[1,2]": "[1,2]"} {
		if got, err := codec.DecodeJSON[[]byte]([]byte(text)); err != nil || string(got) != expected {
			t.Errorf("[]byte %s: got %q, %v", text, got, err)
		}
	}
}

func TestTextIsAppendedWithoutAllocating(t *testing.T) {
	buf, raw := make([]byte, 0, 64), []byte("value")
	if n := testing.AllocsPerRun(20, func() { _, _ = codec.Append(buf, "value"); _, _ = codec.Append(buf, raw) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzAcceptedValuesRoundTrip(f *testing.F) {
	f.Add("name", "key", 1.5)
	f.Add("\xff", "\ufffd", math.Inf(1))
	f.Fuzz(func(t *testing.T, name, key string, price float64) {
		v := map[string]product{key: {Name: name, Price: &price}}
		if _, err := codec.Append(nil, v); err == nil {
			assertRoundTrips(t, v)
		}
	})
}

func BenchmarkAppend(b *testing.B) {
	b.Run("string", func(b *testing.B) { benchmarkAppend(b, "Kettle") })
	b.Run("safe type", func(b *testing.B) { benchmarkAppend(b, product{7, "Kettle", new(9.5), []string{"home"}}) })
	b.Run("checked value", func(b *testing.B) { benchmarkAppend(b, map[string]any{"id": 7.0, "name": "Kettle"}) })
}

func benchmarkAppend[T any](b *testing.B, v T) {
	b.ReportAllocs()
	var buf []byte
	for b.Loop() {
		buf, _ = codec.Append(buf[:0], v)
	}
}

// Replicas of different versions share cache entries, so the encoding must not change.
func TestAppendUsesV1Encoding(t *testing.T) {
	data, err := codec.Append(nil, struct {
		Text    string
		Nil     []int
		Map     map[string]int
		Array   [2]byte
		Timeout time.Duration
		Zero    int `json:",omitempty"`
	}{Text: "<\u2028>", Map: map[string]int{"b": 2, "a": 1}, Timeout: time.Second})
	const expected = `{"Text":"<\u2028>","Nil":null,"Map":{"a":1,"b":2},"Array":[0,0],"Timeout":1000000000}`
	if err != nil || string(data) != expected {
		t.Errorf("got %s, %v; expected %s", data, err, expected)
	}
}
