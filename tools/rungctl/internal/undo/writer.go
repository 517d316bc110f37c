package undo

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// These bound what the undo puts ahead of another client's request.
const (
	// maxBatchKeys leaves one of etcd's 128 operations to the nested transactions.
	maxBatchKeys  = 127
	maxBatchBytes = 256 << 10
	maxInFlight   = 4
)

// writer sends changes in transactions, which shrink until the cluster takes them.
type writer struct{ keys, bytes int }

func newWriter() writer { return writer{keys: maxBatchKeys, bytes: maxBatchBytes} }

func (c *change) size() int { return 2*len(c.key) + len(c.value) + 32 }

// write applies the changes that are to be written, and corrects the outcome of each that is left.
func (w *writer) write(ctx context.Context, kv pb.KVClient, timeout time.Duration, changes []*change) error {
	pending := slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return c.outcome.Left() })
	for len(pending) > 0 {
		batches := w.split(pending)
		refusals := make([]error, len(batches))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(maxInFlight)
		for i, batch := range batches {
			group.Go(func() error {
				err := send(ctx, kv, timeout, batch)
				if hasTooManyOps(err) && len(batch) > 1 || isTooLarge(err) {
					refusals[i], err = err, nil
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		pending = nil
		for i, batch := range batches {
			switch {
			case refusals[i] == nil:
				continue
			case len(batch) == 1:
				batch[0].outcome = TooLarge
				continue
			case hasTooManyOps(refusals[i]):
				w.keys = min(w.keys, len(batch)/2)
			default:
				w.bytes = min(w.bytes, sizeOf(batch)/2)
			}
			pending = append(pending, batch...)
		}
	}
	return nil
}

func sizeOf(batch []*change) (size int) {
	for _, c := range batch {
		size += c.size()
	}
	return size
}

func (w *writer) split(changes []*change) (batches [][]*change) {
	for len(changes) > 0 {
		n, size := 1, changes[0].size()
		for ; n < min(len(changes), w.keys) && size+changes[n].size() <= w.bytes; n++ {
			size += changes[n].size()
		}
		batches, changes = append(batches, changes[:n]), changes[n:]
	}
	return batches
}

func hasTooManyOps(err error) bool { return errors.Is(err, rpctypes.ErrGRPCTooManyOps) }

// isTooLarge also knows gRPC's refusal, which comes first for a request that is far too large.
func isTooLarge(err error) bool {
	return errors.Is(err, rpctypes.ErrGRPCRequestTooLarge) ||
		status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

// send gives each key a transaction of its own within one request, so that a conflict fails no other.
func send(ctx context.Context, kv pb.KVClient, timeout time.Duration, batch []*change) error {
	request := batch[0].txn()
	if len(batch) > 1 {
		request = new(pb.TxnRequest)
		for _, c := range batch {
			request.Success = append(request.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: c.txn()}})
		}
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	response, err := kv.Txn(bounded, request)
	if err != nil {
		return err
	}
	for i, c := range batch {
		own := response
		if len(batch) > 1 {
			own = response.Responses[i].GetResponseTxn()
		}
		if !own.GetSucceeded() {
			if err := c.noteConflict(ctx, kv, timeout); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *change) txn() *pb.TxnRequest {
	op := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: c.key, Value: c.value, Lease: c.lease}}}
	if c.outcome == Delete {
		op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: c.key}}
	}
	unchanged := &pb.Compare{Key: c.key, Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: c.seen}}
	return &pb.TxnRequest{Compare: []*pb.Compare{unchanged}, Success: []*pb.RequestOp{op}}
}

// noteConflict marks a key as left, unless the write that came first has put it back. That may
// be the undo's own, if a request was applied long after it had timed out.
func (c *change) noteConflict(ctx context.Context, kv pb.KVClient, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	now, err := kv.Range(ctx, &pb.RangeRequest{Key: c.key}, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	back := len(now.Kvs) == 0
	if c.outcome != Delete {
		back = len(now.Kvs) == 1 && now.Kvs[0].Lease == c.lease && bytes.Equal(now.Kvs[0].Value, c.value)
	}
	if !back {
		c.outcome = ChangedMeanwhile
	}
	return nil
}
