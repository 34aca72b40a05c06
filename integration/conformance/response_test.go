package conformance

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/observe"
	"github.com/seawall-go/seawall/verdict"
)

// backendError is the text of the backend's own errors.
const backendError = "the backend's own error"

// response is the result that the caller received.
type response struct {
	code       int    // as an HTTP status; zero if there was none
	text       string // the value, or the error's text
	received   []string
	err        error
	marker     string
	age        time.Duration
	retryDelay time.Duration // from Retry-After or its equivalent
	duration   time.Duration
}

func (x *exchange) String() string {
	return fmt.Sprintf("%+v after %d attempts", x.response, x.countAttempts())
}

// recordError records the error that a client or Do returned.
func (x *exchange) recordError(err error) {
	x.err = err
	if rejection, ok := errors.AsType[*seawall.Refusal](err); ok {
		x.text, x.retryDelay = rejection.Message, rejection.RetryAfter
	}
}

func (x *exchange) assert(ok bool, format string, args ...any) *exchange {
	x.fixture.Helper()
	if !ok {
		x.fixture.Fatalf("got %v, expected %s", x, fmt.Sprintf(format, args...))
	}
	return x
}

func (x *exchange) assertSuccess(text string) *exchange {
	x.fixture.Helper()
	return x.assert(x.code == http.StatusOK && x.text == text && x.marker == "" && x.err == nil, "the backend's response %q", text)
}

// assertBackendError checks that x has the backend's error, unmodified.
func (x *exchange) assertBackendError(status int) *exchange {
	x.fixture.Helper()
	return x.assert(x.code == status && x.text == backendError && x.marker == "", "the backend's error with status %d", status)
}

func (x *exchange) assertDegraded(marker, text string) *exchange {
	x.fixture.Helper()
	return x.assert(x.code == http.StatusOK && x.text == text && x.marker == marker && x.err == nil, "%q with marker %q", text, marker)
}

// assertCached checks that the cache entry text replaced a failure.
func (x *exchange) assertCached(text string) *exchange {
	x.fixture.Helper()
	return x.assertDegraded("last-good; cause=failure", text)
}

func (x *exchange) assertNotCached() *exchange {
	x.fixture.Helper()
	return x.assertBackendError(failure.status)
}

func (x *exchange) assertAttempts(n int) *exchange {
	x.fixture.Helper()
	return x.assert(x.countAttempts() == n, "%d attempts", n)
}

func (x *exchange) assertDuration(d time.Duration) *exchange {
	x.fixture.Helper()
	return x.assert(x.duration == d, "a duration of %v", d)
}

func (x *exchange) assertPanic() *exchange {
	x.fixture.Helper()
	x.mu.Lock()
	panicked := x.panicked
	x.mu.Unlock()
	return x.assert(panicked && x.marker == "", "the panic to propagate")
}

var rejections = map[verdict.Cause]struct {
	status int
	err    error
}{
	verdict.CauseDenied:          {http.StatusForbidden, seawall.ErrDenied},
	verdict.CauseLimit:           {http.StatusTooManyRequests, seawall.ErrLimited},
	verdict.CauseOverload:        {http.StatusServiceUnavailable, seawall.ErrOverloaded},
	verdict.CauseBreakerOpen:     {http.StatusServiceUnavailable, seawall.ErrOpen},
	verdict.CauseTimeout:         {http.StatusGatewayTimeout, seawall.ErrTimeout},
	verdict.CauseFeatureOff:      {http.StatusServiceUnavailable, seawall.ErrOff},
	verdict.CauseFeatureDegraded: {http.StatusServiceUnavailable, seawall.ErrOff},
}

// assertRejected checks for a status from a server, an error from a client, or both
// from a gRPC client, and that the latest block event has cause.
func (x *exchange) assertRejected(cause verdict.Cause) *exchange {
	f, expected := x.fixture, rejections[cause]
	f.Helper()
	if !f.is(servers | grpcClient) {
		expected.status = 0
	}
	x.assert(x.code == expected.status && x.text != backendError && x.marker == "", "a rejection with status %d", expected.status)
	x.assert(f.is(servers) || errors.Is(x.err, expected.err), "the error %q", expected.err)
	x.assert(cause == verdict.CauseTimeout || x.countAttempts() == 0 || len(f.getEvents(observe.Retry)) > 0, "no attempt")
	blocks := f.getEvents(observe.Block)
	return x.assert(len(blocks) > 0 && blocks[len(blocks)-1].Cause == cause, "a block event with cause %v, among %v", cause, blocks)
}
