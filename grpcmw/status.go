package grpcmw

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/protorpc"
	"github.com/seawall-go/seawall/verdict"
)

// Outcome is the default classifier: UNAVAILABLE, INTERNAL, UNKNOWN, DATA_LOSS and
// DEADLINE_EXCEEDED are failures, RESOURCE_EXHAUSTED is neutral, and every other code is
// a success. A [*seawall.Refusal] is neutral too, unless its cause is a timeout or a failure.
func Outcome(err error) verdict.Outcome {
	var result adapter.Result
	classifyError(&result, err)
	return result.Outcome
}

func classifyError(result *adapter.Result, err error) {
	protorpc.ClassifyError(result, err, code.Code(getCode(err)), findRefusal(err))
	//nolint:staticcheck // only this error shows that the caller cancelled by closing its connection
	if getCode(err) == codes.Canceled && errors.Is(err, grpc.ErrClientConnClosing) {
		result.Outcome = verdict.Neutral
	}
}

type statusError interface {
	error
	GRPCStatus() *status.Status
}

// getCode returns the code that a server would send for err. Unlike status.Code,
// it recognizes context errors, and does not copy a wrapped status.
func getCode(err error) codes.Code {
	if err == nil {
		return codes.OK
	}
	if carrier, hasStatus := errors.AsType[statusError](err); hasStatus {
		if s := carrier.GRPCStatus(); s != nil {
			return s.Code()
		}
	}
	return status.FromContextError(err).Code()
}

// isInvalidRequest reports whether grpc-go refuses to send request with the metadata of ctx.
func isInvalidRequest(ctx context.Context, request any) bool {
	if protorpc.FailsToMarshal(request) {
		return true
	}
	isUnprintable := func(value string) bool {
		return strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' })
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	for name, values := range md {
		// Names are in lower case here. grpc-go does not validate those of pseudo-headers.
		isInvalidName := name == "" || name[0] != ':' && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789.-_") != ""
		if isInvalidName || !strings.HasSuffix(name, "-bin") && slices.ContainsFunc(values, isUnprintable) {
			return true
		}
	}
	return false
}

// rejectionError is both a [*seawall.Refusal] and a gRPC status.
type rejectionError struct {
	refusal *seawall.Refusal
	// isPublic limits the error's text to that of its status. It is set on a server,
	// where grpc-go sends the text of an error that an outer interceptor has wrapped.
	isPublic bool
}

func (e *rejectionError) Error() string {
	if e.isPublic {
		return e.GRPCStatus().String()
	}
	return e.refusal.Error()
}

func (e *rejectionError) Unwrap() error { return e.refusal }

// GRPCStatus returns a status that contains nothing internal, for the status package.
func (e *rejectionError) GRPCStatus() *status.Status {
	c, message, retryInfo := protorpc.DescribeRefusal(e.refusal)
	s := status.New(codes.Code(c), message)
	if retryInfo != nil {
		if detailed, err := s.WithDetails(retryInfo); err == nil {
			return detailed
		}
	}
	return s
}

// findRefusal returns the rejection that err wraps, from any adapter. It returns
// nil if there is none, or if err gives it a status of its own.
func findRefusal(err error) *seawall.Refusal {
	refusal, isRefusal := errors.AsType[*seawall.Refusal](err)
	if !isRefusal {
		return nil
	}
	if carrier, hasStatus := errors.AsType[statusError](err); hasStatus {
		if _, isOwn := carrier.(*rejectionError); !isOwn && errors.Is(carrier, refusal) {
			return nil
		}
	}
	return refusal
}

// newPushbackTrailer returns the trailer that tells the caller of ctx to wait, or nil if delay is zero.
func newPushbackTrailer(ctx context.Context, delay time.Duration) metadata.MD {
	if delay == 0 {
		return nil
	}
	return metadata.MD{protorpc.PushbackKey: {protorpc.FormatPushback(ctx, delay)}}
}

// parseRetryAfter returns [adapter.Result.RetryAfter] for an attempt that failed with err and trailer.
func parseRetryAfter(attemptCtx context.Context, err error, trailer metadata.MD) time.Duration {
	s := status.Convert(err)
	// grpc-go reports a failed handshake only as text. A server's own error has a trailer.
	isUntrusted := len(trailer) == 0 && strings.Contains(s.Message(), "tls: failed to verify certificate")
	if isUntrusted || findRefusal(err) != nil { // a rejection is from an inner interceptor
		return -1
	}
	return protorpc.ParseRetryAfter(attemptCtx, trailer[protorpc.PushbackKey], s.Details())
}
