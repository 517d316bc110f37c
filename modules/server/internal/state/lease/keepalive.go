package lease

import (
	"context"
	"errors"
	"io"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// renewalBatch bounds the renewals that wait on one stream. They share a trip to
// the leader and a read barrier, since a client sends all its leases down one
// stream.
const renewalBatch = 512

// LeaseKeepAlive renews leases and answers in order, with a TTL of zero for a
// lease that does not exist. When the stream's context ends it returns the cause.
func (s *Service) LeaseKeepAlive(stream etcdserverpb.Lease_LeaseKeepAliveServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()

	// Only returning from the handler interrupts Recv, so this goroutine cannot
	// be awaited here. It touches nothing but the stream and these variables.
	requests := make(chan int64, renewalBatch)
	var recvErr error
	go func() {
		defer close(requests)
		recvErr = receive(ctx, stream, requests)
	}()

	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case id, open := <-requests:
			if !open {
				return recvErr
			}
			ids := []int64{id}
			for range len(requests) {
				ids = append(ids, <-requests)
			}
			if err := s.renew(ctx, stream, ids); err != nil {
				return causeOr(ctx, err)
			}
		}
	}
}

func receive(ctx context.Context, stream etcdserverpb.Lease_LeaseKeepAliveServer, requests chan<- int64) error {
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return causeOr(ctx, err)
		}
		select {
		case requests <- req.ID:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// renew answers a batch up to the first lease that the caller may not renew.
func (s *Service) renew(ctx context.Context, stream etcdserverpb.Lease_LeaseKeepAliveServer, ids []int64) error {
	caller, err := s.cfg.RequireUser(ctx)
	if err != nil {
		return err
	}
	var denied error
	for i, id := range ids {
		if denied = s.cfg.Permissions.CheckLeaseWrite(caller, id, s.cfg.Keys); denied != nil {
			ids = ids[:i]
			break
		}
	}
	if len(ids) == 0 {
		return denied
	}

	// The header is taken first, so that the leases were alive at its revision.
	header := s.cfg.Header()
	standings, err := s.keeper.ask(ctx, askRenewal, ids)
	if err != nil {
		return err
	}
	for i, id := range ids {
		if err := stream.Send(&etcdserverpb.LeaseKeepAliveResponse{Header: header, ID: id, TTL: standings[i].granted}); err != nil {
			return err
		}
	}
	return denied
}

// causeOr prefers the reason for which ctx ended to an error that follows from it.
func causeOr(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}
