package mvcc

import (
	"bytes"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

func TestARecentListReadsHistoryOnlyForValues(t *testing.T) {
	const keys = 300
	f := newFixture(t)
	f.recentChanges = true
	f.load(keys)
	old := f.Revision()
	f.load(keys)
	f.write(func(w *Writer) { f.delete(w, numbered(100), numbered(200)) })
	f.load(keys + 50)
	f.load(keys + 50)
	f.write(func(w *Writer) { f.delete(w, numbered(250), "l") })
	check(t, f.Load(f.backend))

	for req, want := range map[*pb.RangeRequest]int64{{CountOnly: true}: 0, {KeysOnly: true}: 0, {}: keys} {
		req.Key, req.RangeEnd, req.Revision = []byte("k"), []byte("l"), old
		f.backend.historyReads.Store(0)
		if resp := f.rangeKeys(req); resp.Count != keys || f.backend.historyReads.Load() != want {
			t.Errorf("%v counts %d and reads %d rows of History, want %d", req, resp.Count, f.backend.historyReads.Load(), want)
		}
	}
}

// Imported history may have any distances, and versions that do not follow each other.
func TestRecentChangesAgreeWithHistory(t *testing.T) {
	for seed := range uint64(60) {
		f, random := newFixture(t), rand.New(rand.NewPCG(seed, 0))
		key := []byte(strings.Repeat("k", 1+int(seed%2)*stemSize))
		var changes []Change
		last := Change{Revision: 1, Deleted: true}
		f.write(func(w *Writer) {
			for range 40 {
				c := Change{Revision: last.Revision + []int64{0, 1, 1, 200, 1 << 56}[random.IntN(5)], Sub: last.Sub + 1}
				c.KV = &mvccpb.KeyValue{Key: key, ModRevision: c.Revision}
				switch {
				case last.Deleted:
					c.KV.Version, c.KV.CreateRevision = 1, c.Revision
				case random.IntN(6) == 0:
					c.Deleted = true
				default:
					c.KV.Version, c.KV.CreateRevision = last.KV.Version+1+oneIf(random.IntN(8) == 0), last.KV.CreateRevision
				}
				if !c.Deleted {
					c.KV.Value, c.KV.Lease = make([]byte, random.IntN(200)), -oneIf(random.IntN(6) == 0)
				}
				w.RecentChanges = random.IntN(20) > 0
				check(t, w.Import([]Change{c}, false))
				changes, last = append(changes, c), c
			}
			w.JumpTo(last.Revision, 0)
		})
		for i, c := range changes[:len(changes)-1] {
			for _, revision := range []int64{c.Revision, changes[i+1].Revision - 1} {
				if changes[i+1].Revision == c.Revision {
					continue
				}
				var got meta
				check(t, f.current.Get().scan(t.Context(), Span{Start: []byte("k")}, revision, func(_ []byte, m meta) (bool, error) { got = m; return true, nil }))
				if want := c.item().meta; got != want && (got.live() || want.live()) {
					t.Fatalf("seed %d: at %d the key is %+v, want %+v", seed, revision, got, want)
				}
			}
		}
	}
}

func FuzzRecent(f *testing.F) {
	f.Add([]byte{9, 0, 3, 2, 0, 1, 3, 5, 0, 8, 0, 1, 6, 0, 1}, int64(3))
	f.Add([]byte{9, 0, 0, 2, 3, 0, 1, 8, 0xff}, int64(8))
	f.Fuzz(func(t *testing.T, value []byte, revision int64) {
		h, err := parseHead(nil, value)
		plain, changed, dropErr := DropRecent(value)
		if (err == nil) != (dropErr == nil) {
			t.Fatalf("%x parses with %v, and is lowered with %v", value, err, dropErr)
		}
		if err != nil {
			return
		}
		h.lookupAt(revision)
		bare, err := parseHead(nil, plain)
		check(t, err)
		if changed != (h.recent.size > 0) || !bytes.Equal(append(bare.append(nil), h.recent.bytes()...), h.append(nil)) {
			t.Fatalf("%x is lowered to %x", value, plain)
		}

		next := h.successor(item{meta: meta{at: link{revision: revision & math.MaxInt64}, version: 2, created: h.created}})
		next.follow(h)
		if m, entries := next.meta, (fields{rest: next.recent.bytes()}); m.at.revision >= h.at.revision && entries.earlier(&m) && m != h.meta {
			t.Fatalf("%+v comes back as %+v", h.meta, m)
		}
	})
}
