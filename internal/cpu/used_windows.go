package cpu

import (
	"syscall"
	"time"
)

// currentProcess is the pseudo handle of the calling process.
const currentProcess = ^syscall.Handle(0)

func readProcessTime() (time.Duration, error) {
	var created, exited, kernel, user syscall.Filetime
	err := syscall.GetProcessTimes(currentProcess, &created, &exited, &kernel, &user)
	return ticksToDuration(kernel) + ticksToDuration(user), err
}

// ticksToDuration converts a count of 100ns ticks. Filetime.Nanoseconds would treat it as a date.
func ticksToDuration(t syscall.Filetime) time.Duration {
	return time.Duration(int64(t.HighDateTime)<<32|int64(t.LowDateTime)) * 100
}
