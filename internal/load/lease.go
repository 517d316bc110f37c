package load

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// startLease grants a lease, attaches a key, and returns that key's revision.
func (l *Load) startLease(ctx context.Context, id int) (int64, error) {
	grant, err := l.client.Grant(ctx, l.config.LeaseTTL)
	if err != nil {
		return 0, err
	}
	lease := &Lease{ID: int64(grant.ID), Key: fmt.Sprintf("%slease/%d", l.config.Prefix, id)}
	l.leases = append(l.leases, lease)
	l.streams.Go(func() { l.keepAlive(ctx, lease) })
	put, err := l.client.Put(ctx, lease.Key, expand("leased", l.config.ValueSize), clientv3.WithLease(grant.ID))
	if err != nil {
		return 0, err
	}
	return put.Header.GetRevision(), nil
}

// keepAlive begins again whenever the client gives up, as it does after a TTL
// without an answer. Only the server can say that a lease has expired.
func (l *Load) keepAlive(ctx context.Context, lease *Lease) {
	for {
		if renewals, err := l.client.KeepAlive(ctx, clientv3.LeaseID(lease.ID)); err == nil {
			for range renewals {
				l.update(func() { lease.Renewals++ })
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// AwaitRenewals waits until every lease has been renewed n times since the
// load began. The client renews at once and then after each third of the TTL,
// so a lease with four renewals has outlived its first TTL.
func (l *Load) AwaitRenewals(ctx context.Context, n int) error {
	err := l.await(ctx, func() bool {
		return !slices.ContainsFunc(l.leases, func(lease *Lease) bool { return lease.Renewals < n })
	})
	if err != nil {
		return fmt.Errorf("waiting for %d renewals of each lease: %w", n, err)
	}
	return nil
}

func (l *Load) probeLeases(ctx context.Context) error {
	for _, lease := range l.leases {
		reply, err := l.client.TimeToLive(ctx, clientv3.LeaseID(lease.ID))
		if err != nil {
			return err
		}
		l.update(func() { lease.Alive = reply.TTL >= 0 })
	}
	return nil
}
