package api

import (
	"errors"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

type ops = []*pb.RequestOp

func putOp(key string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key)}}}
}

func deleteOp(key, end string) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(key), RangeEnd: []byte(end)}}}
}

func txnOp(then, otherwise ops) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: then, Failure: otherwise}}}
}

func nested(depth int) ops {
	if depth == 0 {
		return ops{putOp("a")}
	}
	return ops{txnOp(nested(depth-1), nil)}
}

func TestValidateTxn(t *testing.T) {
	const maxOps = 200
	deletes := func(n int) ops { return slices.Repeat(ops{deleteOp("a", "")}, n) }
	for name, tc := range map[string]struct {
		branch ops
		want   error
	}{
		"distinct keys":               {ops{putOp("a"), putOp("c"), deleteOp("b", "c")}, nil},
		"one key put twice":           {ops{putOp("a"), putOp("a")}, rpctypes.ErrGRPCDuplicateKey},
		"a put under a delete":        {ops{putOp("b"), deleteOp("a", "c")}, rpctypes.ErrGRPCDuplicateKey},
		"a put under a nested delete": {ops{putOp("b"), txnOp(nil, ops{deleteOp("b", "")})}, rpctypes.ErrGRPCDuplicateKey},
		"one key in both branches":    {ops{txnOp(ops{putOp("a")}, ops{putOp("a")})}, nil},
		"one key in two transactions": {ops{txnOp(ops{putOp("a")}, nil), txnOp(nil, ops{putOp("a")})}, rpctypes.ErrGRPCDuplicateKey},
		"an empty key":                {ops{txnOp(nil, ops{putOp("")})}, rpctypes.ErrGRPCEmptyKey},
		"an empty operation":          {ops{{}}, rpctypes.ErrGRPCKeyNotFound},
		"as many as allowed":          {deletes(maxOps), nil},
		"one more, nested":            {ops{txnOp(deletes(maxOps), nil)}, rpctypes.ErrGRPCTooManyOps},
		"as deep as allowed":          {nested(maxTxnDepth), nil},
		"one deeper":                  {nested(maxTxnDepth + 1), errTooDeep},
	} {
		if err := validateTxn(&pb.TxnRequest{Failure: tc.branch}, maxOps); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}
}
