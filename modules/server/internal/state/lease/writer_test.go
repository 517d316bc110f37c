package lease

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

type recorder []string

func (r *recorder) Loaded() { *r = append(*r, "loaded") }
func (r *recorder) Started(id int64, l Lease) {
	*r = append(*r, fmt.Sprint("start ", id, " ", l.Serial))
}
func (r *recorder) Ended(id int64) { *r = append(*r, fmt.Sprint("end ", id)) }

func TestAWriterReadsItsOwnChangesAndShowsThemLater(t *testing.T) {
	state, heard := published.New(), new(recorder)
	table := NewTable(state)
	table.Observe(heard)
	w := table.Writer()
	b, err := backendtest.New().Batch()
	must(t, err)
	defer b.Discard()
	must(t, w.Set(b, Record{ID: 1, TTL: 10}))
	must(t, w.Set(b, Record{ID: 2, TTL: 20}))
	state.Publish()

	*heard = nil
	must(t, w.Drop(b, 1))
	must(t, w.Set(b, Record{ID: 3, TTL: 30}))
	must(t, w.RestartAll(b))
	if w.Exists(1) || !w.Exists(3) || !table.Exists(1) || table.Exists(3) || len(*heard) > 0 {
		t.Fatalf("before the commit the table is %v, and the observer has heard %q", table.TTLs(), *heard)
	}
	state.Publish()
	want := recorder{"end 1", "start 3 1", "start 2 2", "start 3 2"}
	if !maps.Equal(table.TTLs(), map[int64]int64{2: 20, 3: 30}) || table.Len() != 2 || !slices.Equal(*heard, want) {
		t.Fatalf("the table is %v, and the observer has heard %q", table.TTLs(), *heard)
	}
	sum := w.Sum()
	if must(t, w.Load(b)); w.Sum() != sum {
		t.Errorf("the sum is %x, and %x after a restart", sum, w.Sum())
	}
}
