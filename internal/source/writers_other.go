//go:build !linux

package source

// writerDetector detects nothing on this platform, so only debounceDelay applies.
type writerDetector struct{}

func newWriterDetector(string) *writerDetector { return &writerDetector{} }

func (*writerDetector) poll() bool          { return false }
func (*writerDetector) hasOpenWriter() bool { return false }
func (*writerDetector) close()              {}

func isOpenForWriting(string) (open, known bool) { return false, false }
