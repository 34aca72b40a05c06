package connectmw

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/code"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/caching"
	"github.com/seawall-go/seawall/internal/protorpc"
	"github.com/seawall-go/seawall/verdict"
)

// Outcome is the default classifier: unavailable, internal, unknown, data_loss and
// deadline_exceeded are failures, resource_exhausted is neutral, and every other code is
// a success. A [*seawall.Refusal] is neutral too, unless its cause is a timeout or a failure.
func Outcome(err error) verdict.Outcome {
	var result adapter.Result
	classifyError(&result, err)
	return result.Outcome
}

func classifyError(result *adapter.Result, err error) {
	c := code.Code(connect.CodeOf(err))
	_, hasCode := errors.AsType[*connect.Error](err)
	switch {
	case err == nil, connect.IsNotModifiedError(err):
		c = code.Code_OK
	case !hasCode && errors.Is(err, context.Canceled):
		c = code.Code_CANCELLED
	}
	protorpc.ClassifyError(result, err, c, findRefusal(err))
}

// publicRefusal limits the text of a rejection to what a client may see.
type publicRefusal struct {
	refusal *seawall.Refusal
	message string
}

func (r *publicRefusal) Error() string { return r.message }

func (r *publicRefusal) Unwrap() error { return r.refusal }

func (c *call) newRejection(refusal *seawall.Refusal) *connect.Error {
	statusCode, message, retryInfo := protorpc.DescribeRefusal(refusal)
	err := connect.NewError(connect.Code(statusCode), &publicRefusal{refusal, message})
	if retryInfo != nil {
		if detail, detailErr := connect.NewErrorDetail(retryInfo); detailErr == nil {
			err.AddDetail(detail)
		}
		err.Meta().Set("Retry-After", strconv.FormatInt(int64((refusal.RetryAfter-1)/time.Second+1), 10))
		if c.request.Peer.Protocol != connect.ProtocolConnect {
			err.Meta().Set(protorpc.PushbackKey, protorpc.FormatPushback(c.ctx, refusal.RetryAfter))
		}
	}
	return err
}

// findRefusal returns the rejection that err wraps, from any adapter. It returns
// nil if there is none, or if err gives it a code of its own.
func findRefusal(err error) *seawall.Refusal {
	refusal, isRefusal := errors.AsType[*seawall.Refusal](err)
	if carrier, hasCode := errors.AsType[*connect.Error](err); isRefusal && hasCode {
		if _, isOwn := carrier.Unwrap().(*publicRefusal); !isOwn && errors.Is(carrier, refusal) { //nolint:errorlint // only the direct cause
			return nil
		}
	}
	return refusal
}

// parseRetryAfter returns [adapter.Result.RetryAfter] for a client's attempt that failed with err.
func parseRetryAfter(attemptCtx context.Context, err error) time.Duration {
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if isUntrusted || findRefusal(err) != nil { // a rejection is from an inner interceptor or transport
		return -1
	}
	var details []any
	if carrier, hasCode := errors.AsType[*connect.Error](err); hasCode {
		for _, detail := range carrier.Details() {
			value, _ := detail.Value() // nil for a type that is not linked in
			details = append(details, value)
		}
	}
	meta := getMeta(err)
	delay := protorpc.ParseRetryAfter(attemptCtx, meta.Values(protorpc.PushbackKey), details)
	if delay == 0 {
		delay, _ = caching.Seconds(meta.Get("Retry-After"))
	}
	return delay
}

// getMeta returns the headers and trailers of a server's error, or nil.
func getMeta(err error) http.Header {
	if carrier, hasCode := errors.AsType[*connect.Error](err); hasCode && connect.IsWireError(err) {
		return carrier.Meta()
	}
	return nil
}

// excludeInvalidRequest makes result neutral if the client could not send message or a header
// value. An end user's invalid text could otherwise open the circuit breaker for everyone.
func (c *call) excludeInvalidRequest(result *adapter.Result, message any) {
	if result.Outcome != verdict.Failure || connect.IsWireError(result.Err) {
		return
	}
	isInvalid := func(field adapter.Field) bool {
		return strings.ContainsFunc(field.Value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f })
	}
	if protorpc.FailsToMarshal(message) || slices.ContainsFunc(appendFields(nil, c.request.Header), isInvalid) {
		result.SetOutcome(verdict.Neutral)
	}
}

// Degraded reads the degradation marker from the trailer of a response or a stream, or from the
// Meta of an error. mark is zero for a real response. age is that of the oldest cache entry
// that the response was derived from, in whole seconds.
func Degraded(trailer http.Header) (mark verdict.Mark, age time.Duration) {
	return protorpc.ParseMarker(trailer[verdict.Header], trailer["Age"])
}

// findMarker reads the trailer, or else the header, where httpmw puts a marker.
func findMarker(header, trailer http.Header) (verdict.Mark, time.Duration) {
	if len(trailer[verdict.Header]) == 0 {
		return Degraded(header)
	}
	return Degraded(trailer)
}

// Report returns a context with which a client's unary calls store their degradation marker in
// marker. It serves clients generated with the simple option, which return no trailer.
// Do not use the context for concurrent calls.
func Report(ctx context.Context, marker *Marker) context.Context {
	return context.WithValue(ctx, markerKey{}, marker)
}

// Marker has the results of [Degraded].
type Marker struct {
	Mark verdict.Mark
	Age  time.Duration
}

type markerKey struct{}
