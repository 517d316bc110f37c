package metrics

import (
	"context"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// rpcMetrics counts calls. Labels are resolved once for each method, so a call
// that succeeds costs a map lookup and two atomic additions, and no allocation.
type rpcMetrics struct {
	started, handled *prometheus.CounterVec
	duration         *prometheus.HistogramVec // nil unless metrics are extensive

	adding  sync.Mutex
	methods atomic.Pointer[map[string]*methodMetrics] // copied on write
}

type methodMetrics struct {
	started, succeeded prometheus.Counter
	handled            *prometheus.CounterVec // by code
	duration           prometheus.Observer    // may be nil
}

func newRPCMetrics(add promauto.Factory, extensive bool) *rpcMetrics {
	labels := []string{"grpc_type", "grpc_service", "grpc_method"}
	r := &rpcMetrics{
		started: add.NewCounterVec(prometheus.CounterOpts{Name: "grpc_server_started_total", Help: "Calls started."}, labels),
		handled: add.NewCounterVec(prometheus.CounterOpts{Name: "grpc_server_handled_total", Help: "Calls finished, by code."}, append(labels, "grpc_code")),
	}
	if extensive {
		r.duration = add.NewHistogramVec(prometheus.HistogramOpts{Name: "grpc_server_handling_seconds", Help: "Time to handle a call."}, labels)
	}
	r.methods.Store(&map[string]*methodMetrics{})
	return r
}

// UnaryInterceptor counts unary calls. Put it first in the chain.
func (m *Metrics) UnaryInterceptor(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	method := m.rpcs.method(info.FullMethod, "unary")
	start := method.begin()
	response, err := handler(ctx, request)
	method.end(start, err)
	return response, err
}

// StreamInterceptor counts streams. Put it first in the chain.
func (m *Metrics) StreamInterceptor(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	kind := "bidi_stream"
	if !info.IsClientStream {
		kind = "server_stream"
	} else if !info.IsServerStream {
		kind = "client_stream"
	}
	method := m.rpcs.method(info.FullMethod, kind)
	start := method.begin()
	err := handler(service, stream)
	method.end(start, err)
	return err
}

// method finds a method's series. Their number is bounded, since gRPC calls
// interceptors only for methods that are registered.
func (r *rpcMetrics) method(fullName, kind string) *methodMetrics {
	if method, ok := (*r.methods.Load())[fullName]; ok {
		return method
	}
	service, name, _ := strings.Cut(strings.TrimPrefix(fullName, "/"), "/")
	labels := prometheus.Labels{"grpc_type": kind, "grpc_service": service, "grpc_method": name}
	method := &methodMetrics{started: r.started.With(labels), handled: r.handled.MustCurryWith(labels)}
	method.succeeded = method.handled.WithLabelValues(codes.OK.String())
	if r.duration != nil {
		method.duration = r.duration.With(labels)
	}

	r.adding.Lock()
	defer r.adding.Unlock()
	methods := maps.Clone(*r.methods.Load())
	methods[fullName] = method
	r.methods.Store(&methods)
	return method
}

func (m *methodMetrics) begin() (start time.Time) {
	m.started.Inc()
	if m.duration != nil {
		start = time.Now()
	}
	return start
}

func (m *methodMetrics) end(start time.Time, err error) {
	if m.duration != nil {
		m.duration.Observe(time.Since(start).Seconds())
	}
	if err == nil {
		m.succeeded.Inc()
		return
	}
	failure, ok := status.FromError(err)
	if !ok {
		failure = status.FromContextError(err) // as gRPC tells the client
	}
	m.handled.WithLabelValues(failure.Code().String()).Inc()
}
