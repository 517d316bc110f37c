package mover

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/disk/storage"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/move"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// leaseInterval is the time between comparisons of the two sides' leases.
const leaseInterval = 500 * time.Millisecond

// replay sends this cluster's revisions to the source, one at a time.
func (t *trail) replay(ctx context.Context) error {
	for settled := (time.Time{}); ; {
		if err := t.writing.acquire(ctx); err != nil {
			return err
		}
		var err error
		if time.Since(settled) >= leaseInterval {
			err, settled = t.settle(ctx), time.Now()
		} else {
			err = t.sendThrough(ctx, t.revision())
		}
		next := t.unsent.next
		if t.writing.release(); err != nil {
			return err
		}
		idle, cancel := context.WithDeadline(ctx, settled.Add(leaseInterval))
		_ = t.Await(idle, func() bool { return t.revision() >= next }) // it is time for the leases otherwise
		cancel()
	}
}

// settle gives the source the keys and the leases of one state of this cluster.
// The caller holds the write lock.
func (t *trail) settle(ctx context.Context) error {
	var store mvcc.Summary
	ttls := map[int64]int64{}
	err := storage.Read(t.cfg.Machine, func(view backend.View) (err error) {
		// The leases that the source grants after a return are not to be touched.
		if s, err := move.Read(view); err != nil || !s.Phase.Replays() || s.Began != t.from.Began {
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
	// The store shows a batch a moment after the backend does.
	if err := t.awaitCopy(ctx, store.Revision); err != nil {
		return err
	}
	if err := t.sendThrough(ctx, store.Revision); err != nil {
		return err
	}
	return t.leases.match(ctx, ttls)
}

func (t *trail) sendThrough(ctx context.Context, last int64) error {
	for t.unsent.next <= last {
		if s := t.state(); !s.Phase.Replays() || s.Began != t.from.Began {
			return move.ErrOvertaken
		}
		began, revision := time.Now(), t.unsent.next
		changed, err := t.unsent.take(ctx)
		if err != nil || len(changed) == 0 {
			return cmp.Or(err, fmt.Errorf("this cluster has no changes at revision %d", revision))
		}
		if err := t.send(ctx, revision, changed); err != nil {
			// The revision is not to be skipped by whoever writes next.
			t.unsent = history{store: t.unsent.store, next: revision}
			return err
		}
		failpoint.Reach("move-replayed")
		took := time.Since(began)
		t.spent.Store(int64((7*cmp.Or(t.perRevision(), took) + took) / 8))
	}
	return nil
}

// send replays one revision. The guard on its first key makes a repeat do nothing,
// unless that key has been deleted since. The watch then notices.
func (t *trail) send(ctx context.Context, revision int64, changed []*mvccpb.KeyValue) error {
	before, err := t.before(ctx, changed[0])
	if err != nil {
		return err
	}
	ops := opsOf(changed)
	if len(ops) > t.cfg.MaxTxnOps {
		if revoked, err := t.leases.revokeIfExactly(ctx, before.GetLease(), changed); revoked || err != nil {
			return err
		}
		if ops, err = t.shorten(ctx, changed); err != nil {
			return err
		}
	}
	for _, kv := range changed {
		if kv.Lease != 0 {
			if err := t.leases.ensure(ctx, kv.Lease, t.cfg.State.Leases.TTL(kv.Lease)); err != nil {
				return err
			}
		}
	}

	ctx, cancel := t.bounded(ctx)
	defer cancel()
	guard := &pb.Compare{Key: changed[0].Key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: before.GetModRevision()}}
	reply, err := t.source.KV.Txn(ctx, &pb.TxnRequest{Compare: []*pb.Compare{guard}, Success: ops})
	if source.TooLarge(err) {
		// The client's request was within a key's length of the limit.
		reply, err = t.source.KV.Txn(ctx, &pb.TxnRequest{Success: ops})
	}
	switch reached := reply.GetHeader().GetRevision(); {
	case source.TooLarge(err) || status.Code(err) == codes.InvalidArgument:
		return divergence(fmt.Sprintf("the source refuses revision %d, which changes %d keys: %s", revision, len(changed), explain(err)))
	case err != nil:
		return err
	case reached < revision:
		return divergence(fmt.Sprintf("key %.100q of the source is not this cluster's at revision %d", changed[0].Key, reached))
	case !reply.Succeeded || reached != revision:
		// Another leader has replayed it, or someone else has written. The watch tells which.
		return fmt.Errorf("the source is at revision %d, and revision %d was to be replayed", reached, revision)
	}
	return nil
}

func opsOf(changed []*mvccpb.KeyValue) []*pb.RequestOp {
	ops := make([]*pb.RequestOp, len(changed))
	for i, kv := range changed {
		if ops[i] = deleteOp(kv.Key, nil); kv.Version > 0 {
			ops[i].Request = &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: kv.Key, Value: kv.Value, Lease: kv.Lease}}
		}
	}
	return ops
}

func deleteOp(key, end []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key, RangeEnd: end}}}
}

// shorten expresses a revision in few enough operations, as its client must have:
// with deletions of ranges, and then with nested transactions.
func (t *trail) shorten(ctx context.Context, changed []*mvccpb.KeyValue) (ops []*pb.RequestOp, err error) {
	var put [][]byte
	for _, kv := range changed {
		if kv.Version > 0 {
			put = append(put, kv.Key)
		}
	}
	slices.SortFunc(put, bytes.Compare)
	for len(changed) > 0 {
		n, err := t.leadingRange(ctx, changed, put)
		if err != nil {
			return nil, err
		}
		if n > 1 {
			ops = append(ops, deleteOp(changed[0].Key, keyAfter(changed[n-1].Key)))
		} else {
			ops = append(ops, opsOf(changed[:1])...)
		}
		changed = changed[max(n, 1):]
	}
	if len(ops) <= t.cfg.MaxTxnOps {
		return ops, nil
	}
	var nested []*pb.RequestOp
	for group := range slices.Chunk(ops, max(t.cfg.MaxTxnOps/2, 1)) {
		nested = append(nested, &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: group}}})
	}
	return nested, nil
}

// leadingRange counts the first changes that delete all the keys of one range. The
// range spans none of the sorted keys that the revision puts, or the source would refuse it.
func (t *trail) leadingRange(ctx context.Context, changed []*mvccpb.KeyValue, put [][]byte) (n int, err error) {
	nextPut, _ := slices.BinarySearchFunc(put, changed[0].Key, bytes.Compare)
	extends := func(last, key []byte) bool {
		return bytes.Compare(last, key) < 0 && (nextPut == len(put) || bytes.Compare(key, put[nextPut]) < 0)
	}
	for n < len(changed) && changed[n].Version == 0 && (n == 0 || extends(changed[n-1].Key, changed[n].Key)) {
		n++
	}
	n = sort.Search(n, func(last int) bool {
		reply, failure := t.cfg.State.Keys.Range(ctx, &pb.RangeRequest{
			Key: changed[0].Key, RangeEnd: keyAfter(changed[last].Key), Revision: changed[0].ModRevision - 1, CountOnly: true,
		})
		err = cmp.Or(err, failure)
		return reply.GetCount() != int64(last+1)
	})
	return n, err
}

func keyAfter(key []byte) []byte { return append(slices.Clip(key), 0) }
