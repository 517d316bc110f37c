package api

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// effects is the most that a command would do to the present keys, beyond writing
// its own bytes.
type effects struct {
	// copied is the size of the stored values that it writes again.
	copied int64
	// deleted counts the keys in the ranges that it deletes. It is left at zero while
	// the whole store is within the limit, or there is none.
	deleted int64
}

// maxValueBytes is the size of the largest write, on any member.
const maxValueBytes = 64 << 20

// returnsTooMuch reports whether the response to c would exceed the limit, judging by the
// present keys. A put is not checked, because it returns one key at most.
func (l *Limits) returnsTooMuch(ctx context.Context, c *recordpb.Command) (bool, error) {
	txn := c.GetTxn()
	if del := c.GetDeleteRange(); del.GetPrevKv() {
		txn = &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: del}}}}
	}
	keys := l.cfg.State.Keys
	if txn == nil || keys.ResponseBound(txn, maxValueBytes) <= l.maxReturned {
		return false, nil
	}
	// Measuring evaluates the compares, so its time and its result would tell a client
	// about values that it may not read. Apply denies such a client.
	denied := l.cfg.State.Auth.Authorize(c, keys.LeaseKeys) != nil
	if denied {
		return false, nil
	}
	return keys.ResponseExceeds(ctx, txn, l.maxReturned)
}

func (l *Limits) effectsOf(ctx context.Context, c *recordpb.Command) (effects, error) {
	return l.effectsOfOne(ctx, c.GetPut(), c.GetDeleteRange(), c.GetTxn())
}

// effectsOfOne returns the effects of one operation. Two of put, del and txn are nil.
func (l *Limits) effectsOfOne(ctx context.Context, put *pb.PutRequest, del *pb.DeleteRangeRequest, txn *pb.TxnRequest) (effects, error) {
	switch keys := l.cfg.State.Keys; {
	case put.GetIgnoreValue():
		size, err := keys.ValueSize(put.Key)
		return effects{copied: int64(size)}, err
	case len(del.GetRangeEnd()) > 0 && keys.KeyCount() > l.maxDeleted && !l.takesLargeWrites():
		counted, err := keys.Range(ctx, &pb.RangeRequest{Key: del.Key, RangeEnd: del.RangeEnd, CountOnly: true})
		return effects{deleted: counted.GetCount()}, err
	case txn == nil:
		return effects{}, nil
	}
	var most effects
	for _, branch := range branches(txn) {
		var sum effects
		for _, op := range branch {
			e, err := l.effectsOfOne(ctx, op.GetRequestPut(), op.GetRequestDeleteRange(), op.GetRequestTxn())
			if err != nil {
				return effects{}, err
			}
			sum = effects{sum.copied + e.copied, sum.deleted + e.deleted}
		}
		most = effects{max(most.copied, sum.copied), max(most.deleted, sum.deleted)}
	}
	return most, nil
}
