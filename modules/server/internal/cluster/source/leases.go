package source

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// TTLs gives leases' granted times in seconds, by ID. It lacks those that do not exist.
type TTLs = map[int64]int64

// Leases lists the leases that the member knows. etcd does not bring the member up
// to date first.
func (m *Member) Leases(ctx context.Context) ([]int64, error) {
	reply, err := pb.NewLeaseClient(m).LeaseLeases(ctx, new(pb.LeaseLeasesRequest))
	ids := make([]int64, len(reply.GetLeases()))
	for i, l := range reply.GetLeases() {
		ids[i] = l.ID
	}
	return ids, err
}

// Lease describes one lease. The granted time of one that does not exist is zero.
func (m *Member) Lease(ctx context.Context, id int64, withKeys bool) (*pb.LeaseTimeToLiveResponse, error) {
	return pb.NewLeaseClient(m).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id, Keys: withKeys})
}

// Grant creates a lease.
func (m *Member) Grant(ctx context.Context, id, ttl int64) error {
	_, err := pb.NewLeaseClient(m).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttl})
	return err
}

// Revoke ends a lease, and deletes its keys.
func (m *Member) Revoke(ctx context.Context, id int64) error {
	_, err := pb.NewLeaseClient(m).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})
	return err
}

// Renew renews leases. etcd answers for one that has run out only once it has revoked
// it, which under a fence is never.
func (m *Member) Renew(ctx context.Context, ids []int64) (ttls TTLs, err error) {
	if len(ids) == 0 {
		return TTLs{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.cfg.Timeout)
	defer cancel()
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	err = m.loggedIn(ctx, pb.Lease_LeaseKeepAlive_FullMethodName, func(ctx context.Context) (err error) {
		ttls, err = m.renew(ctx, ids)
		return err
	})
	return ttls, err
}

// RenewAll renews the leases that the member knows.
func (m *Member) RenewAll(ctx context.Context) (TTLs, error) {
	ids, err := m.Leases(ctx)
	if err != nil {
		return nil, err
	}
	return m.Renew(ctx, ids)
}

// renew pairs the answers by ID, since Rung and etcd's proxy give them in any order.
func (m *Member) renew(ctx context.Context, sorted []int64) (TTLs, error) {
	var sending sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer func() { cancel(); sending.Wait() }()
	stream, err := pb.NewLeaseClient(m.conn).LeaseKeepAlive(ctx)
	if err != nil {
		return nil, err
	}
	sending.Go(func() {
		for _, id := range sorted {
			if stream.Send(&pb.LeaseKeepAliveRequest{ID: id}) != nil {
				return // Recv gives the reason
			}
		}
	})
	ttls, answered := make(TTLs, len(sorted)), make([]bool, len(sorted))
	for left := len(sorted); left > 0; {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, err
		}
		if i, asked := slices.BinarySearch(sorted, reply.ID); asked && !answered[i] {
			answered[i], left = true, left-1
			if reply.TTL > 0 {
				ttls[reply.ID] = reply.TTL
			}
		}
	}
	// etcd counts a stream that is cancelled as a failure of its own. The stream is
	// closed only now, because the proxy drops the answers that it still owes.
	sending.Wait()
	for err = stream.CloseSend(); err == nil; {
		_, err = stream.Recv()
	}
	return ttls, nil
}
