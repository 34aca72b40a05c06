// Package caching parses the delta-seconds of RFC 9111, for the cache and the adapters.
package caching

import (
	"strconv"
	"time"
)

// Seconds parses delta-seconds, and reports whether s is valid. A value that
// overflows is capped at 2^31-1 seconds.
func Seconds(s string) (time.Duration, bool) {
	if s == "" {
		return 0, false
	}
	n, err := strconv.ParseUint(s, 10, 31)
	return time.Duration(n) * time.Second, err == nil || n > 0
}
