package lease

import (
	"iter"
	"maps"
	"sync"

	"github.com/rungkv/rung/modules/server/internal/state/published"
)

// leaseBytes is what one lease counts towards the quota.
const leaseBytes = 64

// Lease is the replicated part of one lease.
type Lease struct {
	// TTL is the granted time in seconds.
	TTL int64
	// Serial tells a lease from an earlier one with the same ID, and changes
	// when a renewal clears a checkpoint.
	Serial uint64
	// MillisLeft is the time left at the last checkpoint, or zero without one.
	MillisLeft int64
}

// Observer follows the table, which is how the leader keeps a timer for each
// lease. Its methods run after the commit and under the table's lock, so what they
// keep is in step with the published state for whoever reads it inside [Table.Read].
type Observer interface {
	// Loaded says that the whole table was replaced.
	Loaded()
	// Started says that a lease was granted, or was given a new serial.
	Started(id int64, lease Lease)
	// Ended says that a lease was revoked or has expired.
	Ended(id int64)
}

// Table is the published set of leases. It may be read from any goroutine.
//
// A copy for each batch would cost too much. So the [Writer] lists its changes, and
// they are made under the table's lock as the rest of the batch is published.
type Table struct {
	// mu is never held while the backend or the key-value store is called.
	mu     sync.Mutex
	leases map[int64]Lease
	// observer may be nil.
	observer Observer
	// size is the length of leases, for readers that take no lock.
	size published.Part[int]

	writer Writer
	counts counts
}

// NewTable adds an empty table to a state.
func NewTable(in *published.State) *Table {
	t := &Table{counts: counts{ttls: newTTLHistogram()}, leases: map[int64]Lease{}, size: published.Add(in, new(int), nil)}
	t.writer = Writer{base: t.leases, newest: map[int64]int{}, size: t.size, counts: &t.counts}
	in.SetInPlace(merger{t})
	return t
}

// Writer is for the one goroutine that applies.
func (t *Table) Writer() *Writer { return &t.writer }

// Observe names the table's one observer.
func (t *Table) Observe(o Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.observer = o
}

// Read calls read with every lease. The table does not change, and its observer
// is not called, until read returns.
func (t *Table) Read(read func(leases iter.Seq2[int64, Lease])) {
	t.mu.Lock()
	defer t.mu.Unlock()
	read(maps.All(t.leases))
}

// Exists reports whether a lease is granted and not yet revoked or expired.
func (t *Table) Exists(id int64) bool {
	_, found := t.lookup(id)
	return found
}

// Len returns the number of leases.
func (t *Table) Len() int { return *t.size.Get() }

// LogicalBytes returns the size that counts towards the quota.
func (t *Table) LogicalBytes() int64 { return int64(t.Len()) * leaseBytes }

func (t *Table) lookup(id int64) (Lease, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	lease, found := t.leases[id]
	return lease, found
}

// merger is the table as a [published.InPlace].
type merger struct{ *Table }

func (t merger) Merge() (locked bool) {
	w := &t.writer
	if !w.loaded && len(w.changes) == 0 {
		return false
	}
	t.mu.Lock()
	if t.leases = w.base; w.loaded && t.observer != nil {
		t.observer.Loaded()
	}
	for _, c := range w.changes {
		t.change(c)
	}
	w.forget()
	return true
}

func (t merger) Unlock() { t.mu.Unlock() }

func (t *Table) change(c change) {
	if c.ended {
		delete(t.leases, c.id)
		if t.observer != nil {
			t.observer.Ended(c.id)
		}
		return
	}
	old, existed := t.leases[c.id]
	t.leases[c.id] = c.lease
	if t.observer != nil && (!existed || old.Serial != c.lease.Serial) {
		t.observer.Started(c.id, c.lease)
	}
}
