package mvcc

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// A failure here means that released binaries cannot read the data, or that
// their hashes differ from this one's.
func TestRowFormatsAndHashArePinned(t *testing.T) {
	f := newFixture(t)
	f.write(func(w *Writer) {
		f.put(w, "k", "one")
		f.delete(w, "k", "")
		_, err := w.Put(&pb.PutRequest{Key: []byte("k"), Value: []byte("two"), Lease: 7}, Options{LeaseExists: leaseExists})
		check(t, err)
	})
	f.compact(2)
	f.runCompaction(toTheEnd)
	var got strings.Builder
	for _, table := range []backend.Table{tables.Store, tables.Keys, tables.History, tables.Counts, tables.LeaseKeys, tables.Hashes} {
		for _, r := range f.rows(table) {
			fmt.Fprintf(&got, "%d %x=%x\n", table, r.key, r.value)
		}
	}
	fmt.Fprintf(&got, "hash %08x\n", f.hash(0))
	const want = `5 7374617465=040301690302
6 6b=040001040703030300
7 000000000000000200000000=000102000300000000016b6f6e65
7 000000000000000300000000=020002000000016b
7 000000000000000400000000=000104070303000300016b74776f
8 01=010104
9 00000000000000076b=
10 0000000000000002=062d3da9
hash 8bdf3802
`
	if got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}

	compressed, err := hex.DecodeString("01" + "01020040" + "00000000" + "016b" + "40" + "0076" + "fa0100")
	check(t, err)
	if r, err := parseRow(link{}, compressed); err != nil {
		t.Error(err)
	} else if it, err := r.item(); err != nil || string(it.value) != strings.Repeat("v", 64) {
		t.Errorf("a compressed row reads as %q, %v", it.value, err)
	}
}

func TestOnlyValuesThatShrinkAreCompressed(t *testing.T) {
	f, noise := newFixture(t), make([]byte, 2048)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	f.write(func(w *Writer) {
		f.put(w, "noise", string(noise))
		f.put(w, "text", strings.Repeat("text", 512))
	})
	rows, before := f.rows(tables.History), f.hash(0)
	if IsCompressed(rows[0].value) || !IsCompressed(rows[1].value) || len(rows[1].value) > 100 {
		t.Errorf("the rows take %d and %d bytes", len(rows[0].value), len(rows[1].value))
	}
	if first, second := f.decompressAll(), f.decompressAll(); first != 1 || second != 0 || f.hash(0) != before {
		t.Errorf("two passes rewrote %d and %d rows; the hash went from %x to %x", first, second, before, f.hash(0))
	}
	check(t, f.audit())
}

func TestHashSeesEveryField(t *testing.T) {
	seen := map[uint32]bool{}
	for _, kv := range []*mvccpb.KeyValue{
		{Key: []byte("a"), Value: []byte("b"), Version: 1, CreateRevision: 2},
		{Key: []byte("c"), Value: []byte("b"), Version: 1, CreateRevision: 2},
		{Key: []byte("a"), Value: []byte("c"), Version: 1, CreateRevision: 2},
		{Key: []byte("ab"), Version: 1, CreateRevision: 2},
		{Key: []byte("a"), Value: []byte("b"), Version: 2, CreateRevision: 2},
		{Key: []byte("a"), Value: []byte("b"), Version: 1, CreateRevision: 3},
		{Key: []byte("a"), Value: []byte("b"), Version: 1, CreateRevision: 2, Lease: 1},
	} {
		sum := imported(t, 0, 0, Change{Revision: 3, KV: kv}).hash(0)
		if seen[sum] {
			t.Errorf("%v repeats a hash", kv)
		}
		seen[sum] = true
	}
}

func TestCompactionResumesAfterACrash(t *testing.T) {
	disk := backendtest.New()
	f := openFixture(t, disk)
	f.load(3 * compactionRows)
	f.write(func(w *Writer) { f.delete(w, "k", "l") })
	revision := f.Revision()
	f.compact(revision)
	want := f.hash(0)
	f.runCompaction(5)
	check(t, disk.Sync())

	f = openFixture(t, disk.Crash())
	if got := f.hash(0); got != want || f.Revision() != revision {
		t.Fatalf("after the crash: hash %x at %d, want %x at %d", got, f.Revision(), want, revision)
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := f.RunCompaction(ctx, f.update, func() bool { return false }); err != nil {
			t.Error(err)
			stop()
		}
	})
	err := f.AwaitCompaction(ctx, revision)
	stop()
	running.Wait()
	check(t, errors.Join(err, f.audit()))
	page, err := f.Events(t.Context(), spanEvents(Span{}, revision, true))
	check(t, err)
	if rows := len(f.rows(tables.History)); rows != 3*compactionRows || len(page.Events) != rows || len(f.rows(tables.Hashes)) != 0 {
		t.Errorf("%d rows, %d events and %d hashes remain", rows, len(page.Events), len(f.rows(tables.Hashes)))
	}
}

func TestCompactionDoesNotTouchAReplacementBackend(t *testing.T) {
	f, other := newFixture(t), newFixture(t)
	for _, s := range []*fixture{f, other} {
		s.write(func(w *Writer) { s.put(w, "k", "1"); s.put(w, "k", "2") })
	}
	f.compact(3)
	ctx, stop := context.WithCancel(t.Context())
	check(t, f.RunCompaction(ctx, func(write func(*Writer) error) error {
		defer stop()
		f.backend = other.backend
		return errors.Join(f.Load(f.backend), f.update(write))
	}, func() bool { return true }))
	if rows := f.rows(tables.History); len(rows) != 2 {
		t.Errorf("%d rows remain", len(rows))
	}
}

func TestACompactionLeavesTheHashOfItsRevision(t *testing.T) {
	f := newFixture(t)
	answer := func(at int64) Hash {
		h, err := f.HashKV(t.Context(), &pb.HashKVRequest{Revision: at})
		check(t, err)
		return Hash{h.Hash, h.HashRevision, h.CompactRevision}
	}
	// Some compactions are ordered before the one before has removed its rows.
	for _, physical := range []bool{true, false, false, true, true} {
		for range 3 {
			f.write(func(w *Writer) { f.put(w, "k", "v") })
		}
		at := f.Revision() - 1
		before := answer(at)
		f.compact(at)
		if physical {
			f.runCompaction(toTheEnd)
		}
		if after := answer(at); after != before || after.Sum == f.hash(at) {
			t.Errorf("the hash was %v and is %v; that of the retained rows is %d", before, after, f.hash(at))
		}
	}
}

func TestNewestCompactionHashesAreKept(t *testing.T) {
	f := newFixture(t)
	var want []Hash
	for range keptHashes + 2 {
		f.write(func(w *Writer) { f.put(w, "k", "old"); f.put(w, "k", "new") })
		at := f.Revision() - 1
		f.compact(at)
		want = append(want, Hash{f.hash(at), at, at})
		f.runCompaction(toTheEnd)
	}
	if got, err := f.CompactionHashes(); err != nil || fmt.Sprint(got) != fmt.Sprint(want[2:]) {
		t.Errorf("got %v, %v; want %v", got, err, want[2:])
	}
}

func TestBackendIsReleasedAfterItsLastRead(t *testing.T) {
	disk := backendtest.New()
	f := openFixture(t, disk)
	f.load(1)
	reading, err := f.acquire()
	check(t, err)
	f.load(1)
	released := f.current.Get().from.released
	check(t, f.Load(backendtest.New()))
	select {
	case <-released:
		t.Fatal("released during a read")
	default:
	}
	reading.release()
	<-released
	if n := disk.OpenViews(); n != 0 || f.Revision() != 1 {
		t.Errorf("%d views are open, at revision %d", n, f.Revision())
	}
	f.Close()
	if _, err := f.Range(t.Context(), &pb.RangeRequest{Key: []byte("k")}); !errors.Is(err, rpctypes.ErrGRPCStopped) {
		t.Errorf("a closed store answers %v", err)
	}
}

// Every revision writes the one key, so its newest change must be the header's.
func TestReadsAreConsistentBesideWrites(t *testing.T) {
	f := newFixture(t)
	f.load(1)
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for _, end := range []string{"", "", "l"} {
		readers.Go(func() {
			for ctx.Err() == nil {
				floor := f.Revision()
				resp, err := f.Range(t.Context(), &pb.RangeRequest{Key: []byte(numbered(0)), RangeEnd: []byte(end)})
				if err != nil || resp.Header.Revision < floor || resp.Kvs[0].ModRevision != resp.Header.Revision {
					t.Errorf("at revision %d or later: %v, %v", floor, resp, err)
					return
				}
			}
		})
	}
	for i := range 3000 {
		f.load(1)
		if i%3 == 0 {
			check(t, f.Load(f.backend)) // so that readers fill the cache
		}
	}
}

func TestDamagedRowsAreErrors(t *testing.T) {
	for name, damage := range map[string]func(b backend.Batch) error{
		"missing history": func(b backend.Batch) error { return b.Delete(tables.History, link{2, 0}.key()) },
		"short history":   func(b backend.Batch) error { return b.Put(tables.History, link{2, 0}.key(), []byte{0, 1}) },
		"short index":     func(b backend.Batch) error { return b.Put(tables.Keys, []byte(numbered(0)), []byte{2}) },
		"short count":     func(b backend.Batch) error { return b.Put(tables.Counts, []byte{lastBucket}, nil) },
	} {
		f := newFixture(t)
		f.load(3)
		f.rewrite(func(b backend.Batch) { check(t, damage(b)) })
		check(t, f.Load(f.backend)) // empties the cache
		if _, err := f.Range(t.Context(), &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l"), Limit: 1}); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzRows(f *testing.F) {
	f.Add([]byte{0, 1, 2, 0, 1, 0, 0, 0, 0, 1, 'k', 'v'})
	f.Add([]byte{1, 1, 2, 0, 64, 0, 0, 0, 0, 1, 'k', 64, 0, 'v', 0xfa, 1, 0})
	f.Fuzz(func(t *testing.T, value []byte) {
		_, _ = parseHead(nil, value)
		_, _ = parseBucket(value, value)
		if plain, changed, err := Decompress(value); err == nil && changed {
			if _, err := parseRow(link{}, plain); err != nil || IsCompressed(plain) {
				t.Errorf("%x decompresses to %x: %v", value, plain, err)
			}
		}
	})
}

func imported(t *testing.T, revision, compacted int64, changes ...Change) *fixture {
	b := backendtest.New()
	im := NewImporter(b)
	for _, c := range changes {
		check(t, im.Add(c))
	}
	_, err := im.Finish(revision, compacted)
	check(t, err)
	return openFixture(t, b)
}

func putChange(revision int64, key string, version int64) Change {
	return Change{Revision: revision, KV: &mvccpb.KeyValue{Key: []byte(key), Version: version, CreateRevision: 2}}
}

func TestImportToleratesWhatEtcdWrites(t *testing.T) {
	f := imported(t, 0, 1000,
		putChange(5, "a", 3), // its earlier changes are compacted
		Change{Revision: 6, Sub: 4, Deleted: true, KV: &mvccpb.KeyValue{Key: []byte("b")}},
		putChange(7, "a", 4),
		Change{Revision: 1000, KV: &mvccpb.KeyValue{}}, // a bumped revision
	)
	f.runCompaction(toTheEnd)
	check(t, f.audit())
	f.write(func(w *Writer) { f.put(w, "a", "") })
	resp := f.rangeKeys(&pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
	if resp.Count != 1 || resp.Kvs[0].Version != 5 || resp.Kvs[0].ModRevision != 1001 || len(f.rows(tables.History)) != 2 {
		t.Errorf("got %v, from %d rows", resp, len(f.rows(tables.History)))
	}
}

func TestImportRefusesBadInput(t *testing.T) {
	for name, bad := range map[string]Change{
		"out of order":  putChange(5, "b", 1),
		"no version":    putChange(6, "b", 0),
		"negative":      putChange(-6, "b", 1),
		"huge revision": putChange(maxImportedRevision+1, "b", 1),
	} {
		im := NewImporter(backendtest.New())
		check(t, im.Add(putChange(5, "a", 1)))
		if im.Add(bad) == nil {
			t.Errorf("%s: accepted", name)
		}
		im.Abort()
	}
	f := newFixture(t)
	f.load(1)
	if NewImporter(f.backend).Add(putChange(5, "a", 1)) == nil {
		t.Error("imported into a backend with keys")
	}
}
