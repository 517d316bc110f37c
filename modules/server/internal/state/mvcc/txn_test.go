package mvcc

import (
	"errors"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestATransactionThatReadsTooMuchStillWrites(t *testing.T) {
	read := &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("b")}}}
	write := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("last")}}}
	for _, tc := range []struct {
		ops  []*pb.RequestOp
		want error
	}{
		{[]*pb.RequestOp{read, write}, nil},
		{[]*pb.RequestOp{read, read, read, write}, ErrReadsTooLarge},
	} {
		f := newFixture(t)
		f.write(func(w *Writer) { f.put(w, "a", strings.Repeat("v", 1000)) })
		f.write(func(w *Writer) {
			if _, err := w.Txn(&pb.TxnRequest{Success: tc.ops}, Options{MaxReadBytes: 2000}); !errors.Is(err, tc.want) {
				t.Errorf("%d operations: got %v, want %v", len(tc.ops), err, tc.want)
			}
		})
		if f.KeyCount() != 2 {
			t.Errorf("%d operations: the put was left out", len(tc.ops))
		}
	}
}
