// Package cpu reads the CPU time that this process has used, and its CPU limit.
// Host-wide figures would miss a container that is at its limit on an idle
// machine, and those of runtime/metrics change only at a garbage collection.
package cpu

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"
)

// Reading is the process's CPU use at one instant.
type Reading struct {
	// Used is the user and system time since the process began.
	Used time.Duration
	// Cores is the CPU limit, which may be fractional.
	Cores float64
}

// Read returns the current reading. GOMAXPROCS follows a container's limit, but
// rounded up and never below two, so the limit itself is read as well.
func Read() (Reading, error) {
	cores := float64(min(runtime.GOMAXPROCS(0), runtime.NumCPU()))
	if runtime.GOOS == "linux" {
		cores = min(cores, readQuota(os.DirFS("/")))
	}
	used, err := readProcessTime()
	return Reading{used, cores}, err
}

// readQuota returns the lowest limit, in cores, of the process's cgroup and its
// ancestors, or +Inf. Inside a container the root cgroup is the container's.
func readQuota(root fs.FS) float64 {
	cores := math.Inf(1)
	for line := range strings.Lines(readFileOrEmpty(root, "proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		switch {
		case controllers == "":
			cores = min(cores, readHierarchyQuota(root, "sys/fs/cgroup", group, "cpu.max"))
		case slices.Contains(strings.Split(controllers, ","), "cpu"):
			cores = min(cores, readHierarchyQuota(root, "sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", "cpu.cfs_period_us"))
		}
	}
	return cores
}

// readHierarchyQuota returns the lowest limit of group and its ancestors. In each,
// files contain a quota and then a period. A quota of "max" or -1 is no limit.
func readHierarchyQuota(root fs.FS, mount, group string, files ...string) float64 {
	cores := math.Inf(1)
	for group = path.Join("/", group); ; group = path.Dir(group) {
		var text string
		for _, file := range files {
			text += readFileOrEmpty(root, path.Join(mount, group, file))
		}
		var quota, period int64
		if _, err := fmt.Sscan(text, &quota, &period); err == nil && quota > 0 && period > 0 {
			cores = min(cores, float64(quota)/float64(period))
		}
		if group == "/" {
			return cores
		}
	}
}

// readFileOrEmpty returns "" for an unreadable file, since most cgroups set no limit.
func readFileOrEmpty(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return string(data)
}
