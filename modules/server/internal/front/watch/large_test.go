package watch

import (
	"fmt"
	"runtime"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const manyKeys = 80_000

func manyKey(n int) string { return fmt.Sprintf("k%05d", n) }

// deleteMany deletes manyKeys in one revision, between two puts of "k", and returns that revision.
func deleteMany(f *fixture, watch func()) (revision int64) {
	f.write(func(w *mvcc.Writer) {
		for n := range manyKeys {
			_, err := w.Put(&pb.PutRequest{Key: []byte(manyKey(n)), Value: []byte("v")}, mvcc.Options{})
			check(f.t, err)
		}
	})
	watch()
	f.write(func(w *mvcc.Writer) {
		_, err := w.Put(&pb.PutRequest{Key: []byte("k")}, mvcc.Options{})
		check(f.t, err)
		_, err = w.DeleteRange(&pb.DeleteRangeRequest{Key: []byte("k0"), RangeEnd: []byte("l")}, mvcc.Options{})
		check(f.t, err)
		revision = w.Revision()
	})
	f.apply("k=end")
	return revision
}

func TestEveryWatcherGetsItsPartOfAHugeRevision(t *testing.T) {
	f := newFixture(t, Config{FragmentBytes: 256 << 10})
	watchers := []struct {
		key, end string
		request  *create
		// The watcher gets the deletions from first on, and as many puts.
		first, deletions, puts int
		client
	}{
		{key: "k", end: "l", request: &create{}, deletions: manyKeys, puts: 2},
		{key: "k", end: "l", request: &create{Fragment: true}, deletions: manyKeys, puts: 2},
		{key: "k", end: "l", request: &create{PrevKv: true}, deletions: manyKeys, puts: 2},
		{key: "k", end: "l", request: &create{Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NODELETE}}, puts: 2},
		{key: "k5", end: "k6", request: &create{}, first: 50_000, deletions: 10_000},
		{key: manyKey(70_000), request: &create{PrevKv: true}, first: 70_000, deletions: 1},
	}
	revision := deleteMany(f, func() {
		for i := range watchers {
			w := &watchers[i]
			w.client = f.connect()
			w.create(w.key, w.end, w.request)
			w.next()
		}
	})
	total := 0
	for i, w := range watchers {
		deletions, puts := 0, 0
		for deletions < w.deletions || puts < w.puts {
			resp := w.next()
			for _, e := range resp.Events {
				if e.Kv.Version > 0 {
					puts++
					continue
				}
				if string(e.Kv.Key) != manyKey(w.first+deletions) || e.Kv.ModRevision != revision || (e.PrevKv != nil) != w.request.PrevKv {
					t.Fatalf("watcher %d: deletion %d is %v", i, deletions, e)
				}
				deletions++
			}
			if midway := 0 < deletions && deletions < w.deletions; midway != resp.Fragment || midway && !w.request.Fragment {
				t.Fatalf("watcher %d: a response ends after %d deletions; a fragment: %t", i, deletions, resp.Fragment)
			}
		}
		if total += deletions + puts; deletions != w.deletions || puts != w.puts {
			t.Errorf("watcher %d got %d deletions and %d puts", i, deletions, puts)
		}
	}
	eventually(t, "every event is counted", func() bool { return f.service.eventsSent.Load() == int64(total) })
	if events, err := f.service.Await(t.Context(), []byte("k"), []byte("l"), revision); err != nil || len(events) != manyKeys {
		t.Errorf("Await got %d events, %v", len(events), err)
	}
}

func TestAHugeRevisionTakesLittleMoreMemoryThanItsResponse(t *testing.T) {
	const maxBytesForEach = 100
	liveHeap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	f := newFixture(t, Config{})
	revision, before := deleteMany(f, func() {}), liveHeap()
	f.connect().create("k", "l", &create{StartRevision: revision}) // and reads nothing
	eventually(t, "the response is being sent", func() bool { return f.service.eventsSent.Load() >= manyKeys })
	if held := liveHeap() - before; held > manyKeys*maxBytesForEach {
		t.Errorf("each event takes %d bytes", held/manyKeys)
	}
}

func TestAWatcherInAGapGetsNothingOfAHugeRevision(t *testing.T) {
	f := newFixture(t, Config{})
	deleteMany(f, func() { f.write(func(w *mvcc.Writer) { w.Jump(100_000) }) })
	c := f.connect()
	c.create("k", "l", &create{StartRevision: 99_999})
	c.next()
	c.expect("#0 @0 canceled compacted at 100000")
	c.create("other", "", &create{})
	if resp := c.next(); !resp.Created {
		t.Errorf("%d events followed the cancellation", len(resp.Events))
	}
}
