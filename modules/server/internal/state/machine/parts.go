package machine

import (
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/alarm"
	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/hold"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// Parts are the owners of the replicated facts. Anyone may read them; only the
// machine changes them. They show the last batch that has committed, and all of them
// go on to the next in one step: see package published.
type Parts struct {
	Members *membership.Store
	Alarms  *alarm.Store
	Auth    *auth.Store
	Leases  *lease.Table
	Keys    *mvcc.Store
	Move    *move.Store
	Holds   *hold.Set

	state *published.State
}

// NewParts returns empty parts, whose first cluster version is stamped on
// storage.
func NewParts(binary release.Binary, storage membership.Storage) Parts {
	state := published.New()
	p := Parts{
		Members: membership.New(state, binary.Catalogue(), storage),
		Alarms:  alarm.NewStore(state),
		Auth:    auth.NewStore(state),
		Leases:  lease.NewTable(state),
		Keys:    mvcc.New(state),
		Move:    move.NewStore(state),
		Holds:   new(hold.Set),
		state:   state,
	}
	p.Holds.Add(p.Move, p.Move.Writer(), move.ErrUntrailed)
	return p
}

// LogicalBytes returns the size that counts towards the quota: the history of the
// keys before compression, the leases, and the users, roles and tokens.
func (p Parts) LogicalBytes() int64 {
	return p.Keys.LogicalBytes() + p.Leases.LogicalBytes() + p.Auth.LogicalBytes()
}

// MayJump reports whether a command can make the revision jump. During a move, the
// revisions have to match those of the other cluster.
func (p Parts) MayJump() bool {
	return mayJump(p.Members.Enabled(release.RevisionGaps), p.Move.Current().Phase)
}

func mayJump(gaps bool, phase move.Phase) bool { return gaps && phase.Owns() && !phase.Replays() }

// writers are the parts as the open batch has left them. A command sees only these, and
// the [mvcc.Writer] of its batch.
type writers struct {
	Members *membership.Writer
	Alarms  *alarm.Writer
	Auth    *auth.Writer
	Leases  *lease.Writer
	Move    *move.Writer
	Holds   *hold.Set
}

func (p Parts) writers() writers {
	return writers{p.Members.Writer(), p.Alarms.Writer(), p.Auth.Writer(), p.Leases.Writer(), p.Move.Writer(), p.Holds}
}

// load is the one way in which stored state reaches memory.
func (p writers) load(view backend.Reader) error {
	for _, load := range []func(backend.Reader) error{p.Members.Load, p.Alarms.Load, p.Auth.Load, p.Leases.Load, p.Move.Load} {
		if err := load(view); err != nil {
			return err
		}
	}
	return nil
}

// step is the context of one command.
type step struct {
	batch backend.Batch
	keys  *mvcc.Writer
	index consensus.Index
	term  consensus.Term
	// answered says that a client of this member waits for the response.
	answered bool
}

// run hands a command to its owner.
func (p writers) run(s step, c *recordpb.Command) (proto.Message, error) {
	s.keys.RecentChanges = p.Members.Enabled(release.RecentChanges)
	if s.keys.AwaitsJump() || s.keys.Revision() < c.JumpBelow && mayJump(p.Members.Enabled(release.RevisionGaps), p.Move.Current().Phase) {
		s.keys.Jump(c.JumpTo)
	}
	if op := c.GetMove(); op != nil {
		return p.Move.Apply(move.Data{
			Batch: s.batch, Keys: s.keys, Leases: p.Leases, Auth: p.Auth, Members: p.Members.Current(),
			Compress: p.Members.Enabled(release.CompressedValues), Gaps: p.Members.Enabled(release.RevisionGaps),
			Closes: p.Members.Enabled(release.ClosedSource),
		}, op)
	}
	if err := p.Auth.Authorize(c, s.keys.LeaseKeys); err != nil {
		return nil, err
	}
	if err := p.Move.Current().Admit(c, p.Members.Enabled(release.ClosedSource)); err != nil {
		return nil, err
	}
	if compaction := c.GetCompact(); compaction != nil {
		if err := p.Holds.Admit(compaction.Revision, s.keys.Revision()); err != nil {
			return nil, err
		}
	}
	if p.Alarms.All().Raised(pb.AlarmType_CORRUPT) && command.TouchesKeys(c) {
		return nil, rpctypes.ErrGRPCCorrupt
	}
	if p.Alarms.All().Raised(pb.AlarmType_NOSPACE) && command.Grows(c) {
		return nil, rpctypes.ErrGRPCNoSpace
	}

	options := mvcc.Options{
		Compress:         p.Members.Enabled(release.CompressedValues),
		MaxResponseBytes: maxResponseBytes,
		Unanswered:       !s.answered,
		LeaseExists:      p.Leases.Exists,
	}
	switch op := c.Op.(type) {
	case *recordpb.Command_Put:
		return s.keys.Put(op.Put, options)
	case *recordpb.Command_DeleteRange:
		return s.keys.DeleteRange(op.DeleteRange, options)
	case *recordpb.Command_Txn:
		return s.keys.Txn(op.Txn, options)
	case *recordpb.Command_Compact:
		return s.keys.Compact(op.Compact)
	case *recordpb.Command_Alarm:
		return s.withRevision(p.Alarms.Apply(s.batch, op.Alarm))
	case *recordpb.Command_Lease:
		return s.withRevision(p.Leases.Apply(s.batch, op.Lease, s.term, s.keys.DeleteLeaseKeys))
	case *recordpb.Command_Auth:
		return s.withRevision(nil, p.Auth.Apply(s.batch, op.Auth, c.Caller))
	case *recordpb.Command_Cluster:
		return p.changeCluster(s, op.Cluster)
	}
	return nil, errors.New("no part owns the command")
}

// withRevision adds the revision to the result of a part that does not know it. By
// the time that the client is answered, later commands may have applied.
func (s step) withRevision(result proto.Message, err error) (proto.Message, error) {
	if err != nil {
		return nil, err
	}
	header := &pb.ResponseHeader{Revision: s.keys.Revision()}
	switch response := result.(type) {
	case *pb.LeaseGrantResponse:
		response.Header = header
	case *pb.LeaseRevokeResponse:
		response.Header = header
	case *pb.AlarmResponse:
		response.Header = header
	default:
		return header, nil
	}
	return result, nil
}

func (p writers) changeCluster(s step, c *recordpb.ClusterCommand) (proto.Message, error) {
	hadCheckpoints := p.Members.Enabled(release.LeaseCheckpoints)
	response, err := p.Members.Apply(s.batch, c, s.index)
	if err == nil && hadCheckpoints && !p.Members.Enabled(release.LeaseCheckpoints) {
		if err := p.Leases.DropCheckpoints(s.batch); err != nil {
			return nil, fmt.Errorf("dropping lease checkpoints: %w", err)
		}
	}
	if !p.Members.Enabled(release.RevisionGaps) {
		s.keys.DropGaps()
	}
	switch {
	case err != nil:
	case !p.Members.Enabled(release.Moves): // nothing can be put in its table any more
		err = p.Move.Forget(s.batch)
	case !p.Members.Enabled(release.ClosedSource):
		err = p.Move.ForgetSafeguards(s.batch)
	}
	return response, err
}
