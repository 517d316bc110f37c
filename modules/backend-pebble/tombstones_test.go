package pebble

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/rungkv/rung/modules/core/backend"
)

func TestARangeOfDeletedRowsIsCompactedOnceItIsRead(t *testing.T) {
	const rows = 20_000
	db, err := open(vfs.NewMem(), "db", backend.Options{})
	must(t, err)
	for _, deleted := range []bool{false, true} {
		var load []backend.Row
		for i := range rows {
			load = append(load, backend.Row{Table: 1, Key: fmt.Appendf(nil, "a%06d", i), Deleted: deleted})
		}
		must(t, db.Load(append(load, backend.Row{Table: 1, Key: []byte("b")})))
	}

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
		t.Fatalf("the first read took only %d steps", n)
	}
	for deadline := time.Now().Add(time.Minute); steps() > 0; {
		if time.Now().After(deadline) {
			t.Fatalf("a read still takes %d steps", steps())
		}
	}
	must(t, errors.Join(view.Close(), db.Close()))
}
