package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

const (
	prefix    = "/bench/"
	valueSize = 256

	loaders    = 8
	keysPerTxn = 100
)

func key(n int) string { return fmt.Sprintf("%s%08d", prefix, n) }

// randomValue returns bytes that no compression shrinks.
func randomValue(size int) string { return valueFrom(rand.Uint64, size) }

func valueFrom(random func() uint64, size int) string {
	value := make([]byte, 0, size+8)
	for len(value) < size {
		value = binary.LittleEndian.AppendUint64(value, random())
	}
	return string(value[:size])
}

// fill writes the keys from 0 up to count, in transactions.
func (r *rig) fill(ctx context.Context, count int, value func(n int) string) error {
	return r.load(ctx, count, func(n int) clientv3.Op { return clientv3.OpPut(key(n), value(n)) })
}

// load sends count puts, in transactions.
func (r *rig) load(ctx context.Context, count int, put func(n int) clientv3.Op) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for loader := range loaders {
		group.Go(func() error {
			for {
				from := int(next.Add(keysPerTxn)) - keysPerTxn
				if from >= count {
					return nil
				}
				var puts []clientv3.Op
				for n := from; n < min(from+keysPerTxn, count); n++ {
					puts = append(puts, put(n))
				}
				if _, err := r.client(loader).Txn(ctx).Then(puts...).Commit(); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

func smallValue(int) string { return randomValue(valueSize) }

// request is one call by a numbered client.
type request func(ctx context.Context, client int) error

// latencies must be sorted for a percentile.
type latencies []time.Duration

func (l latencies) percentile(p float64) float64 {
	return milliseconds(l[min(len(l)-1, int(p/100*float64(len(l))))])
}

// repeat has each client send requests back to back, at least one, for as long
// as during runs. Any failure ends the trial.
func repeat(ctx context.Context, clients int, send request, during func(context.Context) error) (latencies, error) {
	var over atomic.Bool
	taken := make([]latencies, clients)
	group, ctx := errgroup.WithContext(ctx)
	for client := range clients {
		group.Go(func() error {
			for last := false; !last; last = over.Load() {
				began := time.Now()
				if err := send(ctx, client); err != nil {
					return err
				}
				taken[client] = append(taken[client], time.Since(began))
			}
			return nil
		})
	}
	group.Go(func() error {
		defer over.Store(true)
		return during(ctx)
	})
	err := group.Wait()
	return slices.Sorted(slices.Values(slices.Concat(taken...))), err
}

func pause(length time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(length):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
