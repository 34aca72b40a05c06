package golden_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/seawall-go/seawall/rules"
)

func TestRulesDigestsMatchRelease(t *testing.T) {
	paths, err := filepath.Glob("testdata/rules/*")
	requireNoError(t, err)
	actual := make(map[string]string)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		requireNoError(t, err)
		set, err := rules.Parse(data)
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		actual[filepath.Base(path)] = set.Digest()
	}
	recordGolden(t, "digests.json", actual)
	for name, expected := range readGolden[map[string]string](t, "digests.json") {
		if actual[name] != expected {
			t.Errorf("digest of %s = %q, expected %q", name, actual[name], expected)
		}
	}
}
