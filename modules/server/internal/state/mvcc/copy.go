package mvcc

import (
	"bytes"
	"fmt"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// This file keeps a running store as a copy of another cluster's.

// clearedRows is how many rows one call of [Writer.ClearSome] removes.
const clearedRows = 4096

// Mismatch is a change that cannot have followed the store's state.
type Mismatch string

func (m Mismatch) Error() string { return string(m) }

// Mirrored is a change of the source's. With a Run, it is the first of that run's deletions.
type Mirrored struct {
	Change
	Run *Run
}

// Mirror applies the changes of the revision that follows the store's, which each
// call of parts visits in order. If they do not give each key the version and the
// create revision that they name, it returns a [Mismatch] and writes nothing.
func (w *Writer) Mirror(parts func(visit func([]Mirrored) error) error, compress bool) error {
	// Only a key that is put can change twice, and one request made all the puts. So
	// the check need not remember the others, which may be any number.
	put, changed := map[string]bool{}, map[string]meta{}
	err := parts(func(changes []Mirrored) error {
		for _, c := range changes {
			if !c.Deleted {
				put[string(c.KV.Key)] = true
			}
		}
		return nil
	})
	if err == nil {
		err = parts(func(changes []Mirrored) error { return w.checkFollows(changes, put, changed) })
	}
	if err != nil {
		return err
	}
	w.state.Revision++
	return parts(func(changes []Mirrored) (err error) {
		for _, c := range changes {
			if c.Run != nil {
				err = w.deleteRun(c)
			} else {
				err = w.record(c.Change, compress)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// checkFollows returns a [Mismatch] unless the changes follow from the store's keys. It
// notes in changed what they make of the keys in put.
func (w *Writer) checkFollows(changes []Mirrored, put map[string]bool, changed map[string]meta) error {
	for _, c := range changes {
		if c.Run != nil {
			if err := w.checkRun(c, put); err != nil {
				return err
			}
			continue
		}
		old, found := changed[string(c.KV.Key)]
		if !found {
			h, err := w.head(c.KV.Key)
			if err != nil {
				return err
			}
			old = h.meta
		}
		it := c.item()
		created := old.created
		if !old.live() {
			created = c.Revision
		}
		switch {
		case c.Deleted && !old.live():
			return Mismatch(fmt.Sprintf("revision %d of the source deletes key %.100q, which the copy lacks", c.Revision, it.key))
		case !c.Deleted && (it.version != old.version+1 || it.created != created):
			return Mismatch(fmt.Sprintf("revision %d of the source gives key %.100q version %d since revision %d, and the copy would give it version %d since revision %d",
				c.Revision, it.key, it.version, it.created, old.version+1, created))
		}
		if put[string(it.key)] {
			changed[string(it.key)] = it.meta
		}
	}
	return nil
}

// ClearSome empties the store, a bounded number of rows at each call, and reports
// whether any may be left. The store must not be read from the first call until
// [Writer.JumpTo].
func (w *Writer) ClearSome() (more bool, err error) {
	w.reader = reader{state: emptyState, src: w.batch, cache: newCache(), changed: map[string]*head{}}
	w.scratch = scratch{heads: w.changed, buckets: newBucketCache()}
	w.events, w.reload = nil, true
	for _, table := range []backend.Table{tables.Hashes, tables.Counts, tables.LeaseKeys, tables.Keys, tables.History} {
		var keys [][]byte
		c := w.batch.Cursor(table, nil, nil)
		for len(keys) < clearedRows && c.Next() {
			keys = append(keys, bytes.Clone(c.Key()))
		}
		if err := c.Close(); err != nil {
			return false, err
		}
		for _, key := range keys {
			if err := w.batch.Delete(table, key); err != nil {
				return false, err
			}
		}
		if len(keys) == clearedRows {
			return true, nil
		}
	}
	return false, nil
}

// Import adds history, which compaction may have thinned, to a store that has been
// cleared. The changes must be in order. Watchers are not told of them, and the
// revision stays at 1.
func (w *Writer) Import(changes []Change, compress bool) error {
	w.reload = true
	for _, c := range changes {
		if err := w.record(c, compress); err != nil {
			return err
		}
	}
	return nil
}

// JumpTo sets the store's revision, and its compaction revision unless that is
// below 1. Watchers go on from history, or find that it is compacted.
func (w *Writer) JumpTo(revision, compactRevision int64) {
	w.state.Revision, w.reload = revision, true
	if compactRevision > 0 {
		w.CompactRevision = compactRevision
	}
}

func (w *Writer) record(c Change, compress bool) error {
	old, err := w.head(c.KV.Key)
	if err != nil {
		return err
	}
	return w.change(old, c.item(), compress && !c.Deleted)
}

// item shares c's key and value.
func (c Change) item() item {
	it := item{meta: meta{at: link{c.Revision, uint32(c.Sub)}}, key: c.KV.Key}
	if !c.Deleted {
		it.version, it.created, it.lease = c.KV.Version, c.KV.CreateRevision, c.KV.Lease
		it.value, it.size = c.KV.Value, len(c.KV.Value)
	}
	return it
}
