package feature

import "github.com/seawall-go/seawall/internal/cpu"

// ReadCPUFrom replaces the process's CPU time. Call it before Apply.
func (r *Registry) ReadCPUFrom(read func() (cpu.Reading, error)) { r.readCPU = read }
