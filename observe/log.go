package observe

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/seawall-go/seawall/internal/redact"
	"github.com/seawall-go/seawall/verdict"
)

// maxWarningKeys bounds the keys that WarnOnce stores, because they can derive from requests.
const maxWarningKeys = 4096

// WarnOnce logs message as a warning, unless it was called with key before. After
// 4,096 distinct keys it logs that the limit is reached, and then nothing more.
// It redacts the user info and query values of URLs in message and attrs.
func (o *Observer) WarnOnce(key, message string, attrs ...slog.Attr) {
	o.log.logOnce(slog.LevelWarn, key, message, attrs...)
}

// ErrorOnce is like WarnOnce at the error level, with message as its key.
func (o *Observer) ErrorOnce(message string) { o.log.logOnce(slog.LevelError, message, message) }

type logger struct {
	configured   *slog.Logger
	warnedKeys   sync.Map
	warningCount atomic.Int32
}

// writeRecord calls slog.Default each time, so that a default logger set after New is used.
func (l *logger) writeRecord(ctx context.Context, level slog.Level, message string, attrs ...slog.Attr) {
	cmp.Or(l.configured, slog.Default()).LogAttrs(ctx, level, message, attrs...)
}

func (l *logger) logOnce(level slog.Level, key, message string, attrs ...slog.Attr) {
	if _, seen := l.warnedKeys.Load(key); seen || l.warningCount.Load() > maxWarningKeys {
		return
	}
	if _, seen := l.warnedKeys.LoadOrStore(key, true); seen {
		return
	}
	switch count := l.warningCount.Add(1); {
	case count <= maxWarningKeys:
		l.writeRecord(context.Background(), level, redact.Text(message), redactAttrs(attrs)...)
	case count == maxWarningKeys+1:
		l.writeRecord(context.Background(), slog.LevelWarn, "seawall: too many different warnings; no more are logged")
	}
}

// redactAttrs returns a copy, which also keeps the caller's slice from escaping to the heap.
func redactAttrs(attrs []slog.Attr) []slog.Attr {
	redactedAttrs := make([]slog.Attr, len(attrs))
	for i, attr := range attrs {
		text := attr.Value.Resolve().String()
		if redacted := redact.Text(text); redacted != text {
			attr.Value = slog.StringValue(redacted)
		}
		redactedAttrs[i] = attr
	}
	return redactedAttrs
}

func (l *logger) logStateChange(ctx context.Context, e *Event) {
	record := stateChangeRecords[e.Kind]
	if e.Kind == Recover && e.Step == verdict.StepTier {
		record.message = "seawall: tier raised"
	}
	l.writeRecord(ctx, record.level, record.message, e.Attrs()...)
}

var stateChangeRecords = [lastKind + 1]struct {
	level   slog.Level
	message string
}{
	Trip:      {slog.LevelWarn, "seawall: breaker opened"},
	Degrade:   {slog.LevelWarn, "seawall: tier lowered"},
	Recover:   {slog.LevelInfo, "seawall: breaker closed"},
	Switch:    {slog.LevelWarn, "seawall: feature switched"},
	Reload:    {slog.LevelInfo, "seawall: rules applied"},
	Reject:    {slog.LevelError, "seawall: rules rejected"},
	FleetLost: {slog.LevelError, "seawall: fleet store lost"},
	FleetBack: {slog.LevelInfo, "seawall: fleet store back"},
	Override:  {slog.LevelWarn, "seawall: override changed"},
}
