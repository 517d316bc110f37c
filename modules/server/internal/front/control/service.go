// Package control serves the calls that show and steer the cluster's version:
// package admin's service, etcd's Downgrade, and the same state as metrics.
//
// A check made here only spares the log and explains a refusal. Apply checks
// every transition again, and decides.
package control

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/internal/cluster/peerstatus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

var errUnclosedSource = status.Error(codes.FailedPrecondition,
	"rung: the source of the move has yet to be closed, and after a downgrade it would take writes if it returned; "+
		"let this cluster reach it, or stop it for good and restart the members without --follow")

// freshenFor is how long Status tries for a state that is up to date.
const freshenFor = time.Second

// Reports asks the members, as [peerstatus.Exchange] does.
type Reports interface {
	Gather(ctx context.Context) map[consensus.ID]peerstatus.Report
	Survey(ctx context.Context, target version.Version, extent peerstatus.Extent) map[consensus.ID]downgrade.Survey
}

// Config is what a [Service] needs. Every field is required.
type Config struct {
	Self      consensus.ID
	Catalogue version.Catalogue
	Members   *membership.Store
	Alarms    *alarm.Store
	Move      *move.Store
	Proposer  membership.Proposer
	Reports   Reports
	Position  func() consensus.Position
	// Follows says that this member runs with --follow.
	Follows bool
	// Barrier brings the local state up to date.
	Barrier func(context.Context) error
	// RequireRoot refuses a caller without the root role while auth is on.
	RequireRoot func(context.Context) error
	// AdmitToStatus refuses an anonymous caller while auth is on, and needs no quorum.
	AdmitToStatus func(context.Context) error
	AuthEnabled   func() bool
	Header        func() *etcdserverpb.ResponseHeader
}

// Service implements prometheus.Collector, and all of [admin.Service] except the calls
// about a move.
type Service struct{ cfg Config }

// New returns the service.
func New(cfg Config) *Service { return &Service{cfg} }

// Status implements [admin.Service].
func (s *Service) Status(ctx context.Context) (*admin.Status, error) {
	fresh, cancel := context.WithTimeout(ctx, freshenFor)
	defer cancel()
	current := s.cfg.Barrier(fresh) == nil
	if err := s.cfg.AdmitToStatus(ctx); err != nil {
		return nil, err
	}
	return s.status(ctx, current), nil
}

func (s *Service) status(ctx context.Context, current bool) *admin.Status {
	o := observation{self: s.cfg.Self, current: current, reports: s.cfg.Reports.Gather(ctx)}
	o.state, o.raft = s.cfg.Members.Current(), s.cfg.Position().Configuration
	o.alarms, o.revision = s.cfg.Alarms.All(), s.cfg.Header().Revision
	return o.status()
}

// Hold implements [admin.Service].
func (s *Service) Hold(ctx context.Context) error { return s.command(ctx, membership.Hold()) }

// Finalize implements [admin.Service].
func (s *Service) Finalize(ctx context.Context) error { return s.command(ctx, membership.Finalize()) }

// CancelDowngrade implements [admin.Service].
func (s *Service) CancelDowngrade(ctx context.Context) error {
	return s.command(ctx, membership.Cancel())
}

func (s *Service) command(ctx context.Context, c *recordpb.ClusterCommand) error {
	if err := s.cfg.RequireRoot(ctx); err != nil {
		return err
	}
	_, err := s.cfg.Members.Change(ctx, s.cfg.Proposer, s.cfg.Members.Current(), c)
	return err
}

// Preflight implements [admin.Service].
func (s *Service) Preflight(ctx context.Context, text string) (*downgrade.Verdict, error) {
	state, target, err := s.resolve(ctx, text)
	if err != nil {
		return nil, err
	}
	return s.preflight(ctx, state, target, peerstatus.Whole)
}

// Downgrade implements [admin.Service].
func (s *Service) Downgrade(ctx context.Context, r admin.DowngradeRequest) (*downgrade.Verdict, error) {
	state, target, err := s.resolve(ctx, r.Target)
	if err != nil {
		return nil, err
	}
	verdict, err := s.preflight(ctx, state, target, peerstatus.Whole)
	if err != nil {
		return nil, err
	}
	if r.IgnoreUnreachable {
		verdict.Waive(downgrade.Unreachable)
	}
	return verdict, s.enable(ctx, state, verdict)
}

// resolve admits a call about a downgrade, and finds its target.
func (s *Service) resolve(ctx context.Context, text string) (*membership.State, version.Version, error) {
	if err := s.cfg.RequireRoot(ctx); err != nil {
		return nil, version.Version{}, err
	}
	target, err := s.cfg.Catalogue.Resolve(text)
	if err != nil {
		return nil, target, membership.Refusal(err)
	}
	if err := s.cfg.Barrier(ctx); err != nil {
		return nil, target, err
	}
	return s.cfg.Members.Current(), target, nil
}

func (s *Service) preflight(ctx context.Context, state *membership.State, target version.Version, extent peerstatus.Extent) (*downgrade.Verdict, error) {
	v := state.Version
	if target == v.Cluster {
		return &downgrade.Verdict{From: v.Cluster, Target: target}, nil
	}
	// A member whose binary excludes the target is left to the verdict, which
	// can name it.
	if err := (version.State{Cluster: v.Cluster, Downgrading: v.Downgrading}).CheckDowngrade(target); err != nil {
		return nil, membership.Refusal(err)
	}
	switch moving := s.cfg.Move.Current(); {
	case moving.Phase.Active():
		return nil, move.ErrDowngrade
	case moving.OwesClosing() && s.cfg.Follows && !s.cfg.Catalogue.Enabled(target, release.ClosedSource):
		return nil, errUnclosedSource
	}
	surveys := s.cfg.Reports.Survey(ctx, target, extent)
	if err := ctx.Err(); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	var findings []downgrade.Finding
	for _, m := range state.Members {
		survey, reachable := surveys[m.ID]
		findings = append(findings, downgrade.Finding{
			ID: m.ID, Name: m.String(), Empty: holdsNoData(state, m), Reachable: reachable, Survey: survey,
		})
	}
	slices.SortStableFunc(findings, func(a, b downgrade.Finding) int { return strings.Compare(a.Name, b.Name) })
	verdict := downgrade.Judge(s.cfg.Catalogue, v, target, findings)
	return &verdict, nil
}

// enable lowers the cluster version if the verdict calls for that.
func (s *Service) enable(ctx context.Context, state *membership.State, v *downgrade.Verdict) error {
	if !v.Clear() || v.From == v.Target {
		return nil
	}
	_, err := s.cfg.Members.Change(ctx, s.cfg.Proposer, state, membership.Downgrade(v.Target))
	return err
}

// holdsNoData reports whether a member was added and has not joined. Founders
// have names, and data, from the beginning.
func holdsNoData(state *membership.State, m membership.Member) bool {
	return m.Name == "" && !state.Joined(m.ID)
}

// EtcdDowngrade is the Downgrade call of etcd's Maintenance service. Unlike
// etcd's, it takes any release in the window, refuses what the preflight
// blocks, and accepts a repeat of the downgrade that is in progress.
func (s *Service) EtcdDowngrade(ctx context.Context, r *etcdserverpb.DowngradeRequest) (*etcdserverpb.DowngradeResponse, error) {
	from := s.cfg.Members.ClusterVersion()
	var err error
	switch r.GetAction() {
	case etcdserverpb.DowngradeRequest_VALIDATE, etcdserverpb.DowngradeRequest_ENABLE:
		from, err = s.validateOrEnable(ctx, r)
	case etcdserverpb.DowngradeRequest_CANCEL:
		err = s.CancelDowngrade(ctx)
	default:
		err = status.Errorf(codes.InvalidArgument, "rung: unknown downgrade action %d", r.GetAction())
	}
	if err != nil {
		return nil, err
	}
	return &etcdserverpb.DowngradeResponse{Header: s.cfg.Header(), Version: from.Series()}, nil
}

func (s *Service) validateOrEnable(ctx context.Context, r *etcdserverpb.DowngradeRequest) (from version.Version, err error) {
	state, target, err := s.resolve(ctx, r.GetVersion())
	if err != nil {
		return from, err
	}
	if err := state.Version.CheckDowngrade(target); err != nil {
		return from, membership.Refusal(err)
	}
	// etcd's clients wait five seconds, and are shown no figures.
	verdict, err := s.preflight(ctx, state, target, peerstatus.Sample)
	if err != nil {
		return from, err
	}
	if !verdict.Clear() {
		var reasons []string
		for _, b := range verdict.Blockers {
			reasons = append(reasons, b.Message)
		}
		return from, status.Errorf(codes.FailedPrecondition, "rung: cannot downgrade to %s: %s", release.Name(target), strings.Join(reasons, "; "))
	}
	if r.GetAction() == etcdserverpb.DowngradeRequest_ENABLE {
		err = s.enable(ctx, state, verdict)
	}
	return verdict.From, err
}

// DowngradeInfo is the field of that name in etcd's StatusResponse.
func (s *Service) DowngradeInfo() *etcdserverpb.DowngradeInfo {
	v := s.cfg.Members.Current().Version
	if !v.Downgrading {
		return &etcdserverpb.DowngradeInfo{}
	}
	return &etcdserverpb.DowngradeInfo{Enabled: true, TargetVersion: v.Cluster.String()}
}
