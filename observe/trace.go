package observe

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/seawall-go/seawall/internal/clock"
)

const (
	instrumentationScope = "github.com/seawall-go/seawall"
	namePrefix           = "seawall." // of every span, metric and attribute
	rootSpansPerSecond   = 10
)

// traceEvent follows the sampling decision of the span in ctx. If ctx has no span,
// rootSpans decides.
func (o *Observer) traceEvent(ctx context.Context, rootSpans *rootSpanLimiter, now clock.Time, e *Event) {
	parent := trace.SpanFromContext(ctx)
	spanContext := parent.SpanContext()
	if spanContext.IsSampled() || parent.IsRecording() || !spanContext.IsValid() && rootSpans.allowSpan(now) {
		o.recordSpan(ctx, parent, e)
	}
}

var spanNames = [lastTracedKind + 1]string{
	Block:   namePrefix + "block",
	Trip:    namePrefix + "trip",
	Degrade: namePrefix + "degrade",
	Recover: namePrefix + "recover",
	Retry:   namePrefix + "retry",
}

// recordSpan adds e to parent as a span event and as a child span. It sets no span
// status: the error was handled, and the request's own instrumentation classifies
// the response.
func (o *Observer) recordSpan(ctx context.Context, parent trace.Span, e *Event) {
	logAttrs := e.Attrs()
	spanAttrs := make([]attribute.KeyValue, len(logAttrs))
	for i, attr := range logAttrs {
		spanAttrs[i] = convertAttribute(attr)
	}
	withAttrs := trace.WithAttributes(spanAttrs...)
	parent.AddEvent(spanNames[e.Kind], withAttrs)
	_, span := o.tracer.Start(ctx, spanNames[e.Kind], withAttrs)
	span.End()
}

// convertAttribute converts durations to seconds, as OpenTelemetry's conventions require.
func convertAttribute(attr slog.Attr) attribute.KeyValue {
	key := attribute.Key(namePrefix + attr.Key)
	switch attr.Value.Kind() {
	case slog.KindBool:
		return key.Bool(attr.Value.Bool())
	case slog.KindInt64:
		return key.Int64(attr.Value.Int64())
	case slog.KindDuration:
		return key.Float64(attr.Value.Duration().Seconds())
	default:
		return key.String(attr.Value.String())
	}
}

// rootSpanLimiter allows at most rootSpansPerSecond spans in any sliding second.
type rootSpanLimiter struct {
	fullUntil atomic.Int64 // a clock.Time

	mu          sync.Mutex
	expiries    [rootSpansPerSecond]clock.Time // when each allowed span leaves the window
	oldestIndex int
}

// allowSpan rejects a span of a full window with one atomic load and no write.
func (l *rootSpanLimiter) allowSpan(now clock.Time) bool {
	if int64(now) < l.fullUntil.Load() {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if now < l.expiries[l.oldestIndex] {
		return false
	}
	l.expiries[l.oldestIndex] = now.Add(time.Second)
	l.oldestIndex = (l.oldestIndex + 1) % rootSpansPerSecond
	l.fullUntil.Store(int64(l.expiries[l.oldestIndex]))
	return true
}
