package overlay

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/row"
)

// cursor merges the base's rows with the changes, which hide rows of the same key.
type cursor struct {
	base         backend.Cursor
	changes      layer
	table        backend.Table
	lower, upper []byte

	started bool
	// The cursor is on the lower of the base's row and change. The flags say which
	// of the two exist.
	change             row.Change
	hasBase, hasChange bool
	err                error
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
	first, found, err := c.changes.first(row.Change{Table: c.table, Key: key})
	c.change, c.err = first, cmp.Or(c.err, err)
	c.hasChange = found && first.Table == c.table && (c.upper == nil || bytes.Compare(first.Key, c.upper) < 0)
}

func (c *cursor) onChange() bool {
	return c.hasChange && (!c.hasBase || bytes.Compare(c.change.Key, c.base.Key()) <= 0)
}

// advance moves past the present key.
func (c *cursor) advance() {
	onChange := c.onChange()
	if c.hasBase && (!onChange || bytes.Equal(c.change.Key, c.base.Key())) {
		c.hasBase = c.base.Next()
	}
	if onChange {
		c.seekChange(append(slices.Clip(c.change.Key), 0))
	}
}

func (c *cursor) skipDeleted() bool {
	for c.onChange() && c.change.Deleted {
		c.advance()
	}
	return c.err == nil && (c.hasBase || c.hasChange)
}

func (c *cursor) Key() []byte {
	if c.onChange() {
		return c.change.Key
	}
	return c.base.Key()
}

func (c *cursor) Value() []byte {
	if c.onChange() {
		return c.change.Value
	}
	return c.base.Value()
}

func (c *cursor) Close() error { return cmp.Or(c.base.Close(), c.err) }
