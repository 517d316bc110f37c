package watch

import (
	"maps"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// entryBytes is the cost of giving an event to one more watcher.
const entryBytes = 32

// queue is what waits for one stream. The dispatcher's lock guards it.
type queue struct {
	wake    wake.Signal
	account *account
	// batches come before entries. A watcher that has entries is never unsynced,
	// so its history cannot overtake them.
	batches []*batch
	// entries are new events, in the order of their revisions.
	entries []entry
	// unsynced holds the stream's watchers in that state, and paused those of
	// them that the scanner does not serve until the stream has room.
	unsynced, paused map[*watcher]struct{}
	// err is a failure to read history, which ends the stream.
	err error
}

type entry struct {
	watcher *watcher
	event   *event
}

// delivery is one watcher's events, in whole revisions, or else its end.
type delivery struct {
	to *watcher
	// events are new, and runs are from history. It has only one of the two.
	events []*event
	runs   []encoded
	// compacted is the compaction that has removed what the watcher needs next.
	compacted int64
}

// encode visits the encodings of d's events, in order.
func (d delivery) encode(store *mvcc.Store, visit func(*encoded) error) (err error) {
	for i := 0; i < len(d.runs) && err == nil; i++ {
		err = visit(&d.runs[i])
	}
	for i := 0; i < len(d.events) && err == nil; i++ {
		var next *encoded
		if next, err = d.events[i].encode(store, d.to.previous); err == nil {
			err = visit(next)
		}
	}
	return err
}

// newQueue opens a stream's account. See [budget.open] for disconnect.
func newQueue(b *budget, disconnect func()) *queue {
	signal := wake.NewSignal()
	return &queue{wake: signal, account: b.open(signal, disconnect), unsynced: map[*watcher]struct{}{}, paused: map[*watcher]struct{}{}}
}

func (q *queue) add(b *batch) {
	q.batches = append(q.batches, b)
	q.wake.Raise()
}

func (q *queue) pause(w *watcher) {
	q.paused[w] = struct{}{}
	q.wake.Raise()
}

// progressWanted is the progress that a stream is waiting to report.
type progressWanted struct {
	// revision is the lowest that it may report, or zero if none is owed.
	revision int64
	// listUnsynced asks for the list of unsynced watchers, whose progress cannot be
	// reported.
	listUnsynced bool
}

// collection is what a stream gets from its queue at one instant.
type collection struct {
	// batches must each be released.
	batches []*batch
	// revision is how far every watcher that was synced then has come, once the
	// batches are sent.
	revision int64
	// allSynced says that this holds for all of the stream's watchers. The others
	// are listed on request.
	allSynced bool
	unsynced  []*watcher
}

// collect returns as much of q as the stream has room for, and lets the scanner
// resume its watchers. The stream is woken when there is more to do.
func (d *dispatcher) collect(q *queue, progress progressWanted) (collection, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(q.paused) > 0 && q.account.wantsHistory() {
		d.toScan = slices.AppendSeq(d.toScan, maps.Keys(q.paused))
		clear(q.paused)
		d.scanWanted.Raise()
	}
	c := collection{batches: q.batches, revision: d.revision, allSynced: len(q.unsynced) == 0}
	q.batches = nil
	if b := d.takeWhatFits(q); b != nil {
		c.batches = append(c.batches, b)
	}
	if len(q.entries) > 0 {
		c.revision = q.entries[0].event.Revision() - 1
	}
	if d.revision < progress.revision {
		d.waiting[q] = struct{}{}
	}
	if progress.listUnsynced && c.revision >= progress.revision {
		c.unsynced = slices.Collect(maps.Keys(q.unsynced))
	}
	return c, q.err
}

// takeWhatFits makes a batch of q's oldest revisions, if the budget allows one.
func (d *dispatcher) takeWhatFits(q *queue) *batch {
	if len(q.entries) == 0 {
		return nil
	}
	room := q.account.room()
	if room <= 0 {
		return nil
	}
	count := 0
	var last *event
	for _, queued := range q.entries {
		if e := queued.event; e != last {
			if room <= 0 && e.Revision() != last.Revision() {
				break
			}
			last, room = e, room-e.charge.bytes
		}
		count, room = count+1, room-entryBytes
	}
	b := newBatch(q.entries[:count])
	if !q.account.reserve(b, newEvents) {
		return nil
	}
	d.moveEntries(q, count, b)
	if len(q.entries) > 0 {
		q.wake.Raise()
	}
	return b
}

// newBatch returns a batch that has the cost of entries, and no deliveries yet.
func newBatch(entries []entry) *batch {
	b := &batch{ownBytes: len(entries) * entryBytes}
	for i, queued := range entries {
		if i == 0 || queued.event != entries[i-1].event {
			b.charges = append(b.charges, &queued.event.charge)
		}
	}
	return b
}

// moveEntries turns the first count entries of q into b's deliveries.
func (d *dispatcher) moveEntries(q *queue, count int, b *batch) {
	for _, queued := range q.entries[:count] {
		w := queued.watcher
		if w.taken == nil {
			b.deliveries = append(b.deliveries, delivery{to: w})
		}
		w.taken = append(w.taken, queued.event)
	}
	for i := range b.deliveries {
		w := b.deliveries[i].to
		b.deliveries[i].events, w.taken = w.taken, nil
	}
	clear(q.entries[:count])
	if q.entries = q.entries[count:]; len(q.entries) == 0 {
		q.entries = nil
		delete(d.filled, q)
	}
}
