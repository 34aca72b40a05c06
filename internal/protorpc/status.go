package protorpc

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/seawall-go/seawall/adapter"
	"github.com/seawall-go/seawall/internal/caching"
	"github.com/seawall-go/seawall/verdict"
)

// ClassifyError fills in result for an attempt that ended with err, whose status code
// is c. refusal is the rejection of another guarded call that err passes on, or nil.
func ClassifyError(result *adapter.Result, err error, c code.Code, refusal *verdict.Refusal) {
	result.Err = err
	switch c {
	case code.Code_UNAVAILABLE, code.Code_INTERNAL, code.Code_UNKNOWN, code.Code_DATA_LOSS, code.Code_DEADLINE_EXCEEDED:
		result.Outcome = verdict.Failure
	case code.Code_RESOURCE_EXHAUSTED:
		result.Outcome, result.IsThrottled = verdict.Neutral, true
	case code.Code_NOT_FOUND:
		result.Invalidation = adapter.Gone
	case code.Code_UNAUTHENTICATED, code.Code_PERMISSION_DENIED:
		result.Invalidation = adapter.Forbidden
	}
	if refusal != nil {
		result.SetRejection(refusal.Cause)
	}
}

// DescribeRefusal returns the status of r, which contains nothing internal. retryInfo is nil if r has no delay.
func DescribeRefusal(r *verdict.Refusal) (c code.Code, message string, retryInfo *errdetails.RetryInfo) {
	switch {
	case errors.Is(r, context.DeadlineExceeded): // the policy's timeout, or the caller's while queued
		c = code.Code_DEADLINE_EXCEEDED
	case errors.Is(r, context.Canceled):
		c = code.Code_CANCELLED
	case r.Cause == verdict.CauseDenied:
		c = code.Code_PERMISSION_DENIED
	case r.Cause == verdict.CauseLimit:
		c = code.Code_RESOURCE_EXHAUSTED
	default:
		c = code.Code_UNAVAILABLE
	}
	if r.RetryAfter > 0 {
		retryInfo = &errdetails.RetryInfo{RetryDelay: durationpb.New(r.RetryAfter)}
	}
	return c, cmp.Or(r.Message, r.Cause.String()), retryInfo
}

// Metadata keys, in gRPC's spelling.
const (
	// PushbackKey is the trailer that standard gRPC clients obey. They ignore RetryInfo.
	PushbackKey = "grpc-retry-pushback-ms"
	// MarkerKey and AgeKey are the trailers of a degraded reply.
	MarkerKey = "seawall-degraded"
	AgeKey    = "age"
)

// FormatPushback returns the value of [PushbackKey] that tells the caller of ctx to wait for delay.
func FormatPushback(ctx context.Context, delay time.Duration) string {
	millis := int64((delay-1)/time.Millisecond + 1)
	// grpc-go would wait until its deadline, and report that instead of the rejection.
	if exceedsDeadline(ctx, time.Duration(millis)*time.Millisecond) {
		millis = -1
	}
	return strconv.FormatInt(min(millis, math.MaxInt32), 10) // clients parse it as an int32
}

func exceedsDeadline(ctx context.Context, delay time.Duration) bool {
	deadline, hasDeadline := ctx.Deadline()
	return hasDeadline && time.Until(deadline) < delay
}

// ParseRetryAfter returns [adapter.Result.RetryAfter] for a failed attempt, given the values of
// [PushbackKey] and the details of its status. Pushback that is negative, repeated or malformed forbids a retry.
func ParseRetryAfter(attemptCtx context.Context, pushback []string, details []any) time.Duration {
	if len(pushback) == 0 {
		return findRetryDelay(details)
	}
	if millis, err := strconv.ParseUint(pushback[0], 10, 32); err == nil && len(pushback) == 1 {
		return max(time.Duration(millis)*time.Millisecond, time.Nanosecond)
	}
	// The server saw only the attempt's deadline, and the caller's may leave time to wait.
	if delay := findRetryDelay(details); delay > 0 && exceedsDeadline(attemptCtx, delay+time.Millisecond) {
		return delay
	}
	return -1
}

func findRetryDelay(details []any) time.Duration {
	for _, detail := range details {
		if info, isRetryInfo := detail.(*errdetails.RetryInfo); isRetryInfo && info.GetRetryDelay() != nil {
			return max(info.GetRetryDelay().AsDuration(), time.Nanosecond)
		}
	}
	return 0
}

// SetMarker calls set with the key and value of each trailer of a degraded reply.
func SetMarker(set func(key, value string), mark verdict.Mark, age time.Duration) {
	set(MarkerKey, mark.String())
	if mark.Step == verdict.StepLastGood || age > 0 {
		set(AgeKey, strconv.FormatInt(int64(age/time.Second), 10))
	}
}

// ParseMarker reads the values of [MarkerKey] and [AgeKey]. mark is zero if there is no marker.
func ParseMarker(markers, ages []string) (mark verdict.Mark, age time.Duration) {
	if len(markers) == 0 {
		return mark, 0
	}
	if len(ages) > 0 {
		age, _ = caching.Seconds(ages[0])
	}
	return verdict.ParseMark(markers[0]), age
}
