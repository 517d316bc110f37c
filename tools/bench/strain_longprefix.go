package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// longPrefix reads one key among 10,000 that share their first 2,100 bytes, 1,500
// times: by its name, as a prefix, and as the first of those that follow it.
var longPrefix = overload{
	name: "long-prefix", members: 1,
	targets: []target{nearEtcd(elapsed)},
	run: func(ctx context.Context, s *strain) error {
		const reads = 1500
		keys, shared := 10_000*s.size, strings.Repeat("p", 2100)
		for from := 0; from < keys; from += keysPerTxn {
			var puts []clientv3.Op
			for n := range keysPerTxn {
				puts = append(puts, clientv3.OpPut(shared+key(from+n), "v"))
			}
			if _, err := s.client(0).Txn(ctx).Then(puts...).Commit(); err != nil {
				return err
			}
		}
		if err := s.awaitIdle(ctx); err != nil {
			return err
		}
		return s.measure(ctx, func(ctx context.Context) error {
			for i := range reads {
				n, counted, began := rand.N(keys), 1, time.Now()
				var options []clientv3.OpOption
				switch i % 3 {
				case 0:
					options = append(options, clientv3.WithPrefix())
				case 1:
					options, counted = append(options, clientv3.WithFromKey(), clientv3.WithLimit(1)), keys-n
				}
				list, err := s.client(0).Get(ctx, shared+key(n), options...)
				if err != nil {
					return err
				}
				if i == 0 {
					s.record("first read, ms", milliseconds(time.Since(began)))
				}
				if err = expectKeys(list, 1, counted); err == nil && string(list.Kvs[0].Key) != shared+key(n) {
					err = fmt.Errorf("the read of key %d gave another", n)
				}
				s.count(err)
			}
			return nil
		})
	},
}
