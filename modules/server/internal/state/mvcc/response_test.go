package mvcc

import (
	"errors"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestAWriteWhoseResponseOutgrowsItsRoomIsNotReportedAsRefused(t *testing.T) {
	const size, room = 1000, 2000
	read := &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("b")}}}
	put := func(key string) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), PrevKv: true}}}
	}
	remove := &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte("a"), RangeEnd: []byte("c"), PrevKv: true}}}
	for i, tc := range []struct {
		ops  []*pb.RequestOp
		keys int64
		want error
	}{
		{[]*pb.RequestOp{read, put("last")}, 3, nil},
		{[]*pb.RequestOp{read, read, read, put("last")}, 3, ErrResponseTooLarge},
		{[]*pb.RequestOp{put("a"), put("b"), put("last")}, 3, ErrResponseTooLarge},
		{[]*pb.RequestOp{remove, put("last")}, 1, ErrResponseTooLarge},
	} {
		f, req := newFixture(t), &pb.TxnRequest{Success: tc.ops}
		f.write(func(w *Writer) {
			f.put(w, "a", strings.Repeat("v", size))
			f.put(w, "b", strings.Repeat("v", size))
		})
		if foreseen, err := f.ResponseExceeds(t.Context(), req, room); err != nil || foreseen != (tc.want != nil) {
			t.Errorf("request %d: foreseen to be too large: %t, %v", i, foreseen, err)
		}
		f.write(func(w *Writer) {
			_, err := w.Txn(req, Options{MaxResponseBytes: room})
			if !errors.Is(err, tc.want) || err != nil && status.Code(err) != codes.Unavailable {
				t.Errorf("request %d: got %v, want %v", i, err, tc.want)
			}
		})
		if f.KeyCount() != tc.keys {
			t.Errorf("request %d: %d keys are left, want %d", i, f.KeyCount(), tc.keys)
		}
	}
}

// tallied adds up what a read takes for its response, and leaves out the scan's queue.
type tallied int64

func (a *tallied) Take(bytes int64) bool {
	if bytes != queueStepBytes {
		*a += tallied(bytes)
	}
	return true
}

func TestNoReadTakesMoreThanWasForeseen(t *testing.T) {
	tr := newTrial(t, 1, 0)
	for range 500 {
		tr.write(func(w *Writer) { tr.twin.write(func(twin *Writer) { tr.command(w, twin) }) })
		req, taken := tr.txnRequest(1, false), tallied(0)
		if _, err := tr.Txn(WithAllowance(t.Context(), &taken), req); err != nil || taken == 0 {
			continue
		}
		if exceeds, err := tr.ResponseExceeds(t.Context(), req, int64(taken-1)); err != nil || !exceeds || tr.ResponseBound(req, 300) < int64(taken) {
			t.Fatalf("%.2000v took %d bytes, which was not foreseen: %v", req, taken, err)
		}
	}
}
