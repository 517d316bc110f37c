package etcdcall

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// Renew renews leases on one stream, and calls answered once for each. The TTL of one
// that does not exist is not positive. etcd answers for a lease that has run out only
// once it has revoked it, and the rest of the stream waits behind that.
func Renew(ctx context.Context, conn grpc.ClientConnInterface, ids []int64, answered func(id, ttl int64)) error {
	if len(ids) == 0 {
		return nil
	}
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	var sending sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer func() { cancel(); sending.Wait() }()
	stream, err := pb.NewLeaseClient(conn).LeaseKeepAlive(ctx)
	if err != nil {
		return err
	}
	sending.Go(func() {
		for _, id := range ids {
			if stream.Send(&pb.LeaseKeepAliveRequest{ID: id}) != nil {
				return // Recv gives the reason
			}
		}
	})
	// Rung and etcd's proxy answer in any order, and the proxy more than once.
	seen := make([]bool, len(ids))
	for left := len(ids); left > 0; {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return err
		}
		if i, asked := slices.BinarySearch(ids, reply.ID); asked && !seen[i] {
			seen[i], left = true, left-1
			answered(reply.ID, reply.TTL)
		}
	}
	// etcd counts a stream that is cancelled as a failure of its own. The stream is
	// closed only now, because the proxy drops the answers that it still owes.
	sending.Wait()
	for err = stream.CloseSend(); err == nil; {
		_, err = stream.Recv()
	}
	return nil
}
