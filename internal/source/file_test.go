package source_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/source"
	"github.com/seawall-go/seawall/rules"
)

func assertNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	assertNoError(t, os.WriteFile(path, []byte(content), 0o600))
}

// changeRecorder records what Watch reports. It must be used inside synctest.Test.
type changeRecorder struct {
	t    *testing.T
	mu   sync.Mutex
	seen []string
}

func startRecorder(t *testing.T, s source.Source, first string) *changeRecorder {
	f := &changeRecorder{t: t}
	go source.Watch(t.Context(), s, []byte(first), 100*time.Millisecond, func(data []byte, err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		switch {
		case errors.Is(err, fs.ErrNotExist):
			f.seen = append(f.seen, "missing")
		case err != nil:
			f.seen = append(f.seen, "error")
		default:
			f.seen = append(f.seen, string(data))
		}
	})
	time.Sleep(time.Millisecond) // so that the test never runs at the same instant as a poll
	return f
}

// assertReported sleeps for the given duration, and checks everything reported since the last
// call.
func (f *changeRecorder) assertReported(within time.Duration, expected ...string) {
	f.t.Helper()
	time.Sleep(within)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.seen, expected) {
		f.t.Fatalf("got %.40q, expected %.40q", f.seen, expected)
	}
	f.seen = nil
}

// runWithWatchedFile runs test against a watched file that contains "old".
func runWithWatchedFile(t *testing.T, test func(t *testing.T, path string, f *changeRecorder)) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "rules.yaml")
		writeFile(t, path, "old")
		f := startRecorder(t, source.NewFile(path), "old")
		f.assertReported(5 * time.Second)
		test(t, path, f)
		f.assertReported(5 * time.Second)
	})
}

func TestWatchReportsWriteAndRenameOnceWithinOneSecond(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, f *changeRecorder) {
		writeFile(t, path, "in place")
		f.assertReported(time.Second, "in place")
		writeFile(t, path+".new", "renamed")
		assertNoError(t, os.Rename(path+".new", path))
		f.assertReported(time.Second, "renamed")
		writeFile(t, path, "renamed")
	})
}

func TestWatchDetectsWriteWithUnchangedMetadata(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, f *changeRecorder) {
		info, err := os.Stat(path)
		assertNoError(t, err)
		writeFile(t, path, "new")
		assertNoError(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
		f.assertReported(time.Second, "new")
	})
}

func TestWatchDetectsChangeBeforeStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "rules.yaml")
		writeFile(t, path, "new")
		startRecorder(t, source.NewFile(path), "old").assertReported(time.Second, "new")
	})
}

func TestWatchReportsLargeFileWithinOneSecond(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, f *changeRecorder) {
		for _, letter := range []string{"a", "b"} {
			content := strings.Repeat(letter, rules.MaxFileSize/4)
			writeFile(t, path, content)
			f.assertReported(time.Second, content)
			f.assertReported(3 * time.Second)
		}
	})
}

func TestWatchReportsDeletionAndRecreationOnce(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, f *changeRecorder) {
		assertNoError(t, os.Remove(path))
		f.assertReported(time.Second, "missing")
		f.assertReported(5 * time.Second)
		writeFile(t, path, "old")
		f.assertReported(time.Second, "old")
	})
}

func TestWatchIgnoresTransientStates(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, f *changeRecorder) {
		assertNoError(t, os.Remove(path))
		f.assertReported(400 * time.Millisecond)
		for _, part := range []string{"", "a: 1\n", "a: 1\nb: 2\n"} {
			writeFile(t, path, part)
			f.assertReported(400 * time.Millisecond)
		}
		f.assertReported(600*time.Millisecond, "a: 1\nb: 2\n")
	})
}

func TestWatchReportsEmptyFile(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, f *changeRecorder) {
		writeFile(t, path, "")
		f.assertReported(time.Second, "")
	})
}

func TestWatchDetectsConfigMapSwap(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("symbolic links need a privilege")
	}
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		publish := func(version string) {
			assertNoError(t, os.Mkdir(filepath.Join(dir, version), 0o700))
			writeFile(t, filepath.Join(dir, version, "rules.yaml"), version)
			assertNoError(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
			assertNoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		}
		publish("v1")
		assertNoError(t, os.Symlink("..data/rules.yaml", filepath.Join(dir, "rules.yaml")))
		f := startRecorder(t, source.NewFile(filepath.Join(dir, "rules.yaml")), "v1")
		f.assertReported(5 * time.Second)
		publish("v2")
		assertNoError(t, os.RemoveAll(filepath.Join(dir, "v1")))
		f.assertReported(time.Second, "v2")
		publish("v3")
		f.assertReported(time.Second, "v3")
	})
}

func TestReadRejectsOversizedOrIrregularFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "rules.yaml")
	writeFile(t, path, strings.Repeat("a", rules.MaxFileSize))
	if data, err := source.NewFile(path).Read(t.Context()); err != nil || len(data) != rules.MaxFileSize {
		t.Errorf("at the limit: %d bytes, %v", len(data), err)
	}
	assertNoError(t, os.Truncate(path, rules.MaxFileSize+1))
	for path, expected := range map[string]string{path: "4 MiB", dir: "not a regular file"} {
		if _, err := source.NewFile(path).Read(t.Context()); err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, expected %q and the path", err, expected)
		}
	}
}

type sourceFunc func() ([]byte, error)

func (f sourceFunc) Read(context.Context) ([]byte, error) { return f() }

func TestWatchDeduplicatesErrorsByRootCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempt := 0
		startRecorder(t, sourceFunc(func() ([]byte, error) {
			switch attempt++; {
			case attempt < 4:
				return nil, fmt.Errorf("from port %d: %w", attempt, fs.ErrClosed)
			case attempt < 7:
				return nil, fs.ErrNotExist
			}
			return []byte("old"), nil
		}), "old").assertReported(2*time.Second, "error", "missing", "old")
	})
}
