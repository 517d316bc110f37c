package lease

import (
	"errors"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// maxSpareChanges keeps one huge batch from pinning its memory.
const maxSpareChanges = 4096

// Writer reads and changes the pending leases.
type Writer struct {
	// base is the table's map, unless loaded says that it is to replace that. Only
	// the writer's goroutine modifies it, and so reads it without the lock.
	base   map[int64]Lease
	loaded bool
	// changes are those of the open batch, and newest finds the last of each lease.
	changes []change
	newest  map[int64]int
	// untold is for [Writer.TakeChanges].
	untold []Change

	size   published.Part[int]
	sum    uint64 // see [Writer.Sum]
	counts *counts
}

type change struct {
	id    int64
	lease Lease
	ended bool
}

// Change is what a backup keeps of a change: a lease's grant, or its end.
type Change struct {
	Record
	Ended bool
}

// TakeChanges returns the changes since its last call. They are valid until the next command.
func (w *Writer) TakeChanges() (changes []Change) {
	changes, w.untold = w.untold, w.untold[:0]
	return changes
}

// Load replaces the table with the stored leases.
func (w *Writer) Load(r backend.Reader) error {
	leases := map[int64]Lease{}
	err := scanRows(r, func(row *recordpb.Lease) error {
		leases[row.Id] = Lease{TTL: row.Ttl, Serial: row.Serial, MillisLeft: row.TimeLeft}
		return nil
	})
	if err != nil {
		return err
	}
	w.forget()
	w.base, w.loaded, w.sum = leases, true, sumAll(leases)
	w.size.Set(new(len(leases)))
	return nil
}

// Exists reports whether a lease exists after the commands so far.
func (w *Writer) Exists(id int64) bool {
	_, found := w.lookup(id)
	return found
}

// Len returns the number of leases after the commands so far.
func (w *Writer) Len() int { return *w.size.Pending() }

func (w *Writer) lookup(id int64) (Lease, bool) {
	if i, changed := w.newest[id]; changed {
		return w.changes[i].lease, !w.changes[i].ended
	}
	lease, found := w.base[id]
	return lease, found
}

// ids returns the IDs of the leases that match, in order.
func (w *Writer) ids(match func(Lease) bool) (ids []int64) {
	for id, lease := range w.base {
		if _, changed := w.newest[id]; !changed && match(lease) {
			ids = append(ids, id)
		}
	}
	for id, i := range w.newest {
		if c := w.changes[i]; !c.ended && match(c.lease) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// store writes a lease, in the batch and in memory.
func (w *Writer) store(b backend.Batch, id int64, lease Lease) error {
	if err := putRow(b, &recordpb.Lease{Id: id, Ttl: lease.TTL, Serial: lease.Serial, TimeLeft: lease.MillisLeft}); err != nil {
		return err
	}
	w.record(change{id: id, lease: lease})
	return nil
}

// remove ends a lease that exists.
func (w *Writer) remove(b backend.Batch, id int64, deleteKeys func(int64) error) error {
	if err := errors.Join(deleteKeys(id), b.Delete(tables.Leases, rowKey(id))); err != nil {
		return err
	}
	w.counts.revoked.Add(1)
	w.record(change{id: id, ended: true})
	return nil
}

func (w *Writer) record(c change) {
	old, existed := w.lookup(c.id)
	if c.ended || !existed || old.TTL != c.lease.TTL {
		w.untold = append(w.untold, Change{Record{c.id, c.lease.TTL}, c.ended})
	}
	w.sum += c.lease.sum(c.id) - old.sum(c.id)
	if c.ended {
		w.size.Set(new(w.Len() - 1))
	} else if !existed {
		w.size.Set(new(w.Len() + 1))
	}
	w.newest[c.id] = len(w.changes)
	w.changes = append(w.changes, c)
}

// forget drops the list of changes.
func (w *Writer) forget() {
	if len(w.changes) > maxSpareChanges {
		w.changes, w.newest, w.untold = nil, map[int64]int{}, nil
	}
	clear(w.newest)
	w.changes, w.untold, w.loaded = w.changes[:0], w.untold[:0], false
}
