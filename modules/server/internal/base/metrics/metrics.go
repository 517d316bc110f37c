// Package metrics exports a member's state to Prometheus, under the names that
// etcd's alerts and dashboards read.
//
// State that has an owner is fetched when it is scraped, through [State]; events
// are reported through methods. There is no global registry.
package metrics

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Options selects optional metrics.
type Options struct {
	// ServerVersion is the version that the binary reports to clients.
	ServerVersion string
	// Extensive adds grpc_server_handling_seconds.
	Extensive bool
	// DebuggingDBSize adds release 3.4's second name for the database's size.
	DebuggingDBSize bool
	// SharesProcess leaves out the metrics of the process and of Go's runtime, which would
	// count other members too.
	SharesProcess bool
	// SlowCall is the time beyond which a unary call is logged. Zero is never.
	SlowCall time.Duration
	Logger   *slog.Logger
	// Outer, if not nil, belongs to whoever holds the client port, and counts its bytes.
	Outer *Metrics
}

// slowSync is the time beyond which a sync of the log is logged.
const slowSync = time.Second

// Metrics is a member's registry. Its methods are safe for concurrent use.
type Metrics struct {
	options  Options
	registry *prometheus.Registry
	rpcs     *rpcMetrics

	leaderChanges, proposalsFailed prometheus.Counter
	logSync                        prometheus.Histogram
	logBytes                       prometheus.Gauge
	clientSent, clientReceived     prometheus.Counter
	peerRoundTrip                  *prometheus.HistogramVec
	peerSendFailures               *prometheus.CounterVec
	peerSent, peerReceived         *prometheus.CounterVec
}

// New returns a registry that holds the process's and the Go runtime's metrics.
// Histograms have etcd's bounds, so that a query can span both kinds of member.
func New(options Options) *Metrics {
	registry := prometheus.NewRegistry()
	add := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return add.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	byPeer := func(name, help, label string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	m := &Metrics{
		options:         options,
		registry:        registry,
		rpcs:            newRPCMetrics(add, options.Extensive),
		leaderChanges:   counter("etcd_server_leader_changes_seen_total", "Changes of leader that this member has seen."),
		proposalsFailed: counter("etcd_server_proposals_failed_total", "Proposals that ended without being applied."),
		logSync: add.NewHistogram(prometheus.HistogramOpts{
			Name: "etcd_disk_wal_fsync_duration_seconds", Help: "Time to write and sync the Raft log.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 14),
		}),
		logBytes: add.NewGauge(prometheus.GaugeOpts{Name: "etcd_disk_wal_write_bytes_total", Help: "Bytes written to the Raft log."}),
		peerRoundTrip: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "etcd_network_peer_round_trip_time_seconds", Help: "Round-trip time to each peer.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 2, 16),
		}, []string{"To"}),
		peerSendFailures: byPeer("etcd_network_peer_sent_failures_total", "Failures to send to each peer.", "To"),
		peerSent:         byPeer("etcd_network_peer_sent_bytes_total", "Bytes sent to each peer.", "To"),
		peerReceived:     byPeer("etcd_network_peer_received_bytes_total", "Bytes received from each peer.", "From"),
	}
	if options.Outer != nil {
		m.clientSent, m.clientReceived = options.Outer.ClientTraffic()
		registry.MustRegister(m.clientSent, m.clientReceived)
	} else {
		m.clientSent = counter("etcd_network_client_grpc_sent_bytes_total", "Bytes sent on clients' gRPC connections.")
		m.clientReceived = counter("etcd_network_client_grpc_received_bytes_total", "Bytes received on clients' gRPC connections.")
	}
	m.trackProcess()
	return m
}

// Registerer takes the metrics of other parts.
func (m *Metrics) Registerer() prometheus.Registerer { return m.registry }

// Register adds /metrics to mux.
func (m *Metrics) Register(mux *http.ServeMux) {
	mux.Handle("/metrics", promhttp.InstrumentMetricHandler(m.registry, promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})))
}

// LeaderChanged counts a new leader.
func (m *Metrics) LeaderChanged() { m.leaderChanges.Inc() }

// ProposalFailed counts a proposal that was given up.
func (m *Metrics) ProposalFailed() { m.proposalsFailed.Inc() }

// ObserveLogSync records one write of the Raft log, and warns if it was slow.
func (m *Metrics) ObserveLogSync(bytes int, took time.Duration) {
	m.logBytes.Add(float64(bytes))
	m.logSync.Observe(took.Seconds())
	if took > slowSync {
		m.options.Logger.Warn("slow fdatasync", "took", took.String(), "expected-duration", slowSync.String(), "bytes", bytes)
	}
}

// ClientTraffic returns the counters of bytes sent to and received from gRPC clients.
func (m *Metrics) ClientTraffic() (sent, received prometheus.Counter) {
	return m.clientSent, m.clientReceived
}

// ObservePeerRoundTrip records a round trip. Here and below, peer is a member's
// ID in hexadecimal.
func (m *Metrics) ObservePeerRoundTrip(peer string, took time.Duration) {
	m.peerRoundTrip.WithLabelValues(peer).Observe(took.Seconds())
}

// PeerSendFailed counts a failure to reach peer.
func (m *Metrics) PeerSendFailed(peer string) { m.peerSendFailures.WithLabelValues(peer).Inc() }

// PeerTraffic returns the counters of bytes sent to and received from peer, for
// a connection to keep.
func (m *Metrics) PeerTraffic(peer string) (sent, received prometheus.Counter) {
	return m.peerSent.WithLabelValues(peer), m.peerReceived.WithLabelValues(peer)
}
