package undo

import (
	"bytes"
	"errors"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/base/failpoint"
	"github.com/rungkv/rung/modules/server/internal/format/row"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// maxSpareBytes keeps one large batch from pinning its list of keys.
const maxSpareBytes = 1 << 20

// batch passes its writes to the engine's, which it replaces at the end of each
// part. That happens only inside a write, when no cursor is open.
type batch struct {
	backend.Batch
	store *store
	// memory is what the engine's batch holds.
	memory int
	// keys lists the rows that were written, without their values, for as long as
	// the batch is whole.
	keys []byte
	// saver is nil for as long as the batch is whole.
	saver *saver
	// lost is why the engine's batch has ended and no other has begun.
	lost error
}

func (b *batch) Put(t backend.Table, key, value []byte) error {
	return b.write(row.Change{Table: t, Key: key, Value: value})
}

func (b *batch) Delete(t backend.Table, key []byte) error {
	return b.write(row.Change{Table: t, Key: key, Deleted: true})
}

func (b *batch) write(c row.Change) error {
	if b.lost != nil {
		return b.lost
	}
	if err := c.Apply(b.Batch); err != nil {
		return err
	}
	b.memory += c.Memory()
	if b.saver == nil {
		b.keys = row.Change{Table: c.Table, Key: c.Key, Deleted: true}.Append(b.keys)
		if b.memory < b.store.wholeBytes {
			return nil
		}
		return b.divide()
	}
	if b.saver.save(c.Table, c.Key); b.memory+len(b.saver.list) < b.store.partBytes {
		return nil
	}
	return b.commitPart()
}

// divide starts the batch again, in parts. What it holds cannot be the first
// part, because the rows that it deletes may be of any size.
func (b *batch) divide() error {
	written, err := b.readBack()
	if err != nil {
		return err
	}
	before, err := b.store.freeze()
	if err != nil {
		return err
	}
	b.keys, b.saver = nil, &saver{before: newFinder(before)}
	b.Batch.Discard()
	if err := b.begin(); err != nil {
		return err
	}
	progress, err := readProgress(before)
	if err != nil {
		return err
	}
	if err := b.Batch.Put(tables.Progress, listKey(progressList), progress.Append(nil)); err != nil {
		return err
	}
	for _, c := range written {
		if err := b.write(c); err != nil {
			return err
		}
	}
	return nil
}

// readBack returns the changes that a whole batch holds, in order.
func (b *batch) readBack() ([]row.Change, error) {
	written, err := row.Parse(b.keys)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(written, row.Compare)
	written = slices.CompactFunc(written, func(a, b row.Change) bool { return row.Compare(a, b) == 0 })
	now := newFinder(b.Batch)
	for i, c := range written {
		written[i] = now.find(c.Table, c.Key)
		written[i].Value = bytes.Clone(written[i].Value)
	}
	return written, now.close()
}

// commitPart carries the progress row over to the next part, so that only the last
// leaves it stored.
func (b *batch) commitPart() error {
	progress, err := readProgress(b.Batch)
	if err == nil {
		err = errors.Join(b.saver.flush(b.Batch), b.Batch.Delete(progress.Table, progress.Key))
	}
	if err != nil {
		return err
	}
	if b.lost = b.Batch.Commit(); b.lost != nil {
		return b.lost
	}
	if err := b.begin(); err != nil {
		return err
	}
	return progress.Apply(b.Batch)
}

func (b *batch) begin() error {
	b.Batch, b.lost = b.store.Backend.Batch()
	b.memory = 0
	return b.lost
}

func (b *batch) Commit() error {
	switch {
	case b.lost != nil:
		b.Discard()
		return b.lost
	case b.saver != nil:
		return b.commitLastPart()
	case cap(b.keys) <= maxSpareBytes:
		b.store.spare = b.keys
	}
	return b.Batch.Commit()
}

// commitLastPart syncs, since the engine may otherwise keep only the earlier
// parts durable for many seconds after the batch has been answered.
func (b *batch) commitLastPart() error {
	failpoint.Reach("batch-in-parts")
	if err := errors.Join(b.saver.before.close(), b.saver.deleteLists(b.Batch)); err != nil {
		b.Batch.Discard()
		return err
	}
	if err := b.Batch.Commit(); err != nil {
		return err
	}
	return errors.Join(b.store.thaw(), b.store.Sync())
}

func (b *batch) Discard() {
	if b.lost == nil {
		b.Batch.Discard()
	}
	if b.saver != nil {
		_ = b.saver.before.close() // no batch follows, so a failed read no longer matters
	}
}

func readProgress(r backend.Reader) (row.Change, error) {
	key := []byte(tables.ProgressKey)
	value, found, err := r.Get(tables.Progress, key)
	return row.Change{Table: tables.Progress, Key: key, Value: value, Deleted: !found}, err
}

func isProgress(t backend.Table, key []byte) bool {
	return t == tables.Progress && bytes.Equal(key, []byte(tables.ProgressKey))
}
