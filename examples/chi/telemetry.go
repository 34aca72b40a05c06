package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// telemetry is an ordinary OpenTelemetry SDK. Seawall needs nothing special of it.
type telemetry struct {
	traces  *sdktrace.TracerProvider
	meters  *sdkmetric.MeterProvider
	metrics http.Handler // for Prometheus to scrape
}

func newTelemetry(ctx context.Context, out io.Writer) (*telemetry, error) {
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "shop")), resource.WithFromEnv())
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return nil, err
	}
	tracing := []sdktrace.TracerProviderOption{
		sdktrace.WithResource(service),
		sdktrace.WithBatcher(console{out}, sdktrace.WithBatchTimeout(50*time.Millisecond)),
	}
	if getOTLPSetting("ENDPOINT") != "" {
		collector, err := newCollector(ctx)
		if err != nil {
			return nil, err
		}
		tracing = append(tracing, sdktrace.WithBatcher(collector))
	}
	return &telemetry{
		traces:  sdktrace.NewTracerProvider(tracing...),
		meters:  sdkmetric.NewMeterProvider(sdkmetric.WithResource(service), sdkmetric.WithReader(reader)),
		metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
	}, nil
}

// newCollector picks an exporter, which reads the other OTEL_EXPORTER_OTLP_ variables itself.
func newCollector(ctx context.Context) (sdktrace.SpanExporter, error) {
	if getOTLPSetting("PROTOCOL") == "grpc" {
		return otlptracegrpc.New(ctx)
	}
	return otlptracehttp.New(ctx)
}

func getOTLPSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// server goes outside Seawall's middleware, so that Seawall's spans are children of the request's.
func (t *telemetry) server(h http.Handler) http.Handler {
	return otelhttp.NewHandler(h, "shop", t.httpOptions()...)
}

// client goes inside Seawall's transport, so that only real calls get a span.
func (t *telemetry) client(base http.RoundTripper) http.RoundTripper {
	return otelhttp.NewTransport(base, t.httpOptions()...)
}

func (t *telemetry) httpOptions() []otelhttp.Option {
	return []otelhttp.Option{otelhttp.WithTracerProvider(t.traces), otelhttp.WithPropagators(propagation.TraceContext{})}
}

func (t *telemetry) close(log *slog.Logger) {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if err := errors.Join(t.meters.Shutdown(ctx), t.traces.Shutdown(ctx)); err != nil {
		log.Warn("some telemetry was not sent", "error", err)
	}
}
