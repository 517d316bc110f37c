package main

import (
	"context"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// amplifiedTxns sends 24 small transactions at once, each of which writes 64 stored
// values of 1 MiB again. The member is then killed, and must start again.
var amplifiedTxns = overload{
	name: "amplified-txns", members: 1, oneSize: true,
	targets: []target{atMost(peakMemory, 1500)},
	run: func(ctx context.Context, s *strain) error {
		const txns, keys = 24, 64
		client, value := s.client(0), randomValue(1<<20)
		var rewrites []clientv3.Op
		for n := range keys {
			if _, err := client.Put(ctx, key(n), value); err != nil {
				return err
			}
			rewrites = append(rewrites, clientv3.OpPut(key(n), "", clientv3.WithIgnoreValue()))
		}
		return s.measure(ctx, func(ctx context.Context) error {
			var writers sync.WaitGroup
			for range txns {
				writers.Go(func() {
					_, err := client.Txn(ctx).Then(rewrites...).Commit()
					s.count(err)
				})
			}
			writers.Wait()
			m := s.Members()[0]
			m.Kill()
			return m.Restart(ctx)
		})
	},
}
