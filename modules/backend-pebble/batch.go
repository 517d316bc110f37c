package pebble

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

// plainGets is how many lookups a batch makes before it keeps an iterator for the
// rest. The iterator costs more to set up, but then holds each level's file open.
const plainGets = 3

// batch reads through to the live database, which only it can change.
type batch struct {
	store  *store
	writes *pebble.Batch
	key    []byte // scratch
	gets   int
	lookup *pebble.Iterator
}

func (b *batch) rowKey(t backend.Table, key []byte) []byte {
	b.key = rowKey(b.key[:0], t, key)
	return b.key
}

func (b *batch) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	if b.gets++; b.gets <= plainGets {
		return get(b.writes, b.rowKey(t, key))
	}
	opts := pebble.IterOptions{UseL6Filters: true}
	if b.lookup == nil {
		var err error
		if b.lookup, err = b.writes.NewIter(&opts); err != nil {
			return nil, false, err
		}
	}
	b.lookup.SetOptions(&opts) // makes the writes since the last lookup visible to it
	return find(b.lookup, b.rowKey(t, key))
}

func (b *batch) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return b.store.newCursor(b.writes.NewIter, t, lower, upper)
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
	b.closeLookup()
	if err := b.store.health.err(); err != nil || b.writes.Empty() {
		return err
	}
	b.store.empty.mu.Lock()
	defer b.store.empty.mu.Unlock()
	b.store.empty.beforeCommit(b.writes)
	defer b.store.commits.Add(1)
	return errors.Join(b.store.outdateLatest(), b.writes.Commit(pebble.NoSync))
}

func (b *batch) closeLookup() {
	if b.lookup != nil {
		_ = b.lookup.Close() // Get has reported any error
		b.lookup = nil
	}
}

func (b *batch) Discard() {
	b.closeLookup()
	_ = b.writes.Close() // fails only if it is closed already
	b.writes = nil       // Pebble reuses it
}
