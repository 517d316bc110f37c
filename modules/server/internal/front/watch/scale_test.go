package watch

import (
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// These tests bound work by the rows read, which does not depend on the machine.

const otherWrites = 20_000

// putMany puts count keys under a prefix, in one revision each.
func (d *data) putMany(prefix string, count int) {
	d.write(func(w *mvcc.Writer) {
		for n := range count {
			_, err := w.Put(&pb.PutRequest{Key: fmt.Appendf(nil, "%s%06d", prefix, n)}, mvcc.Options{})
			check(d.t, err)
		}
	})
}

func (f *fixture) awaitSynced() {
	eventually(f.t, "every watcher is synced", func() bool { return f.service.Stats().SlowWatchers == 0 })
}

func (f *fixture) awaitDispatched() {
	eventually(f.t, "the store's revision is dispatched", func() bool {
		f.service.dispatcher.mu.Lock()
		defer f.service.dispatcher.mu.Unlock()
		return f.service.dispatcher.revision == f.store.Revision()
	})
}

func TestIdleWatchersResumeWithoutReadingHistory(t *testing.T) {
	const watchers = 300
	f := newFixture(t, Config{})
	f.putMany("idle/", watchers)
	from := f.store.Revision() + 1
	f.putMany("other/", otherWrites)
	c := f.connect()
	for n := range watchers {
		key := fmt.Sprintf("idle/%06d", n)
		c.create(key, key+"z", &create{StartRevision: from})
		c.next()
	}
	c.askProgress()
	c.expect(fmt.Sprintf("#-1 @%d", f.store.Revision()))
	if rows := f.historyRows.Load(); rows != 0 {
		t.Errorf("read %d rows of history", rows)
	}
}

func TestWatchersCatchUpTogether(t *testing.T) {
	const streams, watchersEach = 20, 10
	f := newFixture(t, Config{})
	f.putMany("busy/", 1000) // too many keys for the index to rule anything out
	from := f.store.Revision() + 1
	f.putMany("other/", otherWrites)
	f.apply("busy/x=1")
	f.awaitDispatched()

	// They arrive while the scanner is at work, each from a revision of its own.
	f.historyGate.Lock()
	var clients []client
	for s := range streams {
		c := f.connect()
		for n := range watchersEach {
			c.create("busy/", "busy0", &create{StartRevision: from + int64(s*watchersEach+n)})
			c.next()
		}
		clients = append(clients, c)
	}
	f.historyGate.Unlock()
	for _, c := range clients {
		for range watchersEach {
			if got := describe(c.next()); !strings.HasSuffix(got, fmt.Sprintf("@%d %[1]d:busy/x=1", f.store.Revision())) {
				t.Fatal(got)
			}
		}
	}
	if rows := f.historyRows.Load(); rows < otherWrites || rows > 3*otherWrites {
		t.Errorf("%d watchers read %d rows of a history of %d", streams*watchersEach, rows, otherWrites)
	}
}

func TestWatchersReadOnceWhatTheDispatcherMissed(t *testing.T) {
	const watchers = 200
	f := newFixture(t, Config{})
	c := f.connect()
	for n := range watchers {
		c.create(fmt.Sprintf("idle/%d/", n), fmt.Sprintf("idle/%d0", n), &create{})
		c.next()
	}
	leader := newData(t)
	leader.putMany("other/", otherWrites)
	leader.apply("idle/7/a=1")
	f.install(leader)
	c.expect(fmt.Sprintf("#7 @%d %[1]d:idle/7/a=1", f.store.Revision()))
	f.awaitSynced()
	if rows := leader.historyRows.Load(); rows < otherWrites || rows > otherWrites+otherWrites/10 {
		t.Errorf("%d watchers read %d rows of a history of %d", watchers, rows, otherWrites)
	}
}

func TestLongScanDoesNotStarveAShortOne(t *testing.T) {
	f := newFixture(t, Config{})
	f.putMany("busy/", 1000)
	from := f.store.Revision() + 1
	f.putMany("other/", 3*otherWrites)
	f.apply("busy/x=1")
	f.awaitDispatched()
	f.historyGate.Lock()
	c := f.connect()
	c.create("busy/", "busy0", &create{StartRevision: from})
	eventually(t, "the scanner has begun", func() bool { return f.historyRows.Load() > 0 })
	c.create("busy/", "busy0", &create{StartRevision: f.store.Revision()})
	c.next()
	c.next()
	eventually(t, "the scanner can see both", func() bool {
		f.service.dispatcher.mu.Lock()
		defer f.service.dispatcher.mu.Unlock()
		return len(f.service.dispatcher.toScan) > 0
	})
	f.historyGate.Unlock()
	if first := c.next(); first.WatchId != 1 {
		t.Errorf("the first to catch up was %s", describe(first))
	}
}

func TestFailureToReadHistoryEndsTheStream(t *testing.T) {
	f := newFixture(t, Config{})
	c := f.connect()
	c.create("a", "", &create{})
	c.next()
	f.store.Close()
	f.service.updates.post(mvcc.Update{Revision: 2, Reloaded: true})
	if resp, err := c.Recv(); err == nil {
		t.Error(describe(resp))
	}
}
