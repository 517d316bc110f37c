package mvcc

import (
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestLargeDeleteFindsEveryHead(t *testing.T) {
	const keys = 2 * maxSpareHeads
	f, long := newFixture(t), numbered(500)+strings.Repeat("x", stemSize)
	f.load(keys)
	f.write(func(w *Writer) {
		for _, suffix := range "abcdef" {
			f.put(w, long+string(suffix), "v")
		}
		f.delete(w, numbered(100), numbered(110))
	})
	check(t, f.Load(f.backend)) // empties the cache
	f.write(func(w *Writer) {
		f.put(w, numbered(7), "new")
		resp, err := w.DeleteRange(&pb.DeleteRangeRequest{Key: []byte(numbered(1)), RangeEnd: []byte(numbered(keys - 1)), PrevKv: true}, Options{})
		check(t, err)
		if want := int64(keys - 2 - 10 + 6); resp.Deleted != want || string(resp.PrevKvs[6].Value) != "new" {
			t.Errorf("deleted %d keys of %d, the seventh of them %v", resp.Deleted, want, resp.PrevKvs[6])
		}
	})
	check(t, f.audit())
	if left := f.rangeKeys(&pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l")}); left.Count != 2 {
		t.Errorf("%d keys are left", left.Count)
	}
}

func TestKeysThatOutgrowEveryListAreDeletedInOrderInOneRevision(t *testing.T) {
	const keys, size = 48, stemCacheBytes / 32
	key := func(n int) string {
		if n == 0 || n == keys-1 {
			return fmt.Sprint(n) // before and after the stem
		}
		return fmt.Sprintf("1%*s%03d", stemSize, "", n) + strings.Repeat("x", size)
	}
	for name, remove := range map[string]func(*fixture, *Writer){
		"range": func(f *fixture, w *Writer) { f.delete(w, "0", "5") },
		"lease": func(_ *fixture, w *Writer) { check(t, w.DeleteLeaseKeys(1)) },
	} {
		f := newFixture(t)
		f.write(func(w *Writer) {
			for n := range keys {
				_, err := w.Put(&pb.PutRequest{Key: []byte(key(n)), Lease: 1}, Options{LeaseExists: leaseExists})
				check(t, err)
			}
		})
		var told []Update
		f.Observe(func(u Update) { told = append(told, u) })
		revision := f.Revision() + 1
		f.write(func(w *Writer) { remove(f, w) })
		if len(told) != 1 || !told[0].Reloaded || told[0].Revision != revision || len(told[0].Events) > 0 || f.KeyCount() != 0 {
			t.Fatalf("%s: %d updates, at revision %d with %d keys", name, len(told), f.Revision(), f.KeyCount())
		}
		deleted := 0
		check(t, scanHistory(t.Context(), f.current.Get().src, link{revision: revision}, revision, func(r *row) (bool, error) {
			if string(r.key) != key(deleted) || r.live() || r.at.sub != uint32(deleted) {
				t.Errorf("%s: change %v is not the deletion of key %d", name, r.at, deleted)
			}
			deleted++
			return true, nil
		}))
		if deleted != keys {
			t.Errorf("%s: %d deletions of %d", name, deleted, keys)
		}
	}
}

func TestABatchThatHasForgottenStillKnowsItsDeletions(t *testing.T) {
	f := newFixture(t)
	f.write(func(w *Writer) { f.put(w, "cached", "old") })
	f.write(func(w *Writer) {
		check(t, w.forget())
		f.put(w, "again", "first")
		f.put(w, "cached", "new")
		f.delete(w, "a", "d")
		f.put(w, "again", "second")
	})
	check(t, f.audit())
	left := f.rangeKeys(&pb.RangeRequest{Key: []byte("a"), RangeEnd: []byte("d")}).Kvs
	if len(left) != 1 || left[0].Version != 1 || f.rangeKeys(&pb.RangeRequest{Key: []byte("cached")}).Count != 0 {
		t.Errorf("these are left: %v", left)
	}
}
