package pebble

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/backend"
)

func TestCursorsSeekPastARangeWhileItIsEmpty(t *testing.T) {
	db, err := open(vfs.NewMem(), "db", backend.Options{})
	must(t, err)
	defer func() { must(t, db.Close()) }()
	write := func(put bool, keys ...string) {
		var rows []backend.Row
		for _, key := range slices.Sorted(slices.Values(keys)) {
			rows = append(rows, backend.Row{Table: 1, Key: []byte(key), Deleted: !put})
		}
		must(t, db.Load(rows))
	}
	view := func() backend.View {
		v, err := db.View()
		must(t, err)
		return v
	}
	// expect lists a view from a lower bound, and again from a seek. It returns the
	// steps that those took.
	expect := func(v backend.View, from, upper string, want ...string) (steps int) {
		t.Helper()
		for _, seek := range []bool{false, true} {
			c := v.Cursor(1, []byte(from), []byte(upper)).(*cursor)
			var got []string
			for more := seek && c.Seek([]byte(from)) || !seek && c.Next(); more; more = c.Next() {
				got = append(got, string(c.Key()))
			}
			steps += c.it.Stats().ForwardStepCount[pebble.InternalIterCall]
			if must(t, c.Close()); !slices.Equal(got, want) {
				t.Fatalf("from %s to %s: got %q, want %q", from, upper, got, want)
			}
		}
		return steps
	}

	// Too few for the backend to look at the range by itself.
	var deleted []string
	for i := range 100 {
		deleted = append(deleted, fmt.Sprintf("b%03d", i))
	}
	write(true, append(deleted, "a", "c", "d")...)
	before := view()
	write(false, deleted...)
	must(t, db.findEmpty(rowKey(nil, 1, []byte("b")), rowKey(nil, 1, []byte("z"))))
	write(true, "a1", "c1")
	write(false, "b001")

	empty := view()
	if steps := expect(empty, "b", "z", "c", "c1", "d") + expect(empty, "b010", "b090"); steps >= len(deleted) {
		t.Errorf("the lists took %d steps", steps)
	}
	expect(empty, "a", "z", "a", "a1", "c", "c1", "d")
	expect(before, "b", "c", deleted...)

	write(true, "a2", "b050")
	refilled := view()
	expect(refilled, "b", "c1", "b050", "c")
	expect(empty, "b", "c1", "c")
	must(t, errors.Join(before.Close(), empty.Close(), refilled.Close()))
}
