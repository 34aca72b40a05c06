package concurrency

// SetScheduler replaces the function that reads Go's scheduler. Call it before Acquire.
func (l *Limiter) SetScheduler(read func() (runnable, procs int)) { l.cpu.readScheduler = read }
