package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// console is a span exporter that prints each of Seawall's spans as one line:
//
//	03:12:45.120 seawall.degrade  policy=catalogue cause=timeout step=last-good age=12.4s
type console struct{ out io.Writer }

func (c console) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	for _, span := range spans {
		if !strings.HasPrefix(span.Name(), "seawall.") {
			continue
		}
		line := fmt.Sprintf("%s %-16s", span.StartTime().Format("15:04:05.000"), span.Name())
		for _, a := range span.Attributes() {
			line += " " + strings.TrimPrefix(string(a.Key), "seawall.") + "=" + formatValue(a.Value)
		}
		if _, err := fmt.Fprintln(c.out, line); err != nil {
			return err
		}
	}
	return nil
}

func (console) Shutdown(context.Context) error { return nil }

func formatValue(v attribute.Value) string {
	if v.Type() == attribute.FLOAT64 { // Seawall's float attributes are durations in seconds
		return time.Duration(v.AsFloat64() * float64(time.Second)).Round(time.Millisecond).String()
	}
	text := v.String()
	if strings.ContainsAny(text, " \n") {
		return strconv.Quote(text)
	}
	return text
}
