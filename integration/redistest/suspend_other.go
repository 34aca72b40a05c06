//go:build !unix

package redistest

import (
	"os"
	"testing"
)

func setSuspended(t testing.TB, _ *os.Process, _ bool) {
	t.Helper()
	t.Skip("this system cannot suspend a process")
}
