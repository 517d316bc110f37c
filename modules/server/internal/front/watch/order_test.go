package watch

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// follower checks one watcher of a store whose every revision puts a and b.
type follower struct{ through int64 }

func (f *follower) accept(r *pb.WatchResponse) error {
	if len(r.Events) == 0 && r.Header.Revision != f.through || len(r.Events)%2 != 0 || r.Canceled {
		return fmt.Errorf("after revision %d: %s", f.through, describe(r))
	}
	for pair := range slices.Chunk(r.Events, 2) {
		if f.through++; pair[0].Kv.ModRevision != f.through || pair[1].Kv.ModRevision != f.through {
			return fmt.Errorf("revision %d is due: %s", f.through, describe(r))
		}
	}
	return nil
}

func TestFollowerSeesFaults(t *testing.T) {
	for name, revisions := range map[string][]int64{"gap": {3, 3}, "repeat": {1, 1}, "split": {2}, "early progress": nil} {
		r := &pb.WatchResponse{Header: &pb.ResponseHeader{Revision: 2}}
		for _, revision := range revisions {
			r.Events = append(r.Events, &mvccpb.Event{Kv: &mvccpb.KeyValue{ModRevision: revision}})
		}
		if (&follower{through: 1}).accept(r) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

// follow reads until every watcher has reached the last revision.
func follow(c client, starts []int64, last int64) error {
	followers := make([]follower, len(starts))
	for id, start := range starts {
		followers[id].through = start - 1
	}
	for created := 0; slices.ContainsFunc(followers, func(f follower) bool { return f.through < last }); {
		r, err := c.Recv()
		switch {
		case err != nil:
		case r.Created:
			created++
		case r.WatchId != int64(noID):
			err = followers[r.WatchId].accept(r)
		default:
			for id := 0; id < created && err == nil; id++ {
				err = followers[id].accept(r)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestNoGapRepeatOrEarlyProgressUnderLoad(t *testing.T) {
	tight := defaultLimits
	tight.queuedBytes, tight.sendingBytes = 16<<10, 16<<10
	for name, bounds := range map[string]limits{"default limits": defaultLimits, "tight limits": tight} {
		t.Run(name, func(t *testing.T) { testOrderUnderLoad(t, bounds) })
	}
}

func testOrderUnderLoad(t *testing.T, bounds limits) {
	const last, watchers = 2001, 10
	f, random := newLimitedFixture(t, Config{}, bounds), rand.New(rand.NewPCG(1, 1))
	c := f.connect()
	starts := make([]int64, watchers)
	for id := range starts {
		starts[id] = 2 + random.Int64N(int64(id*last/watchers+1))
	}
	var reader sync.WaitGroup
	reader.Go(func() {
		if err := follow(c, starts, last); err != nil {
			t.Error(err)
		}
	})
	for created := 0; f.store.Revision() < last; {
		if created < watchers && f.store.Revision() > int64(created*last/watchers) {
			c.create("a", "c", &create{StartRevision: starts[created], PrevKv: created%2 == 0})
			created++
		}
		f.apply("a=1 b=1", "a=2 b=2")
		switch random.IntN(20) {
		case 0:
			f.install(f.data)
		case 1, 2, 3, 4:
			c.askProgress()
		}
	}
	reader.Wait()
}

func TestProgressWaitsForQueuedEvents(t *testing.T) {
	f, value := newFixture(t, Config{}), strings.Repeat("v", 100<<10)
	c := f.connect()
	c.create("a", "c", &create{})
	eventually(t, "the watcher exists", func() bool { return f.service.Stats().Watchers == 1 })
	for range 40 { // many times the stream's share
		f.apply("a=" + value + " b=" + value)
	}
	f.awaitDispatched()
	c.askProgress()
	check(t, follow(c, []int64{2}, f.store.Revision()))
	c.expect(fmt.Sprintf("#-1 @%d", f.store.Revision()))
}

func TestFullUpdateQueueNeitherBlocksTheWriterNorLosesEvents(t *testing.T) {
	f, value := newFixture(t, Config{}), strings.Repeat("v", 1<<20)
	c := f.connect()
	c.create("a", "c", &create{})
	c.next()
	f.service.dispatcher.mu.Lock()
	for range updateQueueBytes >> 20 {
		f.apply("a=1 b=1 unwatched=" + value)
	}
	f.service.updates.mu.Lock()
	held := f.service.updates.bytes
	f.service.updates.mu.Unlock()
	f.service.dispatcher.mu.Unlock()
	if held > updateQueueBytes+3<<20 {
		t.Errorf("the queue holds %d bytes", held)
	}
	check(t, follow(c, []int64{2}, f.store.Revision()))
}

func TestIndexAgreesWithAScan(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	key := func() []byte { return []byte{byte(random.IntN(8)), byte(random.IntN(8))}[:1+random.IntN(2)] }
	var x index
	var all []*watcher
	for serial := range uint64(2000) {
		if i := random.IntN(200); i < len(all) {
			x.remove(all[i])
			all = slices.Delete(all, i, i+1)
		} else {
			w := &watcher{serial: serial, span: mvcc.NewSpan(key(), [][]byte{nil, nil, key(), key(), {0}}[random.IntN(5)])}
			x.insert(w)
			all = append(all, w)
		}
		probe := key()
		want := slices.DeleteFunc(slices.Clone(all), func(w *watcher) bool { return !w.span.Contains(probe) })
		slices.SortFunc(want, order)
		var got []*watcher
		x.match(probe, func(w *watcher) bool { got = append(got, w); return true })
		if !slices.Equal(got, want) {
			t.Fatalf("key %x matches %d watchers, want %d", probe, len(got), len(want))
		}
	}
}
