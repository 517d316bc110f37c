package mover

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/gate"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/users"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// Status describes the move as the leader sees it, or else as this member does.
func (a *Agent) Status(ctx context.Context) *admin.MoveStatus {
	if !a.cfg.Local.State().Over() {
		ctx, cancel := a.Peers.briefly(ctx)
		defer cancel()
		if answer, err := a.Peers.callLeader(ctx, request{}); err == nil && answer.Status != nil {
			return answer.Status
		}
	}
	return a.localStatus()
}

func (a *Agent) localStatus() *admin.MoveStatus {
	s := a.cfg.Local.State()
	out := &admin.MoveStatus{
		Phase: admin.MovePhase(s.Phase.String()), SourceID: admin.ID(s.Source.ClusterID),
		Revision: a.cfg.Local.Revision(), Verified: max(s.Verified, s.Trailed),
	}
	if finding := a.Gate.Finding(); finding == gate.AsLeft || finding == gate.Unreachable {
		out.Closed = s.Closed
	}
	if s.Phase == move.None {
		out.Phase = admin.MoveFinalized // a downgrade has forgotten it
	}
	for _, p := range a.cfg.Source.Probes() {
		out.Source = append(out.Source, p.URL)
	}
	out.SourceRevision, _ = lastSeen(a.cfg.Source, s)
	switch {
	case s.Phase.Mirrors():
		out.SourceRevision = max(out.SourceRevision, out.Revision)
		out.Lag = out.SourceRevision - out.Revision
	case s.Phase.Replays():
		out.SourceRevision, out.Lag = s.Trailed, max(out.Revision-s.Trailed, 0)
	case s.Phase == move.Abandoned:
		out.Verified, out.Lag = s.Trailed, max(out.Revision-s.Trailed, 0)
	case s.Phase == move.Seeding:
		out.Verified = 0
	case s.Phase == move.AwaitingRestore:
		out.Verified = s.Final
	}
	if s.Reason != "" {
		out.Problems = append(out.Problems, s.Reason)
	}
	if blocked, is := errors.AsType[gate.NotYet](a.Gate.Blocked()); is {
		out.Problems = append(out.Problems, blocked.Error())
	}
	if s.OwesClosing() {
		out.Problems = append(out.Problems, "the source has not been closed for good; that is done as soon as it can be reached")
	}
	return out
}

// UserDifferences returns the changes that would give an open source this cluster's users
// and roles.
func (a *Agent) UserDifferences(ctx context.Context) ([]string, error) {
	m := a.cfg.Source.Usable(a.cfg.Local.State().Source.ClusterID)
	if m == nil {
		return nil, a.cfg.Source.Unusable(a.cfg.Local.State().Source.ClusterID)
	}
	return users.Differences(ctx, a.cfg.Local, m)
}

// status adds what only the leader knows.
func (l *leader) status(out *admin.MoveStatus) *admin.MoveStatus {
	if t := l.trailing.replaying.Load(); t != nil {
		confirmed := t.Confirmed()
		out.SourceRevision, out.Verified, out.Lag = confirmed, confirmed, max(out.Revision-confirmed, 0)
	}
	out.Progress = l.following.seeder.Progress()
	for _, problem := range l.runner.Problems() {
		if !slices.ContainsFunc(out.Problems, func(cause string) bool { return strings.Contains(problem, cause) }) {
			out.Problems = append(out.Problems, problem)
		}
	}
	if src, id := l.following.source, uint64(out.SourceID); len(out.Problems) == 0 && out.Phase == admin.MoveSeeding && src.Probed() && src.Usable(id) == nil {
		// The seeding task would report an unusable source only after it has waited for a
		// member.
		out.Problems = []string{src.Unusable(id).Error()}
	}
	return out
}

// lastSeen returns the source's revision in its latest answer to a probe, and the
// time of that, which is zero if there has been none.
func lastSeen(src *source.Cluster, s move.State) (revision int64, when time.Time) {
	for _, p := range src.Probes() {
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
	if a.ReachesSource() {
		usable = 1
	}
	out <- prometheus.MustNewConstMetric(phaseMetric, prometheus.GaugeValue, 1, string(s.Phase))
	out <- prometheus.MustNewConstMetric(lagMetric, prometheus.GaugeValue, float64(s.Lag))
	out <- prometheus.MustNewConstMetric(verifiedMetric, prometheus.GaugeValue, float64(s.Verified))
	out <- prometheus.MustNewConstMetric(sourceMetric, prometheus.GaugeValue, usable)
}
