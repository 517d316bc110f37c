package bbolt

import (
	"bytes"
	"cmp"
	"runtime/debug"

	"github.com/tidwall/btree"

	"github.com/rungkv/rung/modules/core/backend"
)

// head is the current row of one layer. Its key is nil past the table's end.
type head struct {
	key, value []byte
	deleted    bool
}

// cursor merges the layers.
type cursor struct {
	table        backend.Table
	lower, upper []byte

	overlays [2]btree.IterG[*row]
	base     *base
	file     walker  // has no cursor if the file lacks the table
	heads    [3]head // active, frozen, file

	at      head
	started bool
	probe   row
	err     error
}

const fileLayer = 2

// newCursor takes over the caller's reference to l.base, which Close releases.
func newCursor(l layers, t backend.Table, lower, upper []byte) *cursor {
	c := &cursor{table: t, lower: lower, upper: upper, base: l.base}
	c.overlays[0].Init(l.active.rows, false)
	c.overlays[1].Init(l.frozen.rows, false)
	if bucket := l.base.buckets[t]; bucket != nil {
		c.file = newWalker(t, bucket, l.base.free)
	}
	return c
}

func (c *cursor) Seek(key []byte) bool {
	if c.err != nil {
		return false
	}
	defer c.base.file.guard(debug.SetPanicOnFault(true), &c.err)
	if bytes.Compare(key, c.lower) < 0 {
		key = c.lower
	}
	c.started, c.probe = true, row{table: c.table, key: key}
	for i := range c.overlays {
		c.setHead(i, c.overlays[i].Seek(&c.probe))
	}
	if c.file.cursor != nil {
		c.err = c.file.seek(key)
		c.heads[fileLayer] = c.file.head
	}
	return c.findNext()
}

func (c *cursor) Next() bool {
	if !c.started {
		return c.Seek(nil)
	}
	if c.at.key == nil || c.err != nil {
		return false
	}
	defer c.base.file.guard(debug.SetPanicOnFault(true), &c.err)
	c.skipKey()
	return c.findNext()
}

// setHead notes where an overlay's iterator has moved to.
func (c *cursor) setHead(layer int, found bool) {
	c.heads[layer] = head{}
	if r := c.overlays[layer].Item(); found && r.table == c.table {
		c.heads[layer] = head{r.key, r.value, r.deleted}
	}
}

// skipKey moves every layer past the present key.
func (c *cursor) skipKey() {
	for i := range c.overlays {
		if bytes.Equal(c.heads[i].key, c.at.key) {
			c.setHead(i, c.overlays[i].Next())
		}
	}
	if bytes.Equal(c.file.key, c.at.key) {
		c.err = c.file.next()
		c.heads[fileLayer] = c.file.head
	}
}

// findNext stops on the least key that is not deleted. The newest layer wins a tie.
func (c *cursor) findNext() bool {
	for {
		least := &c.heads[0]
		for i := 1; i < len(c.heads); i++ {
			if h := &c.heads[i]; h.key != nil && (least.key == nil || bytes.Compare(h.key, least.key) < 0) {
				least = h
			}
		}
		if c.err != nil || least.key == nil || c.upper != nil && bytes.Compare(least.key, c.upper) >= 0 {
			c.at = head{}
			return false
		}
		if c.at = *least; !c.at.deleted {
			return true
		}
		c.skipKey()
	}
}

func (c *cursor) Key() []byte   { return c.at.key }
func (c *cursor) Value() []byte { return c.at.value }

func (c *cursor) Close() error {
	if c.base != nil {
		c.err, c.base = cmp.Or(c.err, c.base.release()), nil
	}
	return c.err
}
