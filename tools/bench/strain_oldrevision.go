package main

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// roomyQuota is for cases that store more than the benchmark's quota at ten times
// their size.
const roomyQuota = "--quota-backend-bytes=17179869184"

// oldRevision lists the names of 200,000 keys of 1 KB as they were before each
// was rewritten twice.
var oldRevision = overload{
	name: "keys-at-old-revision", members: 1, flags: []string{roomyQuota},
	targets: []target{atMostPerSize(processorTime, 1.5)},
	run: func(ctx context.Context, s *strain) error {
		keys, value := 200_000*s.size, func(int) string { return randomValue(1000) }
		if err := s.fill(ctx, keys, value); err != nil {
			return err
		}
		old, err := s.client(0).Get(ctx, prefix)
		for i := 0; i < 2 && err == nil; i++ {
			err = s.fill(ctx, keys, value)
		}
		if err == nil {
			err = s.awaitIdle(ctx)
		}
		if err != nil {
			return err
		}
		return s.measure(ctx, func(ctx context.Context) error {
			list, err := s.client(0).Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithRev(old.Header.Revision))
			if err != nil {
				return err
			}
			s.count(expectKeys(list, keys, keys))
			for n, kv := range list.Kvs {
				if string(kv.Key) != key(n) || kv.Version != 1 {
					s.count(fmt.Errorf("key %d of the list is %q, at version %d", n, kv.Key, kv.Version))
				}
			}
			return nil
		})
	},
}

// awaitIdle waits for the background work that the preparation has left.
func (s *strain) awaitIdle(ctx context.Context) error {
	const period = 250 * time.Millisecond
	for {
		before := s.monitor.sample().processor
		if err := pause(period)(ctx); err != nil || s.monitor.sample().processor-before <= period/10 {
			return err
		}
	}
}

func expectKeys(list *clientv3.GetResponse, returned, counted int) error {
	if len(list.Kvs) != returned || list.Count != int64(counted) {
		return fmt.Errorf("a list has %d keys of %d, and not %d of %d", len(list.Kvs), list.Count, returned, counted)
	}
	return nil
}
