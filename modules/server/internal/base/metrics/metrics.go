// Package metrics exports a member's state to Prometheus, under the names that
// etcd's alerts and dashboards read.
//
// State that has an owner is fetched when it is scraped, through [State]; events
// are reported through methods. There is no global registry.
package metrics

import (
	"net/http"
	"net/http/pprof"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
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
}

// Metrics is a member's registry. Its methods are safe for concurrent use.
type Metrics struct {
	options  Options
	registry *prometheus.Registry
	rpcs     *rpcMetrics

	leaderChanges, proposalsFailed prometheus.Counter
	logSync, backendCommit         prometheus.Histogram
	peerRoundTrip                  *prometheus.HistogramVec
	peerSendFailures               *prometheus.CounterVec
	peerSent, peerReceived         *prometheus.CounterVec
}

// New returns a registry that holds the process's and the Go runtime's metrics.
func New(options Options) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	add.NewGauge(prometheus.GaugeOpts{
		Name: "etcd_server_version", Help: "The binary's version, as a label.",
		ConstLabels: prometheus.Labels{"server_version": options.ServerVersion},
	}).Set(1)
	add.NewGauge(prometheus.GaugeOpts{
		Name: "etcd_server_go_version", Help: "The Go version that built the binary, as a label.",
		ConstLabels: prometheus.Labels{"server_go_version": runtime.Version()},
	}).Set(1)

	// etcd's bucket bounds, so that a query can span both kinds of member.
	diskBuckets := prometheus.ExponentialBuckets(0.001, 2, 14)
	return &Metrics{
		options:  options,
		registry: registry,
		rpcs:     newRPCMetrics(add, options.Extensive),
		leaderChanges: add.NewCounter(prometheus.CounterOpts{
			Name: "etcd_server_leader_changes_seen_total", Help: "Changes of leader that this member has seen.",
		}),
		proposalsFailed: add.NewCounter(prometheus.CounterOpts{
			Name: "etcd_server_proposals_failed_total", Help: "Proposals that ended without being applied.",
		}),
		logSync: add.NewHistogram(prometheus.HistogramOpts{
			Name: "etcd_disk_wal_fsync_duration_seconds", Help: "Time to sync the Raft log.", Buckets: diskBuckets,
		}),
		backendCommit: add.NewHistogram(prometheus.HistogramOpts{
			Name: "etcd_disk_backend_commit_duration_seconds", Help: "Time to commit to the backend.", Buckets: diskBuckets,
		}),
		peerRoundTrip: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "etcd_network_peer_round_trip_time_seconds", Help: "Round-trip time to each peer.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 2, 16),
		}, []string{"To"}),
		peerSendFailures: add.NewCounterVec(prometheus.CounterOpts{
			Name: "etcd_network_peer_sent_failures_total", Help: "Failures to send to each peer.",
		}, []string{"To"}),
		peerSent: add.NewCounterVec(prometheus.CounterOpts{
			Name: "etcd_network_peer_sent_bytes_total", Help: "Bytes sent to each peer.",
		}, []string{"To"}),
		peerReceived: add.NewCounterVec(prometheus.CounterOpts{
			Name: "etcd_network_peer_received_bytes_total", Help: "Bytes received from each peer.",
		}, []string{"From"}),
	}
}

// Registerer takes the metrics of other parts.
func (m *Metrics) Registerer() prometheus.Registerer { return m.registry }

// Register adds /metrics to mux.
func (m *Metrics) Register(mux *http.ServeMux) {
	mux.Handle("/metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
}

// RegisterProfiles adds Go's profiles to mux, under /debug/pprof/. It leaves out
// the command line, which may hold secrets.
func RegisterProfiles(mux *http.ServeMux) {
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
}

// LeaderChanged counts a new leader.
func (m *Metrics) LeaderChanged() { m.leaderChanges.Inc() }

// ProposalFailed counts a proposal that was given up.
func (m *Metrics) ProposalFailed() { m.proposalsFailed.Inc() }

// ObserveLogSync records one sync of the Raft log.
func (m *Metrics) ObserveLogSync(took time.Duration) { m.logSync.Observe(took.Seconds()) }

// ObserveBackendCommit records one commit to the backend.
func (m *Metrics) ObserveBackendCommit(took time.Duration) { m.backendCommit.Observe(took.Seconds()) }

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
