package trail

import (
	"bytes"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// CheckReplayable refuses a transaction that may both put and delete one key. etcd
// means to refuse those too, and overlooks a deletion that has no upper end or is
// nested. The revision's events do not say how to get it past etcd again.
func CheckReplayable(txn *pb.TxnRequest) error {
	_, clash := writesOf(txn)
	if clash == nil {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition,
		"rung: the transaction may both put and delete key %.100q, which could not be replayed into the source of the move; split it, or run `rungctl move finalize` first", clash)
}

// writes is what some operations may change.
type writes struct {
	puts    [][]byte
	deletes []*pb.DeleteRangeRequest
}

func (w *writes) add(more writes) {
	w.puts, w.deletes = append(w.puts, more.puts...), append(w.deletes, more.deletes...)
}

// deleted returns one of the keys that the deletions cover, or nil.
func (w *writes) deleted(keys [][]byte) []byte {
	for _, d := range w.deletes {
		i := slices.IndexFunc(keys, func(key []byte) bool {
			if len(d.RangeEnd) == 0 {
				return bytes.Equal(key, d.Key)
			}
			return bytes.Compare(d.Key, key) <= 0 && (bytes.Equal(d.RangeEnd, []byte{0}) || bytes.Compare(key, d.RangeEnd) < 0)
		})
		if i >= 0 {
			return keys[i]
		}
	}
	return nil
}

// writesOf covers both branches, and finds a key that one run may put and delete.
func writesOf(txn *pb.TxnRequest) (either writes, clash []byte) {
	for _, branch := range [][]*pb.RequestOp{txn.GetSuccess(), txn.GetFailure()} {
		var earlier writes
		for _, op := range branch {
			var own writes
			switch op := op.GetRequest().(type) {
			case *pb.RequestOp_RequestPut:
				own.puts = [][]byte{op.RequestPut.GetKey()}
			case *pb.RequestOp_RequestDeleteRange:
				own.deletes = []*pb.DeleteRangeRequest{op.RequestDeleteRange}
			case *pb.RequestOp_RequestTxn:
				own, clash = writesOf(op.RequestTxn)
			}
			for _, key := range [][]byte{clash, earlier.deleted(own.puts), own.deleted(earlier.puts)} {
				if key != nil {
					return either, key
				}
			}
			earlier.add(own)
		}
		either.add(earlier)
	}
	return either, nil
}
