package watch

import (
	"sync"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// trimsPerLimit is how often the queues are trimmed while the dispatcher queues
// as many bytes as they may hold.
const trimsPerLimit = 8

// dispatcher hands new events to synced watchers. Its lock also guards every
// stream's queue and every watcher's state.
type dispatcher struct {
	// limit bounds the bytes in all queues together.
	limit int64
	// scanWanted is raised when toScan gains a watcher.
	scanWanted wake.Signal
	// advancing is held during a dispatch, so holding it keeps revision still.
	// It comes before mu.
	advancing sync.Mutex

	mu sync.Mutex
	// revision is the last one dispatched. It trails the store's.
	revision int64
	synced   index
	serials  uint64
	// unsynced counts the watchers in that state. toScan lists those that the
	// scanner is to take on.
	unsynced int
	toScan   []*watcher
	// offset counts the bytes ever queued. Those still queued lie between the
	// offset of the oldest queued event and this one.
	offset, trimmedAt int64
	// filled holds the queues that have events.
	filled map[*queue]struct{}
	// waiting holds the queues to wake when revision next rises.
	waiting map[*queue]struct{}
}

func newDispatcher(revision int64, limit int) *dispatcher {
	return &dispatcher{
		limit: int64(limit), scanWanted: wake.NewSignal(), revision: revision,
		filled: map[*queue]struct{}{}, waiting: map[*queue]struct{}{},
	}
}

func (d *dispatcher) dispatch(u mvcc.Update) {
	d.advancing.Lock()
	defer d.advancing.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	if u.Reloaded {
		d.unsyncAll()
	}
	for _, change := range u.Events {
		var e *event
		d.synced.match(change.Key(), func(w *watcher) bool {
			if change.Revision() >= w.next && w.filter.passes(change) {
				if e == nil {
					e = &event{Event: change, charge: charge{bytes: cost(change)}, offset: d.offset}
					d.offset += int64(e.charge.bytes)
				}
				d.enqueue(w, e)
			}
			return true
		})
		if d.offset-d.trimmedAt > d.limit/trimsPerLimit {
			d.trim()
		}
	}
	d.revision = u.Revision
	for q := range d.waiting {
		q.wake.Raise()
	}
	clear(d.waiting)
}

func (d *dispatcher) enqueue(w *watcher, e *event) {
	q := w.queue
	if len(q.entries) == 0 {
		d.filled[q] = struct{}{}
		q.wake.Raise()
	}
	q.entries = append(q.entries, entry{w, e})
	d.offset += entryBytes
}

// trim empties the queues whose oldest event could pass the limit before the
// next trim. Their watchers will find the events in history. A stream takes
// whole revisions, so this is safe in the middle of one.
func (d *dispatcher) trim() {
	d.trimmedAt = d.offset
	for q := range d.filled {
		if d.offset-q.entries[0].event.offset <= d.limit-d.limit/trimsPerLimit {
			continue
		}
		for _, queued := range q.entries {
			if w := queued.watcher; w.state == synced {
				d.synced.remove(w)
				d.unsync(w, queued.event.Revision())
			}
		}
		q.entries = nil
		delete(d.filled, q)
	}
}

// unsyncAll sends every watcher to history for the revisions after the last one
// dispatched. Streams keep what is queued, which history may no longer have.
func (d *dispatcher) unsyncAll() {
	for q := range d.filled {
		b := newBatch(q.entries)
		d.moveEntries(q, len(q.entries), b)
		q.account.force(b)
		q.add(b)
	}
	d.synced.drain(func(w *watcher) { d.unsync(w, max(w.next, d.revision+1)) })
}

// unsync leaves a watcher, which is in no index, paused until its stream has room.
func (d *dispatcher) unsync(w *watcher, next int64) {
	w.next = next
	d.setState(w, unsynced)
	w.queue.pause(w)
}

// setState keeps the records of unsynced watchers, and the index, in step with
// a watcher that enters a state.
func (d *dispatcher) setState(w *watcher, state watcherState) {
	q := w.queue
	if w.state == unsynced {
		d.unsynced--
		delete(q.unsynced, w)
		delete(q.paused, w)
		if len(q.unsynced) == 0 {
			q.wake.Raise() // a progress request may have waited for this
		}
	}
	w.state = state
	switch state {
	case synced:
		d.synced.insert(w)
	case unsynced:
		d.unsynced++
		q.unsynced[w] = struct{}{}
	case removed:
	}
}

// add starts a new watcher.
func (d *dispatcher) add(w *watcher) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.serials++
	w.serial = d.serials
	if w.next > d.revision && !w.compacted {
		d.setState(w, synced)
	} else {
		d.unsync(w, w.next)
	}
}

// remove ends a watcher. Batches that were made earlier may still name it.
func (d *dispatcher) remove(w *watcher) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if w.state == synced {
		d.synced.remove(w)
	}
	d.setState(w, removed)
}

// close frees a queue whose watchers have all been removed.
func (d *dispatcher) close(q *queue) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.filled, q)
	delete(d.waiting, q)
	q.entries, q.batches = nil, nil
	q.account.close()
}

// usage returns the number of unsynced watchers, and an upper bound on the bytes
// in all queues.
func (d *dispatcher) usage() (unsynced int, queued int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for q := range d.filled {
		queued = max(queued, d.offset-q.entries[0].event.offset)
	}
	return d.unsynced, queued
}
