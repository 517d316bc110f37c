package mvcc

import (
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
