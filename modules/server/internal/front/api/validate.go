package api

import (
	"bytes"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// maxTxnDepth bounds the nesting of transactions whatever --max-txn-ops is.
// Each level uses up an operation, so the default never exceeds it.
const maxTxnDepth = 128

var errTooDeep = status.Errorf(codes.InvalidArgument, "rung: transactions are nested more than %d deep", maxTxnDepth)

func validateRange(r *pb.RangeRequest) error {
	switch {
	case len(r.GetKey()) == 0:
		return rpctypes.ErrGRPCEmptyKey
	case r.SortOrder < pb.RangeRequest_NONE, r.SortOrder > pb.RangeRequest_DESCEND,
		r.SortTarget < pb.RangeRequest_KEY, r.SortTarget > pb.RangeRequest_VALUE:
		return rpctypes.ErrGRPCInvalidSortOption
	}
	return nil
}

// validateRangeStream refuses the orders and filters that etcd does.
func validateRangeStream(r *pb.RangeRequest) error {
	switch err := validateRange(r); {
	case err != nil:
		return err
	case r.SortOrder == pb.RangeRequest_DESCEND, r.SortOrder == pb.RangeRequest_ASCEND && r.SortTarget != pb.RangeRequest_KEY:
		return status.Error(codes.Unimplemented, "RangeStream does not support custom sort orders")
	case r.MinModRevision != 0, r.MaxModRevision != 0, r.MinCreateRevision != 0, r.MaxCreateRevision != 0:
		return status.Error(codes.Unimplemented, "RangeStream does not support revision filters")
	}
	return nil
}

func validatePut(r *pb.PutRequest) error {
	switch {
	case len(r.GetKey()) == 0:
		return rpctypes.ErrGRPCEmptyKey
	case r.IgnoreValue && len(r.Value) > 0:
		return rpctypes.ErrGRPCValueProvided
	case r.IgnoreLease && r.Lease != 0:
		return rpctypes.ErrGRPCLeaseProvided
	}
	return nil
}

func validateDelete(r *pb.DeleteRangeRequest) error {
	if len(r.GetKey()) == 0 {
		return rpctypes.ErrGRPCEmptyKey
	}
	return nil
}

func validateTxn(r *pb.TxnRequest, maxOps int) error {
	if err := validateShape(r, maxOps, maxTxnDepth); err != nil {
		return err
	}
	for _, branch := range branches(r) {
		// A lone plain operation, as Kubernetes sends, cannot clash.
		if len(branch) == 1 && branch[0].GetRequestTxn() == nil {
			continue
		}
		if _, clash := footprintOf(branch); clash {
			return rpctypes.ErrGRPCDuplicateKey
		}
	}
	return nil
}

func branches(r *pb.TxnRequest) [2][]*pb.RequestOp {
	return [2][]*pb.RequestOp{r.GetSuccess(), r.GetFailure()}
}

// validateShape charges a transaction for its longest list, and leaves the rest
// of the budget to each one nested in it.
func validateShape(r *pb.TxnRequest, budget, levels int) error {
	budget -= max(len(r.GetCompare()), len(r.GetSuccess()), len(r.GetFailure()))
	switch {
	case budget < 0:
		return rpctypes.ErrGRPCTooManyOps
	case levels < 0:
		return errTooDeep
	case slices.ContainsFunc(r.GetCompare(), func(c *pb.Compare) bool { return len(c.GetKey()) == 0 }):
		return rpctypes.ErrGRPCEmptyKey
	}
	for _, branch := range branches(r) {
		for _, op := range branch {
			err := rpctypes.ErrGRPCKeyNotFound // etcd's answer to an operation that is none of these
			switch op := op.GetRequest().(type) {
			case *pb.RequestOp_RequestRange:
				err = validateRange(op.RequestRange)
			case *pb.RequestOp_RequestPut:
				err = validatePut(op.RequestPut)
			case *pb.RequestOp_RequestDeleteRange:
				err = validateDelete(op.RequestDeleteRange)
			case *pb.RequestOp_RequestTxn:
				err = validateShape(op.RequestTxn, budget, levels-1)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// footprint is what some operations may write.
type footprint struct {
	puts    map[string]bool
	deletes []*pb.DeleteRangeRequest
}

// footprintOf reports whether a branch may write one key twice. Clients see
// the difference, so it accepts what etcd accepts: a nested put followed by a
// nested delete, and a put under a delete that has no upper end.
func footprintOf(branch []*pb.RequestOp) (all footprint, clash bool) {
	all.puts = make(map[string]bool, len(branch))
	for _, op := range branch {
		if d := op.GetRequestDeleteRange(); d != nil {
			all.deletes = append(all.deletes, d)
		}
	}
	for _, op := range branch {
		if nested := op.GetRequestTxn(); nested != nil && !all.addEither(nested) {
			return all, true
		}
	}
	for _, op := range branch {
		if p := op.GetRequestPut(); p != nil && !all.addPut(p.Key) {
			return all, true
		}
	}
	return all, false
}

// addEither adds both branches of a transaction, of which only one will run.
func (f *footprint) addEither(nested *pb.TxnRequest) bool {
	either, clashes := footprintOf(nested.Success)
	other, alsoClashes := footprintOf(nested.Failure)
	if clashes || alsoClashes {
		return false
	}
	for key := range other.puts {
		either.puts[key] = true
	}
	for key := range either.puts {
		if !f.addPut([]byte(key)) {
			return false
		}
	}
	f.deletes = append(append(f.deletes, either.deletes...), other.deletes...)
	return true
}

func (f *footprint) addPut(key []byte) bool {
	deleted := slices.ContainsFunc(f.deletes, func(d *pb.DeleteRangeRequest) bool {
		if len(d.RangeEnd) == 0 {
			return bytes.Equal(key, d.Key)
		}
		return bytes.Compare(d.Key, key) <= 0 && bytes.Compare(key, d.RangeEnd) < 0
	})
	if deleted || f.puts[string(key)] {
		return false
	}
	f.puts[string(key)] = true
	return true
}
