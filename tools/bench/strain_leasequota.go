package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// leasesOverQuota asks for 300,000 leases under a quota of 4 MiB, and expects to be
// refused for lack of space. Each client stops at its first refusal.
var leasesOverQuota = overload{
	name: "leases-over-quota", members: 1, flags: []string{"--quota-backend-bytes=4194304"},
	targets: []target{nearEtcd(elapsed)},
	run: func(ctx context.Context, s *strain) error {
		const clients, ttl = 64, 3600
		wanted := int64(300_000 * s.size)
		var asked, granted atomic.Int64
		err := s.measure(ctx, func(ctx context.Context) error {
			var granters sync.WaitGroup
			for range clients {
				granters.Go(func() {
					for asked.Add(1) <= wanted {
						if _, err := s.client(0).Grant(ctx, ttl); err != nil {
							if !errors.Is(err, rpctypes.ErrNoSpace) {
								s.count(err)
							}
							return
						}
						granted.Add(1)
					}
				})
			}
			granters.Wait()
			return nil
		})
		if granted.Load() == wanted {
			s.count(fmt.Errorf("all %d leases were granted", wanted))
		}
		s.record("leases granted", float64(granted.Load()))
		return err
	},
}
