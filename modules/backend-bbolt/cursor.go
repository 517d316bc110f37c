package bbolt

import (
	"bytes"
	"runtime/debug"

	"github.com/rungkv/rung/modules/core/backend"
)

// cursor is a walker within bounds.
type cursor struct {
	walker       // has no cursor if the file lacks the table
	file         *file
	lower, upper []byte
	started      bool
	err          error
}

func (b *base) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	c := &cursor{file: b.file, lower: lower, upper: upper}
	if bucket := b.buckets[t]; bucket != nil {
		c.walker = newWalker(t, bucket, b.free)
	}
	return c
}

func (c *cursor) Seek(key []byte) bool {
	if c.cursor == nil || c.err != nil {
		return false
	}
	defer c.file.guard(debug.SetPanicOnFault(true), &c.err)
	if bytes.Compare(key, c.lower) < 0 {
		key = c.lower
	}
	c.started, c.err = true, c.seek(key)
	return c.onRow()
}

func (c *cursor) Next() bool {
	if !c.started {
		return c.Seek(nil)
	}
	if !c.onRow() {
		return false
	}
	defer c.file.guard(debug.SetPanicOnFault(true), &c.err)
	c.err = c.next()
	return c.onRow()
}

func (c *cursor) onRow() bool {
	return c.err == nil && c.key != nil && (c.upper == nil || bytes.Compare(c.key, c.upper) < 0)
}

func (c *cursor) Key() []byte   { return c.key }
func (c *cursor) Value() []byte { return c.value }
func (c *cursor) Close() error  { return c.err }
