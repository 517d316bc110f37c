package mvcc

import (
	"bytes"
	"cmp"
	"context"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/server/internal/format/tables"
)

// cancelCheckRows is how many rows a scan reads between looks at its context.
const cancelCheckRows = 1024

// history reads scattered History rows through one cursor, which it opens on
// first use. A row is valid until the next read.
type history struct {
	src    backend.Reader
	cursor backend.Cursor
	// at is the row under the cursor, if any.
	at  link
	key [linkSize]byte
}

// close releases the cursor. A failure of the engine replaces *err, since it
// explains a row that seemed to be missing.
func (h *history) close(err *error) {
	if h.cursor != nil {
		closeCursor(h.cursor, err)
		h.cursor, h.at = nil, link{}
	}
}

func closeCursor(c backend.Cursor, err *error) { *err = cmp.Or(c.Close(), *err) }

func (h *history) find(at link) (r row, found bool, err error) {
	if h.cursor == nil {
		h.cursor = h.src.Cursor(tables.History, nil, nil)
	}
	key := at.appendKey(h.key[:0])
	if h.at.revision != 0 && (at == link{h.at.revision, h.at.sub + 1} || at == link{h.at.revision + 1, 0}) {
		found = h.cursor.Next() && bytes.Equal(h.cursor.Key(), key)
	}
	if !found && (!h.cursor.Seek(key) || !bytes.Equal(h.cursor.Key(), key)) {
		h.at = link{}
		return row{}, false, nil
	}
	h.at = at
	err = r.parse(at, h.cursor.Value())
	return r, true, err
}

func (h *history) row(at link) (row, error) {
	r, found, err := h.find(at)
	if err == nil && !found {
		err = missingRow(at)
	}
	return r, err
}

func missingRow(at link) error { return corruptf("history row %v is missing", at) }

// firstAfter returns a key's oldest change above revision, given any one of
// its changes above revision. It reads only rows above revision, which
// compaction has not touched, and O(log² n) of the key's n rows.
func (h *history) firstAfter(from link, revision int64) (row, error) {
	for {
		r, err := h.row(from)
		if err != nil || r.prev.revision <= revision {
			return r, err
		}
		if from, err = r.earlier(revision); err != nil {
			return row{}, err
		}
	}
}

// earlier returns the oldest of r's links that is above revision. The caller has checked
// that r.prev is above it.
func (r *row) earlier(revision int64) (link, error) {
	next := r.prev
	if r.skip.revision > revision {
		next = r.skip
	}
	if next.compare(r.at) >= 0 {
		return link{}, corruptf("history row %v links forward to %v", r.at, next)
	}
	return next, nil
}

// readItem reads one History row, with its value.
func readItem(src backend.Reader, at link) (item, error) {
	value, found, err := src.Get(tables.History, at.key())
	if err != nil {
		return item{}, err
	}
	if !found {
		return item{}, missingRow(at)
	}
	r, err := parseRow(at, value)
	if err != nil {
		return item{}, err
	}
	if r.flags&flagCompressed != 0 {
		return r.item()
	}
	return item{meta: r.meta, key: r.key, value: r.payload}, nil
}

// scanHistory visits the rows from a link through a revision, until visit
// returns false. A row is valid only during its visit.
func scanHistory(ctx context.Context, src backend.Reader, from link, through int64, visit func(*row) (bool, error)) (err error) {
	if from.revision > through {
		return nil
	}
	c := src.Cursor(tables.History, from.key(), link{revision: through + 1}.key())
	defer closeCursor(c, &err)
	var r row
	for n := 1; c.Next(); n++ {
		if n%cancelCheckRows == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		at, err := parseLink(c.Key())
		if err != nil {
			return err
		}
		if err := r.parse(at, c.Value()); err != nil {
			return err
		}
		if more, err := visit(&r); err != nil || !more {
			return err
		}
	}
	return nil
}
