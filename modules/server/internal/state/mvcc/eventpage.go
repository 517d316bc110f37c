package mvcc

import "context"

// eventPageRows is the number of rows past which no revision joins a page.
const eventPageRows = 8192

// EventQuery asks for a page of history.
type EventQuery struct {
	// From is the page's first revision.
	From int64
	// Bytes is the size of events past which no revision joins the page.
	Bytes int
	// Select says whether the page is to hold a change, and whether to read
	// ahead what [Store.Previous] returns for it, from the same state. The key is
	// valid only during the call.
	Select func(key []byte, revision int64) (wanted, previous bool)
	// Visit, unless it is nil, gets each event in place of the page.
	Visit func(Event) error
	// Memory, unless it is nil, holds the events until it is reset. With Visit, that
	// happens after each.
	Memory *EventMemory
}

// EventPage is a stretch of history made of whole revisions.
type EventPage struct {
	Events []Event
	// Next is the first revision that the page does not cover.
	Next int64
	// Revision and CompactRevision are those of the state that was read.
	Revision, CompactRevision int64

	read *state
}

// Compacted is [Store.Compacted] for the state that was read.
func (p EventPage) Compacted(from int64) int64 { return p.read.compacted(from) }

// Events returns a page of changes. If q.From is below the page's
// CompactRevision, the page covers nothing.
func (s *Store) Events(ctx context.Context, q EventQuery) (EventPage, error) {
	v, err := s.acquire()
	if err != nil {
		return EventPage{}, err
	}
	defer v.release()
	page := EventPage{Next: q.From, Revision: v.Revision, CompactRevision: v.CompactRevision, read: new(v.state)}
	if q.From < v.CompactRevision || q.From > v.Revision {
		return page, nil
	}
	page.Next = v.Revision + 1
	if q.Memory != nil {
		page.Events = q.Memory.events[:0]
	}
	var rows, size int
	var revision int64
	err = scanHistory(ctx, v.src, link{revision: q.From}, v.Revision, func(r *row) (bool, error) {
		if rows > 0 && r.at.revision != revision && (size >= q.Bytes || rows >= eventPageRows) {
			page.Next = r.at.revision
			return false, nil
		}
		rows, revision = rows+1, r.at.revision
		wanted, previous := q.Select(r.key, revision)
		if !wanted {
			return true, nil
		}
		e, err := v.event(r, previous, q.Memory)
		if err != nil {
			return false, err
		}
		if size += e.Size(); q.Visit != nil {
			defer q.Memory.Reset()
			return true, q.Visit(e)
		}
		page.Events = append(page.Events, e)
		return true, nil
	})
	if q.Memory != nil {
		q.Memory.events = page.Events
	}
	return page, err
}

func (r *reader) event(stored *row, previous bool, memory *EventMemory) (Event, error) {
	now, err := memory.read(stored)
	e := Event{now: now}
	if err != nil || !stored.replaces() {
		return e, err
	}
	e.before = memory.keep(item{meta: meta{at: stored.prev}})
	if previous && e.Revision() > r.CompactRevision {
		*e.before, err = r.itemBefore(e)
		if !e.before.live() {
			e.before = nil
		}
	}
	return e, err
}
