package control

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
)

// scrapeFor bounds the time for which a silent member can hold up a scrape.
const scrapeFor = 250 * time.Millisecond

var (
	clusterInfo = prometheus.NewDesc("rung_cluster_info", "The cluster version, and the newest release that every member supports.",
		[]string{"cluster_version", "ceiling"}, nil)
	clusterPhase = prometheus.NewDesc("rung_cluster_phase", "1 for the phase that the cluster is in, 0 for the others.",
		[]string{"phase"}, nil)
	backupProblems = prometheus.NewDesc("rung_backup_problems", "The number of problems that `rungctl status` shows for the continuous backup.", nil, nil)
	memberInfo     = prometheus.NewDesc("rung_member_info", "Each member's role, engines and versions.",
		[]string{"id", "name", "role", "backend", "consensus", "binary_version", "cluster_version", "storage_version"}, nil)
)

type gauge[Of any] struct {
	desc  *prometheus.Desc
	value func(Of) float64
}

var clusterGauges = []gauge[*admin.Status]{
	{prometheus.NewDesc("rung_cluster_has_quorum", "Whether a majority follows one leader.", nil, nil),
		func(s *admin.Status) float64 { return flag(s.Quorum) }},
	{prometheus.NewDesc("rung_cluster_held", "Whether the cluster version is held.", nil, nil),
		func(s *admin.Status) float64 { return flag(s.Held) }},
	{prometheus.NewDesc("rung_cluster_downgrading", "Whether a downgrade is in progress.", nil, nil),
		func(s *admin.Status) float64 { return flag(s.Downgrading) }},
}

var memberGauges = []gauge[admin.Member]{
	{perMember("rung_member_reachable", "Whether the member answers."),
		func(m admin.Member) float64 { return flag(m.Reachable) }},
	{perMember("rung_member_healthy", "Whether the member follows the leader and has caught up."),
		func(m admin.Member) float64 { return flag(m.Healthy) }},
	{perMember("rung_member_settled", "Whether the member's storage version has settled at the cluster version."),
		func(m admin.Member) float64 { return flag(m.Settled) }},
	{perMember("rung_member_safe_to_stop", "Whether a healthy quorum remains if the member stops."),
		func(m admin.Member) float64 { return flag(m.SafeToStop) }},
	{perMember("rung_member_lag_entries", "Log entries by which the member trails the most advanced one."),
		func(m admin.Member) float64 { return float64(m.Lag) }},
	{perMember("rung_member_migration_progress_ratio", "The finished part of the member's migration; 1 if it has none to do."),
		func(m admin.Member) float64 {
			if m.Migration == nil {
				return 1
			}
			return float64(m.Migration.Percent) / 100
		}},
}

func perMember(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"id", "name"}, nil)
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

// Describe implements [prometheus.Collector].
func (s *Service) Describe(out chan<- *prometheus.Desc) {
	out <- clusterInfo
	out <- clusterPhase
	out <- memberInfo
	out <- backupProblems
	for _, g := range clusterGauges {
		out <- g.desc
	}
	for _, g := range memberGauges {
		out <- g.desc
	}
}

// Collect implements [prometheus.Collector]. It gives what Status does.
func (s *Service) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeFor)
	defer cancel()
	status := s.status(ctx, true)

	emit := func(desc *prometheus.Desc, value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	emit(clusterInfo, 1, status.ClusterVersion.String(), status.Ceiling.String())
	for _, phase := range version.Phases() {
		emit(clusterPhase, flag(phase == status.Phase), string(phase))
	}
	for _, g := range clusterGauges {
		emit(g.desc, g.value(status))
	}
	if status.Backup != nil {
		emit(backupProblems, float64(len(status.Backup.Problems)))
	}
	for _, m := range status.Members {
		if s.cfg.AuthEnabled() {
			m.Name = "" // A scrape has no login, and only a user may list the members.
		}
		emit(memberInfo, 1, m.ID.String(), m.Name, string(m.Role), string(m.Backend), string(m.Consensus),
			m.BinaryVersion.String(), m.ClusterVersion.String(), m.StorageVersion.String())
		for _, g := range memberGauges {
			emit(g.desc, g.value(m), m.ID.String(), m.Name)
		}
	}
}
