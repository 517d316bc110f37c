package pebble

import (
	"hash/maphash"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

// maxHeldBytes bounds the second copy that holding makes of a batch.
const maxHeldBytes = 1 << 20

// heldWrites keeps a batch's writes from Pebble until they are read or committed.
// Most are never read, and so need no place in a batch's index. They are passed on
// table by table, because the memtable takes a row fastest right after its neighbour.
type heldWrites struct {
	// data has each write's key and value in turn.
	data   []byte
	tables []heldTable
	// keys has a hash of each key.
	keys map[uint64]struct{}
	seed maphash.Seed
}

type heldTable struct {
	table  backend.Table
	writes []heldWrite
}

// heldWrite locates a write in data.
type heldWrite struct {
	key, value, end int
	deletes         bool
}

func newHeldWrites() *heldWrites {
	return &heldWrites{keys: map[uint64]struct{}{}, seed: maphash.MakeSeed()}
}

func (h *heldWrites) of(t backend.Table) *heldTable {
	for i := range h.tables {
		if h.tables[i].table == t {
			return &h.tables[i]
		}
	}
	h.tables = append(h.tables, heldTable{table: t})
	return &h.tables[len(h.tables)-1]
}

func (h *heldWrites) hasRoomFor(bytes int) bool { return len(h.data)+bytes < maxHeldBytes }

func (h *heldWrites) add(t backend.Table, key, value []byte, deletes bool) {
	w := heldWrite{key: len(h.data), deletes: deletes}
	h.data = rowKey(h.data, t, key)
	h.keys[maphash.Bytes(h.seed, h.data[w.key:])] = struct{}{}
	w.value = len(h.data)
	h.data = append(h.data, value...)
	w.end = len(h.data)
	table := h.of(t)
	table.writes = append(table.writes, w)
}

// mayHold reports false only if no write to one of Pebble's keys is held.
func (h *heldWrites) mayHold(key []byte) bool {
	_, found := h.keys[maphash.Bytes(h.seed, key)]
	return found
}

// release moves the writes of one table to a batch.
func (h *heldWrites) release(t backend.Table, to *pebble.Batch) error {
	table := h.of(t)
	for _, w := range table.writes {
		if err := write(to, h.data[w.key:w.value], h.data[w.value:w.end], w.deletes); err != nil {
			return err
		}
	}
	table.writes = table.writes[:0]
	return nil
}

func (h *heldWrites) releaseAll(to *pebble.Batch) error {
	for _, table := range h.tables {
		if err := h.release(table.table, to); err != nil {
			return err
		}
	}
	h.reset()
	return nil
}

func (h *heldWrites) reset() {
	h.data = h.data[:0]
	clear(h.keys)
	for i := range h.tables {
		h.tables[i].writes = h.tables[i].writes[:0]
	}
}

func write(to *pebble.Batch, key, value []byte, deletes bool) error {
	if deletes {
		return to.Delete(key, nil)
	}
	return to.Set(key, value, nil)
}
