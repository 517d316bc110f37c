// Package load keeps a cluster busy through etcd's own Go client, and records
// what the clients saw for package check to judge.
//
// The load never repeats a request: each one is an [Operation] with an outcome.
// What etcd's client does by itself stays on. It repeats reads and resumes
// watches and keep-alives, but it does not repeat a write that may have been
// sent.
package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Config shapes a load. Every field but Client has a default.
type Config struct {
	Client clientv3.Config
	// Seed decides each writer's sequence of kinds and keys.
	Seed uint64
	// Prefix starts every key, and must be unused. The default is random.
	Prefix string
	// Writers is the number of clients that send one request at a time (4).
	Writers int
	// Interval is the least time from one call of a writer to its next (10 ms).
	Interval time.Duration
	// Timeout bounds each request (15 s).
	Timeout time.Duration
	// Registers is the number of shared keys (4).
	Registers int
	// ValueSize is the size of a value (512). Values compress well.
	ValueSize int
	// Watchers is the number of watches of all the load's keys (2, or None).
	Watchers int
	// Leases is the number of leases kept alive (2, or None).
	Leases int
	// LeaseTTL is in seconds (10).
	LeaseTTL int64
	// Pinned adds a writer and a reader for each endpoint, which use no other. The rest
	// soon all wait for a member that is cut off, and these keep both sides busy.
	Pinned bool
	// Rewind is how often the first watcher goes back to an older revision (never).
	Rewind time.Duration
	// ShortLeases adds a client that grants one [ShortLease] after another.
	ShortLeases bool
	// PlainEtcd is the first value of [Load.SetPlainEtcd].
	PlainEtcd bool
}

// These streams of the seed's random numbers are above those of the writers.
const (
	rewindStream = 1<<32 + iota
	shortLeaseStream
)

// None turns off [Config.Watchers] or [Config.Leases].
const None = -1

func (c Config) withDefaults() Config {
	c.Prefix = cmp.Or(c.Prefix, "/load/"+rand.Text()[:6]+"/")
	c.Writers = cmp.Or(c.Writers, 4)
	c.Interval = cmp.Or(c.Interval, 10*time.Millisecond)
	c.Timeout = cmp.Or(c.Timeout, 15*time.Second)
	c.Registers = cmp.Or(c.Registers, 4)
	c.ValueSize = cmp.Or(c.ValueSize, 512)
	c.Watchers = cmp.Or(c.Watchers, 2)
	c.Leases = cmp.Or(c.Leases, 2)
	c.LeaseTTL = cmp.Or(c.LeaseTTL, 10)
	return c
}

// Load is a running workload.
type Load struct {
	config Config
	client *clientv3.Client
	began  time.Time

	cancel      context.CancelFunc // ends every goroutine and request
	stopWriters context.CancelFunc // lets requests in flight finish
	stopping    <-chan struct{}    // closed by stopWriters
	writers     sync.WaitGroup
	streams     sync.WaitGroup

	// plainEtcd is set by SetPlainEtcd.
	plainEtcd atomic.Bool

	mu         sync.Mutex
	changed    chan struct{} // closed and replaced by each update
	operations []Operation
	counts     Summary
	watchers   []*watcher
	leases     []*Lease
	short      []ShortLease
	pinned     map[string]context.CancelFunc // by endpoint
	clients    int                           // counts the writers that have had an ID
}

// Start begins a load, which runs until Stop or Close. ctx bounds only the
// start. The caller must Close the load.
func Start(ctx context.Context, config Config) (*Load, error) {
	lifetime, cancel := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, cancel)()
	config = config.withDefaults()
	config.Client.Context = lifetime
	client, err := clientv3.New(config.Client)
	if err != nil {
		cancel()
		return nil, fmt.Errorf("connecting the load: %w", err)
	}
	writing, stopWriters := context.WithCancel(lifetime)
	l := &Load{
		config: config, client: client, began: time.Now(), cancel: cancel, stopWriters: stopWriters, stopping: writing.Done(),
		changed: make(chan struct{}), pinned: map[string]context.CancelFunc{},
	}
	l.SetPlainEtcd(config.PlainEtcd)

	if err := l.startStreams(lifetime); err != nil {
		l.Close()
		return nil, fmt.Errorf("starting the load: %w", err)
	}
	for range config.Writers {
		w := l.newWriter()
		l.writers.Go(func() { w.run(lifetime, mix) })
	}
	if config.ShortLeases {
		l.writers.Go(func() { l.grantShortLeases(lifetime) })
	}
	l.pin(config.Client.Endpoints)
	return l, nil
}

func (l *Load) startStreams(ctx context.Context) error {
	existing, err := l.client.Get(ctx, l.config.Prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	if existing.Count > 0 {
		return fmt.Errorf("%d keys already start with %q", existing.Count, l.config.Prefix)
	}
	// The leases' keys are written first, so that every event that a watcher
	// sees comes from a recorded operation or from an expiry.
	revision := existing.Header.Revision
	for id := range l.config.Leases {
		if revision, err = l.startLease(ctx, id); err != nil {
			return err
		}
	}
	for id := range l.config.Watchers {
		w := &watcher{load: l, id: id, watches: []Watch{{Watcher: id, From: revision + 1, Through: revision}}}
		l.watchers = append(l.watchers, w)
		l.streams.Go(func() { w.run(ctx) })
	}
	return nil
}

// SetEndpoints follows a change of membership.
func (l *Load) SetEndpoints(endpoints ...string) {
	l.client.SetEndpoints(endpoints...)
	l.pin(endpoints)
}

// SetPlainEtcd says whether an endpoint may be etcd itself. A member of that which is one entry
// behind refuses the simple token that another has just issued, and etcd's client then gives up the
// watch that it was resuming. The watcher goes on from its next revision.
func (l *Load) SetPlainEtcd(possible bool) { l.plainEtcd.Store(possible) }

// Hurry adds writers that each send some requests with no pause, and then end. It does not wait
// for them. A light load would seldom have a write in flight at a given moment.
func (l *Load) Hurry(writers, requests int) {
	for range writers {
		w := l.newWriter()
		l.writers.Go(func() {
			for i := 0; i < requests && !l.stopped(); i++ {
				w.perform(l.client.Ctx(), w.plan(Append))
			}
		})
	}
}

// Elapsed returns the present time, as a [History] counts it.
func (l *Load) Elapsed() time.Duration { return time.Since(l.began) }

// Progress counts the operations so far. It leaves out the latencies.
func (l *Load) Progress() Summary {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts
}

// AwaitWrites waits until n more writes have been acknowledged.
func (l *Load) AwaitWrites(ctx context.Context, n int) error {
	before := l.Progress()
	if err := l.await(ctx, func() bool { return l.counts.Writes >= before.Writes+n }); err != nil {
		now := l.Progress()
		return fmt.Errorf("waiting for %d writes, of which %d came, and %d errors: %w",
			n, now.Writes-before.Writes, now.Failed+now.Unknown-before.Failed-before.Unknown, err)
	}
	return nil
}

// stopped reports whether Stop or Close has been called.
func (l *Load) stopped() bool {
	select {
	case <-l.stopping:
		return true
	default:
		return false
	}
}

// update changes the recorded state and wakes every await.
func (l *Load) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	close(l.changed)
	l.changed = make(chan struct{})
}

// await waits for a condition on the recorded state.
func (l *Load) await(ctx context.Context, holds func() bool) error {
	for {
		l.mu.Lock()
		done, changed := holds(), l.changed
		l.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Stop lets the requests in flight finish, waits for the watchers to catch up,
// reads the final state, and returns the history. It needs a quorum. The leases
// stay alive until Close, so that the cluster's state then stands still.
//
// With an error it still returns what was recorded.
func (l *Load) Stop(ctx context.Context) (*History, error) {
	defer context.AfterFunc(ctx, l.cancel)()
	l.stopWriters()
	l.writers.Wait()

	history := &History{}
	end, err := l.writeEnd(ctx)
	if err == nil {
		// A watcher that falls short is for the checker to report.
		patience, cancel := context.WithTimeout(ctx, l.config.Timeout)
		_ = l.await(patience, func() bool {
			history.Watches = l.watchesOwed(end)
			return l.watchersReached(end)
		})
		cancel()
		history.Final, err = l.readFinal(ctx)
		err = errors.Join(err, l.probeLeases(ctx))
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	history.Operations, history.ShortLeases = l.operations, l.short
	if history.Watches == nil {
		history.Watches = l.watchesOwed(end)
	}
	for _, lease := range l.leases {
		history.Leases = append(history.Leases, *lease)
	}
	if err != nil {
		return history, fmt.Errorf("finishing the load: %w", err)
	}
	return history, nil
}

// writeEnd appends keys until one is acknowledged, and returns its revision.
func (l *Load) writeEnd(ctx context.Context) (int64, error) {
	w := l.newWriter()
	for {
		op := w.perform(ctx, w.plan(Append))
		if op.Outcome == Acknowledged {
			return op.Revision, nil
		}
		select {
		case <-ctx.Done():
			return 0, fmt.Errorf("the last write was not acknowledged: %s", op.Error)
		case <-time.After(l.config.Interval):
		}
	}
}

func (l *Load) readFinal(ctx context.Context) ([]Record, error) {
	var records []Record
	for from, end := l.config.Prefix, clientv3.GetPrefixRangeEnd(l.config.Prefix); ; {
		page, err := l.client.Get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(2000))
		if err != nil {
			return nil, err
		}
		for _, kv := range page.Kvs {
			records = append(records, l.recordOf(kv))
			from = string(kv.Key) + "\x00"
		}
		if !page.More {
			return records, nil
		}
	}
}

// Close abandons whatever is still running and waits for it.
func (l *Load) Close() {
	l.cancel()
	l.writers.Wait()
	l.streams.Wait()
	_ = l.client.Close()
}
