package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

const (
	keyCount    = 20_000
	manyClients = 256
	someClients = 64
	fewClients  = 8
	largeSize   = 100_000
)

func (r *rig) randomPut(ctx context.Context, client int) error {
	_, err := r.client(client).Put(ctx, key(rand.N(keyCount)), randomValue(valueSize))
	return err
}

var puts = workload{name: "Put", clients: manyClients, percentile: 99, prepare: unprepared((*rig).randomPut)}

// fewPuts shows whether writes wait for each other where the processors are not busy.
func fewPuts(clients int) workload {
	return workload{name: fmt.Sprintf("Put by %d clients", clients), clients: clients, percentile: 50, prepare: puts.prepare}
}

var lonePuts = workload{name: "Lone put at the leader", clients: 1, percentile: 50, prepare: func(ctx context.Context, r *rig) (traffic, error) {
	leader, err := r.Leader(ctx)
	at := slices.Index(r.Members(), leader)
	return traffic{send: func(ctx context.Context, _ int) error { return r.randomPut(ctx, at) }}, err
}}

var newKeys = workload{name: "Put of a new key", clients: manyClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
	_, err := r.client(client).Put(ctx, fmt.Sprintf("%s%016x", prefix, rand.Uint64()), randomValue(valueSize))
	return err
})}

var largeValues = workload{name: "Put of 100 KB", clients: 2 * fewClients, prepare: unprepared(func(r *rig, ctx context.Context, client int) error {
	_, err := r.client(client).Put(ctx, fmt.Sprintf("/large/%d", rand.N(1000)), randomValue(largeSize))
	return err
})}

var updates = updatesOf("Kubernetes update", func() string { return randomValue(2 << 10) })

// updatesOf is Kubernetes' write: each client compares and puts its own objects,
// while a watcher on each member receives them with their previous values.
func updatesOf(name string, value func() string) workload {
	return workload{name: name, clients: someClients, prepare: func(ctx context.Context, r *rig) (traffic, error) {
		return r.watchedUpdates(ctx, value), nil
	}}
}

func (r *rig) watchedUpdates(ctx context.Context, value func() string) traffic {
	const objectsEach = 16
	audience := r.newAudience(ctx)
	for member := range r.clients {
		audience.watch(r.client(member), prefix, clientv3.WithPrefix(), clientv3.WithPrevKV())
	}
	revisions := make([]int64, someClients*objectsEach)
	return audience.following(len(r.clients), func(ctx context.Context, client int) error {
		n := client*objectsEach + rand.N(objectsEach)
		got, err := r.client(client).Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(key(n)), "=", revisions[n])).
			Then(clientv3.OpPut(key(n), value())).
			Else(clientv3.OpGet(key(n))).Commit()
		if err != nil {
			return err
		}
		if !got.Succeeded {
			return fmt.Errorf("%s is not at revision %d", key(n), revisions[n])
		}
		revisions[n] = got.Header.Revision
		return nil
	})
}

// watchedPuts divides the keys among a thousand watchers.
var watchedPuts = workload{name: "Put with 1,000 watchers", clients: manyClients, prepare: func(ctx context.Context, r *rig) (traffic, error) {
	const watchers = 1000
	audience := r.newAudience(ctx)
	for n := range watchers {
		audience.watch(r.client(n), key(n*keyCount/watchers), clientv3.WithRange(key((n+1)*keyCount/watchers)))
	}
	return audience.following(1, r.randomPut), nil
}}

// following returns the traffic of a write that must give the audience some events.
func (a *audience) following(eventsEach int, write request) traffic {
	var written atomic.Int64
	return traffic{
		send: func(ctx context.Context, client int) error {
			written.Add(1)
			return write(ctx, client)
		},
		finish: func(ctx context.Context) error {
			defer a.leave()
			return a.await(ctx, written.Load()*int64(eventsEach))
		},
	}
}

var leasedPuts = workload{name: "Put with 10,000 leases", clients: manyClients, prepare: func(ctx context.Context, r *rig) (traffic, error) {
	leases, err := r.grant(ctx, 10_000)
	return traffic{send: func(ctx context.Context, client int) error {
		_, err := r.client(client).Put(ctx, key(rand.N(keyCount)), randomValue(valueSize), clientv3.WithLease(leases[rand.N(len(leases))]))
		return err
	}}, err
}}

// leaseSeconds outlasts any trial.
const leaseSeconds = 3600

func (r *rig) grant(ctx context.Context, count int) ([]clientv3.LeaseID, error) {
	leases := make([]clientv3.LeaseID, count)
	var granting errgroup.Group
	granting.SetLimit(manyClients)
	for n := range leases {
		granting.Go(func() error {
			granted, err := r.client(n).Grant(ctx, leaseSeconds)
			if err == nil {
				leases[n] = granted.ID
			}
			return err
		})
	}
	return leases, granting.Wait()
}
