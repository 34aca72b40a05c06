package caching

import (
	"net/http"
	"strings"
)

// Forbid sets no-store, and deletes every field that a CDN or proxy would obey in preference to it.
func Forbid(h http.Header) {
	for key := range h {
		name := http.CanonicalHeaderKey(key)
		if name == "Expires" || name == "Surrogate-Control" || name == "Edge-Control" || name == "X-Accel-Expires" ||
			strings.HasSuffix(name, "Cache-Control") { // includes the targeted fields of RFC 9213
			delete(h, key)
		}
	}
	h["Cache-Control"] = []string{"no-store"}
}
