package pebble

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

// batch reads through to the live database, which only it can change.
type batch struct {
	store  *store
	writes *pebble.Batch
	key    []byte // scratch
}

func (b *batch) rowKey(t backend.Table, key []byte) []byte {
	b.key = rowKey(b.key[:0], t, key)
	return b.key
}

func (b *batch) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	return get(b.writes, b.rowKey(t, key))
}

func (b *batch) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return newCursor(b.writes.NewIter, t, lower, upper)
}

func (b *batch) Put(t backend.Table, key, value []byte) error {
	if len(key) == 0 || len(key) > backend.MaxKeySize {
		return backend.ErrKeySize
	}
	return b.writes.Set(b.rowKey(t, key), value, nil)
}

func (b *batch) Delete(t backend.Table, key []byte) error {
	return b.writes.Delete(b.rowKey(t, key), nil)
}

func (b *batch) Commit() error {
	defer b.Discard()
	if err := b.store.health.err(); err != nil || b.writes.Empty() {
		return err
	}
	defer b.store.commits.Add(1)
	return errors.Join(b.store.retire(), b.writes.Commit(pebble.NoSync))
}

func (b *batch) Discard() {
	_ = b.writes.Close() // fails only if it is closed already
	b.writes = nil       // Pebble reuses it
}
