package metrics

import "github.com/prometheus/client_golang/prometheus"

// State holds the getters that a scrape calls. They must be quick and safe for
// concurrent use. A nil getter leaves its metric out.
type State struct {
	// MemberID is in hexadecimal, and ClusterVersion is X.Y. While one is empty,
	// its metric is absent.
	MemberID, ClusterVersion func() string

	IsLeader, HasLeader, IsLearner func() bool
	CommittedIndex, AppliedIndex   func() uint64
	ProposalsPending               func() int64

	QuotaBytes, DBSize, DBSizeInUse        func() int64
	QuotaUsed, BackendSize                 func() int64
	Keys, CurrentRevision, CompactRevision func() int64
	Watchers, WatchStreams, SlowWatchers   func() int64
	// EventsSent only rises.
	EventsSent   func() int64
	AuthRevision func() uint64
}

// Track exports state. Call it once.
func (m *Metrics) Track(state State) {
	m.label("etcd_server_id", "This member's ID, as a label.", "server_id", state.MemberID)
	m.label("etcd_cluster_version", "The cluster version, as a label.", "cluster_version", state.ClusterVersion)
	m.flag("etcd_server_is_leader", "1 if this member leads.", state.IsLeader)
	m.flag("etcd_server_has_leader", "1 if this member knows a leader.", state.HasLeader)
	m.flag("etcd_server_is_learner", "1 if this member is a learner.", state.IsLearner)
	gauge(m, "etcd_server_proposals_committed_total", "The index of the last committed log entry.", state.CommittedIndex)
	gauge(m, "etcd_server_proposals_applied_total", "The index of the last applied log entry.", state.AppliedIndex)
	gauge(m, "etcd_server_proposals_pending", "Proposals that await their result.", state.ProposalsPending)
	gauge(m, "etcd_server_quota_backend_bytes", "The storage quota.", state.QuotaBytes)
	gauge(m, "etcd_mvcc_db_total_size_in_bytes", "The size of the database, and at least what counts towards the quota.", state.DBSize)
	gauge(m, "etcd_mvcc_db_total_size_in_use_in_bytes", "The part of the database that is in use.", state.DBSizeInUse)
	gauge(m, "rung_quota_used_bytes", "What counts towards the quota: the data before compression.", state.QuotaUsed)
	gauge(m, "rung_backend_size_bytes", "The size of the backend's files.", state.BackendSize)
	if m.options.DebuggingDBSize {
		gauge(m, "etcd_debugging_mvcc_db_total_size_in_bytes", "The size of the database. Release 3.5 removes this name.", state.DBSize)
	}
	gauge(m, "etcd_debugging_mvcc_keys_total", "The number of keys.", state.Keys)
	gauge(m, "etcd_debugging_mvcc_current_revision", "The store's revision.", state.CurrentRevision)
	gauge(m, "etcd_debugging_mvcc_compact_revision", "The revision of the last compaction.", state.CompactRevision)
	gauge(m, "etcd_debugging_mvcc_watcher_total", "The number of watchers.", state.Watchers)
	gauge(m, "etcd_debugging_mvcc_watch_stream_total", "The number of watch streams.", state.WatchStreams)
	gauge(m, "etcd_debugging_mvcc_slow_watcher_total", "The number of watchers that are reading history.", state.SlowWatchers)
	gauge(m, "etcd_debugging_auth_revision", "The revision of the users and roles.", state.AuthRevision)
	m.counter("etcd_debugging_mvcc_events_total", "Events sent to watchers.", state.EventsSent)
}

func gauge[N int64 | uint64](m *Metrics, name, help string, get func() N) {
	if get != nil {
		m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(get()) }))
	}
}

func (m *Metrics) counter(name, help string, get func() int64) {
	if get != nil {
		m.registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(get()) }))
	}
}

func (m *Metrics) flag(name, help string, get func() bool) {
	if get == nil {
		return
	}
	gauge(m, name, help, func() int64 {
		if get() {
			return 1
		}
		return 0
	})
}

func (m *Metrics) label(name, help, label string, get func() string) {
	if get != nil {
		m.registry.MustRegister(labelGauge{prometheus.NewDesc(name, help, []string{label}, nil), get})
	}
}

// labelGauge is one series of value 1 whose label can change.
type labelGauge struct {
	desc *prometheus.Desc
	get  func() string
}

func (g labelGauge) Describe(descs chan<- *prometheus.Desc) { descs <- g.desc }

func (g labelGauge) Collect(series chan<- prometheus.Metric) {
	if value := g.get(); value != "" {
		series <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, 1, value)
	}
}
