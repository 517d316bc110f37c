package main

import (
	"context"
	"fmt"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

// audience is a set of watchers that count their events.
type audience struct {
	rig     *rig
	ctx     context.Context
	streams map[*clientv3.Client]clientv3.Watcher
	group   errgroup.Group
	events  atomic.Int64
}

func (r *rig) newAudience(ctx context.Context) *audience {
	return &audience{rig: r, ctx: ctx, streams: map[*clientv3.Client]clientv3.Watcher{}}
}

func (a *audience) watch(client *clientv3.Client, key string, options ...clientv3.OpOption) {
	if a.streams[client] == nil {
		a.streams[client] = clientv3.NewWatcher(client)
	}
	responses := a.streams[client].Watch(a.ctx, key, append(options, clientv3.WithCreatedNotify())...)
	<-responses
	a.group.Go(func() error {
		for response := range responses {
			a.events.Add(int64(len(response.Events)))
		}
		return nil
	})
}

// await shows that no speed was gained by dropping events.
func (a *audience) await(ctx context.Context, want int64) error {
	return a.rig.Await(ctx, "the watchers", func(context.Context) error {
		if got := a.events.Load(); got != want {
			return fmt.Errorf("%d events of %d have arrived", got, want)
		}
		return nil
	})
}

// leave closes the streams whole. etcd's client reads nothing while it sends, so
// cancelling some 30,000 watchers one by one deadlocks it with etcd.
func (a *audience) leave() {
	for _, stream := range a.streams {
		_ = stream.Close() // it reports only how the stream ended
	}
	_ = a.group.Wait() // its goroutines return no error
}
