package closing

import (
	"context"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/rungkv/rung/modules/server/internal/cluster/etcdcall"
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
	// Under CORRUPT a lease that has run out is never revoked, and would hold up the stream.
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

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(renewalPatience, cancel)
	defer silence.Stop()
	waiting := len(ids)
	err = etcdcall.Renew(ctx, conn, ids, func(id, ttl int64) {
		silence.Reset(renewalPatience)
		if waiting--; ttl > 0 && id != MarkID {
			renewed++
		}
	})
	if err != nil {
		return renewed, fmt.Errorf("%d of %d renewals got no answer: %w", waiting, len(ids), err)
	}
	return renewed, nil
}
