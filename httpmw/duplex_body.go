package httpmw

import (
	"errors"
	"io"
	"time"

	"github.com/seawall-go/seawall/adapter"
)

// duplexWait bounds the wait for the body of a call that may be a bidirectional stream. Its
// client may not end the body until it has a response, and its header looks like a unary call's.
const duplexWait = 50 * time.Millisecond

var errDuplexWait = errors.New("httpmw: the request body has not ended within duplexWait")

// readDuplexBody is buffer.Read for a body of unknown length that may never end.
func readDuplexBody(buffer adapter.BodyBuffer, body io.Reader) (rest io.Reader, isComplete bool) {
	reader := &timedReader{source: body, timeout: time.After(duplexWait)}
	rest, isComplete = buffer.Read(reader, -1)
	if reader.timeout = nil; reader.pending != nil {
		rest = io.MultiReader(timedOutReader{rest}, reader)
	}
	return rest, isComplete
}

// timedReader fails with errDuplexWait at timeout. It can be read again afterwards, and loses no data.
type timedReader struct {
	source  io.Reader
	timeout <-chan time.Time // nil for none
	pending chan struct{}    // closed when the read of source that sets data and err has returned
	data    []byte
	err     error
}

func (r *timedReader) Read(p []byte) (int, error) {
	if r.pending == nil {
		if r.timeout == nil {
			return r.source.Read(p)
		}
		r.pending, r.data = make(chan struct{}), make([]byte, len(p))
		go func(done chan<- struct{}) {
			defer close(done)
			var n int
			n, r.err = r.source.Read(r.data)
			r.data = r.data[:n]
		}(r.pending)
	}
	select {
	case <-r.timeout:
		return 0, errDuplexWait
	case <-r.pending:
	}
	n := copy(p, r.data)
	if r.data = r.data[n:]; len(r.data) > 0 {
		return n, nil
	}
	r.pending = nil
	return n, r.err
}

// timedOutReader yields what was read before errDuplexWait.
type timedOutReader struct{ io.Reader }

func (r timedOutReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, errDuplexWait) {
		err = io.EOF
	}
	return n, err
}
