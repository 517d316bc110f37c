package example

import (
	"bytes"

	"github.com/tidwall/btree"

	"github.com/rungkv/rung/modules/core/backend"
)

// row is an item of the tree, and a write in the journal.
type row struct {
	Table      backend.Table
	Key, Value []byte
	Deleted    bool
}

type tree = btree.BTreeG[row]

func newTree() *tree {
	return btree.NewBTreeG(func(a, b row) bool {
		if a.Table != b.Table {
			return a.Table < b.Table
		}
		return bytes.Compare(a.Key, b.Key) < 0
	})
}

func (r row) applyTo(t *tree) {
	if r.Deleted {
		t.Delete(r)
	} else {
		t.Set(r)
	}
}

// view reads a tree.
type view struct{ rows *tree }

func (v view) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	r, found := v.rows.Get(row{Table: t, Key: key})
	return bytes.Clone(r.Value), found, nil
}

func (v view) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return &cursor{rows: v.rows, table: t, lower: lower, upper: upper}
}

func (view) Close() error { return nil }

// batch writes to its own copy of the tree, and so reads its own writes.
type batch struct {
	view
	store  *store
	writes []row
}

func (b *batch) Put(t backend.Table, key, value []byte) error {
	if len(key) == 0 || len(key) > backend.MaxKeySize {
		return backend.ErrKeySize
	}
	b.write(row{Table: t, Key: bytes.Clone(key), Value: bytes.Clone(value)})
	return nil
}

func (b *batch) Delete(t backend.Table, key []byte) error {
	b.write(row{Table: t, Key: bytes.Clone(key), Deleted: true})
	return nil
}

func (b *batch) write(r row) {
	r.applyTo(b.rows)
	b.writes = append(b.writes, r)
}

func (b *batch) Commit() error { return b.store.commit(b) }
func (b *batch) Discard()      {}

// cursor searches the tree afresh for each move.
type cursor struct {
	rows         *tree
	table        backend.Table
	lower, upper []byte

	at        row // has no key before the first move
	exhausted bool
}

func (c *cursor) Next() bool {
	// No key lies between k and k+"\x00", or before "\x00".
	return !c.exhausted && c.Seek(append(bytes.Clone(c.at.Key), 0))
}

func (c *cursor) Seek(key []byte) bool {
	if bytes.Compare(key, c.lower) < 0 {
		key = c.lower
	}
	c.exhausted = true
	c.rows.Ascend(row{Table: c.table, Key: key}, func(r row) bool {
		c.at, c.exhausted = r, r.Table != c.table || c.upper != nil && bytes.Compare(r.Key, c.upper) >= 0
		return false
	})
	return !c.exhausted
}

func (c *cursor) Key() []byte   { return c.at.Key }
func (c *cursor) Value() []byte { return c.at.Value }
func (c *cursor) Close() error  { return nil }
