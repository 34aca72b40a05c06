package rules

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A reader converts the text of a YAML scalar to a value of one type. It ignores quoting and
// the scalar's YAML type.
type reader func(text string) (reflect.Value, error)

// findReader returns nil if t is not written as a scalar.
func findReader(t reflect.Type) reader {
	switch t {
	case reflect.TypeFor[bool]():
		return newReader(readBool)
	case reflect.TypeFor[int]():
		return newReader(readInt)
	case reflect.TypeFor[int64]():
		return newReader(readInteger)
	case reflect.TypeFor[time.Duration]():
		return newReader(readDuration)
	case reflect.TypeFor[netip.Prefix]():
		return newReader(readPrefix)
	case reflect.TypeFor[Rate]():
		return newReader(readRate)
	case reflect.TypeFor[Percent]():
		return newReader(readPercent)
	case reflect.TypeFor[Bytes]():
		return newReader(readBytes)
	case reflect.TypeFor[Window]():
		return newReader(readWindow)
	case reflect.TypeFor[Level]():
		return newReader(readLevel)
	}
	if t.Kind() == reflect.String {
		return func(text string) (reflect.Value, error) { return reflect.ValueOf(text).Convert(t), nil }
	}
	return nil
}

func newReader[T any](read func(string) (T, error)) reader {
	return func(text string) (reflect.Value, error) {
		v, err := read(strings.Join(strings.Fields(text), " "))
		return reflect.ValueOf(v), err
	}
}

// formatScalar is the inverse of the reader for the type of v.
func formatScalar(v any) string {
	if d, ok := v.(time.Duration); ok {
		return formatDuration(d)
	}
	return fmt.Sprint(v)
}

// listKeys lists a section's keys in the order of its struct's fields.
func listKeys(section reflect.Type) []string {
	keys := make([]string, section.NumField())
	for i := range keys {
		keys[i] = section.Field(i).Tag.Get("yaml")
	}
	return keys
}

// numberSyntax also matches commas and signs, so that readNumber can report them precisely.
const numberSyntax = `[-+]?[.,]?\d[\d_.,]*(?:[eE][-+]?\d{1,2})?`

// maxValueLength bounds the cost of arbitrary-precision arithmetic.
const maxValueLength = 64

var (
	quantitySyntax = regexp.MustCompile(`^(` + numberSyntax + `)[\s\p{Zs}]*(.*)$`)
	// In many locales, 1.000 is one thousand.
	dottedThousands = regexp.MustCompile(`^[1-9]\d{0,2}(\.\d{3})+$`)

	errTooLarge = errors.New("is too large: write a smaller number")
)

// splitQuantity splits a value such as "1.5 MiB" into its number and the remaining text.
func splitQuantity(s string) (number, rest string, ok bool) {
	if len(s) > maxValueLength {
		return "", "", false
	}
	m := quantitySyntax.FindStringSubmatch(strings.TrimSpace(s))
	if m == nil {
		return "", "", false
	}
	return m[1], m[2], true
}

// readNumber parses a decimal number exactly. As with all value readers, the caller prefixes
// the error message with the quoted value.
func readNumber(s string) (*big.Rat, error) {
	if strings.Contains(s, ",") {
		return nil, errors.New("has a comma, which could be a thousands or decimal separator: write numbers like 1000, 1_000 or 1.5")
	}
	n, ok := new(big.Rat).SetString(strings.ReplaceAll(s, "_", ""))
	if !ok {
		return nil, errors.New("has a malformed number: write numbers like 1000, 1_000 or 1.5")
	}
	if n.Sign() < 0 {
		return nil, errors.New("is negative: remove the minus sign")
	}
	return n, nil
}

// readCount is readNumber for large amounts, where a dot could be a thousands separator.
func readCount(s string) (*big.Rat, error) {
	if dottedThousands.MatchString(s) {
		return nil, fmt.Errorf("has a dot that could be a thousands or decimal separator: write %s, or a fraction that does not have three decimals",
			strings.ReplaceAll(s, ".", ""))
	}
	return readNumber(s)
}

func readInteger(s string) (int64, error) {
	errNotInteger := errors.New("is not an integer: write only digits, such as 20")
	number, rest, ok := splitQuantity(s)
	if !ok || rest != "" {
		return 0, errNotInteger
	}
	n, err := readCount(number)
	if err != nil {
		return 0, err
	}
	if !n.IsInt() {
		return 0, errNotInteger
	}
	return scaleNumber(n, 1)
}

// scaleNumber returns n times unit, rounded up so that only zero becomes zero.
func scaleNumber(n *big.Rat, unit int64) (int64, error) {
	product := new(big.Rat).Mul(n, big.NewRat(unit, 1))
	integer, rest := new(big.Int).QuoRem(product.Num(), product.Denom(), new(big.Int))
	integer.Add(integer, big.NewInt(int64(rest.Sign())))
	if !integer.IsInt64() {
		return 0, errTooLarge
	}
	return integer.Int64(), nil
}

const day = 24 * time.Hour

var errNotDuration = errors.New("is not a duration: write a number and a unit (ms, s, m, h or d), such as 250ms or 1m30s")

// readDuration accepts the syntax of time.ParseDuration, plus days, weeks, full unit names and
// spaces, as in "1 hour 30 min".
func readDuration(s string) (time.Duration, error) {
	if number, rest, ok := splitQuantity(s); ok && rest == "" {
		if n, err := readNumber(number); err != nil || n.Sign() == 0 {
			return 0, err
		}
		return 0, fmt.Errorf("has no unit: write %[1]sms, %[1]ss or %[1]sm", number)
	}
	var total time.Duration
	for {
		term, rest, err := readTerm(s)
		if err != nil {
			return 0, err
		}
		if term > math.MaxInt64-total {
			return 0, errTooLarge
		}
		total += term
		if s = rest; s == "" {
			return total, nil
		}
	}
}

// readTerm reads the first number and unit of a duration.
func readTerm(s string) (term time.Duration, rest string, err error) {
	number, after, ok := splitQuantity(s)
	if !ok {
		return 0, "", errNotDuration
	}
	n, err := readNumber(number)
	if err != nil {
		return 0, "", err
	}
	rest = strings.TrimLeftFunc(after, unicode.IsLetter)
	unit, err := readTimeUnit(strings.TrimSuffix(after, rest))
	if err != nil {
		return 0, "", err
	}
	ns, err := scaleNumber(n, int64(unit))
	return time.Duration(ns), rest, err
}

var errMinuteOrMonth = errors.New("has a capital M, which could mean minute or month: write m for a minute, or 30d for a month")

func readTimeUnit(s string) (time.Duration, error) {
	if s == "M" {
		return 0, errMinuteOrMonth
	}
	switch strings.ToLower(s) {
	case "ns":
		return time.Nanosecond, nil
	case "us", "µs", "μs":
		return time.Microsecond, nil
	case "ms", "msec", "millis", "millisecond", "milliseconds":
		return time.Millisecond, nil
	case "s", "sec", "secs", "second", "seconds":
		return time.Second, nil
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute, nil
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour, nil
	case "d", "day", "days":
		return day, nil
	case "w", "week", "weeks":
		return 7 * day, nil
	}
	return 0, errNotDuration
}

// formatDuration writes 5m where time.Duration would write 5m0s.
func formatDuration(d time.Duration) string {
	if d > 0 && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// Percent is a percentage from 0 to 100.
type Percent float64

// String returns the percentage with a percent sign, such as "12.5%".
func (p Percent) String() string { return strconv.FormatFloat(float64(p), 'g', -1, 64) + "%" }

func readPercent(s string) (Percent, error) {
	number, unit, ok := splitQuantity(s)
	if !ok || unit != "" && unit != "%" && !strings.EqualFold(unit, "percent") {
		return 0, errors.New("is not a percentage: write one from 0% to 100%")
	}
	n, err := readNumber(number)
	if err != nil {
		return 0, err
	}
	percentage, _ := n.Float64()
	switch {
	case unit != "" || percentage == 0:
		return Percent(percentage), nil
	case percentage <= 1:
		return 0, fmt.Errorf("has no percent sign, and could mean %s%% or %.6g%%: write the one you mean", number, percentage*100)
	}
	return 0, fmt.Errorf("has no percent sign: write %s%%", number)
}

// Bytes is a size.
type Bytes int64

// The binary units of size.
const (
	KiB Bytes = 1 << 10
	MiB Bytes = 1 << 20
	GiB Bytes = 1 << 30
)

// String uses the largest binary unit that is exact, as in "64MiB".
func (b Bytes) String() string {
	n := int64(b)
	units := []string{"B", "KiB", "MiB", "GiB"}
	for n != 0 && n%1024 == 0 && len(units) > 1 {
		n, units = n/1024, units[1:]
	}
	return strconv.FormatInt(n, 10) + units[0]
}

func readBytes(s string) (Bytes, error) {
	number, name, ok := splitQuantity(s)
	unit, known := map[string]Bytes{
		"": 1, "b": 1, "byte": 1, "bytes": 1,
		"kb": 1e3, "mb": 1e6, "gb": 1e9,
		"kib": KiB, "mib": MiB, "gib": GiB,
		"ki": KiB, "mi": MiB, "gi": GiB,
	}[strings.ToLower(name)]
	if !ok || !known {
		return 0, errors.New("is not a size: write a number and a unit (B, KiB, MiB, GiB, kB, MB or GB), such as 64MiB")
	}
	n, err := readCount(number)
	if err != nil {
		return 0, err
	}
	size, err := scaleNumber(n, int64(unit))
	return Bytes(size), err
}

// String returns a count of calls as a bare number, and a span with its unit.
func (w Window) String() string {
	if w.Span != 0 {
		return formatDuration(w.Span)
	}
	return strconv.Itoa(w.Calls)
}

func readWindow(s string) (Window, error) {
	if number, unit, ok := splitQuantity(s); ok && (unit == "" || unit == "calls") {
		calls, err := readInt(number)
		return Window{Calls: calls}, err
	}
	span, err := readDuration(s)
	if errors.Is(err, errNotDuration) {
		err = errors.New("is not a window: write a number of calls, such as 100, or a duration, such as 10s")
	}
	return Window{Span: span}, err
}

func readLevel(s string) (Level, error) {
	if strings.EqualFold(s, "auto") {
		return Auto, nil
	}
	n, err := readInt(s)
	if err != nil || n == 0 {
		return Auto, errors.New("is not a level: write auto, or a level's number counted from 1")
	}
	return Level(n), nil
}

func readInt(s string) (int, error) {
	n, err := readInteger(s)
	if n > math.MaxInt {
		return 0, errTooLarge
	}
	return int(n), err
}

func readBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, errors.New("is neither true nor false: write one of the two")
}

// readPrefix parses a CIDR prefix. A bare address is a single-address prefix.
func readPrefix(s string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(s); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return prefix, errors.New("is not an address or a prefix: write them like [192.0.2.7, 10.0.0.0/8, 2001:db8::/32]; only trusted_proxies also accepts private")
	}
	return prefix, nil
}
