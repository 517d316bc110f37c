// Package backendtest is an in-memory [backend.Backend] for unit tests.
//
// It is stricter than any real engine, so that a caller's mistake shows at
// once: it panics on each breach of the caller's side of the contract, and it
// overwrites a cursor's bytes as soon as the cursor moves.
package backendtest

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/tidwall/btree"

	"github.com/rungkv/rung/modules/core/backend"
)

type row struct {
	Table      backend.Table
	Key, Value []byte
}

type tree = btree.BTreeG[row]

func newTree() *tree {
	return btree.NewBTreeG(func(a, b row) bool {
		if a.Table != b.Table {
			return a.Table < b.Table
		}
		return bytes.Compare(a.Key, b.Key) < 0
	})
}

// require panics unless the caller has kept its side of the contract.
func require(kept bool, breach string) {
	if !kept {
		panic("backendtest: " + breach)
	}
}

// Backend is an in-memory backend.
type Backend struct {
	dir      string // where Sync saves the rows; empty for nowhere
	readOnly bool

	mu               sync.Mutex
	visible, durable *tree // never modified once stored here
	views            int
	writing, closed  bool
	failure          error
}

// New returns an empty backend. It need not be closed.
func New() *Backend {
	rows := newTree()
	return &Backend{visible: rows, durable: rows}
}

// Crash returns a new backend that holds what b had synced. b is unaffected.
func (b *Backend) Crash() *Backend {
	b.mu.Lock()
	defer b.mu.Unlock()
	return &Backend{visible: b.durable, durable: b.durable}
}

// Fail makes every later Commit and Sync return err. Nil mends the backend.
func (b *Backend) Fail(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failure = err
}

// OpenViews counts the views that have not been closed.
func (b *Backend) OpenViews() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.views
}

// View implements [backend.Backend].
func (b *Backend) View() (backend.View, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	require(!b.closed, "View of a closed backend")
	b.views++
	return &view{reader: reader{rows: b.visible}, owner: b}, nil
}

// Batch implements [backend.Backend].
func (b *Backend) Batch() (backend.Batch, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.requireWritable()
	require(!b.writing, "Batch while another batch is open")
	b.writing = true
	return &batch{reader: reader{rows: b.visible.Copy()}, owner: b}, nil
}

// Sync implements [backend.Backend].
func (b *Backend) Sync() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.requireWritable()
	return b.sync()
}

func (b *Backend) sync() error {
	if b.failure != nil || b.durable == b.visible {
		return b.failure
	}
	if b.dir != "" {
		if err := save(b.dir, b.visible); err != nil {
			return err
		}
	}
	b.durable = b.visible
	return nil
}

// Size reports the bytes of all keys and values.
func (b *Backend) Size() backend.Size {
	b.mu.Lock()
	defer b.mu.Unlock()
	var n int64
	b.visible.Scan(func(r row) bool {
		n += int64(len(r.Key) + len(r.Value))
		return true
	})
	return backend.Size{Allocated: n, InUse: n}
}

// Defragment has nothing to do.
func (b *Backend) Defragment(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.requireWritable()
	return ctx.Err()
}

// Close implements [backend.Backend].
func (b *Backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	require(!b.closed, "Close of a closed backend")
	require(!b.writing, "Close while a batch is open")
	require(b.views == 0, fmt.Sprintf("Close while %d views are open", b.views))
	b.closed = true
	return b.sync()
}

func (b *Backend) requireWritable() {
	require(!b.closed, "use of a closed backend")
	require(!b.readOnly, "write to a read-only backend")
}
