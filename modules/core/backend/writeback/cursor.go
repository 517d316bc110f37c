package writeback

import (
	"bytes"
	"cmp"

	"github.com/rungkv/rung/modules/core/backend"
)

// cursor merges the rows in memory with the engine's.
type cursor struct {
	layers       layers
	table        backend.Table
	lower, upper []byte

	memory lists
	// held is the least row in memory that is within the bounds, or nil.
	held *backend.Row

	// stored is open only while it is on a row, since only closing it tells of a failure.
	stored backend.Cursor
	// storedKey is the key under stored, or nil past its end.
	storedKey []byte
	// unsought says that stored has yet to follow a seek that found its key in memory.
	unsought bool

	started bool
	// at is the present row, and inMemory says whose it is.
	at       backend.Row
	inMemory bool
	skipped  int64
	err      error
}

// cursor takes over the caller's hold on l.
func (l layers) cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return &cursor{layers: l, table: t, lower: lower, upper: upper, memory: l.frozen.lists(l.active.lists(nil, t), t)}
}

func (c *cursor) Seek(key []byte) bool {
	if bytes.Compare(key, c.lower) < 0 {
		key = c.lower
	}
	c.started = true
	c.memory.seek(key)
	c.findHeld()
	if c.unsought = c.err == nil && c.held != nil && !c.held.Deleted && bytes.Equal(c.held.Key, key); c.unsought {
		c.at, c.inMemory = *c.held, true
		return true
	}
	c.seekStored(key)
	return c.settle()
}

func (c *cursor) Next() bool {
	switch {
	case !c.started:
		return c.Seek(c.lower)
	case c.at.Key == nil:
		return false
	}
	c.pass()
	return c.settle()
}

func (c *cursor) findHeld() {
	c.held = nil
	if least := c.memory.least(); least != nil && (c.upper == nil || bytes.Compare(least.row.Key, c.upper) < 0) {
		c.held = &least.row
	}
}

func (c *cursor) seekStored(key []byte) {
	if c.err != nil {
		return
	}
	if c.stored == nil {
		c.stored = c.layers.base.Cursor(c.table, c.lower, c.upper)
	}
	c.moved(c.stored.Seek(key))
}

func (c *cursor) moved(found bool) {
	if found {
		c.storedKey = c.stored.Key()
	} else {
		c.err, c.stored, c.storedKey = c.stored.Close(), nil, nil
	}
}

// pass moves every layer past the present key.
func (c *cursor) pass() {
	if c.unsought {
		c.unsought = false
		c.seekStored(c.at.Key)
	}
	if !c.inMemory || bytes.Equal(c.storedKey, c.at.Key) {
		c.moved(c.stored.Next())
	}
	if c.inMemory {
		c.memory.skip(c.at.Key)
		c.findHeld()
	}
}

// settle stops on the least key that is not deleted.
func (c *cursor) settle() bool {
	for c.err == nil {
		if c.inMemory = c.held != nil && (c.storedKey == nil || bytes.Compare(c.held.Key, c.storedKey) <= 0); !c.inMemory {
			c.at.Key = c.storedKey
			return c.storedKey != nil
		}
		if c.at = *c.held; !c.at.Deleted {
			return true
		}
		c.skipped++
		c.pass()
	}
	c.at.Key = nil
	return false
}

func (c *cursor) Key() []byte { return c.at.Key }

func (c *cursor) Value() []byte {
	if c.inMemory {
		return c.at.Value
	}
	return c.stored.Value()
}

func (c *cursor) Close() error {
	if c.stored != nil {
		c.moved(false)
	}
	if c.layers.base != nil {
		c.layers.noteSkipped(c.skipped)
		c.err, c.layers = cmp.Or(c.err, c.layers.release()), layers{}
	}
	return c.err
}
