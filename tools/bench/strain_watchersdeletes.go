package main

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

// watchersBesideDeletes sends two deletes of 120,000 keys at once, beside 500
// watchers and a few writers of other keys, and waits until each watcher has had
// a later event.
var watchersBesideDeletes = overload{
	name: "watchers-beside-deletes", members: 1,
	targets: []target{nearEtcd(elapsed)},
	run: func(ctx context.Context, s *strain) error {
		const keysEach = 120_000
		if err := s.fill(ctx, 2*keysEach, smallValue); err != nil {
			return err
		}
		idle := s.idleWatchers(ctx, s.client(0), 500*s.size)
		defer idle.leave()
		return s.measure(ctx, func(ctx context.Context) error {
			// The writes that follow a large one closely are what overflows a queue.
			_, err := repeat(ctx, loaders, s.putOther, func(ctx context.Context) error {
				var deletes errgroup.Group
				for _, from := range []int{0, keysEach} {
					deletes.Go(func() error {
						_, err := s.client(0).Delete(ctx, key(from), clientv3.WithRange(key(from+keysEach)))
						return err
					})
				}
				return deletes.Wait()
			})
			s.count(err)
			return idle.wake(ctx, s.client(0))
		})
	},
}

func (s *strain) putOther(ctx context.Context, client int) error {
	_, err := s.client(client).Put(ctx, fmt.Sprintf("/other/%d", client), "value")
	return err
}
