package uploader

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rungkv/rung/modules/server/admin"
)

type uploadMetrics struct{ segments, snapshots prometheus.Counter }

func newUploadMetrics() uploadMetrics {
	return uploadMetrics{
		segments:  prometheus.NewCounter(prometheus.CounterOpts{Name: "rung_backup_segments_total", Help: "Segments that this member has uploaded."}),
		snapshots: prometheus.NewCounter(prometheus.CounterOpts{Name: "rung_backup_snapshots_total", Help: "Snapshots that this member has uploaded."}),
	}
}

// Collectors returns the backup's metrics. A follower's gauges are up to a second older than the leader's.
func (u *Uploader) Collectors() []prometheus.Collector {
	gauge := func(name, help string, value func(*admin.BackupStatus) float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "rung_backup_" + name, Help: help}, func() float64 { return value(u.Status()) })
	}
	return []prometheus.Collector{
		u.metrics.segments, u.metrics.snapshots,
		gauge("behind_seconds", "The age of the oldest write that cannot be restored; 0 if all can.", func(s *admin.BackupStatus) float64 { return s.BehindSeconds }),
		gauge("newest_revision", "The last revision that can be restored; 0 if none can.", func(s *admin.BackupStatus) float64 { return float64(s.Newest.Revision) }),
		gauge("oldest_timestamp_seconds", "The oldest time that can be restored; 0 if none can.", func(s *admin.BackupStatus) float64 { return seconds(s.Oldest.Time) }),
		gauge("last_check_timestamp_seconds", "The time of the state that was last restored and compared; 0 before the first.", func(s *admin.BackupStatus) float64 { return seconds(s.Check.Time) }),
		gauge("last_check_failed", "Whether that restore failed, or gave another hash.", func(s *admin.BackupStatus) float64 { return float64(min(len(s.Check.Problem), 1)) }),
		gauge("last_gap_timestamp_seconds", "When a timeline could last not be continued; 0 if none within the retention.", func(s *admin.BackupStatus) float64 { return seconds(s.Gap.Until.Time) }),
	}
}

func seconds(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.UnixMicro()) / 1e6
}
