package pebble

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

func TestARangeOfDeletedRowsIsCompactedOnceItIsRead(t *testing.T) {
	const rows = 20_000
	for _, synced := range []bool{false, true} {
		db, err := Driver{}.Open(t.TempDir(), backend.Options{})
		must(t, err)
		write := func(change func(b backend.Batch, key []byte) error) {
			b, err := db.Batch()
			must(t, err)
			for i := range rows {
				must(t, change(b, fmt.Appendf(nil, "a%06d", i)))
			}
			must(t, errors.Join(b.Put(1, []byte("b"), nil), b.Commit()))
			if synced {
				must(t, db.Sync())
			}
		}
		write(func(b backend.Batch, key []byte) error { return b.Put(1, key, key) })
		write(func(b backend.Batch, key []byte) error { return b.Delete(1, key) })

		view, err := db.View() // an idle server keeps one
		must(t, err)
		steps := func() int {
			c := view.Cursor(1, nil, nil).(*cursor)
			c.empty = nil // only a compaction may spare it the steps
			defer func() { must(t, c.Close()) }()
			if !c.Next() || string(c.Key()) != "b" {
				t.Fatal("the row after the deleted ones is missing")
			}
			return c.it.Stats().ForwardStepCount[pebble.InternalIterCall]
		}
		if n := steps(); n < rows {
			t.Fatalf("synced %t: the first read took only %d steps", synced, n)
		}
		for deadline := time.Now().Add(time.Minute); steps() > 0; {
			if time.Now().After(deadline) {
				t.Fatalf("synced %t: a read still takes %d steps", synced, steps())
			}
		}
		must(t, errors.Join(view.Close(), db.Close()))
	}
}
