package writeback

import (
	"cmp"

	"github.com/rungkv/rung/modules/core/backend"
)

// batch writes to its own fork of the active generation.
type batch struct {
	of     *layer
	layers layers
	// origin is what was active when the batch began.
	origin *generation
}

func (l *layer) Batch() (backend.Batch, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := cmp.Or(l.failure, l.store.Err()); err != nil {
		return nil, err
	}
	b := &batch{of: l, layers: l.latest.layers, origin: l.latest.layers.active}
	if b.origin.extensible() {
		b.layers.active = b.origin.fork()
	} else {
		b.layers.active = newGeneration()
		b.layers.active.repeat(b.origin, 0)
	}
	b.layers.hold()
	return b, nil
}

func (b *batch) Get(t backend.Table, key []byte) ([]byte, bool, error) { return b.layers.get(t, key) }

func (b *batch) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	return b.layers.hold().cursor(t, lower, upper)
}

func validKey(key []byte) bool { return len(key) > 0 && len(key) <= backend.MaxKeySize }

func (b *batch) Put(t backend.Table, key, value []byte) error {
	if !validKey(key) {
		return backend.ErrKeySize
	}
	b.layers.active.add(backend.Row{Table: t, Key: key, Value: value})
	return nil
}

func (b *batch) Delete(t backend.Table, key []byte) error {
	if validKey(key) {
		b.layers.active.add(backend.Row{Table: t, Key: key, Deleted: true})
	}
	return nil
}

func (b *batch) Commit() error {
	replaced, err := b.publish()
	if replaced != nil {
		err = replaced.Close()
	}
	return cmp.Or(err, b.layers.release())
}

// publish returns the view that the batch has replaced, if it has written anything.
func (b *batch) publish() (replaced *view, err error) {
	l := b.of
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.latest.layers.active.size >= l.limit && l.failure == nil {
		l.room.Wait()
	}
	if l.failure != nil || b.layers.active.rows == b.origin.rows {
		return nil, l.failure
	}
	next := l.latest.layers
	if next.active == b.origin {
		next.active = b.layers.active
	} else {
		// The origin has been frozen since, and nothing else has been written.
		next.active = next.active.fork()
		next.active.repeat(b.layers.active, b.origin.rows)
	}
	replaced, l.latest = l.latest, newView(next)
	l.freezeIfFull()
	return replaced, nil
}

func (b *batch) Discard() {
	if err := b.layers.release(); err != nil {
		_ = b.of.fail(err) // the next call reports it
	}
}
