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
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// rpcMetrics counts calls. Labels are resolved once for each method.
type rpcMetrics struct {
	started, handled, received, sent *prometheus.CounterVec
	duration                         *prometheus.HistogramVec // nil unless metrics are extensive

	// etcd's own families, beside those of its gRPC middleware.
	requests                    *Durations
	ranges                      *Duration
	unaryCallers, streamCallers callers

	adding  sync.Mutex
	methods atomic.Pointer[map[string]*methodMetrics] // copied on write
}

// callers counts calls by the client's version of the API.
type callers [len(knownAPIVersions)]func() prometheus.Counter

func newCallers(vector *prometheus.CounterVec, kind string) (c callers) {
	for i, version := range knownAPIVersions {
		c[i] = sync.OnceValue(func() prometheus.Counter { return vector.WithLabelValues(kind, version) })
	}
	return c
}

type methodMetrics struct {
	started, succeeded, received, sent prometheus.Counter
	handled                            *prometheus.CounterVec // by code
	duration                           prometheus.Observer    // may be nil
	request                            *Duration
}

func newRPCMetrics(add promauto.Factory, extensive bool) *rpcMetrics {
	labels := []string{"grpc_type", "grpc_service", "grpc_method"}
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	byVersion := counters("etcd_server_client_requests_total", "Calls, by the client's version of the API.", "type", "client_api_version")
	r := &rpcMetrics{
		started:      counters("grpc_server_started_total", "Calls started.", labels...),
		handled:      counters("grpc_server_handled_total", "Calls finished, by code.", append(labels, "grpc_code")...),
		received:     counters("grpc_server_msg_received_total", "Messages received.", labels...),
		sent:         counters("grpc_server_msg_sent_total", "Messages sent.", labels...),
		unaryCallers: newCallers(byVersion, "unary"), streamCallers: newCallers(byVersion, "stream"),
		requests: NewDurations(add, prometheus.HistogramOpts{
			Name: "etcd_server_request_duration_seconds", Help: "Time to answer a unary call.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}, "type"),
		ranges: newDuration(add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "etcd_server_range_duration_seconds", Help: "Time to answer a Range call.", Buckets: prometheus.ExponentialBuckets(0.0001, 2, 20),
		}, []string{"success"})),
	}
	if extensive {
		r.duration = add.NewHistogramVec(prometheus.HistogramOpts{Name: "grpc_server_handling_seconds", Help: "Time to handle a call."}, labels)
	}
	r.methods.Store(&map[string]*methodMetrics{})
	return r
}

// UnaryInterceptor counts unary calls, and logs slow ones. Put it first in the chain.
func (m *Metrics) UnaryInterceptor(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	method, start := m.rpcs.method(info.FullMethod, "unary"), time.Now()
	m.rpcs.unaryCallers[apiVersion(ctx)]().Inc()
	method.started.Inc()
	method.received.Inc()
	response, err := handler(ctx, request)
	took := time.Since(start)
	method.end(took, err)
	method.request.Observe(took, err)
	if err == nil {
		method.sent.Inc()
	}
	if info.FullMethod == pb.KV_Range_FullMethodName {
		m.rpcs.ranges.Observe(took, err)
	}
	if slow := m.options.SlowCall; slow > 0 && took > slow {
		asked, _ := request.(proto.Message)
		answered, _ := response.(proto.Message)
		warnOfSlowCall(ctx, m.options.Logger, info.FullMethod, took, asked, answered)
	}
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
	method, start := m.rpcs.method(info.FullMethod, kind), time.Now()
	m.rpcs.streamCallers[apiVersion(stream.Context())]().Inc()
	method.started.Inc()
	err := handler(service, countedStream{stream, method})
	method.end(time.Since(start), err)
	return err
}

type countedStream struct {
	grpc.ServerStream
	method *methodMetrics
}

func (s countedStream) SendMsg(message any) error {
	return countUnlessFailed(s.method.sent, s.ServerStream.SendMsg(message))
}

func (s countedStream) RecvMsg(message any) error {
	return countUnlessFailed(s.method.received, s.ServerStream.RecvMsg(message))
}

func countUnlessFailed(counter prometheus.Counter, err error) error {
	if err == nil {
		counter.Inc()
	}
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
	method := &methodMetrics{
		started: r.started.With(labels), received: r.received.With(labels), sent: r.sent.With(labels),
		handled: r.handled.MustCurryWith(labels), request: r.requests.Of(name),
	}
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

func (m *methodMetrics) end(took time.Duration, err error) {
	if m.duration != nil {
		m.duration.Observe(took.Seconds())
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
