package mvcc

import "context"

// A call of [Store.Events] stops at the first revision past either bound.
const (
	eventPageBytes = 1 << 20
	eventPageRows  = 8192
)

// EventPage is a stretch of history made of whole revisions.
type EventPage struct {
	Events []Event
	// Next is the first revision that the page does not cover.
	Next int64
	// Revision and CompactRevision are those of the state that was read.
	Revision, CompactRevision int64
}

// Events returns a page of the changes to span, from a revision on. If that is
// below the page's CompactRevision, the page covers nothing. With previous set
// it reads ahead what [Store.Previous] returns, from the same state.
func (s *Store) Events(ctx context.Context, span Span, from int64, previous bool) (EventPage, error) {
	v, err := s.acquire()
	if err != nil {
		return EventPage{}, err
	}
	defer v.release()
	page := EventPage{Next: from, Revision: v.Revision, CompactRevision: v.CompactRevision}
	if from < v.CompactRevision || from > v.Revision {
		return page, nil
	}
	first, last, err := v.revisionsToScan(span, from)
	if err != nil {
		return EventPage{}, err
	}

	page.Next = v.Revision + 1
	var rows, size int
	var revision int64
	err = scanHistory(ctx, v.src, link{revision: first}, last, func(r *row) (bool, error) {
		if r.at.revision != revision && (size >= eventPageBytes || rows >= eventPageRows) {
			page.Next = r.at.revision
			return false, nil
		}
		rows, revision = rows+1, r.at.revision
		if !span.Contains(r.key) {
			return true, nil
		}
		e, err := v.event(r, previous)
		if err != nil {
			return false, err
		}
		page.Events, size = append(page.Events, e), size+e.Size()
		return true, nil
	})
	return page, err
}

// revisionsToScan bounds the revisions, starting at from, that changed span.
// The changes of a single key are linked, so the others' can be skipped.
func (r *reader) revisionsToScan(span Span, from int64) (first, last int64, err error) {
	if !span.Single() {
		return from, r.Revision, nil
	}
	h, err := r.head(span.Start)
	if err != nil || h.at.revision < max(from, 1) {
		return 1, 0, err
	}
	if from <= max(r.CompactRevision, 1) {
		return from, h.at.revision, nil
	}
	past := history{src: r.src}
	defer past.close(&err)
	oldest, err := past.firstAfter(h.at, from-1)
	return oldest.at.revision, h.at.revision, err
}

func (r *reader) event(stored *row, previous bool) (Event, error) {
	now, err := stored.item()
	e := Event{now: &now}
	if err != nil || !stored.replaces() {
		return e, err
	}
	e.before = &item{meta: meta{at: stored.prev}}
	if previous && e.Revision() > r.CompactRevision {
		*e.before, err = r.itemBefore(e)
		if !e.before.live() {
			e.before = nil
		}
	}
	return e, err
}
