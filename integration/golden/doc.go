// Package golden tests that Seawall stays compatible with its first release,
// commit 82456df: Redis keys and values, rules digests, metrics and the exported
// API. The tests use only the public API and miniredis, and accept additions.
//
// The files testdata/*.json are written by that commit's code. To record
// them, copy this directory to the same path in a checkout of it, raise the go line
// of its go.mod to 1.27 for encoding/json/v2, and run:
//
//	go test ./integration/golden -record
//
// The Redis scenarios run on the fake clock of testing/synctest, so stored
// timestamps are reproducible. Only random sender IDs and map order are
// normalized before values are compared byte for byte. The declarations in
// api_test.go were printed from the same checkout with go/types.
//
// To add a case, record it in such a checkout. Never record with later code: a
// failure here means that an upgrade would break a program, or that replicas of
// two versions would not understand each other.
package golden
