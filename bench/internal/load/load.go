// Package load sends open-loop HTTP load to a loopback address from a separate process. The caller
// lists every request and its send time in advance, so a run is bounded, is reproducible from its
// seed, and does not slow down with the server.
package load

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"time"

	"github.com/seawall-go/seawall/bench/internal/child"
)

// Role is the child role in which main must call [RunChildProcess].
const Role = "load"

// Plan is one run.
type Plan struct {
	// Addr is the server's address and port, which must be loopback.
	Addr netip.AddrPort
	// Requests are in order of time.
	Requests []Request
	// Deadline is each request's timeout, measured from Request.At.
	Deadline time.Duration
	// CaptureHeader names the response header, and CaptureBodyBytes is the length of the body prefix,
	// to record in each [Result].
	CaptureHeader    string
	CaptureBodyBytes int
}

// Request is a GET request, sent at offset At from the start of the run.
type Request struct {
	At     time.Duration
	Path   string
	Header http.Header
}

// Result is the outcome of a Request.
type Result struct {
	Request
	// Status is zero if no complete response arrived within the deadline.
	Status int
	// Latency counts from At, so it includes any lateness of the sender.
	Latency        time.Duration
	CapturedHeader string // the value of the header that Plan.CaptureHeader names
	Body           string
}

// Run executes plan and returns a result for each request, in order.
func Run(ctx context.Context, plan Plan) ([]Result, error) {
	if !plan.Addr.Addr().IsLoopback() {
		return nil, fmt.Errorf("load goes to loopback only, not to %s", plan.Addr)
	}
	if plan.Deadline <= 0 {
		return nil, errors.New("a load plan needs a deadline")
	}
	sender, results, err := child.Start[[]Result](ctx, Role, plan)
	if err != nil {
		return nil, err
	}
	sender.Stop()
	return results, nil
}

// RunChildProcess runs the load generator process.
func RunChildProcess() error { return child.RunChildProcess(send) }

// Poisson yields random offsets between from and to, at a mean rate of perSecond.
func Poisson(r *rand.Rand, perSecond float64, from, to time.Duration) iter.Seq[time.Duration] {
	gap := func() time.Duration { return time.Duration(r.ExpFloat64() / perSecond * float64(time.Second)) }
	return func(yield func(time.Duration) bool) {
		for at := from + gap(); perSecond > 0 && at < to && yield(at); {
			at += gap()
		}
	}
}
