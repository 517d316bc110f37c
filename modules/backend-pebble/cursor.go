package pebble

import (
	"bytes"
	"cmp"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

// rowKey appends the key under which Pebble holds a row.
func rowKey(to []byte, t backend.Table, key []byte) []byte {
	return append(append(to, byte(t)), key...)
}

// tableEnd appends a key above all of t's rows and below all of the next table's.
func tableEnd(to []byte, t backend.Table) []byte {
	if t < math.MaxUint8 {
		return append(to, byte(t+1))
	}
	return append(to, bytes.Repeat([]byte{math.MaxUint8}, 1+backend.MaxKeySize+1)...)
}

type cursor struct {
	it      *pebble.Iterator // nil if the range is empty or err is set
	table   backend.Table
	started bool
	value   []byte
	err     error
	scratch []byte
}

func newCursor(iterate func(*pebble.IterOptions) (*pebble.Iterator, error), t backend.Table, lower, upper []byte) *cursor {
	bounds := rowKey(make([]byte, 0, 2+len(lower)+len(upper)), t, lower)
	split := len(bounds)
	if upper == nil {
		bounds = tableEnd(bounds, t)
	} else {
		bounds = rowKey(bounds, t, upper)
	}
	// Pebble copies the bounds.
	c := &cursor{table: t, scratch: bounds}
	if from, to := bounds[:split], bounds[split:]; bytes.Compare(from, to) < 0 {
		c.it, c.err = iterate(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	}
	return c
}

func (c *cursor) Next() bool {
	switch {
	case c.it == nil || c.err != nil:
		return false
	case !c.started:
		return c.arrive(c.it.First())
	default:
		// Next would step over each old version of a much rewritten row;
		// NextPrefix seeks past them.
		return c.it.Valid() && c.arrive(c.it.NextPrefix())
	}
}

func (c *cursor) Seek(key []byte) bool {
	if c.it == nil || c.err != nil {
		return false
	}
	c.scratch = rowKey(c.scratch[:0], c.table, key)
	return c.arrive(c.it.SeekGE(c.scratch))
}

// arrive ends a move. It keeps the error, which Pebble forgets at the next seek.
func (c *cursor) arrive(found bool) bool {
	c.started = true
	if !found {
		c.err = c.it.Error()
		return false
	}
	c.value, c.err = c.it.ValueAndErr()
	return c.err == nil
}

func (c *cursor) Key() []byte   { return c.it.Key()[1:] }
func (c *cursor) Value() []byte { return c.value }

func (c *cursor) Close() error {
	if c.it != nil {
		c.err, c.it = cmp.Or(c.err, c.it.Close()), nil
	}
	return c.err
}
