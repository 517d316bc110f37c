// Package tracing sends a span for each sampled gRPC call to an OpenTelemetry
// collector. It sets nothing global.
package tracing

import (
	"context"
	"fmt"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
)

const (
	// AllCalls is the sampling rate at which every call is traced.
	AllCalls = 1_000_000
	// flushTimeout keeps a collector that is down from holding up a stop.
	flushTimeout = time.Second
)

// Options are etcd's --distributed-tracing-* settings.
type Options struct {
	Enabled bool
	// Address is the collector's host and port. As in etcd, it is called without TLS.
	Address                 string
	ServiceName, InstanceID string
	// SamplingRate is how many calls in a million are traced, besides those whose
	// caller is tracing.
	SamplingRate int
}

// Tracer exports spans in the background, and drops them if the collector lags.
type Tracer struct{ provider *trace.TracerProvider }

// Start does not wait for the collector. The caller must call Stop.
func Start(options Options, dial ...grpc.DialOption) (*Tracer, error) {
	exporter, err := otlptracegrpc.New(context.Background(),
		otlptracegrpc.WithInsecure(), otlptracegrpc.WithEndpoint(options.Address), otlptracegrpc.WithDialOption(dial...))
	if err != nil {
		return nil, fmt.Errorf("--distributed-tracing-address: %w", err)
	}
	service := []attribute.KeyValue{attribute.String("service.name", options.ServiceName)}
	if options.InstanceID != "" {
		service = append(service, attribute.String("service.instance.id", options.InstanceID))
	}
	return &Tracer{trace.NewTracerProvider(
		trace.WithBatcher(exporter),
		trace.WithResource(resource.NewSchemaless(service...)),
		trace.WithSampler(trace.ParentBased(trace.TraceIDRatioBased(float64(options.SamplingRate)/AllCalls))),
	)}, nil
}

// ServerOption makes a server trace its calls, within the traces of their callers.
func (t *Tracer) ServerOption() grpc.ServerOption {
	return grpc.StatsHandler(otelgrpc.NewServerHandler(
		otelgrpc.WithTracerProvider(t.provider),
		otelgrpc.WithPropagators(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})),
	))
}

// Stop sends the spans that are waiting.
func (t *Tracer) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	return t.provider.Shutdown(ctx)
}
