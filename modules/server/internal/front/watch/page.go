package watch

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// turnBytes is the cost of events past which a page serves no watcher that
// needs a selection of its own. Such a watcher waits for a later turn.
const turnBytes = 16 << 20

// page divides a page of history among watchers.
type page struct {
	mvcc.EventPage
	from int64
	// lowest and highest are the extremes of the events' keys.
	lowest, highest []byte
	// byKey holds the positions of events in the order of their keys, so that a
	// span's events are adjacent. It is made once a span ends among them.
	byKey []int

	runs *runs
	// err is a failure to encode a selection.
	err error

	selections map[selectionKey]*selection
	bytes      int
	// served holds the watchers for which batches holds all of the page.
	served  map[*watcher]bool
	batches map[*queue]*batch
}

// selection is the events that some watchers get from a page. It shares no memory
// with the page.
type selection struct {
	runs []encoded
	// charge is allocated apart, so that a batch does not keep the others alive.
	charge *charge
	// heldBy holds the batches that have the charge.
	heldBy map[*batch]bool
}

func newSelection(runs []encoded, bytes int) *selection {
	return &selection{runs: runs, charge: &charge{bytes: bytes}, heldBy: map[*batch]bool{}}
}

// selectionKey is equal for watchers that get the same events.
type selectionKey struct {
	// low and high bound a part of byKey.
	low, high int
	from      int64
	filter    filter
	previous  bool
}

func newPage(read mvcc.EventPage, from int64, runs *runs) *page {
	p := &page{
		EventPage: read, from: from, runs: runs,
		selections: map[selectionKey]*selection{}, served: map[*watcher]bool{}, batches: map[*queue]*batch{},
	}
	for i, change := range read.Events {
		if i == 0 || bytes.Compare(change.Key(), p.lowest) < 0 {
			p.lowest = change.Key()
		}
		if bytes.Compare(change.Key(), p.highest) > 0 {
			p.highest = change.Key()
		}
	}
	return p
}

// serve adds what the page has for w to its stream's batch, if w's position is
// in the page or has been compacted.
func (p *page) serve(w *watcher) {
	if compacted := p.Compacted(w.next); compacted != 0 {
		p.served[w] = true
		p.deliver(delivery{to: w, compacted: compacted})
		return
	}
	if w.next > p.Revision {
		p.served[w] = true // history has nothing for it
		return
	}
	if w.next < p.from || w.next >= p.Next {
		return
	}
	key := selectionKey{low: p.search(w.span.Start), high: len(p.Events), from: w.next, filter: w.filter, previous: w.previous}
	if w.span.End != nil {
		key.high = p.search(w.span.End)
	}
	if key.low >= key.high {
		p.served[w] = true
		return
	}
	chosen := p.selections[key]
	if chosen == nil {
		if p.bytes > turnBytes {
			return
		}
		chosen = p.choose(key)
	}
	p.served[w] = true
	p.give(w, chosen)
}

// give adds a selection to the batch of w's stream.
func (p *page) give(w *watcher, chosen *selection) {
	if len(chosen.runs) == 0 {
		return
	}
	if b := p.deliver(delivery{to: w, runs: chosen.runs}); !chosen.heldBy[b] {
		chosen.heldBy[b], b.charges = true, append(b.charges, chosen.charge)
	}
}

// search returns the first position in byKey whose key is not below key.
func (p *page) search(key []byte) int {
	switch {
	case bytes.Compare(key, p.lowest) <= 0:
		return 0
	case bytes.Compare(key, p.highest) > 0:
		return len(p.Events)
	case p.byKey == nil:
		p.byKey = p.positions()
		slices.SortFunc(p.byKey, func(a, b int) int { return bytes.Compare(p.Events[a].Key(), p.Events[b].Key()) })
	}
	at, _ := slices.BinarySearchFunc(p.byKey, key, func(i int, key []byte) int { return bytes.Compare(p.Events[i].Key(), key) })
	return at
}

func (p *page) positions() []int {
	all := make([]int, len(p.Events))
	for i := range all {
		all[i] = i
	}
	return all
}

func (p *page) choose(key selectionKey) *selection {
	var positions []int
	if key.high-key.low == len(p.Events) {
		positions = p.positions()
	} else {
		positions = slices.Sorted(slices.Values(p.byKey[key.low:key.high]))
	}
	costs := 0
	for _, i := range positions {
		if e := p.Events[i]; e.Revision() >= key.from && key.filter.passes(e) {
			p.err, costs = cmp.Or(p.err, p.runs.add(e, key.previous)), costs+cost(e)
		}
	}
	// History and new events cost the same, so that a stream's share means as many of either.
	encodings, size := p.runs.take()
	chosen := newSelection(encodings, max(size, costs))
	p.selections[key], p.bytes = chosen, p.bytes+chosen.charge.bytes
	return chosen
}

func (p *page) deliver(d delivery) *batch {
	b := p.batches[d.to.queue]
	if b == nil {
		b = &batch{revision: p.Revision}
		p.batches[d.to.queue] = b
	}
	b.deliveries, b.ownBytes = append(b.deliveries, d), b.ownBytes+entryBytes
	return b
}
