// Package overlay is a [backend.Backend] that reads another's rows and keeps its
// own writes in memory. It lets the state machine apply entries to a state that
// must not change.
package overlay

import (
	"bytes"
	"context"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/rungkv/rung/modules/core/backend"
)

// change is a row that was put or deleted.
type change struct {
	table      backend.Table
	key, value []byte
	deleted    bool
}

type changes = btree.BTreeG[change]

func inOrder(a, b change) bool {
	if a.table != b.table {
		return a.table < b.table
	}
	return bytes.Compare(a.key, b.key) < 0
}

// Backend holds nothing but memory, so neither it nor its views need be closed.
type Backend struct {
	base backend.Reader
	// committed is never modified once it is stored here.
	committed atomic.Pointer[changes]
}

// New returns a backend with the rows of base, which must stay open and unchanged
// while it is used.
func New(base backend.Reader) *Backend {
	b := &Backend{base: base}
	b.committed.Store(btree.NewBTreeG(inOrder))
	return b
}

// View implements [backend.Backend].
func (b *Backend) View() (backend.View, error) { return view{b.base, b.committed.Load()}, nil }

// Batch implements [backend.Backend].
func (b *Backend) Batch() (backend.Batch, error) {
	return batch{view{b.base, b.committed.Load().Copy()}, b}, nil
}

// Sync has nothing to do.
func (*Backend) Sync() error { return nil }

// Size is zero, as the backend has no files.
func (*Backend) Size() backend.Size { return backend.Size{} }

// Defragment has nothing to do.
func (*Backend) Defragment(context.Context) error { return nil }

// Close leaves the base open.
func (*Backend) Close() error { return nil }

type view struct {
	base    backend.Reader
	changes *changes
}

func (v view) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	if c, found := v.changes.Get(change{table: t, key: key}); found {
		return bytes.Clone(c.value), !c.deleted, nil
	}
	return v.base.Get(t, key)
}

func (v view) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return &cursor{base: v.base.Cursor(t, lower, upper), changes: v.changes, table: t, lower: lower, upper: upper}
}

func (view) Close() error { return nil }

type batch struct {
	view
	of *Backend
}

func (b batch) Put(t backend.Table, key, value []byte) error {
	if len(key) == 0 || len(key) > backend.MaxKeySize {
		return backend.ErrKeySize
	}
	b.changes.Set(change{table: t, key: bytes.Clone(key), value: bytes.Clone(value)})
	return nil
}

func (b batch) Delete(t backend.Table, key []byte) error {
	b.changes.Set(change{table: t, key: bytes.Clone(key), deleted: true})
	return nil
}

func (b batch) Commit() error {
	b.of.committed.Store(b.changes)
	return nil
}

func (batch) Discard() {}
