package rules_test

import (
	"strings"
	"testing"
	"time"

	"github.com/seawall-go/seawall/rules"
)

func TestParseRateAcceptsCommonNotations(t *testing.T) {
	for expected, notations := range map[rules.Rate][]string{
		rules.PerSecond(100):                     {"100/s", "100/sec", "100 per second", "100/S", "100-S", "100-s", " 100 / s ", "100/1s", "100 rps", "100r/s", "100 requests per second"},
		rules.PerSecond(1000):                    {"1_000/s", "1e3/s", "1000.0/s"},
		rules.PerMinute(600):                     {"600/m", "600-M", "600/min", "600/MIN", "600 Per Minute", "600/60s"},
		rules.PerHour(5):                         {"5/h", "5-H", "5 per hour"},
		{Count: 5, Per: 24 * time.Hour}:          {"5/d", "5-D", "5 per day"},
		{Count: 10, Per: 30 * time.Second}:       {"10/30s", "10 per 30 seconds", "10 every 30s"},
		{Count: 1, Per: 90 * time.Second}:        {"1/1m30s", "1/1.5m"},
		{Count: 1, Per: time.Millisecond}:        {"1/ms"},
		{Count: 1, Per: 2 * time.Second}:         {"0.5/s", ".5/s", "0.500/s"},
		{Count: 3, Per: 1200 * time.Millisecond}: {"2.5/s"},
	} {
		for _, text := range append(notations, expected.String()) {
			if got, err := rules.ParseRate(text); got != expected || err != nil {
				t.Errorf("ParseRate(%q) = %v, %v; expected %v", text, got, err, expected)
			}
		}
	}
}

func TestParseRateRejectsInvalidOrAmbiguousInput(t *testing.T) {
	for text, expected := range map[string]string{
		"":          "not a rate",
		"100":       "write 100/s",
		"0/s":       "rejects every call",
		"-1/s":      "negative",
		"1,000/s":   "has a comma",
		"0,5/s":     "has a comma",
		"1.000/s":   "write 1000",
		"1 000/s":   "not a rate",
		"100/M":     "minute or month",
		"100/month": "not a rate",
		"100/30":    "has no unit",
		"100/0s":    "period out of range",
		"100/s/s":   "not a rate",
		"10k/s":     "not a rate",
		"1e30/s":    "too large",
		"1e-30/s":   "too large",
	} {
		if _, err := rules.ParseRate(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("ParseRate(%q): %v; expected %q", text, err, expected)
		}
	}
}

func TestDurationAcceptsCommonNotations(t *testing.T) {
	for text, expected := range map[string]time.Duration{
		"0": 0, "0s": 0, "250ms": 250 * time.Millisecond, "1.5s": 1500 * time.Millisecond, "5S": 5 * time.Second,
		"1m30s": 90 * time.Second, "1 hour 30 min": 90 * time.Minute, "2d": 48 * time.Hour, "5µs": 5 * time.Microsecond,
	} {
		assertEqual(t, mustParse(t, policyFile("timeout: "+text)).Policies["p"].Timeout, expected)
	}
}

func TestSizeAndNumberAcceptCommonNotations(t *testing.T) {
	for text, expected := range map[string]rules.Bytes{
		"4096": 4096, "64MiB": 64 << 20, "64 Mi": 64 << 20, "64mb": 64e6, "1.5GiB": 3 << 29, "500kB": 500_000,
	} {
		assertEqual(t, mustParse(t, "store: {max_bytes: "+text+"}").Store.MaxBytes, expected)
	}
	for text, expected := range map[string]int{"1_000": 1000, "1e6": 1e6, "010": 10, "'20'": 20, "20.0": 20} {
		assertEqual(t, mustParse(t, "store: {max_keys: "+text+"}").Store.MaxKeys, expected)
	}
}

func TestInvalidOrAmbiguousValuesAreRejected(t *testing.T) {
	assertProblems(t, strings.Clone, map[string]string{
		"fleet:\n  timeout: 5M":       "minute or month",
		"fleet:\n  timeout: 1m30":     "not a duration",
		"fleet:\n  timeout: 1,5s":     "has a comma",
		"fleet:\n  timeout: 9e9h":     "too large",
		"store:\n  max_bytes: 64M":    "not a size",
		"store:\n  max_keys: 1,000":   "has a comma",
		"store:\n  max_keys: 1.000":   "write 1000",
		"store:\n  max_keys: 2.5":     "not an integer",
		"store:\n  max_keys: 0x10":    "not an integer",
		"features: {f: {enabled: 1}}": "neither true nor false",
	})
}
