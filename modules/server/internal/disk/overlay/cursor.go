package overlay

import (
	"bytes"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
)

// cursor merges the base's rows with the changes, which hide rows of the same key.
type cursor struct {
	base         backend.Cursor
	changes      *changes
	table        backend.Table
	lower, upper []byte

	started bool
	// The cursor is on the lower of the base's row and change. The flags say which
	// of the two exist.
	change             change
	hasBase, hasChange bool
}

func (c *cursor) Next() bool {
	if !c.started {
		c.started, c.hasBase = true, c.base.Next()
		c.seekChange(c.lower)
	} else {
		c.advance()
	}
	return c.skipDeleted()
}

func (c *cursor) Seek(key []byte) bool {
	if bytes.Compare(key, c.lower) < 0 {
		key = c.lower
	}
	// The key may be the base cursor's own, which a move of that cursor overwrites.
	c.seekChange(key)
	c.started, c.hasBase = true, c.base.Seek(key)
	return c.skipDeleted()
}

func (c *cursor) seekChange(key []byte) {
	c.hasChange = false
	c.changes.Ascend(change{table: c.table, key: key}, func(first change) bool {
		c.change = first
		c.hasChange = first.table == c.table && (c.upper == nil || bytes.Compare(first.key, c.upper) < 0)
		return false
	})
}

func (c *cursor) onChange() bool {
	return c.hasChange && (!c.hasBase || bytes.Compare(c.change.key, c.base.Key()) <= 0)
}

// advance moves past the present key.
func (c *cursor) advance() {
	onChange := c.onChange()
	if c.hasBase && (!onChange || bytes.Equal(c.change.key, c.base.Key())) {
		c.hasBase = c.base.Next()
	}
	if onChange {
		c.seekChange(append(slices.Clip(c.change.key), 0))
	}
}

func (c *cursor) skipDeleted() bool {
	for c.onChange() && c.change.deleted {
		c.advance()
	}
	return c.hasBase || c.hasChange
}

func (c *cursor) Key() []byte {
	if c.onChange() {
		return c.change.key
	}
	return c.base.Key()
}

func (c *cursor) Value() []byte {
	if c.onChange() {
		return c.change.value
	}
	return c.base.Value()
}

func (c *cursor) Close() error { return c.base.Close() }
