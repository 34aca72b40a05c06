package rules

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// Rate is Count calls in each Per.
type Rate struct {
	Count int64
	Per   time.Duration
}

// PerSecond is n calls a second.
func PerSecond(n int64) Rate { return Rate{Count: n, Per: time.Second} }

// PerMinute is n calls a minute.
func PerMinute(n int64) Rate { return Rate{Count: n, Per: time.Minute} }

// PerHour is n calls an hour.
func PerHour(n int64) Rate { return Rate{Count: n, Per: time.Hour} }

// maxRateCount is the largest integer that a RateLimit field can carry.
const maxRateCount = 999_999_999_999_999

var (
	// These match what follows the count.
	periodSyntax = regexp.MustCompile(`(?i)^(?:(?:r|reqs?|requests?|calls?)\s*)?(?:/|per\s|every\s)\s*(.+)$`)
	ululeSyntax  = regexp.MustCompile(`(?i)^-([smhd])$`)

	errNotRate = errors.New("is not a rate: write a count and a period, such as 100/s, 600/m, 5000/h, 1000/d or 10/30s")
)

// ParseRate reads a rate such as "100/s", "100 per second", "10/30s" or "600-M".
//
// A fractional count is rounded up and the period scaled to match, so "0.5/s" is one call in
// 2s. Ambiguous forms are rejected: "1,000/s", "1.000/s", and "100/M", which could be a minute
// or a month.
func ParseRate(s string) (Rate, error) {
	r, err := readRate(s)
	if err != nil {
		return Rate{}, fmt.Errorf("%s %w", quote(s), err)
	}
	return r, nil
}

func readRate(s string) (Rate, error) {
	number, rest, ok := splitQuantity(s)
	if !ok {
		return Rate{}, errNotRate
	}
	count, err := readCount(number)
	if err != nil {
		return Rate{}, err
	}
	if rest == "" {
		return Rate{}, fmt.Errorf("has no period: write %[1]s/s, %[1]s/m or %[1]s/h", number)
	}
	per, err := readPeriod(rest)
	if err != nil {
		return Rate{}, err
	}
	r, err := roundRate(count, per)
	if err != nil {
		return Rate{}, err
	}
	return r, r.check()
}

func readPeriod(s string) (time.Duration, error) {
	if m := ululeSyntax.FindStringSubmatch(s); m != nil {
		return readTimeUnit(strings.ToLower(m[1]))
	}
	if strings.EqualFold(s, "rps") || strings.EqualFold(s, "qps") {
		return time.Second, nil
	}
	m := periodSyntax.FindStringSubmatch(s)
	if m == nil {
		return 0, errNotRate
	}
	read := readTimeUnit
	if _, _, hasCount := splitQuantity(m[1]); hasCount {
		read = readDuration
	}
	per, err := read(m[1])
	if errors.Is(err, errNotDuration) {
		return 0, errNotRate
	}
	return per, err
}

// roundRate rounds count up and scales per by the same factor. The count stays close to the
// written one because it is also the default burst: 99.99/s must not become 9999/100s.
func roundRate(count *big.Rat, per time.Duration) (Rate, error) {
	integer, err := scaleNumber(count, 1)
	if err != nil || count.IsInt() {
		return Rate{Count: integer, Per: per}, err
	}
	scaledPeriod, err := scaleNumber(new(big.Rat).Quo(big.NewRat(integer, 1), count), int64(per))
	return Rate{Count: integer, Per: time.Duration(scaledPeriod)}, err
}

func (r Rate) check() error {
	switch {
	case r.Count < 1:
		return errors.New("rejects every call: write a count of 1 or more; to reject every call, use edge.deny or a feature flag")
	case r.Count > maxRateCount:
		return errTooLarge
	case r.Per < time.Millisecond || r.Per > maxDuration:
		return fmt.Errorf("has a period out of range: use one from 1ms to %s", formatDuration(maxDuration))
	}
	return nil
}

// String returns the rate as [ParseRate] reads it, such as "100/s" or "10/30s".
func (r Rate) String() string {
	per := formatDuration(r.Per)
	switch r.Per {
	case time.Millisecond, time.Second, time.Minute, time.Hour, day:
		per = strings.TrimPrefix(per, "1")
	}
	return fmt.Sprintf("%d/%s", r.Count, per)
}
