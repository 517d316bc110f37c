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
	// sought is the key of the last seek, or else the lower bound.
	sought  []byte
	upper   []byte
	deleted *deletedRanges
	// empty is a range to seek past, or nil.
	empty *emptyRange
}

func (s *store) newCursor(iterate func(*pebble.IterOptions) (*pebble.Iterator, error), t backend.Table, lower, upper []byte) *cursor {
	bounds := rowKey(make([]byte, 0, 2+len(lower)+len(upper)), t, lower)
	split := len(bounds)
	if upper == nil {
		bounds = tableEnd(bounds, t)
	} else {
		bounds = rowKey(bounds, t, upper)
	}
	// Pebble copies the bounds.
	c := &cursor{table: t, sought: bounds[:split:split], upper: bounds[split:], deleted: &s.deleted}
	if bytes.Compare(c.sought, c.upper) < 0 {
		c.it, c.err = iterate(&pebble.IterOptions{LowerBound: c.sought, UpperBound: c.upper})
	}
	return c
}

func (c *cursor) Next() bool {
	switch {
	case c.it == nil || c.err != nil:
		return false
	case !c.started && c.empty.contains(c.sought):
		return c.finishMove(c.it.SeekGE(c.empty.end))
	case !c.started:
		return c.finishMove(c.it.First())
	default:
		// Next would step over each old version of a much rewritten row;
		// NextPrefix seeks past them.
		return c.it.Valid() && c.finishMove(c.it.NextPrefix())
	}
}

func (c *cursor) Seek(key []byte) bool {
	if c.it == nil || c.err != nil {
		return false
	}
	c.sought = rowKey(c.sought[:0], c.table, key)
	c.it.ResetStats()
	if c.empty.contains(c.sought) {
		return c.finishMove(c.it.SeekGE(c.empty.end))
	}
	return c.finishMove(c.it.SeekGE(c.sought))
}

// finishMove records the outcome of a move. It keeps the error, which Pebble forgets at the next seek.
func (c *cursor) finishMove(found bool) bool {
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

// reportDeleted reports the range passed since the last seek, if it held mostly
// deleted rows.
func (c *cursor) reportDeleted() {
	steps := c.it.Stats().ForwardStepCount
	wasted := steps[pebble.InternalIterCall]
	if wasted < minWastedSteps+wastedStepsPerRow*steps[pebble.InterfaceCall] {
		return
	}
	end := c.upper
	if c.it.Valid() {
		end = bytes.Clone(c.it.Key())
	}
	if bytes.Compare(c.sought, end) < 0 {
		c.deleted.report(deletedRange{c.sought, end, wasted})
	}
}

func (c *cursor) Close() error {
	if c.it != nil {
		c.reportDeleted()
		c.err, c.it = explainDamage(cmp.Or(c.err, c.it.Close())), nil
	}
	return c.err
}
