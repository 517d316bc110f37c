package main

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// movedWatchers stops a member whose 3,000 watchers have matched none of the
// last 100,000 writes. Their client resumes each on another member, from the
// revision at which it was created.
var movedWatchers = overload{
	name: "moved-watchers", members: 3,
	targets: []target{atMostPerSize(processorTime, 5)},
	run: func(ctx context.Context, s *strain) error {
		stopping := s.Members()[0]
		client, err := clientv3.New(stopping.ClientConfig())
		if err != nil {
			return err
		}
		defer func() { _ = client.Close() }()
		idle := s.idleWatchers(ctx, client, 3000*s.size)
		defer idle.leave()
		client.SetEndpoints(s.Endpoints()...)
		if err := s.fill(ctx, 100_000, smallValue); err != nil {
			return err
		}
		return s.measure(ctx, func(ctx context.Context) error {
			if err := stopping.Stop(ctx); err != nil {
				return err
			}
			return idle.wake(ctx, s.client(1))
		})
	},
}

// idleWatchers each watch a prefix of their own.
type idleWatchers struct {
	*audience
	count int
}

func idlePrefix(n int) string { return fmt.Sprintf("/idle/%08d/", n) }

func (s *strain) idleWatchers(ctx context.Context, client *clientv3.Client, count int) idleWatchers {
	idle := idleWatchers{s.newAudience(ctx), count}
	for n := range count {
		idle.watch(client, idlePrefix(n), clientv3.WithPrefix())
	}
	return idle
}

// wake writes every watcher's key, and waits for all the events.
func (w idleWatchers) wake(ctx context.Context, writer *clientv3.Client) error {
	for from := 0; from < w.count; from += keysPerTxn {
		var puts []clientv3.Op
		for n := from; n < min(from+keysPerTxn, w.count); n++ {
			puts = append(puts, clientv3.OpPut(idlePrefix(n)+"key", "value"))
		}
		if _, err := writer.Txn(ctx).Then(puts...).Commit(); err != nil {
			return err
		}
	}
	return w.await(ctx, int64(w.count))
}
