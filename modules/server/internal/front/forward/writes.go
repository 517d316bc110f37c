package forward

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/follow"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/handover"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/trail"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/format/command"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

var errOtherHistory = status.Error(codes.Unavailable, "rung: the source's answer does not continue this cluster's copy; see `rungctl status`")

// response is any of etcd's responses.
type response interface {
	proto.Message
	GetHeader() *pb.ResponseHeader
}

// Propose has a client's command applied by the side that decides, at most once.
func (f *Front) Propose(ctx context.Context, c *recordpb.Command) (result proto.Message, err error) {
	switch {
	case !f.local.State().Phase.Active():
		return f.local.Proposer.Propose(ctx, c)
	case move.ChangesUsers(c):
		return f.changeUsers(ctx, c)
	case !command.TouchesKeys(c):
		return f.local.Proposer.Propose(ctx, c)
	}
	err = f.route(ctx, func(ctx context.Context, s move.State) (err error) {
		if s.Phase.Active() {
			err = cmp.Or(trail.CheckReplayable(c.GetTxn()), f.pace(ctx, s))
		}
		if err == nil {
			result, err = f.local.Proposer.Propose(ctx, c)
		}
		return err
	}, func(ctx context.Context, s move.State) (err error) {
		result, err = f.forward(ctx, s, c)
		return err
	})
	return result, err
}

// pace spaces this member's writes while the replay has to gain on them.
func (f *Front) pace(ctx context.Context, s move.State) error {
	if s.PauseMicros == 0 {
		return nil
	}
	if f.pacing.Acquire(ctx, 1) == nil {
		defer f.pacing.Release(1)
		if wake.Sleep(ctx, time.Duration(f.local.State().PauseMicros)*time.Microsecond) == nil {
			return nil
		}
	}
	return rpctypes.ErrGRPCRequestTooManyRequests
}

// forward sends a command to the source, and answers once the copy has it.
func (f *Front) forward(ctx context.Context, s move.State, c *recordpb.Command) (proto.Message, error) {
	// The permissions must be up to date, and a member that is cut off could not
	// answer. A compaction must not take history that the copy still needs.
	catchUp := f.local.Barrier
	if c.GetCompact() != nil {
		catchUp = f.Wait
	}
	if err := catchUp(ctx); err != nil {
		return nil, err
	}
	m, err := f.gate.Source(ctx, s)
	if err != nil {
		return nil, err
	}
	if err := f.authorize(ctx, c); err != nil {
		return nil, err
	}
	if m, err = f.asCaller(ctx, m, c); err != nil {
		return nil, err
	}

	var reply response
	copied := f.local.Revision()
	err = f.agent.Forwarder.Forward(s, func() (err error) {
		// A cut-over has to wait for the outcome, even if the client does not.
		if reply, err = send(context.WithoutCancel(ctx), m, c); err == nil && wrote(reply) {
			f.agent.Forwarder.Made(reply.GetHeader().GetRevision())
		}
		return err
	})
	if errors.Is(err, rpctypes.ErrGRPCPermissionDenied) && !s.Continues(f.local.State()) {
		err = handover.ErrNotSent // a closing has taken the proxy's roles
	}
	if err != nil {
		return nil, err
	}
	if wrote(reply) {
		copied++ // its revision is a new one
	}
	if !continues(s, copied, reply.GetHeader()) {
		return nil, errOtherHistory
	}
	if err := f.awaitCopy(ctx, s, reply.GetHeader().GetRevision()); err != nil {
		return nil, err
	}
	return reply, f.copyEffect(ctx, s, c, reply)
}

// copyEffect gives the copy what a command did that no watch shows.
func (f *Front) copyEffect(ctx context.Context, s move.State, c *recordpb.Command, reply response) error {
	if granted, is := reply.(*pb.LeaseGrantResponse); is {
		return follow.StoreLeases(ctx, f.local, s, source.TTLs{granted.ID: granted.TTL})
	}
	if c.GetCompact() == nil {
		return nil
	}
	err := follow.Compacted(ctx, f.local, s.Stamp, c.GetCompact().Revision)
	if errors.Is(err, move.ErrOvertaken) {
		// This cluster has taken over meanwhile, and compacts for itself.
		return handover.ErrNotSent
	}
	return err
}

// authorize checks a command's permissions. Where they depend on the keys of a lease,
// it waits for those that clients of the source have attached.
func (f *Front) authorize(ctx context.Context, c *recordpb.Command) error {
	catchUp := sync.OnceValue(func() error { return f.Wait(ctx) })
	return f.local.Parts.Auth.Authorize(c, func(lease int64, visit func([]byte) bool) error {
		if err := catchUp(); err != nil {
			return err
		}
		return f.local.Parts.Keys.LeaseKeys(lease, visit)
	})
}

// continues reports whether an answer comes from the history of which the copy had
// reached a revision before the request.
func continues(s move.State, copied int64, header *pb.ResponseHeader) bool {
	return header.GetClusterId() == s.Source.ClusterID && header.GetRevision() >= copied
}

// awaitCopy waits until the store has the revision that the source gave to a
// request, which was sent in state s.
func (f *Front) awaitCopy(ctx context.Context, s move.State, revision int64) error {
	var copied bool
	err := f.local.Await(ctx, func() bool {
		// The revision is read first, so the state is no older than it.
		reached := f.local.Parts.Keys.Revision() >= revision
		now := f.local.State()
		copied = reached && now.Copied(s.Stamp, revision)
		return reached || !now.Phase.Mirrors() && !now.Copied(s.Stamp, revision) || now.Phase == move.Diverged
	})
	if err == nil && !copied {
		return errOtherHistory
	}
	return err
}

func send(ctx context.Context, m *source.Member, c *recordpb.Command) (response, error) {
	switch grant, revoke := c.GetLease().GetGrant(), c.GetLease().GetRevoke(); {
	case c.GetPut() != nil:
		return pb.NewKVClient(m).Put(ctx, c.GetPut())
	case c.GetDeleteRange() != nil:
		return pb.NewKVClient(m).DeleteRange(ctx, c.GetDeleteRange())
	case c.GetTxn() != nil:
		return pb.NewKVClient(m).Txn(ctx, c.GetTxn())
	case c.GetCompact() != nil:
		return pb.NewKVClient(m).Compact(ctx, &pb.CompactionRequest{Revision: c.GetCompact().Revision})
	case grant != nil:
		return pb.NewLeaseClient(m).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: grant.Id, TTL: grant.Ttl})
	case revoke != nil:
		return pb.NewLeaseClient(m).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: revoke.Id})
	default:
		return nil, status.Error(codes.Internal, "rung: this command cannot be forwarded")
	}
}

// wrote reports whether the revision in a response's header is the request's own.
func wrote(reply proto.Message) bool {
	switch reply := reply.(type) {
	case *pb.PutResponse:
		return reply != nil
	case *pb.DeleteRangeResponse:
		return reply.GetDeleted() > 0
	case *pb.TxnResponse:
		return slices.ContainsFunc(reply.GetResponses(), func(op *pb.ResponseOp) bool {
			return wrote(op.GetResponsePut()) || wrote(op.GetResponseDeleteRange()) || wrote(op.GetResponseTxn())
		})
	default:
		return false
	}
}
