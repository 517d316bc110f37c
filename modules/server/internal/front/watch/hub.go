package watch

import (
	"sync"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const (
	// mailboxBytes bounds a stream's queues, but for the rest of one revision.
	mailboxBytes = 8 << 20
	// queueSlotBytes is the cost of an event that the stream holds already.
	queueSlotBytes = 16
)

// hub hands new events to live watchers.
type hub struct {
	mu sync.Mutex
	// revision is the last one dispatched. It trails the store's.
	revision int64
	live     index
	// waiting holds the mailboxes to wake when revision next rises.
	waiting map[*mailbox]struct{}
	matches []*watcher
}

// mailbox is what the hub has for one stream. The hub's lock guards it.
type mailbox struct {
	wake wake.Signal
	// ready lists the watchers whose queues hold events.
	ready []*watcher
	// dropped lists the watchers that have fallen behind.
	dropped []*watcher
	bytes   int
	// newest is the event most recently counted in bytes.
	newest *event
}

func (h *hub) dispatch(u mvcc.Update) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if u.Reloaded {
		h.live.drain(func(w *watcher) { w.fallBehind(h.revision + 1) })
	}
	for _, change := range u.Events {
		h.matches = h.live.appendMatches(h.matches[:0], change.Key())
		if len(h.matches) == 0 {
			continue
		}
		e := &event{Event: change}
		for _, w := range h.matches {
			if change.Revision() >= w.next && w.wants(change) {
				h.enqueue(w, e)
			}
		}
		clear(h.matches)
	}
	h.revision = u.Revision
	for box := range h.waiting {
		box.wake.Raise()
	}
	clear(h.waiting)
}

func (h *hub) enqueue(w *watcher, e *event) {
	box, queued := w.mailbox, len(w.queue)
	if box.bytes > mailboxBytes && (queued == 0 || w.queue[queued-1].Revision() < e.Revision()) {
		h.live.remove(w)
		w.fallBehind(e.Revision())
		return
	}
	if queued == 0 {
		box.ready = append(box.ready, w)
		box.wake.Raise()
	}
	w.queue = append(w.queue, e)
	box.bytes += queueSlotBytes
	if box.newest != e {
		box.newest, box.bytes = e, box.bytes+e.Size()
	}
}

// fallBehind hands a watcher, which has left the index, back to its stream.
func (w *watcher) fallBehind(missed int64) {
	w.live, w.next = false, max(w.next, missed)
	w.mailbox.dropped = append(w.mailbox.dropped, w)
	w.mailbox.wake.Raise()
}

// admit makes w live, unless the hub has dispatched something that w needs.
func (h *hub) admit(w *watcher) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if w.next > h.revision {
		w.live = true
		h.live.insert(w)
	}
	return w.live
}

// dismiss stops dispatching to w, and forgets what is queued for it.
func (h *hub) dismiss(w *watcher) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if w.live {
		h.live.remove(w)
	}
	w.live, w.queue = false, nil
}

// delivery is one watcher's events, in whole revisions.
type delivery struct {
	to     *watcher
	events []*event
}

// mail is the content of a mailbox at one instant.
type mail struct {
	deliveries []delivery
	dropped    []*watcher
	// revision is how far every watcher that was live then has come, once the
	// deliveries are sent.
	revision int64
}

// collect empties box. If the hub is short of the awaited revision, it wakes
// the stream again after its next dispatch.
func (h *hub) collect(box *mailbox, awaited int64) mail {
	h.mu.Lock()
	defer h.mu.Unlock()
	m := mail{deliveries: make([]delivery, 0, len(box.ready)), dropped: box.dropped, revision: h.revision}
	for _, w := range box.ready {
		if len(w.queue) > 0 {
			m.deliveries = append(m.deliveries, delivery{w, w.queue})
			w.queue = nil
		}
	}
	clear(box.ready)
	box.ready, box.dropped, box.bytes, box.newest = box.ready[:0], nil, 0, nil
	if h.revision < awaited {
		h.waiting[box] = struct{}{}
	}
	return m
}
