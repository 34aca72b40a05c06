package source_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/seawall-go/seawall/internal/source"
)

func TestWatchWaitsForPausedWriter(t *testing.T) {
	for name, remove := range map[string]bool{"in place": false, "created anew": true} {
		t.Run(name, func(t *testing.T) {
			runWithWatchedFile(t, func(t *testing.T, path string, f *changeRecorder) {
				if remove {
					assertNoError(t, os.Remove(path))
				}
				w, err := os.Create(path)
				assertNoError(t, err)
				for _, half := range []string{"a: 1\n", "b: 2\n"} {
					f.assertReported(5 * time.Second)
					_, err = w.WriteString(half)
					assertNoError(t, err)
				}
				assertNoError(t, w.Close())
				f.assertReported(time.Second, "a: 1\nb: 2\n")
			})
		})
	}
}

func TestWatchReportsErrorUntilWriterCloses(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, f *changeRecorder) {
		w, err := os.Create(path)
		assertNoError(t, err)
		_, err = w.WriteString("new")
		assertNoError(t, err)
		f.assertReported(time.Minute, "error")
		assertNoError(t, w.Close())
		f.assertReported(time.Second, "new")
	})
}

func TestWatchReportsTruncationByPath(t *testing.T) {
	runWithWatchedFile(t, func(t *testing.T, path string, f *changeRecorder) {
		assertNoError(t, os.Truncate(path, 0))
		f.assertReported(time.Second, "")
	})
}

func TestReadWaitsForWriterUntilTimeout(t *testing.T) {
	for pause, expected := range map[time.Duration]string{1010 * time.Millisecond: "a: 1\nb: 2\n", time.Minute: "a: 1\n"} {
		synctest.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "rules.yaml")
			w, err := os.Create(path)
			assertNoError(t, err)
			_, err = w.WriteString("a: 1\n")
			assertNoError(t, err)
			got := make(chan []byte, 1)
			go func() {
				data, _ := source.NewFile(path).Read(t.Context())
				got <- data
			}()
			time.Sleep(pause)
			synctest.Wait()
			_, err = w.WriteString("b: 2\n")
			assertNoError(t, err)
			assertNoError(t, w.Close())
			if data := <-got; string(data) != expected {
				t.Errorf("with a pause of %v: read %q, expected %q", pause, data, expected)
			}
		})
	}
}
