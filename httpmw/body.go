package httpmw

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/verdict"
)

type readCloser struct {
	io.Reader
	io.Closer
}

// requestBody attributes a slow or failed upload to the caller.
type requestBody struct {
	io.ReadCloser
	attempt  adapter.Attempt
	isFailed atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.attempt.BeginClientWait()
	defer b.attempt.EndClientWait()
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.isFailed.Store(true)
	}
	return n, err
}

// hasFailed reports whether a read has failed. b may be nil.
func (b *requestBody) hasFailed() bool { return b != nil && b.isFailed.Load() }

var maxBytesReaderType = reflect.TypeOf(http.MaxBytesReader(nil, nil, 0))

// preserveSizeLimit returns wrapper as an http.MaxBytesReader if original is one. ParseForm
// applies its own limit of 10 MB to any other type. original still enforces its limit.
func preserveSizeLimit(wrapper, original io.ReadCloser) io.ReadCloser {
	if reflect.TypeOf(original) == maxBytesReaderType {
		return http.MaxBytesReader(nil, wrapper, math.MaxInt64)
	}
	return wrapper
}

// responseBody finishes an outbound attempt at EOF, at an error, or on Close.
// Close may be called while a Read is blocked.
type responseBody struct {
	call        *call
	attempt     adapter.Attempt
	resp        *http.Response
	source      io.ReadCloser
	cancel      context.CancelFunc // of the attempt's request; nil unless drainAndClose may need it
	outcome     verdict.Outcome    // by the response's header
	isCacheable bool
	isStream    bool

	mu             sync.Mutex
	recorder       adapter.Recorder // nil unless the response is being cached
	scanner        *statusScanner   // nil unless the status comes at the end
	remainingBytes int64            // of the declared length, or negative
	timeoutErr     error            // replaces the error of a read that the timeout ended

	isReading, isClosed, isFinished bool
}

// wrapSource returns the body that the caller reads in place of b.resp.Body.
func (b *responseBody) wrapSource(outcome verdict.Outcome) io.ReadCloser {
	b.source, b.outcome, b.remainingBytes = b.resp.Body, outcome, -1
	if b.resp.ContentLength > 0 && b.call.isBodyAllowed(b.resp.StatusCode) {
		b.remainingBytes = b.resp.ContentLength
	}
	b.attempt.BeginClientWait()
	if b.resp.StatusCode == http.StatusSwitchingProtocols {
		b.attempt.BeginClientWait() // never ended, so that idle_timeout does not apply
		if conn, isWriter := b.source.(io.Writer); isWriter {
			return upgradedBody{b, conn}
		}
	}
	return b
}

// upgradedBody is the body of a 101, which is the connection itself.
type upgradedBody struct {
	*responseBody
	io.Writer
}

// CloseWrite lets httputil.ReverseProxy propagate a half-close.
func (b upgradedBody) CloseWrite() error {
	if conn, isSupported := b.Writer.(interface{ CloseWrite() error }); isSupported {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}

func (b *responseBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	isClosed := b.isClosed
	b.isReading = !isClosed
	b.mu.Unlock()
	if isClosed {
		return 0, http.ErrBodyReadAfterClose
	}
	b.attempt.EndClientWait()
	n, err := b.source.Read(p)
	if b.isStream && n > 0 {
		b.attempt.RecordProgress()
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isReading = false; !b.isClosed { // an error that Close caused is not the dependency's
		if b.recordLocked(p[:n]); err == nil {
			b.attempt.BeginClientWait()
		} else {
			b.finishLocked(err)
		}
	}
	if err != nil && b.timeoutErr != nil {
		err = b.timeoutErr
	}
	return n, err
}

func (b *responseBody) recordLocked(p []byte) {
	b.remainingBytes -= int64(len(p))
	b.scanner.scan(p)
	if b.recorder != nil && len(p) > 0 && !b.recorder.Append(p) {
		b.recorder = nil
	}
}

func (b *responseBody) Close() (err error) {
	b.mu.Lock()
	wasClosed, isFinished, isReading, isComplete, isRecording := b.isClosed, b.isFinished, b.isReading, b.remainingBytes == 0, b.recorder != nil
	b.isClosed = true
	b.mu.Unlock()
	var rest []byte
	switch {
	case wasClosed:
		return nil
	case isFinished:
		return b.source.Close()
	case isRecording && !isReading && !isComplete: // a JSON decoder stops at the last brace, before EOF
		rest, isComplete = drainAndClose(b.source, b.cancel)
	case isReading && b.cancel != nil:
		b.cancel()
		fallthrough
	default:
		err = b.source.Close() // before finishing, which cancels the request
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.recordLocked(rest); isComplete && !isReading {
		b.finishLocked(io.EOF)
	} else {
		b.finishLocked(nil)
	}
	return err
}

// finishLocked finishes the attempt, once. err is io.EOF for a complete body, and nil
// for one that the caller closed early, which is not a failure of the dependency.
func (b *responseBody) finishLocked(err error) {
	if b.isFinished {
		return
	}
	b.isFinished = true
	result := adapter.Result{Outcome: b.outcome, IsComplete: err == io.EOF && b.remainingBytes <= 0} //nolint:errorlint // only a bare io.EOF is a clean end
	isStorable := result.IsComplete
	var trailer adapter.Fields
	if result.IsComplete { // until then, net/http may write to resp.Trailer
		trailer = trailer.AppendMap(b.resp.Trailer)
	} else if err != nil {
		result.Outcome, result.Err = verdict.Failure, err
	}
	if b.scanner != nil && result.Err == nil {
		if status := b.scanner.findStatus(trailer); status != 0 || result.IsComplete {
			status = cmp.Or(status, http.StatusInternalServerError)
			b.call.classify(&result, status, nil)
			result.Invalidation, isStorable = b.call.findInvalidation(status, b.isCacheable), isStorable && status == http.StatusOK
		}
	}
	if b.recorder != nil && !isStorable {
		b.recorder.Discard()
	} else if b.recorder != nil && trailer != nil {
		b.recorder.AddTrailer(trailer)
	}
	if timeoutErr := b.attempt.Finish(result); result.Err != nil {
		b.timeoutErr = timeoutErr
	}
	if b.cancel != nil {
		b.cancel()
	}
}

// peekBody returns up to size bytes of resp's body, and leaves the body as if unread.
func peekBody(resp *http.Response, size int) []byte {
	rest := io.Reader(resp.Body)
	prefix, err := io.ReadAll(io.LimitReader(rest, int64(size)))
	if err != nil {
		rest = failingReader{err}
	}
	resp.Body = readCloser{io.MultiReader(bytes.NewReader(prefix), rest), resp.Body}
	return prefix
}

type failingReader struct{ err error }

func (f failingReader) Read([]byte) (int, error) { return 0, f.err }

const (
	drainTimeout  = 25 * time.Millisecond
	maxDrainBytes = 256 << 10
)

// drainAndClose returns the rest of source if it arrives within drainTimeout. Otherwise
// cancel, which may be nil, ends the read before source is closed: net/http drains a
// closed body, and that drain would wait for a read that is still blocked.
func drainAndClose(source io.ReadCloser, cancel context.CancelFunc) (rest []byte, isComplete bool) {
	done := make(chan []byte, 1)
	go func() {
		defer close(done)
		if rest, err := io.ReadAll(io.LimitReader(source, maxDrainBytes)); err == nil && len(rest) < maxDrainBytes {
			done <- rest
		}
	}()
	select {
	case rest, isComplete = <-done:
	case <-time.After(drainTimeout):
		if cancel == nil {
			go source.Close() // which may wait for the read
			return nil, false
		}
		cancel()
		<-done
	}
	_ = source.Close() // the caller has read all that it needs
	return rest, isComplete
}
