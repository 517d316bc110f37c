package main

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// deletedRange lists, 3,000 times, a prefix whose 200,000 keys were deleted and
// compacted.
var deletedRange = overload{
	name: "deleted-range", members: 1,
	targets: []target{nearEtcd(elapsed)},
	run: func(ctx context.Context, s *strain) error {
		const lists, keysPerDelete = 3000, 100_000
		keys := 200_000 * s.size
		err := s.fill(ctx, keys, smallValue)
		for from := 0; from < keys && err == nil; from += keysPerDelete {
			_, err = s.client(0).Delete(ctx, key(from), clientv3.WithRange(key(from+keysPerDelete)))
		}
		// A compaction keeps the deletions of its own revision.
		if err == nil {
			_, err = s.client(0).Put(ctx, "/other", "")
		}
		if err == nil {
			err = s.compact(ctx)
		}
		if err != nil {
			return err
		}
		return s.measure(ctx, func(ctx context.Context) error {
			for range lists {
				list, err := s.client(0).Get(ctx, prefix, clientv3.WithPrefix())
				if err != nil {
					return err
				}
				s.count(expectKeys(list, 0, 0))
			}
			return nil
		})
	},
}
