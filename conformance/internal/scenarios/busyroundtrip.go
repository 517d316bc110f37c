package scenarios

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/load"
)

func (s *suite) busyRoundTripSpecs() {
	p := pair{older: v36, newer: s.newest()}
	text := fmt.Sprintf("goes from %s to %s and back with 3,000 watchers, 1,000 leases and writers that never pause", p.older, p.newer)
	s.spec(text, tags(p.up(), p.down()), func(f *fixture) {
		f.setup.start(p.older)
		watchers := startPrefixWatchers(f, 3000)
		f.load.start(load.Config{Writers: 64, Interval: time.Nanosecond, Registers: 256, Leases: 1000})
		stopWriting := watchers.startWriting(f)

		f.versions.roll(p.newer)
		f.versions.downgrade(p.older)
		// By their fourth renewal, the leases have outlived their TTL.
		must(f.load.AwaitRenewals(f.ctx(), 4))

		must(stopWriting())
		f.check.finishPlanned()
		watchers.expectEveryWrite(f)
	})
}

// prefixWatchers each watch a prefix of their own, so that they match few of
// the writes, and resume from old revisions when their member stops.
type prefixWatchers struct {
	mu sync.Mutex
	// written and received hold the revisions of each watcher's key.
	written, received [][]int64
	// failure is the first error of a watch.
	failure error
}

func watchedPrefix(n int) string { return fmt.Sprintf("/watched/%05d/", n) }

func startPrefixWatchers(f *fixture, count int) *prefixWatchers {
	ginkgo.GinkgoHelper()
	const watchersPerClient = 100
	w := &prefixWatchers{written: make([][]int64, count), received: make([][]int64, count)}
	from := got(f.client().Get(f.ctx(), watchedPrefix(0))).Header.Revision + 1
	ctx, cancel := context.WithCancel(f.specContext)
	var readers sync.WaitGroup
	ginkgo.DeferCleanup(func() { cancel(); readers.Wait() })
	var client *clientv3.Client
	for n := range count {
		if n%watchersPerClient == 0 {
			client = f.dial(f.cluster.ClientConfig())
		}
		responses := client.Watch(ctx, watchedPrefix(n), clientv3.WithPrefix(), clientv3.WithRev(from))
		readers.Go(func() {
			for response := range responses {
				w.receive(n, &response)
			}
		})
	}
	return w
}

func (w *prefixWatchers) receive(n int, response *clientv3.WatchResponse) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil {
		w.failure = response.Err()
	}
	for _, event := range response.Events {
		w.received[n] = append(w.received[n], event.Kv.ModRevision)
	}
}

// write changes the keys of some watchers, in one revision.
func (w *prefixWatchers) write(ctx context.Context, client *clientv3.Client, first, count int) error {
	var puts []clientv3.Op
	for n := first; n < first+count; n++ {
		puts = append(puts, clientv3.OpPut(watchedPrefix(n)+"key", "value"))
	}
	response, err := client.Txn(ctx).Then(puts...).Commit()
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for n := first; n < first+count; n++ {
		w.written[n] = append(w.written[n], response.Header.Revision)
	}
	return nil
}

// startWriting goes round the first half of the watchers, and leaves the others
// idle. stop then writes once more for every watcher, and returns the first failure.
func (w *prefixWatchers) startWriting(f *fixture) (stop func() error) {
	const keysPerWrite = 50
	client, count := f.client(), len(w.written)
	writing, cancel := context.WithCancel(f.specContext)
	var writer sync.WaitGroup
	var err error
	writer.Go(func() {
		for n := 0; err == nil && writing.Err() == nil; n = (n + keysPerWrite) % (count / 2) {
			err = w.write(f.specContext, client, n, keysPerWrite)
		}
	})
	ginkgo.DeferCleanup(func() { cancel(); writer.Wait() })
	return func() error {
		cancel()
		writer.Wait()
		for n := 0; err == nil && n < count; n += keysPerWrite {
			err = w.write(f.ctx(), client, n, keysPerWrite)
		}
		return err
	}
}

// expectEveryWrite waits until each watcher has had the last write of its key,
// and checks that it has had exactly the writes that were made, in order.
func (w *prefixWatchers) expectEveryWrite(f *fixture) {
	ginkgo.GinkgoHelper()
	f.eventually(func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.failure != nil {
			return gomega.StopTrying("a watch failed").Wrap(w.failure)
		}
		for n, written := range w.written {
			if !slices.Equal(w.received[n], written) {
				return fmt.Errorf("the watcher of %s had the revisions %v, and not %v", watchedPrefix(n), w.received[n], written)
			}
		}
		return nil
	}).Should(gomega.Succeed())
}
