package mover

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Status describes the move as the leader sees it, or else as this member does.
func (a *Agent) Status(ctx context.Context) *admin.MoveStatus {
	if a.State().Phase.Active() {
		if answer, err := a.callLeader(ctx, request{}); err == nil && answer.Status != nil {
			return answer.Status
		}
	}
	return a.localStatus()
}

func (a *Agent) localStatus() *admin.MoveStatus {
	s := a.State()
	out := &admin.MoveStatus{
		Phase: admin.MovePhase(s.Phase.String()), SourceID: admin.ID(s.Source.ClusterID),
		Revision: a.revision(), Verified: max(s.Verified, s.Trailed),
	}
	if s.Phase == move.None {
		out.Phase = admin.MoveFinalized // a downgrade has forgotten it
	}
	for _, p := range a.cfg.Source.Probes() {
		out.Source = append(out.Source, p.URL)
	}
	out.SourceRevision, _ = a.lastSeen(s)
	switch {
	case s.Phase.Mirrors():
		out.SourceRevision = max(out.SourceRevision, out.Revision)
		out.Lag = out.SourceRevision - out.Revision
	case s.Phase.Replays():
		out.SourceRevision, out.Lag = s.Trailed, max(out.Revision-s.Trailed, 0)
	case s.Phase == move.Seeding:
		out.Verified = 0
	}
	if s.Reason != "" {
		out.Problems = []string{s.Reason}
	}
	return out
}

func (l *leader) status() *admin.MoveStatus {
	out := l.localStatus()
	if t := l.trail.Load(); t != nil {
		confirmed := t.confirmed.Load()
		out.SourceRevision, out.Verified, out.Lag = confirmed, confirmed, max(out.Revision-confirmed, 0)
	}
	if progress := l.progress.Load(); progress != nil {
		out.Progress = *progress
	}
	out.Problems = append(out.Problems, l.listProblems()...)
	return out
}

// lastSeen returns the source's revision in its latest answer to a probe, and the
// time of that, which is zero if there has been none.
func (a *Agent) lastSeen(s move.State) (revision int64, when time.Time) {
	for _, p := range a.cfg.Source.Probes() {
		if header := p.Status.GetHeader(); header != nil && (s.Source.ClusterID == 0 || header.ClusterId == s.Source.ClusterID) && p.At.After(when) {
			revision, when = header.Revision, p.At
		}
	}
	return revision, when
}

var (
	phaseMetric    = prometheus.NewDesc("rung_move_phase", "1 for the phase that the move is in.", []string{"phase"}, nil)
	lagMetric      = prometheus.NewDesc("rung_move_lag_revisions", "Revisions by which the side that does not decide trails.", nil, nil)
	verifiedMetric = prometheus.NewDesc("rung_move_verified_revision", "The last revision at which both sides were found equal.", nil, nil)
	sourceMetric   = prometheus.NewDesc("rung_move_source_usable", "Whether this member reaches a working member of the source.", nil, nil)
)

// Describe implements [prometheus.Collector].
func (a *Agent) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(a, out) }

// Collect implements [prometheus.Collector].
func (a *Agent) Collect(out chan<- prometheus.Metric) {
	s, usable := a.localStatus(), 0.0
	if a.cfg.Source.Usable(uint64(s.SourceID)) != nil {
		usable = 1
	}
	out <- prometheus.MustNewConstMetric(phaseMetric, prometheus.GaugeValue, 1, string(s.Phase))
	out <- prometheus.MustNewConstMetric(lagMetric, prometheus.GaugeValue, float64(s.Lag))
	out <- prometheus.MustNewConstMetric(verifiedMetric, prometheus.GaugeValue, float64(s.Verified))
	out <- prometheus.MustNewConstMetric(sourceMetric, prometheus.GaugeValue, usable)
}
