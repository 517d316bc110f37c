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
	pageSize    = 500
)

func (r *rig) randomPut(ctx context.Context, client int) error {
	_, err := r.client(client).Put(ctx, key(rand.N(keyCount)), randomValue(valueSize))
	return err
}

func puts(ctx context.Context, r *rig) error {
	taken, err := r.saturate(ctx, "Put", manyClients, r.randomPut)
	if err == nil {
		r.record("Put, 99th percentile, ms", taken.percentile(99))
	}
	return err
}

func lonePuts(ctx context.Context, r *rig) error {
	leader, err := r.Leader(ctx)
	if err != nil {
		return err
	}
	at := slices.Index(r.Members(), leader)
	taken, err := r.saturate(ctx, "Lone put at the leader", 1, func(ctx context.Context, _ int) error { return r.randomPut(ctx, at) })
	if err == nil {
		r.record("Lone put at the leader, median, ms", taken.percentile(50))
	}
	return err
}

func reads(ctx context.Context, r *rig) error {
	if err := r.fill(ctx, keyCount, smallValue); err != nil {
		return err
	}
	_, err := r.saturate(ctx, "Linearizable get", manyClients, func(ctx context.Context, client int) error {
		got, err := r.client(client).Get(ctx, key(rand.N(keyCount)))
		if err == nil && len(got.Kvs) != 1 {
			err = fmt.Errorf("a get returned %d keys", len(got.Kvs))
		}
		return err
	})
	if err != nil {
		return err
	}
	_, err = r.saturate(ctx, "First page with the count", 8, func(ctx context.Context, client int) error {
		got, err := r.client(client).Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithLimit(pageSize))
		if err == nil && (len(got.Kvs) != pageSize || got.Count != keyCount) {
			err = fmt.Errorf("a page had %d keys of %d", len(got.Kvs), got.Count)
		}
		return err
	})
	return err
}

// updates is Kubernetes' write: each client compares and puts its own objects,
// while a watcher on each member receives them with their previous values.
func updates(ctx context.Context, r *rig) error {
	const clients, objectsEach, objectSize = 64, 16, 2 << 10
	audience := r.newAudience(ctx)
	defer audience.leave()
	for member := range r.clients {
		audience.watch(r.client(member), prefix, clientv3.WithPrefix(), clientv3.WithPrevKV())
	}
	var written atomic.Int64
	revisions := make([]int64, clients*objectsEach)
	_, err := r.saturate(ctx, "Kubernetes update", clients, func(ctx context.Context, client int) error {
		n := client*objectsEach + rand.N(objectsEach)
		got, err := r.client(client).Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(key(n)), "=", revisions[n])).
			Then(clientv3.OpPut(key(n), randomValue(objectSize))).
			Else(clientv3.OpGet(key(n))).Commit()
		if err != nil {
			return err
		}
		if !got.Succeeded {
			return fmt.Errorf("%s is not at revision %d", key(n), revisions[n])
		}
		revisions[n] = got.Header.Revision
		written.Add(1)
		return nil
	})
	if err != nil {
		return err
	}
	return audience.await(ctx, written.Load()*int64(len(r.clients)))
}

// watchedPuts divides the keys among a thousand watchers.
func watchedPuts(ctx context.Context, r *rig) error {
	const watchers = 1000
	audience := r.newAudience(ctx)
	defer audience.leave()
	for n := range watchers {
		audience.watch(r.client(n), key(n*keyCount/watchers), clientv3.WithRange(key((n+1)*keyCount/watchers)))
	}
	var written atomic.Int64
	_, err := r.saturate(ctx, "Put with 1,000 watchers", manyClients, func(ctx context.Context, client int) error {
		written.Add(1)
		return r.randomPut(ctx, client)
	})
	if err != nil {
		return err
	}
	return audience.await(ctx, written.Load())
}

func leasedPuts(ctx context.Context, r *rig) error {
	leases := make([]clientv3.LeaseID, 10_000)
	var granting errgroup.Group
	granting.SetLimit(manyClients)
	for n := range leases {
		granting.Go(func() error {
			granted, err := r.client(n).Grant(ctx, 3600)
			if err == nil {
				leases[n] = granted.ID
			}
			return err
		})
	}
	if err := granting.Wait(); err != nil {
		return err
	}
	_, err := r.saturate(ctx, "Put with 10,000 leases", manyClients, func(ctx context.Context, client int) error {
		_, err := r.client(client).Put(ctx, key(rand.N(keyCount)), randomValue(valueSize), clientv3.WithLease(leases[rand.N(len(leases))]))
		return err
	})
	return err
}

// audience is a set of watchers that count their events.
type audience struct {
	rig     *rig
	ctx     context.Context
	streams map[*clientv3.Client]clientv3.Watcher
	group   errgroup.Group
	events  atomic.Int64
}

func (r *rig) newAudience(ctx context.Context) *audience {
	return &audience{rig: r, ctx: ctx, streams: map[*clientv3.Client]clientv3.Watcher{}}
}

func (a *audience) watch(client *clientv3.Client, key string, options ...clientv3.OpOption) {
	if a.streams[client] == nil {
		a.streams[client] = clientv3.NewWatcher(client)
	}
	responses := a.streams[client].Watch(a.ctx, key, append(options, clientv3.WithCreatedNotify())...)
	<-responses
	a.group.Go(func() error {
		for response := range responses {
			a.events.Add(int64(len(response.Events)))
		}
		return nil
	})
}

// await shows that no speed was gained by dropping events.
func (a *audience) await(ctx context.Context, want int64) error {
	return a.rig.Await(ctx, "the watchers", func(context.Context) error {
		if got := a.events.Load(); got != want {
			return fmt.Errorf("%d events of %d have arrived", got, want)
		}
		return nil
	})
}

// leave closes the streams whole. etcd's client reads nothing while it sends, so
// cancelling some 30,000 watchers one by one deadlocks it with etcd.
func (a *audience) leave() {
	for _, stream := range a.streams {
		_ = stream.Close() // it reports only how the stream ended
	}
	_ = a.group.Wait() // its goroutines return no error
}
