package membership

import (
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// The refusals that etcd has no words for.
var (
	ErrStarted = status.Error(codes.FailedPrecondition, "rung: the member has already started")
	ErrTooOld  = status.Error(codes.FailedPrecondition, "rung: the member's binary is older than the cluster version")

	errMalformed = status.Error(codes.InvalidArgument, "rung: malformed cluster command")
	errStale     = status.Error(codes.Aborted, "rung: the command predates an offline migration")
)

// apply changes a copy of the state. Every error is a refusal.
func (s *State) apply(c *recordpb.ClusterCommand, at consensus.Index) error {
	id := consensus.ID(c.GetMember())
	switch op := c.GetOp().(type) {
	case *recordpb.ClusterCommand_Add:
		return s.add(at, id, op.Add)
	case *recordpb.ClusterCommand_Remove:
		return s.remove(at, id)
	case *recordpb.ClusterCommand_Update:
		return s.update(id, op.Update)
	case *recordpb.ClusterCommand_Promote:
		return s.promote(id)
	case *recordpb.ClusterCommand_Announce:
		if err := s.introduce(id, op.Announce); err != nil {
			return err
		}
		// An announcement takes effect even if the negotiation refuses its range. A member
		// that applied it before an offline migration has kept the rest of it, and all members
		// must agree.
		_ = s.negotiate(c, at)
		return nil
	case *recordpb.ClusterCommand_Join:
		if m, _ := s.Member(id); m.Started {
			return ErrStarted
		}
	}
	return s.negotiate(c, at)
}

func (s *State) add(at consensus.Index, id consensus.ID, add *recordpb.MemberAdd) (err error) {
	m := Member{ID: id, PeerURLs: add.GetPeerUrls(), Learner: add.GetLearner()}
	_, exists := s.Member(id)
	switch {
	case id == 0 || exists || s.IsRemoved(id):
		return rpctypes.ErrGRPCMemberExist
	case len(m.PeerURLs) == 0:
		return rpctypes.ErrGRPCMemberBadURLs
	case s.sharesURL(m):
		return rpctypes.ErrGRPCPeerURLExist
	case m.Learner && len(s.Members)-len(s.Voters()) >= int(add.GetMaxLearners()):
		return rpctypes.ErrGRPCTooManyLearners
	}
	s.put(m)
	s.Version, err = s.Version.Add(at, id)
	return Refusal(err)
}

func (s *State) remove(at consensus.Index, id consensus.ID) (err error) {
	i, found := s.search(id)
	if !found {
		return rpctypes.ErrGRPCMemberNotFound
	}
	place, _ := slices.BinarySearchFunc(s.Removed, id, compareID)
	s.Removed = slices.Insert(slices.Clone(s.Removed), place, Member{ID: id, PeerURLs: s.Members[i].PeerURLs})
	s.Members = slices.Delete(slices.Clone(s.Members), i, i+1)
	// An added member has a name only once it has started. Until then it holds no
	// data, and could not join without a voter that does.
	if !slices.ContainsFunc(s.Members, func(m Member) bool { return !m.Learner && m.Name != "" }) {
		return rpctypes.ErrGRPCMemberNotEnoughStarted
	}
	s.Version, err = s.Version.Remove(at, id)
	return Refusal(err)
}

func (s *State) update(id consensus.ID, update *recordpb.MemberUpdate) error {
	m, found := s.Member(id)
	m.PeerURLs = update.GetPeerUrls()
	switch {
	case !found:
		return rpctypes.ErrGRPCMemberNotFound
	case len(m.PeerURLs) == 0:
		return rpctypes.ErrGRPCMemberBadURLs
	case s.sharesURL(m):
		return rpctypes.ErrGRPCPeerURLExist
	}
	s.put(m)
	return nil
}

func (s *State) promote(id consensus.ID) error {
	m, found := s.Member(id)
	switch {
	case !found:
		return rpctypes.ErrGRPCMemberNotFound
	case !m.Learner:
		return rpctypes.ErrGRPCMemberNotLearner
	}
	m.Learner = false
	s.put(m)
	return nil
}

func (s *State) introduce(id consensus.ID, a *recordpb.MemberAnnounce) error {
	m, found := s.Member(id)
	if !found {
		return rpctypes.ErrGRPCMemberNotFound
	}
	m.Started, m.Name, m.ClientURLs = true, a.GetName(), a.GetClientUrls()
	m.Backend, m.Consensus = backend.Name(a.GetBackend()), consensus.Name(a.GetConsensus())
	s.put(m)
	return nil
}

// negotiate makes a transition of the version state, or changes nothing.
func (s *State) negotiate(c *recordpb.ClusterCommand, at consensus.Index) (err error) {
	if c.GetGeneration() != s.Generation {
		return errStale
	}
	var d decoder
	id, v := consensus.ID(c.GetMember()), s.Version
	switch op := c.GetOp().(type) {
	case *recordpb.ClusterCommand_Join:
		v, err = v.Join(at, id, d.span(op.Join))
	case *recordpb.ClusterCommand_Announce:
		v, err = v.Announce(at, id, d.span(op.Announce.GetRange()))
	case *recordpb.ClusterCommand_Initialize:
		v = v.Initialize(at, d.version(op.Initialize))
	case *recordpb.ClusterCommand_Promise:
		v = v.Promise(at, id, d.raise(op.Promise))
	case *recordpb.ClusterCommand_Hold:
		if op.Hold {
			v = v.Hold(at)
		} else {
			v = v.Finalize(at)
		}
	case *recordpb.ClusterCommand_Downgrade:
		v, err = v.Downgrade(at, d.version(op.Downgrade))
	case *recordpb.ClusterCommand_Migrated:
		v = v.Migrated(at, id, consensus.Index(op.Migrated.GetIndex()), d.version(op.Migrated.GetTarget()))
	case *recordpb.ClusterCommand_Cancel:
		v = v.Cancel(at)
	default:
		return errMalformed
	}
	if d.err != nil {
		return errMalformed
	}
	s.Version = v
	return Refusal(err)
}

// Refusal gives an error of package version in etcd's words. It passes nil on.
func Refusal(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, version.ErrUndecided):
		return rpctypes.ErrGRPCClusterVersionUnavailable
	case errors.Is(err, version.ErrNoMember):
		return rpctypes.ErrGRPCMemberNotFound
	case errors.Is(err, version.ErrMemberExists):
		return rpctypes.ErrGRPCMemberExist
	case errors.Is(err, version.ErrOutOfRange):
		return ErrTooOld
	case errors.Is(err, version.ErrFormat):
		return rpctypes.ErrGRPCWrongDowngradeVersionFormat
	case errors.Is(err, version.ErrBadTarget), errors.Is(err, version.ErrUnknownRelease):
		return rpctypes.ErrGRPCInvalidDowngradeTargetVersion
	case errors.Is(err, version.ErrDowngrading):
		return rpctypes.ErrGRPCDowngradeInProcess
	default:
		return status.Error(codes.FailedPrecondition, err.Error())
	}
}
