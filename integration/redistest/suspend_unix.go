//go:build unix

package redistest

import (
	"os"
	"syscall"
	"testing"
)

func setSuspended(t testing.TB, p *os.Process, suspended bool) {
	t.Helper()
	signal := syscall.SIGCONT
	if suspended {
		signal = syscall.SIGSTOP
	}
	requireNoError(t, p.Signal(signal))
}
