package machine

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rungkv/rung/modules/server/internal/base/timing"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Observer is told of each command that is applied, one at a time.
type Observer interface {
	Applying()
	Applied(c *recordpb.Command, refusal error)
}

// machineMetrics have etcd's names and bucket bounds.
type machineMetrics struct {
	commit, defragment, stage timing.Histogram
	defragmenting, installing prometheus.Gauge
}

func newMachineMetrics() machineMetrics {
	return machineMetrics{
		commit:        timing.NewHistogram("etcd_disk_backend_commit_duration_seconds", "Time to commit to the backend.", 0.001, 14),
		defragment:    timing.NewHistogram("etcd_disk_backend_defrag_duration_seconds", "Time to defragment the backend.", 0.1, 13),
		stage:         timing.NewHistogram("etcd_snap_db_save_total_duration_seconds", "Time to store a snapshot from another member.", 0.1, 10),
		defragmenting: prometheus.NewGauge(prometheus.GaugeOpts{Name: "etcd_disk_defrag_inflight", Help: "Defragmentations in progress."}),
		installing:    prometheus.NewGauge(prometheus.GaugeOpts{Name: "etcd_server_snapshot_apply_in_progress_total", Help: "1 while a snapshot replaces the state."}),
	}
}

// Collectors returns the machine's metrics, for the caller to register.
func (m *Machine) Collectors() []prometheus.Collector {
	readers := prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "etcd_mvcc_db_open_read_transactions", Help: "Open views of the backend."},
		func() float64 { return float64(max(m.backend.Load().users.Load()-1, 0)) })
	return []prometheus.Collector{m.metrics.commit, m.metrics.defragment, m.metrics.stage, m.metrics.defragmenting, m.metrics.installing, readers}
}
