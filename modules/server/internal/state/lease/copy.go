package lease

import "github.com/rungkv/rung/modules/core/backend"

// This file keeps the table as a copy of another cluster's.

// TTL returns a lease's granted time in seconds, or zero if it does not exist.
func (t *Table) TTL(id int64) int64 {
	lease, _ := t.lookup(id)
	return lease.TTL
}

// TTLs returns every lease's granted time in seconds.
func (t *Table) TTLs() map[int64]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	ttls := make(map[int64]int64, len(t.leases))
	for id, lease := range t.leases {
		ttls[id] = lease.TTL
	}
	return ttls
}

// Set creates a lease, or changes its granted time.
func (w *Writer) Set(b backend.Batch, lease Record) error {
	old, _ := w.lookup(lease.ID)
	return w.store(b, lease.ID, Lease{TTL: lease.TTL, Serial: old.Serial + 1})
}

// Drop removes a lease that has no keys, if it exists.
func (w *Writer) Drop(b backend.Batch, id int64) error {
	if !w.Exists(id) {
		return nil
	}
	return w.remove(b, id, func(int64) error { return nil })
}

// RestartAll gives every lease its full time again.
func (w *Writer) RestartAll(b backend.Batch) error {
	return w.restart(b, w.ids(func(Lease) bool { return true }))
}
