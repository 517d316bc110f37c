package source

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/cluster/etcdcall"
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
	ttls = make(TTLs, len(ids))
	if len(ids) == 0 {
		return ttls, nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.cfg.Timeout)
	defer cancel()
	err = m.loggedIn(ctx, pb.Lease_LeaseKeepAlive_FullMethodName, func(ctx context.Context) error {
		clear(ttls)
		return etcdcall.Renew(ctx, m.conn, ids, func(id, ttl int64) {
			if ttl > 0 {
				ttls[id] = ttl
			}
		})
	})
	if err != nil {
		return nil, err
	}
	return ttls, nil
}

// RenewAll renews the leases that the member knows.
func (m *Member) RenewAll(ctx context.Context) (TTLs, error) {
	ids, err := m.Leases(ctx)
	if err != nil {
		return nil, err
	}
	return m.Renew(ctx, ids)
}
