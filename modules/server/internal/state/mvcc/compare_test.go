package mvcc

import (
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// pieces hashes the whole history.
func (f *fixture) pieces() (all []Piece) {
	for from := (Place{}); from.Revision <= f.Revision(); from = all[len(all)-1].Next {
		p, err := f.HashPiece(f.t.Context(), from, f.Revision())
		check(f.t, err)
		all = append(all, p)
	}
	return all
}

func TestPiecesDependOnlyOnTheRetainedHistory(t *testing.T) {
	f := newFixture(t)
	for round := range 3 {
		f.write(func(w *Writer) {
			for i := range 300 {
				_, err := w.Put(&pb.PutRequest{Key: []byte(numbered(i + 100*round)), Value: []byte(strings.Repeat("value ", 1000))}, Options{Compress: true})
				check(t, err)
			}
			f.delete(w, numbered(10*round), numbered(10*round+5))
		})
	}
	f.compact(f.Revision() - 50)
	want := f.pieces()
	if len(want) < 3 {
		t.Fatalf("there are only %d pieces", len(want))
	}
	for name, change := range map[string]func(){
		"compaction":    func() { f.runCompaction(1 << 20) },
		"decompression": func() { f.decompressAll() },
	} {
		change()
		for i, got := range f.pieces() {
			if got != want[i] {
				t.Errorf("after the %s, piece %d is %+v and not %+v", name, i, got, want[i])
			}
		}
	}
}

var benchmarkSum uint64

// BenchmarkChangeSum measures what the comparison adds to a put.
func BenchmarkChangeSum(b *testing.B) {
	it := &item{key: make([]byte, 32), value: make([]byte, 256)}
	for b.Loop() {
		benchmarkSum += it.sum()
	}
}

// BenchmarkHashPiece measures a scan's work for each MiB, without an engine's.
func BenchmarkHashPiece(b *testing.B) {
	s, db := New(published.New()), backendtest.New()
	batch, err := db.Batch()
	if err != nil || s.Load(db) != nil {
		b.Fatal("cannot open the store")
	}
	w := s.Writer(batch)
	for i := range 4000 {
		if _, err := w.Put(&pb.PutRequest{Key: []byte(numbered(i)), Value: make([]byte, 256)}, Options{Compress: true}); err != nil {
			b.Fatal(err)
		}
	}
	if w.Flush() != nil || batch.Commit() != nil || s.Load(db) != nil {
		b.Fatal("cannot fill the store")
	}
	for b.Loop() {
		if p, err := s.HashPiece(b.Context(), Place{}, s.Revision()); err != nil || p.Bytes < pieceBytes {
			b.Fatal(p, err)
		}
	}
}
