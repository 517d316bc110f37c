package api

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/front/authservice"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// KV is etcd's KV service. A read's permission is checked both before and after
// it, since the keys that it sees may be newer than the first check.
type KV struct {
	pb.UnimplementedKVServer

	State    machine.Parts
	Proposer Proposer
	// Barrier brings the local state up to date.
	Barrier func(context.Context) error
	// Sync passes what has been applied on to the engine.
	Sync      func() error
	Guard     *authservice.Guard
	Headers   Headers
	MaxTxnOps int
}

// Range reads keys.
func (s *KV) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	caller, err := s.admitRange(ctx, r)
	if err != nil {
		return nil, err
	}
	response, err := s.State.Keys.Range(ctx, r)
	if err == nil {
		err = s.State.Auth.CheckRange(caller, r.Key, r.RangeEnd)
	}
	return signed(s.Headers, response, err)
}

// RangeStream reads keys in chunks. Kubernetes falls back to paging on the code
// Unimplemented, and on no other.
func (s *KV) RangeStream(r *pb.RangeRequest, stream pb.KV_RangeStreamServer) error {
	if !s.State.Members.Enabled(release.RangeStream) {
		needed, _ := release.All().Since(release.RangeStream)
		return status.Errorf(codes.Unimplemented, "rung: RangeStream needs cluster version %s, and the cluster is at %s",
			release.Name(needed), release.Name(s.State.Members.ClusterVersion()))
	}
	if err := validateRangeStream(r); err != nil {
		return err
	}
	caller, err := s.admitRange(stream.Context(), r)
	if err != nil {
		return err
	}
	return s.State.Keys.RangeStream(stream.Context(), r, func(chunk *pb.RangeResponse) error {
		if err := s.State.Auth.CheckRange(caller, r.Key, r.RangeEnd); err != nil {
			return err
		}
		if chunk.Header != nil {
			s.Headers.sign(chunk.Header)
		}
		return stream.Send(&pb.RangeStreamResponse{RangeResponse: chunk})
	})
}

func (s *KV) admitRange(ctx context.Context, r *pb.RangeRequest) (*recordpb.Caller, error) {
	if err := validateRange(r); err != nil {
		return nil, err
	}
	caller, err := s.beginRead(ctx, r.Serializable)
	if err != nil {
		return nil, err
	}
	return caller, s.State.Auth.CheckRange(caller, r.Key, r.RangeEnd)
}

// beginRead readies the local state for a read, and identifies the reader.
func (s *KV) beginRead(ctx context.Context, serializable bool) (*recordpb.Caller, error) {
	if !serializable {
		if err := s.Barrier(ctx); err != nil {
			return nil, err
		}
	}
	return s.Guard.Caller(ctx)
}

// Put writes a key.
func (s *KV) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	if err := validatePut(r); err != nil {
		return nil, err
	}
	return write[*pb.PutResponse](ctx, s, &recordpb.Command{Op: &recordpb.Command_Put{Put: r}})
}

// DeleteRange deletes keys.
func (s *KV) DeleteRange(ctx context.Context, r *pb.DeleteRangeRequest) (*pb.DeleteRangeResponse, error) {
	if err := validateDelete(r); err != nil {
		return nil, err
	}
	return write[*pb.DeleteRangeResponse](ctx, s, &recordpb.Command{Op: &recordpb.Command_DeleteRange{DeleteRange: r}})
}

// Txn runs a transaction. One that only reads stays out of the log.
func (s *KV) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	if err := validateTxn(r, s.MaxTxnOps); err != nil {
		return nil, err
	}
	if !mvcc.IsReadOnly(r) {
		return write[*pb.TxnResponse](ctx, s, &recordpb.Command{Op: &recordpb.Command_Txn{Txn: r}})
	}
	caller, err := s.beginRead(ctx, isSerializable(r))
	if err != nil {
		return nil, err
	}
	if err := s.State.Auth.CheckTxn(caller, r, s.State.Keys.LeaseKeys); err != nil {
		return nil, err
	}
	response, err := s.State.Keys.Txn(ctx, r)
	if err == nil {
		err = s.State.Auth.CheckTxn(caller, r, s.State.Keys.LeaseKeys)
	}
	return signed(s.Headers, response, err)
}

// isSerializable reports whether a transaction has asked for a local read. One
// with only compares has not.
func isSerializable(r *pb.TxnRequest) bool {
	ops := slices.Concat(r.Success, r.Failure)
	return len(ops) > 0 && !slices.ContainsFunc(ops, func(op *pb.RequestOp) bool { return !op.GetRequestRange().GetSerializable() })
}

// Compact drops history.
func (s *KV) Compact(ctx context.Context, r *pb.CompactionRequest) (*pb.CompactionResponse, error) {
	if err := s.Guard.ConfirmRoot(ctx); err != nil {
		return nil, err
	}
	response, err := write[*pb.CompactionResponse](ctx, s, &recordpb.Command{Op: &recordpb.Command_Compact{Compact: r}})
	if err == nil && r.Physical {
		if err = s.State.Keys.DemandCompaction(ctx, r.Revision); err == nil {
			err = s.Sync() // so that the size in use shows it
		}
	}
	return response, err
}

func write[R response](ctx context.Context, s *KV, c *recordpb.Command) (result R, err error) {
	if c.Caller, err = s.Guard.Caller(ctx); err == nil {
		result, err = propose[R](ctx, s.Proposer, c)
	}
	return signed(s.Headers, result, err)
}
