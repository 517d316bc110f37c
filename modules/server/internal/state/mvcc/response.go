package mvcc

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrResponseTooLarge takes the place of a response that needs more than
// [Options.MaxResponseBytes]. The writes cannot be refused by then, as the members
// that do not answer make no response. So the code is that of a lost answer, and
// [Store.ResponseExceeds] is the way to refuse such a request beforehand.
var ErrResponseTooLarge = status.Error(codes.Unavailable,
	"rung: the request has taken effect, but the keys that it returns grew meanwhile, and are too large to send; read them separately")

// responseBytes is the memory of one key in a response. It is above the encoded size.
func responseBytes(key []byte, valueSize int) int64 {
	return int64(itemOverhead + len(key) + valueSize)
}

// answering reports whether a response is being made, and has room for some more bytes.
func (w *Writer) answering(opts Options, bytes int64) bool {
	if !opts.Unanswered && !w.tooLarge {
		w.tooLarge = !w.room.Take(bytes)
	}
	return !opts.Unanswered && !w.tooLarge
}

// answer returns the result of the command that w has just applied.
func answer[R any](w *Writer, resp *R, err error) (*R, error) {
	if err == nil && w.tooLarge {
		return nil, ErrResponseTooLarge
	}
	return resp, err
}

// ResponseExceeds reports whether the response to req would need more than limit
// bytes of memory, were req applied to the newest published state. It counts the
// keys as they are before req.
func (s *Store) ResponseExceeds(ctx context.Context, req *pb.TxnRequest, limit int64) (bool, error) {
	v, err := s.acquire()
	if err != nil {
		return false, err
	}
	defer v.release()
	_, steps, err := v.plan(ctx, req, Options{LeaseExists: func(int64) bool { return true }}, nil)
	if _, refusal := status.FromError(err); err != nil && refusal {
		return false, nil // the state that the request meets decides
	}
	for i := 0; i < len(steps) && limit >= 0 && err == nil; i++ {
		if read := readOf(steps[i].op); read != nil {
			var bytes int64
			bytes, err = v.measure(ctx, read, limit)
			limit -= bytes
		}
	}
	return limit < 0, err
}

// readOf returns the read that would give the keys in op's response, or nil.
func readOf(op *pb.RequestOp) *pb.RangeRequest {
	if put := op.GetRequestPut(); put.GetPrevKv() {
		return &pb.RangeRequest{Key: put.Key}
	}
	if del := op.GetRequestDeleteRange(); del.GetPrevKv() {
		return &pb.RangeRequest{Key: del.Key, RangeEnd: del.RangeEnd}
	}
	if read := op.GetRequestRange(); !read.GetCountOnly() {
		return read
	}
	return nil
}

// ResponseBound returns the most that [Store.ResponseExceeds] could count, if no value
// is larger than maxValue. It reads no row, and spares nearly every request that call.
func (s *Store) ResponseBound(req *pb.TxnRequest, maxValue int64) (bound int64) {
	stored := s.Summary()
	for _, branch := range [...][]*pb.RequestOp{req.Success, req.Failure} {
		var sum int64
		for _, op := range branch {
			switch read := readOf(op); {
			case op.GetRequestTxn() != nil:
				sum += s.ResponseBound(op.GetRequestTxn(), maxValue)
			case read == nil:
			case len(read.RangeEnd) == 0:
				sum += itemOverhead + min(int64(len(read.Key))+maxValue, stored.LogicalBytes)
			case read.Revision > 0:
				sum += stored.LogicalBytes + itemOverhead*(stored.LogicalBytes/rowOverhead)
			default:
				sum += stored.LogicalBytes + itemOverhead*stored.Keys
			}
		}
		bound = max(bound, sum)
	}
	return bound
}

// measure returns, from the index alone, no less than answering req would take from
// its allowance. It stops once that is above limit.
func (r *reader) measure(ctx context.Context, req *pb.RangeRequest, limit int64) (bytes int64, err error) {
	revision, err := r.resolve(req.Revision)
	if err != nil {
		return 0, err
	}
	if len(req.RangeEnd) == 0 {
		it, err := r.get(req.Key, revision, false)
		return responseBytes(req.Key, it.size*int(oneIf(!req.KeysOnly))), err
	}
	span := NewSpan(req.Key, req.RangeEnd)
	if wantsLastKeys(req) {
		if span, err = r.tail(ctx, span, revision, req.Limit+1); err != nil {
			return 0, err
		}
	}
	wanted, withValues := candidates(req), readsEveryValue(req)
	var passed, values, largest int64
	err = r.scanFirst(ctx, span, revision, wanted, func(key []byte, m meta) (bool, error) {
		if !passesFilters(req, m) {
			return true, nil
		}
		passed, values, largest = passed+1, values+int64(m.size), max(largest, int64(m.size))
		bytes += responseBytes(key, m.size*int(oneIf(withValues)))
		return passed < wanted && bytes <= limit, nil
	})
	if !withValues && !req.KeysOnly {
		bytes += min(values, min(req.Limit, passed)*largest)
	}
	return bytes, err
}
