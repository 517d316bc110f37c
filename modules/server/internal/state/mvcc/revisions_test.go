package mvcc

import (
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

func TestACursorDoesNotReadALargeRevisionAhead(t *testing.T) {
	const keys = eventPageRows + 100
	f := newFixture(t)
	f.load(keys)
	f.write(func(w *Writer) { f.delete(w, "k", "l"); f.put(w, "last", "") })
	c := f.Cursor(keys)
	for _, want := range []int{1, 1, keys, 1, 0} {
		got, revision := 0, c.Next()
		check(t, c.Visit(t.Context(), func(kv *mvccpb.KeyValue) error {
			if got++; kv.ModRevision != revision {
				t.Fatalf("%v is in revision %d", kv, revision)
			}
			return nil
		}))
		if got != want || len(c.buffered) > 1 {
			t.Fatalf("revision %d has %d changes of %d, and %d were read ahead", revision, got, want, len(c.buffered))
		}
	}
}
