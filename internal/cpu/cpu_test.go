package cpu

import (
	"math"
	"runtime"
	"testing"
	"testing/fstest"
	"time"
)

func TestUsedTimeIncreasesWithWork(t *testing.T) {
	first, err := Read()
	if err != nil || first.Cores <= 0 || first.Cores > float64(runtime.GOMAXPROCS(0)) {
		t.Fatalf("Read = %+v, %v", first, err)
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		if r, _ := Read(); r.Used-first.Used >= 5*time.Millisecond {
			return
		}
	}
	t.Error("a busy loop used no time")
}

func TestQuotaIsReadFromCgroupWithoutRounding(t *testing.T) {
	const self, v2, v1 = "proc/self/cgroup", "sys/fs/cgroup/", "sys/fs/cgroup/cpu/"
	unlimited := math.Inf(1)
	for _, c := range []struct {
		name     string
		files    map[string]string
		expected float64
	}{
		{"no cgroups", nil, unlimited},
		{"half a CPU", map[string]string{self: "0::/\n", v2 + "cpu.max": "50000 100000\n"}, 0.5},
		{"no limit", map[string]string{self: "0::/\n", v2 + "cpu.max": "max 100000\n"}, unlimited},
		{"a lower limit in the parent", map[string]string{
			self: "0::/pod/app\n", v2 + "pod/cpu.max": "150000 100000\n", v2 + "pod/app/cpu.max": "400000 100000\n",
		}, 1.5},
		{"version 1 in a container", map[string]string{
			self: "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/\n", v1 + "cpu.cfs_quota_us": "25000\n", v1 + "cpu.cfs_period_us": "100000\n",
		}, 0.25},
		{"version 1 with no limit", map[string]string{
			self: "1:cpu:/\n", v1 + "cpu.cfs_quota_us": "-1\n", v1 + "cpu.cfs_period_us": "100000\n",
		}, unlimited},
		{"malformed files", map[string]string{self: "0::/../..\n?\n", v2 + "cpu.max": "5 0"}, unlimited},
	} {
		root := fstest.MapFS{}
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := readQuota(root); got != c.expected {
			t.Errorf("%s: %v, expected %v", c.name, got, c.expected)
		}
	}
}
