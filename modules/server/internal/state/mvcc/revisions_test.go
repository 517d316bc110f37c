package mvcc

import (
	"errors"
	"fmt"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// takes checks the keys and versions of a cursor's next revision.
func takes(t *testing.T, c *Cursor, want string, next int64) {
	t.Helper()
	changed, err := c.Take(t.Context())
	check(t, err)
	got := ""
	for _, kv := range changed {
		got += fmt.Sprintf("%s%d", kv.Key, kv.Version)
	}
	if got != want || c.Next() != next {
		t.Fatalf("took %q, and revision %d is next; want %q and %d", got, c.Next(), want, next)
	}
}

func TestCursorTakesWholeRevisionsAndWaitsAtTheEnd(t *testing.T) {
	f, large := newFixture(t), make([]byte, cursorPageBytes)
	c := f.Cursor(2)
	takes(t, c, "", 2)
	f.write(func(w *Writer) { f.put(w, "a", "") })
	txn := new(pb.TxnRequest)
	for _, key := range []string{"c", "b", "a"} {
		txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: large}}})
	}
	check(t, f.update(func(w *Writer) error { _, err := w.Txn(txn, Options{}); return err }))
	f.write(func(w *Writer) { f.delete(w, "a", "c") })
	takes(t, c, "a1", 3)
	takes(t, c, "c1b1a2", 4)
	takes(t, c, "a0b0", 5)
	takes(t, c, "", 5)
	f.write(func(w *Writer) { f.put(w, "a", "") })
	takes(t, c, "a1", 6)
}

func TestCursorSkipsNoRevisionThatIsGone(t *testing.T) {
	f := newFixture(t)
	f.write(func(w *Writer) { f.put(w, "a", "") })
	f.write(func(w *Writer) { f.delete(w, "a", "") })
	f.compact(3)
	f.runCompaction(toTheEnd)
	f.write(func(w *Writer) { w.Jump(100) })
	f.write(func(w *Writer) { f.put(w, "b", "") })

	beforeTheJump := f.Cursor(3)
	takes(t, beforeTheJump, "a0", 4)
	for _, c := range []*Cursor{f.Cursor(2), beforeTheJump, f.Cursor(100)} {
		from := c.Next()
		if _, err := c.Take(t.Context()); !errors.Is(err, rpctypes.ErrGRPCCompacted) || c.Next() != from {
			t.Errorf("revision %d gave %v, and %d is next", from, err, c.Next())
		}
	}
	takes(t, f.Cursor(101), "b1", 102)
}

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
