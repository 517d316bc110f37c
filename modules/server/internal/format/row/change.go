// Package row encodes a list of changes to a backend's rows. Each is
//
//	table(1) len(key) key len(value)+1 value
//
// where the lengths are unsigned varints, and the last is zero for a deletion.
package row

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
)

// ErrMalformed is returned for bytes that are not a list of changes.
var ErrMalformed = errors.New("a list of changed rows is malformed")

// overhead is roughly what package writeback spends on a row besides its bytes.
const overhead = 80

// Change is a row that is put or deleted.
type Change struct {
	Table      backend.Table
	Key, Value []byte
	Deleted    bool
}

// Compare orders changes by table, and then by key.
func Compare(a, b Change) int {
	if a.Table != b.Table {
		return cmp.Compare(a.Table, b.Table)
	}
	return bytes.Compare(a.Key, b.Key)
}

// Memory estimates what the change takes while a batch holds it.
func (c Change) Memory() int { return overhead + len(c.Key) + len(c.Value) }

// Apply makes the change.
func (c Change) Apply(b backend.Batch) error {
	if c.Deleted {
		return b.Delete(c.Table, c.Key)
	}
	return b.Put(c.Table, c.Key, c.Value)
}

// Append adds the change to a list.
func (c Change) Append(list []byte) []byte {
	list = append(binary.AppendUvarint(append(list, byte(c.Table)), uint64(len(c.Key))), c.Key...)
	if c.Deleted {
		return append(list, 0)
	}
	return append(binary.AppendUvarint(list, uint64(len(c.Value))+1), c.Value...)
}

// Parse returns the changes in a list. They share its bytes.
func Parse(list []byte) (changes []Change, err error) {
	for len(list) > 0 {
		c := Change{Table: backend.Table(list[0])}
		size, n := binary.Uvarint(list[1:])
		if n <= 0 || size > uint64(len(list)-1-n) {
			return nil, ErrMalformed
		}
		list = list[1+n:]
		c.Key, list = list[:size:size], list[size:]
		size, n = binary.Uvarint(list)
		if n <= 0 || size > uint64(len(list)-n+1) {
			return nil, ErrMalformed
		}
		if list, c.Deleted = list[n:], size == 0; !c.Deleted {
			c.Value, list = list[:size-1:size-1], list[size-1:]
		}
		if len(changes) == cap(changes) {
			changes = slices.Grow(changes, len(changes)+1) // append would copy a long list five times over
		}
		changes = append(changes, c)
	}
	return changes, nil
}
