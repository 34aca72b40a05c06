package redisstore

import (
	"runtime/debug"
	"testing"
)

func TestProgramNameOmitsVersions(t *testing.T) {
	const fromFiles = "command-line-arguments"
	modules := []*debug.Module{
		{Path: "example.com/library", Version: "v1.2.0"},
		{Path: "example.com/replaced", Version: "(devel)", Replace: &debug.Module{}},
		{Path: "example.com/shop/v2", Version: "(devel)"},
	}
	for _, c := range []struct {
		info                 *debug.BuildInfo
		executable, expected string
	}{
		{&debug.BuildInfo{Path: "example.com/shop/cmd/api"}, "/app", "example.com/shop/cmd/api"},
		{&debug.BuildInfo{Path: "example.com/shop/v3/cmd/api"}, "/api-3", "example.com/shop/cmd/api"},
		{&debug.BuildInfo{Path: "example.com/shop/v12"}, "", "example.com/shop"},
		{&debug.BuildInfo{Path: "example.com/shop/v2ray"}, "", "example.com/shop/v2ray"},
		{&debug.BuildInfo{Path: fromFiles, Deps: modules}, "/app", "example.com/shop app"},
		{&debug.BuildInfo{Path: fromFiles}, "/releases/7/shop-v1.2.3", "shop"},
		{nil, "/bin/s3proxy.exe", "s3proxy"},
	} {
		if actual := identifyProgram(c.info, c.executable); actual != c.expected {
			t.Errorf("identifyProgram(%v, %q) = %q, expected %q", c.info, c.executable, actual, c.expected)
		}
	}
}
