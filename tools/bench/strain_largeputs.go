package main

import (
	"context"
	"strings"
	"sync"
)

const snapshotsInstalled = "snapshots installed"

// largePuts has 96 clients put 1 MB six times each, spread over three members.
var largePuts = overload{
	name: "large-puts", members: 3, oneSize: true,
	targets: []target{atMost(snapshotsInstalled, 0)},
	run: func(ctx context.Context, s *strain) error {
		const clients, putsEach = 96, 6
		value := randomValue(1_000_000)
		err := s.measure(ctx, func(ctx context.Context) error {
			var writers sync.WaitGroup
			for client := range clients {
				writers.Go(func() {
					for range putsEach {
						_, err := s.client(client).Put(ctx, key(client), value)
						s.count(err)
					}
				})
			}
			writers.Wait()
			return nil
		})
		installed := 0
		for _, m := range s.Members() {
			// Rung's words, and etcd's.
			installed += strings.Count(m.Log(), "installed snapshot") + strings.Count(m.Log(), "applied snapshot")
		}
		s.record(snapshotsInstalled, float64(installed))
		return err
	},
}
