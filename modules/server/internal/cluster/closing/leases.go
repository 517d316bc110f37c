package closing

import (
	"context"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// renewalPatience is how long the source may stay silent about the leases that are left.
const renewalPatience = 5 * time.Second

// renewAll gives every lease its full time, and returns how many there were besides
// MarkID. corrupt says that a CORRUPT alarm is in force.
func renewAll(ctx context.Context, conn grpc.ClientConnInterface, corrupt bool) (renewed int, err error) {
	// A member lists the leases that it knows, without catching up first. The request also
	// replaces a token that the stream could not use.
	if _, err := linearizedHeader(ctx, conn); err != nil {
		return 0, err
	}
	client := pb.NewLeaseClient(conn)
	list, err := client.LeaseLeases(ctx, new(pb.LeaseLeasesRequest))
	if err != nil {
		return 0, err
	}
	// etcd answers for a lease that has run out once it has revoked it, which under CORRUPT
	// is never, and the rest of the stream waits behind that.
	expired := make([]bool, len(list.Leases))
	if corrupt {
		err := concurrently(len(list.Leases), func(i int) error {
			left, err := client.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: list.Leases[i].ID})
			expired[i] = left.GetTTL() <= 0
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	var ids []int64
	for i, lease := range list.Leases {
		if !expired[i] {
			ids = append(ids, lease.ID)
		}
	}
	if len(ids) == 0 {
		return 0, nil
	}
	return renew(ctx, client, ids)
}

func renew(ctx context.Context, client pb.LeaseClient, ids []int64) (renewed int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(renewalPatience, cancel)
	defer silence.Stop()
	stream, err := client.LeaseKeepAlive(ctx)
	if err != nil {
		return 0, err
	}
	sent := make(chan struct{})
	defer func() { cancel(); <-sent }()
	go func() {
		defer close(sent)
		for _, id := range ids {
			if stream.Send(&pb.LeaseKeepAliveRequest{ID: id}) != nil {
				return // Recv gives the reason
			}
		}
	}()

	// A proxy may answer in any order, and more than once.
	waiting := make(map[int64]bool, len(ids))
	for _, id := range ids {
		waiting[id] = true
	}
	for len(waiting) > 0 {
		reply, err := stream.Recv()
		if err != nil {
			return renewed, fmt.Errorf("%d of %d renewals got no answer: %w", len(waiting), len(ids), err)
		}
		if waiting[reply.ID] {
			delete(waiting, reply.ID)
			silence.Reset(renewalPatience)
			if reply.TTL > 0 && reply.ID != MarkID {
				renewed++
			}
		}
	}

	// etcd counts a stream that is cancelled as a failed request.
	<-sent
	for err = stream.CloseSend(); err == nil; {
		_, err = stream.Recv()
	}
	return renewed, nil
}
