package pebble

import (
	"errors"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/rungkv/rung/modules/core/backend"
)

// plainGets is how many lookups a batch makes before it keeps an iterator for the
// rest. The iterator costs more to set up, but then holds each level's file open.
const plainGets = 3

var spareHeldWrites = sync.Pool{New: func() any { return newHeldWrites() }}

// batch reads through to the live database, which only it can change.
type batch struct {
	store *store
	// indexed has the writes that reads can see, and held those that follow them.
	indexed *pebble.Batch
	held    *heldWrites
	key     []byte // scratch
	gets    int
	lookup  *pebble.Iterator
	// stale says that indexed has changed since lookup last looked at it.
	stale bool
}

func (s *store) Batch() (backend.Batch, error) {
	held, _ := spareHeldWrites.Get().(*heldWrites)
	return &batch{store: s, indexed: s.db.NewIndexedBatch(), held: held}, nil
}

func (b *batch) rowKey(t backend.Table, key []byte) []byte {
	b.key = rowKey(b.key[:0], t, key)
	return b.key
}

// reveal lets reads see the writes to a table.
func (b *batch) reveal(t backend.Table) error {
	b.stale = true
	return b.held.release(t, b.indexed)
}

func (b *batch) Get(t backend.Table, key []byte) (value []byte, found bool, err error) {
	if key = b.rowKey(t, key); b.held.mayHold(key) {
		if err := b.reveal(t); err != nil {
			return nil, false, err
		}
	}
	if b.gets++; b.gets <= plainGets {
		return get(b.indexed, key)
	}
	opts := pebble.IterOptions{UseL6Filters: true}
	if b.lookup == nil {
		if b.lookup, err = b.indexed.NewIter(&opts); err != nil {
			return nil, false, err
		}
	} else if b.stale {
		b.lookup.SetOptions(&opts)
	}
	b.stale = false
	return find(b.lookup, key)
}

func (b *batch) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	if err := b.reveal(t); err != nil {
		return &cursor{err: err}
	}
	return b.store.newCursor(b.indexed.NewIter, t, lower, upper)
}

func (b *batch) Put(t backend.Table, key, value []byte) error {
	if len(key) == 0 || len(key) > backend.MaxKeySize {
		return backend.ErrKeySize
	}
	return b.write(t, key, value, false)
}

func (b *batch) Delete(t backend.Table, key []byte) error { return b.write(t, key, nil, true) }

func (b *batch) write(t backend.Table, key, value []byte, deletes bool) error {
	if b.held.hasRoomFor(len(key) + len(value)) {
		b.held.add(t, key, value, deletes)
		return nil
	}
	b.stale = true
	if err := b.held.releaseAll(b.indexed); err != nil {
		return err
	}
	return write(b.indexed, b.rowKey(t, key), value, deletes)
}

func (b *batch) Commit() error {
	defer b.Discard()
	b.closeLookup()
	if err := b.store.awaitRoom(); err != nil {
		return err
	}
	all := b.indexed
	if all.Len() < maxHeldBytes { // a copy costs less than indexing the rest
		all = b.store.db.NewBatch()
		defer func() { _ = all.Close() }() // fails only if it is closed already
		if err := all.Apply(b.indexed, nil); err != nil {
			return err
		}
	}
	if err := b.held.releaseAll(all); err != nil || all.Empty() {
		return err
	}
	b.store.empty.mu.Lock()
	defer b.store.empty.mu.Unlock()
	b.store.empty.beforeCommit(all)
	defer b.store.commits.Add(1)
	return errors.Join(b.store.outdateLatest(), all.Commit(pebble.NoSync))
}

func (b *batch) closeLookup() {
	if b.lookup != nil {
		_ = b.lookup.Close() // Get has reported any error
		b.lookup = nil
	}
}

func (b *batch) Discard() {
	b.closeLookup()
	_ = b.indexed.Close() // fails only if it is closed already
	b.held.reset()
	spareHeldWrites.Put(b.held)
	b.indexed, b.held = nil, nil // both are reused
}
