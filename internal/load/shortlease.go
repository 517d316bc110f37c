package load

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// shortTTL is etcd's least with its default election timeout.
const shortTTL = 2 * time.Second

// grantShortLeases gives up a lease at its first error, and grants the next.
func (l *Load) grantShortLeases(ctx context.Context) {
	random := rand.New(rand.NewPCG(l.config.Seed, shortLeaseStream))
	for l.pause(ctx, l.config.Interval) {
		life, cancel := context.WithTimeout(ctx, l.config.Timeout)
		lease := l.holdShortLease(life, random)
		cancel()
		if lease.ID != 0 {
			l.update(func() { l.short = append(l.short, lease) })
		}
	}
}

func (l *Load) holdShortLease(ctx context.Context, random *rand.Rand) (lease ShortLease) {
	lease.Promised = l.Elapsed() + shortTTL
	grant, err := l.client.Grant(ctx, int64(shortTTL/time.Second))
	if err != nil {
		return lease
	}
	// The key is outside the prefix, as the watches are owed only what an Operation wrote.
	key := fmt.Sprintf("/short%s%x", l.config.Prefix, grant.ID)
	if _, err := l.client.Put(ctx, key, "", clientv3.WithLease(grant.ID)); err != nil {
		return lease
	}
	lease.ID = int64(grant.ID)
	for renewals := random.IntN(4); l.pause(ctx, time.Duration(random.Int64N(int64(shortTTL/2)))); renewals-- {
		read, err := l.client.Get(ctx, key, clientv3.WithCountOnly())
		switch called := l.Elapsed(); {
		case err != nil:
		case read.Count == 0:
			lease.Missed = called
			return lease
		case renewals > 0:
			if _, err := l.client.KeepAliveOnce(ctx, grant.ID); err == nil {
				lease.Promised = called + shortTTL
			}
		case renewals == 0 && random.IntN(2) == 0:
			if _, err := l.client.Revoke(ctx, grant.ID); err == nil {
				read, err := l.client.Get(ctx, key, clientv3.WithCountOnly())
				lease.Outlived = err == nil && read.Count > 0
			}
			return lease
		}
	}
	return lease
}
