package interop

import (
	"slices"
	"testing"

	"github.com/seawall-go/seawall/integration/doctest"
)

// The tests of integration/doctest compile the other code blocks of the documentation.
func TestOtelgrpcDocBlocksCompile(t *testing.T) {
	blocks := slices.DeleteFunc(doctest.ReadBlocks(t, "../..", "go"), func(b doctest.Block) bool { return !b.NeedsBench() })
	if len(blocks) == 0 {
		t.Fatal("no block uses otelgrpc")
	}
	for _, err := range doctest.TypeCheck(t, blocks) {
		t.Error(err)
	}
}
