package bbolt

import (
	"github.com/tidwall/btree"

	"github.com/rungkv/rung/modules/core/backend"
)

// batch writes to its own fork of the active overlay.
type batch struct {
	store *store
	layers
	origin *btree.BTreeG[*row] // what was forked
	writes []*row              // kept in order, to be replayed if the origin is frozen meanwhile
	probe  row
}

func (b *batch) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	b.probe = row{table: t, key: key}
	return b.get(&b.probe)
}

func (b *batch) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	b.base.share()
	return newCursor(b.layers, t, lower, upper)
}

func validKey(key []byte) bool { return len(key) > 0 && len(key) <= backend.MaxKeySize }

func (b *batch) Put(t backend.Table, key, value []byte) error {
	if !validKey(key) {
		return backend.ErrKeySize
	}
	b.write(newRow(t, key, value))
	return nil
}

func (b *batch) Delete(t backend.Table, key []byte) error {
	if validKey(key) {
		r := newRow(t, key, nil)
		r.deleted = true
		b.write(r)
	}
	return nil
}

func (b *batch) write(r *row) {
	b.active.set(r)
	b.writes = append(b.writes, r)
}

func (b *batch) Commit() error {
	b.Discard()
	return b.store.commit(b)
}

// Discard gives up the base, which is all that a batch holds.
func (b *batch) Discard() {
	if err := b.base.release(); err != nil {
		_ = b.store.fail(err) // the next call reports it
	}
}
