package backendtest

import (
	"bytes"
	"sync/atomic"

	"github.com/rungkv/rung/modules/core/backend"
)

// poison overwrites the bytes that a cursor lent.
const poison = 0xDB

// reader is what views and batches have in common.
type reader struct {
	rows    *tree
	cursors atomic.Int32
	ended   atomic.Bool
}

func (r *reader) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	r.requireOpen()
	stored, found := r.rows.Get(row{Table: t, Key: key})
	return bytes.Clone(stored.Value), found, nil
}

func (r *reader) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	r.requireOpen()
	r.cursors.Add(1)
	return &cursor{
		owner: r, table: t,
		lower: bytes.Clone(lower), upper: bytes.Clone(upper),
		lentLower: lower, lentUpper: upper,
	}
}

func (r *reader) requireOpen() {
	require(!r.ended.Load(), "use of a view or batch that has ended")
}

func (r *reader) end() {
	require(r.cursors.Load() == 0, "a view or batch ended before its cursors")
	require(!r.ended.Swap(true), "a view or batch ended twice")
}

type view struct {
	reader
	owner *Backend
}

func (v *view) Close() error {
	v.end()
	v.owner.mu.Lock()
	defer v.owner.mu.Unlock()
	v.owner.views--
	return nil
}

type batch struct {
	reader
	owner *Backend
}

func (b *batch) Put(t backend.Table, key, value []byte) error {
	b.requireWritable()
	if len(key) == 0 || len(key) > backend.MaxKeySize {
		return backend.ErrKeySize
	}
	b.rows.Set(row{Table: t, Key: bytes.Clone(key), Value: bytes.Clone(value)})
	return nil
}

func (b *batch) Delete(t backend.Table, key []byte) error {
	b.requireWritable()
	b.rows.Delete(row{Table: t, Key: key})
	return nil
}

func (b *batch) requireWritable() {
	b.requireOpen()
	require(b.cursors.Load() == 0, "write to a batch while one of its cursors is open")
}

func (b *batch) Commit() error {
	b.end()
	b.owner.mu.Lock()
	defer b.owner.mu.Unlock()
	b.owner.writing = false
	if b.owner.failure == nil {
		b.owner.visible = b.rows
	}
	return b.owner.failure
}

func (b *batch) Discard() {
	b.end()
	b.owner.mu.Lock()
	defer b.owner.mu.Unlock()
	b.owner.writing = false
}

type cursor struct {
	owner                *reader
	table                backend.Table
	lower, upper         []byte
	lentLower, lentUpper []byte // the caller's slices, which must not change

	key, value             []byte // copies, poisoned by the next move
	started, valid, closed bool
}

func (c *cursor) Next() bool {
	switch {
	case !c.started:
		return c.Seek(nil)
	case c.valid:
		return c.Seek(append(bytes.Clone(c.key), 0))
	default:
		c.leave()
		return false
	}
}

func (c *cursor) Seek(key []byte) bool {
	if bytes.Compare(key, c.lower) < 0 {
		key = c.lower
	}
	from := row{Table: c.table, Key: bytes.Clone(key)}
	c.leave()
	c.started = true
	c.owner.rows.Ascend(from, func(r row) bool {
		if r.Table == c.table && (c.upper == nil || bytes.Compare(r.Key, c.upper) < 0) {
			c.key, c.value, c.valid = bytes.Clone(r.Key), bytes.Clone(r.Value), true
		}
		return false
	})
	return c.valid
}

// leave gives up the present row.
func (c *cursor) leave() {
	require(!c.closed, "use of a closed cursor")
	require(bytes.Equal(c.lower, c.lentLower) && bytes.Equal(c.upper, c.lentUpper), "the bounds of an open cursor changed")
	for _, lent := range [][]byte{c.key, c.value} {
		for i := range lent {
			lent[i] = poison
		}
	}
	c.key, c.value, c.valid = nil, nil, false
}

func (c *cursor) Key() []byte {
	require(c.valid, "Key of a cursor that is not on a row")
	return c.key
}

func (c *cursor) Value() []byte {
	require(c.valid, "Value of a cursor that is not on a row")
	return c.value
}

func (c *cursor) Close() error {
	c.leave()
	c.closed = true
	c.owner.cursors.Add(-1)
	return nil
}
