package concurrency

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/internal/front/concurrency/concurrencypb"
)

var errSessionExpired = status.Error(codes.Unknown, "mutex: session is expired")

// Lock waits for a lock. A lease that holds it already gets it again at once.
func (s *Service) Lock(ctx context.Context, req *concurrencypb.LockRequest) (*concurrencypb.LockResponse, error) {
	p, err := s.join(ctx, req.Name, req.Lease, nil)
	if err != nil {
		return nil, err
	}
	header, err := s.waitTurn(ctx, p, errSessionExpired)
	if err != nil {
		return nil, err
	}
	return &concurrencypb.LockResponse{Header: header, Key: p.Key}, nil
}

// Unlock releases a lock.
func (s *Service) Unlock(ctx context.Context, req *concurrencypb.UnlockRequest) (*concurrencypb.UnlockResponse, error) {
	resp, err := s.kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: req.Key})
	if err != nil {
		return nil, err
	}
	return &concurrencypb.UnlockResponse{Header: resp.Header}, nil
}
