package mvcc

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// IsReadOnly reports whether no branch of req, at any depth, writes.
func IsReadOnly(req *pb.TxnRequest) bool {
	return !slices.ContainsFunc(req.GetSuccess(), mayWrite) && !slices.ContainsFunc(req.GetFailure(), mayWrite)
}

func mayWrite(op *pb.RequestOp) bool {
	if nested := op.GetRequestTxn(); nested != nil {
		return !IsReadOnly(nested)
	}
	return op.GetRequestPut() != nil || op.GetRequestDeleteRange() != nil
}

// Txn answers a transaction for which [IsReadOnly] holds, from the newest
// published state.
func (s *Store) Txn(ctx context.Context, req *pb.TxnRequest) (*pb.TxnResponse, error) {
	if !IsReadOnly(req) {
		return nil, status.Error(codes.Internal, "mvcc: a transaction that writes must go through the log")
	}
	v, err := s.acquire()
	if err != nil {
		return nil, err
	}
	defer v.release()
	s.metrics.txns.Inc()
	return v.transact(ctx, req, Options{}, func(op *pb.RequestOp) (*pb.ResponseOp, error) {
		s.metrics.ranges.Inc()
		return v.rangeOp(ctx, op.GetRequestRange())
	})
}

// Txn applies req. All its compares, nested ones too, see the state before it.
func (w *Writer) Txn(req *pb.TxnRequest, opts Options) (*pb.TxnResponse, error) {
	ctx := context.Background() // applying a command cannot be abandoned
	w.begin(opts)
	w.done.txns++
	resp, err := w.transact(ctx, req, opts, func(op *pb.RequestOp) (*pb.ResponseOp, error) {
		if put := op.GetRequestPut(); put != nil {
			resp, err := w.put(put, opts)
			if opts.Unanswered {
				return nil, err
			}
			return &pb.ResponseOp{Response: &pb.ResponseOp_ResponsePut{ResponsePut: resp}}, err
		}
		if del := op.GetRequestDeleteRange(); del != nil {
			resp, err := w.deleteRange(del, opts)
			return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: resp}}, err
		}
		if !w.answering(opts, 0) {
			return new(pb.ResponseOp), nil
		}
		w.done.ranges++
		if len(op.GetRequestRange().GetRangeEnd()) > 0 {
			if err := w.settleCounts(); err != nil {
				return nil, err
			}
		}
		resp, err := w.rangeOp(WithAllowance(ctx, &w.room), op.GetRequestRange())
		if _, w.tooLarge = errors.AsType[*AllowanceError](err); w.tooLarge {
			return nil, nil
		}
		return resp, err
	})
	return answer(w, resp, err)
}

func (r *reader) rangeOp(ctx context.Context, req *pb.RangeRequest) (*pb.ResponseOp, error) {
	if req == nil {
		return new(pb.ResponseOp), nil
	}
	resp, err := r.answerRange(ctx, req)
	return &pb.ResponseOp{Response: &pb.ResponseOp_ResponseRange{ResponseRange: resp}}, err
}

// step is an operation on a transaction's chosen path, and the place for its
// response.
type step struct {
	op   *pb.RequestOp
	resp **pb.ResponseOp
}

// transact chooses and checks the whole path of req, and only then runs it.
func (r *reader) transact(ctx context.Context, req *pb.TxnRequest, opts Options, run func(*pb.RequestOp) (*pb.ResponseOp, error)) (*pb.TxnResponse, error) {
	resp, steps, err := r.plan(ctx, req, opts, nil)
	if err != nil {
		return nil, err
	}
	for _, s := range steps {
		if *s.resp, err = run(s.op); err != nil {
			return nil, err
		}
	}
	resp.Header.Revision = r.Revision
	return resp, nil
}

// plan evaluates req's compares, checks the operations that they choose, and
// appends those to steps. It returns the response that the steps fill in.
func (r *reader) plan(ctx context.Context, req *pb.TxnRequest, opts Options, steps []step) (*pb.TxnResponse, []step, error) {
	resp, ops := &pb.TxnResponse{Header: new(pb.ResponseHeader), Succeeded: true}, req.Success
	for _, c := range req.Compare {
		holds, err := r.holds(ctx, c)
		if err != nil {
			return nil, nil, err
		}
		if !holds {
			resp.Succeeded, ops = false, req.Failure
			break
		}
	}
	resp.Responses, steps = make([]*pb.ResponseOp, len(ops)), slices.Grow(steps, len(ops))
	for i, op := range ops {
		var err error
		if nested := op.GetRequestTxn(); nested != nil {
			inner := new(pb.ResponseOp_ResponseTxn)
			inner.ResponseTxn, steps, err = r.plan(ctx, nested, opts, steps)
			resp.Responses[i] = &pb.ResponseOp{Response: inner}
		} else {
			err = r.checkOp(op, opts)
			steps = append(steps, step{op, &resp.Responses[i]})
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return resp, steps, nil
}

func (r *reader) checkOp(op *pb.RequestOp, opts Options) error {
	if put := op.GetRequestPut(); put != nil {
		return r.checkPut(put, opts)
	}
	if revision := op.GetRequestRange().GetRevision(); revision != 0 {
		return r.readable(revision)
	}
	return nil
}

// holds reports whether c is true of every key that it names. If there is no
// such key, numbers compare as zero and a value compares as false.
func (r *reader) holds(ctx context.Context, c *pb.Compare) (bool, error) {
	ofValue := c.GetTarget() == pb.Compare_VALUE
	if len(c.GetRangeEnd()) == 0 {
		it, err := r.get(c.GetKey(), r.Revision, ofValue)
		if !it.live() {
			return !ofValue && satisfies(c, item{}), err
		}
		return satisfies(c, it), err
	}
	result := !ofValue && satisfies(c, item{})
	err := r.scan(ctx, NewSpan(c.Key, c.RangeEnd), r.Revision, func(_ []byte, m meta) (more bool, err error) {
		it := item{meta: m}
		if ofValue {
			it, err = readItem(r.src, m.at)
		}
		result = satisfies(c, it)
		return result, err
	})
	return result, err
}

func satisfies(c *pb.Compare, it item) bool {
	var order int
	switch c.GetTarget() {
	case pb.Compare_VALUE:
		order = bytes.Compare(it.value, c.GetValue())
	case pb.Compare_VERSION:
		order = cmp.Compare(it.version, c.GetVersion())
	case pb.Compare_CREATE:
		order = cmp.Compare(it.created, c.GetCreateRevision())
	case pb.Compare_MOD:
		order = cmp.Compare(it.at.revision, c.GetModRevision())
	case pb.Compare_LEASE:
		order = cmp.Compare(it.lease, c.GetLease())
	}
	switch c.GetResult() {
	case pb.Compare_EQUAL:
		return order == 0
	case pb.Compare_NOT_EQUAL:
		return order != 0
	case pb.Compare_GREATER:
		return order > 0
	case pb.Compare_LESS:
		return order < 0
	}
	return true // as etcd treats an unknown operator
}
