package command

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Grows reports whether c may add data, and so is subject to the quota.
func Grows(c *recordpb.Command) bool {
	return c.GetPut() != nil || c.GetLease().GetGrant() != nil || mayPut(c.GetTxn())
}

func mayPut(txn *pb.TxnRequest) bool {
	puts := func(op *pb.RequestOp) bool { return op.GetRequestPut() != nil || mayPut(op.GetRequestTxn()) }
	return txn != nil && (slices.ContainsFunc(txn.Success, puts) || slices.ContainsFunc(txn.Failure, puts))
}

// TouchesKeys reports whether c may change keys or leases, which stay as they
// are while the data is suspected of corruption.
func TouchesKeys(c *recordpb.Command) bool {
	return c.GetAlarm() == nil && c.GetAuth() == nil && c.GetCluster() == nil
}
