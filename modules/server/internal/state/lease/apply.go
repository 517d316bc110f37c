package lease

import (
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// ErrOtherTerm refuses a decision of a leader that has since been replaced.
var ErrOtherTerm = rpctypes.ErrGRPCLeaderChanged

var errEmptyCommand = status.Error(codes.InvalidArgument, "rung: the lease command is empty")

// Apply runs a command of an entry with the given term. It calls deleteKeys once
// for each lease that ends, which must delete its keys in one revision. Grants
// and revocations return etcd's response without a header; the rest return nil.
func (w *Writer) Apply(b backend.Batch, cmd *recordpb.LeaseCommand, term consensus.Term, deleteKeys func(id int64) error) (proto.Message, error) {
	switch op := cmd.GetOp().(type) {
	case *recordpb.LeaseCommand_Grant:
		return w.grant(b, op.Grant)
	case *recordpb.LeaseCommand_Revoke:
		if !w.Exists(op.Revoke.GetId()) {
			return nil, rpctypes.ErrGRPCLeaseNotFound
		}
		return &etcdserverpb.LeaseRevokeResponse{}, w.remove(b, op.Revoke.GetId(), deleteKeys)
	case *recordpb.LeaseCommand_Expiry:
		return nil, w.expire(b, op.Expiry, term, deleteKeys)
	case *recordpb.LeaseCommand_Restart:
		return nil, w.restart(b, op.Restart.GetIds())
	case *recordpb.LeaseCommand_Checkpoint:
		return nil, w.checkpoint(b, op.Checkpoint, term)
	default:
		return nil, errEmptyCommand
	}
}

// DropCheckpoints forgets the time left of every lease. The state machine calls
// it in the batch of the entry that turns checkpoints off. It rewrites the rows
// at once: renewals stop being ordered against them, so none may survive to be
// believed again after a cancelled downgrade.
func (w *Writer) DropCheckpoints(b backend.Batch) error {
	for _, id := range w.ids(func(l Lease) bool { return l.MillisLeft != 0 }) {
		lease, _ := w.lookup(id)
		lease.MillisLeft = 0
		if err := w.store(b, id, lease); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) grant(b backend.Batch, grant *recordpb.LeaseGrant) (proto.Message, error) {
	id, ttl := grant.GetId(), grant.GetTtl()
	switch {
	case id == 0:
		return nil, rpctypes.ErrGRPCLeaseNotFound
	case ttl > MaxTTL:
		return nil, rpctypes.ErrGRPCLeaseTTLTooLarge
	case w.Exists(id):
		return nil, rpctypes.ErrGRPCLeaseExist
	}
	w.counts.granted.Add(1)
	w.counts.ttls.Observe(float64(ttl))
	return &etcdserverpb.LeaseGrantResponse{ID: id, TTL: ttl}, w.store(b, id, Lease{TTL: ttl, Serial: grant.GetSerial()})
}

func (w *Writer) expire(b backend.Batch, expiry *recordpb.LeaseExpiry, term consensus.Term, deleteKeys func(int64) error) error {
	if consensus.Term(expiry.GetTerm()) != term {
		return ErrOtherTerm
	}
	for _, expired := range expiry.GetLeases() {
		if lease, found := w.lookup(expired.Id); !found || lease.Serial != expired.Serial {
			continue
		}
		if err := w.remove(b, expired.Id, deleteKeys); err != nil {
			return err
		}
		w.counts.expired.Add(1)
	}
	return nil
}

func (w *Writer) restart(b backend.Batch, ids []int64) error {
	for _, id := range ids {
		lease, found := w.lookup(id)
		if !found {
			continue
		}
		if err := w.store(b, id, Lease{TTL: lease.TTL, Serial: lease.Serial + 1}); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) checkpoint(b backend.Batch, checkpoint *recordpb.LeaseCheckpoint, term consensus.Term) error {
	if consensus.Term(checkpoint.GetTerm()) != term {
		return ErrOtherTerm
	}
	for _, point := range checkpoint.GetLeases() {
		lease, found := w.lookup(point.Id)
		if !found || lease.Serial != point.Serial {
			continue
		}
		lease.MillisLeft = point.TimeLeft
		if err := w.store(b, point.Id, lease); err != nil {
			return err
		}
	}
	return nil
}
