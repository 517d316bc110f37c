package auth

import (
	"cmp"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// LeaseKeys visits the keys attached to a lease, until visit returns false. A check
// calls it only for a user other than root, and returns its error unchanged.
type LeaseKeys = func(id int64, visit func(key []byte) bool) error

// Authorize decides whether a command's caller may put, delete, run its
// transaction or revoke its lease. The state machine calls it before each
// command, with keys reading the open batch. Other commands pass: [Writer.Apply]
// checks its own, and those that the server also issues itself, such as a
// compaction, are checked for the root role before they are proposed.
func (w *Writer) Authorize(cmd *recordpb.Command, keys LeaseKeys) error {
	return w.View().authorize(cmd, keys)
}

// Authorize is [Writer.Authorize] for a command that has yet to be proposed.
func (s *Store) Authorize(cmd *recordpb.Command, keys LeaseKeys) error {
	return s.View().authorize(cmd, keys)
}

func (st *View) authorize(cmd *recordpb.Command, keys LeaseKeys) error {
	if !st.enabled {
		return nil
	}
	switch op := cmd.GetOp().(type) {
	case *recordpb.Command_Put:
		return st.accessOf(cmd.Caller).put(op.Put, keys)
	case *recordpb.Command_DeleteRange:
		return st.accessOf(cmd.Caller).deleteRange(op.DeleteRange)
	case *recordpb.Command_Txn:
		return st.accessOf(cmd.Caller).txn(op.Txn, keys)
	case *recordpb.Command_Lease:
		if revoke := op.Lease.GetRevoke(); revoke != nil {
			return st.accessOf(cmd.Caller).leaseKeys(revoke.Id, keys, access.write)
		}
	}
	return nil
}

// CheckRange decides whether a caller may read a range, written as in a request.
func (s *Store) CheckRange(caller *recordpb.Caller, key, rangeEnd []byte) error {
	return s.View().accessOf(caller).read(key, rangeEnd)
}

// CheckTxn decides whether a caller may run every branch of a transaction. It is
// for those that only read, and so never reach [Writer.Authorize].
func (s *Store) CheckTxn(caller *recordpb.Caller, txn *etcdserverpb.TxnRequest, keys LeaseKeys) error {
	return s.View().accessOf(caller).txn(txn, keys)
}

// CheckLeaseRead decides whether a caller may read every key of a lease.
func (s *Store) CheckLeaseRead(caller *recordpb.Caller, id int64, keys LeaseKeys) error {
	return s.View().accessOf(caller).leaseKeys(id, keys, access.read)
}

// CheckLeaseWrite decides whether a caller may write every key of a lease.
func (s *Store) CheckLeaseWrite(caller *recordpb.Caller, id int64, keys LeaseKeys) error {
	return s.View().accessOf(caller).leaseKeys(id, keys, access.write)
}

// CheckRoot decides whether a caller has the root role.
func (s *Store) CheckRoot(caller *recordpb.Caller) error {
	return s.View().CheckRoot(caller)
}

// CheckRoot decides whether a caller has the root role in this view.
func (st *View) CheckRoot(caller *recordpb.Caller) error {
	switch a := st.accessOf(caller); {
	case a.unlimited:
		return nil
	case caller.GetUser() == "":
		return rpctypes.ErrGRPCUserEmpty
	case caller.Revision == 0 && st.users[caller.User] == nil:
		return rpctypes.ErrGRPCUserNotFound
	default:
		return a.refusal
	}
}

// access is what one caller may do to keys.
type access struct {
	unlimited          bool
	readable, writable keySet
	// refusal is the error for any key that the fields above do not allow.
	refusal error
}

func (st *View) accessOf(caller *recordpb.Caller) access {
	switch {
	case !st.enabled:
		return access{unlimited: true}
	case caller == nil:
		return access{refusal: rpctypes.ErrGRPCUserEmpty}
	case caller.Revision != 0 && !st.LoginHolds(caller):
		return access{refusal: rpctypes.ErrGRPCInvalidAuthToken}
	}
	a := access{refusal: rpctypes.ErrGRPCPermissionDenied}
	if u := st.users[caller.User]; u != nil {
		a.unlimited, a.readable, a.writable = u.isRoot, u.readable, u.writable
	}
	return a
}

func (a access) read(key, rangeEnd []byte) error {
	if a.unlimited || a.readable.covers(key, rangeEnd) {
		return nil
	}
	return a.refusal
}

func (a access) write(key, rangeEnd []byte) error {
	if a.unlimited || a.writable.covers(key, rangeEnd) {
		return nil
	}
	return a.refusal
}

// put also needs the right to write the keys that already share the lease.
func (a access) put(req *etcdserverpb.PutRequest, keys LeaseKeys) error {
	if err := a.write(req.GetKey(), nil); err != nil {
		return err
	}
	if req.GetPrevKv() {
		if err := a.read(req.Key, nil); err != nil {
			return err
		}
	}
	return a.leaseKeys(req.GetLease(), keys, access.write)
}

func (a access) deleteRange(req *etcdserverpb.DeleteRangeRequest) error {
	if err := a.write(req.GetKey(), req.GetRangeEnd()); err != nil || !req.GetPrevKv() {
		return err
	}
	return a.read(req.Key, req.RangeEnd)
}

func (a access) leaseKeys(id int64, list LeaseKeys, check func(a access, key, rangeEnd []byte) error) error {
	if a.unlimited || id == 0 {
		return nil
	}
	var denial error
	err := list(id, func(key []byte) bool {
		denial = check(a, key, nil)
		return denial == nil
	})
	return cmp.Or(err, denial)
}

func (a access) txn(req *etcdserverpb.TxnRequest, keys LeaseKeys) error {
	if a.unlimited {
		return nil
	}
	for _, compare := range req.GetCompare() {
		if err := a.read(compare.GetKey(), compare.GetRangeEnd()); err != nil {
			return err
		}
	}
	for _, branch := range [][]*etcdserverpb.RequestOp{req.GetSuccess(), req.GetFailure()} {
		for _, op := range branch {
			if err := a.op(op, keys); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a access) op(op *etcdserverpb.RequestOp, keys LeaseKeys) error {
	switch req := op.GetRequest().(type) {
	case *etcdserverpb.RequestOp_RequestRange:
		return a.read(req.RequestRange.GetKey(), req.RequestRange.GetRangeEnd())
	case *etcdserverpb.RequestOp_RequestPut:
		return a.put(req.RequestPut, keys)
	case *etcdserverpb.RequestOp_RequestDeleteRange:
		return a.deleteRange(req.RequestDeleteRange)
	case *etcdserverpb.RequestOp_RequestTxn:
		return a.txn(req.RequestTxn, keys)
	default:
		return nil
	}
}
