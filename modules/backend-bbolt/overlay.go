package bbolt

import (
	"bytes"

	"github.com/tidwall/btree"

	"github.com/rungkv/rung/modules/core/backend"
)

// rowOverhead is roughly what a row takes in memory besides its bytes.
const rowOverhead = 80

// row is a write that has not reached the file. It never changes.
type row struct {
	key, value []byte
	table      backend.Table
	deleted    bool
}

// newRow copies key and value.
func newRow(t backend.Table, key, value []byte) *row {
	data := append(append(make([]byte, 0, len(key)+len(value)), key...), value...)
	return &row{table: t, key: data[:len(key):len(key)], value: data[len(key):]}
}

func (r *row) less(other *row) bool {
	if r.table != other.table {
		return r.table < other.table
	}
	return bytes.Compare(r.key, other.key) < 0
}

func (r *row) size() int { return rowOverhead + len(r.key) + len(r.value) }

// overlay is an ordered set of rows. Only a batch's own overlay is modified.
type overlay struct {
	rows *btree.BTreeG[*row]
	size int
}

func newOverlay() overlay {
	// Each batch copies the nodes that it touches, so they are kept small.
	return overlay{rows: btree.NewBTreeGOptions((*row).less, btree.Options{Degree: 8, NoLocks: true})}
}

// fork returns a copy to modify. Readers of o may run meanwhile, but not another
// fork.
func (o overlay) fork() overlay { return overlay{o.rows.Copy(), o.size} }

func (o *overlay) set(r *row) {
	o.size += r.size()
	if old, replaced := o.rows.Set(r); replaced {
		o.size -= old.size()
	}
}

// layers is one state of the backend.
type layers struct {
	active, frozen overlay
	base           *base
}

// get looks up probe's table and key.
func (l *layers) get(probe *row) ([]byte, bool, error) {
	r, found := l.active.rows.Get(probe)
	if !found {
		r, found = l.frozen.rows.Get(probe)
	}
	switch {
	case !found:
		return l.base.get(probe.table, probe.key)
	case r.deleted:
		return nil, false, nil
	default:
		return bytes.Clone(r.value), true, nil
	}
}
