package main

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const slowestPut = "slowest put, ms"

// largeRestart starts a member that holds 512 MiB, which is 5 GiB at ten times the
// size, and puts 100 MB as soon as it is healthy.
var largeRestart = overload{
	name: "large-restart", members: 1, flags: []string{roomyQuota},
	targets: []target{nearEtcd(elapsed), atMost(slowestPut, 1000)},
	run: func(ctx context.Context, s *strain) error {
		const storedBytes, puts, putBytes = 8000, 1000, 100_000
		member := s.Members()[0]
		if err := s.fill(ctx, (512<<20)/storedBytes*s.size, func(int) string { return randomValue(storedBytes) }); err != nil {
			return err
		}
		if err := member.Stop(ctx); err != nil {
			return err
		}
		return s.measure(ctx, func(ctx context.Context) error {
			if err := startHealthy(ctx, member); err != nil {
				return err
			}
			// The old connection would wait before it dialled again.
			client, err := member.Client(ctx)
			if err != nil {
				return err
			}
			var writers errgroup.Group
			writers.SetLimit(4)
			taken := make([]time.Duration, puts)
			for n := range puts {
				writers.Go(func() error {
					value, began := randomValue(putBytes), time.Now()
					_, err := client.Put(ctx, key(n), value)
					taken[n] = time.Since(began)
					return err
				})
			}
			err = writers.Wait()
			s.record(slowestPut, milliseconds(slices.Max(taken)))
			return err
		})
	},
}
