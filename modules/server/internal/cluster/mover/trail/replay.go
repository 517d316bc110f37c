package trail

import (
	"cmp"
	"context"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// leaseInterval is the time between comparisons of the two sides' leases.
const leaseInterval = 500 * time.Millisecond

// replay sends this cluster's revisions to the source, one at a time.
func (t *Trail) replay(ctx context.Context) error {
	for settled := (time.Time{}); ; {
		if err := t.writing.Acquire(ctx, 1); err != nil {
			return err
		}
		var err error
		if time.Since(settled) >= leaseInterval {
			err, settled = t.settle(ctx), time.Now()
		} else {
			err = t.sendThrough(ctx, t.local.Revision())
		}
		next := t.unsent.Next()
		if t.writing.Release(1); err != nil {
			return err
		}
		idle, cancel := context.WithDeadline(ctx, settled.Add(leaseInterval))
		_ = t.local.Await(idle, func() bool { return t.local.Revision() >= next }) // it is time for the leases otherwise
		cancel()
	}
}

// settle gives the source the keys and the leases of one state of this cluster.
// The caller holds the write lock.
func (t *Trail) settle(ctx context.Context) error {
	var store mvcc.Summary
	ttls := source.TTLs{}
	err := storage.Read(t.local.Machine, func(view backend.View) (err error) {
		// The leases that the source grants after a return are not to be touched.
		if s, err := move.Read(view); err != nil || !t.from.KeepsTrail(s) {
			return cmp.Or(err, move.ErrOvertaken)
		}
		if store, err = mvcc.ReadSummary(view); err != nil {
			return err
		}
		return lease.Export(view, func(r lease.Record) error {
			ttls[r.ID] = r.TTL
			return nil
		})
	})
	if err != nil {
		return err
	}
	// The backend has a batch before it is published.
	if err := t.local.AwaitCopy(ctx, store.Revision); err != nil {
		return err
	}
	if err := t.sendThrough(ctx, store.Revision); err != nil {
		return err
	}
	return t.leases.match(ctx, ttls)
}

func (t *Trail) sendThrough(ctx context.Context, last int64) error {
	for t.unsent.Next() <= last {
		if !t.from.KeepsTrail(t.local.State()) {
			return move.ErrOvertaken
		}
		began, revision := time.Now(), t.unsent.Next()
		changed, err := t.unsent.Take(ctx)
		if err != nil || len(changed) == 0 {
			return cmp.Or(err, fmt.Errorf("this cluster has no changes at revision %d", revision))
		}
		if err := t.send(ctx, revision, changed); err != nil {
			// The cursor goes back, so that the next writer sends this revision again.
			t.unsent = t.local.Parts.Keys.Cursor(revision)
			t.broken.Store(true)
			return err
		}
		failpoint.Reach("move-replayed")
		took := time.Since(began)
		t.spent.Store(int64((7*cmp.Or(t.perRevision(), took) + took) / 8))
	}
	return t.Unbroken()
}

// send replays one revision. The guards on its keys make a repeat do nothing, unless
// they have been deleted since, which the watch then notices. They also keep a request
// that is late from overwriting what a client has written to a source that was opened.
func (t *Trail) send(ctx context.Context, revision int64, changed []*mvccpb.KeyValue) error {
	guarded := changed
	if len(changed) > t.local.MaxTxnOps {
		guarded = changed[:1]
	}
	txn := new(pb.TxnRequest)
	var first *mvccpb.KeyValue
	for i, kv := range guarded {
		before, err := verify.Before(ctx, t.local, kv)
		if err != nil {
			return err
		}
		if i == 0 {
			first = before
		}
		txn.Compare = append(txn.Compare, &pb.Compare{Key: kv.Key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: before.GetModRevision()}})
	}
	for _, kv := range changed {
		if kv.Lease != 0 {
			if err := t.leases.ensure(ctx, kv.Lease, t.local.Parts.Leases.TTL(kv.Lease)); err != nil {
				return err
			}
		}
	}

	var reply *pb.TxnResponse
	var err error
	fits := len(changed) <= t.local.MaxTxnOps
	if fits {
		txn.Success = opsOf(changed)
		reply, err = t.source.Txn(ctx, txn)
	}
	if !fits || source.TooLarge(err) {
		if revoked, err := t.leases.revokeIfExactly(ctx, first.GetLease(), changed); revoked || err != nil {
			return err
		}
		reply, err = t.sendShortened(ctx, txn.Compare[:1], changed)
	}
	switch reached := reply.GetHeader().GetRevision(); {
	case source.TooLarge(err) || status.Code(err) == codes.InvalidArgument:
		return verify.Diverged("the source refuses revision %d, which changes %d keys: %s", revision, len(changed), source.Explain(err))
	case err != nil:
		return err
	case reached < revision:
		return verify.Diverged("key %.100q of the source is not this cluster's at revision %d", changed[0].Key, reached)
	case !reply.Succeeded || reached != revision:
		// Another leader has replayed it, or someone else has written. The watch tells which.
		return fmt.Errorf("the source is at revision %d, and revision %d was to be replayed", reached, revision)
	}
	return nil
}

func (t *Trail) sendShortened(ctx context.Context, guard []*pb.Compare, changed []*mvccpb.KeyValue) (*pb.TxnResponse, error) {
	ops, err := shorten(ctx, t.local, changed)
	if err != nil {
		return nil, err
	}
	reply, err := t.source.Txn(ctx, &pb.TxnRequest{Compare: guard, Success: ops})
	if source.TooLarge(err) {
		// The guard can take a request that was just within the source's limit beyond it, so
		// the revision is sent without one.
		return t.source.Txn(ctx, &pb.TxnRequest{Success: ops})
	}
	return reply, err
}
