package mvcc

import "github.com/rungkv/rung/modules/server/internal/format/tables"

// [Store.Changed] reads at most this many rows of Keys, and follows the links
// of at most this many keys.
const (
	changedRows = 256
	changedKeys = 16
)

// Changes bounds the revisions that changed a span, from some revision on.
type Changes struct {
	// No change is below First, and none is above Last. First is above Last if
	// there is no change.
	First, Last int64
	// Revision is that of the state that was read.
	Revision int64
}

// Changed tells which part of history [Store.Events] must read to find span's
// changes from a revision on. It asks the index of keys, so its cost does not
// depend on writes to other keys. For a span of many keys, and for a compacted
// revision, it rules nothing out.
func (s *Store) Changed(span Span, from int64) (found Changes, err error) {
	v, err := s.acquire()
	if err != nil {
		return Changes{}, err
	}
	defer v.release()
	found = Changes{First: from, Last: v.Revision, Revision: v.Revision}
	if v.compacted(from) != 0 || from > v.Revision {
		return found, nil
	}
	newest, complete, err := v.newestChanges(span, from)
	if err != nil || !complete {
		return found, err
	}
	found.Last = 0
	for _, at := range newest {
		found.Last = max(found.Last, at.revision)
	}
	// A link into the compaction revision may lead to a row that is gone.
	if len(newest) > changedKeys || len(newest) > 0 && from <= max(v.CompactRevision, 1) {
		return found, nil
	}
	past := history{src: v.src}
	defer past.close(&err)
	found.First = v.Revision + 1
	for _, at := range newest {
		oldest, err := past.firstAfter(at, from-1)
		if err != nil {
			return Changes{}, err
		}
		found.First = min(found.First, oldest.at.revision)
	}
	return found, nil
}

// newestChanges returns the newest change of each key in span that has changed
// from a revision on. Where a bound is long, it may include neighbouring keys.
func (r *reader) newestChanges(span Span, from int64) (newest []link, complete bool, err error) {
	if span.Empty() {
		return nil, true, nil
	}
	if span.Single() {
		h, err := r.head(span.Start)
		if err != nil || h.at.revision < max(from, 1) {
			return nil, true, err
		}
		return []link{h.at}, true, nil
	}
	lower, upper := span.indexBounds()
	c := r.src.Cursor(tables.Keys, lower, upper)
	defer closeCursor(c, &err)
	for rows := 0; c.Next(); rows++ {
		if rows == changedRows {
			return nil, false, nil
		}
		f := fields{rest: c.Value()}
		at := f.link()
		if f.bad {
			return nil, false, malformedHead(c.Key())
		}
		if at.revision >= from {
			newest = append(newest, at)
		}
	}
	return newest, true, nil
}
