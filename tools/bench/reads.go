package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const pageSize = 500

// stock writes keyCount keys, unless an earlier workload has. Their revisions follow 1.
func (r *rig) stock(ctx context.Context) error {
	first, err := r.client(0).Get(ctx, key(0))
	if err != nil || first.Count > 0 {
		return err
	}
	err = r.fill(ctx, keyCount, smallValue)
	// A serializable read must find them on every member.
	for member := 0; member < len(r.clients) && err == nil; member++ {
		err = r.get(ctx, member, key(0), 1, 1)
	}
	return err
}

// stocked is the prepare of a workload that reads the keys of [rig.stock].
func stocked(send func(r *rig, ctx context.Context, client int) error) func(context.Context, *rig) (traffic, error) {
	return func(ctx context.Context, r *rig) (traffic, error) {
		if err := r.stock(ctx); err != nil {
			return traffic{}, err
		}
		return unprepared(send)(ctx, r)
	}
}

// get reads keys, and checks how many are returned and counted.
func (r *rig) get(ctx context.Context, client int, key string, returned, counted int, options ...clientv3.OpOption) error {
	got, err := r.client(client).Get(ctx, key, options...)
	if err != nil {
		return err
	}
	return expectKeys(got, returned, counted)
}

var gets = workload{name: "Linearizable get", clients: manyClients, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
	return r.get(ctx, client, key(rand.N(keyCount)), 1, 1)
})}

// wideGets reads more keys than Rung's caches hold.
var wideGets = workload{name: "Get among 400,000 keys", clients: manyClients, prepare: func(ctx context.Context, r *rig) (traffic, error) {
	const keys = 400_000
	send := func(ctx context.Context, client int) error { return r.get(ctx, client, key(rand.N(keys)), 1, 1) }
	return traffic{send: send}, r.fill(ctx, keys, smallValue)
}}

var firstPages = workload{name: "First page of 500", clients: fewClients, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
	return r.get(ctx, client, prefix, pageSize, keyCount, clientv3.WithPrefix(), clientv3.WithLimit(pageSize))
})}

// oldPages has each client page through the keys as they were before some changes of
// each. Those come in random order, so no two rows of a page lie together.
func oldPages(changes int) workload {
	return workload{
		name: fmt.Sprintf("Page of 500, %d changes ago", changes), clients: fewClients,
		prepare: func(ctx context.Context, r *rig) (traffic, error) { return r.prepareOldPages(ctx, changes) },
	}
}

func (r *rig) prepareOldPages(ctx context.Context, changes int) (traffic, error) {
	change := func() error {
		order := rand.Perm(keyCount)
		return r.load(ctx, keyCount, func(n int) clientv3.Op { return clientv3.OpPut(key(order[n]), smallValue(n)) })
	}
	if err := change(); err != nil {
		return traffic{}, err
	}
	old, err := r.client(0).Get(ctx, prefix)
	for i := 0; i < changes && err == nil; i++ {
		err = change()
	}
	var next [fewClients]int
	return traffic{send: func(ctx context.Context, client int) error {
		from := next[client]
		next[client] = (from + pageSize) % keyCount
		return r.get(ctx, client, key(from), pageSize, keyCount-from,
			clientv3.WithRange(key(keyCount)), clientv3.WithLimit(pageSize), clientv3.WithRev(old.Header.Revision))
	}}, err
}

var replays = workload{name: "Watch that replays 20,000 events", clients: 3, prepare: stocked(func(r *rig, ctx context.Context, client int) error {
	watcher := clientv3.NewWatcher(r.client(client))
	defer func() { _ = watcher.Close() }() // it reports only how the stream ended
	return receive(watcher.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(1)), keyCount)
})}

// stockLeases grants 1,000 leases, unless an earlier workload has.
func (r *rig) stockLeases(ctx context.Context) (err error) {
	if r.leases == nil {
		r.leases, err = r.grant(ctx, 1000)
	}
	return err
}

// leased is the prepare of a workload whose requests each name a lease of [rig.stockLeases].
func leased(send func(r *rig, ctx context.Context, client int, lease clientv3.LeaseID) error) func(context.Context, *rig) (traffic, error) {
	return func(ctx context.Context, r *rig) (traffic, error) {
		return traffic{send: func(ctx context.Context, client int) error {
			return send(r, ctx, client, r.leases[rand.N(len(r.leases))])
		}}, r.stockLeases(ctx)
	}
}

// renewals opens a stream for each.
var renewals = workload{name: "Lease renewal", clients: someClients, prepare: leased(func(r *rig, ctx context.Context, client int, lease clientv3.LeaseID) error {
	renewed, err := r.client(client).KeepAliveOnce(ctx, lease)
	if err != nil {
		return err
	}
	return expectRenewed(renewed.TTL)
})}

func expectRenewed(ttl int64) error {
	if ttl != leaseSeconds {
		return fmt.Errorf("a lease was renewed for %d s", ttl)
	}
	return nil
}
