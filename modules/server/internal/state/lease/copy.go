package lease

import (
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
)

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
func (t *Table) Set(b backend.Batch, lease Record) error {
	old, _ := t.lookup(lease.ID)
	return t.store(b, lease.ID, Lease{TTL: lease.TTL, Serial: old.Serial + 1})
}

// Drop removes a lease that has no keys, if it exists.
func (t *Table) Drop(b backend.Batch, id int64) error {
	if !t.Exists(id) {
		return nil
	}
	return t.remove(b, id, func(int64) error { return nil })
}

// RestartAll gives every lease its full time again.
func (t *Table) RestartAll(b backend.Batch) error {
	return t.restart(b, slices.Sorted(maps.Keys(t.TTLs())))
}
