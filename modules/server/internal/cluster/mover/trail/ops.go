package trail

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/mover/local"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// opsOf expresses a revision with one operation for each key.
func opsOf(changed []*mvccpb.KeyValue) []*pb.RequestOp {
	ops := make([]*pb.RequestOp, len(changed))
	for i, kv := range changed {
		if ops[i] = deleteOp(kv.Key, nil); kv.Version > 0 {
			ops[i] = putOp(&pb.PutRequest{Key: kv.Key, Value: kv.Value, Lease: kv.Lease})
		}
	}
	return ops
}

func putOp(put *pb.PutRequest) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: put}}
}

func deleteOp(key, end []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key, RangeEnd: end}}}
}

// shorten expresses a revision in few enough operations and bytes, as its client must
// have: with deletions of ranges, without the values and leases that stay the same, and
// then with nested transactions.
func shorten(ctx context.Context, c *local.Cluster, changed []*mvccpb.KeyValue) (ops []*pb.RequestOp, err error) {
	var put [][]byte
	for _, kv := range changed {
		if kv.Version > 0 {
			put = append(put, kv.Key)
		}
	}
	slices.SortFunc(put, bytes.Compare)
	for len(changed) > 0 {
		op, n, err := leadingOp(ctx, c, changed, put)
		if err != nil {
			return nil, err
		}
		ops, changed = append(ops, op), changed[n:]
	}
	return nest(ops, c.MaxTxnOps), nil
}

// nest groups operations in as few levels as fit a limit, which etcd applies to the sum
// of the levels' widths. Even widths hold the most. If nothing fits, it returns ops.
func nest(ops []*pb.RequestOp, limit int) (nested []*pb.RequestOp) {
	for levels := 2; len(ops) > limit && levels <= limit; levels++ {
		room := 1
		for level := range levels {
			room *= (limit + level) / levels
		}
		if width := limit / levels; room >= len(ops) {
			for group := range slices.Chunk(ops, (len(ops)+width-1)/width) {
				nested = append(nested, &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: nest(group, limit-width)}}})
			}
			return nested
		}
	}
	return ops
}

// leadingOp returns an operation that makes the first n changes.
func leadingOp(ctx context.Context, c *local.Cluster, changed []*mvccpb.KeyValue, put [][]byte) (op *pb.RequestOp, n int, err error) {
	kv := changed[0]
	if kv.Version == 0 {
		if n, err = leadingRange(ctx, c, changed, put); n > 1 {
			return deleteOp(kv.Key, mvcc.KeyAfter(changed[n-1].Key)), n, err
		}
		return deleteOp(kv.Key, nil), 1, err
	}
	request := &pb.PutRequest{Key: kv.Key, Value: kv.Value, Lease: kv.Lease}
	before, err := verify.Before(ctx, c, kv)
	if before != nil && len(kv.Value) > 0 && bytes.Equal(before.Value, kv.Value) {
		request.Value, request.IgnoreValue = nil, true
	}
	if before != nil && kv.Lease != 0 && before.Lease == kv.Lease {
		request.Lease, request.IgnoreLease = 0, true
	}
	return putOp(request), 1, err
}

// leadingRange counts the first changes that delete all the keys of one range. The
// range spans none of the sorted keys that the revision puts, or the source would refuse it.
func leadingRange(ctx context.Context, c *local.Cluster, changed []*mvccpb.KeyValue, put [][]byte) (n int, err error) {
	nextPut, _ := slices.BinarySearchFunc(put, changed[0].Key, bytes.Compare)
	extends := func(last, key []byte) bool {
		return bytes.Compare(last, key) < 0 && (nextPut == len(put) || bytes.Compare(key, put[nextPut]) < 0)
	}
	for n < len(changed) && changed[n].Version == 0 && (n == 0 || extends(changed[n-1].Key, changed[n].Key)) {
		n++
	}
	if n == 1 {
		return n, nil
	}
	// The range ends before the first key that stayed.
	same := 0
	err = c.Parts.Keys.RangeStream(ctx, &pb.RangeRequest{
		Key: changed[0].Key, RangeEnd: mvcc.KeyAfter(changed[n-1].Key), Revision: changed[0].ModRevision - 1, KeysOnly: true,
	}, func(page *pb.RangeResponse) error {
		for _, kv := range page.Kvs {
			if same == n || !bytes.Equal(kv.Key, changed[same].Key) {
				return io.EOF
			}
			same++
		}
		return nil
	})
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return same, err
}
