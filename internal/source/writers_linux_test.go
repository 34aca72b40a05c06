package source

import (
	"os"
	"path/filepath"
	"testing"
)

// A test owns its files, so Watch would always use a lease instead of inotify.
func TestInotifyDetectsWriteAndClose(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	w := newWriterDetector(path)
	defer w.close()
	assertState := func(step string, err error, expectedWritten, expectedWriting bool) {
		t.Helper()
		if written := w.poll(); err != nil || written != expectedWritten || w.writing != expectedWriting {
			t.Fatalf("after %s (%v): written %v, writing %v", step, err, written, w.writing)
		}
	}
	assertState("nothing", nil, false, false)
	assertState("a write", file.Truncate(1), true, true)
	assertState("a pause", nil, false, true)
	assertState("a close", file.Close(), true, false)
	assertState("a truncation", os.Truncate(path, 0), true, true)
	assertState("a removal", os.Remove(path), true, false)
}
