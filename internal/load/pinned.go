package load

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// pin gives each endpoint its own clients, if [Config.Pinned] asks for them, and ends
// those of any other.
func (l *Load) pin(endpoints []string) {
	if !l.config.Pinned || l.stopped() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, endpoint := range slices.Sorted(maps.Keys(l.pinned)) {
		if !slices.Contains(endpoints, endpoint) {
			l.pinned[endpoint]()
			delete(l.pinned, endpoint)
		}
	}
	for _, endpoint := range endpoints {
		if l.pinned[endpoint] == nil {
			ctx, cancel := context.WithCancel(l.client.Ctx())
			l.pinned[endpoint] = cancel
			l.writers.Go(func() { l.runPinned(ctx, endpoint) })
		}
	}
}

func (l *Load) runPinned(ctx context.Context, endpoint string) {
	config := l.config.Client
	config.Context, config.Endpoints = ctx, []string{endpoint}
	// A login can fail during a fault.
	client, err := clientv3.New(config)
	for ; err != nil; client, err = clientv3.New(config) {
		if !l.pause(ctx, l.config.Interval) {
			return
		}
	}
	defer func() { _ = client.Close() }()
	var both sync.WaitGroup
	for _, kinds := range [][]Kind{mix, {Get}} {
		w := l.newWriter()
		w.client = client
		both.Go(func() { w.run(ctx, kinds) })
	}
	both.Wait()
}

// pause waits, and reports whether a client is to go on.
func (l *Load) pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-l.stopping:
	case <-ctx.Done():
	case <-time.After(d):
		return true
	}
	return false
}
