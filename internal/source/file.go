package source

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// initialReadTimeout is the longest that Read waits for a writer to close the file.
const initialReadTimeout = 2 * time.Second

var errNotRegular = errors.New("not a regular file")

// NewFile returns a Source for the file at path. Symbolic links are resolved on each read. A
// relative path is resolved once, against the current working directory.
func NewFile(path string) Source {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	return file(path)
}

type file string

// Read waits up to initialReadTimeout for a writer to close the file. It then reads the file
// regardless, since there are no previous rules to use, and this process may be the writer.
func (f file) Read(context.Context) ([]byte, error) {
	for start := time.Now(); time.Since(start) < initialReadTimeout; time.Sleep(initialReadTimeout / 40) {
		if open, _ := isOpenForWriting(string(f)); !open {
			break
		}
	}
	return f.readContent()
}

func (f file) readContent() ([]byte, error) {
	path := string(f)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	// Opening a pipe could block indefinitely.
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: path, Err: errNotRegular}
	}
	r, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := readAll(r, info.Size())
	if errors.Is(err, errTooLarge) {
		err = &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return data, err
}

const (
	// debounceDelay is how long the content must be stable to be considered complete.
	debounceDelay = 500 * time.Millisecond
	// writerTimeout is how long a writer may keep a stable file open before an error is reported.
	// The content is not reported until the writer closes the file.
	writerTimeout = 10 * time.Second
	// mtimeResolution exceeds the coarsest timestamp resolution of any file system. Within this
	// time after a write, another write may leave the metadata unchanged.
	mtimeResolution = 2500 * time.Millisecond
	// idleReadDelayPerByte limits reads of a file with unchanged metadata to about 1 MB/s. A file
	// of typical size is therefore read on every poll.
	idleReadDelayPerByte = time.Microsecond
)

var errStillOpen = errors.New("changed, but its writer has not closed it")

// watcher decides when to read a file, and when its content is complete.
type watcher struct {
	file     file
	detector *writerDetector

	info         fs.FileInfo // nil while the file cannot be found
	lastChangeAt time.Time   // when a write or a metadata change was last detected

	latest      readResult
	lastReadAt  time.Time // when latest was last read
	stableSince time.Time // when latest was first read
}

func newWatcher(f file, initial readResult) *watcher {
	return &watcher{file: f, detector: newWriterDetector(string(f)), latest: initial}
}

func (w *watcher) close() { w.detector.close() }

// pollFile returns the state of the file, and true if that state is stable and differs from
// reported.
func (w *watcher) pollFile(reported readResult) (readResult, bool) {
	now := time.Now()
	if written, metadataChanged := w.detector.poll(), w.refreshMetadata(); written || metadataChanged {
		w.lastChangeAt = now
	}
	pending := !w.latest.equal(reported)
	if !pending && !w.shouldRead(now) {
		return readResult{}, false
	}
	stableFor := now.Sub(w.stableSince)
	due := pending && stableFor >= debounceDelay
	// Check before reading: a writer could finish and close the file just after a partial read.
	open := due && w.latest.err == nil && w.detector.hasOpenWriter()
	r := newReadResult(w.file.readContent())
	w.lastReadAt = now
	if !r.equal(w.latest) {
		w.latest, w.stableSince = r, time.Now()
		return readResult{}, false
	}
	if open {
		return readResult{err: &fs.PathError{Op: "read", Path: string(w.file), Err: errStillOpen}}, stableFor >= writerTimeout
	}
	return r, due
}

func (w *watcher) shouldRead(now time.Time) bool {
	return now.Sub(w.lastChangeAt) < mtimeResolution || now.Sub(w.lastReadAt) >= time.Duration(len(w.latest.data))*idleReadDelayPerByte
}

// refreshMetadata reports whether the file's metadata has changed since the last call.
func (w *watcher) refreshMetadata() bool {
	old := w.info
	w.info, _ = os.Stat(string(w.file)) // the read that follows reports the error
	if old == nil || w.info == nil {
		return true
	}
	return !os.SameFile(old, w.info) || old.Size() != w.info.Size() ||
		old.Mode() != w.info.Mode() || !old.ModTime().Equal(w.info.ModTime())
}
