// Package overlay is a [backend.Backend] that reads another's rows and keeps its
// own writes apart. It lets the state machine apply entries to a state that must
// not change.
//
// The newest writes are in memory, and the rest in temporary files, so a batch
// may be of any size.
package overlay

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/row"
)

// maxMemory is the size at which the writes in memory move to a file.
const maxMemory = 16 << 20

// layer is a sorted set of changes.
type layer interface {
	// first returns the first change that is not below from.
	first(from row.Change) (c row.Change, found bool, err error)
}

// recent is the layer in memory.
type recent struct {
	changes *btree.BTreeG[row.Change]
	memory  int
}

func newRecent() recent {
	return recent{changes: btree.NewBTreeG(func(a, b row.Change) bool { return row.Compare(a, b) < 0 })}
}

func (r recent) first(from row.Change) (c row.Change, found bool, _ error) {
	r.changes.Ascend(from, func(next row.Change) bool {
		c, found = next, true
		return false
	})
	return c, found, nil
}

// Backend need not be closed, nor need its views. Its files have no names, and go
// when nothing refers to them.
type Backend struct {
	// maxMemory is the constant above, except in tests.
	maxMemory int
	// committed is never modified once it is stored here.
	committed atomic.Pointer[view]
}

// New returns a backend with the rows of base, which must stay open and unchanged
// while it is used.
func New(base backend.Reader) *Backend {
	b := &Backend{maxMemory: maxMemory}
	b.committed.Store(&view{base: base, recent: newRecent()})
	return b
}

// View implements [backend.Backend].
func (b *Backend) View() (backend.View, error) { return b.committed.Load(), nil }

// Batch implements [backend.Backend].
func (b *Backend) Batch() (backend.Batch, error) {
	next := *b.committed.Load()
	next.recent.changes = next.recent.changes.Copy()
	return batch{&next, b}, nil
}

// Sync has nothing to do.
func (*Backend) Sync() error { return nil }

// Size is zero, as nothing that the backend writes is kept.
func (*Backend) Size() backend.Size { return backend.Size{} }

// Defragment has nothing to do.
func (*Backend) Defragment(context.Context) error { return nil }

// Close leaves the base open.
func (*Backend) Close() error { return nil }

// view reads recent, then the files from the last to the first, and then base.
type view struct {
	base   backend.Reader
	files  []*file
	recent recent
}

func (v *view) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	wanted := row.Change{Table: t, Key: key}
	if c, found := v.recent.changes.Get(wanted); found {
		return bytes.Clone(c.Value), !c.Deleted, nil
	}
	for _, f := range slices.Backward(v.files) {
		if c, found, err := f.first(wanted); err != nil || found && row.Compare(c, wanted) == 0 {
			return bytes.Clone(c.Value), found && !c.Deleted, err
		}
	}
	return v.base.Get(t, key)
}

func (v *view) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	rows := v.base.Cursor(t, lower, upper)
	for _, f := range v.files {
		rows = &cursor{base: rows, changes: f, table: t, lower: lower, upper: upper}
	}
	return &cursor{base: rows, changes: v.recent, table: t, lower: lower, upper: upper}
}

func (*view) Close() error { return nil }

type batch struct {
	*view
	of *Backend
}

func (b batch) Put(t backend.Table, key, value []byte) error {
	if len(key) == 0 || len(key) > backend.MaxKeySize {
		return backend.ErrKeySize
	}
	return b.write(row.Change{Table: t, Key: bytes.Clone(key), Value: bytes.Clone(value)})
}

func (b batch) Delete(t backend.Table, key []byte) error {
	return b.write(row.Change{Table: t, Key: bytes.Clone(key), Deleted: true})
}

func (b batch) write(c row.Change) error {
	if old, replaced := b.recent.changes.Set(c); replaced {
		b.recent.memory -= old.Memory()
	}
	if b.recent.memory += c.Memory(); b.recent.memory < b.of.maxMemory {
		return nil
	}
	if b.moveToFile() != nil {
		b.recent.memory = 0 // the temporary directory may be full or read-only, and memory may still do
	}
	return nil
}

// moveToFile empties recent, or changes nothing. It merges files of like size,
// which keeps their number logarithmic.
func (b batch) moveToFile() error {
	f, err := newFile()
	if err != nil {
		return err
	}
	layers, kept := []layer{b.recent}, b.files
	for f.moves = 1; len(kept) > 0 && kept[len(kept)-1].moves <= f.moves; kept = kept[:len(kept)-1] {
		last := kept[len(kept)-1]
		layers, f.moves = append(layers, last), f.moves+last.moves
	}
	if err := f.fill(layers); err != nil {
		return errors.Join(err, f.file.Close())
	}
	b.files, b.recent = append(slices.Clip(kept), f), newRecent()
	return nil
}

func (b batch) Commit() error {
	b.of.committed.Store(b.view)
	return nil
}

func (batch) Discard() {}
