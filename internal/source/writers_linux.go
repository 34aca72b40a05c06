package source

import (
	"encoding/binary"
	"errors"

	"golang.org/x/sys/unix"
)

// writerDetector detects whether any process is writing a file. A lease is exact, but is
// available only to the file's owner. Other users rely on inotify, which misses a writer that
// paused before the watch was added.
type writerDetector struct {
	path    string
	inotify int  // -1 if no inotify instance is available
	watch   int  // watch descriptor of the file that path resolves to; -1 if none
	writing bool // it was modified and has not been closed since
}

func newWriterDetector(path string) *writerDetector {
	w := &writerDetector{path: path, inotify: -1, watch: -1}
	if fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err == nil {
		w.inotify = fd
	}
	w.poll()
	return w
}

func (w *writerDetector) close() {
	if w.inotify >= 0 {
		_ = unix.Close(w.inotify)
	}
}

// poll reports whether the file was written or replaced since the last call.
func (w *writerDetector) poll() (written bool) {
	if w.inotify < 0 {
		return false
	}
	// InotifyAddWatch returns the existing descriptor for the same file, and -1 on failure.
	watch, _ := unix.InotifyAddWatch(w.inotify, w.path, unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_MASK_ADD)
	if watch != w.watch {
		_, _ = unix.InotifyRmWatch(w.inotify, uint32(w.watch)) // fails if the file was deleted
		w.watch, w.writing, written = watch, false, true
	}
	var buf [64 * unix.SizeofInotifyEvent]byte
	for {
		n, err := unix.Read(w.inotify, buf[:])
		if err != nil || n == 0 {
			return written
		}
		for events := buf[:n]; len(events) > 0; written = true {
			var e unix.InotifyEvent
			size, _ := binary.Decode(events, binary.NativeEndian, &e)
			events = events[size+int(e.Len):]
			if int(e.Wd) == w.watch || e.Mask&unix.IN_Q_OVERFLOW != 0 {
				w.writing = e.Mask&unix.IN_MODIFY != 0
			}
		}
	}
}

// hasOpenWriter reports whether a writer is known to have the file open.
func (w *writerDetector) hasOpenWriter() bool {
	if open, known := isOpenForWriting(w.path); known {
		return open
	}
	return w.writing
}

// isOpenForWriting acquires and immediately releases a read lease, which the kernel denies
// while any process has the file open for writing.
func isOpenForWriting(path string) (open, known bool) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, false
	}
	defer unix.Close(fd)
	// A writer that opens the file during the lease causes a signal to this process. Go programs
	// ignore a spurious SIGURG, but not always a SIGIO.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETSIG, int(unix.SIGURG)); err != nil || isNetworkFile(fd) {
		return false, false
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
		denied := errors.Is(err, unix.EAGAIN)
		return denied, denied
	}
	// Closing is not enough: a child being forked may share the descriptor.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	return false, true
}

// isNetworkFile reports whether fd may be on a network file system, which can deny a lease
// even if there is no writer.
func isNetworkFile(fd int) bool {
	var info unix.Statfs_t
	if unix.Fstatfs(fd, &info) != nil {
		return true
	}
	kind := uint32(info.Type)
	return kind == unix.NFS_SUPER_MAGIC || kind == unix.CIFS_SUPER_MAGIC || kind == unix.SMB2_SUPER_MAGIC
}
