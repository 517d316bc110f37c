package scenarios

import (
	"context"
	"encoding/hex"
	"net"
	"path/filepath"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// spanCollector reports each span as "SERVICE TRACE NAME".
type spanCollector struct {
	collector.UnimplementedTraceServiceServer
	spans chan string
}

func (c spanCollector) Export(_ context.Context, r *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	for _, resource := range r.ResourceSpans {
		var service string
		for _, attribute := range resource.Resource.Attributes {
			if attribute.Key == "service.name" {
				service = attribute.Value.GetStringValue()
			}
		}
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				select {
				case c.spans <- service + " " + hex.EncodeToString(span.TraceId) + " " + span.Name:
				default:
				}
			}
		}
	}
	return new(collector.ExportTraceServiceResponse), nil
}

func (s *suite) telemetrySpecs() {
	s.spec("traces the calls of a caller that is tracing, and no others", nil, func(f *fixture) {
		listener, server, spans := got(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer(), make(chan string, 100)
		collector.RegisterTraceServiceServer(server, spanCollector{spans: spans})
		go func() { _ = server.Serve(listener) }()
		ginkgo.DeferCleanup(server.Stop)
		m := f.setup.startSingle(withFlags("--enable-distributed-tracing", "--distributed-tracing-service-name=store",
			"--experimental-distributed-tracing-address="+listener.Addr().String()))

		trace := strings.Repeat("ab", 16)
		f.kv.put("key", "not traced")
		got(f.client().Put(metadata.AppendToOutgoingContext(f.ctx(), "traceparent", "00-"+trace+"-0123456789abcdef-01"), "key", "traced"))
		f.eventually(spans).Should(gomega.Receive(gomega.Equal("store " + trace + " etcdserverpb.KV/Put")))
		must(m.Stop(f.ctx()))
		gomega.Expect(spans).NotTo(gomega.Receive())
	})

	s.spec("warns of slow requests without their values, in a log that it rotates", nil, func(f *fixture) {
		file := filepath.Join(f.dir, "rotated.log")
		m := f.setup.startSingle(withFlags("--warning-apply-duration=1ns", "--warning-unary-request-duration=1ns",
			"--log-outputs=stderr,"+file, "--enable-log-rotation", `--log-rotation-config-json={"maxsize": 1, "maxbackups": 1}`))
		f.kv.put("door", "hunter2")
		gomega.Expect(m.Log()).To(haveLineWith("apply request took too long", "Put", "door"))
		gomega.Expect(m.Log()).To(haveLineWith("request stats", "/etcdserverpb.KV/Put", "door"))
		gomega.Expect(m.Log()).NotTo(gomega.ContainSubstring("hunter2"))
		gomega.Expect(m.Metric(f.ctx(), "etcd_server_slow_apply_total")).To(gomega.BeNumerically(">", 0))

		for range 2500 {
			got(f.client().Get(f.ctx(), strings.Repeat("k", 256), clientv3.WithSerializable()))
		}
		gomega.Expect(filepath.Glob(filepath.Join(f.dir, "rotated*.log"))).To(gomega.HaveLen(2))
	})
}
