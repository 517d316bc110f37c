package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

var putInfo = &grpc.UnaryServerInfo{FullMethod: "/etcdserverpb.KV/Put"}

func scrape(m *Metrics) string {
	mux, response := http.NewServeMux(), httptest.NewRecorder()
	m.Register(mux)
	mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

func returning(err error) grpc.UnaryHandler {
	return func(context.Context, any) (any, error) { return nil, err }
}

type idleStream struct{ grpc.ServerStream }

func (idleStream) Context() context.Context { return context.Background() }

func TestSlowWorkIsLoggedWithoutItsValues(t *testing.T) {
	var log strings.Builder
	m := New(Options{SlowCall: time.Nanosecond, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	m.ObserveLogSync(1, slowSync)
	if log.Len() > 0 {
		t.Errorf("a sync within the limit logged %s", &log)
	}
	m.ObserveLogSync(1, 2*slowSync)
	_, _ = m.UnaryInterceptor(t.Context(), &pb.PutRequest{Key: []byte("door"), Value: []byte("hunter2")}, putInfo, func(context.Context, any) (any, error) {
		time.Sleep(time.Millisecond)
		return new(pb.PutResponse), nil
	})
	for text, want := range map[string]bool{"slow fdatasync": true, "request stats": true, "key=door": true, "hunter2": false} {
		if strings.Contains(log.String(), text) != want {
			t.Errorf("%q in the log should be %t: %s", text, want, &log)
		}
	}
}

func TestSeries(t *testing.T) {
	for _, optional := range []bool{false, true} {
		m := New(Options{ServerVersion: "3.4.31", Extensive: optional, DebuggingDBSize: optional})
		cluster := "3.4"
		m.Track(State{
			ClusterVersion: func() string { return cluster },
			IsLeader:       func() bool { return true },
			AppliedIndex:   func() uint64 { return 9 },
			DBSize:         func() int64 { return 4096 },
			SlowWatchers:   func() int64 { return 2 },
			EventsSent:     func() int64 { return 70 },
		})
		scrape(m)
		cluster = "3.5"
		m.LeaderChanged()
		m.ObserveLogSync(64, 1500*time.Microsecond)
		m.PeerSendFailed("ab")
		sent, received := m.PeerTraffic("ab")
		sent.Add(30)
		received.Add(40)
		for _, err := range []error{nil, nil, rpctypes.ErrGRPCNoLeader} {
			_, _ = m.UnaryInterceptor(t.Context(), nil, putInfo, returning(err))
		}
		watch := &grpc.StreamServerInfo{FullMethod: "/etcdserverpb.Watch/Watch", IsClientStream: true, IsServerStream: true}
		_ = m.StreamInterceptor(nil, idleStream{}, watch, func(any, grpc.ServerStream) error { return context.Canceled })

		const put = `grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}`
		page := scrape(m)
		for line, want := range map[string]bool{
			`etcd_server_version{server_version="3.4.31"} 1`:                  true,
			`etcd_cluster_version{cluster_version="3.5"} 1`:                   true,
			`etcd_cluster_version{cluster_version="3.4"} 1`:                   false,
			`etcd_server_is_leader 1`:                                         true,
			`etcd_server_has_leader 0`:                                        false,
			`etcd_server_proposals_applied_total 9`:                           true,
			`etcd_server_leader_changes_seen_total 1`:                         true,
			`etcd_mvcc_db_total_size_in_bytes 4096`:                           true,
			`etcd_debugging_mvcc_db_total_size_in_bytes 4096`:                 optional,
			`etcd_disk_wal_fsync_duration_seconds_bucket{le="0.001"} 0`:       true,
			`etcd_disk_wal_fsync_duration_seconds_bucket{le="0.002"} 1`:       true,
			`etcd_network_peer_sent_failures_total{To="ab"} 1`:                true,
			`etcd_network_peer_sent_bytes_total{To="ab"} 30`:                  true,
			`etcd_network_peer_received_bytes_total{From="ab"} 40`:            true,
			`etcd_debugging_mvcc_slow_watcher_total 2`:                        true,
			`etcd_debugging_mvcc_events_total 70`:                             true,
			`# TYPE etcd_debugging_mvcc_events_total counter`:                 true,
			`grpc_server_started_total{` + put + ` 3`:                         true,
			`grpc_server_handled_total{grpc_code="OK",` + put + ` 2`:          true,
			`grpc_server_handled_total{grpc_code="Unavailable",` + put + ` 1`: true,
			`grpc_server_handling_seconds_count{` + put + ` 3`:                optional,
			`grpc_server_handled_total{grpc_code="Canceled",grpc_method="Watch",grpc_service="etcdserverpb.Watch",grpc_type="bidi_stream"} 1`: true,
		} {
			if strings.Contains(page, "\n"+line+"\n") != want {
				t.Errorf("with optional=%t, want present=%t: %s", optional, want, line)
			}
		}
	}
}

func TestCountingACallAllocatesNothing(t *testing.T) {
	m, handler, ctx := New(Options{Extensive: true}), returning(nil), t.Context()
	if n := testing.AllocsPerRun(100, func() { _, _ = m.UnaryInterceptor(ctx, nil, putInfo, handler) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
