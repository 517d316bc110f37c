package command

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// Grows reports whether c may add keys or leases. Apply refuses such a command
// during a space alarm, so the answer must be the same in every release.
func Grows(c *recordpb.Command) bool {
	return c.GetPut() != nil || c.GetLease().GetGrant() != nil || mayPut(c.GetTxn())
}

// GrowsAuth reports whether c adds a user, a role or a right. Only the member that
// takes the request checks it against the quota.
func GrowsAuth(c *recordpb.Command) bool {
	auth := c.GetAuth()
	return auth.GetUserAdd() != nil || auth.GetRoleAdd() != nil || auth.GetUserGrantRole() != nil || auth.GetRoleGrantPermission() != nil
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

// IsUrgent reports whether c keeps the cluster, a lease or a login going. Such
// commands are small and few, and do not wait behind clients' data.
func IsUrgent(c *recordpb.Command) bool {
	if lease := c.GetLease(); lease != nil {
		return lease.GetGrant() == nil && lease.GetRevoke() == nil
	}
	return c.GetCluster() != nil || c.GetAlarm() != nil || c.GetAuth().GetExtendTokens() != nil
}
