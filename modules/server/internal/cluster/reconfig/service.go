// Package reconfig changes who the members are: [Service] is etcd's Cluster
// service, and the leader's [Reconciler] makes Raft's configuration follow.
//
// A change of members is an ordinary command, and the only source of truth.
// Raft's configuration trails it one safe step at a time, so an added voter
// that never starts does not count against the quorum.
package reconfig

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/cluster/peerstatus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
)

const (
	// catchUpWithin is how soon a learner must apply what its asker has, to
	// count as caught up.
	catchUpWithin = time.Second
	// reconcileWithin is how long a reply waits for Raft's configuration.
	reconcileWithin = 3 * time.Second
	reconcilePoll   = 5 * time.Millisecond
)

// Peers asks the members, as [peerstatus.Exchange] does.
type Peers interface {
	Gather(ctx context.Context) map[consensus.ID]peerstatus.Report
	Await(ctx context.Context, id consensus.ID, index consensus.Index) error
	Successor(ctx context.Context) (consensus.ID, error)
}

// ServiceConfig is what a [Service] needs. Every field is required.
type ServiceConfig struct {
	Self consensus.ID
	// Alive ends with [peer.ErrRemoved] when this member learns of its removal.
	Alive    context.Context
	Members  *membership.Store
	Proposer membership.Proposer
	Peers    Peers
	Position func() consensus.Position
	// Barrier brings the local state up to date.
	Barrier func(context.Context) error
	// RequireRoot refuses a caller without the root role while auth is on.
	RequireRoot func(context.Context) error
	// AdmitList refuses a caller who may not list the members.
	AdmitList func(context.Context) error
	Header    func() *etcdserverpb.ResponseHeader
	// MaxLearners is --max-learners, and Strict is --strict-reconfig-check.
	MaxLearners int
	Strict      bool
	// Steady reports whether a member has been connected for --strict-reconfig-interval.
	Steady func(consensus.ID) bool
	// DroppedBy reports whether a member has applied this one's removal.
	DroppedBy func(consensus.ID) bool
}

// Service implements etcd's Cluster service.
type Service struct {
	etcdserverpb.UnimplementedClusterServer
	cfg         ServiceConfig
	promoted    prometheus.Counter
	notPromoted *prometheus.CounterVec
}

// NewService returns the service.
func NewService(cfg ServiceConfig) *Service {
	return &Service{
		cfg:      cfg,
		promoted: prometheus.NewCounter(prometheus.CounterOpts{Name: "etcd_server_learner_promote_successes", Help: "Learners promoted through this member."}),
		notPromoted: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "etcd_server_learner_promote_failures", Help: "Promotions that failed, by gRPC code."},
			[]string{"Reason"}),
	}
}

// Collectors returns the service's metrics, for the caller to register.
func (s *Service) Collectors() []prometheus.Collector {
	return []prometheus.Collector{s.promoted, s.notPromoted}
}

// MemberList lists the members.
func (s *Service) MemberList(ctx context.Context, r *etcdserverpb.MemberListRequest) (*etcdserverpb.MemberListResponse, error) {
	if r.GetLinearizable() {
		if err := s.cfg.Barrier(ctx); err != nil {
			return nil, err
		}
	}
	if err := s.cfg.AdmitList(ctx); err != nil {
		return nil, err
	}
	list := s.cfg.Members.Current().List()
	list.Header = s.header()
	return list, nil
}

// MemberAdd adds a member under a new, random ID.
func (s *Service) MemberAdd(ctx context.Context, r *etcdserverpb.MemberAddRequest) (*etcdserverpb.MemberAddResponse, error) {
	urls, err := membership.NormalizeURLs(r.GetPeerURLs())
	if err != nil {
		return nil, rpctypes.ErrGRPCMemberBadURLs
	}
	state, err := s.admit(ctx)
	if err != nil {
		return nil, err
	}
	m := membership.Member{ID: consensus.ID(rand.Uint64N(math.MaxUint64) + 1), PeerURLs: urls, Learner: r.GetIsLearner()}
	if err := s.keepsSteadyQuorum(state.Voters()); err != nil {
		return nil, err
	}
	// A cluster of one voter is exempt. The new voter is not running yet, so such a cluster
	// could never grow.
	if voters := state.Voters(); !m.Learner && len(voters) > 1 {
		if err := s.keepsQuorum(ctx, state, append(voters, m.ID)); err != nil {
			return nil, err
		}
	}
	members, err := s.change(ctx, state, membership.Add(m, uint32(min(max(s.cfg.MaxLearners, 0), math.MaxInt32))))
	if err != nil {
		return nil, err
	}
	return &etcdserverpb.MemberAddResponse{Header: s.header(), Member: m.Proto(), Members: members}, nil
}

// MemberRemove removes a member. An operator's next step is to switch it off, so
// the call times out while Raft needs its vote. So does a second call for it.
func (s *Service) MemberRemove(ctx context.Context, r *etcdserverpb.MemberRemoveRequest) (*etcdserverpb.MemberRemoveResponse, error) {
	state, err := s.admit(ctx)
	if err != nil {
		return nil, err
	}
	id := consensus.ID(r.GetID())
	if m, found := state.Member(id); found && !m.Learner {
		remaining := slices.DeleteFunc(state.Voters(), func(voter consensus.ID) bool { return voter == id })
		if err := s.keepsQuorum(ctx, state, remaining); err != nil {
			return nil, err
		}
		if err := s.keepsSteadyQuorum(remaining); err != nil {
			return nil, err
		}
		// A new voter that is still catching up cannot be counted on, since
		// Raft may drop this member first. It never drops its last voter.
		raft := s.cfg.Position().Configuration
		voting := slices.DeleteFunc(slices.Clone(remaining), func(voter consensus.ID) bool { return raft.Role(voter) != consensus.Voter })
		if len(voting) > 0 && len(voting) < len(remaining) {
			if err := s.keepsQuorum(ctx, state, voting); err != nil {
				return nil, err
			}
		}
	}
	remove := s.remove
	if id == s.cfg.Self {
		remove = s.removeSelf
	}
	members, err := remove(ctx, state, id)
	if err != nil {
		return nil, err
	}
	return &etcdserverpb.MemberRemoveResponse{Header: s.header(), Members: members}, nil
}

func (s *Service) remove(ctx context.Context, state *membership.State, id consensus.ID) ([]*etcdserverpb.Member, error) {
	members, err := s.change(ctx, state, membership.Remove(id))
	if err != nil && !s.wasRemoved(id, err) {
		return nil, err
	}
	if s.awaitRole(ctx, id, consensus.Absent); s.cfg.Position().Configuration.Role(id) == consensus.Voter {
		return nil, rpctypes.ErrGRPCTimeout
	}
	return members, err
}

// wasRemoved reports whether a removal was refused because an earlier one has taken effect.
func (s *Service) wasRemoved(id consensus.ID, refusal error) bool {
	return errors.Is(refusal, rpctypes.ErrGRPCMemberNotFound) && s.cfg.Members.Current().IsRemoved(id)
}

// removeSelf also takes the peers' word for the removal, because they may drop
// this member before it hears that its command is committed.
func (s *Service) removeSelf(ctx context.Context, state *membership.State, id consensus.ID) ([]*etcdserverpb.Member, error) {
	proposing, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.cfg.Alive, cancel)()
	members, err := s.change(proposing, state, membership.Remove(id))
	if err != nil && !s.wasRemoved(id, err) {
		if !errors.Is(context.Cause(s.cfg.Alive), peer.ErrRemoved) {
			return nil, err
		}
		members, err = slices.DeleteFunc(s.cfg.Members.Current().List().Members, func(m *etcdserverpb.Member) bool { return consensus.ID(m.GetID()) == id }), nil
	}
	if !s.awaitDropped(ctx) {
		return nil, rpctypes.ErrGRPCTimeout
	}
	return members, err
}

// awaitDropped is [Service.awaitMajority] for a member that the others no longer answer. It
// reports whether any voter has dropped it.
func (s *Service) awaitDropped(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, reconcileWithin)
	defer cancel()
	for {
		others := slices.DeleteFunc(slices.Clone(s.cfg.Position().Configuration.Voters), func(id consensus.ID) bool { return id == s.cfg.Self })
		unaware := slices.DeleteFunc(slices.Clone(others), s.cfg.DroppedBy)
		if 2*len(unaware) < len(others) || wake.Sleep(ctx, reconcilePoll) != nil {
			return len(unaware) < len(others)
		}
	}
}

// MemberUpdate replaces a member's peer URLs.
func (s *Service) MemberUpdate(ctx context.Context, r *etcdserverpb.MemberUpdateRequest) (*etcdserverpb.MemberUpdateResponse, error) {
	urls, err := membership.NormalizeURLs(r.GetPeerURLs())
	if err != nil {
		return nil, rpctypes.ErrGRPCMemberBadURLs
	}
	state, err := s.admit(ctx)
	if err != nil {
		return nil, err
	}
	members, err := s.change(ctx, state, membership.Update(consensus.ID(r.GetID()), urls))
	if err != nil {
		return nil, err
	}
	return &etcdserverpb.MemberUpdateResponse{Header: s.header(), Members: members}, nil
}

// MemberPromote makes a voter of a learner that has caught up.
func (s *Service) MemberPromote(ctx context.Context, r *etcdserverpb.MemberPromoteRequest) (*etcdserverpb.MemberPromoteResponse, error) {
	response, err := s.promote(ctx, consensus.ID(r.GetID()))
	if err != nil {
		s.notPromoted.WithLabelValues(status.Code(err).String()).Inc()
	} else {
		s.promoted.Inc()
	}
	return response, err
}

func (s *Service) promote(ctx context.Context, id consensus.ID) (*etcdserverpb.MemberPromoteResponse, error) {
	state, err := s.admit(ctx)
	if err != nil {
		return nil, err
	}
	if m, found := state.Member(id); found && m.Learner {
		if !m.Started || !caughtUp(ctx, s.cfg.Peers, id, s.cfg.Position().Index) {
			return nil, rpctypes.ErrGRPCLearnerNotReady
		}
		if err := s.keepsQuorum(ctx, state, append(state.Voters(), id)); err != nil {
			return nil, err
		}
	}
	members, err := s.change(ctx, state, membership.Promote(id))
	if err != nil {
		return nil, err
	}
	s.awaitRole(ctx, id, consensus.Voter)
	return &etcdserverpb.MemberPromoteResponse{Header: s.header(), Members: members}, nil
}

// admit checks the caller of a change, and returns the state to judge it by.
func (s *Service) admit(ctx context.Context) (*membership.State, error) {
	if err := s.cfg.RequireRoot(ctx); err != nil {
		return nil, err
	}
	if err := s.cfg.Barrier(ctx); err != nil {
		return nil, err
	}
	return s.cfg.Members.Current(), nil
}

// keepsQuorum refuses a set of voters of which no majority is running.
func (s *Service) keepsQuorum(ctx context.Context, state *membership.State, voters []consensus.ID) error {
	if !s.cfg.Strict {
		return nil
	}
	reports := s.cfg.Peers.Gather(ctx)
	var started, running int
	for _, id := range voters {
		_, answers := reports[id]
		if answers {
			running++
		}
		if m, _ := state.Member(id); m.Started || answers {
			started++
		}
	}
	switch majority := len(voters)/2 + 1; {
	case started < majority:
		return rpctypes.ErrGRPCMemberNotEnoughStarted
	case running < majority:
		return rpctypes.ErrGRPCUnhealthy
	default:
		return nil
	}
}

// keepsSteadyQuorum refuses a set of voters of which no majority is steady.
func (s *Service) keepsSteadyQuorum(voters []consensus.ID) error {
	if steady := slices.DeleteFunc(slices.Clone(voters), func(id consensus.ID) bool { return !s.cfg.Steady(id) }); s.cfg.Strict && len(steady) <= len(voters)/2 {
		return rpctypes.ErrGRPCUnhealthy
	}
	return nil
}

func (s *Service) change(ctx context.Context, state *membership.State, c *recordpb.ClusterCommand) ([]*etcdserverpb.Member, error) {
	result, err := s.cfg.Members.Change(ctx, s.cfg.Proposer, state, c)
	if err != nil {
		return nil, err
	}
	list, ok := result.(*etcdserverpb.MemberListResponse)
	if !ok {
		return nil, status.Errorf(codes.Internal, "rung: a change of members gave a %T", result)
	}
	return list.GetMembers(), nil
}

// awaitRole gives the leader a moment to reconcile a change. The change stands
// whether or not that is enough.
func (s *Service) awaitRole(ctx context.Context, id consensus.ID, role consensus.Role) {
	ctx, cancel := context.WithTimeout(ctx, reconcileWithin)
	defer cancel()
	for s.cfg.Position().Configuration.Role(id) != role {
		if wake.Sleep(ctx, reconcilePoll) != nil {
			return
		}
	}
	s.awaitMajority(ctx, s.cfg.Position().Configuration)
}

// awaitMajority waits until most voters have applied a configuration. A member may use the one
// before until it does, so after a crash of all, a majority with no such voter could elect nobody.
func (s *Service) awaitMajority(ctx context.Context, c consensus.Configuration) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	applied := make(chan struct{}, len(c.Voters))
	for _, id := range c.Voters {
		asking.Go(func() {
			for s.cfg.Peers.Await(ctx, id, c.Index) != nil {
				if wake.Sleep(ctx, reconcilePoll) != nil {
					return
				}
			}
			applied <- struct{}{}
		})
	}
	for range len(c.Voters)/2 + 1 {
		select {
		case <-applied:
		case <-ctx.Done():
			return
		}
	}
}

// header has no revision, as in etcd.
func (s *Service) header() *etcdserverpb.ResponseHeader {
	h := s.cfg.Header()
	return &etcdserverpb.ResponseHeader{ClusterId: h.GetClusterId(), MemberId: h.GetMemberId(), RaftTerm: h.GetRaftTerm()}
}

func caughtUp(ctx context.Context, peers Peers, id consensus.ID, index consensus.Index) bool {
	ctx, cancel := context.WithTimeout(ctx, catchUpWithin)
	defer cancel()
	return peers.Await(ctx, id, index) == nil
}
